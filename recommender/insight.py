"""Analysis of a ranking: the winner's margin, sensitivity, possible savings, price history, and rent or own."""

import math
import statistics
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Tier
from runfare.recommender.bill import monthly_usd
from runfare.recommender.caveats import assumptions
from runfare.recommender.job import Runtime
from runfare.recommender.market import Market
from runfare.recommender.performance.setup import Hardware
from runfare.recommender.plan import DailyCost, Plan, Ranking
from runfare.recommender.ranking import Planner
from runfare.recommender.runtime import RuntimeEstimator
from runfare.recommender.workload import Workload
from runfare.util.units import HOURS_PER_MONTH

STANDING_WINDOW = timedelta(days=30)
_CHEAPER_TIERS: tuple[Tier, ...] = ("spot", "reserved")


class Margin(Struct, frozen=True, kw_only=True):
    """The winner against the best plan on another GPU, or else at another provider."""

    runner_up: Plan
    price_ratio: float  # the winner's price an hour over the runner-up's, for all their GPUs
    speed_ratio: float  # the winner's speed over the runner-up's
    saving_usd: float
    runner_up_wins_below_usd_per_gpu_hour: float | None  # None if it would lose even when free
    winner_loses_above_usd_per_gpu_hour: float


class WaitSwitch(Struct, frozen=True, kw_only=True):
    """From this cost of waiting up to the next switch, this plan wins."""

    from_usd_per_day: float
    plan: Plan


class Saving(Struct, frozen=True, kw_only=True):
    """What allowing FP8, spot or reserved would give, or the fastest setup in place of the trainer config's."""

    option: str
    plan: Plan
    saving_usd: float  # against the winner; negative when it costs more


class Owning(Struct, frozen=True, kw_only=True):
    gpu: str
    gpu_count: int
    run_hours: float
    misses_deadline: bool
    kwh_per_run: float
    power_usd_per_run: float
    first_run_usd: float  # the purchase and one run's power
    usd_per_run: float  # power, and the run's share of the value lost over the machine's life
    rent_usd_per_run: float
    runs_per_month: float
    payback_months: float | None  # None when power alone costs more than renting


class Standing(Struct, frozen=True, kw_only=True):
    """Today's run cost against the days of the last 30 for which there are prices."""

    days: int
    low_usd: float
    median_usd: float
    high_usd: float
    cheaper_days: int


class Insight(Struct, frozen=True, kw_only=True):
    margin: Margin | None = None
    frontier: list[Plan] = []  # no other plan is both cheaper and sooner; fastest first
    wait_switches: list[WaitSwitch] = []  # the first starts at zero
    savings: list[Saving] = []
    fallback: Plan | None = None  # the next best, should the winner sell out
    owning: Owning | None = None
    standing: Standing | None = None
    assumptions: list[str] = []


def explain(planner: Planner, ranking: Ranking, market: Market, now: datetime, past: Sequence[DailyCost]) -> Insight:
    winner = ranking.winner
    if winner is None:
        return Insight(assumptions=assumptions(planner.workload, None))
    savings = _savings(planner, ranking.best_by_gpu, market, now)
    return Insight(
        margin=_margin(ranking),
        frontier=ranking.frontier,
        wait_switches=_wait_switches(ranking.frontier),
        savings=savings,
        fallback=ranking.fallback,
        owning=compare_owning(planner.estimator, winner, market.gpus, now),
        standing=_standing(winner, past, now),
        assumptions=assumptions(planner.workload, winner, spot_suggested=any(s.option == "spot" for s in savings)),
    )


def _margin(ranking: Ranking) -> Margin | None:
    if len(ranking.plans) < 2:
        return None
    winner, runner_up = (ranking.best_by_gpu if len(ranking.best_by_gpu) > 1 else ranking.plans)[:2]
    takeover = runner_up.price_for_total(winner.total_usd)
    return Margin(
        runner_up=runner_up,
        price_ratio=winner.usd_per_gpu_hour * winner.gpu_count / (runner_up.usd_per_gpu_hour * runner_up.gpu_count),
        speed_ratio=runner_up.train_hours / winner.train_hours,
        saving_usd=runner_up.total_usd - winner.total_usd,
        runner_up_wins_below_usd_per_gpu_hour=takeover if takeover > 0 else None,
        winner_loses_above_usd_per_gpu_hour=winner.price_for_total(runner_up.total_usd),
    )


def _wait_switches(frontier: Sequence[Plan]) -> list[WaitSwitch]:
    """Each plan's total is a straight line in the cost of waiting; this finds their lower envelope."""
    switches: list[WaitSwitch] = []
    for plan in reversed(frontier):
        while switches and _crossing(switches[-1].plan, plan) <= switches[-1].from_usd_per_day:
            switches.pop()
        switches.append(WaitSwitch(from_usd_per_day=_crossing(switches[-1].plan, plan) if switches else 0.0, plan=plan))
    return switches


def _crossing(slower: Plan, faster: Plan) -> float:
    return (faster.invoice_usd - slower.invoice_usd) / (slower.hours - faster.hours) * 24


def _savings(planner: Planner, best_by_gpu: Sequence[Plan], market: Market, now: datetime) -> list[Saving]:
    workload, winner = planner.workload, best_by_gpu[0]
    found = {}
    usual_with_fp8 = workload.job and not workload.job.method_spec.quantised  # few trainers combine the two
    if not workload.fp8 and (usual_with_fp8 or any(m.precision == "fp8" for m in workload.measured)):
        variant = _with_fp8(workload, best_by_gpu, market)
        best = planner.best_for(variant, market, now) if variant else []
        found["fp8"] = [plan for plan in best if plan.precision == "fp8"]
    if workload.job and workload.job.fixed and not workload.measured:  # a measurement is of the setup as it is
        found["setup"] = planner.winner_for(replace(workload, job=replace(workload.job, fixed=None)), market, now)
    for tier in _CHEAPER_TIERS:
        if tier not in workload.tiers:
            found[tier] = planner.winner_for(replace(workload, tiers=(tier,)), market, now)
    return [
        Saving(option=option, plan=best[0], saving_usd=winner.total_usd - best[0].total_usd)
        for option, best in found.items()
        if best
    ]


def _with_fp8(workload: Workload, best_by_gpu: Sequence[Plan], market: Market) -> Workload | None:
    """The workload with FP8 on, limited to the GPUs that could then match the winner."""
    lowest = {plan.gpu: plan.total_usd for plan in best_by_gpu}
    gain = workload.kind_spec.max_fp8_gain
    within_reach = math.inf if workload.measured or gain is None else gain * best_by_gpu[0].total_usd
    capable = (name for name in workload.gpus or market.gpus if market.gpus[name].fp8_dense_tflops)
    promising = tuple(name for name in capable if lowest.get(name, 0) <= within_reach)
    return replace(workload, fp8=True, gpus=promising) if promising else None


def _standing(winner: Plan, past: Sequence[DailyCost], now: datetime) -> Standing | None:
    costs = [cost.total_usd for cost in past if (now - STANDING_WINDOW).date() <= cost.day < now.date()]
    if not costs:
        return None
    return Standing(
        days=len(costs),
        low_usd=min(costs),
        median_usd=statistics.median(costs),
        high_usd=max(costs),
        cheaper_days=sum(cost < winner.total_usd * 0.995 for cost in costs),
    )


def compare_owning(estimator: RuntimeEstimator, rented: Plan, gpus: Mapping[str, Gpu], now: datetime) -> Owning | None:
    """None when no machine is described, or when the job does not run on it."""
    workload, own = estimator.workload, estimator.workload.own
    runtime = _owned_runtime(estimator, gpus)
    if own is None or runtime is None:
        return None
    hours = runtime.hours / workload.utilisation
    watts = gpus[own.gpu].tdp_w or 0.0 if own.watts is None else own.watts
    kwh = hours * watts * own.gpu_count / 1000
    power_usd = kwh * own.usd_per_kwh
    runs_per_month = HOURS_PER_MONTH / hours * (own.utilisation or 1.0)
    if own.utilisation is None and workload.runs_per_month:
        runs_per_month = min(runs_per_month, workload.runs_per_month)
    value_lost = (own.price_usd - own.resale_usd) * own.gpu_count
    charged = rented.invoice_usd + rented.credit_usd  # credit would not last the machine's life
    rent_per_month = runs_per_month * charged
    if rented.term_months:
        hourly = rented.usd_per_gpu_hour * rented.gpu_count
        rent_per_month = monthly_usd(runs_per_month, charged, rented.hours, hourly, rented.extras_usd)
    saved_per_month = rent_per_month - power_usd * runs_per_month
    allowed = workload.hours_allowed(now)
    return Owning(
        gpu=own.gpu,
        gpu_count=own.gpu_count,
        run_hours=hours,
        misses_deadline=allowed is not None and hours > allowed,
        kwh_per_run=kwh,
        power_usd_per_run=power_usd,
        first_run_usd=own.price_usd * own.gpu_count + power_usd,
        usd_per_run=power_usd + value_lost / (own.life_months * runs_per_month),
        rent_usd_per_run=rent_per_month / runs_per_month,
        runs_per_month=runs_per_month,
        payback_months=value_lost / saved_per_month if saved_per_month > 0 else None,
    )


def _owned_runtime(estimator: RuntimeEstimator, gpus: Mapping[str, Gpu]) -> Runtime | None:
    own = estimator.workload.own
    if own is None:
        return None
    hardware = Hardware.usual(gpus[own.gpu], own.gpu_count)
    runtimes = [estimator.runtime(hardware, fp8=fp8) for fp8 in {False, estimator.workload.fp8}]
    return min(
        (runtime for runtime in runtimes if isinstance(runtime, Runtime)),
        key=lambda runtime: runtime.hours,
        default=None,
    )
