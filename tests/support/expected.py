"""Checks that every source shares: spot checks of a recording, and fuzzing with a mutated fixture."""

import csv
import json
import random

import pytest

from runfare.catalog.labels import GpuCatalog
from runfare.collector.parsing import guarded
from runfare.collector.registry import BUILT_IN
from runfare.collector.source import SourceError
from tests.support.paths import ROOT, shared

ODD_VALUES = [None, True, False, 0, -1, 0.5, 1e308, 10**400, float("nan"), "", "x", "8", "\0\ud800", [], {}, [[]], [0]]
ODD_BYTES = [b"", b"\0", b"\xff", b"<", b"</table>", b"<td>", b'"', b"-", b"$", b"9" * 400, b"NaN", b",", b"\n"]


def fixture(source, name):
    return (ROOT / "tests/collector/fixtures" / source / name).read_bytes()


def parse(source, body):
    return BUILT_IN[source].load().parse(body, GpuCatalog())


def assert_reproduces(source, recording, *, ignore=()):
    """Each row of the recording's `.expected.csv` is some offer. An empty cell, or an ignored column, matches all."""
    path = shared(f"providers/{source}/{recording}")
    assert_has_expected_rows(parse(source, path.read_bytes()).offers, path, ignore)


def assert_has_expected_rows(offers, path, ignore=()):
    with path.with_suffix(".expected.csv").open(encoding="utf-8", newline="") as file:
        rows = [
            {name: cell for name, cell in row.items() if cell and name not in ignore} for row in csv.DictReader(file)
        ]
    assert rows
    missing = [row for row in rows if not any(_matches(offer, row) for offer in offers)]
    assert not missing, "\n".join(map(str, missing))


def _matches(offer, row):
    return all(_same(offer, column, cell) for column, cell in row.items())


def _same(offer, column, cell):
    if column == "source_label":
        return cell in (offer.sku, offer.label)
    value = getattr(offer, column)
    if isinstance(value, bool):
        return cell == str(value).lower()
    if isinstance(value, int | float):
        return value == pytest.approx(float(cell), abs=5e-5)
    return value == cell


def assert_survives_fuzzing(source, body, *, rounds=150, seed=0):
    """Mutated replies give offers, rejections or a SourceError that the parser itself raised."""
    chance = random.Random(seed)
    is_json = body.lstrip().startswith((b"{", b"["))
    for turn in range(rounds):
        mutated = _with_odd_values(body, chance) if is_json and turn % 4 else _with_odd_bytes(body, chance)
        try:
            with guarded():
                listing = parse(source, mutated)
        except SourceError as error:
            assert error.__cause__ is None, f"round {turn}: {error}"
            continue
        for offer in listing.offers:
            assert all(isinstance(words, str) for words in (offer.provider, offer.sku, offer.label, offer.region or ""))
            assert type(offer.gpu_count) is int and type(offer.max_nodes) is int
            assert offer.available is None or isinstance(offer.available, bool)
        assert all(rejection.reason for rejection in listing.rejected)


def _with_odd_values(body, chance):
    document = json.loads(body)
    places = list(_places(document))
    for parent, key in chance.choices(places, k=chance.randint(1, 3)):
        if isinstance(parent, dict) and chance.random() < 0.2:
            parent.pop(key, None)
        else:
            parent[key] = chance.choice(ODD_VALUES)
    return json.dumps(document).encode()


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


def _with_odd_bytes(body, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(body) + 1)
        end = start + chance.choice([0, 1, 1, 5, 40, 300, len(body) // 3])
        body = body[:start] + chance.choice(ODD_BYTES) + body[end:]
    return body
