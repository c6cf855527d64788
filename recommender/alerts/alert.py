"""An alert, and the settings of the alert rules."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from runfare.recommender.plan import Plan

Kind = Literal["first", "winner", "cost", "budget", "infeasible", "source"]
Cause = Literal["price", "stock", "stale", "config"]


class Alert(Struct, frozen=True, kw_only=True):
    at: datetime
    workload: str | None  # None for a source
    kind: Kind
    cause: Cause
    plan: Plan | None
    previous: Plan | None  # as last announced
    staying: Plan | None = None  # the previous pick at current prices, if another has won and it can still be rented
    fallback: Plan | None = None
    recovered: bool = False  # back under budget, feasible again, or the source is back
    past_deadline: bool = False  # the previous plan would no longer finish by the deadline
    source: str | None = None
    budget_usd: float | None = None
    detail: str | None = None  # a source's error, or what to relax


class AlertRules(Struct, frozen=True, kw_only=True):
    margin: float = 0.03
    cost_change: float = 0.05
    damping: bool = True
    quiet_spell: timedelta = timedelta(hours=72)  # a change after this long without one is never damped
    patience: float = 0.15  # loss x hours tolerated for each recent change
