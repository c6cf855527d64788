"""Which offers a workload can use, and why the others are rejected."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import get_args

from runfare.catalog.offer import Offer
from runfare.recommender.market import Entry, Market
from runfare.recommender.plan import Obstacle, Rejected
from runfare.recommender.runs import Blocked, InstanceKind, Run, possible_runs
from runfare.recommender.runtime import RuntimeEstimator
from runfare.recommender.workload import Workload
from runfare.util.formatting import duration

_US = re.compile(r"\b(usa?|united states)\b|^(east|west|north|south|central)+us\b")
_EUROPEAN_CODES = "at be bg ch cy cz de dk ee es fi fr gb gr hr hu ie is it lt lu lv mt nl no pl pt ro se si sk uk"
_EUROPE = re.compile(
    r"^(eur?|uk|fin)\b|europe|^(uksouth|ukwest)\b|"
    r"\b(austria|belgium|bulgaria|czech|denmark|estonia|finland|france|germany|greece|hungary|iceland|ireland|italy|"
    r"latvia|lithuania|luxembourg|netherlands|norway|poland|portugal|romania|spain|sweden|switzerland|united kingdom)"
)
RunCache = dict[tuple[str | None, float | None, int, int, int, bool], list[Run] | Blocked]

_PROGRESS = {obstacle: step for step, obstacle in enumerate(get_args(Obstacle))}
_UNRECOGNISED = Blocked("unrecognised", "unrecognised or ambiguous GPU; an alias or a GPU in the config makes it rank")
_STALE = Blocked("stale", "the price is stale: its source has been down for longer than max_age")
_SOLD_OUT = Blocked("stock", "sold out")
_UNCONFIRMED = Blocked("stock", 'stock is unknown, and stock = "confirmed"')
_EXCLUDED_PROVIDER = Blocked("filter", "provider left out by providers or exclude_providers")
_EXCLUDED_GPU = Blocked("filter", "GPU left out by gpus")
_EXCLUDED_REGION = Blocked("filter", "region unknown or left out by regions")
_EXCLUDED_TIER = Blocked("tier", "tier left out by tiers")


class OfferFilter:
    def __init__(
        self, workload: Workload, estimator: RuntimeEstimator, runs: RunCache, market: Market, now: datetime
    ) -> None:
        self.workload, self.now = workload, now
        self._estimator, self._runs, self.market = estimator, runs, market
        allowed = workload.hours_allowed(now)
        self.hours_allowed = math.inf if allowed is None else allowed
        self._filters_sellers = bool(
            workload.providers or workload.exclude_providers or workload.regions or workload.stock == "confirmed"
        )

    def admitted(self, entries: list[Entry]) -> list[Entry]:
        """The entries that pass the workload's filters."""
        if self.unwanted_product(entries[0].offer):
            return []
        if not self._filters_sellers:
            return entries
        return [entry for entry in entries if self._wanted_seller(entry.offer)]

    def rejections(self, by_product: Iterable[list[Offer]]) -> list[Rejected]:
        """The reasons for products that gave no plan, nearest misses first."""
        found = [_rejected(offers[0], self._nearest_miss(offers)) for offers in by_product]
        return sorted(found, key=lambda each: -_PROGRESS[each.obstacle])

    def runs_on(self, offer: Offer) -> list[Run] | Blocked:
        """The feasible runs, which are the same for all offers with the same hardware and terms."""
        if offer.max_disk_gb is not None and offer.max_disk_gb < (self.workload.disk_gb or 0.0):
            return Blocked("disk", f"the host has only {offer.max_disk_gb:,.0f} GB of disk to let")
        spot = offer.tier == "spot"
        key = (offer.gpu, offer.vram_gb, offer.gpu_count, offer.min_nodes, offer.max_nodes, spot)
        runs = self._runs.get(key)
        if runs is None:
            gpu = self.market.gpus[offer.gpu or ""]
            vram_gb = gpu.usable_vram_gb(offer.vram_gb)
            kind = InstanceKind(gpu, vram_gb, offer.gpu_count, offer.min_nodes, offer.max_nodes, spot)
            runs = self._runs[key] = possible_runs(self.workload, self._estimator, kind)
        if isinstance(runs, Blocked) or (self.hours_allowed == math.inf and offer.rentable_until is None):
            return runs
        return self._in_time(offer, runs)

    def _in_time(self, offer: Offer, runs: list[Run]) -> list[Run] | Blocked:
        timely = [run for run in runs if run.hours <= self.hours_allowed]
        if not timely:
            if self.hours_allowed <= 0:
                return Blocked("deadline", "the deadline has passed")
            takes, allowed = duration(min(run.hours for run in runs)), duration(self.hours_allowed)
            return Blocked("deadline", f"misses the deadline: takes {takes} at best, with {allowed} allowed")
        if offer.rentable_until is None:
            return timely
        left = (offer.rentable_until - self.now).total_seconds() / 3600
        takes = duration(min(run.hours for run in timely))
        return [run for run in timely if run.hours <= left] or Blocked(
            "host", f"the host withdraws the machine in {duration(max(left, 0))}, and the run takes {takes}"
        )

    def _wanted_provider(self, provider: str) -> bool:
        named = self.workload.providers
        return provider not in self.workload.exclude_providers and (not named or provider in named)

    def _wanted_region(self, region: str | None) -> bool:
        return not self.workload.regions or in_regions(region, self.workload.regions)

    def _wanted_seller(self, offer: Offer) -> bool:
        sure_enough = offer.available or self.workload.stock != "confirmed"
        return sure_enough and self._wanted_provider(offer.provider) and self._wanted_region(offer.region)

    def unwanted_product(self, offer: Offer) -> Blocked | None:
        if offer.gpu not in self.market.gpus:
            return _UNRECOGNISED
        if self.workload.gpus and offer.gpu not in self.workload.gpus:
            return _EXCLUDED_GPU
        return None if offer.tier in self.workload.tiers else _EXCLUDED_TIER

    def _nearest_miss(self, offers: list[Offer]) -> Blocked:
        """The obstacle of the offer that passed the most checks; on a tie, that of the largest instance."""
        if not self._wanted_provider(offers[0].provider):
            return _EXCLUDED_PROVIDER
        if unwanted := self.unwanted_product(offers[0]):
            return unwanted
        return max(map(self._obstacle, offers), key=lambda blocked: _PROGRESS[blocked.obstacle])

    def _obstacle(self, offer: Offer) -> Blocked:
        if not self._wanted_region(offer.region):
            return _EXCLUDED_REGION
        if isinstance(runs := self.runs_on(offer), Blocked):
            return runs
        if offer.suspect:
            return Blocked("suspect", f"suspect price: {offer.suspect}")
        if offer.source in self.market.ignored_sources:
            return _STALE
        return _SOLD_OUT if offer.available is False else _UNCONFIRMED


def _rejected(offer: Offer, blocked: Blocked) -> Rejected:
    return Rejected(
        provider=offer.provider,
        gpu=offer.gpu,
        label=offer.label,
        tier=offer.tier,
        obstacle=blocked.obstacle,
        reason=blocked.reason,
    )


def in_regions(region: str | None, wanted: Iterable[str]) -> bool:
    """An unknown region matches nothing, since people filter by region to keep data in one place."""
    return region is not None and any(_matches(region, name) for name in wanted)


@lru_cache(maxsize=65_536)
def _matches(region: str, name: str) -> bool:
    words, sought = _words(region), _words(name)
    country = region.rpartition(",")[2].strip().casefold() if "," in region else ""
    if sought in ("us", "usa"):
        return bool(_US.search(words))
    if sought in ("eu", "europe"):
        return country in _EUROPEAN_CODES.split() if len(country) == 2 else bool(_EUROPE.search(words))
    if len(sought) <= 2:  # a code counts only where a country stands: CA in US-CA-2 is not Canada
        return sought in (words.partition(" ")[0], country) and bool(sought)
    return f" {sought} " in f" {words} " or (sought == "finland" and words.startswith("fin "))  # Verda's FIN-01


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))
