"""Shadeform: a reseller of many clouds, with stock by region. Its home page holds the same list as its API."""

import asyncio
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.catalog.providers import provider_id
from runfare.collector.documents import check_size, is_json, load_json, page_title
from runfare.collector.machines import Cloud, Machine, host, size
from runfare.collector.parsing import dig, flag, number, records, row, text, whole
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.util.units import HOURS_PER_MONTH

API = "https://api.shadeform.ai/v1"
PAGE = "https://shadeform.com/"
SHADEFORM = Cloud(provider="shadeform", url="https://platform.shadeform.ai/", billing_seconds=60)

_VOLUME_SECONDS = 10
_HAS_FORM_FACTORS = re.compile(r"[AHV][12]00", re.IGNORECASE)
_FORM_FACTOR = re.compile(r"(?<![a-z])(sxm|pcie|nvl)(?!ink)", re.IGNORECASE)
_SCRIPT_STRING = re.compile(rb'__next_f\.push\(\[1, ?"((?:[^"\\]++|\\.)*+)')
_LIST_START = re.compile(r'\{\s*"instance_types"')
_UPDATED_AT = re.compile(r'"dataUpdatedAt": ?(\d{13})\b')

VolumePrices = dict[tuple[str, str | None], float]  # by provider and region, for a GB-month


async def fetch(context: Context, *, url: str) -> Listing:
    key = context.settings.api_key
    headers = {"X-API-KEY": key} if key else {}
    listing = parse(await context.http.get(url, headers=None if url == PAGE else headers), context.gpus)
    volumes = await _volume_prices(context, headers) if url != PAGE else None
    return replace(listing, offers=_with_volumes(listing.offers, volumes or _known_volume_prices(context.known())))


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    document, updated_at = (load_json(body), None) if is_json(body) else _in_page(body)
    listing = Listing(observed_at=updated_at)
    for entry in records(dig(document, "instance_types"), "instance types"):
        name = f"{dig(entry, 'cloud')}/{dig(entry, 'shade_instance_type')}"
        with row(listing, name):
            facts = (entry.get("configuration") or {}) | entry
            if whole(facts["num_gpus"], "the GPU count") == 0:
                continue
            for place in entry["availability"] or [{"available": False}]:
                with row(listing, name):
                    listing.offers.append(_offer(facts, place, gpus))
    return replace(listing, rejected=list(dict.fromkeys(listing.rejected)))


def _offer(facts: dict[str, Any], place: dict[str, Any], gpus: GpuCatalog) -> Offer:
    cloud = text(facts["cloud"], "the cloud").casefold()
    rental = place.get("rental_type") or "on_demand"
    if rental not in ("on_demand", "spot"):
        raise ValueError(f"the rental type {rental!r} is unknown")
    is_spot, label = rental == "spot", _label(facts)
    vram_gb, disk_gb = size(facts.get("vram_per_gpu_in_gb")), size(facts.get("storage_in_gb"))
    machine = Machine(
        gpus.match(label, vram_gb), whole(facts["num_gpus"], "the GPU count"), False, disk_gb or 0, vram_gb
    )
    country = re.match(r"([A-Z]{2}),", str(place.get("display_name")))
    return SHADEFORM.offer(
        f"{cloud}/{text(facts['shade_instance_type'], 'the instance type')}",
        machine,
        gpus,
        label=label,
        # Spot is in dollars, and on-demand in cents.
        usd_per_hour=number(place["hourly_price"], "the spot price")
        if is_spot
        else whole(facts["hourly_price"], "the price in cents") / 100,
        tier="spot" if is_spot else "on-demand",
        region=text(place["region"], "the region") if facts["availability"] else None,
        provider=provider_id(cloud),
        reseller=SHADEFORM.provider,
        available=flag(place.get("available"), "the stock"),
        # No CUDA version: the one in an image's name is what the image ships, and no limit of the host.
        **host(
            ram_gb=facts.get("memory_in_gb"),
            vcpus=facts.get("vcpus"),
            max_disk_gb=disk_gb,
            nvlink=facts.get("nvlink") or None,  # false on some whole SXM boards, so it proves nothing
            country=country and country[1],
        ),
    )


def _label(facts: dict[str, Any]) -> str:
    """The GPU type with its form factor, for which the instance's names are more reliable than `interconnect`."""
    gpu_type = text(facts["gpu_type"], "the GPU")
    if not _HAS_FORM_FACTORS.match(gpu_type) or _FORM_FACTOR.search(gpu_type):
        return gpu_type
    names = " ".join(str(facts.get(key)) for key in ("shade_instance_type", "cloud_instance_type", "interconnect"))
    return " ".join([gpu_type, *map(str.upper, _FORM_FACTOR.findall(names)[:1])])


def _in_page(body: bytes) -> tuple[Any, datetime | None]:
    """The list and its time. They are JSON inside script strings, which may be split anywhere."""
    check_size(body)
    pieces = _SCRIPT_STRING.findall(body)
    script = load_json(b'"' + b"".join(pieces) + b'"')
    lists = []
    for start in _LIST_START.finditer(script):
        try:
            document, end = json.JSONDecoder(strict=False).raw_decode(script, start.start())
        except (ValueError, RecursionError):
            raise SourceError("the page's list of instance types is broken, or was cut short") from None
        lists.append((end - start.start(), end, document))
    if not lists:
        raise SourceError(f"the page{page_title(body)} has no list of instance types")
    _, end, document = max(lists)  # a shorter one is a filtered view
    updated = _UPDATED_AT.search(script, end, end + 200)
    return document, datetime.fromtimestamp(int(updated[1]) / 1000, UTC) if updated else None


async def _volume_prices(context: Context, headers: dict[str, str]) -> VolumePrices | None:
    """None when the call fails, as it may without a key."""
    try:
        async with asyncio.timeout(min(_VOLUME_SECONDS, context.settings.timeout.total_seconds() / 6)):
            body = await context.http.get(f"{API}/volumes/types", headers=headers)
        volumes = records(dig(load_json(body), "volume_types"), "volume types")
    except (SourceError, TimeoutError):
        return None
    return {
        (provider_id(str(dig(volume, "cloud"))), str(dig(volume, "region"))): price
        for volume in volumes
        if (price := size(dig(volume, "price_per_gb_per_hour"), times=HOURS_PER_MONTH))
    }


def _known_volume_prices(known: Iterable[Offer]) -> VolumePrices:
    return {(offer.provider, offer.region): offer.disk_usd_per_gb_month for offer in known}


def _with_volumes(offers: Iterable[Offer], prices: VolumePrices) -> list[Offer]:
    """Where a volume can be attached, the instance's own disk is no limit."""
    return [
        replace(offer, disk_usd_per_gb_month=price, max_disk_gb=None)
        if (price := prices.get((offer.provider, offer.region)))
        else offer
        for offer in offers
    ]


SOURCE = Source(
    routes=(
        Route("api", partial(fetch, url=f"{API}/instances/types")),
        Route("page", partial(fetch, url=PAGE), poorer=True),  # a cached copy, which may be older than stored offers
    ),
    parse=parse,
)
