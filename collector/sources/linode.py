"""Akamai, formerly Linode: instance types priced whole, which name their GPU only in a label."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, size
from runfare.collector.paging import Query, get_pages, require_total
from runfare.collector.parsing import dig, number, read_rows, records, text, whole
from runfare.collector.source import Context, Route, Source

API = "https://api.linode.com/v4/linode/types"
LINODE = Cloud(provider="linode", url="https://cloud.linode.com/", billing_seconds=3600, disk_usd_per_gb_month=0.1)
_FIRST_GENERATION_GB = 24  # which tells its RTX6000, a Quadro, from later cards of that name


async def fetch(context: Context) -> Listing:
    pages = await get_pages(context, API, {"page": 1, "page_size": 500}, _following)
    types = [each for page in pages for each in records(dig(page, "data"), "types")]
    return _listing(require_total(types, dig(pages[-1], "results")), context.gpus)


def _following(page: object, page_number: int) -> Query | None:
    return {"page": page_number + 1} if page_number < whole(dig(page, "pages"), "the number of pages") else None


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return _listing(dig(load_json(body), "data"), gpus)


def _listing(types: object, gpus: GpuCatalog) -> Listing:
    return read_rows(types, "types", "id", partial(_offers, gpus))


def _offers(gpus: GpuCatalog, entry: dict[str, Any]) -> Iterator[Offer]:
    if entry["class"] != "gpu":
        return
    sku, label = text(entry["id"], "the type"), text(entry["label"], "the label").rpartition("+")[2].strip()
    machine = Machine(
        gpus.match(label, _FIRST_GENERATION_GB if sku.startswith("g1-") else None),
        whole(entry["gpus"], "the GPU count"),
        local_disk_gb=size(entry.get("disk"), times=1 / 1024) or 0,
        ram_gb=size(entry.get("memory"), times=1 / 1024),
        vcpus=size(entry.get("vcpus")),
    )
    dearer = {text(place["id"], "the region"): place for place in entry.get("region_prices") or []}
    for region, price in [(None, entry["price"]), *dearer.items()]:
        yield LINODE.offer(
            sku, machine, gpus, label=label, region=region, usd_per_hour=number(price["hourly"], "the price")
        )


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
