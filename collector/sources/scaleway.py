"""Scaleway: instance types by zone, in euros although no reply says so, with stock from a second call."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, host, size
from runfare.collector.paging import Query, get_pages
from runfare.collector.parsing import dig, number, read_rows, text, whole
from runfare.collector.scope import joined, names_option
from runfare.collector.source import Context, HttpError, Route, Source, SourceError
from runfare.collector.validation import still_sold_out

API = "https://api.scaleway.com/instance/v1/zones/{}/products/servers"
SCALEWAY = Cloud(
    provider="scaleway", url="https://console.scaleway.com/", billing_seconds=60, disk_usd_per_gb_month=0.08
)
MAIN_ZONE = "fr-par-2"  # the only one with every GPU
_PER_PAGE = 50
_IN_STOCK = {"available": True, "scarce": True, "shortage": False}


async def fetch(context: Context) -> Listing:
    zones = names_option(context, "regions") or (MAIN_ZONE,)
    return joined(await asyncio.gather(*(_fetch_zone(context, zone) for zone in zones)))


async def _fetch_zone(context: Context, zone: str) -> Listing:
    try:
        servers = await _all_servers(context, API.format(zone))
    except HttpError as error:
        if error.status == 404 and not any(offer.region == zone for offer in context.known()):
            return Listing(notes=[f"Scaleway has no zone {zone}."])
        raise
    if not servers:
        raise SourceError(f"the list of servers in {zone} is empty")
    try:
        stock = await _all_servers(context, f"{API.format(zone)}/availability")
    except SourceError:
        stock = {}
    listing = _listing(servers, stock, zone, context.gpus)
    notes = [] if stock else [f"Scaleway's stock in {zone} could not be read."]
    return replace(listing, offers=still_sold_out(listing.offers, context.known()), notes=notes)


async def _all_servers(context: Context, url: str) -> dict[str, Any]:
    def following(page: object, page_number: int) -> Query | None:
        return {"page": page_number + 1} if len(_servers(page)) >= _PER_PAGE else None

    pages = await get_pages(context, url, {"page": 1, "per_page": _PER_PAGE}, following)
    return {name: server for page in pages for name, server in _servers(page).items()}


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    listing = _listing(_servers(load_json(body)), {}, MAIN_ZONE, gpus)
    return replace(listing, notes=[f"A saved reply does not name its zone; {MAIN_ZONE} is assumed."])


def _servers(page: object) -> dict[str, Any]:
    if not isinstance(servers := dig(page, "servers"), dict):
        raise SourceError("the reply has no list of servers")
    return servers


def _listing(servers: dict[str, Any], stock: dict[str, Any], zone: str, gpus: GpuCatalog) -> Listing:
    rows = [{"name": name, "server": each, "stock": dig(stock, name, "availability")} for name, each in servers.items()]
    return replace(read_rows(rows, "servers", "name", partial(_offers, zone, gpus)), currency="EUR")


def _offers(zone: str, gpus: GpuCatalog, entry: dict[str, Any]) -> Iterator[Offer]:
    server = entry["server"]
    if not (count := whole(server["gpu"], "the GPU count")) or server.get("end_of_service") is True:
        return
    label = text(dig(server, "gpu_info", "gpu_name"), "the GPU")
    vram_gb = size(dig(server, "gpu_info", "gpu_memory"), times=2**-30)
    scratch_gb = size(server.get("scratch_storage_max_size"), times=1e-9) or 0.0
    yield SCALEWAY.offer(
        entry["name"],
        Machine(gpus.match(label, vram_gb), count, local_disk_gb=scratch_gb, vram_gb=vram_gb),
        gpus,
        label=label,
        region=zone,
        usd_per_hour=number(server["hourly_price"], "the price"),
        available=_IN_STOCK.get(str(entry["stock"])),
        **host(
            ram_gb=size(server.get("ram"), times=2**-30),
            vcpus=server.get("ncpus"),
            download_mbps=size(dig(server, "network", "sum_internet_bandwidth"), times=1e-6),
            country=zone[:2].upper(),
        ),
    )


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
