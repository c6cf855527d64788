"""Reading a CSV, JSON, xlsx or Parquet file into a grid. The format is detected from the content."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from runfare.catalog.collection import Rejection
from runfare.collector.files.grid import (
    MAX_ROWS_ABOVE_HEADER,
    Cell,
    Grid,
    IsKnown,
    find_header,
    grid_under_header,
    header_name,
)
from runfare.util.encoding import decode_text
from runfare.util.errors import InputError

_DELIMITERS = ",;\t|"
_ONE_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"\n?')

_LIST_KEYS = ("offers", "prices", "rows", "data")
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")

MAX_FILE_BYTES = 512 * 2**20
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "it is an old .xls or a password-protected workbook; save it as plain xlsx or CSV",
    b"\x1f\x8b": "it is compressed; unpack it first",
    b"%PDF": "it is a PDF, not a table",
}


def read_records(path: Path, columns: Collection[str] = ()) -> list[dict[str, str]]:
    """Each row by its normalised headers. Naming the expected `columns` helps to tell the header from a title."""
    grid = read_grid(path, columns.__contains__)
    if grid.broken:
        raise InputError(f"{path}, {grid.broken[0].row}: {grid.broken[0].reason}")
    return [
        {name: str(cell).strip() for name, cell in zip(grid.headers, row, strict=True) if name} for row in grid.rows
    ]


def read_grid(path: Path, is_known: IsKnown) -> Grid:
    try:
        with path.open("rb") as file:
            return _parse(file.read(MAX_FILE_BYTES + 1), is_known)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse(data: bytes, is_known: IsKnown) -> Grid:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MB; split it")
    if data.startswith(b"PAR1"):
        from runfare.collector.files.parquet import read_parquet

        return read_parquet(data)
    if data.startswith(b"PK\x03\x04"):
        from runfare.collector.files.workbook import read_workbook

        return read_workbook(data, is_known)
    if cause := next((cause for magic, cause in _UNREADABLE.items() if data.startswith(magic)), None):
        raise InputError(cause)
    text = _without_code_fence(decode_text(data))
    if not text.strip():
        raise InputError("it is empty")
    return _read_json(text, is_known) if is_json(text) else _read_delimited(text, is_known)


def _without_code_fence(text: str) -> str:
    """Text copied from a chat or a README. The lines stay, to keep their numbers."""
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text) if text.lstrip().startswith("```") else text


def _read_delimited(text: str, is_known: IsKnown) -> Grid:
    lines = _unwrapped(io.StringIO(text.replace("\x00", "")).readlines())
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[\s,;]*', lines[0], re.IGNORECASE)) and declared[1] != '"':
        delimiter, lines[0] = declared[1], "\n"
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _header_score(lines, delimiter, is_known))
    rows, numbers = _csv_records(lines, delimiter)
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


def _csv_reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _header_score(lines: list[str], delimiter: str, is_known: IsKnown) -> tuple[int, int]:
    rows = [next(_csv_reader([line[:20_000]], delimiter)) for line in lines[:MAX_ROWS_ABOVE_HEADER]]
    return find_header(rows, is_known)[0]


def _csv_records(lines: list[str], delimiter: str) -> tuple[list[list[str]], Sequence[int]]:
    """Each record, and the line on which it begins."""
    try:
        rows = list(_csv_reader(lines, delimiter, strict=True))
        if len(rows) == len(lines):
            return rows, range(1, len(rows) + 1)
    except csv.Error:
        pass  # reread record by record, to tolerate the error or name its line
    rows, numbers, start = [], [], 0
    while start < len(lines):
        row, length = _next_csv_record(lines, start, delimiter)
        rows.append(row)
        numbers.append(start + 1)
        start += length
    return rows, numbers


def _next_csv_record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Accepts text after a closing quote, but not an unclosed quote that would absorb the lines below."""
    try:
        row = next(_csv_reader((lines[index] for index in range(start, len(lines))), delimiter))
        length = 1 + sum(cell.count("\n") for cell in row)
        if length > 1:
            next(_csv_reader(lines[start : start + length], delimiter, strict=True))
    except csv.Error:
        raise InputError(f"line {start + 1} opens a quote that is not closed, or has a cell far too long") from None
    return row, length


def _is_cut_short(rows: list[list[str]], lines: list[str]) -> bool:
    """A short last row counts as truncated only if it also lacks a line ending."""
    return not lines[-1].endswith("\n") and len(rows[-1]) < len(rows[-2])


def is_json(text: str) -> bool:
    return re.match(r"(?:\s++|(?://|#).*+|/\*(?s:.*?)\*/)*+(?:\{|\[\s*[\[{\]])", text) is not None


def _read_json(text: str, is_known: IsKnown) -> Grid:
    try:
        document = _load_json(text)
    except json.JSONDecodeError:
        text = _without_comments_and_trailing_commas(text)
        try:
            document = _load_json(text)
        except json.JSONDecodeError as error:
            return _read_json_lines(text, error)
    items = _json_items(document)
    if items and all(isinstance(item, list) for item in items):
        rows = [[_json_cell(value) for value in item] for item in items if isinstance(item, list)]
        return grid_under_header(rows, range(1, len(rows) + 1), is_known, "item")
    return _json_grid(dict(enumerate(items, 1)), "item")


def _without_comments_and_trailing_commas(text: str) -> str:
    """Hand-edited JSON often has both. Strings and line numbers are preserved."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return _TRAILING_COMMA.sub(lambda found: found[1] or "", text)


def _load_json(text: str) -> object:
    try:
        return json.loads(text, strict=False, parse_int=_whole_number, object_pairs_hook=_json_object)
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None


def _whole_number(digits: str) -> int | str:
    return int(digits) if len(digits) < 30 else digits


def _json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record: dict[str, object] = {}
    for key, value in pairs:
        kept = record.setdefault(header_name(key), value)
        if kept is not value and kept != value:
            record[header_name(key)] = f"{kept} or {value}"  # no column reads this as either value
    return record


def _read_json_lines(text: str, error: json.JSONDecodeError) -> Grid:
    lines = {number: line.strip(" \t,") for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    items = {number: _object_or_none(line) for number, line in lines.items()}
    if not text.lstrip().startswith("{") or 2 * sum(item is not None for item in items.values()) < len(items):
        raise InputError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}")
    return _json_grid(items, "line")


def _object_or_none(line: str) -> object:
    try:
        return _load_json(line) if line.startswith("{") else None
    except json.JSONDecodeError:
        return None


def _json_items(document: object) -> list[object]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if transposed := _from_columns(document):
        return transposed
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [key for key in _LIST_KEYS if key in lists][:1]
    tables = tables or [key for key, items in lists.items() if items and isinstance(items[0], dict)]
    if len(tables) > 1:
        raise InputError(f'it holds several lists ({", ".join(tables)}); name the one to read "offers"')
    if not tables:
        return [document]
    # A currency or a time beside the list applies to all of it.
    shared = {key: document[key] for key in ("provider", "currency", "observed_at") if key in document}
    return [shared | item if isinstance(item, dict) else item for item in lists[tables[0]]]


def _from_columns(document: dict[str, object]) -> list[object]:
    """The layouts that pandas writes: `{"gpu": {"0": ...}}` or `{"gpu": [...]}`, and `columns` beside `data`."""
    if isinstance(names := document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        return [names, *rows] if all(isinstance(row, list) for row in rows) else []
    columns = [dict(enumerate(cells)) if isinstance(cells, list) else cells for cells in document.values()]
    tables = [column for column in columns if isinstance(column, dict)]
    if len(tables) < max(len(columns), 3) or any(table.keys() != tables[0].keys() for table in tables):
        return []
    if any(isinstance(cell, dict) for table in tables for cell in table.values()):
        return []
    return [list(document), *([table[key] for table in tables] for key in tables[0])]


def _json_grid(items: dict[int, object], unit: str) -> Grid:
    records = {number: item for number, item in items.items() if isinstance(item, dict)}
    headers = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(headers) > 1000:
        raise InputError("its objects have over 1,000 different keys, so they are not the rows of one table")
    return Grid(
        headers=headers,
        rows=[[_json_cell(record.get(header)) for header in headers] for record in records.values()],
        numbers=list(records),
        unit=unit,
        broken=[
            Rejection(f"{unit} {number}", "it is not a valid JSON object") for number in items if number not in records
        ],
    )


def _json_cell(value: object) -> Cell:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
