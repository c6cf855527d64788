"""Ranking a workload at many costs of waiting, for little more than the work of one ranking.

Waiting changes no invoice and no duration, so each run is billed once and only the totals are worked out again.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from operator import itemgetter

from msgspec.structs import replace

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer
from runfare.recommender.bill import wait_usd
from runfare.recommender.plan import Plan, Ranking, Rejected
from runfare.recommender.quotes import TIE_USD, Quote, QuoteSet
from runfare.recommender.ranking import Planner


def rankings_at(planner: Planner, billed: QuoteSet, waits: Sequence[float], top: int) -> list[Ranking]:
    """For a workload that has a plan. Each holds the `top` plans and the best on each GPU, and no rejections."""
    plans: dict[tuple[int, int], Plan] = {}
    return [planner.rank_quotes(_AtWait(billed, wait, top, plans)) for wait in waits]


class _AtWait(QuoteSet):
    """Another set's quotes at another cost of waiting."""

    def __init__(self, billed: QuoteSet, usd_per_day: float, top: int, plans: dict[tuple[int, int], Plan]) -> None:
        self._billed, self._top, self._plans = billed, top, plans
        self.offer_filter = copy(billed.offer_filter)
        self._workload = self.offer_filter.workload = replace(self.offer_filter.workload, wait_usd_per_day=usd_per_day)
        most_credit = max(self.offer_filter.market.credits.values(), default=0.0)
        # No entry's total is under its price for the least hours plus the offset; entries come cheapest first.
        offsets = [
            (each.run.least_hours / 24 * usd_per_day - most_credit - TIE_USD, each) for each in billed._candidates
        ]
        self._by_least_total = sorted(
            ((each.entries[0].usd_per_hour * each.least_hours + offset, offset, each) for offset, each in offsets),
            key=itemgetter(0),
        )

    def _with_waiting(self, quote: Quote) -> Quote:
        return replace(quote, total_usd=quote.invoice_usd + wait_usd(self._workload, quote.costing.bill.hours))

    @cached_property
    def frontier(self) -> list[Quote]:
        return list(map(self._with_waiting, self._billed.frontier))

    @cached_property
    def best(self) -> list[Quote]:
        held: dict[tuple[int, str], Quote] = {}
        lowest: dict[tuple[str, str], float] = {}  # by GPU and precision
        last_of_top = math.inf
        for least, offset, candidates in self._by_least_total:
            gpu, precision = card = (candidates.run.hardware.gpu.gpu, candidates.run.runtime.precision)
            limit = lowest.get(card, math.inf)
            if least > limit and least > last_of_top:
                continue
            for entry in candidates.entries:
                if entry.usd_per_hour * candidates.least_hours + offset > max(limit, last_of_top):
                    break
                billed = candidates.quote(entry)
                if billed and (quote := self._with_waiting(billed)).beats(held.get((entry.product, precision))):
                    held[entry.product, precision] = quote
                    limit = lowest[gpu, precision] = min(limit, quote.total_usd)
                    if quote.total_usd < last_of_top and len(held) >= self._top:
                        last_of_top = sorted(each.total_usd for each in held.values())[self._top - 1]
        return [
            quote
            for (_, precision), quote in held.items()
            if quote.total_usd <= max(lowest[quote.costing.run.hardware.gpu.gpu, precision], last_of_top) + TIE_USD
        ]

    def best_where(self, on_gpu: Callable[[Gpu], bool], on_offer: Callable[[Offer], bool]) -> Quote | None:
        held: Quote | None = None
        for least, offset, candidates in self._by_least_total:
            if held and least > held.total_usd:
                break
            for entry in candidates.entries if on_gpu(candidates.run.hardware.gpu) else ():
                if held and entry.usd_per_hour * candidates.least_hours + offset > held.total_usd:
                    break
                billed = candidates.quote(entry) if on_offer(entry.offer) else None
                if billed and (quote := self._with_waiting(billed)).beats(held):
                    held = quote
        return held

    def rejected(self) -> list[Rejected]:
        return []

    def plan(self, quote: Quote, close_call: bool = False) -> Plan:
        key = (id(quote.entry), id(quote.costing))  # both live as long as the billed set
        if (plan := self._plans.get(key)) is None:
            plan = self._plans[key] = self._billed.plan(quote)
        added = (self._workload.wait_usd_per_day - self._billed.offer_filter.workload.wait_usd_per_day) / 24
        return replace(
            plan,
            wait_usd=wait_usd(self._workload, plan.hours),
            total_usd=quote.total_usd,
            total_low_usd=plan.total_low_usd + added * plan.hours_low,
            total_high_usd=plan.total_high_usd + added * plan.hours_high,
            close_call=close_call,
        )
