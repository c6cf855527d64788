"""One cycle: collect, store, rank, alert, publish, deliver. Cron and the daemon both run this."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Struct

from runfare.app import App, utc_now
from runfare.catalog.collection import Collection
from runfare.catalog.offer import Offer
from runfare.collector.run import collect
from runfare.collector.suspect import mark_suspects
from runfare.config.settings import Settings
from runfare.notify.delivery import deliver_pending
from runfare.notify.queue import queue_alerts, queue_due_digest
from runfare.recommender.alerts.alert import Alert
from runfare.report.result import Results
from runfare.report.site import write_site
from runfare.services.alerts import record_alerts
from runfare.services.health import send_heartbeat
from runfare.services.recommend import recommend_stored
from runfare.storage.database import Database
from runfare.storage.market import market_prices, source_offers
from runfare.storage.prices import expire_sources, record_collection, record_gpus
from runfare.storage.sources import source_states
from runfare.storage.store import Store, open_snapshot, open_store
from runfare.util.errors import describe_error

OnCollected = Callable[[Collection], None]


class CycleResult(Struct, frozen=True, kw_only=True):
    answer: Results
    collections: list[Collection]
    alerts: list[Alert]
    problems: list[str]  # after collection: the digest, deliveries, the heartbeat
    digest_path: Path | None  # None when it could not be written


def run_cycle(
    app: App,
    names: Sequence[str] | None = None,
    *,
    on_collected: OnCollected | None = None,
    before_store: Callable[[], None] | None = None,
) -> CycleResult:
    """Collect the named sources, or all of them. A whole cycle also retries every pending message."""
    collections = _collect(app, app.settings, names, on_collected)
    if before_store:
        before_store()
    problems: list[str] = []
    with open_store(app.data_dir) as store:
        settings = app.settings  # the daemon may have read an edited config meanwhile
        collections = [collection for collection in collections if collection.source in settings.sources]
        results, alerts = _record_and_rank(store, settings, collections, utc_now())
        digest_path = _write_digest(app, settings, results, store.db, problems)
        store.publish()
        delivery = deliver_pending(store.db, settings, offline=app.offline, now=utc_now(), ignore_backoff=names is None)
        if delivery.attempted:
            store.publish()
    problems += [*delivery.problems, *filter(None, [send_heartbeat(app)])]
    return CycleResult(
        answer=results, collections=collections, alerts=alerts, problems=problems, digest_path=digest_path
    )


def _collect(
    app: App, settings: Settings, names: Sequence[str] | None, on_collected: OnCollected | None
) -> list[Collection]:
    """Without the store's lock, so that a slow source holds up no other run."""
    sources = [source for source in settings.sources.values() if names is None or source.name in names]
    if not sources:
        return []
    with open_snapshot(app.data_dir) as db:
        states = source_states(db) if db else {}
    return collect(
        sources,
        gpus=settings.gpus,
        usd_rates=settings.usd_rates,
        states=states,
        known=partial(_known_offers, app.data_dir),
        data_dir=app.data_dir,
        offline=app.offline,
        secrets=settings.secrets,
        on_collected=on_collected,
    )


def _known_offers(data_dir: Path, source: str) -> list[Offer]:
    with open_snapshot(data_dir) as db:
        return source_offers(db, source) if db else []


def _record_and_rank(
    store: Store, settings: Settings, collections: list[Collection], now: datetime
) -> tuple[Results, list[Alert]]:
    """One transaction, so that an alert is committed with the prices that caused it."""
    recorded = False
    try:
        with store.db.transaction():
            _record(store.db, settings, collections, now)
            recorded = True
            results = recommend_stored(settings, store.db, list(settings.workloads.values()), now)
            alerts = record_alerts(store.db, settings, results, now)
            queue_alerts(store.db, settings, alerts, now)
            queue_due_digest(store.db, settings, results, now)
    except Exception:
        if recorded:  # these prices cannot be collected again, so a fault in ranking must not lose them
            with store.db.transaction():
                _record(store.db, settings, collections, now)
            store.publish()
        raise
    return results, alerts


def _record(db: Database, settings: Settings, collections: list[Collection], now: datetime) -> None:
    files = frozenset(name for name, source in settings.sources.items() if source.kind == "file")
    if any(collection.offers and collection.source not in files for collection in collections):
        collections = mark_suspects(collections, market_prices=market_prices(db), exempt=files, gpus=settings.gpus)
    record_gpus(db, settings.gpus.by_id.values())
    for collection in collections:
        record_collection(db, collection, now=now, max_age=settings.sources[collection.source].max_age)
    expire_sources(db, {name: source.max_age for name, source in settings.sources.items()}, now)


def _write_digest(app: App, settings: Settings, results: Results, db: Database, problems: list[str]) -> Path | None:
    try:
        return write_site(app.site_dir, settings, results, db)
    except Exception as error:  # whatever is wrong with the page, the alerts must still go out
        problems.append(f"the digest could not be written: {describe_error(error)}")
        return None
