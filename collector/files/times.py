"""Dates and times in the usual spellings. A time without a zone is UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone

from runfare.catalog.errors import InputError
from runfare.collector.files.cells import is_blank, plain, shown
from runfare.collector.files.grid import Cell

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# CST, IST and BST each name several zones, so they are not here.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9, "sgt": 8}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)

_CLOCK = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>[a-z]{1,4})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?: ?\([a-z ]+\)| utc)?$"
)
_YEAR_FIRST = re.compile(r"(\d{4})\W+(\d\d?)\W+(\d\d?)\.?")
_YEAR_LAST = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")


def is_day_first(cells: Iterable[Cell]) -> bool:
    """Whether 03/04/2026 is in April. Raises InputError when that matters and no date in the column settles it."""
    dates = {text: found for text in map(plain, cells) if (found := _YEAR_LAST.match(text))}
    day_first = next((text for text, date in dates.items() if int(date[1]) > 12 >= int(date[3])), None)
    month_first = next((text for text, date in dates.items() if int(date[3]) > 12 >= int(date[1])), None)
    if day_first and month_first:
        raise InputError(f"observed_at has the day first in {day_first!r} and the month first in {month_first!r}")
    if not day_first and not month_first:
        for text, date in dates.items():
            if date[2] != "." and int(date[1]) != int(date[3]) and int(date[1]) <= 12:  # points: the day is first
                raise InputError(f"the date {text!r} is ambiguous: the day or the month may be first; write YYYY-MM-DD")
    return month_first is None


def read_time(cell: Cell, day_first: bool) -> datetime | None:
    if is_blank(cell):
        return None
    try:
        moment = _parse(plain(cell), day_first)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError, KeyError):
        moment = None
    if moment is None or not 1990 <= moment.year < 2200:
        raise ValueError(f"{shown(cell)} is not a date such as 2026-08-22 or 2026-08-22T14:30Z")
    return moment


def _parse(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"(?:\d{5}|\d{9,19})(?:[.,]\d+)?", text) and not re.fullmatch(r"20\d{10}(?:\d\d)?", text):
        return _from_number(float(text.replace(",", ".")))
    try:
        return datetime.fromisoformat(re.sub(r"^(\d{8})(\d{4,6})$", r"\1T\2", text))
    except ValueError:
        lower = text.lower()
        clock = _CLOCK.search(lower)
        year, month, day = _date(lower[: clock.start()] if clock else lower, day_first)
        midnight = datetime(year + 2000 * (year < 100), month, day, tzinfo=UTC)
        return _at(midnight, clock) if clock else midnight


def _from_number(number: float) -> datetime:
    if number < 100_000:
        return _SPREADSHEET_DAY_ZERO + timedelta(seconds=round(number * 86_400))
    while number > 1e11:  # Unix time in milli-, micro- or nanoseconds
        number /= 1000
    return datetime.fromtimestamp(number, UTC)


def _date(text: str, day_first: bool) -> tuple[int, int, int]:
    if found := _YEAR_FIRST.fullmatch(re.sub("[年月]", "-", text).removesuffix("日")):
        return int(found[1]), int(found[2]), int(found[3])
    if found := _YEAR_LAST.fullmatch(text):
        if found[2] == "-" and len(found[4]) == 2:
            raise ValueError("the year may be at either end")
        first, second = int(found[1]), int(found[3])
        return (int(found[4]), second, first) if day_first else (int(found[4]), first, second)
    (month,) = (_MONTHS.index(word[:3]) + 1 for word in re.findall("[a-z]+", text) if word[:3] in _MONTHS)
    first, second = map(int, re.findall(r"\d+", text))
    return (first, month, second) if first > 31 else (second, month, first)


def _at(midnight: datetime, clock: re.Match[str]) -> datetime:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    zone = timedelta(hours=_ZONE_HOURS[clock["zone"] or "utc"]) + (-offset if clock["sign"] == "-" else offset)
    moment = midnight.replace(hour=hour, minute=int(clock["minute"] or 0), tzinfo=timezone(zone))
    return moment + timedelta(seconds=float((clock["second"] or "0").replace(",", ".")))
