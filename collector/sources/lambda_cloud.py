"""Lambda: the API with a key, the pricing page without. Only the page lists clusters."""

import re
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.belief import regional_where_possible, with_known_regions
from runfare.collector.documents import is_json, load_json
from runfare.collector.parsing import dig, number, optional_number, row, text, whole
from runfare.collector.registry import BUILT_IN
from runfare.collector.source import Context, Route, Source, SourceError, Supplement
from runfare.collector.sources.lambda_offers import instance, memory_gb
from runfare.collector.sources.lambda_page import parse_page


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return _parse_api(body, gpus) if is_json(body) else parse_page(body, gpus)


def _parse_api(body: bytes, gpus: GpuCatalog) -> Listing:
    document = load_json(body)
    if error := dig(document, "error", "message") or dig(document, "error", "code"):
        raise SourceError(f"the API reports an error: {error}")
    if not isinstance(types := dig(document, "data"), dict):
        raise SourceError("the reply has no instance types under `data`")
    listing = Listing()
    for name, entry in types.items():
        with row(listing, name):
            listing.offers += _offers(text(name, "the type's name"), entry, gpus)
    return listing


def _offers(name: str, entry: Any, gpus: GpuCatalog) -> list[Offer]:
    kind = dig(entry, "instance_type")
    count = whole(dig(kind, "specs", "gpus"), "the GPU count")
    if count == 0:
        return []
    # The type's name misleads: gpu_8x_a100 is SXM and gpu_4x_a100 is PCIe.
    label = re.sub(r"^\d+x ", "", text(kind.get("gpu_description") or kind.get("description"), "the GPU's name"))
    offer = instance(
        gpus,
        sku=name,
        label=label,
        vram_gb=memory_gb(label),
        count=count,
        usd_per_hour=number(kind.get("price_cents_per_hour"), "the price") / 100,
        disk_gb=optional_number(dig(kind, "specs", "storage_gib"), "the storage"),
    )
    regions = entry.get("regions_with_capacity_available")
    if not isinstance(regions, list):
        return [offer]
    in_stock = [replace(offer, region=text(dig(region, "name"), "the region"), available=True) for region in regions]
    return in_stock or [replace(offer, available=False)]


async def _from_api(context: Context) -> Listing:
    headers = {"Authorization": f"Bearer {context.settings.api_key}"}
    body = await context.http.get(_url(context, "api_url"), headers=headers)
    return _in_known_regions(_parse_api(body, context.gpus), context, shows_regions=True)


async def _from_page(context: Context) -> Listing:
    listing = parse_page(await context.http.get(_url(context, "page_url")), context.gpus, context.known())
    if listing.offers and all(map(_is_cluster, listing.offers)):
        raise SourceError("the page lists clusters but no instances")
    return _in_known_regions(listing, context, shows_regions=False)


async def _clusters(context: Context) -> Listing:
    listing = parse_page(await context.http.get(_url(context, "page_url")), context.gpus)
    clusters = list(filter(_is_cluster, listing.offers))
    if not clusters:
        raise SourceError("the page lists no cluster prices")
    return Listing(clusters)


def _in_known_regions(listing: Listing, context: Context, *, shows_regions: bool) -> Listing:
    offers = with_known_regions(listing.offers, context.known(), shows_regions=shows_regions)
    return Listing(regional_where_possible(offers), listing.rejected)


def _url(context: Context, option: str) -> str:
    return str((BUILT_IN["lambda"].options | context.settings.options)[option])


def _is_cluster(offer: Offer) -> bool:
    return offer.tier == "reserved"


SOURCE = Source(
    routes=(
        Route("api", _from_api, needs_key=True, supplement=Supplement("clusters", _clusters, _is_cluster)),
        Route("page", _from_page, poorer=True),
    ),
    parse=parse,
)
