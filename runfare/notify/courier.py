"""One channel's round: what is due, in as few messages as its limits allow."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from runfare.config.settings import Channel, Settings
from runfare.notify import channels
from runfare.notify.failure import PartlySent, SendError
from runfare.notify.ledger import DeliveryLog
from runfare.notify.payload import Batch, batches
from runfare.notify.retry import is_due, is_waiting
from runfare.storage.outbox import Entry

# A Retry-After this short is waited out on the spot; a longer one is left to a later cycle.
_SHORT_WAIT = timedelta(seconds=5)
_SHORT_WAITS_IN_A_ROUND = 2


class ChannelSender:
    def __init__(self, channel: Channel, settings: Settings, ledger: DeliveryLog, *, ignore_backoff: bool) -> None:
        self._channel = channel
        self._settings = settings
        self._ledger = ledger
        self._ignore_backoff = ignore_backoff
        self._short_waits_left = _SHORT_WAITS_IN_A_ROUND
        self._last_sent: datetime | None = None

    def run(self) -> None:
        entries, last = self._ledger.open(self._channel)
        now = self._ledger.now()
        if last and is_waiting(last.retry_after, now):
            if self._ignore_backoff:  # somebody asked for a delivery now
                self._report(
                    f"the server asked for a wait until {last.retry_after:%Y-%m-%d %H:%M:%S} UTC", "will retry"
                )
            return
        self._last_sent = last.attempted_at if last else None
        try:
            for batch in batches(entries):
                if any(is_due(entry, last, now, ignore_backoff=self._ignore_backoff) for entry in batch):
                    self._deliver(batch)
        except SendError as error:
            self._report(error, "will retry")

    def _deliver(self, batch: Sequence[Entry]) -> bool:
        """Whether all of it arrived. Raises SendError if the channel is down, which ends the round."""
        arrived = True
        for parcel, body in self._compose(Batch.of(batch)):
            try:
                self._send_patiently(parcel, body)
            except SendError as error:
                if not error.permanent:
                    raise
                self._after_refusal(parcel, error)
                arrived = False
        return arrived

    def _compose(self, parcel: Batch) -> list[tuple[Batch, bytes]]:
        try:
            return channels.compose(self._channel, parcel, self._settings, self._ledger.now())
        except SendError as error:
            self._ledger.failed(self._channel, parcel, error)
            raise

    def _send_patiently(self, parcel: Batch, body: bytes) -> None:
        try:
            self._send(parcel, body)
        except PartlySent as partly:
            self._ledger.sent(self._channel, parcel, partly)
        except SendError as error:
            self._ledger.failed(self._channel, parcel, error)
            if error.retry_after is None or error.retry_after > _SHORT_WAIT or not self._short_waits_left:
                raise
            self._short_waits_left -= 1
            time.sleep(error.retry_after.total_seconds())
            self._send_patiently(parcel, body)
        else:
            self._ledger.sent(self._channel, parcel)

    def _send(self, parcel: Batch, body: bytes) -> None:
        only_to = parcel.entries[0].only_to
        recipients = tuple(address for address in self._channel.to if only_to is None or address in only_to)
        if only_to and not recipients:
            raise SendError("the recipients who lack it are no longer in `to`", permanent=True)
        if self._last_sent:
            gap = channels.transport_of(self._channel).SECONDS_BETWEEN_MESSAGES
            time.sleep(min(gap, max(0, gap - (self._ledger.now() - self._last_sent).total_seconds())))
        try:
            channels.send(replace(self._channel, to=recipients), parcel, body)
        finally:
            self._last_sent = self._ledger.now()

    def _after_refusal(self, parcel: Batch, error: SendError) -> None:
        """Entries refused before ride along with new ones. If the new ones get through alone, the old are at fault."""
        old = [entry for entry in parcel.entries if entry.refused]
        new = [entry for entry in parcel.entries if not entry.refused]
        if parcel.entries[0].only_to:
            self._ledger.drop(parcel, str(error), channels.config_hash(self._channel))
        elif not (old and new):
            self._report(error, "kept until the channel works again")
        elif self._deliver(new):
            reason = f"{error}, although later alerts were accepted"
            self._ledger.drop(Batch.of(old), reason, channels.config_hash(self._channel))

    def _report(self, error: SendError | str, fate: str) -> None:
        self._ledger.problems.append(f"channel {self._channel.name}: {error} ({fate})")
