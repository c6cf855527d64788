"""One run on one offer, priced."""

from msgspec import Struct

from runfare.catalog.offer import Offer
from runfare.recommender.bill import billed_hours, disk_usd, wait_usd
from runfare.recommender.plan import Plan
from runfare.recommender.runs import Run
from runfare.recommender.workload import Workload


class Quote(Struct, frozen=True, gc=False):
    """Just enough to compare, since thousands are made for each one that becomes a Plan."""

    total_usd: float
    invoice_usd: float
    usd_per_hour: float  # of one instance, after the discount
    offer: Offer
    run: Run

    @property
    def order(self) -> tuple[float, bool, float, str, str, str, str, str]:
        """Of equal totals, confirmed stock comes first, then speed; the rest only keeps the order steady."""
        offer = self.offer
        names = (offer.provider, offer.gpu or "", offer.tier, offer.sku, offer.region or "")
        return (round(self.total_usd, 9), offer.available is not True, self.run.hours, *names)


def invoice_usd(workload: Workload, offer: Offer, usd_per_hour: float, instances: int, hours: float) -> float:
    gpu_usd = billed_hours(workload, offer, hours) * usd_per_hour * instances
    return gpu_usd + disk_usd(workload, offer, instances, hours) if workload.disk_gb else gpu_usd


def make_plan(workload: Workload, quote: Quote, *, stale: bool, close_call: bool = False) -> Plan:
    offer, run, price = quote.offer, quote.run, quote.usd_per_hour
    hardware, pace, tokens = run.hardware, run.pace, workload.tokens
    instances = hardware.instances
    low, high = (
        invoice_usd(workload, offer, price, instances, hours) + wait_usd(workload, hours)
        for hours in (run.hours_low, run.hours_high)
    )
    per_gpu = price / offer.gpu_count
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
        precision=pace.precision,
        usd_per_gpu_hour=per_gpu,
        tokens_per_s=tokens and tokens / (pace.hours * 3600),
        memory_gb=pace.memory_gb,
        basis=pace.basis,
        train_hours=run.train_hours,
        hours=run.hours,
        compute_usd=run.train_hours * price * instances,
        disk_usd=disk_usd(workload, offer, instances, run.hours),
        invoice_usd=quote.invoice_usd,
        wait_usd=run.wait_usd,
        total_usd=quote.total_usd,
        total_low_usd=low,
        total_high_usd=high,
        hours_low=run.hours_low,
        hours_high=run.hours_high,
        billed_hours=billed_hours(workload, offer, run.hours),
        kind=workload.kind,
        launch=pace.launch,
        usd_per_million_tokens=tokens and quote.invoice_usd / tokens * 1e6,
        usd_per_billion_tokens=tokens and quote.invoice_usd / tokens * 1e9,
        usd_per_month=workload.runs_per_month and quote.invoice_usd * workload.runs_per_month,
        usd_per_tflop_hour=per_gpu / hardware.gpu.half_tflops,
        over_budget=workload.budget_usd is not None and quote.invoice_usd > workload.budget_usd + 0.005,
        close_call=close_call,
        stale=stale,
        second_hand=offer.second_hand,
        url=offer.url,
    )
