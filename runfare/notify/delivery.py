"""Sending what is in the outbox: retries, the delivery log, and test messages.

Each channel has a thread of its own, so that none waits for another.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from threading import Lock

from msgspec import Struct

from runfare.config.settings import Channel, Settings
from runfare.notify.channels.base import PartlySent, SendError, channel_type, compose, config_hash, is_skipped, send
from runfare.notify.payload import Batch, batches, new_id
from runfare.storage import outbox
from runfare.storage.database import Database
from runfare.storage.outbox import Attempt, Entry, Outcome

_MAX_WAIT = timedelta(days=1)  # a longer one comes from a wrong clock
_AFTER_FAILURE = (timedelta(seconds=5), timedelta(minutes=15))  # the first pause, and the longest
_AFTER_REFUSAL = (timedelta(hours=1), timedelta(hours=6))
# A Retry-After this short is slept through; a longer one is left to a later cycle.
_SHORT_WAIT = timedelta(seconds=5)
_MAX_SHORT_WAITS = 2


class DeliveryReport(Struct, frozen=True):
    attempted: int  # rows added to `deliveries`
    problems: list[str]


def deliver_pending(
    db: Database, settings: Settings, *, offline: bool, now: datetime, ignore_backoff: bool = False
) -> DeliveryReport:
    """Call outside a transaction: each result is committed as soon as it is known. A channel's failure never raises."""
    waiting = outbox.waiting_channels(db)
    if not waiting:
        return DeliveryReport(0, [])

    from concurrent.futures import ThreadPoolExecutor

    log = DeliveryLog(db, now)
    senders = []
    for name in waiting:
        channel = settings.channels.get(name)
        if channel is None:
            log.drop_channel(name)
        elif not is_skipped(channel, offline=offline):
            senders.append(ChannelSender(channel, settings, log, ignore_backoff=ignore_backoff))
    with ThreadPoolExecutor(max(len(senders), 1)) as pool:
        list(pool.map(ChannelSender.run, senders))
    return DeliveryReport(log.attempted, sorted(set(log.problems)))


class Probe(Struct, frozen=True):
    name: str
    kind: str
    ok: bool
    skipped: bool = False  # by offline mode
    error: str | None = None


def probe_channels(names: Sequence[str], settings: Settings, *, offline: bool, now: datetime) -> list[Probe]:
    """Send a test message to each channel. It bypasses the outbox, so it needs no store and is not logged."""
    from concurrent.futures import ThreadPoolExecutor

    def probe(channel: Channel) -> Probe:
        if is_skipped(channel, offline=offline):
            return Probe(channel.name, channel.kind, ok=False, skipped=True)
        batch = Batch(id=new_id())
        try:
            for _, body in compose(channel, batch, settings, now):
                send(channel, batch, body)
        except SendError as error:
            return Probe(channel.name, channel.kind, ok=False, error=str(error))
        return Probe(channel.name, channel.kind, ok=True)

    with ThreadPoolExecutor(max(len(names), 1)) as pool:
        return list(pool.map(probe, [settings.channels[name] for name in names]))


class ChannelSender:
    """Sends one channel's due entries, in as few messages as its limits allow."""

    def __init__(self, channel: Channel, settings: Settings, log: "DeliveryLog", *, ignore_backoff: bool) -> None:
        self._channel = channel
        self._settings = settings
        self._log = log
        self._ignore_backoff = ignore_backoff
        self._short_waits_left = _MAX_SHORT_WAITS
        self._last_sent: datetime | None = None

    def run(self) -> None:
        entries, last = self._log.open(self._channel)
        now = self._log.now()
        if last and _is_waiting(last.retry_after, now):
            if self._ignore_backoff:  # somebody asked for a delivery now
                self._report(
                    f"the server asked for a wait until {last.retry_after:%Y-%m-%d %H:%M:%S} UTC", "will retry"
                )
            return
        self._last_sent = last.attempted_at if last else None
        try:
            for group in batches(entries):
                if any(_is_due(entry, last, now, ignore_backoff=self._ignore_backoff) for entry in group):
                    self._deliver(group)
        except SendError as error:
            self._report(error, "will retry")

    def _deliver(self, entries: Sequence[Entry]) -> bool:
        """Whether all of it arrived. Raises SendError if the channel is down, which ends its run."""
        arrived = True
        for batch, body in self._compose(Batch.of(entries)):
            try:
                self._send_and_record(batch, body)
            except SendError as error:
                if not error.permanent:
                    raise
                self._after_refusal(batch, error)
                arrived = False
        return arrived

    def _compose(self, batch: Batch) -> list[tuple[Batch, bytes]]:
        try:
            return compose(self._channel, batch, self._settings, self._log.now())
        except SendError as error:
            self._log.failed(self._channel, batch, error)
            raise

    def _send_and_record(self, batch: Batch, body: bytes) -> None:
        try:
            self._send(batch, body)
        except PartlySent as partly:
            self._log.sent(self._channel, batch, partly)
        except SendError as error:
            self._log.failed(self._channel, batch, error)
            if error.retry_after is None or error.retry_after > _SHORT_WAIT or not self._short_waits_left:
                raise
            self._short_waits_left -= 1
            time.sleep(error.retry_after.total_seconds())
            self._send_and_record(batch, body)
        else:
            self._log.sent(self._channel, batch)

    def _send(self, batch: Batch, body: bytes) -> None:
        only_to = batch.entries[0].only_to
        channel = self._channel.limited_to(only_to) if only_to else self._channel
        if channel is None:
            raise SendError("the recipients who lack it are no longer in `to`", permanent=True)
        if self._last_sent:
            gap = channel_type(channel.kind).seconds_between_messages
            time.sleep(min(gap, max(0, gap - (self._log.now() - self._last_sent).total_seconds())))
        try:
            send(channel, batch, body)
        finally:
            self._last_sent = self._log.now()

    def _after_refusal(self, batch: Batch, error: SendError) -> None:
        """If a batch mixes new entries with some refused before, send the new alone; if that works, drop the old."""
        old = [entry for entry in batch.entries if entry.refused]
        new = [entry for entry in batch.entries if not entry.refused]
        if batch.entries[0].only_to:
            self._log.drop(batch, str(error), config_hash(self._channel))
        elif not (old and new):
            self._report(error, "kept until the channel works again")
        elif self._deliver(new):
            reason = f"{error}, although later alerts were accepted"
            self._log.drop(Batch.of(old), reason, config_hash(self._channel))

    def _report(self, error: SendError | str, outcome: str) -> None:
        self._log.problems.append(f"channel {self._channel.name}: {error} ({outcome})")


class DeliveryLog:
    """The senders' shared access to the store. Each result is committed in a transaction of its own."""

    def __init__(self, db: Database, now: datetime) -> None:
        self.attempted = 0
        self.problems: list[str] = []
        self._db = db
        self._lock = Lock()
        self._started, self._started_tick = now, time.monotonic()

    def now(self) -> datetime:
        return self._started + timedelta(seconds=time.monotonic() - self._started_tick)

    def open(self, channel: Channel) -> tuple[list[Entry], Attempt | None]:
        """A channel's pending entries and its last attempt. Resets retries when its settings have changed."""
        with self._transaction():
            last = outbox.last_attempt(self._db, channel.name)
            if last and last.settings_mark != config_hash(channel):
                outbox.reset_entries(self._db, channel.name)
                last = None
            return outbox.pending_entries(self._db, channel.name), last

    def sent(self, channel: Channel, batch: Batch, partly: PartlySent | None = None) -> None:
        with self._transaction():
            if partly and partly.retry_to:
                self._postpone(batch.entries, partly, only_to=partly.retry_to)
            else:
                outbox.remove_entries(self._db, batch.entries)
            if batch.kind == "digest":
                outbox.set_sent_digest(self._db, channel.name, batch.entries[0].payload)
            self._record(batch, "partial" if partly else "sent", partly, config_hash(channel))
        if partly:
            self.problems.append(f"channel {channel.name}: {partly}")

    def failed(self, channel: Channel, batch: Batch, error: SendError) -> None:
        with self._transaction():
            until = self._postpone(batch.entries, error, only_to=batch.entries[0].only_to)
            if not error.permanent:  # the channel is down, so its other entries wait as long
                outbox.hold_channel(self._db, channel.name, until)
            self._record(batch, "refused" if error.permanent else "failed", error, config_hash(channel))

    def drop(self, batch: Batch, reason: str, settings_hash: str = "") -> None:
        with self._transaction():
            outbox.remove_entries(self._db, batch.entries)
            self._record(batch, "dropped", SendError(reason), settings_hash)
        self.problems.append(f"channel {batch.entries[0].channel}: gave up {batch.summary}: {reason}")

    def drop_channel(self, name: str) -> None:
        for entries in batches(outbox.pending_entries(self._db, name)):
            self.drop(Batch.of(entries), "the channel is no longer in the config")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._db.transaction():
            yield

    def _postpone(self, entries: Sequence[Entry], error: SendError, only_to: Sequence[str] | None) -> datetime:
        until = self.now() + _backoff(error, entries)
        outbox.postpone_entries(
            self._db, entries, until=until, error=str(error), refused=error.permanent, only_to=only_to
        )
        return until

    def _record(self, batch: Batch, outcome: Outcome, error: SendError | None, settings_hash: str) -> None:
        now = self.now()
        attempt = Attempt(
            attempted_at=now,
            channel=batch.entries[0].channel,
            kind=batch.kind,
            message_id=batch.id,
            outcome=outcome,
            error=str(error) if error else None,
            alerts=len(batch.alerts),
            workloads=batch.workloads,
            queued_at=min(entry.queued_at for entry in batch.entries),
            retry_after=now + error.retry_after if error and error.retry_after else None,
            settings_mark=settings_hash,
        )
        outbox.log_attempt(self._db, attempt)
        self.attempted += 1


def _backoff(error: SendError, entries: Sequence[Entry]) -> timedelta:
    """Doubles with each failure. A server's Retry-After replaces it the first time, and is always the minimum."""
    failures = max(entry.failures for entry in entries)
    if error.retry_after and failures == 0:
        return error.retry_after
    first, longest = _AFTER_REFUSAL if error.permanent else _AFTER_FAILURE
    return max(min(first * (1 << min(failures, 10)), longest), error.retry_after or timedelta())


def _is_waiting(until: datetime | None, now: datetime) -> bool:
    return until is not None and now < until <= now + _MAX_WAIT


def _is_due(entry: Entry, last: Attempt | None, now: datetime, *, ignore_backoff: bool) -> bool:
    """`last` is the channel's last attempt: once that has succeeded, entries refused earlier are due again."""
    works_again = entry.only_to is None and last is not None and last.outcome == "sent"
    return works_again or (ignore_backoff and not entry.refused) or not _is_waiting(entry.next_attempt, now)
