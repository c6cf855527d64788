"""What rows mean together: prices, identity and snapshots."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.catalog.collection import Rejection
from runfare.catalog.gpu import Gpu
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.validation import one_per_key
from runfare.util.errors import InputError
from tests.support.paths import shared
from tests.support.price_files import history_of, listing_of, one_row


def test_defaults(tmp_path):
    expected = Offer(source="quotes", provider="acme", sku="L4", label="L4", gpu="L4", usd_per_hour=2.49)
    assert one_row(tmp_path, gpu="L4") == expected


def test_fault_1_prices_per_gpu_and_per_instance_are_not_mixed(tmp_path):
    content = "provider,gpu,gpu_count,usd_per_gpu_hour,usd_per_hour\neach,H100 SXM,8,2.50,\nall,H100 SXM,8,,18.00\n"
    listing = listing_of(tmp_path / "q.csv", content)
    assert {offer.provider: offer.usd_per_hour * 10 for offer in listing.offers} == {"each": 200, "all": 180}


def test_two_price_columns_must_agree_to_the_cent(tmp_path):
    assert one_row(tmp_path, gpu_count="8", usd_per_gpu_hour="2.74", usd_per_hour="21.96").usd_per_hour == 21.96
    assert "disagree" in one_row(tmp_path, gpu_count="8", usd_per_gpu_hour="2.49", usd_per_hour="2.49")
    assert "says per GPU" in one_row(tmp_path, gpu_count="8", usd_per_hour="$2.49/GPU/hr")


def test_a_count_in_the_name_counts_and_must_agree(tmp_path):
    assert one_row(tmp_path, gpu="8x H100 SXM", usd_per_hour="20").usd_per_gpu_hour == 2.5
    assert "names 8 GPUs" in one_row(tmp_path, gpu="8x H100 SXM", gpu_count="4")


def test_fault_9_the_memory_of_all_cards_is_shared_out(tmp_path):
    offer = one_row(tmp_path, gpu="NVIDIA L4", gpu_count="4", vram_gb="91552 MiB")
    assert (offer.gpu, offer.vram_gb) == ("L4", pytest.approx(22.35, abs=0.01))


def test_memory_vetoes_a_spelling_but_not_a_catalog_id(tmp_path):
    assert one_row(tmp_path, gpu="H100 NVL", vram_gb="80").gpu is None
    offer = one_row(tmp_path, gpu="H100-NVL", vram_gb="80")
    assert (offer.gpu, offer.vram_gb) == ("H100-NVL", 80)


def test_fault_10_an_unknown_gpu_is_kept_until_the_config_knows_it(tmp_path):
    path = tmp_path / "q.csv"
    (before,) = listing_of(path, "provider,gpu,usd_per_hour\nacme,ZX900 256GB,4\n").offers
    (after,) = listing_of(path, gpus=GpuCatalog([Gpu(gpu="ZX900", vram_gb=256, mem_bw_gbs=1)])).offers
    assert (before.gpu, before.label, after.gpu) == (None, "ZX900 256GB", "ZX900")
    assert before.key == after.key


def test_a_bad_row_costs_only_itself(tmp_path):
    listing = listing_of(tmp_path / "q.csv", "Quotes\nprovider,gpu,usd_per_hour\na,L4,1\n\nb,L4,\nc,L4,3\n")
    assert [offer.provider for offer in listing.offers] == ["a", "c"]
    assert listing.rejected == [Rejection("line 5", "the price is missing")]


@pytest.mark.parametrize("sku", ["", "quote-17"])
def test_different_gpus_are_never_one_offer(tmp_path, sku):
    cards = ["A100 SXM,40", "A100 SXM,80", "H100 SXM,", "GPU,141", "ZX900,"]
    rows = "".join(f"acme,{card},{sku},2\n" for card in cards)
    offers = listing_of(tmp_path / "q.csv", f"provider,gpu,vram_gb,sku,usd_per_hour\n{rows}").offers
    assert len({offer.key for offer in offers}) == len(cards)


def test_of_one_offer_the_cheapest_in_stock_counts(tmp_path):
    rows = "Acme,H100 SXM,1,no\nACME,h100-sxm,2,\nacme,H100-SXM,4,yes\nacme,H100 SXM,3,yes\n"
    (offer,) = listing_of(tmp_path / "q.csv", f"provider,gpu,usd_per_hour,available\n{rows}").offers
    assert (offer.usd_per_hour, offer.available) == (3, True)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 5), st.none() | st.booleans())), st.randoms())
def test_the_order_of_duplicates_does_not_matter(rows, random):
    offers = [Offer(provider="p", sku=s, label="", gpu=None, usd_per_hour=usd, available=a) for s, usd, a in rows]
    kept = one_per_key(offers)
    random.shuffle(offers)
    assert set(one_per_key(offers)) == set(kept)
    assert len(kept) == len({sku for sku, _, _ in rows})


DATED = """observed_at,provider,gpu,source_label,usd_per_gpu_hour,flag
2026-03-03T01:00+01:00,acme,GH200,H200,3,
2026-03-01,acme,GH200,H200,1,
2026-03-01,acme,H200-SXM,H200,2,
2026-03-02,acme,GH200,H200,0.5,placeholder
2026-03-03,beta,L4,,4,
,gamma,L4,,5,
"""


def test_a_history_has_a_snapshot_for_each_time_even_one_with_no_usable_row(tmp_path):
    history = history_of(tmp_path / "h.csv", DATED)
    assert [(time, [(offer.gpu, offer.label) for offer in offers]) for time, offers in history.snapshots] == [
        (datetime(2026, 3, 1, tzinfo=UTC), [("GH200", "H200"), ("H200-SXM", "H200")]),
        (datetime(2026, 3, 2, tzinfo=UTC), []),
        (datetime(2026, 3, 3, tzinfo=UTC), [("GH200", "H200"), ("L4", "L4")]),
    ]
    assert history.rejected == [
        Rejection("line 5", "flag is set: 'placeholder'"),
        Rejection("line 7", "observed_at is empty"),
    ]


def test_todays_prices_are_the_newest_snapshot_and_the_undated_rows(tmp_path):
    listing = listing_of(tmp_path / "h.csv", DATED)
    assert sorted(offer.usd_per_hour for offer in listing.offers) == [3, 4, 5]
    assert listing.rejected == []


def test_a_history_needs_times(tmp_path):
    with pytest.raises(InputError, match="needs times in a column 'observed_at'"):
        history_of(tmp_path / "h.csv", "provider,gpu,usd_per_hour\nacme,L4,1\n")


@pytest.mark.parametrize(("name", "snapshots"), [("hourly", 2016), ("daily", 49), ("replay-half-hourly", 957)])
def test_recorded_histories(name, snapshots):
    history = history_of(shared(f"history/{name}.parquet"))
    assert len(history.snapshots) == snapshots
    assert all(each.reason.startswith(("flag is set", "tier 'serverless'")) for each in history.rejected)
    unknown = {offer.label for _, offers in history.snapshots for offer in offers if offer.gpu is None}
    assert unknown <= {"V100", "V100-SXM2", "V100-PCIE"}


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"usd_per_gpu_hour": "$20/hr per node"}, "its cell says per instance"),
        ({"Price ($/hr)": "2.50"}, "may be for one GPU or all"),
        ({"usd_per_hour": "20", "tier": "reserved 3 years", "term_months": "12"}, "a term of 36 months"),
    ],
)
def test_a_row_that_can_be_read_two_ways_is_rejected(tmp_path, cells, reason):
    assert reason in one_row(tmp_path, **{"usd_per_hour": None, "GPU Qty": "8"} | cells)


@pytest.mark.parametrize(
    "cells", [{"Price ($/hr)": "20 per node"}, {"Node price per hour": "20"}, {"Price ($/hr)": "20", "gpus": "1"}]
)
def test_a_price_is_the_instances_where_anything_says_so(tmp_path, cells):
    assert one_row(tmp_path, **{"usd_per_hour": None, "gpus": "8"} | cells).usd_per_hour == 20


@pytest.mark.parametrize(
    "content",
    [
        '"provider,gpu,usd_per_hour"\n"a,L4,1"\n\n"b,""T4"",2"',
        '{"provider": ["a", "b"], "gpu": ["L4", "T4"], "usd_per_hour": [1, 2]}',
        '{"provider": {"0": "a", "1": "b"}, "gpu": {"0": "L4", "1": "T4"}, "usd_per_hour": {"1": 2, "0": 1}}',
        '{"columns": ["provider", "gpu", "usd_per_hour"], "index": [0, 1], "data": [["a", "L4", 1], ["b", "T4", 2]]}',
    ],
)
def test_lines_saved_as_single_cells_and_json_saved_by_column(tmp_path, content):
    offers = listing_of(tmp_path / "q", content).offers
    assert [(offer.provider, offer.gpu, offer.usd_per_hour) for offer in offers] == [("a", "L4", 1), ("b", "T4", 2)]
