"""The alert rules for a workload, its budget and a source: old state and new input give new state and alerts.

A workload's state tracks two plans. `announced` is the last one reported. `leader` is what would have been reported
without damping: each of its changes adds a penalty, and its cause is recorded at once, while the data still shows it.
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


class AlertState(Struct, frozen=True, kw_only=True):
    """Stored as JSON, so a field added later needs a default."""

    fingerprint: str
    announced: Plan | None  # None after reporting that nothing is feasible
    leader: Plan | None
    best: Plan | None  # at the last observation
    reason: Reason = "config"  # for the leader's last change
    damper: Damper
    budget: BudgetState = BudgetState()
    stale_sources: frozenset[str] = frozenset()


class SourceAlertState(Struct, frozen=True):
    down: bool = False  # as last announced
    first_failure: datetime | None = None  # of a source that has never answered
    route: str | None = None


def evaluate(
    before: AlertState | None, observation: Observation, rules: AlertRules
) -> tuple[AlertState | None, list[Alert]]:
    best = observation.ranking.winner
    if best and best.stale:  # every source is down, which has its own alert; old prices raise none
        return before, []
    state, alerts = _update(before, observation, rules) if before else _first_state(observation)
    stock_change_damped = state.reason in ("stock", "route") and find_change(state.announced, observation, rules)
    if best and (not stock_change_damped or state.budget.budget_usd != observation.workload.budget_usd):
        budget, crossed = check_budget(state.budget, observation.workload.budget_usd, best, observation.at, rules)
        state = replace(state, budget=budget)
        if crossed and (reason := _budget_reason(before, best, observation, rules, alerts)) != "route":
            alert = _alert(observation, "budget", reason, best, before.announced if before else None)
            alerts.append(replace(alert, recovered=not budget.over, budget_usd=budget.budget_usd))
    return replace(
        state, fingerprint=observation.fingerprint, best=best, stale_sources=observation.stale_sources
    ), alerts


def _first_state(observation: Observation) -> tuple[AlertState, list[Alert]]:
    best = observation.ranking.winner
    damper = Damper(seen_at=observation.at).settled(observation, best)
    state = AlertState(fingerprint=observation.fingerprint, announced=best, leader=best, best=best, damper=damper)
    if best is None:
        return state, [_alert(observation, "infeasible", why_nothing_fits(observation), None, None)]
    return state, [_alert(observation, "first", "config", best, None)]


def _update(before: AlertState, observation: Observation, rules: AlertRules) -> tuple[AlertState, list[Alert]]:
    moved = find_change(before.leader, observation, rules)
    leader = moved.plan if moved else before.leader
    reason = _leader_reason(before, moved, observation, rules) if moved else before.reason
    change = find_change(before.announced, observation, rules)
    damper = before.damper.advanced(observation, before.announced, leader, change)
    if moved and _can_flap(moved, reason):
        damper = damper.penalised(observation.at)
    state = replace(before, leader=leader, reason=reason, damper=damper)
    if change is None:
        return state, []

    just_lost = damper.sold_out_since and not before.damper.sold_out_since
    edited = (moved or just_lost) and _is_reconfigured(before, observation)
    own = "config" if edited else own_reason(change, observation, rules)
    cause = reason if own is None or own == "route" else own
    if cause == "route":
        return state, []
    immediate = not _can_flap(change, cause) or _bypasses_damping(change, before, observation, rules)
    if not (immediate or damper.lets_through(change, rules)):
        return state, []
    state = replace(state, announced=change.plan, leader=change.plan, damper=damper.settled(observation, change.plan))
    alert = _alert(observation, change.kind, cause, change.plan, change.previous)
    return state, [replace(alert, recovered=change.is_recovery)]


def _leader_reason(before: AlertState, moved: Change, observation: Observation, rules: AlertRules) -> Reason:
    if _is_reconfigured(before, observation):
        return "config"
    own = own_reason(moved, observation, rules)
    return own or (arrival_reason(moved.plan, observation, before.stale_sources) if moved.plan else "stock")


def _is_reconfigured(before: AlertState, observation: Observation) -> bool:
    """Whether the settings were edited, or a new release changed the estimate."""
    last = before.best
    kept = last and observation.plan_for(last.pick)
    estimate_changed = last and kept and same_setup(last, kept) and last.train_hours != kept.train_hours
    return before.fingerprint != observation.fingerprint or bool(estimate_changed)


def _can_flap(change: Change, reason: Reason) -> bool:
    """Edits and outages are rare, and a pure price move is already bounded by `cost_change`."""
    return reason == "stock" or (reason == "price" and change.kind != "cost")


def _bypasses_damping(change: Change, before: AlertState, observation: Observation, rules: AlertRules) -> bool:
    """Whether the change is reported whatever the penalty."""
    damper = before.damper
    back_in_budget = before.budget.over and change.plan and not change.plan.over_budget
    if not rules.damping or change.is_recovery or back_in_budget or damper.is_quiet(observation.at, rules):
        return True
    return _is_unprecedented(change, damper, observation, rules)


def _is_unprecedented(change: Change, damper: Damper, observation: Observation, rules: AlertRules) -> bool:
    """Whether the change is to a state not seen recently, and so is not a flap."""
    previous, plan = change.previous, change.plan
    if previous is None or change.kind == "cost":
        return False
    if plan and damper.is_new_low(plan, rules.margin):
        return True
    if kept := observation.plan_for(previous.pick):
        return same_setup(kept, previous) and damper.is_new_high(kept, rules.cost_change)
    return not damper.has_sold_out(previous)


def _budget_reason(
    before: AlertState | None, best: Plan, observation: Observation, rules: AlertRules, raised: list[Alert]
) -> Reason:
    if before is None or before.budget.budget_usd != observation.workload.budget_usd:
        return "config"
    if raised:
        return raised[0].cause
    if before.best == best and not _is_reconfigured(
        before, observation
    ):  # it has been just over budget for long enough
        return "price"
    change = Change("cost" if before.best and before.best.pick == best.pick else "winner", before.best, best)
    return _leader_reason(before, change, observation, replace(rules, margin=0))


def _alert(observation: Observation, kind: Kind, cause: Cause, plan: Plan | None, previous: Plan | None) -> Alert:
    has_date = isinstance(observation.workload.deadline, datetime)
    return Alert(
        at=observation.at,
        workload=observation.workload.name,
        kind=kind,
        cause=cause,
        plan=plan,
        previous=previous,
        staying=observation.plan_for(previous.pick) if previous and plan and plan.pick != previous.pick else None,
        fallback=plan and next((other for other in observation.ranking.plans if other.pick != plan.pick), None),
        past_deadline=has_date and previous is not None and misses_deadline(previous, observation),
        detail=None if plan else " ".join(observation.ranking.relax[:2]) or None,
    )


def check_budget(
    state: BudgetState, budget_usd: float | None, best: Plan, now: datetime, rules: AlertRules
) -> tuple[BudgetState, bool]:
    """The new state, and whether to report that the budget was crossed."""
    if budget_usd is None:
        return BudgetState(), False
    told_at = state.told_at if budget_usd == state.budget_usd else None
    over, invoice_usd = best.over_budget, best.invoice_usd
    # An invoice that hovers at the budget would otherwise cross it at every cycle.
    near_budget = (
        told_at and now - told_at < rules.quiet_spell and not differs(budget_usd, invoice_usd, by=rules.margin)
    )
    if over == state.over or (over and near_budget and rules.damping):
        return BudgetState(budget_usd, state.over, told_at), False
    return BudgetState(budget_usd, over, now), True


def evaluate_source(
    state: SourceAlertState, source: SourceState, max_age: timedelta, now: datetime
) -> tuple[SourceAlertState, list[Alert]]:
    """A source that was not polled (offline, or the machine slept) keeps its state."""
    first_failure = None if source.last_ok else state.first_failure or source.last_attempt
    silent_since = source.last_ok or first_failure
    if silent_since is None:
        return state, []
    too_long = now - silent_since > max_age
    failing = source.failures or source.is_outdated(max_age)
    down = (state.down or too_long) if failing else (state.down and too_long)
    alert = Alert(
        at=now,
        workload=None,
        kind="source",
        cause="stale",
        plan=None,
        previous=None,
        source=source.name,
        recovered=not down,
        detail=source.error if down else None,
    )
    return SourceAlertState(down, first_failure, source.route), [alert] if down != state.down else []
