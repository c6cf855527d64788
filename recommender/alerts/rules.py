"""The rules for one workload: what is remembered and a new look give the new memory and the alerts.

Two plans are followed. `announced` is what people were last told. `leader` is what they would have been told without
damping: its changes are what heats the damper, and their causes are read while the evidence is fresh.
"""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.collection import SourceState
from runfare.recommender.alerts.alert import Alert, AlertRules, Cause, Kind
from runfare.recommender.alerts.change import (
    Change,
    Reason,
    arrival_reason,
    differs,
    find_change,
    misses_deadline,
    own_reason,
    same_setup,
    why_nothing_fits,
)
from runfare.recommender.alerts.damping import Damper
from runfare.recommender.alerts.observation import Observation
from runfare.recommender.plan import Plan


class BudgetState(Struct, frozen=True):
    budget_usd: float | None = None
    over: bool = False  # as last announced
    told_at: datetime | None = None


def check_budget(
    memory: BudgetState, budget_usd: float | None, best: Plan, now: datetime, rules: AlertRules
) -> tuple[BudgetState, bool]:
    """The new memory, and whether there is a crossing to tell."""
    if budget_usd is None:
        return BudgetState(), False
    told_at = memory.told_at if budget_usd == memory.budget_usd else None
    over, invoice_usd = best.over_budget, best.invoice_usd
    # An invoice that hovers at the budget would otherwise cross it at every cycle.
    hovering = told_at and now - told_at < rules.quiet_spell and not differs(budget_usd, invoice_usd, by=rules.margin)
    if over == memory.over or (over and hovering and rules.damping):
        return BudgetState(budget_usd, memory.over, told_at), False
    return BudgetState(budget_usd, over, now), True


class AlertState(Struct, frozen=True, kw_only=True):
    """Stored as JSON, so a field added later needs a default."""

    fingerprint: str
    announced: Plan | None  # None when told that nothing is feasible
    leader: Plan | None
    best: Plan | None  # at the last look
    reason: Reason = "config"  # for the leader's last change
    damper: Damper
    budget: BudgetState = BudgetState()
    stale_sources: frozenset[str] = frozenset()


def evaluate(before: AlertState | None, look: Observation, rules: AlertRules) -> tuple[AlertState | None, list[Alert]]:
    best = look.ranking.winner
    if best and best.stale:  # every source is down, which has its own alert; old prices are no news
        return before, []
    memory, alerts = _follow(before, look, rules) if before else _begin(look)
    stock_news_held = memory.reason in ("stock", "route") and find_change(memory.announced, look, rules)
    if best and (not stock_news_held or memory.budget.budget_usd != look.workload.budget_usd):
        budget, crossed = check_budget(memory.budget, look.workload.budget_usd, best, look.at, rules)
        memory = replace(memory, budget=budget)
        if crossed and (reason := _budget_reason(before, best, look, rules, alerts)) != "route":
            alert = _alert(look, "budget", reason, best, before.announced if before else None)
            alerts.append(replace(alert, recovered=not budget.over, budget_usd=budget.budget_usd))
    return replace(memory, fingerprint=look.fingerprint, best=best, stale_sources=look.stale_sources), alerts


def _begin(look: Observation) -> tuple[AlertState, list[Alert]]:
    best = look.ranking.winner
    damper = Damper(seen_at=look.at).settled(look, best)
    memory = AlertState(fingerprint=look.fingerprint, announced=best, leader=best, best=best, damper=damper)
    if best is None:
        return memory, [_alert(look, "infeasible", why_nothing_fits(look), None, None)]
    return memory, [_alert(look, "first", "config", best, None)]


def _follow(before: AlertState, look: Observation, rules: AlertRules) -> tuple[AlertState, list[Alert]]:
    moved = find_change(before.leader, look, rules)
    leader = moved.plan if moved else before.leader
    reason = _leader_reason(before, moved, look, rules) if moved else before.reason
    change = find_change(before.announced, look, rules)
    damper = before.damper.advanced(look, before.announced, leader, change)
    if moved and _can_flap(moved, reason):
        damper = damper.heated(look.at)
    memory = replace(before, leader=leader, reason=reason, damper=damper)
    if change is None:
        return memory, []

    just_lost = damper.sold_out_since and not before.damper.sold_out_since
    edited = (moved or just_lost) and _is_reconfigured(before, look)
    own = "config" if edited else own_reason(change, look, rules)
    cause = reason if own is None or own == "route" else own
    if cause == "route":
        return memory, []
    told_at_once = not _can_flap(change, cause) or _is_fresh(change, before, look, rules)
    if not (told_at_once or damper.lets_through(change, rules)):
        return memory, []
    memory = replace(memory, announced=change.plan, leader=change.plan, damper=damper.settled(look, change.plan))
    alert = _alert(look, change.kind, cause, change.plan, change.previous)
    return memory, [replace(alert, recovered=change.is_recovery)]


def _leader_reason(before: AlertState, moved: Change, look: Observation, rules: AlertRules) -> Reason:
    if _is_reconfigured(before, look):
        return "config"
    own = own_reason(moved, look, rules)
    return own or (arrival_reason(moved.plan, look, before.stale_sources) if moved.plan else "stock")


def _is_reconfigured(before: AlertState, look: Observation) -> bool:
    """By an edit, or by a release whose estimate differs."""
    last = before.best
    kept = last and look.plan_for(last.pick)
    estimated_anew = last and kept and same_setup(last, kept) and last.train_hours != kept.train_hours
    return before.fingerprint != look.fingerprint or bool(estimated_anew)


def _can_flap(change: Change, reason: Reason) -> bool:
    """Edits and outages are rare, and a pure price move is already bounded by `cost_change`."""
    return reason == "stock" or (reason == "price" and change.kind != "cost")


def _is_fresh(change: Change, before: AlertState, look: Observation, rules: AlertRules) -> bool:
    """News that no amount of heat holds back."""
    damper = before.damper
    back_in_budget = before.budget.over and change.plan and not change.plan.over_budget
    if not rules.damping or change.is_recovery or back_in_budget or damper.is_quiet(look.at, rules):
        return True
    return _is_unprecedented(change, damper, look, rules)


def _is_unprecedented(change: Change, damper: Damper, look: Observation, rules: AlertRules) -> bool:
    """A flap is a return to something seen before."""
    previous, plan = change.previous, change.plan
    if previous is None or change.kind == "cost":
        return False
    if plan and damper.is_new_low(plan, rules.margin):
        return True
    if kept := look.plan_for(previous.pick):
        return same_setup(kept, previous) and damper.is_new_high(kept, rules.cost_change)
    return not damper.has_sold_out(previous)


def _budget_reason(
    before: AlertState | None, best: Plan, look: Observation, rules: AlertRules, told: list[Alert]
) -> Reason:
    if before is None or before.budget.budget_usd != look.workload.budget_usd:
        return "config"
    if told:
        return told[0].cause
    if before.best == best and not _is_reconfigured(before, look):  # it has hovered over the budget for long enough
        return "price"
    change = Change("cost" if before.best and before.best.pick == best.pick else "winner", before.best, best)
    return _leader_reason(before, change, look, replace(rules, margin=0))


def _alert(look: Observation, kind: Kind, cause: Cause, plan: Plan | None, previous: Plan | None) -> Alert:
    has_date = isinstance(look.workload.deadline, datetime)
    return Alert(
        at=look.at,
        workload=look.workload.name,
        kind=kind,
        cause=cause,
        plan=plan,
        previous=previous,
        staying=look.plan_for(previous.pick) if previous and plan and plan.pick != previous.pick else None,
        fallback=plan and next((other for other in look.ranking.plans if other.pick != plan.pick), None),
        past_deadline=has_date and previous is not None and misses_deadline(previous, look),
        detail=None if plan else " ".join(look.ranking.relax[:2]) or None,
    )


class SourceAlertState(Struct, frozen=True):
    down: bool = False  # as last announced
    first_failure: datetime | None = None  # of a source that has never answered
    route: str | None = None


def judge_source(
    memory: SourceAlertState, state: SourceState, max_age: timedelta, now: datetime
) -> tuple[SourceAlertState, list[Alert]]:
    """A source that nobody has asked (offline, or the machine slept) is neither down nor back."""
    first_failure = None if state.last_ok else memory.first_failure or state.last_attempt
    silent_since = state.last_ok or first_failure
    if silent_since is None:
        return memory, []
    too_long = now - silent_since > max_age
    asked_in_vain = state.failures or state.is_outdated(max_age)
    down = (memory.down or too_long) if asked_in_vain else (memory.down and too_long)
    alert = Alert(
        at=now,
        workload=None,
        kind="source",
        cause="stale",
        plan=None,
        previous=None,
        source=state.name,
        recovered=not down,
        detail=state.error if down else None,
    )
    return SourceAlertState(down, first_failure, state.route), [alert] if down != memory.down else []
