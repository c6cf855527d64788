"""The config file's content, checked and with defaults filled in."""

from collections.abc import Mapping
from datetime import datetime, time
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from runfare.catalog.collection import SourceState
from runfare.catalog.labels import GpuCatalog
from runfare.collector.source import SourceSettings
from runfare.config.sources import DEFAULT_MAX_AGE
from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.workload import Workload


class Channel(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["slack", "email", "webhook"]
    url: str = ""  # a credential
    host: str = ""
    port: int = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: str | None = None
    sender: str = ""
    to: tuple[str, ...] = ()
    ca_file: Path | None = None  # trusted besides the system's authorities
    problem: str | None = None  # an unset variable, which fails this channel alone

    def __repr__(self) -> str:
        return f"Channel({self.name!r})"  # the default would print credentials


class DigestSchedule(Struct, frozen=True, kw_only=True):
    weekdays: tuple[int, ...]  # Monday is 0
    at: time
    timezone: str = "UTC"


class Settings(Struct, frozen=True, kw_only=True):
    path: Path | None  # None when there is no config file
    gpus: GpuCatalog
    sources: dict[str, SourceSettings]  # those that are collected
    workloads: dict[str, Workload]
    workload_tables: dict[str, Any] = {}  # as written, so that flags can change single keys
    usd_rates: dict[str, float] = {}
    alerts: AlertRules = AlertRules()
    digest_schedule: DigestSchedule | None = None
    timezone: str = "UTC"
    digest_url: str | None = None  # where the team publishes the page, for links in messages
    channels: dict[str, Channel] = {}
    heartbeat_url: str | None = None
    listen: tuple[str, int] | None = None  # where the daemon serves the digest and /healthz
    secrets: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()

    def stale_sources(self, states: Mapping[str, SourceState], now: datetime) -> frozenset[str]:
        """A stored source that the config no longer collects ages by the default."""
        max_ages = {name: source.max_age for name, source in self.sources.items()}
        return frozenset(
            name for name, state in states.items() if state.is_stale(now, max_ages.get(name, DEFAULT_MAX_AGE))
        )

    def __repr__(self) -> str:
        return f"Settings({self.path})"  # the default would print credentials
