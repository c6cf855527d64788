"""What the page says, read from its HTML."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from runfare.report.page.render import page_template
from runfare.storage.store import open_empty
from tests.support.digest import (
    SPEEDS_AND_PRICES,
    Newsroom,
    measured_offers,
    measured_workload,
    modelled_workloads,
    wide_market,
    words,
)
from tests.support.store import offer, undone

WAITING = measured_workload(extra="wait_usd_per_day = 50")


@pytest.fixture(scope="module")
def empty_store():
    with open_empty() as db:
        yield db


@pytest.fixture
def newsroom(tmp_path, empty_store):
    with undone(empty_store) as db:
        yield lambda workloads=WAITING, sources=("acme",): Newsroom(tmp_path, db, workloads, sources)


def rows(table):
    return [[words(cell) for cell in row.select("th, td")] for row in table.select("tbody tr")]


def chart(page, caption):
    return next(figure for figure in page.select("figure") if caption in words(figure.figcaption))


def test_the_summary_says_what_to_rent_for_how_much_and_by_when(newsroom):
    room = newsroom(
        '[digest]\ntimezone = "Asia/Tokyo"\n' + measured_workload(extra="wait_usd_per_day=50\nbudget_usd=3000")
    )
    room.now = datetime(2026, 3, 1, 20, tzinfo=UTC)
    room.collect(measured_offers(url="https://acme.example/rent?a=1&b=2"))
    page = room.read()
    card = words(page.select_one(".card"))
    assert "Rent 1 × H100-SXM on acme $3,458 invoice + $2,894 of waiting = $6,352" in card
    assert "Done in 57.9 days, by Wed 29 Apr 2026. Over the $3,000 budget." in card
    assert "From your measurement" in card
    assert "Invoice Likely $3,294 to $3,631." in card
    assert page.select_one(".card .go a")["href"] == "https://acme.example/rent?a=1&b=2"
    assert "Prices as of 2 Mar 2026, 05:00 JST." in words(page.header)


def test_the_figures_around_the_winner(newsroom):
    room = newsroom(measured_workload(extra='wait_usd_per_day = 50\ndeadline = "300d"'))
    room.collect(measured_offers())
    page = room.read()
    assert [row[:2] for row in rows(page.select_one(".switches"))] == [
        ["$0 to $12.24", "1 × RTX-4090 on acme"],
        ["$12.24 or more", "1 × H100-SXM on acme"],
    ]
    assert [words(total) for total in page.select(".column .total")] == ["$11.9k", "$8.23k", "$6.35k"]
    assert "deadline: 300 days" in words(chart(page, "frontier").svg)
    # The A100 waits for $4,822.53, which leaves $1,529.32 of the winner's total for 2,314.8 hours.
    assert "$1.47 now, $0.66 to win" in words(chart(page, "break-even").svg)
    assert "loses even if free" in words(chart(page, "break-even").svg)
    assert "RTX-4090 on acme saves $1,792 on the invoice but takes 204 days, which adds $7,319 of waiting" in words(
        page
    )


def test_a_change_of_winner_shows_in_the_summary_and_the_history(newsroom):
    room = newsroom(measured_workload())
    for days_ago in range(6, -1, -1):
        room.collect(measured_offers({"H100-SXM": 1.0} if days_ago < 3 else {}), days_ago=days_ago, decide=True)
    page = room.read()
    assert "a new winner. It was RTX-4090 on acme (on-demand) at $1,667." in words(page.select_one(".card"))
    history = chart(page, "Rings mark")
    assert [words(ring).partition(": ")[2] for ring in history.select("circle.change")] == ["H100-SXM on acme, $1,389"]
    assert "now $1,389" in words(history.svg)
    assert "switch to 1 × H100-SXM" in words(page.select_one("#alerts dd"))


def test_the_first_hours_are_drawn_from_each_refresh(newsroom):
    room = newsroom(measured_workload())
    room.collect(measured_offers(), days_ago=0.2, decide=True)
    room.collect(measured_offers(available=False), days_ago=0.15, decide=True)
    room.collect(measured_offers({"RTX-4090": 0.30}), days_ago=0.1, decide=True)
    page = room.read()
    assert "feasible again" in words(page.select_one(".card"))
    assert len(chart(page, "each refresh").select("path.cost")) == 2


@pytest.mark.parametrize(
    ("later", "said"),
    [
        (measured_offers(), "Nothing since"),
        (measured_offers({"RTX-4090": 0.17}), "the same winner, its total down 50% from $1,667."),
        (measured_offers(available=False), "no longer feasible. It was RTX-4090 on acme"),
    ],
)
def test_what_changed(newsroom, later, said):
    room = newsroom(measured_workload())
    room.collect(measured_offers(), days_ago=1, decide=True)
    room.collect(later, decide=True)
    assert said in words(room.read().select_one(".card"))


def test_a_single_refresh_has_no_history_to_draw(newsroom):
    room = newsroom()
    room.collect(measured_offers()[:1], decide=True)
    page = room.read()
    assert "No history yet" in words(page)
    assert "first refresh" in words(page.select_one(".card"))


def test_an_infeasible_workload_says_what_to_relax(newsroom):
    room = newsroom(measured_workload(extra='deadline = "30d"'))
    room.collect(measured_offers())
    page = room.read()
    (relax, *_) = room.answer.workloads[0].ranking.relax
    assert f"No plan is feasible Try {relax}" in words(page.select_one(".card"))
    assert re.search(r"Would miss the deadline: 3 ruled out. \S+ on acme: takes \d", words(page.select_one("#w1")))


def test_serving_is_priced_by_the_million_tokens(newsroom):
    speed = '[[workloads.chat.measured]]\ngpu = "A100-SXM-80GB"\ntokens_per_s = 3679'
    speed += '\n[[workloads.chat.measured]]\ngpu = "RTX-4090"\ntokens_per_s = 367.9'
    room = newsroom(f'[workloads.chat]\nkind = "inference"\nmeasured_only = true\n{speed}')
    room.collect(measured_offers({"A100-SXM-80GB": 1.82}))
    page = room.read()
    assert "$0.14 per million tokens Serves 3,679 tokens a second for $1.82 an hour." in words(page.select_one(".card"))
    assert rows(page.select_one(".plans"))[0][4:6] == ["3,679", "$0.14"]
    assert "costs 81% less an hour but serves 90% fewer tokens: 87% more a token." in words(page)
    assert not page.select(".slider")


def test_the_lowest_price_is_one_that_can_be_rented(newsroom):
    room = newsroom(sources=("acme", "old"))
    room.collect([offer(provider="old", source="old", usd_per_hour=1)], source="old", days_ago=3)
    room.collect(
        [
            offer("sold", 1.5, available=False),
            offer("eight", 20, gpu_count=8, available=True),
            offer("doubtful", 0.1, suspect="far below the market"),
            offer("reserved", 1.2, tier="reserved", term_months=12),
            offer("spot", 0.9, tier="spot"),
            offer("gone", 1.8, provider="bolt", available=False),
            offer("peer", 2.6, provider="crowd", tier="community"),
            offer("new", 4, gpu=None, label="ZX900 256GB"),
        ]
    )
    page = room.read()
    matrix = page.select_one(".matrix")
    cells = dict(zip(map(words, matrix.select("thead th")), rows(matrix)[0], strict=True))
    del cells["Trend"]
    assert cells == {
        **{"GPU": "H100-SXM", "Lowest": "2.50", "At": "acme", "Spot": "0.90"},
        **{"acme": "2.50", "bolt": "1.80 sold out", "crowd": "2.60c", "old": "1.00†"},
    }
    assert [words(cell) for cell in matrix.select("td.low.in")] == ["2.50"]
    assert "Prices from old are stale" in words(page.select(".banner")[1])
    sources, suspects, unrecognised = map(rows, page.select("#sources table"))
    assert [row[:4] for row in sources] == [["old", "stale", "3.0 days", "1"], ["acme", "fresh", "under 1 min", "8"]]
    assert suspects == [["H100 SXM on acme far below the market", "1", "$0.10"]]
    assert unrecognised == [["ZX900 256GB on acme", "1", "$4.00"]]


def test_movers_compare_with_a_week_ago(newsroom):
    room = newsroom()
    for days_ago in range(12, -1, -1):
        prices = {"A100-SXM-80GB": 9} if days_ago > 9 else {"H100-SXM": 2, "RTX-4090": 0.51} if days_ago < 3 else {}
        room.collect(measured_offers(prices), days_ago=days_ago)
    page = room.read()
    assert rows(page.select_one("[aria-label='Biggest falls']")) == [["H100-SXM on acme", "$2.49", "$2.00", "−20%"]]
    assert rows(page.select_one("[aria-label='Biggest rises']")) == [["RTX-4090 on acme", "$0.34", "$0.51", "+50%"]]
    assert {row[0]: row[3] for row in rows(page.select_one(".matrix"))}["A100-SXM-80GB"] == "−84%"


def test_a_trend_is_not_drawn_through_months_without_prices(newsroom):
    room = newsroom()
    room.collect([offer(usd_per_hour=2)], days_ago=100)
    room.collect([offer(usd_per_hour=4)])
    assert [path["d"] for path in room.read().select(".spark path")] == ["M0 14 18.7 14M56 0 56 0", "M56 0 56 0"]


def test_a_new_alias_counts_before_the_next_collection(newsroom):
    room = newsroom('[aliases]\nZX900 = "B200"\n' + WAITING)
    room.collect([offer("named", 4, gpu=None, label="ZX900"), offer("other", 5, gpu=None, label="ZX1")])
    page = room.read()
    assert rows(page.select_one("[aria-label='Unrecognised GPUs']")) == [["ZX1 on acme", "1", "$5.00"]]
    assert [row[:2] for row in rows(page.select_one(".matrix"))] == [["B200", "4.00"]]


def test_the_frontier_is_headed_by_the_most_time_that_a_little_money_buys(newsroom):
    room = newsroom(measured_workload())
    room.collect(measured_offers({"A100-SXM-80GB": 0.73, "H100-SXM": 1.23}))
    assert words(chart(room.read(), "frontier").h3) == "Finishing in 57.9 days would cost $41.67 more"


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


def test_when_every_price_is_stale_a_banner_says_so(newsroom):
    room = newsroom()
    room.collect(measured_offers(), days_ago=9)
    page = room.read()
    assert "Every price is stale" in words(page.select(".banner")[1])
    assert "This price is stale." in words(page.select_one(".card"))
    assert len(rows(page.select_one(".matrix"))) == 3


def test_a_secret_in_a_source_error_is_hidden(newsroom):
    room = newsroom()
    room.settings = replace(room.settings, secrets=frozenset({"sk-12345"}))
    room.collect(measured_offers(), days_ago=0.1)
    room.collect([], outcome="failed", error="HTTP 401 for key sk-12345")
    assert rows(room.read().select_one("#sources table"))[0][1] == "failing HTTP 401 for key [secret]"


def test_ten_workloads_over_a_wide_market_stay_under_500_kb(newsroom):
    room = newsroom(modelled_workloads(10))
    for days_ago in (4, 3, 2, 1, 0):
        room.collect(wide_market(25, seed=days_ago), days_ago=days_ago)
    html = room.write().read_text(encoding="utf-8")
    assert len(html.encode()) < 500_000
    assert html.count('<svg class="chart"') == 40
    assert "20 of the 25 providers" in html
    assert re.search(r"The best 20 of \d{3} plans", html)


def test_the_pick_lies_on_a_crowded_frontier(newsroom):
    room = newsroom(modelled_workloads(1))
    room.collect([replace(each, max_nodes=32) for each in wide_market(8)])
    figure = chart(room.read(), "frontier")
    assert len(room.answer.workloads[0].insight.frontier) > len(figure.select("circle")) > 3
    pick = figure.select_one(".pick")
    assert f"{pick['cx']} {pick['cy']}" in figure.select_one(".frontier")["d"]


POWERS_OF_TEN = st.floats(-6, 9).map(lambda power: 10**power)


@settings(max_examples=6)
@given(st.lists(POWERS_OF_TEN, min_size=3, max_size=3), st.just(0) | POWERS_OF_TEN, st.integers(0, 13))
def test_any_sizes_of_price_and_run_give_finite_charts(tmp_path, empty_store, prices, wait, power):
    workload = measured_workload(extra=f"wait_usd_per_day = {wait}").replace('"15B"', f"{10**power}")
    with undone(empty_store) as db:
        room = Newsroom(tmp_path, db, workload)
        room.collect(measured_offers(), days_ago=0.5, decide=True)
        room.collect(measured_offers(dict(zip(SPEEDS_AND_PRICES, prices, strict=True))))
        page = room.read()
    assert len(page.select("svg.chart")) == 4
    assert not re.search(r"\b(nan|inf)\b|height=.-", str(page.main), re.IGNORECASE)
    assert 2 <= len(json.loads(page.select_one(".slider")["data-stops"])) < 80


def test_each_stop_of_the_slider_has_its_true_winner_in_a_short_table(newsroom):
    room = newsroom(modelled_workloads(3))
    room.collect([replace(each, max_nodes=32) for each in wide_market(8)])
    for section, advice in zip(room.read().select("section:has(.slider)"), room.answer.workloads, strict=True):
        table = section.select(".switches tbody tr")
        assert len(table) <= 8
        for wait in json.loads(section.select_one(".slider")["data-stops"]):
            row = [row for row in table if float(row["data-from"]) <= wait][-1]
            plans = [*advice.ranking.plans, *advice.insight.frontier]
            best = min(plan.invoice_usd + plan.hours / 24 * wait for plan in plans)
            *_, end = words(row.td).split()
            assert end == "more" or wait <= float(end.lstrip("$").replace(",", "")) * 1.001
            assert float(row["data-invoice"]) + float(row["data-days"]) * wait == pytest.approx(best)


def test_workloads_beyond_twenty_get_only_a_summary(newsroom):
    room = newsroom("".join(measured_workload(f"run-{number}") for number in range(22)))
    room.collect(measured_offers())
    page = room.read()
    assert (len(page.select(".card")), len(page.select(".plans"))) == (22, 20)
    assert "the first 20 of 22 workloads" in words(page)
    assert all(page.select_one(link["href"]) for link in page.select("a[href^='#']"))
