"""What is remembered between digests: how far the schedule has been served, and what each channel last received."""

from datetime import datetime

from msgspec import Struct

from runfare.storage.database import Database


class DigestClock(Struct, frozen=True):
    schedule: str  # the one in force when this was written
    handled_until: datetime  # slots up to this moment are done with
    last_queued: datetime | None  # the last slot that gave a digest


def digest_clock(db: Database) -> DigestClock | None:
    rows = db.rows("SELECT schedule, handled_until, last_queued FROM internal.digest_clock")
    return DigestClock(*rows[0]) if rows else None


def set_digest_clock(db: Database, clock: DigestClock) -> None:
    db.execute("DELETE FROM internal.digest_clock")
    db.execute(
        "INSERT INTO internal.digest_clock VALUES (?, ?, ?)", [clock.schedule, clock.handled_until, clock.last_queued]
    )


def sent_digest(db: Database, channel: str) -> str | None:
    rows = db.rows("SELECT payload FROM internal.digests_sent WHERE channel = ?", [channel])
    return rows[0][0] if rows else None


def set_sent_digest(db: Database, channel: str, payload: str) -> None:
    db.execute("DELETE FROM internal.digests_sent WHERE channel = ?", [channel])
    db.execute("INSERT INTO internal.digests_sent VALUES (?, ?)", [channel, payload])
