import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from runfare.catalog.labels import GpuCatalog
from runfare.collector.source import Context, SourceError, SourceSettings
from runfare.collector.sources import azure
from runfare.config.sources import read_sources
from tests.support.expected import fixture, parse
from tests.support.loopback import Reply
from tests.support.one_source import collect_one, fields, reasons
from tests.support.recorded_market import azure_pages

REPLY = fixture("azure", "api.json")
ITEMS = json.loads(REPLY)["Items"]
ON_DEMAND = ITEMS[0]
WAIT_HEADER = "x-ms-ratelimit-retailPrices-retry-after"


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(azure, "PAUSE_SECONDS", 0)


def test_only_public_linux_prices_count_and_a_reservation_is_spread_over_its_term():
    listing = parse("azure", REPLY)
    assert fields(listing, "gpu", "gpu_count", "tier", "term_months", "usd_per_hour") == [
        ("H100-SXM", 8, "on-demand", None, 96),
        ("H100-SXM", 8, "spot", None, 24),
        ("H100-SXM", 8, "reserved", 36, 40),
        ("H100-NVL", 2, "on-demand", None, 14),
        ("A100-SXM-40GB", 8, "on-demand", None, 28),
    ]
    assert list(reasons(listing)) == ["Standard_ND999_v9"]
    assert [offer.max_nodes > 1 for offer in listing.offers] == [True, True, True, False, True]


@pytest.mark.parametrize(
    "change",
    [
        {"currencyCode": "EUR"},
        {"unitOfMeasure": "100 Hours"},
        {"retailPrice": 0},
        {"type": "Reservation"},
        {"type": "X"},
    ],
)
def test_a_price_that_cannot_be_read_is_rejected(change):
    listing = parse("azure", json.dumps({"Items": [ON_DEMAND | change]}).encode())
    assert (len(listing.offers), len(listing.rejected)) == (0, 1)


def test_every_page_is_read_and_regions_narrow_the_result(serve, tmp_path):
    server = serve(azure_pages(ITEMS))
    assert len(collect_one("azure", server, tmp_path).offers) == 5
    assert "$skip" in server.requests[2].query
    assert all(request.query["$filter"].count("armSkuName") <= 10 for request in server.requests)
    assert fields(collect_one("azure", server, tmp_path, regions=("EastUS",)), "gpu") == [("H100-NVL",)]
    assert "did you mean 'eastus'" in collect_one("azure", server, tmp_path, regions=("east-us",)).error


def test_the_price_in_force_counts_even_when_another_is_lower(serve, tmp_path):
    past = ON_DEMAND | {"retailPrice": 50, "effectiveStartDate": "2020-01-01T00:00:00Z"}
    future = ON_DEMAND | {"retailPrice": 60, "effectiveStartDate": "2999-01-01T00:00:00Z"}
    collection = collect_one("azure", serve(azure_pages([future, ON_DEMAND, past])), tmp_path)
    assert fields(collection, "usd_per_hour") == [(96,)]


@pytest.mark.parametrize(
    ("later_page", "said"),
    [
        (lambda skip: Reply(b"", 400), "HTTP 400"),
        (lambda skip: b'{"Items": [', "cut short"),
        (lambda skip: {"Items": [], "NextPageLink": f"{azure.API}?$skip=1"}, "loop"),
        (lambda skip: {"Items": [], "NextPageLink": f"{azure.API}?$skip={skip + 1}"}, "no end"),
    ],
)
def test_paging_that_fails_or_loops_fails_the_collection(serve, tmp_path, later_page, said):
    def pages(request):
        skip = int(request.query.get("$skip", 0))
        return later_page(skip) if skip else {"Items": ITEMS, "NextPageLink": f"{azure.API}?$skip=1"}

    collection = collect_one("azure", serve({"*": pages}), tmp_path)
    assert (collection.outcome, collection.offers) == ("failed", [])
    assert said in collection.error


def test_a_link_to_another_host_is_not_followed():
    asked = []

    async def get(url):
        asked.append(url)
        return json.dumps({"Items": ITEMS, "NextPageLink": "https://elsewhere.invalid/page-2"}).encode()

    settings = SourceSettings(name="azure", kind="azure")
    context = Context(
        http=SimpleNamespace(get=get, pace=float),
        settings=settings,
        gpus=GpuCatalog(),
        now=datetime.now(UTC),
        known=list,
    )
    with pytest.raises(SourceError, match="does not lead to"):
        asyncio.run(azure.fetch(context))
    assert len(asked) == 1


def test_a_price_that_has_ended_stands_only_until_another_is_listed(serve, tmp_path):
    ended = ON_DEMAND | {"retailPrice": 50, "effectiveStartDate": "2025-01-01", "effectiveEndDate": "2025-01-31"}
    lasting = ON_DEMAND | {"effectiveStartDate": "2024-01-01"}
    for items, price in (([ended], 50), ([ended, lasting], 96)):
        assert fields(collect_one("azure", serve(azure_pages(items)), tmp_path), "usd_per_hour") == [(price,)]


def test_a_reply_in_another_currency_fails():
    with pytest.raises(SourceError, match="not in dollars"):
        parse("azure", json.dumps({"BillingCurrency": "EUR", "Items": ITEMS}).encode())


def test_a_stand_ins_own_link_is_followed_as_given(serve, tmp_path):
    def pages(request):
        return {"Items": [], "NextPageLink": f"{server.url}/azure/more"}

    server = serve({"/azure/api/retail/prices": pages, "/azure/more": REPLY})
    assert len(collect_one("azure", SimpleNamespace(url=f"{server.url}/azure"), tmp_path).offers) == 5


def test_a_429_is_waited_out_for_as_long_as_azures_own_header_says(serve, collector):
    [pages], closed_until = azure_pages(ITEMS).values(), []

    def limited(request):
        if "$skip" in request.query and not closed_until:
            closed_until.append(time.monotonic() + 0.3)
        if closed_until and time.monotonic() < closed_until[0]:
            return Reply({"Error": {"Code": "TooManyRequests"}}, 429, {WAIT_HEADER: "0.3"})
        return pages(request)

    collection = collector("azure", base_url=serve({"*": limited}).url, options={"regions": ()})()
    assert (collection.outcome, len(collection.offers)) == ("ok", 5)


def test_a_wait_that_outlasts_the_collection_is_passed_to_the_scheduler(serve, tmp_path):
    server = serve({"*": Reply(b"", 429, {WAIT_HEADER: "900"})})
    assert (collect_one("azure", server, tmp_path).retry_after, len(server.requests)) == (timedelta(minutes=15), 1)


def test_by_default_there_is_time_for_waits_but_none_for_a_hung_reply(tmp_path):
    usual, chosen = (read_sources({"azure": keys}, None, tmp_path)["azure"] for keys in ({}, {"timeout": "20s"}))
    assert (usual.timeout, usual.reply_timeout) == (timedelta(minutes=5), timedelta(minutes=1))
    assert (chosen.timeout, chosen.reply_timeout) == (timedelta(seconds=20), None)
