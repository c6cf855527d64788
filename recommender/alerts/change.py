"""Whether a ranking differs enough from an earlier plan to report, and the cause of the change."""

from typing import Literal

from msgspec import Struct

from runfare.recommender.alerts.alert import AlertRules, Cause
from runfare.recommender.alerts.observation import Observation, Stock, offer_key
from runfare.recommender.plan import Plan

ROUNDING = 1e-9  # a move of exactly the threshold counts, however the floats round

# "route": the stock only seems to have changed, because another route now serves the source. It raises no alert.
Reason = Cause | Literal["route"]


class Change(Struct, frozen=True):
    kind: Literal["winner", "cost", "infeasible"]
    previous: Plan | None  # None when nothing was feasible
    plan: Plan | None  # None when nothing is

    @property
    def is_recovery(self) -> bool:
        return self.previous is None


def find_change(previous: Plan | None, observation: Observation, rules: AlertRules) -> Change | None:
    best = observation.ranking.winner
    if previous is None or best is None:
        return None if previous is None and best is None else Change("infeasible", previous, best)
    kept = observation.plan_for(previous.pick)
    if kept is None or differs(kept.total_usd, best.total_usd, by=rules.margin):
        return Change("winner", previous, best)
    if differs(previous.total_usd, kept.total_usd, by=rules.cost_change):
        return Change("cost", previous, kept)
    return None


def differs(before_usd: float, after_usd: float, *, by: float) -> bool:
    return abs(after_usd - before_usd) > before_usd * max(by - ROUNDING, ROUNDING)


def same_setup(one: Plan, other: Plan) -> bool:
    """The same offer, used in the same way."""
    return (offer_key(one), one.nodes, one.precision) == (offer_key(other), other.nodes, other.precision)


def own_reason(change: Change, observation: Observation, rules: AlertRules) -> Reason | None:
    """What happened to the previous plan, if that explains the change. Otherwise a better offer arrived."""
    previous, plan = change.previous, change.plan
    if previous is None:
        return None
    kept = observation.plan_for(previous.pick)
    if kept and same_setup(previous, kept):
        moved = _what_moved(previous, kept)
        if change.kind == "cost":
            return moved
    elif lost := _why_lost(previous, observation):
        return lost
    elif kept:
        moved = "price"
    else:
        return "price" if _is_suspect(previous, observation) else "stock"
    margin = rules.margin if change.kind == "winner" else 0.0
    wins_at_the_old_cost = plan and plan.total_usd < previous.total_usd * (1 - margin + ROUNDING)
    return None if wins_at_the_old_cost else moved


def arrival_reason(plan: Plan, observation: Observation, were_stale: frozenset[str]) -> Reason:
    """Why an offer wins that did not in the previous observation."""
    if plan.source in were_stale:
        return "stale"
    before = observation.listings.before(plan)
    if plan.source in observation.switched_sources and not (before and before.listed):
        return "stale"
    if before is None or _rentable(before, observation):
        return "price"
    stock_unseen = before.listed and None in (before.available, plan.available)
    return "route" if stock_unseen and plan.source in observation.rerouted_sources else "stock"


def why_nothing_fits(observation: Observation) -> Cause:
    """The cause to report for a workload that has never had a plan."""
    obstacles = {rejected.obstacle for rejected in observation.ranking.rejected}
    return "stock" if "stock" in obstacles else "stale" if "stale" in obstacles else "config"


def misses_deadline(plan: Plan, observation: Observation) -> bool:
    allowed = observation.workload.hours_allowed(observation.at)
    return allowed is not None and plan.hours > allowed


def _why_lost(plan: Plan, observation: Observation) -> Reason | None:
    if plan.source in observation.stale_sources:
        return "stale"
    if misses_deadline(plan, observation):
        return "config"
    stock = observation.listings.now(plan)
    if _rentable(stock, observation):
        return None
    if (
        not stock.listed and plan.source in observation.switched_sources
    ):  # the route that priced it has stopped answering
        return "stale"
    return "route" if stock.available is None and plan.source in observation.rerouted_sources else "stock"


def _what_moved(previous: Plan, kept: Plan) -> Cause:
    """At the same prices, a cost moves only with the settings or the estimate."""
    same_prices = (previous.usd_per_gpu_hour, previous.disk_usd) == (kept.usd_per_gpu_hour, kept.disk_usd)
    return "config" if same_prices else "price"


def _is_suspect(plan: Plan, observation: Observation) -> bool:
    return any(
        (rejected.provider, rejected.gpu, rejected.tier) == plan.pick and rejected.obstacle == "suspect"
        for rejected in observation.ranking.rejected
    )


def _rentable(stock: Stock, observation: Observation) -> bool:
    return stock.available is True or (stock.available is None and observation.workload.stock != "confirmed")
