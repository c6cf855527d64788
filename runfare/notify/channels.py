"""What every kind of channel has in common."""

from datetime import datetime
from hashlib import sha256
from importlib import import_module
from typing import Protocol, cast
from urllib.parse import urlsplit

from runfare.config.settings import Channel, Settings
from runfare.notify.failure import SendError
from runfare.notify.payload import Batch
from runfare.util.hosts import is_loopback

_MODULES = {"slack": "slack", "email": "mail", "webhook": "webhook"}


class Transport(Protocol):
    """A module for one kind of channel."""

    SECONDS_BETWEEN_MESSAGES: float

    def compose(self, parcel: Batch, channel: Channel, settings: Settings, now: datetime) -> bytes | None:
        """None if the parcel must be split; one with a single entry always fits."""

    def send(self, channel: Channel, parcel: Batch, body: bytes) -> None:
        """Ends within a deadline of its own, and raises SendError unless the whole message was accepted."""


def transport_of(channel: Channel) -> Transport:
    """Imported on demand, so that a Slack user never waits for the mail libraries."""
    return cast(Transport, import_module(f"runfare.notify.{_MODULES[channel.kind]}"))


def compose(channel: Channel, parcel: Batch, settings: Settings, now: datetime) -> list[tuple[Batch, bytes]]:
    """The parcel as one message if it can be, else as several. Raises nothing but SendError."""
    if channel.problem:
        raise SendError(channel.problem)
    try:
        body = transport_of(channel).compose(parcel, channel, settings, now)
    except Exception as error:
        hint = "; check `from` and `to`" if channel.kind == "email" else ""
        raise SendError(f"the message could not be written ({type(error).__name__}){hint}") from None
    if body:
        return [(parcel, body)]
    return [message for half in parcel.halves() for message in compose(channel, half, settings, now)]


def send(channel: Channel, parcel: Batch, body: bytes) -> None:
    """Raises nothing but SendError."""
    try:
        transport_of(channel).send(channel, parcel, body)
    except SendError:
        raise
    except Exception as error:  # its text is left out because it may quote the address or the password
        raise SendError(f"unexpected {type(error).__name__} while sending") from None


def is_skipped(channel: Channel, *, offline: bool) -> bool:
    """Whether offline mode keeps the channel from being contacted. One with no host fails without a look-up."""
    try:
        host = channel.host if channel.kind == "email" else urlsplit(channel.url).hostname
    except ValueError:
        return offline
    if not host:
        return offline and not channel.problem
    return offline and not is_loopback(host)


def config_hash(channel: Channel) -> str:
    """Changes when the channel is edited. It is stored, so it is too short to confirm a guess at a password."""
    values = [str(getattr(channel, field)) for field in channel.__struct_fields__]
    return sha256(repr(values).encode()).hexdigest()[:4]
