"""Converting the rows of a price file to offers, with an error for each rejected row."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.label_parser import folded
from runfare.catalog.labels import GpuCatalog, count_in, has_memory
from runfare.catalog.offer import Offer
from runfare.catalog.places import country_of
from runfare.collector.files import cells, numbers
from runfare.collector.files.columns import ColumnReader, Columns
from runfare.collector.files.grid import Cell
from runfare.collector.files.headers import DISK, PER_GPU, PER_INSTANCE
from runfare.collector.files.numbers import Price

_TRANSFER = ("download_usd_per_gb", "upload_usd_per_gb")
_CHARGES = (DISK, *_TRANSFER, "setup_fee_usd")
# The columns whose figures show the file's decimal mark.
FIGURES = (PER_GPU, PER_INSTANCE, *_CHARGES, "vram_gb", "term_months")
# The fields of an offer that are their column's value and no more.
_AS_READ = (
    *("min_nodes", "minimum_seconds", "included_disk_gb", "max_disk_gb", "ram_gb", "vcpus", "cuda_version"),
    *("download_mbps", "nvlink", "power_limit_w", "country", "reseller", "size_known"),
)
_IMPLAUSIBLE_USD_PER_GPU_HOUR = 100


class Product(Struct, frozen=True):
    label: str
    gpu: str | None
    vram_gb: float | None
    gpu_count: int
    default_sku: str


def _identify(
    name: str | None, label: str | None, vram_gb: float | None, count: int | None, gpus: GpuCatalog
) -> Product:
    """`name` is the gpu cell, and `label` the provider's own name where the file has that too."""
    if not name:
        raise ValueError("gpu is empty")
    named_count = count_in(name)
    if count and named_count and count != named_count:
        raise ValueError(f"gpu {name!r} names {named_count} GPUs, but gpu_count is {count}")
    count = count or named_count or 1
    gpu, vram_gb = _match(name, vram_gb, count, gpus)
    return Product((gpu and label) or name, gpu, vram_gb, count, _default_sku(name, gpu, vram_gb, gpus))


def _match(name: str, vram_gb: float | None, count: int, gpus: GpuCatalog) -> tuple[str | None, float | None]:
    """The GPU and the memory of one card, which some lists give in MiB, or for all the cards together."""
    if vram_gb and vram_gb > 4000:
        vram_gb /= 1024
    for size in (vram_gb, vram_gb / count) if vram_gb else ():
        if (gpu := gpus.match(name, size)) and has_memory(gpus.by_id[gpu], size):
            return gpu, size
    # An exact catalog id is accepted whatever the memory.
    return gpus.match(name, vram_gb) or (name if name in gpus.by_id else None), vram_gb


def _default_sku(name: str, gpu: str | None, vram_gb: float | None, gpus: GpuCatalog) -> str:
    """The name, whatever its case and punctuation, with the memory where that tells two GPUs of one name apart."""
    sku = gpu if gpu and folded(gpu) == folded(name) else "-".join(re.findall(r"[^\W_]+", name.upper())) or name
    return f"{sku}-{vram_gb:.0f}GB" if vram_gb and (gpu is None or gpu != gpus.match(name)) else sku


def read_offers(
    reader: ColumnReader, mark: numbers.Mark, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]
) -> list[Offer | None]:
    """The offer of each row. Where it is None, `reader.faults` has the reason."""
    to_usd = _UsdConverter(reader.columns, usd_rates)
    identify = cache(partial(_identify, gpus=gpus))
    reader.read("flag", cells.read_flag)
    providers = reader.read("provider", cells.read_provider)
    shared = _shared_columns(reader, mark)

    @cache
    def template_of(values: tuple[Any, ...]) -> tuple[Offer, str | None]:
        row = dict(zip(shared, values, strict=True))
        return _template(source, row, identify, to_usd), row.get("currency")

    rows = zip(
        providers,
        zip(*shared.values(), strict=True),
        reader.read_texts("sku"),
        reader.read_texts("region"),
        reader.read("available", cells.read_boolean),
        reader.read("url", cells.read_url),
        reader.read(PER_GPU, partial(numbers.read_hourly_price, mark)),
        reader.read(PER_INSTANCE, partial(numbers.read_hourly_price, mark)),
        strict=True,
    )
    country = cache(country_of)
    offers: list[Offer | None] = []
    for row, (provider, values, sku, region, available, url, each, whole) in enumerate(rows):
        offer = None
        if row not in reader.faults:
            try:
                template, currency = template_of(values)
                offer = replace(
                    template,
                    provider=provider,
                    sku=sku or template.sku,
                    region=region,
                    usd_per_hour=to_usd.for_instance(each, whole, template.gpu_count, currency),
                    available=available,
                    url=url,
                    country=template.country or (country(region, provider) if region else None),
                )
            except ValueError as error:
                reader.faults[row] = str(error)
        offers.append(offer)
    return offers


def _shared_columns(reader: ColumnReader, mark: numbers.Mark) -> dict[str, Iterable[Any]]:
    """The values that many rows have in common, of those columns that the file has."""
    units = defaultdict(str, {name: column.heading.unit for name, column in reader.columns.known.items()})
    terms: dict[str, Callable[[Cell], object]] = {
        **dict.fromkeys(("gpu", "source_label", "reseller"), cells.read_text),
        **{name: partial(numbers.read_gigabytes, mark, units[name]) for name in ("vram_gb", "included_disk_gb")},
        **dict.fromkeys(("gpu_count", "min_nodes", "max_nodes"), partial(numbers.read_count, mark)),
        "tier": lambda cell: cells.read_tier(cell) if cells.read_text(cell) else None,
        "term_months": partial(numbers.read_months, mark, units["term_months"]),
        **dict.fromkeys(("billing_seconds", "minimum_seconds"), partial(numbers.read_seconds, mark)),
        DISK: partial(numbers.read_disk_price, mark),
        **{name: partial(numbers.read_transfer_price, mark, units[name]) for name in _TRANSFER},
        "setup_fee_usd": partial(numbers.read_fee, mark),
        "currency": numbers.read_currency,
        "size_known": cells.read_boolean,
    }
    facts: dict[str, Callable[[Cell], object]] = {
        **{name: partial(numbers.read_gigabytes, mark, units[name]) for name in ("max_disk_gb", "ram_gb")},
        "vcpus": partial(numbers.read_vcpus, mark),
        "cuda_version": cells.read_cuda_version,
        "download_mbps": partial(numbers.read_mbps, mark, units["download_mbps"]),
        "nvlink": cells.read_boolean,
        "power_limit_w": partial(numbers.read_watts, mark),
        "country": _read_country,
    }
    present = reader.columns.known
    return {name: reader.read(name, read) for name, read in terms.items() if name in present} | {
        name: reader.read_fact(name, read) for name, read in facts.items() if name in present
    }


def _read_country(cell: Cell) -> str | None:
    name = cells.read_text(cell)
    if name and not (code := country_of(name)):
        raise ValueError(f"{cells.shown(cell)} is not a country's name or code")
    return name and code


def _template(source: str, row: dict[str, Any], identify: Callable[..., Product], to_usd: "_UsdConverter") -> Offer:
    """What many rows have in common, as an offer that still lacks its provider and price."""
    product = identify(row["gpu"], row.get("source_label"), row.get("vram_gb"), row.get("gpu_count"))
    tier, term_in_tier = row.get("tier") or (None, None)
    term_months = row.get("term_months")
    if term_months and term_in_tier and abs(term_months - term_in_tier) > term_months / 10:
        raise ValueError(f"tier names a term of {term_in_tier:g} months, but term_months is {term_months:g}")
    given = {name: row[name] for name in _AS_READ if row.get(name) is not None}
    given |= {name: to_usd.of(row[name], row.get("currency"), name) for name in _CHARGES if row.get(name)}
    return Offer(
        source=source,
        provider="",
        usd_per_hour=1,
        sku=product.default_sku,
        label=product.label,
        gpu=product.gpu,
        vram_gb=product.vram_gb,
        gpu_count=product.gpu_count,
        max_nodes=row.get("max_nodes") or row.get("min_nodes") or 1,
        tier=tier or ("reserved" if term_months else "on-demand"),
        term_months=term_months or term_in_tier,
        billing_seconds=row.get("billing_seconds") or 1,
        **given,
    )


class _UsdConverter:
    def __init__(self, columns: Columns, usd_rates: Mapping[str, float]) -> None:
        known = columns.known
        self._header_currencies = {name: each.heading.currency for name, each in known.items() if each.heading.currency}
        self._vague_header = next((each.header for each in known.values() if each.heading.vague), None)
        self._rate: Callable[[tuple[str, ...]], float] = cache(partial(numbers.usd_rate, usd_rates=usd_rates))

    def of(self, price: Price, currency: str | None, column: str) -> float:
        if not (price.signs or currency or self._header_currencies):
            return price.amount
        signs = (*price.signs, currency, self._header_currencies.get(column))
        return price.amount * self._rate(tuple(filter(None, signs)))

    def for_instance(self, each: Price | None, whole: Price | None, count: int, currency: str | None) -> float:
        price = whole or each
        if price is None:
            raise ValueError("the price is missing")
        usd = self.of(price, currency, PER_INSTANCE) if whole else self.of(price, currency, PER_GPU) * count
        if price.read_as_thousands and usd > _IMPLAUSIBLE_USD_PER_GPU_HOUR * count:
            raise ValueError(f"the price is ambiguous: the other rows' decimal mark makes it {price.amount:.0f}")
        if count > 1:
            if whole and whole.per == "gpu":
                raise ValueError(f"{PER_INSTANCE} is for the whole instance, but its cell says per GPU")
            if each and each.per == "instance":
                raise ValueError(f"{PER_GPU} is for one GPU, but its cell says per instance")
            if self._vague_header and not (each or price.per):
                raise ValueError(
                    f"{self._vague_header!r} may be for one GPU or all; name it {PER_GPU} or {PER_INSTANCE}"
                )
        if whole and each:
            per_gpu = self.of(each, currency, PER_GPU)
            if abs(per_gpu - usd / count) > max(0.0051, per_gpu / 200):  # either may be rounded to the cent
                raise ValueError(f"the prices disagree: {PER_GPU} {per_gpu:g} × {count} is not {PER_INSTANCE} {usd:g}")
        return usd
