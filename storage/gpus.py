"""The GPU catalog, copied into the store so that SQL can join prices to it."""

from collections.abc import Iterable

from runfare.catalog.gpu import Gpu
from runfare.storage.database import Database


def record_gpus(db: Database, gpus: Iterable[Gpu]) -> None:
    stored = db.rows("SELECT * FROM internal.gpus")
    columns = [column[0] for column in db.connection.description]
    rows = [tuple(getattr(gpu, column) for column in columns) for gpu in gpus]
    if set(rows) == set(stored):
        return
    with db.transaction():
        db.execute("DELETE FROM internal.gpus")
        lists = [list(cells) for cells in zip(*rows, strict=True)]
        if lists:
            db.execute(f"INSERT INTO internal.gpus SELECT {', '.join(['unnest(?)'] * len(lists))}", lists)
