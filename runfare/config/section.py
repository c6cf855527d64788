"""One table of the config: its keys checked, `${NAME}` filled in, and errors that say where."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from runfare.catalog.errors import InputError
from runfare.catalog.text import did_you_mean
from runfare.config.values import Reader, letters

Keys = Mapping[str, Reader[Any]]

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class UnsetVariable(InputError):
    pass


class Misplaced(InputError):
    """An error that already names its key."""


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except Misplaced:
        raise
    except InputError as error:
        raise Misplaced(f"{where}: {error}") from None


def table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError("expected a table")
    return value


def canonical(where: str, raw: object, keys: Keys) -> dict[str, Any]:
    """The table under its keys' proper spellings, with the values untouched."""
    by_letters = {letters(key): key for key in keys}
    found: dict[str, Any] = {}
    with at(where or "top level"):
        for written, value in table(raw).items():
            key = by_letters.get(letters(written))
            if key is None:
                raise InputError(f"unknown key {written!r}{did_you_mean(written, keys)}")
            if key in found:
                raise InputError(f"{key} is given twice")
            found[key] = value
    return found


def read_section(where: str, raw: object, keys: Keys, unset: list[str] | None = None) -> dict[str, Any]:
    """Each value through its reader. Given `unset`, a key whose variable is unset is noted there and left out."""
    found = {}
    for key, value in canonical(where, raw, keys).items():
        place = f"{where}.{key}" if where else key
        with at(place):
            try:
                found[key] = keys[key](_with_variables(value))
            except UnsetVariable as error:
                if unset is None:
                    raise
                unset.append(f"{place}: {error}")
    return found


def _with_variables(value: object) -> object:
    """Tables are left for their own sections, so that an unset variable costs only the one that holds it."""
    if isinstance(value, list):
        return [_with_variables(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    value = os.environ.get(match[1], "")
    if not value.strip():
        raise UnsetVariable(f"the environment variable {match[1]} is not set")
    return value
