"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache

from runfare.util.text import printable

# Spreadsheets skip leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# Where the list separator is a semicolon, a spreadsheet starts a new cell in the middle of ours.
_FORMULA_AFTER_SEPARATOR = re.compile(r'([;\t\r\n][ "]*)(?=[=+\-@])')


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_safe, headers))
    safe = cache(_safe)  # text repeats a lot in a long table
    writer.writerows([safe(value) if isinstance(value, str) else _cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, int | float) else _safe(str(value))


def _safe(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # csv leaves a bare CR unquoted
    if not text.isprintable():  # a terminal would act on an escape character
        text = re.sub(r"[^\t\n]+", lambda line: printable(line[0]), text)
    if _NUMBER.fullmatch(text):
        return text
    text = _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)
    return f"'{text}" if _FORMULA.match(text) else text
