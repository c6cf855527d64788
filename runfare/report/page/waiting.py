"""Who wins at each cost of waiting, and the values that the slider stops at."""

import math
from bisect import bisect_right
from typing import NamedTuple

from runfare.recommender.insight import WaitSwitch
from runfare.report.answer import Advice

_SWITCHES = 10
_ROUND = (1, 1.5, 2, 3, 4, 5, 7.5)
_STOPS = 60
_DEAR_DAY_USD = 2000  # some plan always saves a minute at an absurd price, and would stretch the slider


class Waiting(NamedTuple):
    switches: list[WaitSwitch]
    left_out: bool
    current: int  # which of the switches holds at the configured cost
    stops: list[float]


def waiting(advice: Advice) -> Waiting | None:
    every, configured = advice.insight.wait_switches, advice.workload.wait_usd_per_day
    if not every or advice.workload.kind == "inference":
        return None
    starts = [*(switch.from_usd_per_day for switch in every), math.inf]
    current = bisect_right(starts, configured) - 1
    plausible = bisect_right(starts, max(_DEAR_DAY_USD, 20 * configured, every[0].plan.invoice_usd))
    first = max(0, min(current - _SWITCHES // 2, plausible - _SWITCHES))
    end = min(first + _SWITCHES, plausible)
    stops = [stop for stop in _stops(starts[first:end], starts[end], configured) if stop >= starts[first]]
    return Waiting(every[first:end], end - first < len(every), current - first, sorted({configured, *stops}))


def _stops(starts: list[float], until: float, configured: float) -> list[float]:
    """Round sums from below the first switch to beyond the last, and one more wherever a winner would be skipped."""
    landmarks = [max(amount, 1) for amount in (*starts, configured) if amount > 0] or [10, 500]
    low, high = min(landmarks) / 2, max(*landmarks, 100) * 4
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    rounded = (round(multiple * 10.0**power, 2) for power in powers for multiple in _ROUND)
    stops = [stop for stop in rounded if low <= stop <= high and stop < until]
    stops = [0.0, *stops[:: math.ceil(len(stops) / _STOPS) or 1]]
    for start, end in zip(starts, [*starts[1:], until], strict=True):
        if not any(start <= stop < end for stop in stops):
            stops.append(min(math.ceil(start * 100) / 100, (start + end) / 2))
    return stops
