import pytest

from runfare.collector.source import SourceError
from runfare.collector.sources.aws import machine_of
from tests.support.expected import fixture, parse
from tests.support.loopback import Reply
from tests.support.one_source import collect_one, fields, reasons
from tests.support.recorded_market import aws_files

ON_DEMAND, RESERVED, SPOT = (fixture("aws", f"{name}.json") for name in ("on-demand", "reserved", "spot"))


def files(**changes):
    return aws_files(**{"locations": {}, "spot": SPOT, "on_demand": ON_DEMAND, "reserved": {3: RESERVED}} | changes)


def test_on_demand_instances_get_their_gpus_from_the_table():
    listing = parse("aws", ON_DEMAND)
    assert fields(listing, "gpu", "gpu_count", "region", "usd_per_hour", "included_disk_gb", "available") == [
        ("H100-SXM", 8, "us-east-1", 56, 30720, None),
        ("L40S", 1, "us-east-1", 7.5, 1900, None),
        ("RTX-PRO-6000", 2, "us-east-1", 8, 0, None),
    ]
    assert list(reasons(listing)) == ["p9.48xlarge", "p4d.24xlarge"]


def test_an_upfront_payment_is_part_of_the_hourly_price():
    listing = parse("aws", RESERVED)
    assert fields(listing, "tier", "term_months", "usd_per_hour") == [("reserved", 36, price) for price in (24, 1, 0.5)]
    assert reasons(listing) == {"g5.xlarge": "the upfront payment is missing"}


def test_spot_takes_the_linux_price_and_makes_none_up():
    listing = parse("aws", SPOT)
    assert fields(listing, "gpu", "gpu_count", "tier", "region", "usd_per_hour") == [
        ("H200-SXM", 8, "spot", "us-east-1", 24),
        ("T4", 8, "spot", "eu-north-1", 2),
    ]
    assert not listing.rejected


def test_only_instances_with_rdma_can_be_clustered():
    assert [machine_of(name).clustered for name in ("p5.48xlarge", "p5.4xlarge", "g6e.48xlarge")] == [
        True,
        False,
        False,
    ]


def test_windows_and_other_currencies_are_not_taken_for_linux_in_dollars():
    assert "p5.48xlarge" not in {offer.sku for offer in parse("aws", ON_DEMAND.replace(b"Linux", b"Windows")).offers}
    with pytest.raises(SourceError, match="not in dollars"):
        parse("aws", ON_DEMAND.replace(b"USD", b"CNY"))


def test_a_collection_joins_the_tiers_of_the_chosen_regions(serve, tmp_path):
    collection = collect_one("aws", serve(files()), tmp_path)
    assert set(fields(collection, "tier", "region")) == {
        (tier, "us-east-1") for tier in ("on-demand", "reserved", "spot")
    }
    assert reasons(collection)["on-demand prices of us-west-2"] == "AWS publishes no such file"


def test_a_new_region_takes_its_name_from_the_locations_file(serve, tmp_path):
    files = {"/locations/1.0/aws/current/locations.json": {"Moon (Tycho)": {"code": "mn-south-1"}}}
    server = serve(files | {"*": ON_DEMAND.replace(b"US East (N. Virginia)", b"Moon (Tycho)")})
    collection = collect_one("aws", server, tmp_path, regions=("mn-south-1",), tiers=("on-demand",))
    assert set(fields(collection, "region")) == {("mn-south-1",)}
    assert [request.path.split("/")[-3] for request in server.requests[1:]] == ["Moon%20%28Tycho%29"]


@pytest.mark.parametrize("lost", [Reply(b"", 404), Reply(b"", 400), {"config": {"regions": []}}])
def test_losing_a_file_that_gave_offers_is_an_outage_and_not_a_delisting(serve, tmp_path, lost):
    known = collect_one("aws", serve(files()), tmp_path).offers
    collection = collect_one("aws", serve(files(spot=lost)), tmp_path, known=known)
    assert collection.outcome == "failed"
    assert "spot prices" in collection.error


def test_a_misspelt_region_is_named(serve, tmp_path):
    assert "did you mean 'us-east-1'" in collect_one("aws", serve(files()), tmp_path, regions=("us-east1",)).error


def test_an_unreadable_list_of_regions_costs_nothing(serve, tmp_path):
    assert collect_one("aws", serve(files(locations=b"<html>Moved")), tmp_path).outcome == "ok"
