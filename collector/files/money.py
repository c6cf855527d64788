"""Prices with their currency signs and units. Each reader raises ValueError with the reason."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from runfare.collector.files.cells import is_blank, plain, shown
from runfare.collector.files.grid import Cell, Priced
from runfare.collector.files.numbers import Mark, figure_value, reads_either_way, split_figure

# Each sign, and the currencies that it may stand for. Only "$" has a default.
SIGNS: dict[str, tuple[str, ...]] = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN"),
    "¥": ("JPY", "CNY"),
    "KR": ("SEK", "NOK", "DKK", "ISK"),
    **dict.fromkeys(("US$", "$US", "DOLLAR", "DOLLARS", "USDOLLAR", "USDOLLARS"), ("USD",)),
    **dict.fromkeys(("€", "EURO", "EUROS"), ("EUR",)),
    **dict.fromkeys(("C$", "CA$"), ("CAD",)),
    **dict.fromkeys(("A$", "AU$"), ("AUD",)),
    **dict.fromkeys(("RMB", "CN¥", "元"), ("CNY",)),
    **dict.fromkeys(("JP¥", "円"), ("JPY",)),
    **{"£": ("GBP",), "₹": ("INR",), "₩": ("KRW",), "₪": ("ILS",), "₺": ("TRY",), "₽": ("RUB",), "ZŁ": ("PLN",)},
    **{"KČ": ("CZK",), "R$": ("BRL",), "S$": ("SGD",), "HK$": ("HKD",), "NZ$": ("NZD",), "NT$": ("TWD",)},
}
CURRENCIES = frozenset({"CHF", "AED", "SAR", "ZAR", "HUF", "RON"}.union(*SIGNS.values()))

_HOURLY = frozenset({"PER", "A", "AN", "H", "HR", "HRS", "HOUR", "HOURS", "HOURLY", "GPU", "INSTANCE", "NODE"})
_GB_MONTHLY = frozenset({"PER", "A", "GB", "GIB", "MO", "MONTH", "MONTHLY"})
_PLAIN = re.compile(r"\d{1,9}(?:\.\d+)?", re.ASCII)


class Price(Struct, frozen=True, gc=False):
    amount: float
    signs: tuple[str, ...] = ()  # of its currency, in upper case
    per: Literal["gpu", "instance"] | None = None  # where the cell says
    read_as_thousands: bool = False  # 1,234 in a file whose decimal mark is the point


def read_hourly_price(mark: Mark, cell: Cell) -> Price | None:
    if isinstance(cell, str) and mark in (".", None) and _PLAIN.fullmatch(cell):
        return Price(float(cell))
    return _read_price(cell, mark, _HOURLY, "an hour")


def read_disk_price(mark: Mark, cell: Cell) -> Price | None:
    return None if plain(cell).lower() in ("free", "included") else _read_price(cell, mark, _GB_MONTHLY, "a GB-month")


def read_currency(cell: Cell) -> str | None:
    if is_blank(cell):
        return None
    if signs := _signs(plain(cell).upper()):
        return max(signs, key=len)
    raise ValueError(f"{shown(cell)} is not a currency code such as EUR")


def usd_rate(signs: tuple[str, ...], usd_rates: Mapping[str, float]) -> float:
    """Dollars for one unit of the currency that all of the signs stand for."""
    codes = SIGNS.get(signs[0], signs[:1]) if signs else ("USD",)
    for sign in signs[1:]:
        codes = tuple(code for code in codes if code in SIGNS.get(sign, (sign,)))
    if not codes:
        raise ValueError(f"the currency is given as both {' and '.join(dict.fromkeys(signs))}")
    if "USD" in codes:
        return 1.0
    if len(codes) > 1:
        raise ValueError(f"{signs[0]} is ambiguous: give {' or '.join(codes)} in a currency column")
    rate = next((rate for code, rate in usd_rates.items() if code.upper() == codes[0]), None)
    if rate is None:
        raise ValueError(f"the price is in {codes[0]}, which has no rate in [usd_rates]")
    return rate


def _read_price(cell: Cell, mark: Mark, unit: frozenset[str], period: str) -> Price | None:
    if isinstance(cell, Priced):
        return Price(cell.amount, (cell.sign.upper(),))
    if isinstance(cell, int | float):
        return Price(float(cell))
    if is_blank(cell):
        return None
    before, figure, after = split_figure(cell)
    words = re.findall(r"[^\s/()-]+", f"{before} {after}")
    signs = _signs(" ".join(word for word in words if word.upper().rstrip(".") not in unit))
    if signs is None or before.startswith("(") or after.startswith("-"):  # accountants write negatives so
        raise ValueError(f"{shown(cell)} is not a price for {period}")
    amount = figure_value(figure, mark) * (-1 if "-" in before else 1)
    return Price(amount, signs, _per(after.lower()), amount >= 1000 and reads_either_way(figure))


def _per(unit: str) -> Literal["gpu", "instance"] | None:
    return "instance" if "instance" in unit or "node" in unit else "gpu" if "gpu" in unit else None


def _signs(text: str) -> tuple[str, ...] | None:
    """None when the text holds anything but currency signs and codes."""
    upper = text.upper()
    if (whole := upper.replace(" ", "").replace(".", "")) in SIGNS:
        return (whole,)
    signs = tuple(re.findall(r"[A-Z]{3,}|[^\s()]+", upper))
    codes = CURRENCIES.union(re.findall(r"\b[A-Z]{3}\b", text))  # one that is not listed needs capitals
    return signs if all(sign in SIGNS or sign in codes for sign in signs) else None
