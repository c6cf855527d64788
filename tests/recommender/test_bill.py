import math
import random

import pytest

from runfare.recommender.bill import rented_hours
from tests.support.ranking import H100, offer, rank, timed


def invoice(job, one_offer):
    return rank(job, [one_offer]).winner.invoice_usd


def test_fault_6_disk_is_on_the_bill():
    offers = [offer(H100, 2.00, provider="a", disk_usd_per_gb_month=0.146), offer(H100, 2.20, provider="b")]
    plans = rank(timed(100, disk_gb=2000), offers).plans
    assert [(plan.provider, round(plan.invoice_usd, 2)) for plan in plans] == [("b", 220), ("a", 240)]


def test_included_disk_is_free():
    with_disk = offer(H100, 2, disk_usd_per_gb_month=0.146, included_disk_gb=1500)
    assert invoice(timed(100, disk_gb=2000), with_disk) == pytest.approx(210)


@pytest.mark.parametrize(
    ("hours", "terms", "billed"),
    [
        (10, {"billing_seconds": 3600}, 10),
        (10.01, {"billing_seconds": 3600}, 11),
        (0.1, {"minimum_seconds": 1200}, 1 / 3),
        (0.1 + 0.2, {"billing_seconds": 60}, 0.3),
    ],
)
def test_time_is_rounded_up_to_what_the_provider_bills(hours, terms, billed):
    assert invoice(timed(hours), offer(H100, 3, **terms)) == pytest.approx(3 * billed)


def test_start_up_is_billed_and_waited_for_but_is_not_compute():
    plan = rank(timed(10, startup="2h", wait_usd_per_day=48), [offer(H100, 3)]).winner
    assert (plan.hours, plan.compute_usd, plan.invoice_usd, plan.wait_usd, plan.total_usd) == (12, 30, 36, 24, 60)


def test_a_discount_applies_to_its_own_source():
    offers = [offer(H100, 2.2, provider="a"), offer(H100, 2.0, provider="b")]
    winner = rank(timed(10), offers, discounts={"a": 0.15}).winner
    assert (winner.provider, winner.usd_per_gpu_hour) == ("a", pytest.approx(1.87))


@pytest.mark.parametrize(
    ("hours", "keys", "billed"),
    [
        (100, {}, 8760),
        (100, {"runs_per_month": 4}, 8760),
        (9000, {}, 17_520),
        (100, {"runs_per_month": 4, "spread_commitment": True}, 182.5),
        (300, {"runs_per_month": 4, "spread_commitment": True}, 300),
        (100, {"runs_per_month": 0.01, "spread_commitment": True}, 8760),
    ],
)
def test_a_commitment_is_paid_in_full_unless_spread(hours, keys, billed):
    job = timed(hours, tiers="reserved", **keys)
    assert invoice(job, offer(H100, 1, tier="reserved", term_months=12)) == pytest.approx(billed)


def test_spot_time_agrees_with_a_simulation_of_interruptions():
    job = timed(50, startup="20m", interruptions_per_day=6, checkpoint_every="2h")
    chance = random.Random(1)

    def one_run():
        clock = 1 / 3
        for _ in range(25):
            needs = 2.0
            while (failure := chance.expovariate(6 / 24)) < needs:
                clock, needs = clock + failure, 2 + 1 / 3
            clock += needs
        return clock

    simulated = sum(one_run() for _ in range(2000)) / 2000
    assert rented_hours(job, 50, spot_instances=1) == pytest.approx(simulated, rel=0.01)
    assert rented_hours(job, 50, spot_instances=0) == pytest.approx(50 + 1 / 3)


def test_hopeless_spot_settings_give_a_finite_bill():
    job = timed(50, tiers="spot", startup="5d", interruptions_per_day=1e6)
    assert math.isfinite(invoice(job, offer(H100, 1, tier="spot")))
