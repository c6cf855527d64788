"""From values to positions in a chart, with ticks at round numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

Tick = tuple[float, str]

_HOUR_TICKS: tuple[Tick, ...] = (
    *((minutes / 60, f"{minutes} min") for minutes in (1, 2, 5, 10, 15, 20, 30, 45)),
    *((hours, f"{hours} h") for hours in (1, 2, 3, 4, 6, 8, 12, 18)),
    (24, "1 day"),
    *((days * 24, f"{days} days") for days in (2, 3, 4, 5, 7, 10, 14, 20, 30, 45, 60, 90, 120, 180)),
    (8760, "1 year"),
    *((years * 8760, f"{years:,} years") for years in (2, 3, 5, 10, 30, 100, 1000, 10_000)),
)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[Tick]
    log: bool = False

    def __call__(self, value: float) -> float:
        if self.log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)


def short_usd(amount: float) -> str:
    """Money in few characters. The page's script has a twin of this."""
    digits = 2 if amount < 0.1 else 4 if 10 <= amount < 100 else 3
    amount = float(f"{amount:.{digits}g}")
    if 0 < amount < 0.01:
        return f"{amount * 100:g}¢"
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if amount >= size:
            return f"${amount / size:.3g}{suffix}"
    text = f"${amount:g}"
    return f"{text}0" if text[-2] == "." else text


def round_step(at_least: float, multiples: Sequence[float] = (1, 2, 5, 10)) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(multiple * power for multiple in multiples if multiple * power >= at_least * (1 - 1e-9))


def money_scale(highest: float, start: float, end: float) -> Scale:
    """From zero, as every linear axis on the page is."""
    step = round_step(highest / 4)
    values = [index * step for index in range(math.ceil(highest / step * 1.01) + 1)]
    return Scale(0, values[-1], start, end, [(value, short_usd(value)) for value in values])


def share_scale(highest: float, start: float, end: float) -> Scale:
    step = round(round_step(max(highest * 100, 5) / 5))
    percents = range(0, math.ceil(max(highest * 100, 1) / step) * step + 1, step)
    return Scale(0, percents[-1] / 100, start, end, [(each / 100, f"{each}%") for each in percents])


def log_hours_scale(low: float, high: float, start: float, end: float) -> Scale:
    """Widened until it holds at least two ticks."""
    hours = [value for value, _ in _HOUR_TICKS]
    if sum(low <= value <= high for value in hours) < 2:
        low = max((value for value in hours if value <= low), default=low) / 1.05
        high = min((value for value in hours if value >= high), default=high) * 1.05
    return Scale(low, high, start, end, [tick for tick in _HOUR_TICKS if low <= tick[0] <= high], log=True)


def calendar_scale(first: datetime, last: datetime, zone: tzinfo, start: float, end: float) -> Scale:
    """Its values are timestamps."""
    span = last - first
    is_tick, label = _calendar_rule(span)
    step = timedelta(days=1) if span > timedelta(days=2) else timedelta(minutes=10)
    moment, ticks = first.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0), []
    while moment <= last:
        if moment.astimezone(UTC) >= first and is_tick(moment):
            ticks.append((moment.timestamp(), label(moment)))
        moment += step
    return Scale(first.timestamp(), last.timestamp(), start, end, ticks)


def _calendar_rule(span: timedelta) -> tuple[Callable[[datetime], bool], Callable[[datetime], str]]:
    def day(moment: datetime) -> str:
        return f"{moment.day} {moment:%b}"

    def clock(moment: datetime) -> str:
        return f"{moment:%H:%M}" if moment.hour or moment.minute else day(moment)

    if span > timedelta(days=100):
        return (lambda moment: moment.day == 1), (lambda moment: f"{moment:%Y}" if moment.month == 1 else day(moment))
    if span > timedelta(days=16):
        return (lambda moment: moment.weekday() == 0), day
    if span > timedelta(days=2):
        return (lambda moment: True), day
    minutes = next(every for every in (10, 30, 60, 180, 360, 720) if span <= timedelta(minutes=every * 5))
    return (lambda moment: (moment.hour * 60 + moment.minute) % minutes == 0), clock
