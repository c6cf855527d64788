import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runfare.catalog.offer import TIERS
from tests.support.ranking import A100, H100, insight, offer, rank, workload

offers = st.builds(
    offer,
    st.sampled_from([A100, H100, "RTX-4090", "L40S", "B200", "V100-SXM-32GB"]),
    st.floats(0.1, 12),
    st.sampled_from([1, 2, 8]),
    st.sampled_from(["a", "b"]),
    max_nodes=st.sampled_from([1, 4]),
    tier=st.sampled_from(TIERS),
    term_months=st.sampled_from([None, None, 1.0]),
    available=st.sampled_from([True, None, False]),
    region=st.sampled_from(["us-1", "eu-1", None]),
    billing_seconds=st.sampled_from([1, 3600]),
    disk_usd_per_gb_month=st.sampled_from([0.0, 0.1]),
    max_disk_gb=st.sampled_from([None, None, 60.0, 4000.0]),
    ram_gb=st.sampled_from([None, None, 16.0, 1000.0]),
    cuda_version=st.sampled_from([None, None, "12.2", "13.0"]),
    download_mbps=st.sampled_from([None, 50.0, 800.0, 9000.0]),
    download_usd_per_gb=st.sampled_from([None, 0.05]),
    setup_fee_usd=st.sampled_from([None, 20.0]),
)
markets = st.lists(offers, min_size=3, max_size=14)
jobs = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["1.5B", "Llama-3.1-8B", "Mixtral-8x7B"]),
        "method": st.sampled_from(["full", "lora", "qlora"]),
        "tokens": st.sampled_from(["50M", "2B"]),
        "wait_usd_per_day": st.sampled_from([0, 80]),
        "disk_gb": st.sampled_from([0, 500]),
        "measured": st.sampled_from([[], [{"gpu": A100, "gpu_count": 8, "tokens_per_s": 9000}]]),
        "tiers": st.just(list(TIERS)),
        "fp8": st.just(True),
    }
)
CONSTRAINTS = {
    "deadline": "3d",
    "gpu_count": [6, 8],
    "stock": "confirmed",
    "providers": "a",
    "exclude_providers": "a",
    "gpus": "H100",
    "regions": "us",
    "tiers": "on-demand",
    "fp8": False,
    "vendors": "amd",
    "exclude_gpus": "H100",
    "min_cuda": "13.1",
}


def best(keys, market):
    winner = rank(workload(**keys), market).winner
    return winner.total_usd if winner else math.inf


@given(jobs, markets, st.floats(0.1, 1))
def test_a_lower_price_never_makes_the_best_total_worse(keys, market, factor):
    cheaper = replace(market[0], usd_per_hour=market[0].usd_per_hour * factor)
    assert best(keys, [cheaper, *market[1:]]) <= best(keys, market) + 1e-6


@given(jobs, markets, offers)
def test_an_added_offer_never_makes_the_best_total_worse(keys, market, added):
    assert best(keys, [added, *market]) <= best(keys, market) + 1e-6


@given(jobs, markets, st.lists(st.sampled_from(list(CONSTRAINTS)), min_size=1, max_size=3, unique=True))
def test_a_looser_constraint_never_makes_the_best_total_worse(keys, market, names):
    tight, loose = ({name: CONSTRAINTS[name] for name in chosen} for chosen in (names, names[1:]))
    assert best(keys | loose, market) <= best(keys | tight, market) + 1e-6


@given(jobs, markets, st.sampled_from([0, 30, 1e6]))
def test_every_plan_adds_up(keys, market, credit):
    plans = rank(workload(**keys), market, credits={"a": credit}).plans
    assert len({(*plan.pick, plan.precision) for plan in plans}) == len(plans)
    assert [round(plan.total_usd, 6) for plan in plans] == sorted(round(plan.total_usd, 6) for plan in plans)
    for plan in plans:
        assert plan.available is not False
        assert plan.total_usd == pytest.approx(plan.invoice_usd + plan.hours / 24 * keys["wait_usd_per_day"])
        assert plan.compute_usd == pytest.approx(plan.train_hours * plan.usd_per_gpu_hour * plan.gpu_count)
        assert plan.compute_usd < plan.invoice_usd + plan.credit_usd
        rental = plan.billed_hours * plan.gpu_count * plan.usd_per_gpu_hour
        parts = rental + plan.disk_usd + plan.transfer_usd + plan.setup_usd - plan.credit_usd
        assert plan.invoice_usd == pytest.approx(parts, abs=1e-6) and plan.invoice_usd >= 0
        assert plan.total_low_usd <= plan.total_usd <= plan.total_high_usd


@given(jobs, markets, st.sampled_from([0, 30]))
def test_no_offer_is_passed_over_that_would_rank_better_alone(keys, market, credit):
    job = workload(**keys)
    whole, *alone = (rank(job, each, credits={"a": credit}) for each in (market, *([one] for one in market)))
    for name in ("winner", "dependable"):
        totals = [plan.total_usd for each in alone if (plan := getattr(each, name))]
        found = getattr(whole, name)
        assert (found.total_usd if found else None) == pytest.approx(min(totals, default=None))


@given(jobs, markets)
def test_the_order_of_offers_does_not_matter(keys, market):
    one, other = (rank(workload(**keys), each).plans for each in (market, market[::-1]))
    assert [(plan.pick, plan.total_usd) for plan in one] == [
        (plan.pick, pytest.approx(plan.total_usd)) for plan in other
    ]


@given(jobs, markets, st.floats(0, 5000))
def test_the_wait_switches_foretell_the_ranking_at_any_cost_of_waiting(keys, market, wait):
    switches = insight(workload(**keys), market).wait_switches
    foretold = [
        each.plan.invoice_usd + each.plan.hours / 24 * wait for each in switches if each.from_usd_per_day <= wait
    ]
    assert (foretold[-1] if foretold else math.inf) == pytest.approx(best(keys | {"wait_usd_per_day": wait}, market))
