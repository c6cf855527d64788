"""Recording collections: only what changed is written."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta

from runfare.catalog.collection import Collection
from runfare.catalog.offer import Offer
from runfare.storage.database import Database
from runfare.storage.offer_rows import OFFER_COLUMNS, PARSED_LINE, SPAN_TERMS, json_lines
from runfare.storage.rollup import day_of, note_new_prices, revise_days, roll_up
from runfare.storage.sources import (
    SourceRow,
    forget_source,
    log_collection,
    make_way_for_collection,
    save_source,
    source_rows,
)
from runfare.storage.spans import append_ended, delist

_INSTANT = timedelta(microseconds=1)


def record_collection(db: Database, collection: Collection, *, now: datetime, max_age: timedelta) -> None:
    with db.transaction():
        if collection.outcome == "skipped":
            log_collection(db, collection, changed=0)
            return
        row = _collected_source(db, collection)
        # When the last attempt lies in the future it is the clock that went back, and this collection is the newer.
        if row.last_attempt and collection.at < row.last_attempt <= now:
            return
        roll_up(db, max(now, collection.at))
        _apply_max_age(db, row, max_age, collection.at)
        changed = _record_listing(db, row, collection, max_age) if collection.outcome == "ok" else 0
        row.note_attempt(collection)
        save_source(db, row)
        log_collection(db, collection, changed)


def expire_sources(db: Database, max_ages: Mapping[str, timedelta], now: datetime) -> None:
    """Mark as down the sources not heard from in their max_age, and delist those that are no longer collected."""
    with db.transaction():
        roll_up(db, now)
        for name, row in source_rows(db).items():
            if row.origin != "collected":
                continue
            if name not in max_ages:
                _end_listing(db, row, now)
                forget_source(db, name)
            elif _apply_max_age(db, row, max_ages[name], now):
                save_source(db, row)


def _collected_source(db: Database, collection: Collection) -> SourceRow:
    row = source_rows(db).get(collection.source)
    if row and row.origin == "collected":
        return row
    if row and row.origin == "export":  # the same history, carried on here
        _end_listing(db, row, collection.at)
    elif row:
        make_way_for_collection(db, collection.source)
    ended = (
        "SELECT max(valid_to) FROM internal.ended SEMI JOIN (FROM internal.offers WHERE source = ?) USING (offer_id)"
    )
    last_end = db.value(ended, [collection.source])
    return SourceRow(collection.source, latest=last_end and last_end - _INSTANT)


def _apply_max_age(db: Database, row: SourceRow, max_age: timedelta, now: datetime) -> bool:
    """Returns whether the row changed."""
    if row.down or not (row.last_ok and row.latest and row.known_until):
        return False
    before = row.known_until
    row.known_until = max(row.last_ok + max_age, row.latest + _INSTANT)
    row.down = now > row.known_until
    if row.known_until != before:  # max_age was edited
        save_source(db, row)
        revise_days(db, day_of(min(before, row.known_until)), date.max)
    return row.down or row.known_until != before


def _end_listing(db: Database, row: SourceRow, at: datetime) -> None:
    if not (row.latest and row.known_until):
        return
    end = min(max(at, row.latest + _INSTANT), row.known_until)
    delist(db, row.source, end)
    if end < row.known_until:
        revise_days(db, day_of(end), date.max)


def _record_listing(db: Database, row: SourceRow, collection: Collection, max_age: timedelta) -> int:
    """Returns the number of spans begun."""
    at = max(collection.at, row.latest + _INSTANT) if row.latest else collection.at
    if row.down:
        _end_listing(db, row, at)
    differs = _compare(db, row.source, collection.offers)
    changed = _apply_differences(db, row.source, at) if differs else 0
    row.latest, row.known_until, row.down = at, max(collection.at + max_age, at + _INSTANT), False
    if differs:
        save_source(db, row)
        note_new_prices(db, "arrived", at)
    db.execute("DROP TABLE incoming; DROP TABLE arrived; DROP TABLE departed")
    return changed


def _compare(db: Database, source: str, offers: Sequence[Offer]) -> bool:
    """Fill `arrived` and `departed` with the offers that differ in any way. Only those are parsed.

    Should DuckDB change its hash, every offer differs once and keeps its span.
    """
    db.execute(
        """
        CREATE TEMP TABLE incoming AS
        SELECT hash(line) AS fingerprint, CASE WHEN listed.fingerprint IS NULL THEN line END AS line
        FROM (SELECT unnest(string_split($lines, chr(10))) AS line)
        LEFT JOIN (SELECT fingerprint FROM internal.listed WHERE source = $source) AS listed
            ON listed.fingerprint = hash(line)
        WHERE line <> ''
        """,
        {"lines": json_lines(offers), "source": source},
    )
    arrived = db.value(
        f"""
        CREATE TEMP TABLE arrived AS
        SELECT * REPLACE (? AS source) FROM (SELECT {PARSED_LINE}, fingerprint FROM incoming WHERE line IS NOT NULL)
        """,
        [source],
    )
    departed = db.value(
        "CREATE TEMP TABLE departed AS FROM internal.listed ANTI JOIN incoming USING (fingerprint) WHERE source = ?",
        [source],
    )
    return bool(arrived or departed)


def _apply_differences(db: Database, source: str, at: datetime) -> int:
    ended = f"""
        SELECT *, ? AS valid_to FROM (SELECT *, {SPAN_TERMS} AS terms FROM departed)
        ANTI JOIN (SELECT {SPAN_TERMS} AS terms FROM arrived) USING (terms)
    """
    append_ended(db, ended, [at])
    db.execute(
        "DELETE FROM internal.listed WHERE source = ? AND fingerprint IN (SELECT fingerprint FROM departed)", [source]
    )
    db.execute(
        f"""
        INSERT INTO internal.listed
        SELECT {OFFER_COLUMNS}, coalesce(valid_from, ?), fingerprint
        FROM (SELECT *, {SPAN_TERMS} AS terms FROM arrived)
        LEFT JOIN (SELECT valid_from, {SPAN_TERMS} AS terms FROM departed) USING (terms)
        """,
        [at],
    )
    return int(db.value("SELECT count(*) FROM internal.listed WHERE source = ? AND valid_from = ?", [source, at]))
