"""Moving spans from the listing into the history."""

from datetime import datetime

from runfare.storage.database import Database, Params
from runfare.storage.offer_rows import DETAIL_TYPES, same

_DETAILS = ", ".join(DETAIL_TYPES)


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
