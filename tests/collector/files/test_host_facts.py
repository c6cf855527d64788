"""What a quote says about its machine, its fees and its term."""

import json

import pytest

from tests.support.price_files import listing_of, one_row


@pytest.mark.parametrize(
    ("field", "value", "spellings"),
    [
        ("max_disk_gb", 2000, "max_disk_gb=2000|Disk (GB)=2,000|Storage=2 TB|Local NVMe (TB)=2|Disk=4 x 500GB SSD"),
        ("ram_gb", 1024, "ram_gb=1024|RAM=1 TiB|System memory (GiB)=1024|RAM per node (MB)=1048576|RAM=1,024 GB DDR5"),
        ("vcpus", 96, "vcpus=96|vCPU=96|CPU cores=96|CPUs=96 vCPUs"),
        ("cuda_version", "12.10", "cuda_version=12.10|CUDA=CUDA 12.10|Max CUDA='12.10|CUDA=12,10|CUDA=12.10.1"),
        ("cuda_version", "12.8", "cuda_version=12.8|CUDA=12.80"),
        ("cuda_version", "13.0", "cuda_version=13"),
        ("download_mbps", 2000, "download_mbps=2,000|Download (Gbps)=2|Download speed=2 Gbit/s|Download=250 MB/s"),
        ("upload_usd_per_gb", 0.05, "upload_usd_per_gb=0.05|Egress ($/GB)=0.05|Egress=$50/TB|Egress (EUR/TB)=40"),
        ("download_usd_per_gb", 0, "download_usd_per_gb=0|Ingress=free"),
        ("setup_fee_usd", 1500, "setup_fee_usd=1500|Set-up fee=$1,500|Setup (€)=1200|One-time fee=1500 per node"),
        ("country", "DE", "country=de|Country=Germany|Location=Frankfurt|region=Berlin, DE"),
        ("nvlink", False, "NVLink=no"),
        ("power_limit_w", 350, "power_limit_w=350|Power limit (W)=350|Power cap=350 W"),
        ("term_months", 12, "Term=1 year|Contract length (years)=1|Commitment=annual|Min. term (months)=12"),
        ("tier", "reserved", "Term=6 months|term_months=6"),
        ("tier", "on-demand", "Term=none|Term=On demand|term_months=0"),
        ("tier", "queued", "tier=queued|tier=Flex-start"),
    ],
)
def test_spellings_and_units(tmp_path, field, value, spellings):
    for header, cell in (each.split("=") for each in spellings.split("|")):
        assert getattr(one_row(tmp_path, **{header: cell}), field) == pytest.approx(value), (header, cell)


@pytest.mark.parametrize("field", ["max_disk_gb", "ram_gb", "vcpus", "cuda_version", "setup_fee_usd", "country"])
def test_unknown_stays_null(tmp_path, field):
    assert getattr(one_row(tmp_path, **{field: "n/a"}), field) is None


@pytest.mark.parametrize(
    ("header", "cell", "cause"),
    [
        ("ram_gb", "lots", "is not a number"),
        ("cuda_version", "12-Oct", "format the column as text"),
        ("cuda_version", "570.86", "is not a CUDA version"),
        ("Term", "3", "does not say months or years"),
        ("Egress", "0.05", "does not say per GB"),
        ("Setup fee", "on request", "is not a number"),
    ],
)
def test_a_fact_or_fee_that_cannot_be_read_rejects_the_row(tmp_path, header, cell, cause):
    assert cause in one_row(tmp_path, **{header: cell})


def test_prose_under_a_loose_header_and_ignored_columns_are_named_once(tmp_path):
    rows = "a,L4,1,ask us,Ann,\nb,L4,2,1 TB,Bo,\nc,L4,3,ask us,Cy,\n"
    listing = listing_of(tmp_path / "q.csv", f"provider,gpu,usd_per_hour,Storage,Contact,Empty\n{rows}")
    assert [offer.max_disk_gb for offer in listing.offers] == [None, 1000, None]
    assert listing.notes == [
        "Ignored the column contact.",
        "The column storage is unknown where it cannot be read: 'ask us' is not a number.",
    ]


def test_a_six_month_quote_for_two_nodes_is_billed_whole(tmp_path, cli):
    path = tmp_path / "quote.csv"
    path.write_text(
        "provider,gpu,gpu_count,usd_per_gpu_hour,Term,Location,Min nodes\nnord,H100 SXM,8,2.05,6 months,Frankfurt,2\n"
    )
    (offer,) = listing_of(path).offers
    assert (offer.tier, offer.term_months, offer.min_nodes, offer.country) == ("reserved", 6, 2, "DE")
    job = ("--model", "Llama-3.1-8B", "--tokens", "1B", "--tiers", "reserved", "--json")
    (workload,) = json.loads(cli("recommend", "--prices", path, *job).stdout)["workloads"]
    assert workload["plans"][0]["invoice_usd"] == pytest.approx(143_664)


def test_a_dearer_row_on_a_larger_machine_stays(tmp_path):
    rows = "a,L4,2,2000\na,L4,1,46\na,L4,3,2000\na,L4,4,46\n"
    listing = listing_of(tmp_path / "q.csv", f"provider,gpu,usd_per_hour,max_disk_gb\n{rows}")
    assert [(o.sku, o.usd_per_hour, o.max_disk_gb) for o in listing.offers] == [("L4", 1, 46), ("L4 #2", 2, 2000)]
    assert listing.notes == ["Left out 2 rows for a better one of the same offer."]
