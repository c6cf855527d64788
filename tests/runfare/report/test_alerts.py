from itertools import product
from typing import get_args

import pytest

from runfare.recommender.alerts.alert import Cause, Kind
from runfare.report.alerts import alert_lines, alert_link, alert_title
from tests.support.notify import alert, plan


def test_a_new_winner_gives_why_after_before_and_the_fallback():
    news = alert(cause="stock", plan=plan(usd=600.0, wait_usd=40.0, region="us-east", available=None))
    assert alert_title(news) == "llama: switch to 8 × H100-SXM on RunPod for $640.00 with waiting, up 28% from $500.00"
    assert alert_lines(news) == [
        "Why: the previous offer is sold out or gone.",
        "Now: $600.00 + $40.00 of waiting, 20.0 h · 8 × H100-SXM on RunPod, us-east, $3.75/GPU-hour, stock unknown",
        "Before: $500.00, 20.0 h · 8 × H100-SXM on Lambda, $3.12/GPU-hour",
        "If it sells out: $440.00, 20.0 h · 8 × H100-SXM on spheron, $2.75/GPU-hour",
    ]


@pytest.mark.parametrize(
    ("changes", "title", "first_line"),
    [
        ({"kind": "first", "previous": None}, "rent 8 × H100-SXM on RunPod for $400.00", "This is the first pick"),
        ({"kind": "cost", "previous": plan(usd=320.0)}, "now costs $400.00, up 25% from $320.00", "the price rose"),
        ({"kind": "cost", "previous": plan(usd=800.0)}, "down 50% from $800.00", "the price fell"),
        ({"cause": "stock"}, "switch to", "can be rented now"),
        ({"cause": "stale", "plan": plan(usd=600.0)}, "switch to", "prices from lambda are stale"),
        ({"cause": "stale"}, "switch to", "those from runpod now win"),
        ({"cause": "config"}, "switch to", "the settings or the estimate changed"),
        ({"cause": "config", "past_deadline": True}, "switch to", "no longer finish by the deadline"),
        ({"staying": plan("lambda", 700.0)}, "switch to", "the previous pick now costs $700.00"),
        ({"staying": plan("lambda", 510.0)}, "switch to", "this offer is now the cheapest"),
        ({"kind": "cost", "previous": plan(usd=320.0, sku="other")}, "up 25%", "prices changed"),
        ({"kind": "budget", "budget_usd": 350.0}, "invoice of $400.00 is over the $350.00 budget", "prices moved"),
        ({"kind": "budget", "budget_usd": 450.0, "recovered": True}, "back within the $450.00 budget", "prices moved"),
        ({"kind": "infeasible", "plan": None, "cause": "stock"}, "no plan is feasible", "sold out or gone"),
        ({"kind": "infeasible", "previous": None, "recovered": True, "cause": "stock"}, "feasible again", "rented now"),
        ({"kind": "source", "source": "vast"}, "Price source vast is down", "Until it is back"),
        ({"kind": "source", "source": "vast", "recovered": True}, "Price source vast is back", "fresh"),
    ],
)
def test_each_kind_and_cause(changes, title, first_line):
    assert title in alert_title(alert(**changes))
    assert first_line in alert_lines(alert(**changes))[0]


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
