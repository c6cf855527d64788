from datetime import UTC, datetime, timedelta

import pytest

from runfare.catalog.collection import SourceState
from runfare.collector.source import SourceError, SourceSettings
from tests.support.collecting import collect_all
from tests.support.expected import assert_reproduces, assert_survives_fuzzing, fixture, parse
from tests.support.loopback import Reply
from tests.support.paths import shared
from tests.support.providers import KEY, Lambda

API = "/api/v1/instance-types"
PAGE = fixture("lambda", "page.html")


@pytest.fixture
def cloud(serve):
    return Lambda(serve)


def stock(offers, sku):
    return {offer.region: offer.available for offer in offers if offer.sku == sku}


def clusters(offers):
    return [offer.gpu_count for offer in offers if offer.tier == "reserved"]


@pytest.mark.parametrize("recording", ["api-2026-10-22.json", "page-2026-08-22.html", "page-handmade-2026-11.html"])
def test_recordings(recording):
    assert_reproduces("lambda", recording)


def test_the_recorded_page_names_its_instances_as_the_recorded_api_does():
    api, page = (
        {(offer.sku, offer.gpu, offer.gpu_count) for offer in offers if offer.tier == "on-demand"}
        for name in ("api-2026-10-22.json", "page-2026-08-22.html")
        for offers in [parse("lambda", shared(f"providers/lambda/{name}").read_bytes()).offers]
    )
    assert page - api == {("gpu_4x_b200_sxm6", "B200", 4)}  # which that API reply lacks


@pytest.mark.parametrize("name", ["api.json", "page.html"])
def test_fuzzing(name):
    assert_survives_fuzzing("lambda", fixture("lambda", name), rounds=100)


def test_the_api_prices_whole_instances_in_cents():
    listing = parse("lambda", fixture("lambda", "api.json"))
    *a100s, quadro = listing.offers
    assert [(offer.gpu, offer.usd_per_gpu_hour, offer.region, offer.available) for offer in a100s] == [
        ("A100-SXM-40GB", 2.25, "north-1", True),
        ("A100-SXM-40GB", 2.25, "south-1", True),
        ("A100-PCIE-40GB", 2.1, None, False),
    ]
    assert quadro.gpu == "QUADRO-RTX-6000"
    assert (a100s[0].billing_seconds, a100s[0].included_disk_gb, listing.rejected) == (60, 6000, [])


def test_the_page_takes_sizes_from_tabs_and_columns_from_headings():
    listing = parse("lambda", PAGE)
    assert [(offer.sku, offer.gpu, offer.usd_per_hour) for offer in listing.offers[2:]] == [
        ("gpu_1x_h100_sxm5", "H100-SXM", 4.4),
        ("gpu_8x_h100_sxm5", "H100-SXM", 32.8),
        ("gpu_8x_a100_80gb_sxm4", "A100-SXM-80GB", 23.2),
        ("gpu_8x_a100", "A100-SXM-40GB", 18),
    ]
    assert listing.rejected == []


def test_a_cluster_is_one_reserved_offer_with_its_shortest_term():
    small, large = parse("lambda", PAGE).offers[:2]
    assert (small.gpu, small.gpu_count, small.tier, small.usd_per_hour) == ("H100-SXM", 16, "reserved", 96)
    assert (small.minimum_seconds, small.billing_seconds) == (14 * 86_400, 7 * 86_400)
    assert (large.gpu_count, large.term_months) == (256, 3)


@pytest.mark.parametrize(
    "cell", [b"<td>$2.90 $3.40</td>", b"<td>$2,117/mo</td>", b"<td>$0</td>", b"<td></td>", b"<td>$1</td><td>$2.90</td>"]
)
def test_a_price_that_is_unclear_costs_only_its_row(cell):
    listing = parse("lambda", PAGE.replace(b"<td>$2.90</td>", cell))
    assert (len(listing.offers), [rejection.row for rejection in listing.rejected]) == (5, ["8x NVIDIA A100 SXM"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (PAGE[: PAGE.index(b'<div role="tabpanel" aria')], "8x tab has no price table"),
        (PAGE.replace(b"/GPU/hr", b"/month").replace(b"GPU hour", b"node"), "no price table"),
        (b'{"error": {"code": "global/account-inactive"}}', "account-inactive"),
        (b'{"data": []}', "no instance types"),
    ],
    ids=["cut", "other-unit", "error", "list"],
)
def test_a_reply_that_has_lost_its_meaning_fails(body, message):
    with pytest.raises(SourceError, match=message):
        parse("lambda", body)


def test_without_a_key_the_page_serves_every_time(cloud, collector):
    collect = collector("lambda", base_url=cloud.url)
    assert [(each.route, each.error) for each in (collect(), collect())] == [("page", None)] * 2


def test_a_region_that_sells_out_keeps_its_offer(cloud, collector):
    collect = collector("lambda", base_url=cloud.url, api_key=KEY)
    collect()
    cloud.types["gpu_8x_h100_sxm5"].regions = ["us-west-1"]
    assert stock(collect().offers, "gpu_8x_h100_sxm5") == {"us-east-1": False, "us-west-1": True}
    cloud.types["gpu_8x_h100_sxm5"].regions = []
    assert stock(collect().offers, "gpu_8x_h100_sxm5") == {"us-east-1": False, "us-west-1": False}


def test_the_page_takes_over_with_the_same_identities(cloud, collector):
    collect = collector("lambda", base_url=cloud.url, api_key=KEY)
    api = collect()
    cloud.outage[API] = Reply(b"", 500)
    assert collect().outcome == "failed"
    page = collect(stale=True)
    assert {o.key: o.usd_per_hour for o in page.offers} == {o.key: o.usd_per_hour for o in api.offers}
    assert stock(page.offers, "gpu_8x_a100") == {None: False}
    assert stock(page.offers, "gpu_1x_h100_sxm5") == {"us-east-1": None}


def test_clusters_outlast_a_failing_page_until_max_age(cloud, collector):
    collect = collector("lambda", base_url=cloud.url, api_key=KEY)
    assert clusters(collect().offers) == [16, 64]
    cloud.outage["/pricing"] = Reply(b"", 404)
    during = collect()
    assert (during.outcome, clusters(during.offers)) == ("ok", [16, 64])
    assert during.error.startswith("clusters: ")
    assert clusters(collect(ago={"served-clusters": timedelta(hours=7)}).offers) == []


def test_the_addresses_are_options(cloud, collector):
    options = {"api_url": cloud.url + API, "page_url": cloud.url + "/pricing"}
    collection = collector("lambda", api_key=KEY, options=options)()
    assert (collection.route, collection.error) == ("api", None)


def test_a_size_that_only_the_page_lists_cannot_win_while_the_page_stands_in(cloud, collector):
    collect = collector("lambda", base_url=cloud.url, api_key=KEY)
    size = cloud.types.pop("gpu_8x_h100_sxm5")
    collect()
    cloud.types["gpu_8x_h100_sxm5"] = size
    cloud.outage[API] = Reply(b"", 500)
    for _ in range(2):
        assert [offer.sku for offer in collect(stale=True).offers if offer.suspect] == ["gpu_8x_h100_sxm5"]
    assert not any(offer.suspect for offer in collect(ago={"served-stock": timedelta(days=8)}).offers)


def test_without_a_key_a_new_size_on_the_page_counts_at_once(cloud, collector):
    collect = collector("lambda", base_url=cloud.url)
    size = cloud.types.pop("gpu_8x_h100_sxm5")
    collect()
    cloud.types["gpu_8x_h100_sxm5"] = size
    assert [offer.suspect for offer in collect().offers if offer.sku == "gpu_8x_h100_sxm5"] == [None]


def test_a_group_of_tabs_that_reuses_ids_does_not_take_the_others_sizes():
    clusters = """<button role="tab" id="a">NVIDIA H100</button><div role="tabpanel" aria-labelledby="a"><table>
        <tr><th>Plan<th>Price/GPU/hr<tr><th>NVIDIA H100 SXM<td>$1.00</table></div>"""
    for body in (clusters.encode() + PAGE, PAGE + clusters.encode()):
        listing = parse("lambda", body)
        assert listing.offers == parse("lambda", PAGE).offers
        assert "no tab says" in listing.rejected[0].reason


def test_cells_are_known_by_their_labels_where_a_table_has_no_head():
    body = b"""<button role="tab" id="a">2x</button><div role="tabpanel" aria-labelledby="a"><table><tr>
        <td data-label="PRICE/GPU/HR*">$2.00<td data-label="VRAM/GPU">40 GB<th>NVIDIA A100 PCIe</table></div>"""
    [offer] = parse("lambda", body).offers
    assert (offer.gpu, offer.usd_per_hour) == ("A100-PCIE-40GB", 4)


def test_a_time_that_the_first_release_kept_in_a_file_still_counts(cloud, tmp_path, no_backoff):
    source = SourceSettings(name="lambda", kind="lambda", base_url=cloud.url, api_key=KEY)
    [first] = collect_all(tmp_path, source)
    cloud.outage["/pricing"] = Reply(b"", 404)
    noted = tmp_path / "sources/lambda/served-clusters.txt"
    noted.parent.mkdir(parents=True, exist_ok=True)
    noted.write_text((datetime.now(UTC) - timedelta(hours=7)).isoformat())
    states = {"lambda": SourceState(name="lambda", last_ok=first.at)}
    [second] = collect_all(tmp_path, source, states=states, known=lambda _: first.offers)
    assert (clusters(second.offers), second.memory["served-clusters"]) == ([], noted.read_text())
