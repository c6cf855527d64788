"""Putting spans into the history, and taking them out."""

from datetime import datetime, timedelta

from runfare.storage.database import Database, Params
from runfare.storage.offer_rows import DETAIL_TYPES, OFFER_COLUMNS, same

INSTANT = timedelta(microseconds=1)
_DETAILS = ", ".join(DETAIL_TYPES)
_OF_SOURCE = "offer_id IN (SELECT offer_id FROM internal.offers WHERE source = ?)"


def append_ended(db: Database, spans: str, params: Params = ()) -> None:
    """Store the rows of a query that has an offer's columns, valid_from and valid_to."""
    db.execute(
        f"""
        INSERT INTO internal.offers
        SELECT (SELECT coalesce(max(offer_id), 0) FROM internal.offers) + row_number() OVER (ORDER BY {_DETAILS}), *
        FROM (SELECT DISTINCT {_DETAILS} FROM ({spans})) AS seen
        ANTI JOIN internal.offers ON {same(DETAIL_TYPES, "seen", "offers")}
        """,
        params,
    )
    db.execute(
        f"""
        INSERT INTO internal.ended
        SELECT offer_id, usd_per_hour, available, valid_from, valid_to
        FROM ({spans}) AS spans JOIN internal.offers ON {same(DETAIL_TYPES, "spans", "offers")}
        ORDER BY valid_to, valid_from, offer_id
        """,
        params,
    )


def delist(db: Database, source: str, at: datetime) -> None:
    """End all of a source's open spans."""
    append_ended(
        db,
        "SELECT *, $at AS valid_to FROM internal.listed WHERE source = $source AND valid_from < $at",
        {"source": source, "at": at},
    )
    db.execute("DELETE FROM internal.listed WHERE source = ?", [source])


def add_spans(db: Database, spans: str) -> None:
    """Store the rows of a table that has an offer's columns, valid_from, and valid_to where the span has ended."""
    append_ended(db, f"FROM {spans} WHERE valid_to IS NOT NULL")
    db.execute(f"INSERT INTO internal.listed SELECT {OFFER_COLUMNS}, valid_from, 0 FROM {spans} WHERE valid_to IS NULL")


def delete_spans(db: Database, source: str) -> None:
    db.execute(f"DELETE FROM internal.ended WHERE {_OF_SOURCE}", [source])
    for table in ("offers", "listed"):
        db.execute(f"DELETE FROM internal.{table} WHERE source = ?", [source])


def last_end(db: Database, source: str) -> datetime | None:
    end: datetime | None = db.value(f"SELECT max(valid_to) FROM internal.ended WHERE {_OF_SOURCE}", [source])
    return end
