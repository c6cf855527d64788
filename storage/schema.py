"""Creating the tables and views, and bringing those of an older release up to date."""

from pathlib import Path

from runfare.storage.database import Database
from runfare.util.errors import RunfareError

MIGRATIONS = Path(__file__).parent / "migrations"


def pending_migrations(db: Database, path: Path) -> list[Path]:
    """The migrations not yet applied, in order. Raises if the store has one that this release lacks."""
    known = {_number(file): file for file in sorted(MIGRATIONS.glob("[0-9][0-9][0-9]_*.sql"))}
    applied = {version for (version,) in db.rows("SELECT version FROM internal.migrations")}
    if applied - known.keys():
        raise RunfareError(
            f"{path} was written by a newer runfare (store version {max(applied)}; this one knows {max(known)}). "
            "Upgrade runfare. Nothing was changed"
        )
    return [file for number, file in known.items() if number not in applied]


def create_schema(db: Database, path: Path) -> None:
    with db.transaction():
        db.execute("CREATE SCHEMA internal; CREATE TABLE internal.migrations (version INTEGER, name VARCHAR)")
        migrate(db, pending_migrations(db, path))


def migrate(db: Database, migrations: list[Path]) -> None:
    for file in migrations:
        with db.transaction():
            db.execute(file.read_text(encoding="utf-8"))
            db.execute("INSERT INTO internal.migrations VALUES (?, ?)", [_number(file), file.stem])


def _number(file: Path) -> int:
    return int(file.name[:3])
