"""Works out the answers around the winner."""

import math
import statistics
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from runfare.catalog.offer import Tier
from runfare.recommender.assumptions import assumptions
from runfare.recommender.insight import STANDING_WINDOW, Insight, Margin, Saving, Standing, WaitSwitch
from runfare.recommender.market import Market
from runfare.recommender.owning import compare_owning
from runfare.recommender.plan import DailyCost, Plan, Ranking
from runfare.recommender.ranking import Planner
from runfare.recommender.workload import Workload

_MOST_FP8_GAIN = 2.0
_CHEAPER_TIERS: tuple[Tier, ...] = ("spot", "reserved")


def explain(planner: Planner, ranking: Ranking, market: Market, now: datetime, past: Sequence[DailyCost]) -> Insight:
    winner = ranking.winner
    if winner is None:
        return Insight(assumptions=assumptions(planner.workload, None))
    savings = _savings(planner, ranking.plans, market, now)
    return Insight(
        margin=_margin(ranking.plans),
        frontier=ranking.frontier,
        wait_switches=_wait_switches(ranking.frontier),
        savings=savings,
        fallback=ranking.fallback,
        owning=compare_owning(planner.sizer, winner, market.gpus, now),
        standing=_standing(winner, past, now),
        assumptions=assumptions(planner.workload, winner, spot_suggested=any(s.option == "spot" for s in savings)),
    )


def _margin(plans: Sequence[Plan]) -> Margin | None:
    if len(plans) < 2:
        return None
    winner = plans[0]
    runner_up = next((plan for plan in plans if plan.gpu != winner.gpu), plans[1])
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
    """Each plan's total is a straight line in the cost of waiting; this walks the lowest of those lines."""
    switches: list[WaitSwitch] = []
    for plan in reversed(frontier):
        while switches and _crossing(switches[-1].plan, plan) <= switches[-1].from_usd_per_day:
            switches.pop()
        switches.append(WaitSwitch(from_usd_per_day=_crossing(switches[-1].plan, plan) if switches else 0.0, plan=plan))
    return switches


def _crossing(slower: Plan, faster: Plan) -> float:
    return (faster.invoice_usd - slower.invoice_usd) / (slower.hours - faster.hours) * 24


def _savings(planner: Planner, plans: Sequence[Plan], market: Market, now: datetime) -> list[Saving]:
    workload, winner = planner.workload, plans[0]
    found = {}
    usual_with_fp8 = workload.job and workload.job.method != "qlora"  # few trainers join 4-bit weights with FP8
    if not workload.fp8 and (usual_with_fp8 or any(m.precision == "fp8" for m in workload.measured)):
        variant = _with_fp8(workload, plans, market)
        best = planner.best_for(variant, market, now) if variant else []
        found["fp8"] = [plan for plan in best if plan.precision == "fp8"]
    for tier in _CHEAPER_TIERS:
        if tier not in workload.tiers:
            found[tier] = planner.best_for(replace(workload, tiers=(tier,)), market, now)
    return [
        Saving(option=option, plan=best[0], saving_usd=winner.total_usd - best[0].total_usd)
        for option, best in found.items()
        if best
    ]


def _with_fp8(workload: Workload, plans: Sequence[Plan], market: Market) -> Workload | None:
    """A GPU that FP8 could not bring level with the winner is not worth working out."""
    lowest = {plan.gpu: plan.total_usd for plan in reversed(plans)}
    within_reach = (
        math.inf if workload.measured or workload.kind == "inference" else _MOST_FP8_GAIN * plans[0].total_usd
    )
    capable = (name for name in workload.gpus or market.gpus if market.gpus[name].fp8_dense_tflops)
    hopeful = tuple(name for name in capable if lowest.get(name, 0) <= within_reach)
    return replace(workload, fp8=True, gpus=hopeful) if hopeful else None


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
