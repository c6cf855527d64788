"""A query's cells as text, and as whole lines: DuckDB joins cells many times quicker than Python does."""

from msgspec import Struct

from runfare.storage.database import Database

SCHEMA = "memory.runfare"  # `show tables` would list a temporary table
TABLE = f"{SCHEMA}.cells"
Cells = list[str | None]

_UNQUOTED = r"[A-Za-z0-9][ !#-+\--:<-~]*"  # starts no formula, and holds no quote, comma or semicolon


class TextResult(Struct, frozen=True):
    """The rows are in TABLE, until the next query on this connection."""

    db: Database
    columns: list[str]
    numeric: list[str]  # those columns that hold numbers
    free_text: list[str]  # those that may hold any character

    def rows(self) -> list[tuple[str | None, ...]]:
        return self.db.rows(f"FROM {TABLE}")

    def comma_lines(self) -> list[str | Cells]:
        """Each row as a line of CSV, or as its cells where one of them may need escaping."""
        cells = self._cells(self.columns)
        line = ", ',', ".join(cells)
        plain = self._all_match(_UNQUOTED) if len(cells) > 1 else "false"  # a lone null is written as ""
        rows = self.db.rows(
            f"""
            SELECT CASE WHEN plain THEN concat({line}) END, CASE WHEN NOT plain THEN [{", ".join(cells)}] END
            FROM (SELECT *, {plain} AS plain FROM {TABLE})
            """
        )
        return [line or cells for line, cells in rows]

    def aligned_lines(self) -> list[str] | None:
        """The header and the rows in columns; None unless all is printable ASCII, whose width is its length."""
        cells = [f"coalesce({cell}, 'NULL')" for cell in self._cells(self.columns)]
        longest = ", ".join(f"max(strlen({cell}))" for cell in cells)
        ((plain, *lengths),) = self.db.rows(f"SELECT bool_and({self._all_match('[ -~]*')}), {longest} FROM {TABLE}")
        if not plain or not all(name.isascii() and name.isprintable() for name in self.columns):
            return None
        layout = "  ".join(
            f"%{'' if name in self.numeric else '-'}{max(len(name), length)}s"
            for name, length in zip(self.columns, lengths, strict=True)
        )
        lines = self.db.rows(f"SELECT printf('{layout}', {', '.join(cells)}) FROM {TABLE}")
        return [line.rstrip() for (line,) in [(layout % tuple(self.columns),), *lines]]

    def _cells(self, names: list[str]) -> list[str]:
        return [f"#{self.columns.index(name) + 1}" for name in names]

    def _all_match(self, pattern: str) -> str:
        tests = [f"regexp_full_match({cell}, '{pattern}') IS NOT false" for cell in self._cells(self.free_text)]
        return " AND ".join(tests) or "true"
