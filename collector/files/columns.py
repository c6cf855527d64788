"""Mapping a table's headers to price-file columns, and reading those columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import TypeVar, cast

from msgspec import Struct

from runfare.collector.files.cells import are_clean, read_text
from runfare.collector.files.grid import Cell, Grid
from runfare.collector.files.numbers import CURRENCIES, SIGNS
from runfare.util.errors import InputError

PER_GPU, PER_INSTANCE, DISK = "usd_per_gpu_hour", "usd_per_hour", "disk_usd_per_gb_month"
# Each column, and other names that can mean nothing else. Those count only where the proper name is absent.
COLUMNS: dict[str, tuple[str, ...]] = {
    "provider": ("cloud", "cloud_provider", "provider_name"),
    "gpu": ("gpu_model", "gpu_type", "gpu_name", "accelerator"),
    PER_GPU: (),
    PER_INSTANCE: (),
    "currency": ("currency_code", "ccy"),
    "gpu_count": (
        "gpus",
        "num_gpus",
        "number_of_gpus",
        "no_of_gpus",
        "gpu_qty",
        "gpu_quantity",
        "gpus_per_node",
        "gpus_per_instance",
    ),
    "max_nodes": (),
    "min_nodes": (),
    "tier": ("pricing_tier",),
    "term_months": ("term_in_months",),
    "region": (),
    "available": ("in_stock", "is_available", "availability"),
    "vram_gb": ("vram", "gpu_memory_gb"),
    "sku": (),
    "source_label": (),
    "flag": (),
    DISK: (),
    "included_disk_gb": (),
    "billing_seconds": (),
    "minimum_seconds": (),
    "url": (),
    "observed_at": ("observed_at_utc",),
}
_PROPER = {name.replace("_", ""): name for name in COLUMNS}
_OTHER = {other.replace("_", ""): name for name, others in COLUMNS.items() for other in others}
_HOUR_WORDS = {"hour", "hr", "h", "hourly"}
_PRICE_WORDS = {"price", "cost", "rate", "per", "in", "gpu", "instance", "node"}

Value = TypeVar("Value")
MAX_CELL_LENGTH = 2000


class Columns(Struct):
    cells: dict[str, Sequence[Cell]]  # by proper name; only those that the file has
    currencies: dict[str, str]  # of a price column whose header names one other than dollars
    vague_price: str | None = None  # a header such as "price per hour", which lists of GPUs use for one GPU as well


def is_price_column(header: str) -> bool:
    return _meaning(header) is not None


def price_columns(grid: Grid) -> Columns:
    """Raises InputError when a required column is missing, or two different ones claim the same name."""
    by_position = list(zip(*grid.rows, strict=True)) or [()] * len(grid.headers)
    claims: dict[str, list[int]] = {}
    for position, header in enumerate(grid.headers):
        if name := _meaning(header):
            claims.setdefault(name, []).append(position)
    _require(claims, grid.headers)
    if proper := {_PROPER.get(header.replace("_", "")) for header in grid.headers} & {PER_GPU, PER_INSTANCE}:
        for name in {PER_GPU, PER_INSTANCE} - proper:  # a "cost per hour" beside it may be the cost of anything
            claims.pop(name, None)
    columns = Columns({}, {})
    for name, positions in claims.items():
        first, *rest = [at for at in positions if grid.headers[at].replace("_", "") in _PROPER] or positions
        if clash := [grid.headers[at] for at in rest if by_position[at] != by_position[first]]:
            raise InputError(f"the columns {grid.headers[first]!r} and {clash[0]!r} both give {name}, and they differ")
        columns.cells[name] = by_position[first]
        if currency := _currency(grid.headers[first]):
            columns.currencies[name] = currency
        if name == PER_INSTANCE and _is_vague(grid.headers[first]):
            columns.vague_price = grid.headers[first]
    return columns


def _meaning(header: str) -> str | None:
    squashed = header.replace("_", "")
    if name := _PROPER.get(squashed) or _OTHER.get(squashed):
        return name
    words = {word for word in header.split("_") if word.upper() not in CURRENCIES and word not in SIGNS}
    names_money = len(words) < len(set(header.split("_"))) or words & {"price", "cost", "rate"}
    if names_money and words & _HOUR_WORDS and words <= _PRICE_WORDS | _HOUR_WORDS:
        return PER_GPU if "gpu" in words and not words & {"instance", "node"} else PER_INSTANCE
    return None


def _is_vague(header: str) -> bool:
    words = set(header.split("_"))
    return bool(words & {"price", "cost", "rate"}) and not words & {"instance", "node"}


def _currency(header: str) -> str | None:
    signs = (word.upper() for word in header.split("_") if word.upper() in CURRENCIES or word in SIGNS)
    return next((sign for sign in signs if sign not in ("USD", "$")), None)


def _require(found: dict[str, list[int]], headers: list[str]) -> None:
    spare = [header for header in headers if header and _meaning(header) is None]
    listed = ", ".join(header[:30] for header in headers[:12] if header) or "none"
    for name in ("provider", "gpu"):
        if name not in found:
            raise InputError(f"the column {name!r} is missing (found: {listed})")
    if PER_GPU not in found and PER_INSTANCE not in found:
        vague = next((header for header in spare if re.search("price|cost|rate|usd", header)), None)
        cause = f"{vague!r} does not say what it is the price of" if vague else f"found: {listed}"
        raise InputError(f"the column {PER_GPU!r}, or {PER_INSTANCE!r} for a whole instance, is missing ({cause})")


class ColumnReader:
    """Reads each distinct cell of a column once, and keeps the first fault of each row."""

    def __init__(self, columns: Columns, row_count: int) -> None:
        self.columns = columns
        self.faults: dict[int, str] = {}
        self._row_count = row_count
        self._distinct: dict[str, set[Cell]] = {}

    def distinct(self, name: str) -> set[Cell]:
        if name not in self._distinct:
            self._distinct[name] = set(self.columns.cells.get(name, ()))
        return self._distinct[name]

    def read(self, name: str, read_cell: Callable[[Cell], Value]) -> Iterable[Value]:
        """A value for each row. It is undefined for a row that is in `faults`."""
        column = self.columns.cells.get(name)
        if column is None:
            return repeat(read_cell(""), self._row_count)
        values: dict[Cell, Value] = {}
        faults: dict[Cell, str] = {}
        for cell in self.distinct(name):
            try:
                if isinstance(cell, str) and len(cell) > MAX_CELL_LENGTH:
                    raise ValueError(f"is over {MAX_CELL_LENGTH:,} characters long")
                values[cell] = read_cell(cell)
            except ValueError as error:
                faults[cell] = f"{name} {error}"
        if faults:
            self.faults = {index: faults[cell] for index, cell in enumerate(column) if cell in faults} | self.faults
        return cast(Iterable[Value], map(values.get, column))

    def read_texts(self, name: str) -> Iterable[str | None]:
        """For columns such as sku, in which every cell may differ and most need no cleaning."""
        column = self.columns.cells.get(name)
        return column if column and are_clean(column) else self.read(name, read_text)
