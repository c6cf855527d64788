"""Undoing what was stored under a clock that ran ahead, once it has been put right.

Times in the future may also mean that the clock is behind now. Then the history is real, and is left alone.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec

from runfare.storage.database import Database
from runfare.storage.prices import add_open_spans
from runfare.storage.rollup import LOWS_KEPT, day_of, open_day, recompute_days
from runfare.storage.sources import SourceRow, delete_source, save_source, source_rows, update_import_ends
from runfare.storage.unreadable import forget_unreadable

# A smaller step back only delays the next spans by as much.
TOLERANCE = timedelta(minutes=5)
_LONGEST_DROPPED = timedelta(days=30)  # a clock that has run for longer is believed, whatever jump it began with
_BEFORE_RUNFARE = datetime(2025, 1, 1, tzinfo=UTC)  # an earlier time comes from a clock that lost its power

_ENDED = "internal.ended WHERE offer_id IN (SELECT offer_id FROM internal.offers WHERE source = $source)"
_TIMES = {
    "alert_log": ("raised_at",),
    "alert_memory": ("saved_at",),
    "recommendation_log": ("chosen_at",),
    "outbox": ("queued_at", "next_attempt"),
    "delivery_log": ("attempted_at", "queued_at", "retry_after"),
    "digest_clock": ("handled_until", "last_queued"),
    "digests_sent": (),
    "unreadable": ("since",),
    "repairs": ("repaired_at",),
}
_PAYLOADS = ("alert_log", "alert_memory", "outbox", "digests_sent")


def future_time(db: Database, now: datetime) -> datetime | None:
    """The latest time at which a cycle ran, if that has not come yet."""
    last: datetime | None = db.value(
        """
        SELECT greatest(
            (SELECT max(collected_at) FROM internal.collections), (SELECT max(saved_at) FROM internal.alert_memory),
            (SELECT open_day::TIMESTAMPTZ FROM internal.rolled)
        )
        """
    )
    return last if last and last > now + TOLERANCE else None


def clock_was_ahead(db: Database, now: datetime) -> bool:
    """Whether the cycles in the future began with a jump that was longer than they lasted.

    If they are the store's first, no jump shows, and the clock that has run for longer is believed.
    """
    if now < _BEFORE_RUNFARE:
        return False
    ((first, last, before, back_since),) = db.rows(
        """
        SELECT first, last,
            (SELECT arg_max(collected_at, rowid) FROM internal.collections WHERE rowid < first_row),
            (SELECT arg_min(collected_at, rowid) FROM internal.collections WHERE rowid > last_row)
        FROM (
            SELECT min(collected_at) AS first, max(collected_at) AS last,
                min(rowid) AS first_row, max(rowid) AS last_row
            FROM internal.collections WHERE collected_at > ?
        )
        """,
        [now + TOLERANCE],
    )
    if first is None:
        return bool(db.value("SELECT EXISTS (FROM internal.collections)"))
    if before is not None:
        return bool(last - first < min(first - before, _LONGEST_DROPPED))
    one_cycle = "SELECT count(*) = count(DISTINCT source) FROM internal.collections WHERE collected_at > ?"
    return bool(db.value(one_cycle, [now + TOLERANCE]) or (back_since and now - back_since > last - first))


def rewind(db: Database, now: datetime, max_ages: Mapping[str, timedelta]) -> None:
    """Drop the prices of those cycles, whose real times are unknown. Their alerts and messages are dated now."""
    limit = now + TOLERANCE
    with db.transaction():
        affected = db.rows("SELECT DISTINCT source FROM internal.collections WHERE collected_at > ?", [limit])
        db.execute("DELETE FROM internal.collections WHERE collected_at > ?", [limit])
        rows = source_rows(db)
        for name in {name for (name,) in affected} | rows.keys():
            row = rows.get(name)
            if row is None:  # taken out of the config meanwhile
                _drop_future_spans(db, name, limit)
                _end_spans_by(db, name, now, limit)
            elif row.origin == "collected":
                _rewind_source(db, row, now, max_ages.get(name, timedelta(0)))
        update_import_ends(db)
        _rewind_rollups(db, day_of(now))
        _redate(db, now)


def _rewind_source(db: Database, row: SourceRow, now: datetime, max_age: timedelta) -> None:
    limit = now + TOLERANCE
    log = "SELECT max(collected_at) FROM internal.collections WHERE source = ?"
    if row.latest and row.latest > limit:
        last_ok = db.value(f"{log} AND outcome = 'ok'", [row.source])
        _drop_future_spans(db, row.source, limit)
        forget_unreadable(db, row.source)
        if last_ok is None:
            _end_spans_by(db, row.source, now, limit)
            delete_source(db, row.source)
            return
        row.last_ok, row.latest = last_ok, _reopen_spans(db, row.source, last_ok)
        row.known_until = max(last_ok + max_age, row.latest + timedelta.resolution)
        row.offers = db.value("SELECT count(*) FROM internal.listed WHERE source = ?", [row.source])
    if row.last_attempt and row.last_attempt > limit:
        row.last_attempt = db.value(f"{log} AND outcome <> 'skipped'", [row.source])
    row.down = row.known_until is not None and row.known_until < now
    save_source(db, row)


def _drop_future_spans(db: Database, source: str, limit: datetime) -> None:
    for spans in (_ENDED, "internal.listed WHERE source = $source"):
        db.execute(f"DELETE FROM {spans} AND valid_from > $limit", {"source": source, "limit": limit})


def _end_spans_by(db: Database, source: str, now: datetime, limit: datetime) -> None:
    db.execute(
        f"UPDATE {_ENDED.replace('WHERE', 'SET valid_to = greatest($now, valid_from) WHERE', 1)} AND valid_to > $limit",
        {"source": source, "now": now, "limit": limit},
    )


def _reopen_spans(db: Database, source: str, last_ok: datetime) -> datetime:
    """Make the source's last listing before the jump its current one. Returns when that was stored."""
    began = db.value("SELECT max(valid_from) FROM price_history WHERE source = ?", [source])
    params = {"source": source, "latest": max(last_ok, began or last_ok)}
    held = f"{_ENDED} AND valid_to > $latest"
    add_open_spans(db, f"FROM (FROM {held}) JOIN internal.offers USING (offer_id)", params)
    db.execute(f"DELETE FROM {held}", params)
    return max(last_ok, began or last_ok)


def _rewind_rollups(db: Database, today: date) -> None:
    """A year's lows are made again, since the wrong clock took them for old."""
    db.execute("UPDATE internal.rolled SET open_day = ?", [min(open_day(db), today)])
    for table in ("daily", "lows", "best_lows"):
        db.execute(f"DELETE FROM internal.{table} WHERE day >= ?", [today])
    recompute_days(db, today - LOWS_KEPT, today)


def _redate(db: Database, now: datetime) -> None:
    for table, columns in _TIMES.items():
        if table in _PAYLOADS:
            recent = f"{columns[0]} > $limit" if columns else "$limit IS NOT NULL"
            rows = db.rows(f"SELECT rowid, payload FROM internal.{table} WHERE {recent}", {"limit": now + TOLERANCE})
            for rowid, payload in rows:
                with suppress(msgspec.DecodeError):
                    redated = msgspec.json.encode(_redated(msgspec.json.decode(payload), now)).decode()
                    db.execute(f"UPDATE internal.{table} SET payload = ? WHERE rowid = ?", [redated, rowid])
        if columns:  # a retry is rightly in the future, so only the first column says which rows are wrong
            earlier = ", ".join(f"{name} = if({name} > $now, $now, {name})" for name in columns)
            db.execute(f"UPDATE internal.{table} SET {earlier} WHERE {columns[0]} > $now", {"now": now})
    db.execute("UPDATE internal.outbox SET next_attempt = NULL")


def _redated(value: Any, now: datetime, key: str = "") -> Any:
    """Only the times at which something happened: a deadline stays."""
    if isinstance(value, dict):
        return {name: _redated(item, now, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_redated(item, now, key) for item in value]
    if isinstance(value, str) and (key in ("at", "since", "first_failure") or key.endswith(("_at", "_since", "as_of"))):
        with suppress(ValueError, TypeError):
            return now if datetime.fromisoformat(value) > now else value
    return value
