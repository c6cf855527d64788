"""CSV and TSV, whichever separator they use."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from runfare.catalog.collection import Rejection
from runfare.catalog.errors import InputError
from runfare.collector.files.grid import MAX_ROWS_ABOVE_HEADER, Grid, IsKnown, find_header, grid_under_header

_DELIMITERS = ",;\t|"
_ONE_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"\n?')


def read_delimited(text: str, is_known: IsKnown) -> Grid:
    lines = _unwrapped(io.StringIO(text.replace("\x00", "")).readlines())
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[\s,;]*', lines[0], re.IGNORECASE)) and declared[1] != '"':
        delimiter, lines[0] = declared[1], "\n"
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _header_score(lines, delimiter, is_known))
    rows, numbers = _records(lines, delimiter)
    grid = grid_under_header(rows, numbers, is_known, "line", delimiter)
    if grid.rows and grid.numbers[-1] == len(lines) and _is_cut_short(rows, lines):
        grid.broken.append(Rejection(grid.place(-1), "the file ends in the middle of this row"))
        grid.rows, grid.numbers = grid.rows[:-1], grid.numbers[:-1]
    return grid


def _unwrapped(lines: list[str]) -> list[str]:
    """A spreadsheet that took each line for one cell saves it in quotes."""
    if not all(_ONE_QUOTED_CELL.fullmatch(line) or line.isspace() for line in lines):
        return lines
    return [line.strip()[1:-1].replace('""', '"') + "\n" for line in lines]


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _header_score(lines: list[str], delimiter: str, is_known: IsKnown) -> tuple[int, int]:
    rows = [next(_reader([line[:20_000]], delimiter)) for line in lines[:MAX_ROWS_ABOVE_HEADER]]
    return find_header(rows, is_known)[0]


def _records(lines: list[str], delimiter: str) -> tuple[list[list[str]], Sequence[int]]:
    """Each record, and the line on which it begins."""
    try:
        rows = list(_reader(lines, delimiter, strict=True))
        if len(rows) == len(lines):
            return rows, range(1, len(rows) + 1)
    except csv.Error:
        pass  # read again with care, to forgive the fault or name its line
    rows, numbers, start = [], [], 0
    while start < len(lines):
        row, length = _next_record(lines, start, delimiter)
        rows.append(row)
        numbers.append(start + 1)
        start += length
    return rows, numbers


def _next_record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Forgives text after a closing quote, but not a stray quote that would swallow the lines below it."""
    try:
        row = next(_reader((lines[index] for index in range(start, len(lines))), delimiter))
        length = 1 + sum(cell.count("\n") for cell in row)
        if length > 1:
            next(_reader(lines[start : start + length], delimiter, strict=True))
    except csv.Error:
        raise InputError(f"line {start + 1} opens a quote that is not closed, or has a cell far too long") from None
    return row, length


def _is_cut_short(rows: list[list[str]], lines: list[str]) -> bool:
    """People leave out empty cells at the end of a row, but so does a copy that stopped halfway."""
    return not lines[-1].endswith("\n") and len(rows[-1]) < len(rows[-2])
