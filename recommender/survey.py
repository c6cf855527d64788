"""One pass over a market for one workload: the best quotes, and what stopped the other offers."""

import math
from datetime import datetime
from typing import get_args

from runfare.catalog.figures import duration
from runfare.catalog.offer import Offer
from runfare.recommender.market import Market, Shelf
from runfare.recommender.plan import Obstacle, Rejected
from runfare.recommender.quote import Quote, invoice_usd
from runfare.recommender.regions import in_regions
from runfare.recommender.runs import Blocked, InstanceKind, Run, possible_runs
from runfare.recommender.sizing import Sizer
from runfare.recommender.workload import Workload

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


class Survey:
    def __init__(self, workload: Workload, sizer: Sizer, runs: RunCache, market: Market, now: datetime) -> None:
        self.workload, self.market, self.now = workload, market, now
        self.best: list[Quote] = []  # for each provider, GPU, tier and precision
        self.cheapest: dict[tuple[Run, str], Quote] = {}  # by run and tier, whoever sells it
        self._sizer, self._runs = sizer, runs
        allowed = workload.hours_allowed(now)
        self._hours_allowed = math.inf if allowed is None else allowed
        self._unplanned: list[tuple[Shelf, Blocked | None]] = []
        for shelf in market.shelves:
            unwanted = self._unwanted(shelf)
            if unwanted or not self._quote(shelf):
                self._unplanned.append((shelf, unwanted))

    def rejected(self) -> list[Rejected]:
        """Nearest misses first."""
        found = [_rejected(shelf, unwanted or self._furthest(shelf)) for shelf, unwanted in self._unplanned]
        return sorted(found, key=lambda each: -_PROGRESS[each.obstacle])

    def _unwanted(self, shelf: Shelf) -> Blocked | None:
        workload = self.workload
        if shelf.provider in workload.exclude_providers:
            return _EXCLUDED_PROVIDER
        if workload.providers and shelf.provider not in workload.providers:
            return _EXCLUDED_PROVIDER
        if shelf.gpu not in self.market.gpus:
            return _UNRECOGNISED
        if workload.gpus and shelf.gpu not in workload.gpus:
            return _EXCLUDED_GPU
        return None if shelf.tier in workload.tiers else _EXCLUDED_TIER

    def _quote(self, shelf: Shelf) -> bool:
        """Whether any of the shelf's offers can do the run."""
        workload, cheapest = self.workload, self.cheapest
        best: dict[str, Quote] = {}
        for offer in shelf.rentable:
            runs = self._runs_on(offer)
            if isinstance(runs, Blocked) or (offer.available is None and workload.stock == "confirmed"):
                continue
            price = offer.usd_per_hour * (1 - self.market.discounts.get(offer.source, 0.0))
            for run in runs:
                invoice = invoice_usd(workload, offer, price, run.hardware.instances, run.hours)
                quote = Quote(invoice + run.wait_usd, invoice, price, offer, run)
                if _beats(quote, best.get(run.pace.precision)):
                    best[run.pace.precision] = quote
                if _beats(quote, cheapest.get((run, offer.tier))):
                    cheapest[run, offer.tier] = quote
        self.best += best.values()
        return bool(best)

    def _runs_on(self, offer: Offer) -> list[Run] | Blocked:
        if self.workload.regions and not in_regions(offer.region, self.workload.regions):
            return _EXCLUDED_REGION
        if offer.max_disk_gb is not None and offer.max_disk_gb < self.workload.disk_gb:
            return Blocked("disk", f"the host has only {offer.max_disk_gb:,.0f} GB of disk to let")
        spot = offer.tier == "spot"
        key = (offer.gpu, offer.vram_gb, offer.gpu_count, offer.min_nodes, offer.max_nodes, spot)
        runs = self._runs.get(key)
        if runs is None:
            gpu = self.market.gpus[offer.gpu or ""]
            vram_gb = min(gpu.vram_gb, offer.vram_gb or math.inf)
            kind = InstanceKind(gpu, vram_gb, offer.gpu_count, offer.min_nodes, offer.max_nodes, spot)
            runs = self._runs[key] = possible_runs(self.workload, self._sizer, kind)
        if isinstance(runs, Blocked) or (self._hours_allowed == math.inf and offer.rentable_until is None):
            return runs
        return self._in_time(offer, runs)

    def _in_time(self, offer: Offer, runs: list[Run]) -> list[Run] | Blocked:
        timely = [run for run in runs if run.hours <= self._hours_allowed]
        if not timely:
            if self._hours_allowed <= 0:
                return Blocked("deadline", "the deadline has passed")
            takes, allowed = duration(min(run.hours for run in runs)), duration(self._hours_allowed)
            return Blocked("deadline", f"misses the deadline: takes {takes} at best, and {allowed} are allowed")
        if offer.rentable_until is None:
            return timely
        left = (offer.rentable_until - self.now).total_seconds() / 3600
        takes = duration(min(run.hours for run in timely))
        return [run for run in timely if run.hours <= left] or Blocked(
            "host", f"the host withdraws the machine in {duration(max(left, 0))}, and the run takes {takes}"
        )

    def _furthest(self, shelf: Shelf) -> Blocked:
        """What stopped the offer that got furthest; of equals, the largest instance."""
        largest_first = sorted(shelf.offers, key=lambda offer: -offer.gpu_count)
        return max(map(self._what_stopped, largest_first), key=lambda blocked: _PROGRESS[blocked.obstacle])

    def _what_stopped(self, offer: Offer) -> Blocked:
        if isinstance(runs := self._runs_on(offer), Blocked):
            return runs
        if offer.suspect:
            return Blocked("suspect", f"suspect price: {offer.suspect}")
        if offer.source in self.market.ignored_sources:
            return _STALE
        return _SOLD_OUT if offer.available is False else _UNCONFIRMED


def _beats(quote: Quote, held: Quote | None) -> bool:
    if held is None:
        return True
    gap = quote.total_usd - held.total_usd
    return gap < 0 if abs(gap) > 1e-8 else quote.order < held.order


def _rejected(shelf: Shelf, blocked: Blocked) -> Rejected:
    return Rejected(
        provider=shelf.provider,
        gpu=shelf.gpu,
        label=shelf.label,
        tier=shelf.tier,
        obstacle=blocked.obstacle,
        reason=blocked.reason,
    )
