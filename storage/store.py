"""Opening, migrating and publishing the store.

One writer at a time opens the store itself. Any number of readers open the newest snapshot.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb

from runfare.storage import snapshots
from runfare.storage.database import Database, first_line, is_disk_full
from runfare.storage.locking import WAIT_SECONDS, locked
from runfare.util.errors import InputError, RunfareError

STORE_NAME = "store.duckdb"
_REPAIR_WAIT_SECONDS = 20.0
_DISK_ERRORS = (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException, duckdb.SerializationException)
MIGRATIONS = Path(__file__).parent / "migrations"


class Store:
    def __init__(self, db: Database, data_dir: Path) -> None:
        self.db = db
        self.data_dir = data_dir

    def publish(self) -> None:
        """Make what is committed the newest snapshot."""
        path = self.data_dir / STORE_NAME
        with _as_runfare_error(self.data_dir):
            self.db.execute("CHECKPOINT prices")  # closing would hide a failure
            self.db.detach()  # copying an open file drops DuckDB's lock on it
            try:
                snapshots.publish_copy(path, self.data_dir)
            finally:
                self.db.attach(path)


@contextmanager
def open_store(data_dir: Path, *, wait_seconds: float = WAIT_SECONDS) -> Iterator[Store]:
    """The store, created or migrated as needed, with every other writer kept waiting."""
    if "?" in str(data_dir.resolve()):  # DuckDB takes it for the start of a URL's query when it names its log
        raise InputError(f"DuckDB cannot write to a folder with '?' in its path, as {data_dir.resolve()} has")
    with ExitStack() as stack:
        with _as_runfare_error(data_dir):
            data_dir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(data_dir / "store.lock", wait_seconds))
            spill_dir = data_dir / "store.tmp"
            shutil.rmtree(spill_dir, ignore_errors=True)
            db = stack.enter_context(closing(Database(spill_dir)))
            _attach_store(db, data_dir)
        with _as_runfare_error(data_dir, _DISK_ERRORS):
            yield Store(db, data_dir)


@contextmanager
def open_snapshot(data_dir: Path) -> Iterator[Database | None]:
    """The newest snapshot, read-only; None before the first is published."""
    db = _snapshot_reader(data_dir)
    try:
        with closing(db) if db else nullcontext():
            yield db
    except duckdb.IOException as error:  # DuckDB finds a damaged block only when it reads it
        _republish(data_dir)
        raise RunfareError(f"cannot read the snapshot in {data_dir}: {first_line(error)}. Try again") from error


def connect_to_snapshot(data_dir: Path) -> duckdb.DuckDBPyConnection:
    """The newest snapshot as a plain DuckDB connection, which the caller closes."""
    db = _snapshot_reader(data_dir)
    if db is None:
        raise RunfareError(f"no prices are stored in {data_dir} yet: run `runfare refresh` or `runfare import`")
    db.execute("DETACH memory")  # so that each cursor starts in the snapshot
    return db.connection


@contextmanager
def open_empty() -> Iterator[Database]:
    """Every table and view with no rows, in memory."""
    with closing(_reader()) as db:
        create_schema(db, Path())
        yield db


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


def _reader() -> Database:
    # DuckDB makes this folder only if a query outgrows memory, and removes it again.
    return Database(Path(tempfile.gettempdir(), f"runfare-{os.urandom(8).hex()}"))


def _snapshot_reader(data_dir: Path) -> Database | None:
    """A snapshot that is missing, written to or damaged is replaced: it must never stop collection."""
    link = data_dir / snapshots.LINK_NAME
    try:
        if link.exists() and snapshots.is_unmodified(link.resolve()):
            with suppress(duckdb.Error):
                return _read(link)
        _republish(data_dir)
        return _read(link) if link.exists() else None
    except (duckdb.Error, OSError) as error:
        raise RunfareError(f"cannot read {link}: {first_line(error)}") from error


def _read(link: Path) -> Database:
    with ExitStack() as on_failure:
        db = on_failure.enter_context(closing(_reader()))
        _attach_snapshot(db, link)
        on_failure.pop_all()
    return db


@contextmanager
def _as_runfare_error(data_dir: Path, kinds: tuple[type[Exception], ...] = (duckdb.Error, OSError)) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if is_disk_full(error):
            raise RunfareError(
                f"no space left on the disk that holds {data_dir}. Stored prices are safe; "
                "the next run carries on once there is room"
            ) from error
        raise RunfareError(f"cannot use the store in {data_dir}: {first_line(error)}") from error


def _attach_store(db: Database, data_dir: Path) -> None:
    path = data_dir / STORE_NAME
    if not path.exists():
        _create_store(db, path)
    try:
        db.attach(path, read_only=True)  # so that a newer store is refused untouched
        pending = pending_migrations(db, path)
    except duckdb.Error as error:
        hint = f"If it is damaged, move {STORE_NAME} away: runfare then carries on from the newest snapshot"
        if "Conflicting lock" in str(error):
            hint = f"Close it there, and open {snapshots.LINK_NAME} instead"
        raise RunfareError(f"cannot open {path}: {first_line(error).rstrip('.!')}. {hint}") from error
    db.detach()
    db.attach(path)
    migrate(db, pending)


def _create_store(db: Database, path: Path) -> None:
    """From the newest snapshot if there is one: starting empty would publish over the only history left."""
    draft = path.with_suffix(".partial")
    leftovers = [draft, Path(f"{draft}.wal"), Path(f"{path}.wal")]
    for file in leftovers:
        file.unlink(missing_ok=True)
    snapshot = path.with_name(snapshots.LINK_NAME)
    if snapshot.exists():
        snapshots.copy_durably(snapshot, path)
        return
    try:
        db.attach(draft)
        create_schema(db, path)
        db.execute("CHECKPOINT prices")
        db.detach()
        snapshots.replace_durably(draft, path)
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)


def _republish(data_dir: Path) -> None:
    """If the store cannot be opened, an existing snapshot is used as it is."""
    if not (data_dir / STORE_NAME).exists():
        return
    try:
        with open_store(data_dir, wait_seconds=_REPAIR_WAIT_SECONDS) as store:
            store.publish()
    except RunfareError:
        if not (data_dir / snapshots.LINK_NAME).exists():
            raise


def _attach_snapshot(db: Database, link: Path) -> None:
    snapshot = link.resolve()
    if not snapshots.has_wal(snapshot):
        try:
            db.attach(snapshot, read_only=True)
        except (duckdb.IOException, duckdb.BinderException, duckdb.ResourceInUseException):
            pass  # a client holds it for writing
        else:
            if not pending_migrations(db, link):
                return
            db.detach()
    _attach_private_copy(db, link)


def _attach_private_copy(db: Database, link: Path) -> None:
    """Attach a migrated copy. It is unlinked while open, so nothing is left behind however the process ends."""
    with tempfile.TemporaryDirectory(prefix="runfare-") as folder:
        copy = Path(shutil.copyfile(link, Path(folder, link.name)))
        db.attach(copy)
        migrate(db, pending_migrations(db, link))
        db.execute("CHECKPOINT prices")
        db.detach()
        db.attach(copy, read_only=True)
