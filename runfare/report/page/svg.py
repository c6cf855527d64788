"""SVG primitives: scales, text measurement, and a canvas that places labels without overlap."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from html import escape
from itertools import groupby, pairwise
from typing import Literal, NamedTuple, TypeVar

from markupsafe import Markup

from runfare.util.text import printable

Tick = tuple[float, str]

LONGEST_TEXT = 600
FONT_SIZE = 11.0  # the style sheet only ever draws it smaller
LINE = 13.0

# Shares of the font size, rounded up from Arial, which the style sheet asks for.
_WIDTHS = (
    dict.fromkeys(map(chr, range(32, 127)), 0.6)
    | dict.fromkeys(" .,:;!'|/ijlftI", 0.3)
    | dict.fromkeys("-()r", 0.35)
    | dict.fromkeys("0123456789$¢abdeghnopquL", 0.57)
    | dict.fromkeys("cksvxyz", 0.51)
    | dict.fromkeys("ABEFKPSTVXYZ&", 0.68)
    | dict.fromkeys("CDGHNOQRUw", 0.78)
    | dict.fromkeys("MWm%@", 1.02)
    | {"×": 0.6, "M": 0.85, "m": 0.85}
)
_UNKNOWN_WIDTH = 1.3  # room for an ideograph or an emoji
_BOLD = 1.1

# Drawn for a phone, and scaled up from there.
WIDTH, HEIGHT = 340, 216
LEFT, RIGHT, TOP = 42, WIDTH - 4, 24

Anchor = Literal["start", "middle", "end"]
Point = tuple[float, float]
Direction = tuple[float, float, Anchor]

_BESIDE = 8  # a label further than this from its point gets a leader
_SHARE_BEFORE_ANCHOR = {"start": 0.0, "middle": 0.5, "end": 1.0}
_DIRECTIONS: tuple[Direction, ...] = (
    (1, 0, "start"),
    (-1, 0, "end"),
    (0, 1, "middle"),
    (0, -1, "middle"),
    (0.7, -0.7, "start"),
    (-0.7, 0.7, "end"),
    (0.7, 0.7, "start"),
    (-0.7, -0.7, "end"),
)

LONG_GAP = timedelta(days=4)

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[Tick]

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)


def short_usd(amount: float) -> str:
    """Money in few characters, for an axis."""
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


@lru_cache(maxsize=4096)
def text_width(text: str, bold: bool = False) -> float:
    return sum(_WIDTHS.get(letter, _UNKNOWN_WIDTH) for letter in text) * FONT_SIZE * (_BOLD if bold else 1)


def shorten(text: str, room: float, bold: bool = False) -> str:
    """The text, cut with an ellipsis if it is wider than the room."""
    text = printable(text[: int(room)])
    if text_width(text, bold) <= room:
        return text
    while text and text_width(text + "…", bold) > room:
        text = text[:-1]
    return text.rstrip() + "…"


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, radius: float) -> "Box":
        return cls(x - radius, y - radius, x + radius, y + radius)

    @classmethod
    def of_text(cls, x: float, middle: float, width: float, anchor: Anchor, lines: int = 1) -> "Box":
        left = x - width * _SHARE_BEFORE_ANCHOR[anchor]
        return cls(left - 2.5, middle - lines * LINE / 2, left + width + 2.5, middle + lines * LINE / 2)

    def touches(self, others: Iterable["Box"]) -> bool:
        left, top, right, bottom = self
        return any(left < r and le < right and top < b and t < bottom for le, t, r, b in others)


class Figure(NamedTuple):
    title: str  # the finding, not the subject
    caption: str
    svg: Markup


class Canvas:
    def __init__(self, bottom: float = HEIGHT - 36, height: float = HEIGHT) -> None:
        self.bottom, self.height = bottom, height
        self._shapes: list[str] = []
        self._texts: list[str] = []
        self._taken: list[Box] = []
        self._dots: list[Point] = []

    def add(self, shape: str) -> None:
        self._shapes.append(shape)

    def path(self, data: str, style: str) -> None:
        self.add(f'<path class="{style}" d="{data}"/>')

    def line(self, points: Sequence[Point], style: str) -> None:
        """A line that labels avoid."""
        self.path(path_through(points), style)
        for (x0, y0), (x1, y1) in pairwise(points):
            pieces = 1 if x0 == x1 or y0 == y1 else math.ceil(min(abs(x1 - x0), abs(y1 - y0)) / 6)
            corners = [(x0 + (x1 - x0) * i / pieces, y0 + (y1 - y0) * i / pieces) for i in range(pieces + 1)]
            for (xa, ya), (xb, yb) in pairwise(corners):
                self._taken.append(Box(min(xa, xb) - 1, min(ya, yb) - 1, max(xa, xb) + 1, max(ya, yb) + 1))

    def dot(self, x: float, y: float, radius: float, style: str, tip: str = "") -> None:
        title = f"<title>{plain(tip)}</title>" if tip else ""
        self.add(f'<circle class="{style}" cx="{round(x, 1):g}" cy="{round(y, 1):g}" r="{radius:g}">{title}</circle>')
        self._dots.append((x, y))
        self._taken.append(Box.around(x, y, radius))

    def text(self, x: float, middle: float, text: str, anchor: Anchor = "start", style: str = "") -> None:
        self._texts.append(text_element(x, middle, text, anchor, style))
        self._taken.append(Box.of_text(x, middle, text_width(text, "strong" in style), anchor))

    def label(self, x: float, y: float, lines: Sequence[str], style: str = "") -> None:
        """Name a point from the nearest free spot, if there is one."""
        width = max(text_width(line, "strong" in style) for line in lines)
        for distance, (dx, dy, anchor), obstacles in self._spots_to_try(x, y):
            tip = (x + dx * distance, y + dy * distance)
            middle = tip[1] + (math.copysign(len(lines) * LINE / 2, dy) if dy else 0)
            box = Box.of_text(tip[0], middle, width, anchor, len(lines))
            if self._in_plot(box) and not box.touches(obstacles):
                if distance > _BESIDE:
                    self.line([(x + dx * 4, y + dy * 4), (tip[0] - dx * 2, tip[1] - dy * 2)], "leader")
                for index, line in enumerate(lines):
                    self.text(tip[0], box.top + (index + 0.5) * LINE, line, anchor, f"halo {style}")
                return

    def y_axis(self, scale: Scale, title: str) -> None:
        self.path("".join(f"M{LEFT} {scale(value):.1f}H{RIGHT}" for value, _ in scale.ticks), "grid")
        for value, text in scale.ticks:
            self.text(LEFT - 4, scale(value), text, "end", "tick")
        self.text(0, 7, title, style="unit")

    def x_axis(self, scale: Scale, title: str) -> None:
        """Ticks whose labels would crowd the one before are left out."""
        marks, free_from = [], LEFT - 3 if scale.start >= LEFT else 0.0
        for value, text in scale.ticks:
            x, half = scale(value), text_width(text) / 2
            if x - half >= free_from and x + half <= WIDTH:
                marks.append(f"M{x:.1f} {self.bottom}v4")
                self.text(x, self.bottom + 12, text, "middle", "tick")
                free_from = x + half + 12
        self.path(f"M{min(LEFT, scale.start)} {self.bottom}H{RIGHT}{''.join(marks)}", "axis")
        self.text(RIGHT, self.bottom + 28, title, "end", "unit")

    def figure(self, title: str, caption: str, description: str) -> Figure:
        """The description stands in for the drawing in a screen reader."""
        head = f'<svg class="chart" viewBox="0 0 {WIDTH} {self.height:g}" role="img" aria-label="{plain(description)}">'
        return Figure(title, caption, Markup("".join([head, *self._shapes, *self._texts, "</svg>"])))

    def _spots_to_try(self, x: float, y: float) -> Iterator[tuple[int, Direction, list[Box]]]:
        """A label without a leader keeps further from the other dots, or it could be read as theirs."""
        near_dots = [Box.around(*dot, _BESIDE + 2) for dot in self._dots if math.dist(dot, (x, y)) > 1]
        for distance in (_BESIDE, 18, 32, 50):
            obstacles = self._taken + (near_dots if distance == _BESIDE else [])
            yield from ((distance, direction, obstacles) for direction in _DIRECTIONS)

    def _in_plot(self, box: Box) -> bool:
        return box.left >= LEFT and box.right <= WIDTH and box.top >= TOP - 8 and box.bottom <= self.bottom


def text_element(x: float, middle: float, text: str, anchor: Anchor, style: str = "") -> str:
    styles = f"{anchor} {style}".removeprefix("start").strip()
    return f'<text class="{styles}" x="{x:.0f}" y="{math.floor(middle + 4.1)}">{plain(text)}</text>'


def path_through(points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{round(x, 1):g} {round(y, 1):g}" for x, y in points)


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """Text that stays text inside markup."""
    return escape(printable(text[:LONGEST_TEXT]))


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
