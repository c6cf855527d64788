"""When to try again. Pure."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from runfare.storage.outbox import Attempt, Entry

LONGEST_WAIT = timedelta(days=1)  # a longer one comes from a wrong clock or a wrong header

_AFTER_FAILURE = (timedelta(minutes=1), timedelta(minutes=30))  # the first pause, and the longest
_AFTER_REFUSAL = (timedelta(hours=1), timedelta(hours=6))


def backoff(entries: Sequence[Entry], *, permanent: bool) -> timedelta:
    """The pause after these entries have failed once more."""
    first, longest = _AFTER_REFUSAL if permanent else _AFTER_FAILURE
    failures = max(entry.failures for entry in entries)
    return min(first * (1 << min(failures, 10)), longest)


def is_waiting(until: datetime | None, now: datetime) -> bool:
    return until is not None and now < until <= now + LONGEST_WAIT


def is_due(entry: Entry, last: Attempt | None, now: datetime, *, ignore_backoff: bool) -> bool:
    """`last` is the channel's last attempt: once that has succeeded, what it refused earlier deserves another try."""
    works_again = entry.only_to is None and last is not None and last.outcome == "sent"
    return works_again or (ignore_backoff and not entry.refused) or not is_waiting(entry.next_attempt, now)
