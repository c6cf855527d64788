"""Reading a table a column at a time, which is what keeps large files quick."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import TypeVar, cast

from runfare.collector.files.cells import are_tidy, read_text
from runfare.collector.files.columns import Columns
from runfare.collector.files.grid import Cell

Value = TypeVar("Value")
MAX_CELL_LENGTH = 2000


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
        """A value for each row. That of a row with a fault means nothing."""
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
        return column if column and are_tidy(column) else self.read(name, read_text)
