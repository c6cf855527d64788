"""Text, yes or no, tiers and links, as people type them. Each reader raises ValueError with the reason."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TypeGuard

from runfare.catalog.label_reading import folded
from runfare.catalog.links import web_url
from runfare.catalog.offer import HOURS_PER_MONTH, TIERS, Tier
from runfare.catalog.text import printable
from runfare.collector.files.grid import Cell

_NULLS = {"", "null", "nan", "\\n"}
_BLANKS = _NULLS | {"none", "nil", "n/a", "n.a.", "#n/a", "<na>", "nat", "unknown", "tbd", "?", "-", "--", "–", "—"}
_YES = {"true", "t", "yes", "y", "1", "on", "x", "available", "instock", "wahr", "ja", "vrai", "oui", "verdadero", "sí"}
_YES |= {"si", "sim", "vero", "waar", "limited", "low", "medium", "high", "✓", "✔", "✅", "☑"}
_NO = {"false", "f", "no", "n", "0", "off", "unavailable", "notavailable", "soldout", "outofstock", "nostock", "falsch"}
_NO |= {"nein", "faux", "non", "falso", "não", "nee", "onwaar", "waitlist", "notinstock", "✗", "✘", "❌", "☐"}
_TIER_WORDS: dict[Tier, str] = {
    "on-demand": "ondemand|od|payg|payasyougo|secure|hourly",
    "community": "community",
    "spot": "spot|pre?empt[ia]ble|interrupt[ia]ble",
    "reserved": "reserved?|reservation|committed(?:use)?|commit(?:ment)?|contract",
}
_TERM = re.compile(r"(\d+(?:[.,]\d+)?)[ -]?(y|mo?|w|d)(?:ears?|rs?|nths?|ths?|s|eeks?|ks?|ays?)?(?![a-z])")
_MONTHS_IN = {"y": 12, "m": 1, "w": 7 * 24 / HOURS_PER_MONTH, "d": 24 / HOURS_PER_MONTH}


def plain(cell: Cell) -> str:
    """One line of text, without the spaces and invisible characters that copying leaves."""
    text = str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
    if not (text.isascii() and text.isprintable()):
        unmarked = re.sub("\x1b\\[[0-9;]*m|[\xad\u200b\u200e\u200f\u2060\ufeff]", "", text)
        text = printable(unicodedata.normalize("NFC", unmarked))
    return " ".join(text.split())


def shown(cell: Cell) -> str:
    text = plain(cell)
    return repr(text if len(text) <= 40 else text[:39] + "…")


def is_blank(cell: Cell) -> bool:
    """Whether a cell that should hold a figure says that there is none."""
    return (text := plain(cell).lower()) in _BLANKS or text == "na"


def read_text(cell: Cell) -> str | None:
    text = plain(cell)
    return None if text.lower() in _BLANKS else text


def are_tidy(cells: Sequence[Cell]) -> TypeGuard[Sequence[str]]:
    """Whether `read_text` would give every cell back as it is."""
    try:
        text = f"|{'|'.join(cells)}|"  # type: ignore[arg-type]
    except TypeError:
        return False
    untidy = not (text.isascii() and text.isprintable()) or any(gap in text for gap in ("  ", " |", "| "))
    return not untidy and _BLANKS.isdisjoint(text[1:-1].lower().split("|"))


def read_provider(cell: Cell) -> str:
    if name := read_text(cell):
        return unicodedata.normalize("NFKC", name).lower().rstrip(".") or name
    raise ValueError("is empty")


def read_flag(cell: Cell) -> None:
    if plain(cell).lower() not in _NULLS:
        raise ValueError(f"is set: {shown(cell)}")


def read_boolean(cell: Cell) -> bool | None:
    if is_blank(cell):
        return None
    text = re.sub(r"[.,]0+$|\ufe0f", "", plain(cell))
    word = text if text.startswith("-") else folded(text) or text
    if word in _YES or word in _NO:
        return word in _YES
    raise ValueError(f"{shown(cell)} is neither true nor false")


def read_tier(cell: Cell) -> tuple[Tier, float | None]:
    """The tier, and the term in months where the same cell gives it, as in `reserved 1 year`."""
    text = (read_text(cell) or "on-demand").lower()
    name = folded(_TERM.sub("", text))
    for tier, words in _TIER_WORDS.items():
        if re.fullmatch(f"(?:{words})(?:cloud|instances?|vms?|pric(?:e|ing))?", name):
            return tier, months_in(text)
    raise ValueError(f"{shown(cell)} is not one of {', '.join(TIERS)}")


def months_in(text: str) -> float | None:
    term = _TERM.search(text.lower())
    return float(term[1].replace(",", ".")) * _MONTHS_IN[term[2][0]] if term else None


def read_url(cell: Cell) -> str | None:
    """Reports link to it, so anything but a web address is dropped. That is no reason to lose the price."""
    return web_url(plain(cell))
