"""When the daemon next asks a source, and next looks at the outbox. Pure."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from runfare.collector.settings import SourceSettings
from runfare.config.settings import DigestSchedule
from runfare.notify.schedule import next_digest_time
from runfare.storage.outbox import ChannelState

JITTER = 0.1  # of the pause, added at random so that many installations do not knock at once
LONGEST_BACKOFF = timedelta(hours=1)
LONGEST_RETRY_AFTER = timedelta(days=1)
AFTER_FAILED_CYCLE = timedelta(minutes=10)
CHORES_AT_LEAST_EVERY = timedelta(hours=1)


def source_pause(source: SourceSettings, failures: int, retry_after: timedelta | None, chance: float) -> timedelta:
    """The first retry comes at the usual time, and each later one twice as late. `chance` is random, from 0 to 1.

    Backing off stops at a third of max_age, so that an outage shorter than max_age is seldom taken for a longer one.
    """
    longest = max(source.every, min(LONGEST_BACKOFF, source.max_age / 3))
    pause = min(source.every * _doubling(failures), longest)
    return max(pause, min(retry_after or timedelta(0), LONGEST_RETRY_AFTER)) * (1 + JITTER * chance)


def pause_after_failed_cycle(usual: timedelta, failures: int) -> timedelta:
    """Nothing was stored, so even a source that is asked once a day is asked again within the hour."""
    return min(usual, AFTER_FAILED_CYCLE * _doubling(failures), LONGEST_BACKOFF)


def next_chore(schedule: DigestSchedule | None, outbox: Iterable[ChannelState], last_cycle: datetime) -> datetime:
    """The next digest or retry. What was due before the last cycle began and still waits cannot be sent from here."""
    times = [state.next_attempt for state in outbox if state.next_attempt and state.next_attempt > last_cycle]
    if schedule:
        times.append(next_digest_time(schedule, last_cycle))
    return min([last_cycle + CHORES_AT_LEAST_EVERY, *times])


def _doubling(failures: int) -> int:
    return 1 << min(max(failures - 1, 0), 12)
