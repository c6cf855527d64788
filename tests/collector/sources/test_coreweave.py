import pytest

from runfare.collector.source import SourceError
from tests.support.expected import fixture, parse
from tests.support.one_source import collect_one, fields, reasons

PAGE = fixture("coreweave", "page.html")


def test_each_gpu_row_is_read_once_with_its_region_and_without_inference_or_cpu_prices():
    listing = parse("coreweave", PAGE)
    assert fields(listing, "gpu", "gpu_count", "vram_gb", "tier", "region", "usd_per_hour") == [
        ("H100-SXM", 8, 80, "on-demand", "NORTH AMERICA", 48),
        ("H100-SXM", 8, 80, "spot", "NORTH AMERICA", 20),
        ("GB200", 4, 186, "on-demand", "NORTH AMERICA", 40),
        ("GB300", 4, 279, "spot", "NORTH AMERICA", 30),
        ("A100-SXM-80GB", 8, 80, "on-demand", "NORTH AMERICA", 24),
        ("RTX-PRO-6000", 8, 96, "on-demand", "EUROPE", 16),
        ("RTX-PRO-6000", 8, 96, "spot", "EUROPE", 8),
    ]
    assert not listing.rejected


def test_regions_narrow_a_collection(serve, tmp_path):
    collection = collect_one("coreweave", serve({"/pricing": PAGE}), tmp_path, regions=("Europe",))
    assert set(fields(collection, "sku", "available")) == {("rtx-pro", None)}


def test_a_row_without_a_count_does_not_borrow_its_neighbours():
    listing = parse("coreweave", PAGE.replace(b"<div>4^1</div><div>GPU Count</div>", b""))
    assert {offer.gpu for offer in listing.offers} == {"H100-SXM", "GB300", "A100-SXM-80GB", "RTX-PRO-6000"}
    assert len(listing.offers) == 6
    assert listing.rejected


def test_a_price_in_another_unit_is_rejected():
    listing = parse("coreweave", PAGE.replace(b"$48.00</span> / Hour", b"$6.00</span> / GPU Hour"))
    assert "not for one hour" in reasons(listing)["NVIDIA HGX H100 (on-demand)"]


@pytest.mark.parametrize(("old", "new"), [(b"GPU instances", b"things"), (b" Price:", b""), (b"GPU Count", b"Size")])
def test_a_page_that_lost_its_meaning_fails(old, new):
    with pytest.raises(SourceError):
        parse("coreweave", PAGE.replace(old, new))


def test_prices_without_captions_are_known_by_class_and_a_suffix_is_not_the_gpus():
    page = b"""<h2>On-demand GPU instances</h2><div><h3>NVIDIA A100 [48 GB]</h3><p>8</p><p>GPU Count</p><p>80</p>
        <p>VRAM</p><p class="inference-price">$3</p><p class="instance-price">$24</p>
        <p class="spot-price">N/A</p></div>"""
    assert fields(parse("coreweave", page), "gpu", "tier", "usd_per_hour") == [("A100-SXM-80GB", "on-demand", 24)]
