"""What a person should know before spending money on the winner."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from runfare.catalog.figures import duration, usd
from runfare.recommender.market import Market
from runfare.recommender.plan import Plan
from runfare.recommender.sizing import Sizer
from runfare.recommender.workload import Workload

_LONG_RUN_HOURS = 14 * 24


def cautions(sizer: Sizer, plans: Sequence[Plan], frontier: Sequence[Plan], market: Market, now: datetime) -> list[str]:
    found = [*_impossible_measurements(sizer), *_absent_providers(sizer.workload, market)]
    if plans:
        found += _about_the_offer(plans[0], market)
        found += _about_the_run(sizer.workload, plans[0], frontier, now)
        found += _fp8_dependence(plans)
    return found


def _impossible_measurements(sizer: Sizer) -> Iterator[str]:
    for measurement in sizer.workload.measured:
        share = sizer.share_of_peak(measurement)
        if share is not None and share > 1:
            setup = f"{measurement.gpu_count} × {measurement.gpu} in {measurement.precision.upper()}"
            yield (
                f"The speed given for {setup} is {share:.0%} of the hardware's peak, which no real run reaches. "
                "It is used as given; check it."
            )


def _absent_providers(workload: Workload, market: Market) -> Iterator[str]:
    if workload.providers and market.offers:
        listed = {offer.provider for offer in market.offers}
        if absent := [name for name in workload.providers if name not in listed]:
            yield f"There are no prices from {', '.join(absent)}, named in providers."


def _about_the_offer(winner: Plan, market: Market) -> Iterator[str]:
    gpu = market.gpus[winner.gpu]
    if winner.stale:
        yield "Every price is stale: no source has answered within its max_age. Check the price before you rent."
    if gpu.needs_rocm:
        yield f"{gpu.gpu} is an AMD card: the job must run on ROCm."
    if gpu.needs_arm_host:
        yield f"{gpu.gpu} comes with an Arm host: the job's software must be built for arm64."
    if winner.nodes > 1:
        yield (
            f"The winner joins {winner.nodes} instances. Price and stock are those of one: check that "
            f"{winner.provider} has them all, and what it charges for a cluster."
        )
    if winner.second_hand:
        yield f"The price of {winner.name} is second-hand, from a catalog and not from the provider."
    if winner.tier == "reserved" and winner.term_months is None:
        yield "The winning reserved price names no term, so the bill leaves out any commitment."


def _about_the_run(workload: Workload, winner: Plan, frontier: Sequence[Plan], now: datetime) -> Iterator[str]:
    if winner.over_budget and workload.budget_usd is not None:
        yield f"The invoice of {usd(winner.invoice_usd)} is over the budget of {usd(workload.budget_usd)}."
    allowed = workload.hours_allowed(now)
    if allowed is not None and winner.hours_high > allowed:
        safe = [plan for plan in frontier if plan.hours_high <= allowed]
        instead = f" {safe[-1].with_figures} leaves room." if safe else ""
        yield f"The run may take up to {duration(winner.hours_high)}, which would miss the deadline.{instead}"
    if workload.kind == "inference":
        if winner.basis != "measured":
            yield "The serving speed comes from a bandwidth model that no measurement backs. Measure before you commit."
    elif winner.hours > _LONG_RUN_HOURS:
        yield f"The winner takes {duration(winner.hours)}. {_faster_plan(winner, frontier)}"


def _faster_plan(winner: Plan, frontier: Sequence[Plan]) -> str:
    faster = [plan for plan in frontier if plan.hours < winner.hours]
    if not faster:
        return "Nothing allowed is faster."
    short_enough = [plan for plan in faster if plan.hours <= _LONG_RUN_HOURS]
    choice = short_enough[-1] if short_enough else min(faster, key=lambda plan: plan.hours * plan.invoice_usd)
    return f"{choice.with_figures} is faster. Set deadline or wait_usd_per_day if time matters."


def _fp8_dependence(plans: Sequence[Plan]) -> Iterator[str]:
    winner = plans[0]
    without = next((plan for plan in plans if plan.precision != "fp8"), None)
    if winner.precision == "fp8" and without and without.gpu != winner.gpu:
        yield f"{winner.gpu} is worth its price only with FP8 on. Without it, {without.with_figures} wins."
