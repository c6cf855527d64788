"""What waits in the outbox.

Payloads are worded when they are queued and hold only plain values, so a change to Alert or Plan cannot strand one.
Later releases must read what earlier ones stored: give every new field a default, and rename none.
"""

import os
from datetime import datetime
from typing import Any

from msgspec import Struct


def new_id() -> str:
    return os.urandom(16).hex()


class Notice(Struct, frozen=True, kw_only=True):
    """One alert."""

    id: str
    at: datetime
    topic: str  # a newer notice on the same topic overtakes this one
    workload: str | None = None
    title: str
    lines: list[str] = []
    cautions: list[str] = []  # for when there is no room for the lines
    url: str | None = None
    provider: str | None = None
    alert: dict[str, Any] = {}  # as in the commands' JSON


class Winner(Struct, frozen=True, kw_only=True):
    """One workload in a digest."""

    workload: str
    headline: str
    lines: list[str] = []
    moved: str | None = None  # since the channel's last digest
    cautions: list[str] = []  # for when there is no room for the lines
    url: str | None = None
    provider: str | None = None
    plan_name: str | None = None
    pick: tuple[str, ...] = ()
    cost_usd: float | None = None  # the total, or for serving the cost of a million tokens
    table: list[list[str]] = []  # the best plans, under a row of headings
    plan: dict[str, Any] | None = None  # as in the commands' JSON


class Digest(Struct, frozen=True, kw_only=True):
    id: str
    at: datetime
    as_of: datetime
    since: datetime | None = None  # the channel's last digest
    prices: str
    stale: bool = False  # a winner rests on a stale price
    notices: list[str] = []
    winners: list[Winner] = []
