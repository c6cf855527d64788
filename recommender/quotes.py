"""Pricing the feasible runs on the offers that could matter, and turning the best quotes into plans."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer
from runfare.recommender.bill import Bill, download_hours, monthly_usd, wait_usd
from runfare.recommender.filters import OfferFilter
from runfare.recommender.market import Entry
from runfare.recommender.needs import unchecked
from runfare.recommender.plan import Plan, Rejected
from runfare.recommender.runs import Run
from runfare.recommender.workload import Workload
from runfare.util.units import HOURS_PER_MONTH

TIE_USD = 1e-8  # totals this near differ only by rounding
_SURELY_BELOW = 1 - 1e-6  # keeps a lower bound one, however the floats round


class Costing:
    """A run on one set of terms, at any price."""

    __slots__ = ("_details", "_terms", "_workload", "bill", "run")

    def __init__(self, workload: Workload, terms: Offer, run: Run, bill: Bill) -> None:
        self._workload, self._terms, self.run, self.bill = workload, terms, run, bill
        self._details: tuple[Bill, Bill, tuple[str, ...]] | None = None

    def details(self) -> tuple[Bill, Bill, tuple[str, ...]]:
        """The low and high bills and the unchecked needs; on demand, since most costings never become a plan."""
        if self._details is None:
            workload, terms, needs, runtime = self._workload, self._terms, self.run.needs, self.run.runtime
            scale = self.run.work_hours / runtime.hours
            low = Bill.of(workload, terms, needs, runtime.low_hours * scale)
            high = Bill.of(workload, terms, needs, runtime.high_hours * scale)
            self._details = (low, high, unchecked(needs, terms))
        return self._details


class Quote(Struct, frozen=True, gc=False):
    """One run on one offer, priced. It is kept small, since few quotes become a Plan."""

    total_usd: float
    invoice_usd: float
    credit_usd: float  # used
    entry: Entry
    costing: Costing

    @property
    def order(self) -> tuple[float, float, bool, float, int, str, str]:
        """Of equal totals, the least credit used leads, then confirmed stock, then speed; the rest fixes the order."""
        offer, hours = self.entry.offer, self.costing.bill.hours
        total = (self.total_usd + TIE_USD / 2) // TIE_USD
        unsure = offer.available is not True
        return (total, round(self.credit_usd, 6), unsure, hours, self.entry.product, offer.sku, offer.region or "")

    def beats(self, other: "Quote | None") -> bool:
        if other is None:
            return True
        gap = self.total_usd - other.total_usd
        return gap < 0 if abs(gap) > TIE_USD else self.order[1:] < other.order[1:]


def in_order(quotes: list[Quote]) -> list[Quote]:
    """Sorted by `Quote.order`, which is worked out only where totals tie."""
    ranked = sorted(quotes, key=attrgetter("total_usd"))
    gaps = enumerate(pairwise(map(attrgetter("total_usd"), ranked)), 1)
    starts = [place for place, (lower, higher) in gaps if higher - lower > 2 * TIE_USD]
    for start, end in pairwise([0, *starts, len(ranked)]):
        if end - start > 1:
            ranked[start:end] = sorted(ranked[start:end], key=attrgetter("order"))
    return ranked


class _Candidates:
    """One run and the offers that might serve it, the cheapest first.

    Every marketplace host has terms of its own, so an offer is checked and billed only if the least that it could
    cost, `usd_per_hour * least_hours - credit_usd + least_wait_usd`, leaves it a chance.
    """

    __slots__ = ("_costings", "_offer_filter", "_takes_credit", "entries", "least_hours", "least_wait_usd", "run")

    def __init__(self, offer_filter: OfferFilter, run: Run, entries: list[Entry]) -> None:
        self._offer_filter, self.run, self.entries = offer_filter, run, entries
        self.least_hours = run.least_hours * run.hardware.instances * _SURELY_BELOW
        self.least_wait_usd = wait_usd(offer_filter.workload, run.least_hours)
        self._takes_credit = not offer_filter.workload.kind_spec.continuous  # credit runs out, and a server does not
        self._costings: dict[int, Costing | None] = {}

    def quote(self, entry: Entry) -> Quote | None:
        """None if the offer cannot do the run."""
        if entry.terms not in self._costings:
            bill, workload = self._offer_filter.bill_on(entry.offer, self.run), self._offer_filter.workload
            feasible = Costing(workload, entry.offer, self.run, bill) if isinstance(bill, Bill) else None
            self._costings[entry.terms] = feasible
        if (costing := self._costings[entry.terms]) is None:
            return None
        charged = costing.bill.charged_usd(entry.usd_per_hour)
        credit = min(entry.credit_usd, charged) if entry.credit_usd and self._takes_credit else 0.0
        return Quote(charged - credit + costing.bill.wait_usd, charged - credit, credit, entry, costing)


class QuoteSet:
    """One workload's quotes over a market."""

    def __init__(self, offer_filter: OfferFilter) -> None:
        self.offer_filter = offer_filter
        self._candidates: list[_Candidates] = []
        self._most_credit = max(offer_filter.market.credits.values(), default=0.0)
        for kind, entries in offer_filter.admitted():
            if isinstance(runs := offer_filter.runs_of(kind), list):
                for run in runs:
                    if run.least_hours <= offer_filter.hours_allowed:
                        self._candidates.append(_Candidates(offer_filter, run, entries))

    @cached_property
    def frontier(self) -> list[Quote]:
        """The quotes that none beats on both invoice and time, fastest first."""
        quotes: list[Quote] = []
        cheapest: Quote | None = None
        for candidates in sorted(self._candidates, key=lambda each: each.run.least_hours):
            # Once a quote is surely faster than this run, the run is of interest only for less.
            to_beat = math.inf
            if cheapest and cheapest.costing.bill.hours < candidates.run.least_hours:
                to_beat = cheapest.invoice_usd
            for quote in self._undominated(candidates, to_beat):
                quotes.append(quote)
                cheapest = cheapest if cheapest and cheapest.invoice_usd <= quote.invoice_usd else quote
        frontier: list[Quote] = []
        lowest, longest = math.inf, -math.inf
        for quote in sorted(quotes, key=lambda each: (each.costing.bill.hours, each.order, each.invoice_usd)):
            if quote.costing.bill.hours > longest and quote.invoice_usd < lowest * (1 - 1e-12):
                frontier.append(quote)
                lowest, longest = quote.invoice_usd, quote.costing.bill.hours
        return frontier

    def _undominated(self, candidates: _Candidates, to_beat_usd: float) -> list[Quote]:
        """For one run, a dearer host is of interest only if it downloads faster."""
        workload, gigabytes = self.offer_filter.workload, candidates.run.needs.download_gb
        found: list[Quote] = []
        hours, unstated = candidates.least_hours, download_hours(workload, gigabytes, None)
        quickest, its_invoice = math.inf, math.inf
        for entry in candidates.entries:
            if entry.usd_per_hour * hours - self._most_credit > to_beat_usd:
                break
            if (least_usd := entry.usd_per_hour * hours - entry.credit_usd) > to_beat_usd:
                continue
            mbps = entry.offer.download_mbps
            download = download_hours(workload, gigabytes, mbps) if mbps else unstated
            if download >= quickest and least_usd > its_invoice + TIE_USD:
                continue
            if quote := candidates.quote(entry):
                found.append(quote)
                quickest, its_invoice = min((quickest, its_invoice), (download, quote.invoice_usd))
        return found

    @cached_property
    def best(self) -> list[Quote]:
        """The cheapest quote for each provider, GPU, tier and precision."""
        by_precision: dict[str, dict[int, Quote]] = defaultdict(dict)
        for candidates in self._candidates:
            found = by_precision[candidates.run.runtime.precision]
            hours, wait = candidates.least_hours, candidates.least_wait_usd - TIE_USD
            for entry in candidates.entries:
                held = found.get(entry.product)
                if held and entry.usd_per_hour * hours - entry.credit_usd + wait > held.total_usd:
                    continue
                if (quote := candidates.quote(entry)) and (held is None or quote.beats(held)):
                    found[entry.product] = quote
        return [quote for found in by_precision.values() for quote in found.values()]

    def best_where(self, on_gpu: Callable[[Gpu], bool], on_offer: Callable[[Offer], bool]) -> Quote | None:
        """The lowest total among all offers that qualify, not only the best of each provider."""
        held: Quote | None = None
        for candidates in self._candidates:
            hours, wait = candidates.least_hours, candidates.least_wait_usd - TIE_USD
            for entry in candidates.entries if on_gpu(candidates.run.hardware.gpu) else ():
                if held and entry.usd_per_hour * hours - self._most_credit + wait > held.total_usd:
                    break
                if held and entry.usd_per_hour * hours - entry.credit_usd + wait > held.total_usd:
                    continue
                if on_offer(entry.offer) and (quote := candidates.quote(entry)) and quote.beats(held):
                    held = quote
        return held

    def rejected(self) -> list[Rejected]:
        return self.offer_filter.rejections({quote.entry.product for quote in self.best})

    def plan(self, quote: Quote, close_call: bool = False) -> Plan:
        workload, market = self.offer_filter.workload, self.offer_filter.market
        offer, price, costing = quote.entry.offer, quote.entry.usd_per_hour, quote.costing
        run, bill, tokens = costing.run, costing.bill, workload.tokens
        hardware, runtime, needs, instances = run.hardware, run.runtime, run.needs, run.needs.instances
        invoice, per_gpu = quote.invoice_usd, price / offer.gpu_count
        credit = quote.entry.credit_usd if quote.credit_usd else 0.0
        low, high, unstated = costing.details()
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
            hours=bill.hours,
            compute_usd=run.train_hours * price * instances,
            disk_usd=bill.disk_usd,
            invoice_usd=invoice,
            wait_usd=bill.wait_usd,
            total_usd=quote.total_usd,
            total_low_usd=low.total_usd(price, credit),
            total_high_usd=high.total_usd(price, credit),
            hours_low=low.hours,
            hours_high=high.hours,
            billed_hours=bill.instance_hours / instances,
            kind=workload.kind,
            launch=runtime.launch,
            usd_per_million_tokens=tokens and invoice / tokens * 1e6,
            usd_per_billion_tokens=tokens and invoice / tokens * 1e9,
            usd_per_month=_usd_per_month(workload, quote),
            usd_per_tflop_hour=per_gpu / hardware.gpu.half_tflops,
            over_budget=workload.budget_usd is not None and invoice > workload.budget_usd + 0.005,
            commitment_usd=offer.term_months and offer.term_months * HOURS_PER_MONTH * price * instances,
            discount=market.discounts.get(offer.source, 0.0),
            may_miss_deadline=high.hours > self.offer_filter.hours_allowed,
            close_call=close_call,
            stale=market.all_stale,
            second_hand=offer.second_hand,
            url=offer.url,
            country=offer.country,
            reseller=offer.reseller,
            size_known=offer.size_known,
            disk_gb=needs.disk_gb,
            ram_gb=needs.ram_gb,
            min_cuda=needs.min_cuda,
            download_hours=bill.download_hours,
            transfer_usd=bill.transfer_usd,
            setup_usd=bill.setup_usd,
            credit_usd=quote.credit_usd,
            credit_left_usd=credit - quote.credit_usd,
            download_gb=needs.download_gb,
            download_mbps=offer.download_mbps,
            pause_hours=run.work_hours - run.train_hours,
            lacks_nvlink=hardware.lacks_fabric,
            power_limit_w=hardware.power_limit_w and offer.power_limit_w,
            unchecked=unstated,
            **(asdict(run.service) if run.service else {}),
        )


def _usd_per_month(workload: Workload, quote: Quote) -> float | None:
    """Before credits, which are spent only once."""
    runs, bill, charged = workload.runs_per_month, quote.costing.bill, quote.invoice_usd + quote.credit_usd
    if workload.kind_spec.continuous:
        return charged * HOURS_PER_MONTH / bill.hours  # a server that is always on
    if runs is None or quote.entry.offer.term_months is None:
        return runs and runs * charged
    hourly = quote.entry.usd_per_hour * quote.costing.run.hardware.instances
    return monthly_usd(runs, charged, bill.hours, hourly, bill.extras_usd)
