"""The alert log, each workload's best plan over time, and the state of the alert rules."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.offer import IDENTITY, OfferKey
from runfare.recommender.alerts.alert import Alert
from runfare.recommender.alerts.observation import UNLISTED, Stock, offer_key
from runfare.recommender.alerts.rules import AlertState
from runfare.recommender.plan import Plan
from runfare.storage.database import Database
from runfare.storage.offer_rows import NULLABLE
from runfare.storage.unreadable import unreadable_instead_of

Subject = Literal["workload", "source", "watch"]
T = TypeVar("T")

# So that a workload that is commented out for a few days keeps its state.
KEPT_WHEN_REMOVED = timedelta(days=7)
# Bounds the search for an offer's earlier state, so that it reads only the end of a long history.
LOOK_BACK = timedelta(days=30)

_IS_OFFER = " AND ".join(f"{name} {'IS NOT DISTINCT FROM' if name in NULLABLE else '='} ?" for name in IDENTITY)


def load_alert_states(db: Database, subject: Subject, state_type: type[T]) -> dict[str, T]:
    """Skips a state that cannot be decoded: that may repeat an alert, whereas raising would stop the refresh."""
    states = {}
    for name, payload in db.rows("SELECT name, payload FROM internal.alert_memory WHERE subject = ?", [subject]):
        with suppress(msgspec.DecodeError):
            states[name] = msgspec.json.decode(payload, type=state_type)
    return states


class Announced(Struct, frozen=True):
    """What the alert rules hold about a workload, for pages and launch files."""

    plans: tuple[Plan, ...] = ()  # as last announced, in order
    shortlist: tuple[Plan, ...] = ()  # the same if a list was announced, and empty for a single pick
    last_change: Alert | None = None  # of the winner, whether or not it was announced


def announced(db: Database | None) -> dict[str, Announced]:
    """By workload. Pass a `shortlist` to `plans_to_try`."""
    states = load_alert_states(db, "workload", AlertState) if db else {}
    return {
        name: Announced(state.announced_plans, state.shortlist.plans if state.shortlist else (), state.last_change)
        for name, state in states.items()
    }


def save_alert_states(db: Database, subject: Subject, states: Mapping[str, object], now: datetime) -> None:
    names = list(states)
    db.execute(
        "DELETE FROM internal.alert_memory WHERE subject = ? AND (list_contains(?::VARCHAR[], name) OR saved_at < ?)",
        [subject, names, now - KEPT_WHEN_REMOVED],
    )
    db.execute(
        "INSERT INTO internal.alert_memory SELECT ?, unnest(?::VARCHAR[]), ?, unnest(?::VARCHAR[])",
        [subject, names, now, [_json(state) for state in states.values()]],
    )


def has_subscribers(db: Database) -> bool:
    """Whether a workload or a watch is being followed, or a message waits."""
    followed = "EXISTS (FROM internal.alert_memory WHERE subject <> 'source')"
    return bool(db.value(f"SELECT {followed} OR EXISTS (FROM internal.outbox)"))


def add_alerts(db: Database, alerts: Sequence[Alert]) -> None:
    if not alerts:
        return
    last = db.value("SELECT coalesce(max(id), 0) FROM internal.alert_log")
    db.execute(
        """INSERT INTO internal.alert_log
           SELECT unnest(?::BIGINT[]), unnest(?::TIMESTAMPTZ[]), unnest(?::VARCHAR[]), unnest(?::VARCHAR[])""",
        [
            list(range(last + 1, last + 1 + len(alerts))),
            [alert.at for alert in alerts],
            [alert.workload for alert in alerts],
            [_json(alert) for alert in alerts],
        ],
    )


def recent_alerts(db: Database, *, limit: int, workload: str | None = None) -> list[Alert]:
    """Newest first."""
    rows = db.rows(
        "SELECT payload FROM internal.alert_log WHERE $1::VARCHAR IS NULL OR workload = $1 ORDER BY id DESC LIMIT $2",
        [workload, limit],
    )
    alerts = []
    for (payload,) in rows:
        with suppress(msgspec.DecodeError):
            alerts.append(msgspec.json.decode(payload, type=Alert))
    return alerts


def add_recommendations(db: Database, best: Mapping[str, Plan | None], now: datetime) -> None:
    if best:
        db.execute(
            "INSERT INTO internal.recommendation_log SELECT ?, unnest(?::VARCHAR[]), unnest(?::VARCHAR[])",
            [now, list(best), [plan and _json(plan) for plan in best.values()]],
        )


class StoredListings:
    """The offers behind plans, for the alert rules. Workloads often share a winner, so lookups are cached."""

    def __init__(self, db: Database, now: datetime) -> None:
        self._db = db
        self._since = now - LOOK_BACK
        self._spans: dict[OfferKey, list[tuple[bool | None, float, datetime, datetime | None]]] = {}
        self._now: dict[OfferKey, Stock] = {}

    def now(self, plan: Plan) -> Stock:
        key = offer_key(plan)
        if key not in self._now:
            query = f"SELECT available, true, usd_per_gpu_hour, valid_from FROM current_prices WHERE {_IS_OFFER}"
            rows = self._db.rows(query, list(key))
            self._now[key] = Stock(*rows[0]) if rows else replace(UNLISTED, unread_row=unread_row(self._db, key))
        return self._now[key]

    def before(self, plan: Plan) -> Stock | None:
        key = offer_key(plan)
        if key not in self._spans:
            self._spans[key] = self._db.rows(
                f"""SELECT available, usd_per_gpu_hour, valid_from, valid_to FROM price_history
                    WHERE {_IS_OFFER} AND known_until > ? ORDER BY valid_from DESC LIMIT 2""",
                [*key, self._since],
            )
        if len(self._spans[key]) < 2:
            return None
        (_, _, began, _), (available, price, _, ended) = self._spans[key]
        return Stock(available, True, price, ended) if ended == began else UNLISTED


def unread_row(db: Database, key: OfferKey) -> str | None:
    row = unreadable_instead_of(db, key)
    return f"{row.row}: {row.reason}" if row else None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
