"""Whether a ranking differs enough from an earlier plan to be news."""

from typing import Literal

from msgspec import Struct

from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.alerts.look import Look, offer_key
from runfare.recommender.plan import Plan

ROUNDING = 1e-9  # a move of exactly the threshold counts, however the floats round


class Change(Struct, frozen=True):
    kind: Literal["winner", "cost", "infeasible"]
    previous: Plan | None  # None when nothing was feasible
    plan: Plan | None  # None when nothing is

    @property
    def is_recovery(self) -> bool:
        return self.previous is None


def find_change(previous: Plan | None, look: Look, rules: AlertRules) -> Change | None:
    best = look.ranking.winner
    if previous is None or best is None:
        return None if previous is None and best is None else Change("infeasible", previous, best)
    kept = look.plan_for(previous.pick)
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
