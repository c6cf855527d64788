"""The source interface: settings, context, routes and errors."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.util.errors import RunfareError

OptionValue = bool | float | str | tuple[str, ...]


class SourceSettings(Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # a built-in source's name, or "file"
    every: timedelta = timedelta(minutes=10)
    max_age: timedelta = timedelta(hours=6)
    timeout: timedelta = timedelta(seconds=60)
    reply_timeout: timedelta | None = None  # for one reply, where `timeout` is long to allow for a provider's waits
    api_key: str | None = None
    base_url: str | None = None
    discount: float = 0.0  # applied when ranking; history keeps list prices
    path: Path | None = None
    options: dict[str, OptionValue] = {}  # the registry's defaults, overlaid with the user's
    problem: str | None = None  # an unset variable, which fails this source alone

    def __repr__(self) -> str:
        return f"SourceSettings({self.name!r})"  # the default would print the key


class SourceError(RunfareError):
    """A reply that cannot be used as a complete listing."""


class HttpError(SourceError):
    """A reply whose status is an error, after any retries."""

    def __init__(self, message: str, status: int, retry_after: timedelta | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class OfflineError(SourceError):
    """Offline mode kept a request from being sent."""


class Fetcher(Protocol):
    """Requests under the HTTP policy. Each gives the decoded body of a good reply or raises SourceError."""

    async def get(
        self, url: str, *, params: Mapping[str, str | int] | None = None, headers: Mapping[str, str] | None = None
    ) -> bytes: ...

    async def post(self, url: str, *, json: object, headers: Mapping[str, str] | None = None) -> bytes: ...

    def pace(self, seconds: float) -> None:
        """From now on, leave this long between a reply and the next request, a retry included."""


class Context(Struct, frozen=True, kw_only=True):
    http: Fetcher
    settings: SourceSettings
    gpus: GpuCatalog
    now: datetime
    known: Callable[[], Sequence[Offer]]  # this source's last stored offers, stale or not
    usd_rates: Mapping[str, float] = {}  # the user's
    memory: dict[str, str] = {}  # stored with the source's state; a source may change it


class Supplement(Struct, frozen=True):
    """Offers that a route lacks and another place lists. Its failure does not fail the route."""

    name: str
    fetch: Callable[[Context], Awaitable[Listing]]
    covers: Callable[[Offer], bool]  # which offers come from it
    optional: bool = False  # it may list nothing, and its failure is reported only once it has given offers


class Route(Struct, frozen=True):
    name: str
    fetch: Callable[[Context], Awaitable[Listing]]
    needs_key: bool = False
    poorer: bool = False  # shows no stock or sizes, so it serves only once a better route's offers are stale
    partial: bool = False  # lists only some products, which a better route need not have confirmed
    supplement: Supplement | None = None


class Source(Struct, frozen=True):
    """Each source module defines one, named SOURCE."""

    routes: tuple[Route, ...]  # tried in order
    parse: Callable[[bytes, GpuCatalog], Listing]  # a saved reply of any route, before any filter

    @classmethod
    def at(cls, url: str, parse: Callable[[bytes, GpuCatalog], Listing], route: str = "api") -> "Source":
        """A source whose whole listing is the reply to one GET."""

        async def fetch(context: Context) -> Listing:
            return parse(await context.http.get(url), context.gpus)

        return cls(routes=(Route(route, fetch),), parse=parse)
