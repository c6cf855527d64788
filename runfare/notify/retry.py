"""When to try again. Pure."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from runfare.notify.failure import SendError
from runfare.storage.outbox import Attempt, Entry

_LONGEST_WAIT = timedelta(days=1)  # a longer one comes from a wrong clock
_AFTER_FAILURE = (timedelta(seconds=5), timedelta(minutes=15))  # the first pause, and the longest
_AFTER_REFUSAL = (timedelta(hours=1), timedelta(hours=6))


def pause_after(error: SendError, entries: Sequence[Entry]) -> timedelta:
    """Doubles with each failure. A server's own Retry-After replaces it the first time, and is never undercut."""
    failures = max(entry.failures for entry in entries)
    if error.retry_after and failures == 0:
        return error.retry_after
    first, longest = _AFTER_REFUSAL if error.permanent else _AFTER_FAILURE
    return max(min(first * (1 << min(failures, 10)), longest), error.retry_after or timedelta())


def is_waiting(until: datetime | None, now: datetime) -> bool:
    return until is not None and now < until <= now + _LONGEST_WAIT


def is_due(entry: Entry, last: Attempt | None, now: datetime, *, ignore_backoff: bool) -> bool:
    """`last` is the channel's last attempt: once that has succeeded, what it refused earlier deserves another try."""
    works_again = entry.only_to is None and last is not None and last.outcome == "sent"
    return works_again or (ignore_backoff and not entry.refused) or not is_waiting(entry.next_attempt, now)
