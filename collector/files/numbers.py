"""Numbers with either decimal mark. Each reader raises ValueError with the reason."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from runfare.collector.files.cells import is_blank, months_in, plain, shown
from runfare.collector.files.grid import Cell, Priced

# What a file's own figures show its decimal mark to be. None: nothing shows it. "both": they disagree.
Mark = Literal[".", ",", "both"] | None

_FIGURE = re.compile(r"[+-]?(?:\d+(?:[.,]\d+|[ ']\d{3}(?!\d))*[.,]?|[.,]\d+)(?:e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?")
_SHOWS_POINT = re.compile(r"(?<![\d.,])(?:\d*\.(?:\d\d?|\d{4,})|0\.\d+|\d[\d,]*,\d{3}\.\d+)(?![\d.,])")
_SHOWS_COMMA = re.compile(r"(?<![\d.,])(?:\d*,(?:\d\d?|\d{4,})|0,\d+|\d[\d.]*\.\d{3},\d+)(?![\d.,])")


def decimal_mark(cells: Iterable[Cell], delimiter: str | None) -> Mark:
    text = "\n".join([cell for cell in cells if isinstance(cell, str)])
    point, comma = "." in text and _SHOWS_POINT.search(text), "," in text and _SHOWS_COMMA.search(text)
    if point or comma:
        return "both" if point and comma else "." if point else ","
    # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
    return "," if delimiter == ";" and "," in text and "." not in text else None


def split_figure(cell: Cell) -> tuple[str, str, str]:
    """The text before the cell's number, the number, and the text after it."""
    text = unicodedata.normalize("NFKC", plain(cell)).replace("\u2212", "-").replace("\u2019", "'").lstrip("'")
    figure = _FIGURE.search(text)
    if figure is None:
        raise ValueError(f"{shown(cell)} is not a number")
    return text[: figure.start()].strip(), figure[0], text[figure.end() :].strip()


def reads_either_way(figure: str) -> bool:
    return _EITHER_WAY.fullmatch(figure) is not None


def figure_value(figure: str, mark: Mark) -> float:
    if either := _EITHER_WAY.fullmatch(figure):
        if mark == "both" or (mark is None and either[1] == ","):
            decimal, whole = figure.replace(",", "."), figure.replace(either[1], "")
            raise ValueError(f"{figure!r} is ambiguous: it may be {decimal} or {whole}; write {decimal}0 or {whole}")
        digits = figure.replace(either[1], "." if either[1] == (mark or ".") else "")
    elif grouped := _GROUPED.fullmatch(figure):
        digits = figure.replace(grouped[1], "")
    else:
        digits = figure
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{shown(figure)} is not a number")
    return value


def read_number(cell: Cell, mark: Mark, units: dict[str, float]) -> float | None:
    """`units` gives what the cell may say beside its number, with the factor of each."""
    if isinstance(cell, int | float | Priced):
        return float(cell.amount if isinstance(cell, Priced) else cell)
    if is_blank(cell):
        return None
    before, figure, after = split_figure(cell)
    unit = (before + after).lower().replace("×", "x").replace(" ", "")
    if unit and unit not in units:
        raise ValueError(f"{shown(cell)} is not a number")
    return figure_value(figure, mark) * units.get(unit, 1)


def read_count(mark: Mark, cell: Cell) -> int | None:
    count = read_number(cell, mark, dict.fromkeys(("x", "gpu", "gpus", "xgpu", "xgpus", "node", "nodes"), 1))
    return _whole(count, cell, least=1)


def read_seconds(mark: Mark, cell: Cell) -> int | None:
    seconds = read_number(cell, mark, {"s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600, "hr": 3600, "hour": 3600})
    return _whole(seconds, cell, least=0)


def read_gigabytes(mark: Mark, cell: Cell) -> float | None:
    size = read_number(cell, mark, {"gb": 1, "gib": 1, "g": 1, "go": 1, "mb": 1 / 1024, "mib": 1 / 1024, "tb": 1000})
    if size is not None and size < 0:
        raise ValueError(f"{shown(cell)} is below zero")
    return size or None


def read_months(mark: Mark, cell: Cell) -> float | None:
    if isinstance(cell, str) and re.fullmatch(r"[\d.,]+[ -]?[a-zA-Z]+", plain(cell)) and (months := months_in(cell)):
        return months
    return read_number(cell, mark, {}) or None


def _whole(number: float | None, cell: Cell, *, least: int) -> int | None:
    if number is not None and not (number.is_integer() and least <= number < 2**31):
        raise ValueError(f"{shown(cell)} is not a whole number of at least {least}")
    return None if number is None else int(number)
