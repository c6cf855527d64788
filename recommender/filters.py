"""Which offers a workload can use, and why the others are rejected."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import datetime
from itertools import filterfalse
from typing import get_args

from runfare.catalog.offer import Offer
from runfare.catalog.places import country_of, in_regions
from runfare.recommender.bill import Bill
from runfare.recommender.market import Entry, InstanceKind, Market, provider_key
from runfare.recommender.needs import unmet
from runfare.recommender.plan import Blocked, Obstacle, Rejected
from runfare.recommender.runs import Run, possible_runs
from runfare.recommender.runtime import RuntimeEstimator
from runfare.recommender.workload import Workload
from runfare.util.formatting import duration

RunCache = dict[InstanceKind, list[Run] | Blocked]

_PROGRESS = {obstacle: step for step, obstacle in enumerate(get_args(Obstacle))}
_UNRECOGNISED = Blocked("unrecognised", "unrecognised or ambiguous GPU; an alias or a GPU in the config makes it rank")
_STALE = Blocked("stale", "the price is stale: its source has been down for longer than max_age")
_SOLD_OUT = Blocked("stock", "sold out")
_UNCONFIRMED = Blocked("stock", 'stock is unknown, and stock = "confirmed"')
_EXCLUDED_PROVIDER = Blocked("filter", "provider left out by providers or exclude_providers")
_EXCLUDED_GPU = Blocked("filter", "GPU left out by gpus or exclude_gpus")
_EXCLUDED_VENDOR = Blocked("filter", "GPU left out by vendors")
_EXCLUDED_REGION = Blocked("filter", "region left out by regions")
_UNKNOWN_REGION = Blocked("filter", "region unknown, so left out by regions")
_EXCLUDED_TIER = Blocked("tier", "tier left out by tiers")


def country_at(offer: Offer) -> str | None:
    """Offers that were stored without a country still have one in their region's name."""
    return offer.country or country_of(offer.region, offer.provider)


class OfferFilter:
    def __init__(
        self, workload: Workload, estimator: RuntimeEstimator, runs: RunCache, market: Market, now: datetime
    ) -> None:
        self.workload, self.now = workload, now
        self._estimator, self._runs, self.market = estimator, runs, market
        allowed = workload.hours_allowed(now)
        self.hours_allowed = math.inf if allowed is None else allowed
        self._providers = frozenset(map(provider_key, workload.providers))
        self._excluded = frozenset(map(provider_key, workload.exclude_providers))
        self._misses: dict[tuple[InstanceKind, ...], Blocked | None] = {}
        self._filters_sellers = bool(
            workload.providers or workload.exclude_providers or workload.regions or workload.stock == "confirmed"
        )

    def admitted(self) -> Iterator[tuple[InstanceKind, list[Entry]]]:
        """The entries that pass the workload's filters."""
        for kind, tier, entries in self.market.by_kind:
            if tier in self.workload.tiers and not self.unwanted_product(entries[0].offer):
                if self._filters_sellers:
                    entries = [entry for entry in entries if self._wanted_seller(entry.offer)]
                if entries:
                    yield kind, entries

    def rejections(self, planned: Container[int]) -> list[Rejected]:
        """The reasons for the other products of the market, nearest misses first."""
        market, found = self.market, {}
        by_distance: dict[tuple[int, float], list[int]] = defaultdict(list)
        alike = not (self._providers or self._excluded or self.workload.regions)  # whoever sells it, and wherever
        for card, products in enumerate(market.by_card):
            if alike and (blocked := self.unwanted_product(market.by_product[products[0]][0])):
                by_distance[_distance(blocked)] += products
                found.update(market.all_rejected(card, blocked))
                continue
            for product in filterfalse(planned.__contains__, products):
                blocked = self._none_runs(market.kinds_in(product)) if alike else None
                blocked = blocked or self._nearest_miss(market.by_product[product])
                by_distance[_distance(blocked)].append(product)
                found[product] = market.rejected(product, blocked)
        return [found[product] for distance in sorted(by_distance) for product in sorted(by_distance[distance])]

    def _none_runs(self, kinds: tuple[InstanceKind, ...]) -> Blocked | None:
        """The nearest miss, if the job runs on none of these at any price."""
        if kinds not in self._misses:
            misses = [runs for runs in map(self.runs_of, kinds) if isinstance(runs, Blocked)]
            self._misses[kinds] = min(misses, key=_distance) if len(misses) == len(kinds) else None
        return self._misses[kinds]

    def runs_of(self, kind: InstanceKind) -> list[Run] | Blocked:
        runs = self._runs.get(kind)
        if runs is None:
            runs = self._runs[kind] = possible_runs(self.workload, self._estimator, kind)
        return runs

    def bill_on(self, offer: Offer, run: Run) -> Bill | Blocked:
        """The run's bill on this offer's terms, if the host can do it in time."""
        if blocked := unmet(run.needs, offer):
            return blocked
        bill = Bill.of(self.workload, offer, run.needs, run.work_hours)
        if bill.hours > self.hours_allowed:
            if self.hours_allowed <= 0:
                return Blocked("deadline", "the deadline has passed")
            late = f"misses the deadline: takes {duration(bill.hours)} at best"
            return Blocked("deadline", f"{late}, with {duration(self.hours_allowed)} allowed", bill.hours)
        if offer.rentable_until and bill.hours > (left := (offer.rentable_until - self.now).total_seconds() / 3600):
            withdrawn = f"the host withdraws the machine in {duration(max(left, 0))}"
            return Blocked("host", f"{withdrawn}, and the run takes {duration(bill.hours)}", bill.hours)
        return bill

    def bills_on(self, offer: Offer) -> list[Bill] | Blocked:
        """The bill of each run that the offer can do, or the nearest miss."""
        runs = self.runs_of(self.market.kind_of(offer))
        if isinstance(runs, Blocked):
            return runs
        found = [self.bill_on(offer, run) for run in runs]
        bills = [each for each in found if isinstance(each, Bill)]
        return bills or min((each for each in found if isinstance(each, Blocked)), key=_distance)

    def unplaced_offers(self) -> int:
        """How many offers `regions` leaves out only because nothing says where they are."""
        if not self.workload.regions or self.market.unplaced is not None:
            return self.market.unplaced or 0
        return sum(not self._wanted_region(offer) and not country_at(offer) for offer in self.market.offers)

    def unwanted_product(self, offer: Offer) -> Blocked | None:
        workload, gpu = self.workload, self.market.gpus.get(offer.gpu or "")
        if gpu is None:
            return _UNRECOGNISED
        if (workload.gpus and offer.gpu not in workload.gpus) or offer.gpu in workload.exclude_gpus:
            return _EXCLUDED_GPU
        if workload.vendors and gpu.vendor.casefold() not in workload.vendors:
            return _EXCLUDED_VENDOR
        return None if offer.tier in workload.tiers else _EXCLUDED_TIER

    def _wanted_provider(self, offer: Offer) -> bool:
        """A reseller's offer answers to both names."""
        if not (self._providers or self._excluded):
            return True
        names = {provider_key(offer.provider), provider_key(offer.reseller or offer.provider)}
        return not names & self._excluded and (not self._providers or bool(names & self._providers))

    def _wanted_region(self, offer: Offer) -> bool:
        return not self.workload.regions or in_regions(offer.region, country_at(offer), self.workload.regions)

    def _wanted_seller(self, offer: Offer) -> bool:
        sure_enough = offer.available or self.workload.stock != "confirmed"
        return sure_enough and self._wanted_provider(offer) and self._wanted_region(offer)

    def _nearest_miss(self, offers: list[Offer]) -> Blocked:
        """The obstacle of the offer that passed the most checks; on a tie, that of the largest instance."""
        if (self._providers or self._excluded) and not (offers := list(filter(self._wanted_provider, offers))):
            return _EXCLUDED_PROVIDER
        if blocked := self.unwanted_product(offers[0]):
            return blocked
        return min(dict.fromkeys(map(self._obstacle, offers)), key=_distance)

    def _obstacle(self, offer: Offer) -> Blocked:
        if not self._wanted_region(offer):
            return _EXCLUDED_REGION if country_at(offer) else _UNKNOWN_REGION
        if isinstance(bills := self.bills_on(offer), Blocked):
            return bills
        if offer.suspect:
            return Blocked("suspect", f"suspect price: {offer.suspect}")
        if offer.source in self.market.ignored_sources:
            return _STALE
        return _SOLD_OUT if offer.available is False else _UNCONFIRMED


def _distance(blocked: Blocked) -> tuple[int, float]:
    """From being feasible."""
    return -_PROGRESS[blocked.obstacle], blocked.excess
