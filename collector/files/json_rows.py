"""JSON and JSON Lines as a table."""

import json
import math
import re

from runfare.catalog.collection import Rejection
from runfare.catalog.errors import InputError
from runfare.collector.files.grid import Cell, Grid, IsKnown, grid_under_header, header_name

_LIST_KEYS = ("offers", "prices", "rows", "data")
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def is_json(text: str) -> bool:
    return re.match(r"(?:\s++|(?://|#).*+|/\*(?s:.*?)\*/)*+(?:\{|\[\s*[\[{\]])", text) is not None


def read_json(text: str, is_known: IsKnown) -> Grid:
    try:
        document = _loads(text)
    except json.JSONDecodeError:
        text = _without_comments_and_trailing_commas(text)
        try:
            document = _loads(text)
        except json.JSONDecodeError as error:
            return _read_lines(text, error)
    items = _items(document)
    if items and all(isinstance(item, list) for item in items):
        rows = [[_cell(value) for value in item] for item in items if isinstance(item, list)]
        return grid_under_header(rows, range(1, len(rows) + 1), is_known, "item")
    return _grid(dict(enumerate(items, 1)), "item")


def _without_comments_and_trailing_commas(text: str) -> str:
    """People add both when they edit JSON. Strings and line numbers stay as they are."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return _TRAILING_COMMA.sub(lambda found: found[1] or "", text)


def _loads(text: str) -> object:
    try:
        return json.loads(text, strict=False, parse_int=_whole_number, object_pairs_hook=_record)
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None


def _whole_number(digits: str) -> int | str:
    return int(digits) if len(digits) < 30 else digits


def _record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record: dict[str, object] = {}
    for key, value in pairs:
        kept = record.setdefault(header_name(key), value)
        if kept is not value and kept != value:
            record[header_name(key)] = f"{kept} or {value}"  # no column reads this as either value
    return record


def _read_lines(text: str, error: json.JSONDecodeError) -> Grid:
    lines = {number: line.strip(" \t,") for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    items = {number: _object_or_none(line) for number, line in lines.items()}
    if not text.lstrip().startswith("{") or 2 * sum(item is not None for item in items.values()) < len(items):
        raise InputError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}")
    return _grid(items, "line")


def _object_or_none(line: str) -> object:
    try:
        return _loads(line) if line.startswith("{") else None
    except json.JSONDecodeError:
        return None


def _items(document: object) -> list[object]:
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


def _grid(items: dict[int, object], unit: str) -> Grid:
    records = {number: item for number, item in items.items() if isinstance(item, dict)}
    headers = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(headers) > 1000:
        raise InputError("its objects have over 1,000 different keys, so they are not the rows of one table")
    return Grid(
        headers=headers,
        rows=[[_cell(record.get(header)) for header in headers] for record in records.values()],
        numbers=list(records),
        unit=unit,
        broken=[
            Rejection(f"{unit} {number}", "it is not a valid JSON object") for number in items if number not in records
        ],
    )


def _cell(value: object) -> Cell:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
