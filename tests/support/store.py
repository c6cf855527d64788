"""Offers and collections for tests of the store."""

from datetime import UTC, datetime, timedelta

from runfare.catalog.collection import Collection
from runfare.catalog.offer import Offer
from runfare.storage.prices import record_collection

START = datetime(2026, 3, 1, tzinfo=UTC)
MAX_AGE = timedelta(hours=6)


def hour(number):
    return START + timedelta(hours=number)


def offer(sku="a", usd_per_hour=2.0, **fields):
    defaults = {"source": "acme", "provider": "acme", "label": "H100 SXM", "gpu": "H100-SXM"}
    return Offer(sku=sku, usd_per_hour=usd_per_hour, **defaults | fields)


def record(db, at, *offers, source="acme", outcome="ok", now=None, max_age=MAX_AGE, route="api", **fields):
    collection = Collection(source=source, at=at, outcome=outcome, route=route, offers=list(offers), **fields)
    record_collection(db, collection, now=now or at, max_age=max_age)


def spans(db, columns="sku, usd_per_hour, valid_from, valid_to"):
    return db.rows(f"SELECT {columns} FROM price_history ORDER BY source, sku, valid_from")
