import json
import random
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from runfare.collector.registry import BUILT_IN
from runfare.collector.sources import vast
from tests.support.expected import fixture, parse
from tests.support.loopback import Reply
from tests.support.one_source import collect_one, fields
from tests.support.vast_server import PATH, vast_search

REPLY = fixture("vast", "api.json")
ROWS = json.loads(REPLY)["offers"]
# Machines, and the usual price of one GPU, in a market many times the size of the cap.
CROWD = {
    "RTX 4090": (160, 0.35),
    "RTX 5090": (160, 0.45),
    "L40S": (10, 0.7),
    "A100 SXM4": (20, 0.9),
    "RTX PRO 6000 WS": (30, 1.1),
    "H100 SXM": (15, 2.0),
    "H200": (15, 3.0),
    "B200": (8, 5.0),
}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(vast, "PAUSE_SECONDS", 0)


def parsed(**changes):
    return parse("vast", json.dumps({"offers": [ROWS[0] | changes]}).encode())


def crowded_market():
    chance, rows = random.Random(0), []
    for name, (machines, usual) in CROWD.items():
        for _ in range(machines):
            machine, price, size = len(rows) + 1, usual * chance.uniform(0.7, 1.6), chance.choice([1, 2, 4, 8])
            shared = ROWS[0] | {"machine_id": machine, "gpu_name": name, "gpu_ram": None, "min_bid": None}
            rows += [
                shared | {"num_gpus": n, "dph_base": price * n, "dph_total": price * n}
                for n in (1, 2, 4, 8)
                if n <= size
            ]
    return rows


def cheapest(triples):
    return {(name, count): price for name, count, price in sorted(triples, reverse=True)}


def test_an_offer_is_priced_without_vasts_disk_and_a_bid_is_a_spot_offer():
    assert fields(parse("vast", REPLY), "gpu", "vram_gb", "tier", "usd_per_hour", "disk_usd_per_gb_month") == [
        ("H100-SXM", 80, "on-demand", 20, 0.15),
        ("H100-SXM", 80, "spot", 8, 0.15),
        ("A100-SXM-40GB", 40, "community", 1.6, 0.3),
        ("A100-SXM-40GB", 40, "spot", 2, 0.3),
        ("RTX-4090", 48, "community", 1, 0),
    ]


@pytest.mark.parametrize("mib", [22888, 91552])
def test_fault_9_memory_is_that_of_one_card(mib):
    offer = parsed(gpu_name="L4", num_gpus=4, gpu_ram=mib).offers[0]
    assert (offer.gpu, offer.gpu_count, offer.vram_gb) == ("L4", 4, 24)


def test_stock_is_only_what_the_reply_says():
    assert [parsed(rentable=said).offers[0].available for said in (True, False, None)] == [True, False, None]


def test_a_bad_bid_costs_only_the_spot_offer_and_a_bid_is_never_a_firm_price():
    listing = parsed(min_bid=-1)
    assert (fields(listing, "tier"), len(listing.rejected)) == ([("on-demand",)], 1)
    assert fields(parsed(is_bid=True), "tier") == [("spot",)]


@pytest.mark.parametrize(
    ("options", "machines"),
    [
        ({}, {7, 8}),
        ({"verified_only": False}, {7, 8, 9}),
        ({"regions": ("us",)}, {8}),
        ({"min_reliability": 0.95}, {7}),
        ({"min_disk_gb": 100.0}, {7}),
    ],
)
@pytest.mark.parametrize("routes", [vast_search(ROWS), {PATH: REPLY}], ids=["server filters", "server does not"])
def test_options_choose_the_hosts(serve, tmp_path, routes, options, machines):
    collection = collect_one("vast", serve(routes), tmp_path, **options)
    assert {offer.sku for offer in collection.offers} == {f"machine {number}" for number in machines}


def test_a_hosts_remaining_time_is_kept_steady_where_the_clocks_agree(serve, tmp_path):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1, seconds=30)
    agreeing = collect_one("vast", serve(vast_search([ROWS[0] | {"end_date": end.timestamp()}])), tmp_path)
    assert agreeing.offers[0].rentable_until == end
    differing = collect_one("vast", serve(vast_search(ROWS[:1])), tmp_path)
    assert differing.offers[0].rentable_until == differing.at + timedelta(days=1)


def test_ten_requests_find_the_cheapest_of_each_gpu_and_size_behind_the_cap(serve, tmp_path):
    rows = crowded_market()
    server = serve(vast_search(rows))
    collection = collect_one("vast", server, tmp_path)
    assert len(rows) > 15 * 64
    assert len(server.requests) == 10
    assert cheapest(fields(collection, "label", "gpu_count", "usd_per_hour")) == cheapest(
        (row["gpu_name"], row["num_gpus"], row["dph_base"]) for row in rows
    )


def test_what_could_not_be_searched_is_reported(serve, tmp_path):
    collection = collect_one("vast", serve(vast_search(crowded_market())), tmp_path, max_requests=2.0)
    assert any("8 or more × B300, B200" in each.row and "max_requests" in each.reason for each in collection.rejected)


def test_an_eleventh_request_waits_for_the_next_minute(serve, tmp_path, monkeypatch):
    waits = []

    async def note(seconds):
        waits.append(seconds)

    monkeypatch.setattr(vast, "sleep", note)
    collect_one("vast", serve(vast_search(crowded_market())), tmp_path, max_requests=11.0)
    assert len(waits) == 1 and 1 < waits[0] <= 60


@pytest.mark.parametrize(
    ("second", "said"),
    [(Reply(b"", 400), "HTTP 400"), ({"success": False, "msg": "bad query"}, "bad query")],
)
def test_one_failed_search_fails_the_collection(serve, tmp_path, second, said):
    replies = iter([REPLY, second])
    collection = collect_one("vast", serve({PATH: lambda request: next(replies)}), tmp_path)
    assert (collection.outcome, collection.offers) == ("failed", [])
    assert said in collection.error


def test_a_short_reply_that_calls_itself_truncated_is_not_taken_as_whole(serve, tmp_path):
    collection = collect_one("vast", serve({PATH: {"offers": ROWS, "truncated": True}}), tmp_path)
    assert collection.outcome == "failed"
    assert "truncated" in collection.error


def small_market(machines=12):
    return [ROWS[0] | {"machine_id": n, "dph_base": 20 + n, "dph_total": 21 + n} for n in range(1, machines + 1)]


def vast_collector(collector, server, **settings):
    return collector("vast", base_url=server.url, options=dict(BUILT_IN["vast"].options), **settings)


def machines(collect):
    assert collect().outcome == "ok"
    return {int(offer.sku.split()[1]) for offer in collect.stored() if offer.available}


@pytest.mark.parametrize("seed", range(2))
def test_a_changing_subset_changes_no_stored_offer(serve, collector, seed):
    collect = vast_collector(collector, serve(vast_search(small_market(), random.Random(seed))))
    assert [machines(collect) for _ in range(12)] == [set(range(1, 13))] * 12
    assert collect.db.value("SELECT count(*) FROM price_history") == 2 * 12


@pytest.mark.parametrize(("max_requests", "collections"), [(10.0, 3), (2.0, 6)])
def test_a_machine_is_gone_once_chance_no_longer_explains_it(serve, collector, max_requests, collections):
    rows = small_market()
    collect = vast_collector(collector, serve(vast_search(rows)))
    collect.settings.options["max_requests"] = max_requests
    collect()
    away = rows.pop(0)
    assert [1 in machines(collect) for _ in range(2)] == [True, True]
    rows.append(away)
    collect()
    rows.pop()
    assert [1 in machines(collect) for _ in range(collections)] == [True] * (collections - 1) + [False]


def test_a_machine_that_the_options_now_exclude_goes_at_once(serve, collector):
    collect = vast_collector(collector, serve(vast_search(ROWS)))
    assert machines(collect) == {7, 8}
    collect.settings.options["regions"] = ("US",)
    assert machines(collect) == {8}


def test_a_refused_search_for_missing_machines_fails_nothing(serve, collector):
    rows = small_market()
    search = vast_search(rows)[PATH]
    server = serve({PATH: lambda request: Reply(b"", 400) if "machine_id" in request.json else search(request)})
    collect = vast_collector(collector, server)
    collect()
    rows.pop()
    assert len(machines(collect)) == 12


def test_requests_are_paced_retries_included_and_spend_no_keys_quota(serve, collector, monkeypatch):
    monkeypatch.setattr(vast, "PAUSE_SECONDS", 0.1)
    arrivals = []

    def search(request):
        arrivals.append(time.monotonic())
        return Reply(b"Too many requests", 429) if len(arrivals) == 1 else REPLY

    server = serve({PATH: search})
    assert vast_collector(collector, server, api_key="not-a-real-key")().outcome == "ok"
    assert min(later - earlier for earlier, later in pairwise(arrivals)) >= 0.099
    assert not any("not-a-real-key" in f"{each.headers}{each.query}{each.body}" for each in server.requests)


def test_host_facts_are_those_of_the_offers_share():
    stated = {"cpu_ram": 262144, "cpu_cores": 384, "cpu_cores_effective": 96.0, "cuda_max_good": 13.0}
    stated |= {"inet_down": 900.5, "inet_down_cost": 0, "inet_up_cost": 0.004, "gpu_max_power": 500, "bw_nvlink": 0.0}
    names = ("ram_gb", "vcpus", "cuda_version", "download_mbps", "download_usd_per_gb", "upload_usd_per_gb")
    assert set(fields(parsed(**stated), *names, "power_limit_w", "nvlink", "max_disk_gb")) == {
        (256, 96, "13.0", 900.5, 0, 0.004, 500, False, 4000)
    }
    for bad in (None, -1, "n/a", [], True, float("nan")):
        listing = parsed(**dict.fromkeys([*stated, "disk_space"], bad))
        assert fields(listing, *names, "power_limit_w", "nvlink", "max_disk_gb") == [(None,) * 9] * 2


def test_nvlink_is_measured_only_between_gpus():
    cases = [(2, 478.1), (2, 0), (1, 0), (2, None)]
    assert [parsed(num_gpus=n, bw_nvlink=speed).offers[0].nvlink for n, speed in cases] == [True, False, None, None]
