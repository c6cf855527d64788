import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.collector.machines import gigabytes, host, newest_cuda
from tests.support.collecting import an_offer
from tests.support.expected import ODD_VALUES, parse
from tests.support.one_source import collect_one
from tests.support.paths import shared
from tests.support.recorded_market import recorded_routes

FACTS = (
    *("max_disk_gb", "included_disk_gb", "ram_gb", "vcpus", "download_mbps", "power_limit_w", "cuda_version"),
    *("download_usd_per_gb", "upload_usd_per_gb", "setup_fee_usd", "nvlink", "country"),
)


@given(st.dictionaries(st.sampled_from(FACTS), st.sampled_from(ODD_VALUES) | st.floats() | st.text()))
def test_no_host_fact_costs_the_offer(stated):
    facts = host(**stated)
    assert all(getattr(an_offer(**facts), name) == fact for name, fact in facts.items())


def test_zero_is_an_unknown_size_but_a_free_transfer():
    assert host(ram_gb=0, max_disk_gb="0", vcpus="16", upload_usd_per_gb=0) == {"vcpus": 16, "upload_usd_per_gb": 0}


def test_sizes_and_versions_in_text():
    assert list(map(gigabytes, ["3,968GB", "1.5 TiB SSD", "EBS only", None])) == [3968, 1536, None, None]
    assert newest_cuda(["ubuntu22.04_cuda12.9", "ubuntu-24.04-cuda-12.10-open", "debian", 7]) == "12.10"


@pytest.mark.parametrize(
    ("recording", "sku", "count", "ram_gb", "vcpus"),
    [
        ("aws/api-ondemand-us-east-1-2026-08-09.json", "p5.48xlarge", 8, 2048, 192),
        ("azure/api-2026-07-27.json", "Standard_ND96isr_H100_v5", 8, None, 96),
        ("coreweave/page-2026-08-22.html", "NVIDIA HGX H100", 8, 2048, 128),
        ("gcp/page-2026-10.html", "a3-highgpu-8g", 8, 1871, 208),
        ("lambda/api-2026-10-22.json", "gpu_2x_b200_sxm6", 2, 720, 52),
        ("lambda/page-2026-08-22.html", "gpu_8x_h100_sxm5", 8, 1800, 208),
        ("nebius/page-2026-07-12.html", "NVIDIA HGX H100", 8, 1600, 128),
        ("nebius/page-2026-07-12.html", "NVIDIA L40S with AMD CPU", 1, 32, 8),
        ("skypilot/verda-000c1d0.csv", "2B300.60V", 2, 550, 60),
        ("vast/api-2026-07-18.json", "machine 142194", 2, pytest.approx(755.7, abs=0.1), 192),
    ],
)
def test_recordings_give_the_instances_ram_and_vcpus(recording, sku, count, ram_gb, vcpus):
    offers = parse(recording.partition("/")[0], shared(f"providers/{recording}").read_bytes()).offers
    found = {(each.ram_gb, each.vcpus) for each in offers if sku in (each.sku, each.label) and each.gpu_count == count}
    assert list(found) == [(ram_gb, vcpus)]


def test_an_aws_spot_offer_has_the_facts_of_the_same_instance_on_demand(serve, tmp_path):
    offers = collect_one("aws", serve(recorded_routes("aws")), tmp_path).offers
    found = {(each.tier, each.ram_gb, each.country) for each in offers if each.sku == "p5.48xlarge"}
    assert found == {(tier, 2048, "US") for tier in ("on-demand", "spot", "reserved")}
