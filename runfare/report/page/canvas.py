"""An SVG drawing that knows where its ink is, so that labels can keep clear of it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import pairwise
from typing import Literal, NamedTuple

from markupsafe import Markup

from runfare.catalog.text import printable
from runfare.report.page.lettering import LINE, text_width
from runfare.report.page.scales import Scale

# Drawn for a phone, and scaled up from there.
WIDTH, HEIGHT = 340, 248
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
        self._specks: list[Box] = []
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

    def specks(self, points: Iterable[Point]) -> None:
        """Background dots, which a label covers only when it has nowhere else to go."""
        spots = dict.fromkeys((round(x), round(y)) for x, y in points)
        self.path("".join(f"M{x} {y}h0" for x, y in spots), "specks")
        self._specks += [Box.around(x, y, 2) for x, y in spots]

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
        for distances, avoided in (((_BESIDE, 18, 32), self._specks), ((_BESIDE, 18, 32, 50), [])):
            for distance in distances:
                obstacles = self._taken + avoided + (near_dots if distance == _BESIDE else [])
                yield from ((distance, direction, obstacles) for direction in _DIRECTIONS)

    def _in_plot(self, box: Box) -> bool:
        return box.left >= LEFT and box.right <= WIDTH and box.top >= TOP - 8 and box.bottom <= self.bottom


def text_element(x: float, middle: float, text: str, anchor: Anchor, style: str = "") -> str:
    styles = f"{anchor} {style}".removeprefix("start").strip()
    return f'<text class="{styles}" x="{x:.0f}" y="{math.floor(middle + 4.1)}">{plain(text)}</text>'


def path_through(points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{round(x, 1):g} {round(y, 1):g}" for x, y in points)


def plain(text: str) -> str:
    """Text that stays text inside markup."""
    return escape(printable(text))
