"""When a digest is due. Pure: the caller brings the time and the stored clock."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from runfare.config.settings import DigestSchedule
from runfare.storage.digests import DigestClock

# Any schedule has a slot within this many days of any moment.
_SEARCH_DAYS = 8


def next_digest_time(schedule: DigestSchedule, now: datetime) -> datetime:
    """The first slot after `now`, in UTC."""
    return min(slot for slot in _slots_around(schedule, now) if slot > now)


def advance(schedule: DigestSchedule, clock: DigestClock | None, now: datetime) -> tuple[bool, DigestClock]:
    """Whether a digest is due, and the clock to store. However many slots were missed, they give one digest."""
    slot = max(slot for slot in _slots_around(schedule, now) if slot <= now)
    name = f"{sorted(schedule.weekdays)} {schedule.at.isoformat()} {schedule.timezone}"
    if clock and clock.handled_until > now + timedelta(days=_SEARCH_DAYS):
        clock = None  # written while the system's time was badly wrong; it must not silence the digest until then
    last_queued = clock.last_queued if clock else None
    if clock and clock.schedule == name:
        if slot <= clock.handled_until:
            return False, clock
        due = True
    else:  # a new or edited schedule owes only today's digest, and only if today has had none
        today = _local_day(schedule, now)
        due = _local_day(schedule, slot) == today and not (last_queued and _local_day(schedule, last_queued) >= today)
    handled_until = max(slot, clock.handled_until) if clock else slot
    return due, DigestClock(name, handled_until, slot if due else last_queued)


def _slots_around(schedule: DigestSchedule, now: datetime) -> list[datetime]:
    """One for each scheduled day: a time that occurs twice means the first, and one that is skipped moves later."""
    today, zone = _local_day(schedule, now), ZoneInfo(schedule.timezone)
    days = (today + timedelta(days=offset) for offset in range(-_SEARCH_DAYS, _SEARCH_DAYS + 1))
    return [
        datetime.combine(day, schedule.at, zone).astimezone(UTC) for day in days if day.weekday() in schedule.weekdays
    ]


def _local_day(schedule: DigestSchedule, moment: datetime) -> date:
    return moment.astimezone(ZoneInfo(schedule.timezone)).date()
