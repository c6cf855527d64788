"""OVHcloud's order catalogs. The US and French ones are separate companies, with their own accounts and prices."""

import asyncio
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.currency import in_dollars
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, host, size
from runfare.collector.parsing import dig, read_rows, text, whole
from runfare.collector.scope import get_if_published, joined, names_option
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.collector.validation import require_offers

HOSTS = {"US": "api.us.ovhcloud.com", "FR": "eu.api.ovh.com"}
OVH = Cloud(provider="ovh", url="https://www.ovhcloud.com/en/public-cloud/prices/", disk_usd_per_gb_month=0.09)
_US_PAGE = "https://us.ovhcloud.com/public-cloud/prices/"
_HOURLY = ".consumption"
_PCIE_CARDS = re.compile(r"\b[AHV]100$")


async def fetch(context: Context) -> Listing:
    companies = names_option(context, "companies", HOSTS)
    return joined(await asyncio.gather(*(_fetch_catalog(context, company) for company in companies)))


async def _fetch_catalog(context: Context, company: str) -> Listing:
    url = f"https://{HOSTS[company]}/1.0/order/catalog/public/cloud"
    body = await get_if_published(context, f"{url}?ovhSubsidiary={company}", lambda offer: f"({company})" in offer.sku)
    if body is None:
        return Listing(rejected=[Rejection(company, "OVHcloud has no such catalog")])
    listing = parse(body, context.gpus)
    require_offers(listing)  # or the other catalog would hide this one's loss
    return in_dollars(listing, context.usd_rates)


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    catalog = load_json(body)
    currency, company = (dig(catalog, "locale", key) for key in ("currencyCode", "subsidiary"))
    if not isinstance(currency, str) or not isinstance(company, str):
        raise SourceError("the reply does not name its currency and company")
    listing = read_rows(dig(catalog, "addons"), "addons", "planCode", partial(_offers, company, gpus))
    prices = {(offer.label, offer.usd_per_hour) for offer in listing.offers}
    twins = {name for name, price in prices if "-le-" in name and (name.replace("-le-", "-"), price) in prices}
    return replace(listing, offers=[offer for offer in listing.offers if offer.label not in twins], currency=currency)


def _offers(company: str, gpus: GpuCatalog, addon: dict[str, Any]) -> Iterator[Offer]:
    # The AI products describe a GPU too, and call their price by the minute hourly.
    if dig(addon, "blobs", "commercial", "brick") != "gpu":
        return
    code, tags = text(addon["planCode"], "the plan"), addon["blobs"]["tags"]
    name, technical = code.removesuffix(_HOURLY), addon["blobs"]["technical"]
    is_windows = name.startswith("win-") or str(dig(technical, "os", "family")).casefold() == "windows"
    if not code.endswith(_HOURLY) or "." in name or is_windows or "active" not in tags or "coming_soon" in tags:
        return
    model, vram_gb = text(dig(technical, "gpu", "model"), "the GPU"), size(dig(technical, "gpu", "memory", "size"))
    gpu = gpus.match(f"{model} PCIe" if _PCIE_CARDS.search(model) else model, vram_gb)
    disks = dig(technical, "storage", "disks") or []
    disk_gb = sum((size(dig(disk, "capacity")) or 0) * (size(dig(disk, "number")) or 1) for disk in disks)
    machine = Machine(gpu, whole(technical["gpu"]["number"], "the GPU count"), local_disk_gb=disk_gb, vram_gb=vram_gb)
    price = whole(addon["pricings"][0]["price"], "the price in hundred-millionths") / 1e8
    facts = host(
        ram_gb=dig(technical, "memory", "size"),
        vcpus=dig(technical, "cpu", "cores"),
        download_mbps=dig(technical, "bandwidth", "level"),
    )
    if company == "US":
        facts.update(country="US", url=_US_PAGE)
    settings = addon.get("configurations") or []
    regions = [text(each, "the region") for one in settings if dig(one, "name") == "region" for each in one["values"]]
    for region in regions or (None,):
        yield OVH.offer(f"{name} ({company})", machine, gpus, label=name, region=region, usd_per_hour=price, **facts)


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
