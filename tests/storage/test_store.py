import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from runfare.storage import schema, snapshots
from runfare.storage.store import connect_to_snapshot, open_snapshot, open_store
from runfare.util.errors import InputError, RunfareError
from tests.support.paths import ROOT
from tests.support.store import hour, offer, publish, record


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    publish(folder, hour(0), offer("a", 2.0))
    return folder


@pytest.fixture
def data(published, tmp_path):
    return shutil.copytree(published, tmp_path / "it's data", symlinks=True)


def price(data):
    with open_snapshot(data) as db:
        return db.value("SELECT usd_per_hour FROM current_prices")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.duckdb*")}


@contextmanager
def client(data, sql):
    """Another process with the snapshot open for writing, as the stock DuckDB CLI opens it."""
    code = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.execute(sys.argv[2]); print(flush=True); input()"
    command = [sys.executable, "-c", code, data / "prices.duckdb", sql]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process
        process.communicate(b"\n")


def test_reading_creates_nothing(tmp_path):
    with open_snapshot(tmp_path / "data") as db:
        assert db is None
    assert not (tmp_path / "data").exists()


def test_three_generations_are_kept_and_an_open_reader_keeps_its_own(data):
    with open_snapshot(data) as old, open_store(data) as store:
        for number in range(1, 5):
            record(store.db, hour(number), offer("a", 2.0 + number))
            store.publish()
        assert old.value("SELECT usd_per_hour FROM current_prices") == 2.0
    assert price(data) == 6.0
    assert len(list((data / "snapshots").iterdir())) == 3
    assert not (data / "prices.duckdb").readlink().is_absolute()


def test_a_notebooks_connection_and_its_cursors_see_the_views_in_utc(data, tmp_path):
    with connect_to_snapshot(data) as connection:
        for each in (connection, connection.cursor()):
            assert each.sql("SELECT valid_from::VARCHAR FROM prices_at('2026-03-01')").fetchall() == [
                ("2026-03-01 00:00:00+00",)
            ]
    with pytest.raises(RunfareError, match="no prices are stored"):
        connect_to_snapshot(tmp_path / "empty")


def test_a_backup_of_the_snapshot_alone_restores_everything(data, tmp_path):
    shutil.copy(data / "prices.duckdb", tmp_path)
    assert price(tmp_path) == 2.0
    publish(tmp_path, hour(1), offer("a", 3.0))
    with open_snapshot(tmp_path) as db:
        assert db.value("SELECT count(*) FROM price_history") == 2


def test_a_failed_transaction_changes_nothing(data):
    with open_store(data) as store:
        with pytest.raises(KeyboardInterrupt), store.db.transaction():
            record(store.db, hour(1), offer("a", 9.0))
            raise KeyboardInterrupt
        store.publish()
    assert price(data) == 2.0


def test_a_second_writer_waits_and_then_says_why_it_gave_up(data):
    with open_store(data), pytest.raises(RunfareError, match="another runfare process is still writing"):
        open_store(data, wait_seconds=0.05).__enter__()


def test_a_client_that_writes_to_the_snapshot_blocks_and_misleads_nobody(data):
    with client(data, "UPDATE internal.listed SET usd_per_hour = 99"):
        assert price(data) == 2.0
    assert price(data) == 2.0  # the client's change has reached the file by now
    with client(data, "DELETE FROM internal.listed") as process:
        publish(data, hour(1), offer("a", 3.0))
        process.kill()
    assert price(data) == 3.0


def test_a_newer_store_is_refused_untouched_by_writers_and_readers(data):
    with open_store(data) as store:
        store.db.execute("INSERT INTO internal.migrations VALUES (999, 'from_the_future')")
        store.publish()
    before = contents(data)
    for opener in (open_store, open_snapshot):
        with pytest.raises(RunfareError, match="newer runfare"), opener(data):
            pass
    assert contents(data) == before


@pytest.fixture
def next_migration(tmp_path, monkeypatch):
    folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    monkeypatch.setattr(schema, "MIGRATIONS", folder)
    return folder / "900_next.sql"


def test_an_older_snapshot_is_read_as_if_migrated_and_left_as_it_is(data, next_migration):
    next_migration.write_text("CREATE VIEW added AS SELECT usd_per_hour FROM current_prices")
    before = contents(data)
    with open_snapshot(data) as db:
        assert db.rows("FROM added") == [(2.0,)]
    assert contents(data) == before


def test_a_migration_that_fails_leaves_no_trace(data, next_migration):
    next_migration.write_text("CREATE TABLE added (x INTEGER); SELECT error('stopped')")
    with pytest.raises(RunfareError, match="stopped"), open_store(data):
        pass
    next_migration.write_text("CREATE TABLE added AS SELECT 1")
    with open_store(data) as store:
        assert store.db.rows("FROM added") == [(1,)]


@pytest.mark.parametrize("damage", ["link", "folder", "copied"])
def test_a_lost_snapshot_is_published_again(data, damage):
    link = data / "prices.duckdb"
    generation = link.resolve()
    shutil.rmtree(generation.parent) if damage == "folder" else link.unlink()
    if damage == "copied":  # as an archive that follows links does
        shutil.copy(generation, link)
    assert price(data) == 2.0
    assert link.is_symlink()


def test_a_full_disk_is_explained_and_leaves_no_debris(data, monkeypatch):
    def copy_half(_source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RunfareError, match="no space left"):
        patch.setattr(snapshots.shutil, "copyfile", copy_half)
        publish(data, hour(1), offer("a", 3.0))
    assert not list(data.rglob("*.partial"))
    assert price(data) == 2.0
    publish(data, hour(2), outcome="failed")
    assert price(data) == 3.0


KILLED_AT_A_SYNC = """
import os, signal, sys
from pathlib import Path
from tests.support.store import hour, offer, publish

syncs = iter(range(int(sys.argv[2]), -1, -1))
os.fsync = lambda _: next(syncs) or os.kill(os.getpid(), signal.SIGKILL)
publish(Path(sys.argv[1]), hour(1), offer("a", 3.0))
"""


@pytest.mark.parametrize(("is_new", "syncs_survived"), [(True, 0), (False, 0), (False, 1)])
def test_a_killed_writer_loses_nothing_committed(data, is_new, syncs_survived):
    if is_new:
        shutil.rmtree(data)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_SYNC, data, str(syncs_survived)], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert is_new or price(data) == 2.0
    publish(data, hour(2), offer("a", 4.0))
    with open_snapshot(data) as db:
        prices = db.value("SELECT list(usd_per_hour ORDER BY valid_from) FROM price_history")
    assert prices == ([4.0] if is_new else [2.0, 3.0, 4.0])
    assert not list(data.rglob("*.partial*"))


def test_any_folder_name_works_or_is_refused_untouched(tmp_path):
    odd = tmp_path / """it's a "folder" [1]*%20#é"""
    publish(odd, hour(0), offer())
    with open_snapshot(odd) as db:
        assert db.value("SELECT count(*) FROM price_history") == 1
    with pytest.raises(InputError, match=r"'\?' in its path"):
        publish(tmp_path / "why?", hour(0), offer())
    assert not (tmp_path / "why?").exists()


@pytest.mark.parametrize("spoilt", [b"DUCK", b"marker"], ids=["header", "block"])
def test_a_snapshot_that_rots_on_disk_is_published_again(tmp_path, spoilt):
    publish(tmp_path, hour(0), offer("marker"))
    generation = (tmp_path / "prices.duckdb").resolve()
    before, content = generation.stat(), generation.read_bytes()
    generation.write_bytes(content.replace(spoilt, b"x" * len(spoilt)))
    os.utime(generation, ns=(before.st_atime_ns, before.st_mtime_ns))
    with suppress(RunfareError), open_snapshot(tmp_path) as db:
        db.rows("FROM price_history")
    with open_snapshot(tmp_path) as db:
        assert db.rows("SELECT sku FROM price_history") == [("marker",)]
