"""A test message to each channel. It bypasses the outbox, so it needs no store and leaves no trace."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from msgspec import Struct

from runfare.config.settings import Channel, Settings
from runfare.notify import channels
from runfare.notify.failure import SendError
from runfare.notify.payload import Batch, new_id


class Probe(Struct, frozen=True):
    name: str
    kind: str
    ok: bool
    skipped: bool = False  # by offline mode
    error: str | None = None


def probe_channels(names: Sequence[str], settings: Settings, *, offline: bool, now: datetime) -> list[Probe]:
    def probe(channel: Channel) -> Probe:
        if channels.is_skipped(channel, offline=offline):
            return Probe(channel.name, channel.kind, ok=False, skipped=True)
        parcel = Batch(id=new_id())
        try:
            for _, body in channels.compose(channel, parcel, settings, now):
                channels.send(channel, parcel, body)
        except SendError as error:
            return Probe(channel.name, channel.kind, ok=False, error=str(error))
        return Probe(channel.name, channel.kind, ok=True)

    with ThreadPoolExecutor(max(len(names), 1)) as pool:
        return list(pool.map(probe, [settings.channels[name] for name in names]))
