import json
from datetime import timedelta

import pytest

from runfare.collector.source import SourceError
from tests.support.expected import assert_survives_fuzzing, fixture, parse
from tests.support.loopback import Reply
from tests.support.one_source import fields
from tests.support.paths import shared

PAGE = fixture("nebius", "page.html")


def table(title, headers, *rows):
    lines = ["".join(f"<td>{cell}</td>" for cell in line) for line in (headers, *rows)]
    return f"<h2>{title}</h2><table><tr>{'</tr><tr>'.join(lines)}</tr></table>".encode()


def test_prices_per_gpu_become_each_size_that_is_sold():
    listing = parse("nebius", PAGE)
    assert fields(listing, "gpu", "gpu_count", "tier", "usd_per_hour") == [
        ("H100-SXM", 1, "on-demand", 4),
        ("H100-SXM", 8, "on-demand", 32),
        ("H100-SXM", 1, "spot", 2),
        ("H100-SXM", 8, "spot", 16),
        ("L40S", 1, "on-demand", 1.5),
        ("L40S", 1, "spot", 0.7),
        (None, 1, "on-demand", 9),
    ]
    assert all((offer.max_nodes > 1) == (offer.gpu_count == 8) for offer in listing.offers)
    assert set(fields(listing, "region", "available", "suspect")) == {(None, None, None)}


def test_columns_are_found_by_their_headers():
    swapped = PAGE.replace(b"Preemptible", b"\1").replace(b"On-demand", b"Preemptible").replace(b"\1", b"On-demand")
    assert fields(parse("nebius", swapped), "tier", "usd_per_hour")[0] == ("on-demand", 2)


@pytest.mark.parametrize(("year", "price"), [(2020, 5), (2999, 4)])
def test_an_announced_price_takes_over_on_its_date(year, price):
    headers = ("Item", "On-demand, GPU-hour", f"GPU-hour (Effective October 1, {year})")
    page = table("NVIDIA GPU Instances", headers, ("NVIDIA HGX H100", "$4", "$5"))
    assert fields(parse("nebius", page), "usd_per_gpu_hour") == [(price,), (price,)]


def test_the_floor_of_a_moving_spot_price_cannot_win():
    page = table("NVIDIA GPU Instances", ("Item", "GPU-hour"), ("NVIDIA HGX H200", "$5"))
    page += table("Preemptible NVIDIA GPU Instances", ("Item", "GPU-hour"), ("NVIDIA HGX H200", "from $0.80"))
    found = {(offer.tier, offer.usd_per_gpu_hour, bool(offer.suspect)) for offer in parse("nebius", page).offers}
    assert found == {("on-demand", 5, False), ("spot", 0.8, True)}


@pytest.mark.parametrize(
    ("old", "new"), [(b"GPU-hour", b"month"), (b"GPU Instances", b"things"), (b"Preemptible", b"Special")]
)
def test_a_page_that_lost_its_meaning_fails(old, new):
    with pytest.raises(SourceError):
        parse("nebius", PAGE.replace(old, new))


SPOT = "/billing/v1alpha1/spot-price"


def spot_price(platform, region, value, **price):
    price = {"value": value, "currency": "usd", "unitTitle": "GPU hour"} | price
    return {
        "skuId": f"{platform}/{region}",
        "region": region,
        "computeInstance": {"platform": platform},
        "price": price,
    }


ITEMS = [spot_price("gpu-h100-sxm", "eu-north1", "0.9"), spot_price("gpu-rtx6000-a", "us-central1", "1.25")]


def one_item_a_page(request):
    place = int(request.query.get("pageToken", 0))
    return {"items": [ITEMS[place]], "nextPageToken": str(place + 1) if ITEMS[place + 1 :] else ""}


def spot(collection):
    return {(o.gpu, o.region, o.usd_per_gpu_hour) for o in collection.offers if o.tier == "spot"}


LIVE = {("H100-SXM", "eu-north1", 0.9), ("RTX-PRO-6000", "us-central1", 1.25)}


def test_the_recorded_spot_prices():
    path = shared("providers/nebius-spot/api-2026-10-21.json")
    rows = [line.split(",") for line in path.with_suffix(".expected.csv").read_text().splitlines()[1:]]
    assert spot(parse("nebius", path.read_bytes())) == {(row[0], row[4], float(row[5])) for row in rows}


def test_spot_prices_survive_fuzzing_and_another_unit_costs_its_row():
    assert_survives_fuzzing("nebius", json.dumps({"items": ITEMS}).encode())
    odd = [spot_price("gpu-h100-sxm", "x", "1", **change) for change in ({"currency": "eur"}, {"unitTitle": "hour"})]
    listing = parse("nebius", json.dumps({"items": odd + ITEMS}).encode())
    assert (spot(listing), len(listing.rejected)) == (LIVE, 2)


def test_the_apis_spot_prices_replace_the_pages_and_outlast_its_outage_until_max_age(serve, collector):
    server = serve({"/prices": PAGE, SPOT: one_item_a_page})
    collect = collector("nebius", base_url=server.url)
    first = collect()
    assert (first.error, spot(first)) == (None, LIVE | {("L40S", None, 0.7)})
    assert {(o.gpu_count, o.vcpus) for o in first.offers if o.gpu == "H100-SXM"} == {(1, 16), (8, 128)}
    server.routes[SPOT] = Reply(b"", 404)
    assert collect().offers == first.offers
    assert {region for _, region, _ in spot(collect(ago={"served-spot": timedelta(days=1)}))} == {None}


def test_spot_prices_alone_serve_only_once_the_page_is_stale(serve, collector):
    server = serve({"/prices": PAGE, SPOT: one_item_a_page})
    collect = collector("nebius", base_url=server.url)
    collect()
    server.routes["/prices"] = "<title>Redesigned</title>"
    assert collect().outcome == "failed"
    alone = collect(stale=True)
    assert (alone.route, spot(alone), {offer.suspect for offer in alone.offers}) == ("spot", LIVE, {None})


def test_spot_pages_that_never_end_leave_the_pages_prices(serve, collector):
    server = serve({"/prices": PAGE, SPOT: {"items": ITEMS, "nextPageToken": "again"}})
    collection = collector("nebius", base_url=server.url)()
    assert (collection.outcome, "does not end" in collection.error) == ("ok", True)
