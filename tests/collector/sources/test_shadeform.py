import json
from datetime import UTC, datetime

import pytest

from runfare.collector.source import SourceError
from tests.support.expected import fixture, parse
from tests.support.loopback import Reply
from tests.support.one_source import collect_one, fields, reasons

API = fixture("shadeform", "api.json")
TYPES = "/v1/instances/types"
VOLUMES = {"volume_types": [{"cloud": "crusoe", "region": "west-2", "price_per_gb_per_hour": "0.0001"}]}


def home_page():
    script = f'7:[{{"state":{{"data":{json.dumps(json.loads(API))},"dataUpdatedAt":1780000000000}}}}]'
    pieces = (script[:300], script[300:])
    return "".join(f"<script>self.__next_f.push([1,{json.dumps(piece)}])</script>" for piece in pieces).encode()


def test_each_region_and_rental_type_is_an_offer_of_the_cloud_that_names_its_reseller():
    listing = parse("shadeform", API)
    assert fields(listing, "provider", "gpu", "tier", "usd_per_hour", "available", "country") == [
        ("lambda", "H100-PCIE", "on-demand", 20, True, "NO"),
        ("lambda", "H100-PCIE", "spot", 12, False, "NO"),
        ("crusoe", "A100-SXM-80GB", "on-demand", 16, False, None),
    ]
    facts = fields(listing, "reseller", "second_hand", "ram_gb", "vcpus", "max_disk_gb", "cuda_version", "nvlink")
    assert set(facts) == {("shadeform", False, 800, 80, 500, None, None)}
    assert not listing.rejected


def test_a_spot_entry_without_a_price_and_a_price_in_dollars_cost_only_themselves():
    listing = parse("shadeform", API.replace(b', "hourly_price": "12"', b"").replace(b"1600", b"16.5"))
    assert fields(listing, "usd_per_hour") == [(20,)]
    assert list(reasons(listing)) == ["lambdalabs/H100x8_NVLINK", "crusoe/A100_80Gx8"]


def test_the_home_page_stands_in_for_the_api_with_its_own_date_and_gets_no_key(serve, collector):
    server = serve({TYPES: Reply(b"", 401), "/": home_page()})
    collection = collector("shadeform", base_url=server.url, api_key="secret-key")()
    assert (collection.route, len(collection.offers)) == ("page", 3)
    assert collection.seen_at == datetime.fromtimestamp(1780000000, UTC)
    assert [request.headers.get("X-API-KEY") for request in server.requests] == ["secret-key", None]


def test_a_home_page_cut_inside_its_list_fails():
    with pytest.raises(SourceError, match="cut short"):
        parse("shadeform", home_page()[:900])


def test_a_volume_lifts_the_disk_limit_and_its_price_outlasts_a_failure_of_that_call(serve, tmp_path):
    first = collect_one("shadeform", serve({TYPES: API, "/v1/volumes/types": VOLUMES}), tmp_path)
    assert fields(first, "max_disk_gb", "disk_usd_per_gb_month") == [(500, 0), (500, 0), (None, 0.073)]
    assert collect_one("shadeform", serve({TYPES: API}), tmp_path, known=first.offers).offers == first.offers
