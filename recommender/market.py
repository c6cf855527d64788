"""The offers to choose from, sorted once for all workloads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer, Tier


class Shelf(Struct, frozen=True):
    """One provider's offers of one GPU in one tier."""

    provider: str
    gpu: str | None
    label: str
    tier: Tier
    offers: list[Offer] = []
    rentable: list[Offer] = []  # those neither sold out, suspect nor stale


@dataclass(frozen=True, kw_only=True)
class Market:
    offers: Sequence[Offer]
    gpus: Mapping[str, Gpu]
    stale_sources: frozenset[str] = frozenset()
    discounts: Mapping[str, float] = field(default_factory=dict)  # share off, by source

    @cached_property
    def all_stale(self) -> bool:
        return bool(self.offers) and all(offer.source in self.stale_sources for offer in self.offers)

    @cached_property
    def ignored_sources(self) -> frozenset[str]:
        """Stale prices are better than none."""
        return frozenset() if self.all_stale else self.stale_sources

    @cached_property
    def shelves(self) -> list[Shelf]:
        shelves: dict[tuple[str, str, str], Shelf] = {}
        for offer in self.offers:
            key = (offer.provider, offer.gpu or f"?{offer.label}", offer.tier)
            if (shelf := shelves.get(key)) is None:
                shelf = shelves[key] = Shelf(offer.provider, offer.gpu, offer.label, offer.tier)
            shelf.offers.append(offer)
            if offer.available is not False and not offer.suspect and offer.source not in self.ignored_sources:
                shelf.rentable.append(offer)
        return [shelves[key] for key in sorted(shelves)]
