"""Telling once that a source is down, and once that it is back."""

from datetime import datetime, timedelta

from msgspec import Struct

from runfare.catalog.collection import SourceState
from runfare.recommender.alerts.alert import Alert


class SourceMemory(Struct, frozen=True):
    down: bool = False  # as last announced
    first_failure: datetime | None = None  # of a source that has never answered
    route: str | None = None


def judge_source(
    memory: SourceMemory, state: SourceState, max_age: timedelta, now: datetime
) -> tuple[SourceMemory, list[Alert]]:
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
    return SourceMemory(down, first_failure, state.route), [alert] if down != memory.down else []
