"""Rows from JSONL, JSON, CSV and Parquet files: all of a small file, and evenly spread blocks of a large one."""

import codecs
import csv
import glob
import io
import json
import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from runfare.trainers.files import MB
from runfare.util.encoding import decode_text
from runfare.util.errors import InputError

Row = dict[str, Any]
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
ROW_LIMIT_MB = 16

_HEAD = 64 * 1024
_BLOCK = 16 * 1024
_COUNT_LINES_UP_TO = 1024 * MB
_SCAN_PARQUET_UP_TO = 512 * MB  # uncompressed
_MOST_ROW_GROUPS = 48
_MOST_ROW_GROUP_BYTES = 3000 * MB  # some writers make a group one page, which must be read whole
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_TOO_LONG = f"a row is larger than {ROW_LIMIT_MB} MB, the limit"
_DECODER = json.JSONDecoder(strict=False)


@dataclass
class Sample:
    rows: Iterator[Row]
    total: float | None = None  # rows in the file, known once `rows` is used up; None if those were all


def sample_file(path: Path, budget: int) -> Sample:
    """About `budget` bytes of rows. The format is told from the content."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if is_parquet(path):
        return _parquet(path, budget)
    if head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"ARROW", b"\xff\xff\xff\xff")):
        raise InputError("it is compressed or binary; a data set is JSONL, JSON, CSV or Parquet")
    if head.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer, not the data; run `git lfs pull`")
    if size <= budget:
        return Sample(_all_rows(decode_text(path.read_bytes())) if size else iter(()))
    if b"\0" in head:
        raise InputError("it is not UTF-8, as a large data set must be")
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    blocks = _json_lines if start.startswith(b"{") else _json_array if start.startswith(b"[") else _csv_lines
    sample = Sample(iter(()))

    def rows() -> Iterator[Row]:
        count = length = 0
        with path.open("rb") as file:
            in_block = blocks(file)
            for offset in _offsets(size, budget):
                for row, row_bytes in in_block(offset):
                    count, length = count + (row is not None), length + row_bytes
                    yield from [] if row is None else [row]
            if not count:
                raise InputError("no rows were found in it; convert it to JSONL or Parquet")
            sample.total = size * count / length
            if blocks is _json_lines and size <= _COUNT_LINES_UP_TO:
                sample.total = _count_rows(file)

    sample.rows = rows()
    return sample


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def first_row(path: Path) -> Row | None:
    """None if the file does not start like a data set."""
    with suppress(InputError):
        with path.open("rb") as file:
            head = file.read(2 * MB)
        return next(_all_rows(decode_text(head if len(head) < 2 * MB else head.rpartition(b"\n")[0] or head)), None)
    return None


def _offsets(size: int, budget: int) -> Iterator[int]:
    """One block at a random place in each equal part, since files are often sorted or joined."""
    parts, chance = max(budget // _BLOCK, 1), random.Random(size)
    for part in range(parts):
        yield int(size * part / parts + chance.random() * max(size / parts - _BLOCK, 0))


def _all_rows(text: str) -> Iterator[Row]:
    start = _skip(text, 0)
    if text[start : start + 1] not in ("{", "["):
        reader = csv.reader(io.StringIO(text), delimiter=_delimiter(text))
        csv.field_size_limit(ROW_LIMIT_MB * MB)
        try:
            filled = (cells for cells in reader if any(map(str.strip, cells)))
            header = _header(next(filled, []))
            for cells in filled:
                if any(cells[len(header) :]):
                    raise InputError(
                        f"line {reader.line_num} has {len(cells)} cells, but the first, which must name the columns, "
                        f"has {len(header)}"
                    )
                yield dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} is not valid CSV: {error}") from None
        return
    in_array = text[start] == "[" and not re.match(r"\[[^\n]*\]\s*\n\s*\[", text[start : start + _HEAD])
    position = _skip(text, start + in_array)
    alone = not in_array
    while position < len(text) and not (in_array and text[position] == "]"):
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, position) + 1
            raise InputError(f"the row at line {line} is not valid JSON: {getattr(error, 'msg', error)}") from None
        position = _skip(text, position)
        wrapped = _wrapped_rows(value) if alone and position == len(text) else None
        yield from map(_as_row, wrapped or [value])
        alone = False
    if in_array and position >= len(text):
        raise InputError("it ends before its list of rows does")


def _header(names: list[str]) -> list[str]:
    """A title above the columns would hide some of them. One may lack a name, as a data frame's index does."""
    is_prose = len(names) == 1 and not re.fullmatch(r"[\w .-]{1,40}", names[0])
    if is_prose or len(set(names)) < len(names):
        raise InputError("its first line is neither JSON nor a different name for each column of a CSV file")
    return names


def _wrapped_rows(value: object) -> list[Any] | None:
    """As in {"data": [...]}."""
    lists = (
        (value.get(key) for key in ("train", "data", "rows", "instances", "examples"))
        if isinstance(value, dict)
        else ()
    )
    return next((each for each in lists if isinstance(each, list)), None)


def _as_row(value: object) -> Row:
    return value if isinstance(value, dict) else {"messages": value} if isinstance(value, list) else {"text": value}


def _skip(text: str, position: int) -> int:
    match = _BETWEEN_ROWS.match(text, position)
    return match.end() if match else position


def _delimiter(text: str) -> str:
    return max(",\t;", key=text[:_HEAD].lstrip().partition("\n")[0].count)


# Each of the next three gives the rows that start in a block, with their sizes. The row that a block starts
# inside is left out, since long rows are hit more often than short ones.
InBlock = Callable[[int], Iterator[tuple[Row | None, int]]]


def _json_lines(file: BinaryIO) -> InBlock:
    def line() -> bytes:
        if len(data := file.readline(ROW_LIMIT_MB * MB + 1)) > ROW_LIMIT_MB * MB:
            raise InputError(_TOO_LONG)
        return data

    def in_block(offset: int) -> Iterator[tuple[Row | None, int]]:
        file.seek(max(offset - 1, 0))
        if offset:
            line()
        while (start := file.tell()) < offset + _BLOCK and (data := line()):
            try:
                text = data.decode("utf-8-sig", "replace").strip()
                yield _as_row(_DECODER.decode(text)) if text else None, len(data)
            except (ValueError, RecursionError):
                raise InputError(f"the line at byte {start:,} is not JSON; a large file needs a row a line") from None

    return in_block


def _count_rows(file: BinaryIO) -> int:
    file.seek(0)
    return sum(1 for line in iter(lambda: file.readline(ROW_LIMIT_MB * MB), b"") if not line.isspace())


def _windows(file: BinaryIO, offset: int) -> Iterator[tuple[str, bool]]:
    """Ever more text from an offset, and whether it reaches the end. As Latin-1, so that a character is a byte."""
    for length in (4 * _BLOCK, MB, ROW_LIMIT_MB * MB):
        file.seek(offset)
        data = file.read(length)
        yield data.decode("latin-1"), len(data) < length
    raise InputError(f"near byte {offset:,} it is malformed, or {_TOO_LONG}")


def _utf8(text: str) -> str:
    return text.encode("latin-1").decode("utf-8-sig", "replace")


def _json_array(file: BinaryIO) -> InBlock:
    """A row is told from the tables inside it by a key of the first row."""
    first = re.search(r'\[\s*\{\s*("[^"\\]*")\s*:', next(_windows(file, 0))[0])
    if first is None:
        raise InputError("a large JSON file must be a list of objects; convert it to JSONL")
    opening = re.compile(rf"\{{\s*{re.escape(first[1])}\s*:")

    def in_block(offset: int) -> Iterator[tuple[Row | None, int]]:
        for text, _ in _windows(file, offset):
            found: list[tuple[Row | None, int]] = []
            position = match.start() if (match := opening.search(text)) else _BLOCK
            try:
                while position < _BLOCK and text[position : position + 1] == "{":
                    end = _DECODER.raw_decode(text, position)[1]
                    found.append((_DECODER.decode(_utf8(text[position:end])), _skip(text, end) - position))
                    position = _skip(text, end)
            except (ValueError, RecursionError):
                continue
            return iter(found)
        return iter(())

    return in_block


def _csv_lines(file: BinaryIO) -> InBlock:
    """A cell may hold line breaks, so a row starts at the first line from which the rest parses."""
    csv.field_size_limit(ROW_LIMIT_MB * MB)
    head = _utf8(next(_windows(file, 0))[0])
    delimiter = _delimiter(head)
    header = _header(next(csv.reader(head.splitlines()[:1], delimiter=delimiter)))

    def parse(source: io.StringIO, start: int, whole: bool, length: int) -> list[tuple[Row | None, int]] | None:
        """None if this is no row's start. Rows past the block are read only to confirm it."""
        source.seek(start)
        found: list[tuple[Row | None, int]] = []
        try:
            for cells in csv.reader(iter(source.readline, ""), delimiter=delimiter, strict=True):
                if source.tell() == length and not whole:
                    raise EOFError
                if cells and len(cells) != len(header):
                    return None
                if start >= _BLOCK:
                    break
                found.append((dict(zip(header, map(_utf8, cells), strict=False)) or None, source.tell() - start))
                start = source.tell()
        except csv.Error:
            if source.tell() == length and not whole:
                raise EOFError from None
            return None
        return found

    def in_block(offset: int) -> Iterator[tuple[Row | None, int]]:
        for text, whole in _windows(file, offset):
            source = io.StringIO(text, newline="")
            starts = (match.end() for match in re.finditer("\n", text[:_BLOCK]))
            try:
                return iter(next(filter(None, (parse(source, start, whole, len(text)) for start in starts)), []))
            except EOFError:
                continue
        return iter(())

    return in_block


def _parquet(path: Path, budget: int) -> Sample:
    import duckdb

    sample = Sample(iter(()))
    name = glob.escape(str(path.absolute()))
    options = {"memory_limit": "2GB", "threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}

    def rows() -> Iterator[Row]:
        try:
            with duckdb.connect(config=options) as db:  # type: ignore[arg-type]
                db.execute("SET enable_progress_bar = false")  # it would be printed among the results
                groups = db.execute(
                    "SELECT any_value(row_group_num_rows), sum(total_uncompressed_size) FROM parquet_metadata(?) "
                    "GROUP BY row_group_id ORDER BY row_group_id",
                    [name],
                ).fetchall()
                described = db.execute("DESCRIBE FROM read_parquet(?)", [name]).fetchall()
                columns = [column for column, kind, *_ in described if "BLOB" not in kind]
                listed = ", ".join('"{}"'.format(column.replace('"', '""')) for column in columns) or "NULL"
                source = "read_parquet(?, file_row_number = true)"
                for condition in _parquet_filters(groups, budget, sample):
                    found = db.execute(f"SELECT {listed} FROM {source} WHERE {condition}", [name])
                    while batch := found.fetchmany(256):
                        yield from (dict(zip(columns, values, strict=False)) for values in batch)
        except duckdb.Error as error:
            raise InputError(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None

    sample.rows = rows()
    return sample


def _parquet_filters(groups: list[tuple[int, int]], budget: int, sample: Sample) -> Iterator[str]:
    """Scattered rows where a scan is quick, and otherwise the first rows of row groups across the file."""
    count, size = sum(rows for rows, _ in groups), sum(size for _, size in groups)
    wanted = max(min(count * budget // max(size, 1), budget // 200), 1)  # a dictionary makes repeated text look small
    if count <= wanted:
        yield "true"
        return
    sample.total = count
    if size <= _SCAN_PARQUET_UP_TO or len(groups) == 1:
        yield f"file_row_number = 0 OR hash(file_row_number) % {-(-count // wanted)} = 0"
        return
    most = min(_MOST_ROW_GROUPS, budget // (16 * _BLOCK), _MOST_ROW_GROUP_BYTES * len(groups) // size)
    every = -(-len(groups) // max(most, 1))
    starts = [sum(rows for rows, _ in groups[:index]) for index in range(every // 2, len(groups), every)]
    for start, (rows, _) in zip(starts, islice(groups, every // 2, None, every), strict=True):
        taken = min(max(rows * every * wanted // count, 1), rows)
        yield f"file_row_number >= {start} AND file_row_number < {start + taken} LIMIT {taken}"
