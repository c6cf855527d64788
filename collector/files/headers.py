"""What a header of a price file means: its column, and the unit or currency that it names."""

import re
from functools import lru_cache

from msgspec import Struct

from runfare.collector.files.numbers import CURRENCIES, SIGNS

PER_GPU, PER_INSTANCE, DISK = "usd_per_gpu_hour", "usd_per_hour", "disk_usd_per_gb_month"
# Each column, and a pattern for its other names, without spaces or units. The proper name outranks those.
COLUMNS: dict[str, str] = {
    "provider": "cloud|cloudprovider|providername",
    "gpu": "gpu(model|type|name)|accelerator",
    PER_GPU: "",
    PER_INSTANCE: "",
    "currency": "currencycode|ccy",
    "gpu_count": "(num|numberof|noof)?gpus|gpu(qty|quantity)|gpusper(node|instance|server)",
    "max_nodes": "max(imum)?(nodes?|instances|servers)(count)?",
    "min_nodes": "min(imum)?(nodes?|instances|servers)(count)?",
    "tier": "(pricing|price|rental)(tier|type|model)|purchaseoption",
    "term_months": "(min|minimum|contract|commitment|reservation)?term(length)?"
    "|(min|minimum)?commit(ment)?(period|length)?|(contract|reservation)(length|duration|period)",
    "region": "location|datacent(er|re)|city|site",
    "country": "countrycode",
    "available": "instock|isavailable|availability",
    "vram_gb": "vram|gpu(memory|mem|ram)",
    "sku": "",
    "source_label": "",
    "flag": "",
    DISK: "",
    "included_disk_gb": "included(disk|storage)|(disk|storage)included",
    "billing_seconds": "",
    "minimum_seconds": "",
    "url": "",
    "observed_at": "observedatutc",
    "valid_until": "valid(to|through|thru|till)|(quote|offer)?expir(es|y|ation)(on|at|date)?",
    "max_disk_gb": "(max|maximum|local)?(disk|storage|nvme|ssd)(size|space)?",
    "ram_gb": "(system|host|cpu|node|instance)?ram|(system|host|cpu|node|instance)mem(ory)?",
    "vcpus": "(num)?v?cpus?(count|cores)?|cores",
    "cuda_version": "(max)?cuda(ver|version)?|cudamax(good)?",
    "download_mbps": "(internet)?down(load|link)(speed|bandwidth)?|inetdown|internet(speed|bandwidth)",
    "download_usd_per_gb": "(ingress|(data)?transferin|inbound)(price|cost|fee)?|download(price|cost|fee)",
    "upload_usd_per_gb": "(egress|(data)?transferout|outbound)(price|cost|fee)?|upload(price|cost|fee)",
    "setup_fee_usd": "(setup|installation|onboarding|onetime|oneoff)(fee|cost|charge|price)?",
    "nvlink": "hasnvlink",
    "power_limit_w": "(gpu)?power(limit|cap)",
    "reseller": "",
    "size_known": "",
}
_SIZE_UNITS = "gb|gib|tb|tib|mb|mib"
_UNITS = {
    **dict.fromkeys(("vram_gb", "included_disk_gb", "max_disk_gb", "ram_gb"), _SIZE_UNITS),
    **dict.fromkeys(("download_usd_per_gb", "upload_usd_per_gb"), "per_[gt]i?b"),
    "term_months": "months?|mos?|years?|yrs?|weeks?|days?",
    "download_mbps": "[mg]bps|[mg]b(?:its?)?_per_s",
    "power_limit_w": "w|watts?",
}
_PER_INSTANCE = re.compile(r"_per_(?:node|instance|server)(?![^_])")
_PROPER = {name.replace("_", ""): name for name in COLUMNS}
_PROPER_UNITS = {"term_months": "months", "download_mbps": "mbps"}
_PROPER_UNITS |= dict.fromkeys(("download_usd_per_gb", "upload_usd_per_gb"), "per_gb")
_FEES = ("download_usd_per_gb", "upload_usd_per_gb", "setup_fee_usd")
_HOUR_WORDS = {"hour", "hr", "h", "hourly"}
_PRICE_WORDS = {"price", "cost", "rate", "per", "in", "gpu", "instance", "node"}


class Heading(Struct, frozen=True):
    column: str
    proper: bool = False  # under the column's own name
    unit: str = ""  # of a cell that names none
    currency: str | None = None  # if other than dollars
    dollars: str | None = None  # "USD", or "$", which may be another country's
    vague: bool = False  # such as "price per hour", which lists of GPUs use for one GPU as well


def column_of(header: str) -> str | None:
    found = heading(header)
    return found.column if found else None


@lru_cache(maxsize=4096)
def heading(header: str) -> Heading | None:
    """`header` is normalised. None for one that runfare does not read."""
    if column := _PROPER.get(header.replace("_", "")):
        return Heading(column, proper=True, unit=_PROPER_UNITS.get(column, ""), dollars="USD")
    if re.search(r"\d", header):  # most of what is not a header, quickly
        return None
    signs = [word.upper() for word in header.split("_") if word.upper() in CURRENCIES or word.upper() in SIGNS]
    words = [word for word in header.split("_") if word.upper() not in signs]
    currency = next((sign for sign in signs if sign not in ("USD", "$")), None)
    names_money = bool({"price", "cost", "rate"}.intersection(words))
    if (signs or names_money) and _HOUR_WORDS.intersection(words) and set(words) <= _PRICE_WORDS | _HOUR_WORDS:
        whole = "instance" in words or "node" in words
        dollars = next((sign for sign in ("USD", "$") if sign in signs), None)
        if "gpu" in words and not whole:
            return Heading(PER_GPU, currency=currency, dollars=dollars)
        return Heading(PER_INSTANCE, currency=currency, dollars=dollars, vague=names_money and not whole)
    return _other_name("_".join(words), bool(signs), currency)


def _other_name(header: str, has_sign: bool, currency: str | None) -> Heading | None:
    for column, names in COLUMNS.items():
        if not names or (has_sign and column not in _FEES):
            continue
        name = header if column in ("gpu_count", "vram_gb") else _PER_INSTANCE.sub("", header)
        unit = re.search(rf"(?:_in)?_({_UNITS[column]})$", name) if column in _UNITS else None
        name = (name[: unit.start()] if unit else name).replace("_", "")
        if re.fullmatch(names, name) or (has_sign and re.fullmatch(names, f"{name}fee")):
            return Heading(column, unit=unit[1] if unit else "", currency=currency)
    return None
