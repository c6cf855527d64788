import json

import pytest

from runfare.storage.query import query_json, query_text
from runfare.storage.store import open_empty, open_snapshot
from runfare.util.errors import InputError
from tests.support.store import hour, offer, publish


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queried")
    publish(folder, hour(0), offer("a", 2.0), offer("b", 3.0, tier="spot"))
    return folder


@pytest.fixture(scope="module")
def snapshot(data):
    with open_snapshot(data) as db:
        yield db


def objects(db, sql):
    return [json.loads(row, parse_constant=pytest.fail) for row in query_json(db, sql)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM internal.listed",
        "CREATE TABLE t AS SELECT 1",
        "SELECT 1; DROP VIEW gpus",
        "COPY current_prices TO '{data}/out.csv'",
        "WITH saved AS (COPY (SELECT 1) TO '{data}/out.csv') FROM saved",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{snapshot}' (FORMAT csv, USE_TMP_FILE false)",
        "EXPLAIN ANALYZE DELETE FROM internal.listed",
        "EXPORT DATABASE '{data}/out'",
        "ATTACH '{data}/other.duckdb'",
        "INSTALL httpfs",
        "CHECKPOINT",
        "SET enable_external_access = true",
        "FROM read_text('{data}/store.lock')",
    ],
)
def test_nothing_but_the_snapshot_is_read_and_nothing_is_written(snapshot, data, sql):
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    with pytest.raises(InputError, match="read-only"):
        query_json(snapshot, sql.format(data=data, snapshot=(data / "prices.duckdb").resolve()))
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("-- nothing\n;", "empty"),
        ("SELEC 1", "syntax error"),
        ("SELECT 1; SELECT 2", "one query at a time"),
        ("FROM price", "The views are .*current_prices"),
        ("SELECT cost FROM current_prices", "cost"),
        ("FROM prices_at('last week')", "last week"),
        ("SELECT ?", "parameter"),
    ],
)
def test_a_wrong_query_is_bad_input(snapshot, sql, message):
    with pytest.raises(InputError, match=message):
        query_text(snapshot, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "show tables",
        "describe gpus",
        "summarize select usd_per_hour from current_prices",
        "pragma table_info('gpus')",
        "explain from gpus",
        "pivot current_prices on tier using min(usd_per_hour) group by gpu",
        "-- a comment\nfrom current_prices; -- and another",
    ],
)
def test_every_kind_of_reading_works(snapshot, sql):
    assert objects(snapshot, sql)


def test_every_type_has_a_form_in_json_and_in_text(snapshot):
    sql = "FROM test_all_types()"
    assert len(objects(snapshot, sql)) == len(query_text(snapshot, sql, rounded=True).rows()) == 3


def test_json_has_plain_numbers_utc_times_and_every_column(snapshot):
    sql = """
        SELECT sku, 1.50 AS "it's", 0.1::DOUBLE + 0.2 AS sku, sum(gpu_count) AS n, 'nan'::DOUBLE AS odd,
            ['inf'::DOUBLE] AS l, 'NaN' AS word, valid_from, valid_from::DATE AS day, available
        FROM current_prices GROUP BY ALL ORDER BY 1 DESC
    """
    assert objects(snapshot, sql)[0] == {
        "sku": "b",
        "it's": 1.5,
        "sku_1": 0.1 + 0.2,
        "n": 1,
        "odd": None,
        "l": [None],
        "word": "NaN",
        "valid_from": "2026-03-01T00:00:00Z",
        "day": "2026-03-01",
        "available": None,
    }


def test_text_is_exact_unless_rounded_for_reading(snapshot):
    sql = "SELECT 0.1::DOUBLE + 0.2 AS x, TIMESTAMPTZ '2026-03-01 12:00:00.5+02' AS t, NULL AS nothing"
    assert query_text(snapshot, sql).rows() == [("0.30000000000000004", "2026-03-01T10:00:00.5Z", None)]
    assert query_text(snapshot, sql, rounded=True).rows() == [("0.3", "2026-03-01 10:00:00", None)]


def test_lines_keep_the_order_of_a_result_that_is_made_in_parallel(snapshot):
    result = query_text(snapshot, "SELECT range AS n, 'x' FROM range(250000) ORDER BY n DESC")
    assert result.comma_lines() == [f"{n},x" for n in reversed(range(250_000))]


def test_show_tables_lists_only_the_views(snapshot):
    names = {name for (name,) in query_text(snapshot, "show tables").rows()}
    assert "current_prices" in names and not any("cells" in name or "runfare" in name for name in names)


def test_a_limit_keeps_the_first_rows_in_their_order():
    with open_empty() as db:
        assert query_json(db, "select * from range(100) as t(n) order by n desc", limit=2) == ['{"n":99}', '{"n":98}']
