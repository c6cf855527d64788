"""The raw table that every file format is read into, and header detection."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from runfare.catalog.collection import Rejection

MAX_ROWS_ABOVE_HEADER = 50
# Whether a normalised header is one that the caller looks for.
IsKnown = Callable[[str], bool]


class Priced(Struct, frozen=True):
    """A number that a spreadsheet shows with a currency sign."""

    amount: float
    sign: str

    def __str__(self) -> str:
        return f"{self.sign}{self.amount}"


# Numbers stay numbers where the format has them, so that no decimal mark is guessed. Empty is "".
Cell = str | int | float | Priced


class Grid(Struct, kw_only=True):
    """A header and the rows under it, each as wide as the header."""

    headers: list[str]  # normalised
    rows: list[Sequence[Cell]]
    numbers: Sequence[int]  # of each row, as the user's editor counts them
    unit: str = "row"
    broken: list[Rejection] = []
    delimiter: str | None = None

    def place(self, index: int) -> str:
        return f"{self.unit} {self.numbers[index]}"


@lru_cache(maxsize=1024)
def header_name(header: Cell) -> str:
    """`USD/GPU hour` and `usdPerGpuHour` are both `usd_per_gpu_hour`."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(header)))
    return "_".join(
        re.findall(
            r"\b(?:us|ca?|au?|nz|hk|nt|r|s)\$|[^\W_]+|[$¢£¥฿\u20a0-\u20c0]", text.casefold().replace("/", " per ")
        )
    )


def find_header(rows: Sequence[Sequence[Cell]], is_known: IsKnown) -> tuple[tuple[int, int], int]:
    """The score and index of the first row with the most known names, or else with the most names."""
    best, index = (0, 0), 0
    for position, row in enumerate(rows[:MAX_ROWS_ABOVE_HEADER]):
        names = {header_name(cell) for cell in row if isinstance(cell, str)}
        score = (sum(map(is_known, names)), sum(1 for name in names if name and not name[0].isdigit()))
        if score[0] > best[0] or (best[0] == 0 and score > best):
            best, index = score, position
    return best, index


def grid_under_header(
    rows: Sequence[Sequence[Cell]], numbers: Sequence[int], is_known: IsKnown, unit: str, delimiter: str | None = None
) -> Grid:
    """Leaves out titles, empty rows, rules and repeats of the header."""
    _, start = find_header(rows, is_known)
    header = rows[start] if rows else []
    headers = list(map(header_name, header))
    width = len(headers)
    named_width = max((position for position, name in enumerate(headers, 1) if name), default=0)
    rows, numbers = rows[start + 1 :], numbers[start + 1 :]
    if width == named_width and _are_all_data(rows, header):
        return Grid(headers=headers, rows=list(rows), numbers=numbers, unit=unit, delimiter=delimiter)
    kept: list[int] = []
    grid = Grid(headers=headers, rows=[], numbers=kept, unit=unit, delimiter=delimiter)
    for row, number in zip(rows, numbers, strict=True):
        if not len(row) == width == named_width:
            spills = len(row) > width or _is_filled(row[named_width:])
            if _is_filled(row[width:]) or (spills and delimiter == "," and _may_hold_split_decimal(row)):
                reason = f"it has more cells than the {named_width} headers; quote any cell that holds a separator"
                grid.broken.append(Rejection(f"{unit} {number}", reason))
                continue
            row = [*row[:width], *[""] * (width - len(row))]
        if row != header and _is_filled(row):
            grid.rows.append(row)
            kept.append(number)
    return grid


def _are_all_data(rows: Sequence[Sequence[Cell]], header: Sequence[Cell]) -> bool:
    """A fast check that lets a clean file skip the row-by-row pass."""
    if not header or set(map(len, rows)) != {len(header)}:
        return False
    first_cells = {row[0] for row in rows}
    return header[0] not in first_cells and all(_is_filled([cell]) for cell in first_cells)


def _may_hold_split_decimal(row: Sequence[Cell]) -> bool:
    """An unquoted 2,49 moves each later cell one column on, which an empty last cell would hide."""
    line = f",{','.join(map(str, row))},"
    return re.search(r",[^\w,]?\d+,\d+[^\w,]{0,2},", line) is not None and re.search(r"\d\.\d", line) is None


def _is_filled(row: Sequence[Cell]) -> bool:
    return any(not isinstance(cell, str) or cell.strip(" \t\n\xa0\u200b\u3000-:=`") for cell in row)
