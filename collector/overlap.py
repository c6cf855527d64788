"""Which listing counts when a seller's own source and a third party's feed both have one.

The seller is the reseller, or else the provider. While its own source is up, a feed's copies of its prices are stored
as suspect, so that they neither win nor lower the price history. They count again once that source is down.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from runfare.catalog.collection import OUTRANKED, Collection, SourceState
from runfare.catalog.offer import Offer
from runfare.collector.source import SourceSettings


def sellers_up(
    sources: Mapping[str, SourceSettings],
    states: Mapping[str, SourceState],
    collections: Sequence[Collection],
    now: datetime,
) -> frozenset[str]:
    """The sellers whose own source is up once these collections are stored. A built-in's kind is its seller's id."""
    seen = {name: state.last_ok for name, state in states.items()}
    seen |= {each.source: each.seen_at for each in collections if each.outcome == "ok"}
    return frozenset(
        source.kind
        for name, source in sources.items()
        if source.kind != "file" and (at := seen.get(name)) and now - at <= source.max_age
    )


def with_outranked(offers: Iterable[Offer], up: frozenset[str]) -> list[Offer]:
    """Marks the copies of these sellers' prices, and unmarks the others."""
    return [_ranked(offer, up) if offer.second_hand else offer for offer in offers]


def mark_outranked(collections: Sequence[Collection], up: frozenset[str], exempt: frozenset[str]) -> list[Collection]:
    return [
        each if each.source in exempt else replace(each, offers=with_outranked(each.offers, up)) for each in collections
    ]


def _ranked(copy: Offer, up: frozenset[str]) -> Offer:
    if copy.suspect not in (None, OUTRANKED):
        return copy
    return replace(copy, suspect=OUTRANKED if (copy.reseller or copy.provider) in up else None)
