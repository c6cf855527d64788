"""gpurentalprices.com: a daily, second-hand feed of many providers' lowest prices per GPU, under CC BY 4.0."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.catalog.providers import provider_id
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, size
from runfare.collector.parsing import dig, number, read_rows, text, whole
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.util.text import web_url

SITE = "https://gpurentalprices.com"
MIRROR = "https://raw.githubusercontent.com/adriannutiu/gpu-rental-prices/main/data/latest.json"
FEED = Cloud(provider="gpurentalprices", url=SITE)
MAX_AGE = timedelta(hours=48)  # one daily update may be late

_TIERS: dict[str, Tier] = {"on-demand": "on-demand", "secure": "on-demand", "community": "community", "spot": "spot"}
_ADVERTISED = "the feed took it from advertising, not from a price list"
_DOUBTS = {
    **dict.fromkeys(
        ("aws", "azure", "gcp", "nebius", "oracle"), "the feed's prices for this cloud may be old or leave out the host"
    ),
    **dict.fromkeys(("primeintellect", "tensordock", "tensorpool", "voltagepark"), _ADVERTISED),
    **dict.fromkeys(("gmicloud", "spheron"), 'it is a "from" price'),
    "salad": "it is the price of the lowest priority, on home PCs",
}
# Hosted functions and model servers, whatever kind their rows are given.
_SERVERLESS = {"baseten", "cerebrium", "fal", "fireworks", "koyeb", "modal", "replicate"}
_HOME_PAGE_OR_ARTICLE = re.compile(r"^https?://[^/]+/?$|[/.](?:support|blog|articles?|news)[/.]")


async def fetch(context: Context, *, url: str) -> Listing:
    feed = load_json(await context.http.get(url))
    return _listing(feed, context.gpus, context.now)


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    """A saved feed is judged as of the day that it was made."""
    return _listing(load_json(body), gpus, None)


def _listing(feed: Any, gpus: GpuCatalog, now: datetime | None) -> Listing:
    if not (made := _time(dig(feed, "generated_at"))):
        raise SourceError("the feed does not say when it was made")
    listing = read_rows(dig(feed, "offers"), "offers", "provider", partial(_offers, feed, made, now or made, gpus))
    is_old = now is not None and now - made > MAX_AGE
    return replace(listing, notes=[f"The feed is of {made:%Y-%m-%d}, so none of its prices can win."] if is_old else [])


def _offers(feed: Any, made: datetime, now: datetime, gpus: GpuCatalog, entry: dict[str, Any]) -> Iterator[Offer]:
    slug, name = text(entry["provider"], "the provider"), text(entry["gpu"], "the GPU")
    provider = provider_id(slug.casefold())
    if entry["kind"] == "serverless" or provider in _SERVERLESS:
        return
    if entry["kind"] not in _TIERS:
        raise ValueError(f"the kind {entry['kind']!r} is unknown")
    size_known, vram_gb = entry.get("min_gpus") is not None, size(entry.get("vram_gb"))
    count = whole(entry["min_gpus"], "the GPU count") if size_known else 1
    read_at, address = min(made, _time(entry.get("fetched_at")) or made), str(entry.get("source_url"))
    suspect = _DOUBTS.get(provider) or (_ADVERTISED if _HOME_PAGE_OR_ARTICLE.search(address) else None)
    if (provider, entry["kind"]) == ("runpod", "community"):
        suspect = "it may be a placeholder, which only RunPod's API flags"
    if now - read_at > MAX_AGE or _has_failed(feed, slug):
        suspect = f"the feed's price is stale: it was last read on {read_at:%Y-%m-%d}"
    yield FEED.offer(
        f"{slug}/{name}",
        Machine(gpus.match(name, vram_gb), count, vram_gb=vram_gb),
        gpus,
        tier=_TIERS[entry["kind"]],
        usd_per_hour=round(number(entry["usd_hr"], "the price") * count, 6),
        provider=provider,
        url=web_url(address) or SITE,
        second_hand=True,
        size_known=size_known,
        suspect=suspect,
    )


def _has_failed(feed: Any, slug: str) -> bool:
    """The old rows of a provider that could not be read stay in the feed."""
    state, stale = dig(feed, "providers", slug), dig(feed, "meta", "stale_providers")
    return bool(dig(state, "stale")) or dig(state, "ok") is False or (isinstance(stale, list) and slug in stale)


def _time(value: object) -> datetime | None:
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value))
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None


SOURCE = Source(
    routes=(Route("api", partial(fetch, url=f"{SITE}/api/latest.json")), Route("mirror", partial(fetch, url=MIRROR))),
    parse=parse,
)
