"""The plans named beside the winner: the dependable one, the sooner one, and the user's baseline."""

from collections.abc import Mapping
from dataclasses import replace as replace_market

from msgspec.structs import replace

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer
from runfare.recommender.market import Market, provider_key
from runfare.recommender.performance.ranges import ratio_spread
from runfare.recommender.plan import BaselineSaving, Plan
from runfare.recommender.quotes import TIE_USD, Quote, QuoteSet
from runfare.recommender.runtime import MEASURED_SPREAD
from runfare.recommender.workload import Baseline, Workload

SOONER_WITHIN = 1.10  # of the winner's total


def dependable_quote(quote_set: QuoteSet) -> Quote | None:
    workload, gpus = quote_set.offer_filter.workload, quote_set.offer_filter.market.gpus
    measured = {each.gpu for each in workload.measured}
    chosen = {*workload.gpus, *measured, *([workload.baseline.gpu] if workload.baseline else [])}
    vendors = {"nvidia", *workload.vendors, *(gpus[name].vendor.casefold() for name in measured)}

    def is_ordinary(gpu: Gpu) -> bool:
        return gpu.gpu in chosen or (gpu.vendor.casefold() in vendors and bool(gpu.bf16_dense_tflops))

    return quote_set.best_where(is_ordinary, _is_assured)


def _is_assured(offer: Offer) -> bool:
    """Sources put machines outside data centres in the community tier."""
    return offer.available is True and offer.tier in ("on-demand", "reserved") and offer.size_known


def sooner_quote(quote_set: QuoteSet, winner: Quote) -> Quote:
    within = (quote for quote in quote_set.frontier if quote.total_usd <= winner.total_usd * SOONER_WITHIN + TIE_USD)
    return min([winner, *within], key=lambda quote: quote.costing.bill.hours)


def as_baseline(workload: Workload, baseline: Baseline, market: Market) -> tuple[Workload, Market]:
    """The workload and offers for pricing the baseline, which holds whatever the workload's filters say.

    Where it is sold out, its list price is still what the user would pay, so it is priced with its stock hidden.
    """
    wanted = provider_key(baseline.provider)
    offers = [
        replace(offer, available=None) if offer.available is False else offer
        for product in market.by_product
        if (product[0].gpu, product[0].tier) == (baseline.gpu, baseline.tier)
        for offer in product
        if wanted in (provider_key(offer.provider), offer.reseller) and offer.source not in market.ignored_sources
    ]
    counts = (baseline.gpu_count,) if baseline.gpu_count else workload.gpu_counts
    unfiltered = replace(workload, providers=(), exclude_providers=(), gpus=(), exclude_gpus=(), vendors=())
    variant = replace(unfiltered, tiers=(baseline.tier,), gpu_counts=counts, stock="not-sold-out", deadline=None)
    return variant, replace_market(market, offers=offers)


def saving_against(baseline: Plan, winner: Plan, workload: Workload, gpus: Mapping[str, Gpu]) -> BaselineSaving:
    saving = baseline.total_usd - winner.total_usd
    # While credit is left over, a slower run adds nothing to the invoice.
    at_risk = winner.wait_usd if winner.credit_left_usd else winner.total_usd + winner.credit_usd
    return BaselineSaving(
        plan=baseline,
        saving_usd=saving,
        saving_usd_per_month=_monthly_saving(baseline, winner, workload),
        beyond_error=saving > (_ratio_error(baseline, winner, gpus) - 1) * at_risk + TIE_USD,
    )


def _monthly_saving(baseline: Plan, winner: Plan, workload: Workload) -> float | None:
    """In the coming month, in which credit counts once."""
    if baseline.usd_per_month is None or winner.usd_per_month is None:
        return None
    if workload.kind_spec.continuous:  # two servers differ in size, so both are given the baseline's tokens
        return baseline.usd_per_month * (1 - winner.total_usd / baseline.total_usd)
    before = max(baseline.usd_per_month - baseline.credit_usd - baseline.credit_left_usd, 0.0)
    after = max(winner.usd_per_month - winner.credit_usd - winner.credit_left_usd, 0.0)
    return before - after + (workload.runs_per_month or 0) * (baseline.wait_usd - winner.wait_usd)


def _ratio_error(one: Plan, other: Plan, gpus: Mapping[str, Gpu]) -> float:
    """The factor that bounds 80% of the errors in the ratio of two plans' speeds."""
    same_card = (one.gpu, one.precision) == (other.gpu, other.precision)
    if one.basis == other.basis == "measured" or (same_card and one.gpu_count == other.gpu_count):
        return MEASURED_SPREAD
    if same_card:
        return float(ratio_spread() ** 0.5)
    if gpus[one.gpu].vendor == gpus[other.gpu].vendor:
        return ratio_spread()
    return max(ratio_spread(), *(plan.hours_high / plan.hours for plan in (one, other)))
