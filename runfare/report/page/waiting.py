"""The costs of waiting that the slider stops at, and who wins at each."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from runfare.recommender.insight import WaitSwitch
from runfare.report.answer import Advice

_ROWS = 8
_FINE_TO_COARSE = ((1, 1.5, 2, 3, 4, 5, 7.5), (1, 2, 5), (1,))
_DEAR_DAY_USD = 2000  # some plan always saves a minute at an absurd price, and would stretch the slider


class Waiting(NamedTuple):
    stops: list[float]
    switches: list[WaitSwitch]  # those that hold at some stop
    ends: list[float | None]  # the cost at which each stops winning, perhaps to a plan that is left out
    current: int  # which of them holds at the configured cost
    left_out: bool


def waiting(advice: Advice) -> Waiting | None:
    every, configured = advice.insight.wait_switches, advice.workload.wait_usd_per_day
    if not every or advice.workload.kind == "inference":
        return None
    starts = [switch.from_usd_per_day for switch in every]
    horizon = max(_DEAR_DAY_USD, 20 * configured, every[0].plan.invoice_usd)
    landmarks = [max(amount, 1) for amount in (*starts, configured) if 0 < amount <= horizon]
    low, high = max(min([*landmarks, 20]) / 2, 1), min(4 * max([*landmarks, 100]), 2 * horizon)
    for multiples in _FINE_TO_COARSE:
        stops = sorted({0.0, configured, *_round_sums(low, high, multiples)})
        reached = sorted({bisect_right(starts, stop) - 1 for stop in stops})
        if len(reached) <= _ROWS:
            break
    current = reached.index(bisect_right(starts, configured) - 1)
    ends = [[*starts, None][index + 1] for index in reached]
    return Waiting(stops, [every[index] for index in reached], ends, current, len(reached) < len(every))


def _round_sums(low: float, high: float, multiples: Sequence[float]) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    return [amount for power in powers for multiple in multiples if low <= (amount := multiple * 10.0**power) <= high]
