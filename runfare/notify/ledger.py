"""The couriers' one way to the store: a result at a time, each in its own transaction."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from threading import Lock

from runfare.config.settings import Channel
from runfare.notify.channels import config_hash
from runfare.notify.failure import PartlySent, SendError
from runfare.notify.payload import Batch, batches
from runfare.notify.retry import pause_after
from runfare.storage import outbox
from runfare.storage.database import Database
from runfare.storage.outbox import Attempt, Entry, Outcome, set_sent_digest


class DeliveryLog:
    def __init__(self, db: Database, now: datetime) -> None:
        self.attempted = 0
        self.problems: list[str] = []
        self._db = db
        self._lock = Lock()
        self._started, self._started_tick = now, time.monotonic()

    def now(self) -> datetime:
        return self._started + timedelta(seconds=time.monotonic() - self._started_tick)

    def open(self, channel: Channel) -> tuple[list[Entry], Attempt | None]:
        """What waits for a channel, and its last attempt. Edited settings wipe the slate: the user has mended it."""
        with self._transaction():
            last = outbox.last_attempt(self._db, channel.name)
            if last and last.settings_mark != config_hash(channel):
                outbox.reset_entries(self._db, channel.name)
                last = None
            return outbox.pending_entries(self._db, channel.name), last

    def sent(self, channel: Channel, parcel: Batch, partly: PartlySent | None = None) -> None:
        with self._transaction():
            if partly and partly.retry_to:
                self._postpone(parcel.entries, partly, only_to=partly.retry_to)
            else:
                outbox.remove_entries(self._db, parcel.entries)
            if parcel.kind == "digest":
                set_sent_digest(self._db, channel.name, parcel.entries[0].payload)
            self._log(parcel, "partial" if partly else "sent", partly, config_hash(channel))
        if partly:
            self.problems.append(f"channel {channel.name}: {partly}")

    def failed(self, channel: Channel, parcel: Batch, error: SendError) -> None:
        with self._transaction():
            until = self._postpone(parcel.entries, error, only_to=parcel.entries[0].only_to)
            if not error.permanent:  # the channel is down, so what was to follow waits as long
                outbox.hold_channel(self._db, channel.name, until)
            self._log(parcel, "refused" if error.permanent else "failed", error, config_hash(channel))

    def drop(self, parcel: Batch, reason: str, mark: str = "") -> None:
        with self._transaction():
            outbox.remove_entries(self._db, parcel.entries)
            self._log(parcel, "dropped", SendError(reason), mark)
        self.problems.append(f"channel {parcel.entries[0].channel}: gave up {parcel.summary}: {reason}")

    def drop_channel(self, name: str) -> None:
        for entries in batches(outbox.pending_entries(self._db, name)):
            self.drop(Batch.of(entries), "the channel is no longer in the config")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._db.transaction():
            yield

    def _postpone(self, entries: Sequence[Entry], error: SendError, only_to: Sequence[str] | None) -> datetime:
        until = self.now() + pause_after(error, entries)
        outbox.postpone_entries(
            self._db, entries, until=until, error=str(error), refused=error.permanent, only_to=only_to
        )
        return until

    def _log(self, parcel: Batch, outcome: Outcome, error: SendError | None, mark: str) -> None:
        now = self.now()
        attempt = Attempt(
            attempted_at=now,
            channel=parcel.entries[0].channel,
            kind=parcel.kind,
            message_id=parcel.id,
            outcome=outcome,
            error=str(error) if error else None,
            alerts=len(parcel.notices),
            workloads=parcel.workloads,
            queued_at=min(entry.queued_at for entry in parcel.entries),
            retry_after=now + error.retry_after if error and error.retry_after else None,
            settings_mark=mark,
        )
        outbox.log_attempt(self._db, attempt)
        self.attempted += 1
