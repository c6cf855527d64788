import json
import threading
from datetime import timedelta

import pytest

from runfare.collector.source import SourceError
from tests.support.expected import assert_reproduces, assert_survives_fuzzing, fixture, parse
from tests.support.loopback import Reply
from tests.support.providers import A100, H100, KEY, RunPod

PAGES = ["page.html", "page-cards.html", "page-rows.html"]
GONE = Reply(b"", 410)


@pytest.fixture
def runpod(serve):
    return RunPod(serve)


def stock(offers, sku, tier="on-demand", region=None):
    return {o.gpu_count: o.available for o in offers if (o.sku, o.tier, o.region) == (sku, tier, region)}


def prices(offers):
    return {offer.key: (offer.usd_per_hour, offer.gpu, offer.vram_gb, offer.max_nodes) for offer in offers}


@pytest.mark.parametrize(
    "recording",
    [f"api-{day}.json" for day in ("2026-07-18", "2026-08-22", "2026-10-23", "2026-11", "v2-2026-10")]
    + ["page-2026-08-10.html"],
)
def test_recordings(recording):
    assert_reproduces("runpod", recording)


@pytest.mark.parametrize("name", ["graphql.json", "rest.json", *PAGES])
def test_fuzzing(name):
    assert_survives_fuzzing("runpod", fixture("runpod", name), rounds=100)


def test_each_pod_size_has_its_own_price_and_stock():
    offers = parse("runpod", fixture("runpod", "graphql.json")).offers
    assert stock(offers, H100) == {size: size <= 4 for size in range(1, 9)}
    assert stock(offers, H100, "community") == {1: False, 2: False}
    assert stock(offers, "NVIDIA H200 NVL") == {1: True, 2: False}
    assert {offer.max_nodes for offer in offers} == {1}  # a pod's price buys no cluster


def test_placeholders_dead_spot_and_mig_slices_give_no_offer():
    listing = parse("runpod", fixture("runpod", "graphql.json"))
    assert {(offer.gpu, offer.tier, offer.usd_per_gpu_hour) for offer in listing.offers if offer.gpu_count == 1} == {
        ("H100-SXM", "on-demand", 3.1),
        ("H100-SXM", "community", 2.6),
        ("H200-NVL", "on-demand", 4),
        ("RTX-3090", "on-demand", 0.5),
    }
    assert [rejection.reason for rejection in listing.rejected] == ["a MIG slice is not a whole GPU"]


def test_a_saved_rest_reply_gives_the_stock_of_one_secure_gpu():
    offers = parse("runpod", fixture("runpod", "rest.json")).offers
    assert stock(offers, "NVIDIA H200", region="XX-1") == {1: True, 2: None}
    assert stock(offers, "NVIDIA H200", region="XX-2") == {1: False, 2: False}
    assert stock(offers, "NVIDIA H200", "community") == {1: None}


@pytest.mark.parametrize("name", PAGES)
def test_every_page_layout_gives_api_ids_and_suspects_the_community_price(name):
    listing = parse("runpod", fixture("runpod", name))
    assert {
        (offer.sku, offer.gpu, offer.tier, offer.usd_per_hour, bool(offer.suspect)) for offer in listing.offers
    } == {
        (A100, "A100-SXM-80GB", "on-demand", 1.75, False),
        (A100, "A100-SXM-80GB", "community", 1.25, True),
        ("NVIDIA H200", "H200-SXM", "on-demand", 4.1, False),
    }
    assert listing.rejected == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"errors": [{"message": "Deprecated"}], "data": {"gpuTypes": []}}', "Deprecated"),
        (b'{"data": null}', "no list of gpuTypes"),
        (b"<title>Just a moment</title>", "no GPU prices in the page titled 'Just a moment'"),
    ],
)
def test_a_reply_without_prices_fails(body, message):
    with pytest.raises(SourceError, match=message):
        parse("runpod", body)


def test_the_short_name_settles_an_id_that_fits_two_cards():
    entry = {"id": "AMD Instinct MI350 OAM", "name": "MI350X", "secure": True, "price": {"secure": 5}}
    assert [offer.gpu for offer in parse("runpod", json.dumps({"gpus": [entry]}).encode()).offers] == ["MI350X"]


def test_fault_2_zero_and_negative_prices_are_rejected_with_reasons():
    entries = [
        {"id": gpu, "secureCloud": True, "communityCloud": False, "securePrice": usd}
        for gpu, usd in ((A100, 0), ("NVIDIA L4", -1), (H100, 21.6))
    ]
    listing = parse("runpod", json.dumps({"data": {"gpuTypes": entries}}).encode())
    assert [offer.usd_per_hour for offer in listing.offers] == [21.6]
    assert ["above zero" in rejection.reason for rejection in listing.rejected] == [True, True]


@pytest.mark.parametrize(("key", "route"), [(KEY, "rest"), (None, "graphql")])
@pytest.mark.parametrize("free", [0, 3, 5, 6, 7, 8])
def test_both_apis_settle_the_stock_of_every_cloud_and_size(runpod, collector, key, route, free):
    runpod.gpus[A100].free["secure"] = free
    collection = collector("runpod", base_url=runpod.url, api_key=key)()
    assert collection.route == route
    assert stock(collection.offers, A100) == {size: size <= free for size in range(1, 9)}
    assert stock(collection.offers, A100, "community") == {size: size <= 2 for size in range(1, 9)}


def test_a_data_centre_that_sells_out_keeps_its_offers(runpod, collector):
    collect = collector("runpod", base_url=runpod.url, api_key=KEY)
    assert stock(collect().offers, H100, region="EU-1") == {size: size <= 2 for size in range(1, 9)}
    runpod.gpus[H100].centres["EU-1"] = 0
    assert stock(collect().offers, H100, region="EU-1") == dict.fromkeys(range(1, 9), False)


def test_every_route_gives_the_same_offers_and_none_revives_a_sold_out_one(runpod, collector):
    collect = collector("runpod", base_url=runpod.url, api_key=KEY)
    rest = collect()
    runpod.outage["/v2/catalog/gpus"] = GONE
    graphql = collect()
    runpod.outage["/graphql"] = GONE
    page = collect(stale=True)
    assert [each.route for each in (rest, graphql, page)] == ["rest", "graphql", "page"]
    assert "rest: 127.0.0.1 answered HTTP 410" in graphql.error
    assert prices(rest.offers) == prices(graphql.offers) == prices(page.offers)
    sold_out = [{offer.key for offer in each.offers if offer.available is False} for each in (rest, graphql, page)]
    assert sold_out[0] == sold_out[1] == sold_out[2]
    assert not any(offer.suspect or offer.available for offer in page.offers)


def test_the_page_waits_for_max_age_then_stays_until_an_api_is_back(runpod, collector):
    collect = collector("runpod", base_url=runpod.url)
    collect()
    before = collect.stored()
    runpod.outage["/graphql"] = GONE
    assert collect().outcome == "failed"
    assert collect.stored() == before
    assert "/pricing" not in [request.path for request in runpod.server.requests]
    assert [collect(stale=True).route, collect().route] == ["page", "page"]
    runpod.outage.clear()
    assert collect().route == "graphql"


def test_the_page_forgets_what_was_sold_out_after_a_week(runpod, collector):
    collect = collector("runpod", base_url=runpod.url)
    collect()
    runpod.outage["/graphql"] = GONE
    page = collect(stale=True, ago={"served-stock": timedelta(days=8)})
    assert {offer.available for offer in page.offers} == {None}


def test_with_only_the_page_ever_seen_community_prices_stay_suspect(runpod, collector):
    runpod.outage["/graphql"] = GONE
    collect = collector("runpod", base_url=runpod.url)
    first, second = collect(), collect()
    assert first.offers == second.offers
    assert all(bool(offer.suspect) == (offer.tier == "community") for offer in first.offers)
    assert stock(first.offers, H100) == dict.fromkeys(range(1, 9))


def test_a_wait_that_rest_asks_for_holds_for_graphql_on_the_same_host(runpod, collector):
    runpod.outage["/v2/catalog/gpus"] = Reply(status=429, headers={"Retry-After": "600"})
    assert collector("runpod", base_url=runpod.url, api_key=KEY)().retry_after == timedelta(minutes=10)
    assert [request.path for request in runpod.server.requests] == ["/v2/catalog/gpus", "/pricing"]


def test_a_route_that_hangs_leaves_time_for_the_next(runpod, collector):
    released = threading.Event()
    runpod.outage["/graphql"] = lambda _: released.wait(30) and b""
    collection = collector("runpod", base_url=runpod.url, timeout=timedelta(seconds=3))()
    released.set()
    assert collection.route == "page" and "graphql: timed out" in collection.error


@pytest.mark.parametrize("attribute", ["data-secure-cloud-price", "data-secure"])
def test_rows_are_read_without_their_classes(attribute):
    lines = [("H100 SXM", 80, 3), ("", 48, 1), ("A100 SXM", 80, 2)]
    page = "".join(
        f"<a><p>New</p><p>{gpu}</p><p>{gb} GB VRAM</p><b {attribute}='{usd}'>0</b></a>" for gpu, gb, usd in lines
    )
    listing = parse("runpod", page.encode())
    assert [(o.gpu, o.vram_gb, o.usd_per_hour) for o in listing.offers] == [
        ("H100-SXM", 80, 3),
        ("A100-SXM-80GB", 80, 2),
    ]
    assert [rejection.reason for rejection in listing.rejected] == ["the GPU's name is missing"]


@pytest.mark.parametrize(
    ("lowest", "expected"),
    [
        ({"stockStatus": None, "uninterruptablePrice": None}, {1: False, 2: False}),
        ({"stockStatus": "Low", "uninterruptablePrice": 3, "availableGpuCounts": [1]}, {1: None, 2: False}),
    ],
)
def test_an_answer_for_both_clouds_still_shows_what_is_sold_out(lowest, expected):
    entry = {"id": H100, "securePrice": 3, "secureCloud": True, "communityCloud": False, "maxGpuCount": 2}
    entry["lowestPrice"] = lowest
    listing = parse("runpod", json.dumps({"data": {"gpuTypes": [entry]}}).encode())
    assert stock(listing.offers, H100) == expected


def edit_replies(runpod, path, edit):
    """Passes each of the fake's replies to `path` through `edit`, with its request."""
    usual = runpod._routes[path]

    def edited(request):
        edit(reply := usual(request), request)
        return reply

    runpod.outage[path] = edited


def with_cluster_price(reply, request):
    assert "clusterPrice" in request.json["query"]
    for entry in reply["data"]["gpuTypes"]:
        entry["clusterPrice"] = 3.5 if entry["id"] == H100 else None


def clusters(collection):
    return [
        (o.gpu, o.min_nodes, o.max_nodes, o.usd_per_hour, o.available) for o in collection.offers if o.max_nodes > 1
    ]


def test_several_nodes_cost_the_cluster_price_and_have_stock_of_their_own(runpod, collector):
    def sell_out_clusters(reply, request):
        for entry in reply["gpus"] if request.query["product"] == "CLUSTER" else ():
            entry["availability"] = "NONE"

    edit_replies(runpod, "/graphql", with_cluster_price)
    edit_replies(runpod, "/v2/catalog/gpus", sell_out_clusters)
    assert clusters(collector("runpod", base_url=runpod.url)()) == [("H100-SXM", 2, 8, 28, None)]
    collect = collector("runpod", base_url=runpod.url, api_key=KEY)
    rest = collect()
    assert (clusters(rest), stock(rest.offers, H100)[8]) == ([("H100-SXM", 2, 8, 28, False)], True)
    runpod.outage["/v2/catalog/gpus"] = GONE
    assert clusters(collect()) == clusters(rest)


def test_rest_serves_without_complaint_once_graphql_is_shut_down(runpod, collector):
    runpod.outage["/graphql"] = GONE
    collection = collector("runpod", base_url=runpod.url, api_key=KEY)()
    assert (collection.route, collection.error, clusters(collection)) == ("rest", None, [])


@pytest.mark.parametrize("located", [True, False], ids=["with a path", "without"])
@pytest.mark.parametrize("field", ["secure8", "secure", "securePrice", "communityCloud", "id", None])
def test_an_error_beside_data_delists_and_sells_out_nothing(runpod, collector, field, located):
    def fail_the_h100(reply, _):
        entries = reply["data"]["gpuTypes"]
        entries[0] = None if field in (None, "id") else entries[0] | {field: None}
        path = {"path": ["gpuTypes", 0, *filter(None, [field])]} if located else {}
        reply["errors"] = [{"message": "Something went wrong", **path}]

    collect = collector("runpod", base_url=runpod.url)
    collect()
    before = collect.stored()
    edit_replies(runpod, "/graphql", fail_the_h100)
    runpod.gpus[A100].price["secure"] = 1.5
    collection = collect()
    assert (collection.outcome, collection.route) == ("ok", "graphql")
    assert "Something went wrong" in collection.rejected[0].reason
    assert [o for o in collect.stored() if o.sku != A100] == [o for o in before if o.sku != A100]
    assert min(o.usd_per_hour for o in collect.stored() if o.sku == A100) == 1.5


def test_what_errors_hide_stands_only_until_max_age(runpod, collector):
    collect = collector("runpod", base_url=runpod.url)
    collect()
    del runpod.gpus[H100]
    edit_replies(runpod, "/graphql", lambda reply, _: reply.update(errors=[{"message": "Timeout"}]))
    assert stock(collect().offers, H100)
    assert not stock(collect(ago={"errors-since": timedelta(hours=7)}).offers, H100)


def test_the_newest_driver_in_stock_is_kept_on_poorer_routes(runpod, collector):
    def add_drivers(reply, _):
        for entry in reply["gpus"]:
            listed = {"12.9": True, "12.10": True, "13.0": False, "new": True}
            entry["cudaVersions"] = [{"version": version, "available": free} for version, free in listed.items()]

    edit_replies(runpod, "/v2/catalog/gpus", add_drivers)
    collect = collector("runpod", base_url=runpod.url, api_key=KEY)
    for path, route in ((None, "rest"), ("/v2/catalog/gpus", "graphql"), ("/graphql", "page")):
        runpod.outage[path] = GONE
        collection = collect(stale=True) if path else collect()
        assert (collection.route, {offer.cuda_version for offer in collection.offers}) == (route, {"12.10"})
