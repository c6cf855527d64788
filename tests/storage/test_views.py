"""The public face of the snapshot, as other DuckDB clients meet it."""

import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from runfare.catalog.offer import Offer
from runfare.catalog.tables import built_in_gpus
from runfare.storage.prices import record_gpus
from runfare.storage.store import open_snapshot
from tests.support.store import hour, offer, publish

PUBLIC = {
    *("current_prices", "price_history", "daily_prices", "recommendations"),
    *("alerts", "deliveries", "collections", "gpus", "sources"),
}

CLIENT = """
import duckdb, json, sys
db = duckdb.connect(sys.argv[1], read_only=True)
db.execute("SET TimeZone = 'Pacific/Auckland'")
print(json.dumps([db.execute(query).fetchall() for query in sys.argv[2:]]))
"""


def test_each_public_view_and_column_has_a_comment(db):
    views = dict(db.rows("SELECT view_name, comment FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'"))
    assert views.keys() >= PUBLIC
    assert all(views.values())
    columns = "SELECT table_name, column_name FROM duckdb_columns() WHERE table_name IN ? AND schema_name = 'main'"
    assert db.rows(f"{columns} AND comment IS NULL", [list(views)]) == []


@pytest.mark.parametrize("view", ["current_prices", "price_history"])
def test_price_views_have_every_field_of_an_offer(db, view):
    assert {name for name, *_ in db.rows(f"DESCRIBE {view}")} > set(Offer.__struct_fields__)


def test_the_gpu_catalog_is_rewritten_only_when_it_changes(db):
    gpus = list(built_in_gpus().values())
    record_gpus(db, gpus)
    before = db.rows("SELECT rowid FROM internal.gpus")
    record_gpus(db, gpus)
    assert db.rows("SELECT rowid FROM internal.gpus") == before
    record_gpus(db, [replace(gpus[0], gpu="ZX900", vram_gb=256)])
    assert db.rows("SELECT gpu, vram_gb FROM gpus") == [("ZX900", 256)]


@pytest.mark.parametrize("python", [sys.executable, os.environ.get("RUNFARE_OLD_DUCKDB_PYTHON")], ids=["this", "old"])
def test_a_client_in_another_time_zone_gets_the_same_answers(tmp_path, python):
    if python is None:
        pytest.skip("set RUNFARE_OLD_DUCKDB_PYTHON to a Python that has DuckDB 1.4")
    for number in (20, 25):
        publish(tmp_path, hour(number), offer("a", number / 10, available=True))
    queries = [f"SELECT count(*) FROM (FROM {view} ORDER BY ALL)" for view in sorted(PUBLIC)]
    queries += [
        "SELECT day::VARCHAR, * EXCLUDE (day) FROM daily_prices ORDER BY ALL",
        "SELECT usd_per_hour FROM prices_at('2026-03-01 21:00:00Z')",
        "SELECT comment FROM duckdb_columns() WHERE table_name = 'daily_prices' ORDER BY ALL",
    ]
    client = subprocess.run(
        [python, "-c", CLIENT, tmp_path / "prices.duckdb", *queries], capture_output=True, text=True
    )
    assert client.returncode == 0, client.stderr
    with open_snapshot(tmp_path) as db:
        assert json.loads(client.stdout) == [list(map(list, db.rows(query))) for query in queries]
        assert "v1.4" in db.value(
            "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'prices'"
        )
