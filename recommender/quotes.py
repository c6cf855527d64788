"""Pricing every feasible run on every offer, and turning the best quotes into plans."""

import math
from collections import defaultdict
from functools import cached_property

from msgspec import Struct

from runfare.catalog.offer import Offer
from runfare.recommender.bill import Bill, monthly_usd
from runfare.recommender.filters import OfferFilter
from runfare.recommender.market import Entry
from runfare.recommender.plan import Plan, Rejected
from runfare.recommender.runs import Run
from runfare.recommender.workload import Workload
from runfare.util.units import HOURS_PER_MONTH

TIE_USD = 1e-8  # totals this near differ only by rounding


class Costing:
    """A run on one set of terms, at any price."""

    __slots__ = ("_range", "_terms", "_workload", "bill", "run")

    def __init__(self, workload: Workload, terms: Offer, run: Run) -> None:
        self._workload, self._terms, self.run = workload, terms, run
        self.bill = self._bill_for(run.hours)
        self._range: tuple[Bill, Bill] | None = None

    def range(self) -> tuple[Bill, Bill]:
        """The low and high bills, computed on demand since most costings never become a plan."""
        if self._range is None:
            self._range = (self._bill_for(self.run.hours_low), self._bill_for(self.run.hours_high))
        return self._range

    def _bill_for(self, hours: float) -> Bill:
        return Bill.of(self._workload, self._terms, self.run.hardware.instances, hours)


class Quote(Struct, frozen=True, gc=False):
    """One run on one offer, priced. It is kept small, since few quotes become a Plan."""

    total_usd: float
    entry: Entry
    costing: Costing

    @property
    def invoice_usd(self) -> float:
        return self.costing.bill.invoice_usd(self.entry.usd_per_hour)

    @property
    def order(self) -> tuple[float, bool, float, int, str, str]:
        """Of equal totals, confirmed stock comes first, then speed; the rest makes the order deterministic."""
        offer, hours = self.entry.offer, self.costing.run.hours
        total = (self.total_usd + TIE_USD / 2) // TIE_USD
        return (total, offer.available is not True, hours, self.entry.product, offer.sku, offer.region or "")

    def beats(self, other: "Quote | None") -> bool:
        if other is None:
            return True
        gap = self.total_usd - other.total_usd
        return gap < 0 if abs(gap) > TIE_USD else self.order[1:] < other.order[1:]


def make_plan(offer_filter: OfferFilter, quote: Quote, close_call: bool = False) -> Plan:
    workload = offer_filter.workload
    offer, price, costing = quote.entry.offer, quote.entry.usd_per_hour, quote.costing
    run, bill, tokens = costing.run, costing.bill, workload.tokens
    hardware, runtime, instances = run.hardware, run.runtime, run.hardware.instances
    invoice, per_gpu = bill.invoice_usd(price), price / offer.gpu_count
    low, high = costing.range()
    return Plan(
        source=offer.source,
        provider=offer.provider,
        sku=offer.sku,
        gpu=hardware.gpu.gpu,
        gpu_count=offer.gpu_count * instances,
        nodes=instances,
        tier=offer.tier,
        term_months=offer.term_months,
        region=offer.region,
        available=offer.available,
        precision=runtime.precision,
        usd_per_gpu_hour=per_gpu,
        tokens_per_s=tokens and tokens / (runtime.hours * 3600),
        memory_gb=runtime.memory_gb,
        basis=runtime.basis,
        train_hours=run.train_hours,
        hours=run.hours,
        compute_usd=run.train_hours * price * instances,
        disk_usd=bill.disk_usd,
        invoice_usd=invoice,
        wait_usd=bill.wait_usd,
        total_usd=quote.total_usd,
        total_low_usd=low.total_usd(price),
        total_high_usd=high.total_usd(price),
        hours_low=run.hours_low,
        hours_high=run.hours_high,
        billed_hours=bill.instance_hours / instances,
        kind=workload.kind,
        launch=runtime.launch,
        usd_per_million_tokens=tokens and invoice / tokens * 1e6,
        usd_per_billion_tokens=tokens and invoice / tokens * 1e9,
        usd_per_month=_usd_per_month(workload, quote),
        usd_per_tflop_hour=per_gpu / hardware.gpu.half_tflops,
        over_budget=workload.budget_usd is not None and invoice > workload.budget_usd + 0.005,
        commitment_usd=offer.term_months and offer.term_months * HOURS_PER_MONTH * price * instances,
        discount=offer_filter.market.discounts.get(offer.source, 0.0),
        may_miss_deadline=run.hours_high > offer_filter.hours_allowed,
        close_call=close_call,
        stale=offer_filter.market.all_stale,
        second_hand=offer.second_hand,
        url=offer.url,
    )


def _usd_per_month(workload: Workload, quote: Quote) -> float | None:
    runs, run = workload.runs_per_month, quote.costing.run
    if workload.kind_spec.continuous:
        return quote.invoice_usd * HOURS_PER_MONTH / run.hours  # a server that is always on
    if runs is None or quote.entry.offer.term_months is None:
        return runs and runs * quote.invoice_usd
    hourly = quote.entry.usd_per_hour * run.hardware.instances
    return monthly_usd(runs, quote.invoice_usd, run.hours, hourly, quote.costing.bill.disk_usd)


class QuoteSet:
    """One workload's quotes over a market."""

    def __init__(self, offer_filter: OfferFilter) -> None:
        self.offer_filter = offer_filter
        self._costed: list[tuple[Costing, list[Entry]]] = []
        for group in offer_filter.market.by_terms:
            terms = group[0].offer
            if (entries := offer_filter.admitted(group)) and isinstance(runs := offer_filter.runs_on(terms), list):
                self._costed += [(Costing(offer_filter.workload, terms, run), entries) for run in runs]

    @cached_property
    def cheapest(self) -> list[Quote]:
        """The cheapest quote for each run and tier, across providers."""
        found: dict[tuple[Run, str], Quote] = {}
        for costing, entries in self._costed:
            key = (costing.run, entries[0].offer.tier)
            for entry in entries:
                quote = Quote(costing.bill.total_usd(entry.usd_per_hour), entry, costing)
                if key in found and quote.total_usd > found[key].total_usd + TIE_USD:
                    break
                if quote.beats(found.get(key)):
                    found[key] = quote
        return list(found.values())

    @cached_property
    def best(self) -> list[Quote]:
        """The cheapest quote for each provider, GPU, tier and precision."""
        by_precision: dict[str, dict[int, Quote]] = defaultdict(dict)
        for costing, entries in self._costed:
            found, bill = by_precision[costing.run.runtime.precision], costing.bill
            hours, disk_usd, wait_usd = bill.instance_hours, bill.disk_usd, bill.wait_usd
            for entry in entries:
                total = entry.usd_per_hour * hours + disk_usd + wait_usd  # Bill.total_usd, without a call for each
                held = found.get(entry.product)
                gap = total - held.total_usd if held else -math.inf
                if gap < -TIE_USD or (gap <= TIE_USD and Quote(total, entry, costing).beats(held)):
                    found[entry.product] = Quote(total, entry, costing)
        return [quote for found in by_precision.values() for quote in found.values()]

    def rejected(self) -> list[Rejected]:
        planned = {quote.entry.product for quote in self.best}
        return self.offer_filter.rejections(
            [each for place, each in enumerate(self.offer_filter.market.by_product) if place not in planned]
        )
