"""Importing the snapshots of a price file as a source of their own."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from msgspec import Struct

from runfare.catalog.errors import InputError
from runfare.catalog.offer import Offer
from runfare.catalog.text import did_you_mean
from runfare.storage.database import Database
from runfare.storage.offer_rows import read_offers, stage_offers
from runfare.storage.rollup import day_of, revise_days, roll_up
from runfare.storage.sources import (
    SourceRow,
    forget_source,
    imported_times,
    save_imported_times,
    save_source,
    settle_imports,
    source_rows,
)
from runfare.storage.spans import add_spans, delete_spans

_SPANS_AT_ONCE = 50_000  # bounds the memory of a large import

Snapshots = Mapping[datetime, frozenset[Offer]]
Span = tuple[Offer, datetime, datetime | None]


class Imported(Struct, frozen=True, kw_only=True):
    source: str
    first: datetime
    last: datetime
    spans: int  # that the source now has
    changed: bool  # false when all of it was stored already


def import_snapshots(
    db: Database, source: str, snapshots: Sequence[tuple[datetime, Sequence[Offer]]], now: datetime
) -> Imported:
    """Put these among the source's snapshots. One that has the time of a stored one replaces it.

    `source` comes from `import_name`, and the offers carry it.
    """
    given = {time: frozenset(offers) for time, offers in snapshots}
    with db.transaction():
        stored = _stored_snapshots(db, source)
        differing = [time for time, offers in given.items() if stored.get(time) != offers]
        if differing:
            merged = stored | given
            _write(db, source, merged)
            earliest = min([*differing, *sorted(stored)[-1:]])  # the old last snapshot may now hold for longer
            revise_days(db, day_of(earliest), day_of(max(merged)))
            roll_up(db, now)
            settle_imports(db)
        spans = db.value("SELECT count(*) FROM price_history WHERE source = ?", [source])
    return Imported(source=source, first=min(given), last=max(given), spans=spans, changed=bool(differing))


def remove_import(db: Database, source: str) -> None:
    """Collected history cannot be had again, so only an imported file can be removed."""
    files = {name: row for name, row in source_rows(db).items() if row.origin == "file"}
    if source not in files:
        raise InputError(f"no imported file is named {source!r}{did_you_mean(source, files)}")
    with db.transaction():
        extent = "SELECT min(valid_from), max(known_until) FROM price_history WHERE source = ?"
        ((first, last),) = db.rows(extent, [source])
        delete_spans(db, source)
        forget_source(db, source)
        save_imported_times(db, source, [])
        settle_imports(db)
        if first:
            revise_days(db, day_of(first), day_of(last))


def _stored_snapshots(db: Database, source: str) -> dict[datetime, frozenset[Offer]]:
    times = imported_times(db, source)
    db.execute("CREATE TEMP TABLE stored AS FROM price_history WHERE source = ?", [source])
    offers = read_offers(db, "FROM stored")
    bounds = db.rows("SELECT valid_from, known_until FROM stored")
    db.execute("DROP TABLE stored")
    listed: list[list[Offer]] = [[] for _ in times]
    for offer, (start, end) in zip(offers, bounds, strict=True):
        for snapshot in listed[bisect_left(times, start) : bisect_left(times, end)]:
            snapshot.append(offer)
    return dict(zip(times, map(frozenset, listed), strict=True))


def _write(db: Database, source: str, snapshots: Snapshots) -> None:
    delete_spans(db, source)
    spans = _spans_of(snapshots)
    while batch := list(islice(spans, _SPANS_AT_ONCE)):
        offers, starts, ends = zip(*batch, strict=True)
        stage_offers(db, "imported", offers, valid_from=("TIMESTAMPTZ", starts), valid_to=("TIMESTAMPTZ", ends))
        add_spans(db, "imported")
        db.execute("DROP TABLE imported")
    save_imported_times(db, source, snapshots)
    last = max(snapshots)
    # Nothing says when a file's last prices ended. Without a limit they would count in every later day's figures.
    until = datetime.combine(day_of(last) + timedelta(days=1), datetime.min.time(), UTC)
    save_source(
        db, SourceRow(source, "file", last_ok=last, latest=last, known_until=until, offers=len(snapshots[last]))
    )


def _spans_of(snapshots: Snapshots) -> Iterator[Span]:
    since: dict[Offer, datetime] = {}
    before: frozenset[Offer] = frozenset()
    for time in sorted(snapshots):
        yield from ((offer, since.pop(offer), time) for offer in before - snapshots[time])
        since |= dict.fromkeys(snapshots[time] - before, time)
        before = snapshots[time]
    yield from ((offer, start, None) for offer, start in since.items())
