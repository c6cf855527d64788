"""Vultr: virtual machines and bare metal, each with the regions that have it now."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, host, size
from runfare.collector.paging import Query, get_pages, next_cursor, require_total
from runfare.collector.parsing import dig, flag, number, read_rows, records, text, whole
from runfare.collector.source import Context, Route, Source
from runfare.collector.validation import regional_where_possible, with_known_regions

API = "https://api.vultr.com/v2"
VULTR = Cloud(provider="vultr", url="https://my.vultr.com/deploy/", billing_seconds=3600, disk_usd_per_gb_month=0.1)
# Both prices are always filled in, whether or not the plan is sold that way.
_TIERS: dict[Tier, tuple[str, str]] = {
    "on-demand": ("deploy_ondemand", "hourly_cost"),
    "spot": ("deploy_preemptible", "hourly_cost_preemptible"),
}


async def fetch(context: Context) -> Listing:
    virtual, metal = await asyncio.gather(_plans(context, "plans", {"type": "vcg"}), _plans(context, "plans-metal", {}))
    listing = _listing(virtual + metal, context.gpus)
    return replace(listing, offers=regional_where_possible(with_known_regions(listing.offers, context.known())))


async def _plans(context: Context, path: str, query: Query) -> list[Any]:
    pages = await get_pages(
        context,
        f"{API}/{path}",
        {**query, "per_page": 500},
        lambda page, _: next_cursor(dig(page, "meta", "links"), "next"),
    )
    plans = [plan for page in pages for plan in records(dig(page, path.replace("-", "_")), "plans")]
    return require_total(plans, dig(pages[-1], "meta", "total"))


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    page = load_json(body)
    return _listing(dig(page, "plans") or dig(page, "plans_metal"), gpus)


def _listing(plans: object, gpus: GpuCatalog) -> Listing:
    return read_rows(plans, "plans", "id", partial(_offers, gpus))


def _offers(gpus: GpuCatalog, plan: dict[str, Any]) -> Iterator[Offer]:
    sku = text(plan["id"], "the plan")
    if not plan.get("gpu_type") and not sku.startswith("vcg-") and not sku.endswith("-gpu"):
        return
    label, count = text(plan["gpu_type"], "the GPU"), whole(plan["gpu_count"], "the GPU count")
    # Required, since only its memory shows that a plan is a share of one GPU.
    vram_gb = number(plan["gpu_vram_gb"], "the GPU memory") / max(count, 1)
    form = {("NVIDIA_H100", 8): " SXM", ("NVIDIA_A100", count): " PCIe" if vram_gb == 80 else ""}.get(
        (label, count), ""
    )
    disk_gb = (size(plan.get("disk")) or 0) * (size(plan.get("disk_count")) or 1)
    machine = Machine(gpus.match(label + form, vram_gb), count, local_disk_gb=disk_gb, vram_gb=vram_gb)
    facts = host(
        ram_gb=size(plan.get("ram"), times=1 / 1024),
        vcpus=plan.get("vcpu_count") or plan.get("cpu_threads"),
        max_disk_gb=disk_gb if sku.startswith("vbm-") else None,  # block storage is for virtual machines
    )
    if not isinstance(plan["locations"], list):
        raise ValueError("its locations are not a list")
    for tier, (sold_key, price_key) in _TIERS.items():
        if not flag(plan[sold_key], sold_key):
            continue
        for region in [text(each, "the region") for each in plan["locations"]] or (None,):
            price = number(dig(plan, "location_cost", region or "", price_key) or plan[price_key], "the price")
            yield VULTR.offer(
                sku,
                machine,
                gpus,
                label=label,
                tier=tier,
                region=region,
                usd_per_hour=price,
                available=bool(region),
                **facts,
            )


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
