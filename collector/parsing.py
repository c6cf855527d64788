"""Helpers for source parsers: strict value readers and per-row error handling."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.offer import Offer
from runfare.collector.source import SourceError

_NUMERAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DOLLARS = re.compile(r"\$ ?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?![.,]?\d)", re.ASCII)
_OTHER_MONEY = re.compile(r"[-−]\$|\b(?!US)[A-Z]{1,2}\$")
_OTHER_PERIOD = re.compile(
    r"(?:/|\bper\b|\ba\b) ?(?:\d+ )?(?:s\b|sec|min|day|week|wk|mo|year|yr)|monthly|yearly", re.IGNORECASE
)


@contextmanager
def row(listing: Listing, name: object) -> Iterator[None]:
    """Build one row's offers in the block. An error there rejects only that row, with its reason.

    SourceError passes through, since it is about the whole reply.
    """
    before = len(listing.offers)
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        del listing.offers[before:]
        listing.rejected.append(Rejection(name if isinstance(name, str) else reprlib.repr(name), _describe(error)))


def read_rows(rows: object, what: str, name_key: str, read: Callable[[Any], Iterable[Offer]]) -> Listing:
    """The offers that `read` gives for each of a reply's rows. A row that fails is rejected under its `name_key`."""
    listing = Listing()
    for entry in records(rows, what):
        with row(listing, dig(entry, name_key) or entry):
            listing.offers.extend(read(entry))
    return listing


@contextmanager
def guarded() -> Iterator[None]:
    """Convert any exception in the block to a SourceError."""
    try:
        yield
    except SourceError:
        raise
    except ExceptionGroup as group:
        with guarded():
            raise group.exceptions[0] from None
    except Exception as error:
        raise SourceError(f"the reply is not as expected: {_describe(error)}") from error


def dig(value: object, *keys: str) -> Any:
    """The value under nested keys, or None where one is missing or its parent is no object."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def number(value: object, what: str) -> float:
    """A finite number, which may be written as a string. True, null and NaN are not numbers."""
    if _is_missing(value):
        raise ValueError(f"{what} is missing")
    is_numeral = isinstance(value, str) and len(value) < 100 and _NUMERAL.fullmatch(value.strip())
    if isinstance(value, int | float | str) and (is_numeral or type(value) in (int, float)):
        figure = math.inf if isinstance(value, int) and value.bit_length() > 1000 else float(value)
        if math.isfinite(figure):
            return figure
    raise ValueError(f"{what} is not a number: {reprlib.repr(value)}")


def optional_number(value: object, what: str) -> float | None:
    return None if _is_missing(value) else number(value, what)


def whole(value: object, what: str) -> int:
    figure = number(value, what)
    if not figure.is_integer():
        raise ValueError(f"{what} is not a whole number: {figure}")
    return int(figure)


def text(value: object, what: str) -> str:
    """A string that is not blank, on one line."""
    if _is_missing(value):
        raise ValueError(f"{what} is missing")
    if not isinstance(value, str):
        raise ValueError(f"{what} is not text: {reprlib.repr(value)}")
    return " ".join(value.split())


def flag(value: object, what: str) -> bool | None:
    """True, false, or None where the reply does not say."""
    if _is_missing(value):
        return None
    if (word := str(value).lower()) not in ("true", "false", "1", "0"):
        raise ValueError(f"{what} is neither true nor false: {reprlib.repr(value)}")
    return word in ("true", "1")


def records(value: object, what: str) -> list[Any]:
    """The list of a reply's rows. Raises SourceError if it is missing."""
    if not isinstance(value, list):
        raise SourceError(f"the reply has no list of {what}")
    return value


def dollars(cell: str) -> float:
    """The one hourly amount in a page's text, such as `$1,234.50 / hr`. With two, either could be the wrong one."""
    amounts = set(_DOLLARS.findall(cell))
    if len(amounts) != 1 or _OTHER_MONEY.search(cell):
        raise ValueError(f"the price is not one amount in dollars: {reprlib.repr(cell)}")
    if _OTHER_PERIOD.search(cell):
        raise ValueError(f"the price is not for one hour: {reprlib.repr(cell)}")
    return float(amounts.pop().replace(",", ""))


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _describe(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
