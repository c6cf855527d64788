"""The offers to choose from, indexed once for all workloads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from msgspec import Struct, structs

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import HARDWARE, HOST, KIND_TERMS, RUN_TERMS, Offer, OfferKey, Tier
from runfare.catalog.providers import provider_id
from runfare.recommender.performance.hardware import has_fabric
from runfare.recommender.plan import Blocked, Pick, Rejected

_TERMS = attrgetter(*RUN_TERMS)
_KIND = attrgetter(*HARDWARE, "tier", "nvlink", "power_limit_w")
_HOST, _NO_HOST_FACTS = attrgetter(*HOST), dict.fromkeys(HOST)
_LISTING = ("source", "provider", "reseller", "available", *KIND_TERMS)
_FULL_POWER = 0.95  # of the rated watts; above it a limit is rounding
_POWER_STEPS = 20  # limits are rounded to these parts of the rated watts, so that hosts share estimates


class Entry(Struct, frozen=True, gc=False):
    """An offer that can be rented."""

    usd_per_hour: float  # after the source's discount
    product: int  # its index in Market.by_product
    terms: int  # the same for offers on which a run is checked and billed alike
    credit_usd: float
    offer: Offer


class InstanceKind(Struct, frozen=True, gc=False, cache_hash=True):
    """All that the speed of a run and its interruptions depend on."""

    gpu: Gpu
    vram_gb: float
    gpu_count: int
    min_nodes: int
    max_nodes: int
    spot: bool
    lacks_fabric: bool = False
    power_limit_w: float | None = None

    @classmethod
    def of(cls, offer: Offer, gpu: Gpu) -> "InstanceKind":
        sizes = (gpu.usable_vram_gb(offer.vram_gb), offer.gpu_count, offer.min_nodes, offer.max_nodes)
        lacks_fabric = offer.nvlink is False and offer.gpu_count > 1 and has_fabric(gpu)
        return cls(gpu, *sizes, offer.tier == "spot", lacks_fabric, _power_limit(offer, gpu))


def _power_limit(offer: Offer, gpu: Gpu) -> float | None:
    if not (offer.power_limit_w and gpu.tdp_w) or offer.power_limit_w >= _FULL_POWER * gpu.tdp_w:
        return None
    return max(round(offer.power_limit_w / gpu.tdp_w * _POWER_STEPS), 1) / _POWER_STEPS * gpu.tdp_w


@dataclass(frozen=True, kw_only=True)
class Market:
    offers: Sequence[Offer]
    gpus: Mapping[str, Gpu]
    stale_sources: frozenset[str] = frozenset()
    discounts: Mapping[str, float] = field(default_factory=dict)  # share off, by source
    credits: Mapping[str, float] = field(default_factory=dict)  # dollars left, by provider
    unplaced: int | None = None  # offers left out for having no known region, where `offers` is only a selection
    is_whole: bool = True  # False where only the leading offers were read, which cannot explain a rejection
    _kinds: dict[object, InstanceKind] = field(default_factory=dict, init=False, repr=False, compare=False)
    _kinds_in: dict[int, tuple[InstanceKind, ...]] = field(default_factory=dict, init=False, repr=False, compare=False)
    _rejected: dict[object, dict[int, Rejected]] = field(default_factory=dict, init=False, repr=False, compare=False)
    _bare: dict[bool, "Market"] = field(default_factory=dict, init=False, repr=False, compare=False)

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
        by_product: dict[tuple[str, str, str], list[Offer]] = defaultdict(list)
        for offer in sorted(self.offers, key=attrgetter("gpu_count"), reverse=True):
            by_product[offer.provider, offer.gpu or f"?{offer.label}", offer.tier].append(offer)
        return [by_product[key] for key in sorted(by_product)]

    @cached_property
    def by_card(self) -> list[list[int]]:
        """The places in `by_product` of the products that differ only in their provider."""
        by_card: dict[tuple[str | None, Tier], list[int]] = defaultdict(list)
        for product, offers in enumerate(self.by_product):
            by_card[offers[0].gpu, offers[0].tier].append(product)
        return list(by_card.values())

    def kinds_in(self, product: int) -> tuple[InstanceKind, ...]:
        """For a product of a known GPU; the largest first."""
        if (kinds := self._kinds_in.get(product)) is None:
            kinds = self._kinds_in[product] = tuple(dict.fromkeys(map(self.kind_of, self.by_product[product])))
        return kinds

    def rejected(self, product: int, blocked: Blocked) -> Rejected:
        offer = self.by_product[product][0]
        return Rejected(
            provider=offer.provider,
            gpu=offer.gpu,
            label=offer.label,
            tier=offer.tier,
            obstacle=blocked.obstacle,
            reason=blocked.reason,
        )

    def all_rejected(self, card: int, blocked: Blocked) -> dict[int, Rejected]:
        """By product. Kept, since most workloads leave out the same tiers."""
        if (card, blocked) not in self._rejected:
            self._rejected[card, blocked] = {product: self.rejected(product, blocked) for product in self.by_card[card]}
        return self._rejected[card, blocked]

    @cached_property
    def picks(self) -> list[Pick]:
        """That of each product."""
        return [(offers[0].provider, offers[0].gpu or "", offers[0].tier) for offers in self.by_product]

    @cached_property
    def by_kind(self) -> list[tuple[InstanceKind, Tier, list[Entry]]]:
        """The offers that can be rented, by kind of instance and tier; the cheapest first.

        A run is estimated once for each group, however many hosts and terms it has.
        """
        groups: dict[tuple[InstanceKind, Tier], list[Entry]] = defaultdict(list)
        known: dict[object, tuple[int, list[Entry]]] = {}
        ignored, discounts = self.ignored_sources, self.discounts
        for product, offers in enumerate(self.by_product):
            if offers[0].gpu not in self.gpus:
                continue
            credit = self.credit_at(offers[0].provider)
            for offer in offers:
                if offer.available is not False and not offer.suspect and offer.source not in ignored:
                    terms = _TERMS(offer)
                    if (found := known.get(terms)) is None:
                        found = known[terms] = (len(known), groups[self.kind_of(offer), offer.tier])
                    price = offer.usd_per_hour * (1 - discounts.get(offer.source, 0.0))
                    found[1].append(Entry(price, product, found[0], credit, offer))
        return [(kind, tier, sorted(group, key=attrgetter("usd_per_hour"))) for (kind, tier), group in groups.items()]

    def kind_of(self, offer: Offer) -> InstanceKind:
        """For an offer of a known GPU."""
        facts = _KIND(offer)
        if (kind := self._kinds.get(facts)) is None:
            kind = self._kinds[facts] = InstanceKind.of(offer, self.gpus[offer.gpu or ""])
        return kind

    def without_host_facts(self, *, by_place: bool) -> "Market":
        """The products that state such facts, as the price history knows them; unless `by_place`, in one region."""
        if by_place not in self._bare:
            entries = [entry for _, _, group in self.by_kind for entry in group]
            one_of_each = {entry.terms: entry.offer for entry in entries}
            unstated = (None,) * len(HOST)
            stating = {terms for terms, offer in one_of_each.items() if _HOST(offer) != unstated}
            products = {entry.product for entry in entries if entry.terms in stating} if stating else set()
            entries = [entry for entry in entries if entry.product in products]
            listing = attrgetter(*_LISTING, *(["region"] if by_place else []))
            dearest_first = sorted(entries, key=attrgetter("usd_per_hour"), reverse=True)
            cheapest = {listing(entry.offer): entry.offer for entry in dearest_first}
            offers = [structs.replace(offer, **_NO_HOST_FACTS) for offer in cheapest.values()]
            self._bare[by_place] = replace(self, offers=offers, stale_sources=frozenset())
        return self._bare[by_place]

    def offer_with(self, key: OfferKey) -> Offer:
        return next(offer for offer in self.offers if offer.sku == key[2] and offer.key == key)

    def credit_at(self, provider: str) -> float:
        return self._credits_by_id.get(provider_key(provider), 0.0) if self.credits else 0.0

    @cached_property
    def _credits_by_id(self) -> dict[str, float]:
        return {provider_key(name): dollars for name, dollars in self.credits.items()}


def provider_key(name: str) -> str:
    """The same for every spelling of a provider, since stored rows and price files may hold any."""
    return provider_id(name).casefold()
