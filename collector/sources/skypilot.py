"""The SkyPilot catalog: second-hand prices, one CSV file a cloud, for the clouds that have no source of their own."""

from functools import partial

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.offer import Offer
from runfare.collector.belief import with_known_regions
from runfare.collector.registry import BUILT_IN
from runfare.collector.scope import get_if_published, in_regions, joined, names_option
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.collector.sources.skypilot_files import parse

GITHUB = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8"
MIRROR = "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8"
RESELLER = "shadeform"
CLOUDS = ("verda", RESELLER)  # every other file is stale, wrong, or of a cloud with a source of its own


async def fetch(context: Context, *, root: str) -> Listing:
    clouds = names_option(context, "clouds", CLOUDS)
    listing = joined([await _fetch_cloud(context, root, cloud, clouds) for cloud in clouds])
    listing.offers = with_known_regions(listing.offers, context.known())  # these files hold only what is in stock
    return in_regions(listing, context)


async def _fetch_cloud(context: Context, root: str, cloud: str, clouds: tuple[str, ...]) -> Listing:
    def is_its(offer: Offer) -> bool:
        return offer.provider not in clouds if cloud == RESELLER else offer.provider == cloud

    body = await get_if_published(context, f"{root}/{cloud}/vms.csv", is_its)
    if body is None:
        return Listing(rejected=[Rejection(cloud, "the catalog has no such file")])
    listing = parse(body, context.gpus, cloud)
    if not listing.offers:
        raise SourceError(f"the catalog's file of {cloud} gives no offer")
    offers = [offer for offer in listing.offers if is_its(offer) and offer.provider not in BUILT_IN]
    return Listing(offers, listing.rejected)


SOURCE = Source(
    routes=(Route("github", partial(fetch, root=GITHUB)), Route("mirror", partial(fetch, root=MIRROR))), parse=parse
)
