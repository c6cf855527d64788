"""Formatting money, durations, counts and dates for display."""

from datetime import date, datetime, timedelta, tzinfo

from runfare.util.units import HOURS_PER_MONTH

_FORESEEABLE_HOURS = 20 * 8760


def usd(amount: float) -> str:
    """Whole dollars for large sums, cents for small ones, and three digits below a dime."""
    sign, size = "-" if amount < 0 else "", abs(amount)
    if size >= 999.995:
        return f"{sign}${size:,.0f}"
    if size >= 0.1 or size == 0:
        return f"{sign}${size:.2f}"
    return f"{sign}${size:.4f}"


def duration(hours: float) -> str:
    if hours < 1:
        return f"{max(hours * 60, 1):.0f} min"
    if hours < 48:
        return f"{hours:.1f} h"
    days = hours / 24
    return f"{days:.1f} days" if days < 100 else f"{days:,.0f} days"


def term(months: float) -> str:
    amount, unit = (round(months * HOURS_PER_MONTH / 24), "day") if months < 1 else (months, "month")
    return f"{amount:g} {unit}{'' if amount == 1 else 's'}" if amount else duration(months * HOURS_PER_MONTH)


def count(amount: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if amount >= size:
            return f"{amount / size:,.4g}{suffix}"
    return f"{amount:,.0f}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 else f"{share:.0%}"


def stock(available: bool | None) -> str:
    return "unknown" if available is None else "in stock" if available else "sold out"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
