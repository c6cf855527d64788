"""Emptying the outbox. Channels work side by side, so that none waits for another."""

from datetime import datetime

from msgspec import Struct

from runfare.config.settings import Settings
from runfare.storage.database import Database
from runfare.storage.outbox import waiting_channels


class DeliveryReport(Struct, frozen=True):
    attempted: int  # rows added to `deliveries`
    problems: list[str]


def deliver_pending(
    db: Database, settings: Settings, *, offline: bool, now: datetime, ignore_backoff: bool = False
) -> DeliveryReport:
    """Call outside a transaction: each result is committed as soon as it is known. A channel's failure never raises."""
    waiting = waiting_channels(db)
    if not waiting:
        return DeliveryReport(0, [])

    from concurrent.futures import ThreadPoolExecutor

    from runfare.notify.channels import is_skipped
    from runfare.notify.courier import ChannelSender
    from runfare.notify.ledger import DeliveryLog

    ledger = DeliveryLog(db, now)
    couriers = []
    for name in waiting:
        channel = settings.channels.get(name)
        if channel is None:
            ledger.drop_channel(name)
        elif not is_skipped(channel, offline=offline):
            couriers.append(ChannelSender(channel, settings, ledger, ignore_backoff=ignore_backoff))
    with ThreadPoolExecutor(max(len(couriers), 1)) as pool:
        list(pool.map(ChannelSender.run, couriers))
    return DeliveryReport(ledger.attempted, sorted(set(ledger.problems)))
