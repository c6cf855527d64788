"""An xlsx workbook as a table."""

import io
import re
import warnings
import zipfile
from datetime import date
from functools import lru_cache

from openpyxl import load_workbook
from openpyxl.worksheet.worksheet import Worksheet

from runfare.collector.files.grid import Cell, Grid, IsKnown, Priced, find_header, grid_under_header
from runfare.util.errors import InputError

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_COLUMNS = 200
MAX_CELLS = 5_000_000


def read_workbook(data: bytes, is_known: IsKnown) -> Grid:
    """Reads the visible sheet that has the known columns. A formula gives the value that was saved with it."""
    sheets = {sheet.title: _rows(sheet) for sheet in _visible_sheets(data)}
    scores = {title: find_header(rows, is_known)[0] for title, rows in sheets.items()}
    tables = [title for title, (known, _) in scores.items() if known >= 3]
    if len(tables) > 1:
        raise InputError(f"the sheets {' and '.join(map(repr, tables))} each hold a table; hide all but one")
    rows = sheets[max(scores, key=scores.__getitem__)] if sheets else []
    return grid_under_header(rows, range(1, len(rows) + 1), is_known, "row")


def _visible_sheets(data: bytes) -> list[Worksheet]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MB")
            warnings.simplefilter("ignore")  # about styles and validation rules, which do not matter here
            book = load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"it is not a readable xlsx workbook ({error}); save it as xlsx or CSV") from error
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _rows(sheet: Worksheet) -> list[list[Cell]]:
    width = min(sheet.max_column, MAX_COLUMNS)
    if width * sheet.max_row > MAX_CELLS:
        raise InputError(f"the sheet {sheet.title!r} spans over {MAX_CELLS:,} cells; save it as CSV")
    rows = [[_cell(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows(max_col=width)]
    for merged in sheet.merged_cells.ranges:
        if merged.min_col <= width:  # a cell merged downwards holds for each of its rows
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _cell(value: object, number_format: str) -> Cell:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        sign = _currency_sign(number_format)
        return Priced(value, sign) if sign else value
    if isinstance(value, date):
        return value.isoformat()
    return "" if value is None else str(value)


@lru_cache(maxsize=256)
def _currency_sign(number_format: str) -> str | None:
    """A cell that shows as €2.49 holds only 2.49."""
    positive = number_format.split(";")[0]
    if tagged := re.search(r"\[\$([^\]-]+)", positive):
        return tagged[1].strip()
    shown = re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", positive)
    sign = re.search(r"[A-Z]{0,2}\$|[£¥\u20a0-\u20c0]|zł|Kč|\bkr\b|\b(?!GPU|GIB)[A-Z]{3}\b", shown)
    return sign[0] if sign else None
