from itertools import product
from typing import get_args

import pytest

from runfare.recommender.alerts.alert import Cause, Kind
from runfare.recommender.plan import BaselineSaving
from runfare.report.alerts import alert_lines, alert_link, alert_title
from tests.support.notify import alert, plan


def test_a_new_winner_gives_why_after_before_and_the_fallback():
    news = alert(cause="stock", plan=plan(usd=600.0, wait_usd=40.0, region="us-east", available=None))
    assert alert_title(news) == "llama: switch to 8 × H100-SXM on RunPod for $640 with waiting, up 28% from $500"
    assert alert_lines(news) == [
        "Why: the previous offer is sold out or gone.",
        "Now: $600 + $40 of waiting, 20.0 h · 8 × H100-SXM on RunPod, us-east, $3.75/GPU-hour, stock unknown",
        "Before: $500, 20.0 h · 8 × H100-SXM on Lambda, $3.12/GPU-hour",
        "Modelled: likely 16 h to 25 h, and $510 to $800 with waiting.",
        "If it sells out: $440, 20.0 h · 8 × H100-SXM on Spheron, $2.75/GPU-hour",
    ]


@pytest.mark.parametrize(
    ("changes", "title", "first_line"),
    [
        ({"kind": "first", "previous": None}, "rent 8 × H100-SXM on RunPod for $400", "This is the first pick"),
        (
            {"kind": "cost", "previous": plan(usd=320.0)},
            "now costs $400, up 25% from $320",
            "the price rose from $2.00 to $2.50 a GPU-hour",
        ),
        ({"kind": "cost", "previous": plan(usd=800.0)}, "down 50% from $800", "the price fell"),
        ({"cause": "stock"}, "switch to", "can be rented now"),
        ({"cause": "stale", "plan": plan(usd=600.0)}, "switch to", "prices from lambda are stale"),
        ({"cause": "stale"}, "switch to", "those from runpod now win"),
        ({"cause": "config"}, "switch to", "the settings or the estimate changed"),
        ({"cause": "config", "past_deadline": True}, "switch to", "no longer finish by the deadline"),
        ({"staying": plan("lambda", 700.0)}, "switch to", "the previous pick now costs $700"),
        ({"staying": plan("lambda", 500.0)}, "switch to", "this offer is now the cheapest"),
        ({"staying": plan("lambda", 640.0)}, "switch to", "H100-SXM on Lambda rose from $3.12 to $4.00 a GPU-hour"),
        ({"earlier_usd_per_gpu_hour": 3.5}, "switch to", "H100-SXM on RunPod fell from $3.50 to $2.50 a GPU-hour"),
        ({"plan": plan(usd=24.69, basis="measured")}, "for $24.69", "now the cheapest"),
        ({"cause": "stock", "lost_because": "too little RAM"}, "switch to", "no longer ranked: too little RAM"),
        ({"kind": "store", "detail": "Restored."}, "repaired its price history", "Restored."),
        ({"kind": "cost", "previous": plan(usd=320.0, sku="other")}, "up 25%", "prices changed"),
        ({"kind": "budget", "budget_usd": 350.0}, "invoice of $400 is over the $350.00 budget", "now the cheapest"),
        (
            {"kind": "budget", "budget_usd": 450.0, "recovered": True},
            "back within the $450.00 budget",
            "now the cheapest",
        ),
        ({"kind": "infeasible", "plan": None, "cause": "stock"}, "no plan is feasible", "sold out or gone"),
        ({"kind": "infeasible", "previous": None, "recovered": True, "cause": "stock"}, "feasible again", "rented now"),
        ({"kind": "source", "source": "vast"}, "Price source vast is down", "Until it is back"),
        ({"kind": "source", "source": "vast", "recovered": True}, "Price source vast is back", "fresh"),
    ],
)
def test_each_kind_and_cause(changes, title, first_line):
    assert title in alert_title(alert(**changes))
    assert first_line in alert_lines(alert(**changes))[0]


def test_an_edit_is_not_shown_as_a_move():
    title = alert_title(alert(kind="cost", cause="config", plan=plan(usd=1850.0), previous=plan(usd=500.0)))
    assert title == "llama: the run now costs $1,850, under new settings or estimates"


def test_a_list_the_other_plans_what_to_confirm_and_what_is_missing():
    now = plan(available=None, unchecked=("ram",), ram_gb=200.0)
    news = alert(
        plan=now,
        previous=None,
        shortlist=(plan("vast", 300.0, available=False), now, plan("spheron", 440.0)),
        dependable=plan("lambda", 500.0),
        sooner=plan("nebius", 430.0, hours=10.0),
        baseline=BaselineSaving(plan=plan("aws", 800.0), saving_usd=400.0, beyond_error=True),
        missing_sources=("gcp", "oracle"),
    )
    assert [line.replace("8 × H100-SXM on ", "") for line in alert_lines(news)[2:]] == [
        "Modelled: likely 16 h to 25 h, and $320 to $500.",
        "Try 1: Vast.ai, sold out now, last $300",
        "Try 2: RunPod, $400, stock unknown",
        "Try 3: Spheron, $440",
        "Dependable: Lambda, $500, done in 20.0 h.",
        "Sooner: Nebius, $430, done in 10.0 h.",
        "Move: against your baseline, AWS, it saves $400 a run (50%), which is beyond the estimate's error.",
        "Confirm before renting: 200 GB of RAM.",
        "Missing: no fresh prices from gcp, oracle, so a cheaper offer may exist.",
    ]


def test_the_parts_of_a_total_add_up_as_printed():
    news = alert(plan=plan(usd=100.5, wait_usd=20.6))
    assert "$121 with waiting" in alert_title(news) and "Now: $100 + $21 of waiting" in alert_lines(news)[1]


def test_serving_is_worded_per_million_tokens():
    plans = {"plan": plan(kind="inference", usd_per_million_tokens=0.12)}
    plans["previous"] = plan(kind="inference", usd=800.0, usd_per_million_tokens=0.24)
    news = alert(kind="cost", fallback=None, **plans)
    assert alert_title(news) == "llama: serving now costs $0.12 per million tokens, down 50% from $0.24"
    assert alert_lines(news)[1] == "Now: $0.12 per million tokens · 8 × H100-SXM on RunPod, $2.50/GPU-hour"


def test_every_combination_is_clean_single_lines():
    for kind, cause, now, before in product(get_args(Kind), get_args(Cause), (plan(), None), (plan(), None)):
        news = alert("a\nb", kind=kind, cause=cause, plan=now, previous=before, source="x\x1b[0m", detail="c\rd")
        assert alert_lines(alert(kind=kind, cause=cause, plan=now, previous=before))  # the page shows the first
        for text in (alert_title(news), *alert_lines(news)):
            assert text and text.isprintable() and "None" not in text


@pytest.mark.parametrize(
    "url",
    [None, "", "javascript:alert(1)", "//example.com", "ftp://example.com", "https://a b", 'http://a"', "http://a\n"],
)
def test_only_a_plain_web_address_becomes_a_link(url):
    assert alert_link(alert(plan=plan(url=url))) is None
    assert alert_link(alert()) == "https://rent.example.com/?gpu=1&n=8"
