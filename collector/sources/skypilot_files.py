"""Reading one cloud's `vms.csv` from the SkyPilot catalog. Prices are for whole instances."""

import csv
import io
import re
from collections import defaultdict

from msgspec.structs import replace

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import check_size, page_title
from runfare.collector.machines import Machine
from runfare.collector.parsing import number, optional_number, row, text, whole
from runfare.collector.source import SourceError
from runfare.collector.sources.skypilot_clouds import DIALECTS, GCP, SHADEFORM, SHADEFORM_NAMES, UNKNOWN, Dialect

Record = dict[str, str]

COLUMNS = ("InstanceType", "AcceleratorName", "AcceleratorCount", "Region", "Price")
GCP_HOSTS = {
    "A100": "a2-highgpu-{}g",
    "A100-80GB": "a2-ultragpu-{}g",
    "H100": "a3-highgpu-{}g",
    "H100-MEGA": "a3-megagpu-{}g",
    "H200": "a3-ultragpu-{}g",
    "B200": "a4-highgpu-{}g",
}


def parse(body: bytes, gpus: GpuCatalog, cloud: str | None = None) -> Listing:
    """`cloud` is the one whose file was asked for, where that is known."""
    listing = Listing()
    records = _records(body, listing)
    with_gpus = [each for each in records if each["AcceleratorName"] and not each["AcceleratorName"].startswith("tpu")]
    dialect = _dialect(with_gpus, cloud)
    hosts = {(each["InstanceType"], _zone(each)): each for each in records if not each["AcceleratorName"]}
    columns: dict[Tier, str] = {dialect.tier: "Price", "spot": "SpotPrice"}
    for record in with_gpus:
        for tier, column in columns.items():
            with row(listing, f"{record['InstanceType'] or record['AcceleratorName']} in {_zone(record)} ({tier})"):
                if not _is_priced(record, column) or number(record["AcceleratorCount"], "the GPU count") < 1:
                    continue
                machine = _with_host(record, column, hosts) if dialect is GCP else record
                label = record["InstanceType"] or record["AcceleratorName"]
                listing.offers.append(_offer(machine, label, number(machine[column], "the price"), tier, dialect, gpus))
    return _without_queued_rates(listing) if dialect is GCP else listing


def _records(body: bytes, listing: Listing) -> list[Record]:
    check_size(body)
    try:
        headers, *lines = list(csv.reader(io.StringIO(body.decode("utf-8-sig", "replace"), newline=""))) or [[]]
    except csv.Error as error:
        raise SourceError(f"the reply is not CSV: {error}") from None
    if missing := [column for column in COLUMNS if column not in headers]:
        raise SourceError(f"the reply{page_title(body)} is no SkyPilot catalog: it has no column {missing[0]}")
    if lines and 0 < len(lines[-1]) < len(headers):
        raise SourceError("the file was cut short")
    records = []
    for position, line in enumerate(lines, start=2):
        if len(line) == len(headers):
            records.append(dict(zip(headers, map(str.strip, line), strict=True)))
        elif line:
            listing.rejected.append(Rejection(f"row {position}", "its cells do not line up with the headers"))
    return records


def _dialect(records: list[Record], cloud: str | None) -> Dialect:
    """A file does not name its cloud, but each cloud names its instances in its own way."""
    names = [record["InstanceType"] for record in records]
    for dialect in DIALECTS:
        if 2 * sum(1 for name in names if re.fullmatch(dialect.instance_type, name[:100])) > len(names):
            return dialect
    return next((dialect for dialect in DIALECTS if dialect.cloud.provider == cloud), UNKNOWN)


def _zone(record: Record) -> str:
    return record.get("AvailabilityZone") or record["Region"]


def _is_priced(record: Record, column: str) -> bool:
    price = optional_number(record.get(column), "the price")
    return price is not None and not (price == 0 and column == "SpotPrice")  # some files write no spot price as 0.00


def _offer(record: Record, label: str, price: float, tier: Tier, dialect: Dialect, gpus: GpuCatalog) -> Offer:
    sku = text(record["InstanceType"], "the instance type")
    count = whole(record["AcceleratorCount"], "the GPU count")
    name = dialect.gpu_name(record["AcceleratorName"], sku)
    # One alias, such as paperspace_H100, serves for every size.
    gpu = gpus.user_match(re.sub(r"x\d+$", "", sku)) or gpus.match(name, _card_memory_gb(record, count, dialect))
    offer = dialect.cloud.offer(
        sku, Machine(gpu, count), gpus, usd_per_hour=price, label=label, tier=tier, region=record["Region"] or None
    )
    provider = _supplier(sku) if dialect is SHADEFORM else offer.provider
    return replace(offer, provider=provider, available=dialect.lists_stock or None, second_hand=True)


def _supplier(sku: str) -> str:
    supplier, separator, _ = sku.casefold().partition("_")
    if not supplier or not separator:
        raise ValueError("the instance type does not name the cloud that Shadeform resells")
    return SHADEFORM_NAMES.get(supplier, supplier)


def _card_memory_gb(record: Record, count: int, dialect: Dialect) -> float | None:
    """Good only for telling a GPU's variants apart. An offer's memory comes from the GPU catalog."""
    size = re.search(r"SizeInMiB\W{1,4}(\d{1,9})", record.get("GpuInfo", ""))
    return int(size[1]) / {"GB": 1, "MiB": 1024, "total MiB": 1024 * count}[dialect.memory] if size else None


def _with_host(record: Record, column: str, hosts: dict[tuple[str, str], Record]) -> Record:
    """Google prices the GPUs apart from the machine that they must be rented with."""
    count = whole(record["AcceleratorCount"], "the GPU count")
    name = GCP_HOSTS.get(record["AcceleratorName"], "").format(count).replace("highgpu-16g", "megagpu-16g")
    host = hosts.get((name, _zone(record))) if name else None
    if host is None or not _is_priced(host, column):
        raise ValueError("the GPUs are priced without their host machine, and the file has no price for that")
    parts = [number(part[column], "the price") for part in (record, host)]
    if min(parts) <= 0:
        raise ValueError("the price of the GPUs and of their host must both be above zero")
    return record | {"InstanceType": name, column: str(sum(parts))}


def _without_queued_rates(listing: Listing) -> Listing:
    """Many of Google's on-demand prices here are really those of queued capacity, at under half the true price."""
    dearest: dict[str | None, float] = defaultdict(float)
    spot = {(offer.sku, offer.region): offer.usd_per_hour for offer in listing.offers if offer.tier == "spot"}
    for offer in listing.offers:
        dearest[offer.gpu] = max(dearest[offer.gpu], offer.usd_per_gpu_hour)
    kept = Listing(rejected=listing.rejected)
    for offer in listing.offers:
        too_low = offer.usd_per_gpu_hour < dearest[offer.gpu] / 2 or offer.usd_per_hour < spot.get(
            (offer.sku, offer.region), 0
        )
        if offer.tier == "on-demand" and (too_low or offer.gpu == "B200"):  # Google does not let B200s on demand
            reason = "the price is that of queued capacity, not of an on-demand machine"
            kept.rejected.append(Rejection(f"{offer.sku} in {offer.region}", reason))
        else:
            kept.offers.append(offer)
    return kept
