"""Ranking a workload's plans over a market."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from operator import attrgetter

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer
from runfare.recommender.bill import Bill
from runfare.recommender.caveats import warnings_for
from runfare.recommender.filters import OfferFilter, RunCache
from runfare.recommender.market import Market
from runfare.recommender.performance.ranges import close_call_spread
from runfare.recommender.plan import Plan, Ranking, RunShape
from runfare.recommender.quotes import Quote, QuoteSet, make_plan
from runfare.recommender.relax import what_to_relax
from runfare.recommender.runtime import MEASURED_SPREAD, RuntimeEstimator
from runfare.recommender.workload import Workload

__all__ = ["Market", "Planner"]


class Planner:
    """Ranks one workload over any number of markets. Speeds do not depend on prices, so they are cached."""

    def __init__(self, workload: Workload, gpus: Mapping[str, Gpu]) -> None:
        self.workload = workload
        self.estimator = RuntimeEstimator(workload, gpus)
        self._gpus = gpus
        self._runs: RunCache = {}

    def rank(self, market: Market, now: datetime) -> Ranking:
        quote_set = QuoteSet(OfferFilter(self.workload, self.estimator, self._runs, market, now))
        quotes = sorted(quote_set.best, key=attrgetter("order"))
        near = quotes[0].total_usd * close_call_spread() if quotes else 0.0
        close = [quote.total_usd <= near and _could_swap(quotes[0], quote) for quote in quotes[1:]]
        plans = [
            make_plan(quote_set.offer_filter, quote, is_close)
            for quote, is_close in zip(quotes, [any(close), *close], strict=False)
        ]
        frontier = [make_plan(quote_set.offer_filter, quote) for quote in _frontier(quote_set.cheapest)]
        relax = [] if plans else what_to_relax(self.workload, lambda loose: self.best_for(loose, market, now), market)
        runtime_warnings = [
            quote.costing.run.runtime.warning for quote in quotes[:1] if quote.costing.run.runtime.warning
        ]
        return Ranking(
            name=self.workload.name,
            plans=plans,
            rejected=quote_set.rejected(),
            warnings=[*warnings_for(self.estimator, plans, frontier, market), *runtime_warnings, *relax],
            frontier=frontier,
            relax=relax,
        )

    def best_for(self, variant: Workload, market: Market, now: datetime) -> list[Plan]:
        """The frontier of this workload with other constraints, lowest total first."""
        same_speeds = _speed_inputs(variant) == _speed_inputs(self.workload)
        same_runs = same_speeds and (variant.gpu_counts, variant.fp8) == (self.workload.gpu_counts, self.workload.fp8)
        estimator = self.estimator if same_speeds else RuntimeEstimator(variant, self._gpus)
        quote_set = QuoteSet(OfferFilter(variant, estimator, self._runs if same_runs else {}, market, now))
        quotes = sorted(_frontier(quote_set.cheapest), key=attrgetter("order"))
        return [make_plan(quote_set.offer_filter, quote) for quote in quotes]

    def shapes(self, kinds: Mapping[int, Offer], market: Market, now: datetime) -> list[RunShape]:
        """Every way to do the run on these kinds of instance, whether or not they are on the market."""
        offer_filter, found = OfferFilter(self.workload, self.estimator, self._runs, market, now), []
        for kind_id, terms in kinds.items():
            if not offer_filter.unwanted_product(terms) and isinstance(runs := offer_filter.runs_on(terms), list):
                bills = [Bill.of(self.workload, terms, run.hardware.instances, run.hours) for run in runs]
                found += [RunShape(kind_id, b.instance_hours * terms.gpu_count, b.disk_usd + b.wait_usd) for b in bills]
        return found


def _speed_inputs(workload: Workload) -> tuple[object, ...]:
    return (workload.job, workload.measured, workload.measured_only, workload.memory_gb)


def _frontier(quotes: Iterable[Quote]) -> list[Quote]:
    frontier: list[Quote] = []
    lowest = math.inf
    for quote in sorted(quotes, key=lambda each: (each.costing.run.hours, each.order, each.invoice_usd)):
        slower = not frontier or quote.costing.run.hours > frontier[-1].costing.run.hours
        if slower and quote.invoice_usd < lowest * (1 - 1e-12):
            frontier.append(quote)
            lowest = quote.invoice_usd
    return frontier


def _could_swap(winner: Quote, other: Quote) -> bool:
    """Whether an ordinary error in the ratio of their speeds would swap two plans whose totals are near."""
    ours, theirs = winner.costing.run, other.costing.run
    if ours.hardware.gpu == theirs.hardware.gpu and ours.runtime.precision == theirs.runtime.precision:
        return False  # the error is the same on the same card
    both_measured = ours.runtime.basis == theirs.runtime.basis == "measured"
    return not both_measured or other.total_usd <= winner.total_usd * MEASURED_SPREAD
