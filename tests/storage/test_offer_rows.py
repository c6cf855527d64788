import pytest

from runfare.catalog.offer import KIND_TERMS, Offer
from runfare.storage import offer_rows
from runfare.storage.offer_rows import DETAILS, OFFER_TYPES, by_fingerprint
from runfare.storage.store import open_empty

FIELDS = {"provider": "a", "sku": "s", "label": "H100 SXM", "gpu": "H100-SXM", "usd_per_hour": 2.0}


@pytest.mark.parametrize(
    ("table", "fields"),
    [
        ("internal.offers", DETAILS),
        ("internal.listed", OFFER_TYPES),
        ("internal.kinds", KIND_TERMS),
        ("price_history", OFFER_TYPES),
        ("current_prices", OFFER_TYPES),
        ("prices_at(now())", OFFER_TYPES),
    ],
)
def test_the_migrations_give_every_field_a_column_of_its_type(table, fields):
    with open_empty() as db:
        columns = {name: kind.replace("INTEGER", "BIGINT") for name, kind, *_ in db.rows(f"DESCRIBE FROM {table}")}
    wanted = {name: OFFER_TYPES[name].replace("TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE") for name in fields}
    assert {name: columns.get(name) for name in fields} == wanted


def test_an_added_field_changes_the_fingerprint_only_when_it_is_set(monkeypatch):
    class Later(Offer, frozen=True, kw_only=True):
        fee: float = 0.0
        fans: float | None = None

    (before,) = by_fingerprint([Offer(**FIELDS)])
    monkeypatch.setattr(offer_rows, "ADDED_DEFAULTS", offer_rows.ADDED_DEFAULTS | {"fee": 0.0, "fans": None})
    monkeypatch.setattr(offer_rows, "_ALL_AT_DEFAULTS", tuple(offer_rows.ADDED_DEFAULTS.values()))
    variants = [Later(**FIELDS, **added) for added in ({}, {"fee": 1.0}, {"fans": 1.0}, {"fans": 0.0})]
    found = list(by_fingerprint(variants))
    assert found[0] == before and len(found) == 4
