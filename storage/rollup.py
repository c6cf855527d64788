"""The daily rollups: price statistics for each GPU, and the lowest price of each kind of instance."""

from datetime import UTC, date, datetime, timedelta

from runfare.catalog.offer import KIND_TERMS
from runfare.storage.database import Database, Params
from runfare.storage.offer_rows import same

LOWS_KEPT = timedelta(days=370)
_DAY = timedelta(days=1)
_LOW = ("day", "source", "provider", "kind_id", "available")
KIND_COLUMNS = ", ".join(KIND_TERMS)


def day_of(moment: datetime) -> date:
    return moment.astimezone(UTC).date()


def open_day(db: Database) -> date:
    """The first day that is not rolled up yet."""
    day: date = db.value("SELECT open_day FROM internal.rolled")
    return day


def day_parts(first: date, last: date) -> str:
    """A table of the trusted spans of these days, cut at midnight."""
    return f"internal.day_parts({_microseconds(first)}, {_microseconds(last + _DAY)})"


def with_kinds(table: str) -> str:
    return (
        f"(SELECT spans.*, kind_id FROM {table} AS spans JOIN internal.kinds ON {same(KIND_TERMS, 'spans', 'kinds')})"
    )


def roll_up(db: Database, now: datetime) -> None:
    """Roll up the days that have ended. It does nothing more until the next day."""
    first, today = open_day(db), day_of(now)
    if first < today:
        db.execute("UPDATE internal.rolled SET open_day = ?", [today])
        _delete_lows(db, date.min, today - LOWS_KEPT - _DAY)
        recompute_days(db, first, today)


def recompute_days(db: Database, first: date, last: date) -> None:
    """Rebuild the rollups of these days, after their spans have changed."""
    for table in ("internal.offers", "internal.listed"):
        _add_kinds(db, table)
    today = open_day(db)
    last = min(last, today)
    last_whole, first_low = min(last, today - _DAY), max(first, today - LOWS_KEPT)
    if first <= last_whole:
        db.execute("DELETE FROM internal.daily WHERE day BETWEEN ? AND ?", [first, last_whole])
        bounds = f"{_microseconds(first)}, {_microseconds(last_whole + _DAY)}"
        db.execute(f"INSERT INTO internal.daily FROM internal.days({bounds}) ORDER BY day, gpu, provider, tier")
    if first_low <= last:
        _delete_lows(db, first_low, last)
        db.execute(f"INSERT INTO internal.lows {_lows_of(day_parts(first_low, last))} ORDER BY day, kind_id")
        db.execute(
            """
            INSERT INTO internal.best_lows FROM internal.lows WHERE day BETWEEN ? AND ?
            QUALIFY row_number() OVER (PARTITION BY day, kind_id, available ORDER BY usd_per_gpu_hour, provider) = 1
            ORDER BY day, kind_id
            """,
            [first_low, last_whole],
        )


def add_new_lows(db: Database, source: str, at: datetime) -> None:
    """Add to the open day's lows those of the source's spans that began at this time."""
    _add_kinds(db, "(FROM internal.listed WHERE source = ? AND valid_from = ?)", [source, at])
    trusted = """(
        SELECT *, $day AS day, usd_per_hour / gpu_count AS usd_per_gpu_hour FROM internal.listed
        WHERE source = $source AND valid_from = $at AND gpu IS NOT NULL AND suspect IS NULL
    )"""
    db.execute(
        f"""
        INSERT INTO internal.lows
        SELECT * FROM ({_lows_of(trusted)}) AS fresh
        ANTI JOIN (FROM internal.lows WHERE day = $day) AS known
            ON {same(_LOW, "fresh", "known")} AND known.usd_per_gpu_hour <= fresh.usd_per_gpu_hour
        """,
        {"day": day_of(at), "source": source, "at": at},
    )


def _add_kinds(db: Database, table: str, params: Params = ()) -> None:
    db.execute(
        f"""
        INSERT INTO internal.kinds (kind_id, {KIND_COLUMNS})
        SELECT (SELECT count(*) FROM internal.kinds) + row_number() OVER (ORDER BY gpu, gpu_count), * FROM (
            SELECT {KIND_COLUMNS} FROM {table} WHERE gpu IS NOT NULL
            EXCEPT SELECT {KIND_COLUMNS} FROM internal.kinds
        )
        """,
        params,
    )


def _delete_lows(db: Database, first: date, last: date) -> None:
    for table in ("lows", "best_lows"):
        db.execute(f"DELETE FROM internal.{table} WHERE day BETWEEN ? AND ?", [first, last])


def _lows_of(table: str) -> str:
    return f"""
        SELECT {", ".join(_LOW)}, min(usd_per_gpu_hour) AS usd_per_gpu_hour
        FROM {with_kinds(table)} WHERE available IS NOT false GROUP BY ALL
    """


def _microseconds(day: date) -> int:
    return (day - date(1970, 1, 1)) // timedelta(microseconds=1)
