"""Telling when the winner's invoice crosses the budget, either way."""

from datetime import datetime

from msgspec import Struct

from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.alerts.change import differs
from runfare.recommender.plan import Plan


class BudgetMemory(Struct, frozen=True):
    budget_usd: float | None = None
    over: bool = False  # as last announced
    told_at: datetime | None = None


def check_budget(
    memory: BudgetMemory, budget_usd: float | None, best: Plan, now: datetime, rules: AlertRules
) -> tuple[BudgetMemory, bool]:
    """The new memory, and whether there is a crossing to tell."""
    if budget_usd is None:
        return BudgetMemory(), False
    told_at = memory.told_at if budget_usd == memory.budget_usd else None
    over, invoice_usd = best.over_budget, best.invoice_usd
    # An invoice that hovers at the budget would otherwise cross it at every cycle.
    hovering = told_at and now - told_at < rules.quiet_spell and not differs(budget_usd, invoice_usd, by=rules.margin)
    if over == memory.over or (over and hovering and rules.damping):
        return BudgetMemory(budget_usd, memory.over, told_at), False
    return BudgetMemory(budget_usd, over, now), True
