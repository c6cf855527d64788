"""Lines through prices over time."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import groupby, pairwise
from typing import TypeVar

from runfare.report.page.canvas import Point

LONG_GAP = timedelta(days=4)

_Item = TypeVar("_Item")


def unbroken_runs(items: Sequence[_Item], when: Callable[[_Item], date]) -> list[list[_Item]]:
    """A line across a long time without prices would show prices that nobody saw."""
    runs = [[items[0]]]
    for before, after in pairwise(items):
        if when(after) - when(before) > LONG_GAP:
            runs.append([])
        runs[-1].append(after)
    return runs


def simplified(points: Sequence[Point]) -> list[Point]:
    """Without the points inside level stretches. A lone point is doubled, which draws a dot."""
    kept: list[Point] = []
    for _, level in groupby(points, key=lambda point: round(point[1])):
        first, *rest = level
        kept += [first, *rest[-1:]]
    return kept if len(kept) > 1 else kept * 2
