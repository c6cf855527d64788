from datetime import UTC, datetime

import pytest

from runfare.collector.source import SourceError
from tests.support.expected import fixture, parse
from tests.support.one_source import collect_one, fields, reasons

FEED = fixture("gpurentalprices", "api.json")


def test_a_price_is_second_hand_and_has_a_size_only_where_the_feed_gives_one():
    listing = parse("gpurentalprices", FEED)
    assert fields(listing, "provider", "gpu", "gpu_count", "usd_per_hour", "size_known", "suspect")[:3] == [
        ("verda", "H100-SXM", 8, 24, True, None),
        ("jarvislabs", "H100-SXM", 1, 2.8, False, None),
        ("crusoe", None, 1, 2, False, None),
    ]
    assert all(offer.second_hand for offer in listing.offers)


def test_stale_advertised_from_and_serverless_prices_cannot_win():
    listing = parse("gpurentalprices", FEED)
    doubts = dict(fields(listing, "provider", "suspect")[3:])
    expected = {"vultr": "stale", "latitude": "stale", "gmicloud": "from", "newcloud": "advertising"}
    expected |= {"gcp": "host", "salad": "lowest priority"}
    assert list(doubts) == list(expected)
    assert all(word in doubts[provider] for provider, word in expected.items())
    assert reasons(listing) == {"together": "the kind 'committed' is unknown"}


def test_a_feed_that_is_no_longer_updated_is_all_suspect(serve, tmp_path):
    old = collect_one("gpurentalprices", serve({"/api/latest.json": FEED}), tmp_path)
    assert all("stale" in offer.suspect for offer in old.offers)
    assert "2026-03-02" in old.notes[0]


def test_the_mirror_stands_in_for_the_site(serve, tmp_path):
    today = FEED.replace(b"2026-03-02", str(datetime.now(UTC).date()).encode())
    server = serve({"/adriannutiu/gpu-rental-prices/main/data/latest.json": today})
    collection = collect_one("gpurentalprices", server, tmp_path)
    assert (collection.route, collection.offers[0].suspect) == ("mirror", None)


def test_an_undated_feed_fails():
    with pytest.raises(SourceError, match="when it was made"):
        parse("gpurentalprices", FEED.replace(b"generated_at", b"made"))
