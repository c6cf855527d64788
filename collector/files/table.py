"""Any table that a person may have saved, recognised by its content."""

import re
from collections.abc import Collection
from pathlib import Path

from runfare.catalog.errors import InputError
from runfare.collector.files.decoding import decode_text
from runfare.collector.files.delimited import read_delimited
from runfare.collector.files.grid import Grid, IsKnown
from runfare.collector.files.json_rows import is_json, read_json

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
    return read_json(text, is_known) if is_json(text) else read_delimited(text, is_known)


def _without_code_fence(text: str) -> str:
    """Text copied from a chat or a README. The lines stay, to keep their numbers."""
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text) if text.lstrip().startswith("```") else text
