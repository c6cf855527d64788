"""A series drawn in text, for the terminal."""

from collections.abc import Callable, Sequence
from itertools import pairwise

Series = Sequence[float | None]  # evenly spaced; None where nothing is known

_BARS = "▁▂▃▄▅▆▇█"
_HEIGHT = 7


def sparkline(series: Series, width: int) -> str:
    points = _fitted(series, min(width, len(series)))
    level = _levels(points, len(_BARS))
    return "".join(" " if point is None else _BARS[level(point)] for point in points)


def line_chart(series: Series, *, width: int, label: Callable[[float], str], ends: tuple[str, str]) -> list[str]:
    """A step line with its scale on the left and the names of its two ends below. Gaps stay empty."""
    margin = max(len(label(point)) for point in series if point is not None)
    points = _fitted(series, width - margin - 2)
    known = [point for point in points if point is not None]
    low, high = min(known), max(known)
    height = _HEIGHT if high > low else 1
    level = _levels(points, height)
    grid = [[" "] * len(points) for _ in range(height)]
    for column, (before, point) in enumerate(zip([None, *points], points, strict=False)):
        if point is not None:
            for row, stroke in _strokes(level(point if before is None else before), level(point)).items():
                grid[row][column] = stroke
    scale = {height // 2: (low + high) / 2, 0: low, height - 1: high}
    lines = [
        f"{label(scale[row]) if row in scale else '':>{margin}} {'┤' if row in scale else '│'}{''.join(grid[row])}"
        for row in reversed(range(height))
    ]
    below = ends[0] + f" {ends[1]}".rjust(len(points) - len(ends[0]))
    return [*map(str.rstrip, lines), f"{'':{margin}} └{'─' * len(points)}", f"{'':{margin}}  {below}"]


def _strokes(start: int, end: int) -> dict[int, str]:
    """The characters of one column, by row, that take the line from one row to another."""
    if start == end:
        return {end: "─"}
    upright = dict.fromkeys(range(min(start, end), max(start, end)), "│")
    return upright | ({start: "╯", end: "╭"} if end > start else {start: "╮", end: "╰"})


def _fitted(series: Series, width: int) -> list[float | None]:
    """Stretched or squeezed to this many points. A point that stands for several is the lowest of them."""
    width = max(width, 1)
    starts = [column * len(series) // width for column in range(width + 1)]
    parts = (series[start : max(end, start + 1)] for start, end in pairwise(starts))
    return [min((point for point in part if point is not None), default=None) for part in parts]


def _levels(points: Series, count: int) -> Callable[[float], int]:
    known = [point for point in points if point is not None]
    low, high = min(known), max(known)
    return lambda point: round((point - low) / (high - low) * (count - 1)) if high > low else (count - 1) // 2
