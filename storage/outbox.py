"""Delivery state: the messages waiting for each channel, the log of attempts, and the digest schedule's progress."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from runfare.storage.database import Database

Kind = Literal["alerts", "digest"]
Outcome = Literal["sent", "partial", "failed", "refused", "dropped"]


class Entry(Struct, frozen=True):
    """One alert or one digest, waiting for one channel."""

    id: int
    channel: str
    kind: Kind
    queued_at: datetime
    payload: str
    only_to: list[str] | None  # the mail recipients who still lack it; None for all
    failures: int
    refused: bool  # by a permanent error, so kept apart from later entries
    next_attempt: datetime | None


class Attempt(Struct, frozen=True):
    attempted_at: datetime
    channel: str
    kind: str
    message_id: str
    outcome: Outcome
    error: str | None
    alerts: int
    workloads: list[str]
    queued_at: datetime
    retry_after: datetime | None
    settings_mark: str  # the hash of the channel's settings


class ChannelState(Struct, frozen=True):
    channel: str
    pending: int  # alerts and digests that it has not received
    oldest: datetime | None
    next_attempt: datetime | None  # None when nothing has failed yet
    last_error: str | None  # None when the last attempt succeeded
    refused: int = 0  # of the pending, those held back after a permanent error


class DigestClock(Struct, frozen=True):
    schedule: str  # the one in force when this was written
    handled_until: datetime  # scheduled times up to this one have been handled
    last_queued: datetime | None  # the last scheduled time that queued a digest


def add_entries(db: Database, channel: str, kind: Kind, payloads: Sequence[str], now: datetime) -> None:
    if kind == "digest":  # a newer digest replaces one that is still waiting
        db.execute("DELETE FROM internal.outbox WHERE channel = ? AND kind = 'digest'", [channel])
    db.execute(
        "INSERT INTO internal.outbox (channel, kind, queued_at, payload) SELECT ?, ?, ?, unnest(?::VARCHAR[])",
        [channel, kind, now, list(payloads)],
    )


def waiting_channels(db: Database) -> list[str]:
    return [channel for (channel,) in db.rows("SELECT DISTINCT channel FROM internal.outbox ORDER BY channel")]


def pending_entries(db: Database, channel: str) -> list[Entry]:
    """Oldest first."""
    columns = ", ".join(Entry.__struct_fields__)
    return [
        Entry(*row)
        for row in db.rows(f"SELECT {columns} FROM internal.outbox WHERE channel = ? ORDER BY id", [channel])
    ]


def remove_entries(db: Database, entries: Sequence[Entry]) -> None:
    db.execute("DELETE FROM internal.outbox WHERE list_contains(?::BIGINT[], id)", [[entry.id for entry in entries]])


def postpone_entries(
    db: Database, entries: Sequence[Entry], *, until: datetime, error: str, refused: bool, only_to: Sequence[str] | None
) -> None:
    db.execute(
        """UPDATE internal.outbox
           SET failures = failures + 1, next_attempt = ?, last_error = ?, refused = ?, only_to = ?
           WHERE list_contains(?::BIGINT[], id)""",
        [until, error, refused, list(only_to) if only_to else None, [entry.id for entry in entries]],
    )


def hold_channel(db: Database, channel: str, until: datetime) -> None:
    db.execute(
        "UPDATE internal.outbox SET next_attempt = greatest(next_attempt, ?) WHERE channel = ?", [until, channel]
    )


def reset_entries(db: Database, channel: str) -> None:
    """Clear a channel's failures, so that all its entries are retried at once."""
    db.execute(
        "UPDATE internal.outbox SET failures = 0, refused = false, next_attempt = NULL WHERE channel = ?", [channel]
    )


def log_attempt(db: Database, attempt: Attempt) -> None:
    values = asdict(attempt)
    db.execute(
        f"INSERT INTO internal.delivery_log ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})",
        list(values.values()),
    )


def last_attempt(db: Database, channel: str) -> Attempt | None:
    columns = ", ".join(Attempt.__struct_fields__)
    rows = db.rows(
        f"SELECT {columns} FROM internal.delivery_log WHERE channel = ? ORDER BY rowid DESC LIMIT 1", [channel]
    )
    return Attempt(*rows[0]) if rows else None


def outbox_state(db: Database) -> list[ChannelState]:
    """Each channel that has something waiting."""
    rows = db.rows(
        """SELECT channel, count(*), min(queued_at), min(next_attempt), arg_max(last_error, id), count_if(refused)
           FROM internal.outbox GROUP BY channel ORDER BY channel"""
    )
    return [ChannelState(*row) for row in rows]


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
