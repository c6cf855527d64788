"""The offers to choose from, indexed once for all workloads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import RUN_TERMS, Offer

_TERMS = attrgetter(*RUN_TERMS)


class Entry(Struct, frozen=True, gc=False):
    """An offer that can be rented."""

    usd_per_hour: float  # after the source's discount
    product: int  # its index in Market.by_product
    offer: Offer


@dataclass(frozen=True, kw_only=True)
class Market:
    offers: Sequence[Offer]
    gpus: Mapping[str, Gpu]
    stale_sources: frozenset[str] = frozenset()
    discounts: Mapping[str, float] = field(default_factory=dict)  # share off, by source
    credits: Mapping[str, float] = field(default_factory=dict)  # dollars left, by provider

    @cached_property
    def all_stale(self) -> bool:
        return bool(self.offers) and all(offer.source in self.stale_sources for offer in self.offers)

    @cached_property
    def ignored_sources(self) -> frozenset[str]:
        """The stale sources, unless every source is stale: old prices are then the only ones."""
        return frozenset() if self.all_stale else self.stale_sources

    @cached_property
    def by_product(self) -> list[list[Offer]]:
        """Every offer, by provider, GPU and tier; the largest instances first."""
        by_product: dict[tuple[str, str, str], list[Offer]] = {}
        for offer in sorted(self.offers, key=attrgetter("gpu_count"), reverse=True):
            by_product.setdefault((offer.provider, offer.gpu or f"?{offer.label}", offer.tier), []).append(offer)
        return [by_product[key] for key in sorted(by_product)]

    @cached_property
    def by_terms(self) -> list[list[Entry]]:
        """The offers that can be rented, by hardware and terms; the cheapest first.

        A run is billed alike on every offer of a group, so it is estimated once for each group.
        """
        by_terms: dict[object, list[Entry]] = {}
        ignored, discounts = self.ignored_sources, self.discounts
        for product, offers in enumerate(self.by_product):
            for offer in offers:
                if offer.available is not False and not offer.suspect and offer.source not in ignored:
                    price = offer.usd_per_hour * (1 - discounts.get(offer.source, 0.0))
                    by_terms.setdefault(_TERMS(offer), []).append(Entry(price, product, offer))
        return [sorted(group, key=attrgetter("usd_per_hour")) for group in by_terms.values()]
