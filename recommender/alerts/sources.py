"""The alert rule for a price source that goes down or comes back."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.collection import SourceState
from runfare.recommender.alerts.alert import Alert

_LONGEST_WAIT = timedelta(hours=2)  # for a second try, which the daemon makes within an hour


class SourceAlertState(Struct, frozen=True):
    down: bool = False  # as last announced
    first_failure: datetime | None = None  # of a source that has never answered
    route: str | None = None
    unasked: bool = False  # a new release added it, and it has never answered, so nobody misses it
    awaited: bool = False  # it was just added and its first collection failed, so it may only be late


def evaluate_source(
    state: SourceAlertState, source: SourceState, max_age: timedelta, now: datetime
) -> tuple[SourceAlertState, list[Alert]]:
    """A source that was not polled (offline, or the machine slept) keeps its state."""
    just_failed = source.last_attempt is not None and now - source.last_attempt < _LONGEST_WAIT
    state = replace(state, awaited=state.awaited and just_failed and source.last_ok is None and source.failures == 1)
    first_failure = None if source.last_ok else state.first_failure or source.last_attempt
    silent_since = source.last_ok or first_failure
    if silent_since is None or (state.unasked and source.last_ok is None):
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
    after = replace(state, down=down, first_failure=first_failure, route=source.route, unasked=False)
    return after, [alert] if down != state.down else []
