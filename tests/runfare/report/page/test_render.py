"""What the page says of each workload, read from its HTML."""

import json
import re
import zlib
from base64 import b64decode
from datetime import UTC, datetime

import pytest
import yaml
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from runfare.report.page.render import page_template
from tests.support.digest import (
    SPEEDS_AND_PRICES,
    Newsroom,
    facts,
    measured_offers,
    measured_workload,
    modelled_workloads,
    rows,
    wide_market,
    words,
)
from tests.support.recorded_market import RecordedMarket
from tests.support.store import offer, undone

POWERS_OF_TEN = st.floats(-6, 9).map(lambda power: 10**power)


def test_the_card_says_what_to_rent_for_how_much_and_how_surely(newsroom):
    room = newsroom(
        '[digest]\ntimezone = "Asia/Tokyo"\n' + measured_workload(extra="wait_usd_per_day=50\nbudget_usd=3000")
    )
    room.now = datetime(2026, 3, 1, 20, tzinfo=UTC)
    room.collect(measured_offers(url="https://acme.example/rent?a=1&b=2"))
    page = room.read()
    card = page.select_one(".card")
    assert words(card.select_one(".pick")).startswith(
        "Rent 1 × H100-SXM on acme $3,458 invoice 57.9 days until done $6,352 with waiting at $50 a day "
        "stock unknown over budget $2.49 a GPU-hour"
    )
    assert facts(card)["How sure"].startswith("From your measurement: likely 55.1 days to 60.8 days")
    assert "The invoice of $3,458 is over the budget of $3,000." in words(card)
    assert card.select_one("a.go")["href"] == "https://acme.example/rent?a=1&b=2"
    assert "as of 2 Mar 2026, 05:00 JST" in words(page.header)


def test_each_gpu_has_one_line_with_its_best_plan_or_its_real_obstacle(newsroom):
    room = newsroom(measured_workload(extra='wait_usd_per_day = 50\ndeadline = "100d"'))
    room.collect([*measured_offers(), *measured_offers(provider="bolt", tier="spot"), offer("b", 5, gpu="B200")])
    page = room.read()
    # The A100 waits for $4,822.53, which leaves $1,529.32 of the winner's total for 2,314.8 hours.
    assert rows(page.select_one(".rivals")) == [
        ["1 × H100-SXM on acme", "57.9 days", "$6,352", "the pick", "$2.49", ""],
        ["1 × A100-SXM-80GB on acme", "96.5 days", "$8,225", "+29%", "$1.47", "$0.66"],
    ]
    obstacles = dict(rows(page.select_one(".obstacles")))
    assert list(obstacles) == ["RTX-4090", "B200"]
    assert obstacles["RTX-4090"].startswith("acme: misses the deadline")


def test_an_infeasible_workload_says_why_and_what_to_relax(newsroom):
    room = newsroom(measured_workload(extra='deadline = "30d"'))
    room.collect(measured_offers())
    page = room.read()
    card = page.select_one(".card")
    assert words(card.select_one(".rent")) == "No plan is feasible"
    assert "H100-SXM on acme: misses the deadline" in facts(card)["Why"]
    assert facts(card)["Try"].startswith(room.answer.workloads[0].ranking.relax[0])
    assert len(rows(page.select_one("details[open] .obstacles"))) == 3


def test_serving_is_priced_by_the_million_tokens(newsroom):
    speed = '[[workloads.chat.measured]]\ngpu = "A100-SXM-80GB"\ntokens_per_s = 3679'
    speed += '\n[[workloads.chat.measured]]\ngpu = "RTX-4090"\ntokens_per_s = 367.9'
    room = newsroom(f'[workloads.chat]\nkind = "inference"\nmeasured_only = true\n{speed}')
    room.collect(measured_offers({"A100-SXM-80GB": 1.82}))
    page = room.read()
    assert words(page.select_one(".figures")) == "$0.14 per million tokens 3,679 tokens a second $1.82 an hour"
    assert [row[1:4] for row in rows(page.select_one(".rivals"))] == [
        ["3,679", "$0.14", "the pick"],
        ["368", "$0.26", "+87%"],
    ]
    assert not page.select(".slider")


def test_compiled_templates_are_kept_and_may_be_damaged(newsroom, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    room = newsroom()
    pages = []
    for _ in range(2):
        page_template.cache_clear()
        pages.append(room.write().read_bytes())
        compiled = list(tmp_path.glob("*/runfare-*.cache"))
        assert compiled
        for file in compiled:
            file.write_bytes(file.read_bytes()[:30])
    assert pages[0] == pages[1]


@settings(max_examples=6)
@given(st.lists(POWERS_OF_TEN, min_size=3, max_size=3), st.just(0) | POWERS_OF_TEN, st.integers(0, 13))
def test_any_sizes_of_price_and_run_give_finite_charts(tmp_path, empty_store, prices, wait, power):
    workload = measured_workload(extra=f"wait_usd_per_day = {wait}").replace('"15B"', f"{10**power}")
    with undone(empty_store) as db:
        room = Newsroom(tmp_path, db, workload)
        room.collect(measured_offers(), days_ago=0.5, decide=True)
        room.collect(measured_offers(dict(zip(SPEEDS_AND_PRICES, prices, strict=True))))
        page = room.read()
    assert len(page.select("svg.chart")) == 2
    assert not re.search(r"\b(nan|inf)\b", " ".join([words(page.main), *map(str, page.select("svg"))]), re.IGNORECASE)


def test_workloads_beyond_twenty_get_only_a_summary(newsroom):
    room = newsroom("".join(measured_workload(f"run-{number}") for number in range(22)))
    room.collect(measured_offers())
    page = room.read()
    assert (len(page.select(".card")), len(page.select(".plans"))) == (22, 20)
    assert "the first 20 of 22 workloads" in words(page)
    assert all(page.select_one(link["href"]) for link in page.select("a[href^='#']"))


@pytest.mark.parametrize("extra", ["", 'budget_usd = 150\ntiers = ["on-demand", "spot"]\nfp8 = true\ndeadline = "2d"'])
def test_each_position_of_the_slider_shows_what_that_cost_of_waiting_gives_when_configured(newsroom, extra):
    workload = f'[credits]\ncloud-1 = 40\n[workloads.run]\nmodel = "Llama-3.1-8B"\ntokens = "2B"\n{extra}\n'
    room = newsroom(workload)
    room.collect(wide_market(5))
    slider = room.read().select_one(".slider")
    views = json.loads(zlib.decompress(b64decode(slider["data-views"])))
    waits = [re.sub(r"[^\d.]", "", stop) for stop in slider["data-stops"].split("|")][1:]
    assert len(waits) >= 5
    for wait, view in zip(waits, views, strict=True):
        room.configure(f"{workload}wait_usd_per_day = {wait}")
        card, *parts = room.read().select("[data-follows]")
        slid_card, *slid_parts = (BeautifulSoup(part, "lxml") for part in view)
        assert list(map(words, slid_parts)) == list(map(words, parts))
        assert words(slid_card.select_one(".figures")) == words(card.select_one(".figures"))
        assert facts(slid_card).items() <= facts(card).items()


def test_the_launch_file_rents_the_pick_or_says_what_it_rents_instead(newsroom):
    room = newsroom('[workloads.tune]\nmodel = "Llama-3.1-8B"\nmethod = "lora"\ntokens = "1B"')
    listed = offer("gpu_1x_h100_sxm5", 3, provider="lambda")
    room.collect([listed])
    file = room.read().select_one(".launch")
    assert words(file.p).startswith("It rents 1 × H100-SXM on Lambda.")
    assert "lambda" in str(yaml.safe_load(file.pre.get_text())["resources"])
    room.collect([listed, offer("quote", 1)])
    assert "This rents 1 × H100-SXM on Lambda, not the pick." in words(room.read().select_one(".launch"))


def test_ten_workloads_on_the_recorded_market_stay_under_500_kb_and_credit_the_feeds(cli, serve):
    cli.configure(RecordedMarket(serve).config + modelled_workloads(10))
    cli("refresh")
    path = cli.data_dir / "site" / "index.html"
    assert path.stat().st_size < 500_000
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "lxml")
    assert "gpurentalprices.com, CC BY 4.0" in words(page.footer)
    assert "ovh, scaleway: Prices in EUR are converted at $1.17" in words(page.footer)
    answers = cli.json("recommend")["workloads"]
    for card, answer in zip(page.select(".card"), answers, strict=True):
        winner = answer["plans"][0]
        assert f"{winner['gpu_count']} × {winner['gpu']} on" in words(card.select_one(".rent"))
        shown = float(words(card.select_one(".figures b")).strip("$").replace(",", ""))
        assert shown == pytest.approx(winner["invoice_usd"], abs=1 if shown >= 10 else 0.01)
