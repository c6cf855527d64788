"""Times as the page shows them, in the team's time zone."""

from datetime import date, datetime, timedelta, tzinfo

from runfare.catalog.figures import duration

_FORESEEABLE_HOURS = 20 * 8760


def day_text(day: date, zone: tzinfo | None = None) -> str:
    if isinstance(day, datetime):
        day = day.astimezone(zone)
    return f"{day.day} {day:%b %Y}"


def moment_text(moment: datetime, zone: tzinfo) -> str:
    return f"{day_text(moment, zone)}, {moment.astimezone(zone):%H:%M %Z}"


def finish_text(start: datetime, hours: float, zone: tzinfo) -> str:
    """When a run ends. The hour is given only while it is near enough to mean something."""
    if hours > _FORESEEABLE_HOURS:
        return "no foreseeable date"
    end = (start + timedelta(hours=hours)).astimezone(zone)
    return f"{end:%a} {end.day} {end:%b, %H:%M %Z}" if hours < 72 else f"{end:%a} {day_text(end, zone)}"


def age_text(moment: datetime, now: datetime) -> str:
    hours = (now - moment).total_seconds() / 3600
    return "under 1 min" if hours < 1 / 60 else duration(hours)
