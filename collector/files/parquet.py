"""A Parquet file as a table."""

import tempfile
from pathlib import Path

import duckdb
from duckdb import CoalesceOperator, ColumnExpression, ConstantExpression, Expression

from runfare.collector.files.grid import Grid, header_name
from runfare.util.errors import InputError

_NO_EXTENSIONS = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}


def read_parquet(data: bytes) -> Grid:
    # DuckDB expands patterns and URLs in a file's name, so it is given a copy under a plain one.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=dict(_NO_EXTENSIONS)) as connection:
        copy = Path(folder, "table.parquet")
        copy.write_bytes(data)
        try:
            table = connection.read_parquet(str(copy), hive_partitioning=False).set_alias("saved")
            rows = table.select(*map(_as_text, table.columns)).fetchall()
        except (duckdb.Error, RuntimeError, UnicodeDecodeError) as error:  # the last two: damaged text
            cause = str(error).replace(str(copy), "").partition("\n")[0]
            raise InputError(f"it is not a readable Parquet file ({cause})") from error
        return Grid(headers=list(map(header_name, table.columns)), rows=list(rows), numbers=range(1, len(rows) + 1))


def _as_text(name: str) -> Expression:
    """Text is quicker to fetch than times are, and gives a 32-bit 2.49 as 2.49."""
    text = ColumnExpression("saved", name).cast("VARCHAR")  # given alone, a name is split at its points
    return CoalesceOperator(text, ConstantExpression(""))
