"""What a card says has changed, after real refreshes."""

import pytest

from tests.support.digest import facts, measured_offers, measured_workload, words


def card(room):
    return facts(room.read().select_one(".card"))


def test_a_change_of_winner_names_the_price_that_moved_until_the_next_change(newsroom):
    room = newsroom()
    for days_ago in range(5, -1, -1):
        room.collect(measured_offers({"H100-SXM": 1.0} if days_ago < 3 else {}), days_ago=days_ago, decide=True)
    page = room.read()
    assert facts(page.select_one(".card"))["Changed"].endswith(
        "took over from 1 × RTX-4090 on acme. Why: H100-SXM on acme fell from $2.49 to $1.00 a GPU-hour. "
        "The invoice went from $1,667 to $1,389."
    )
    assert [words(ring).partition(": ")[2] for ring in page.select("circle.change")] == ["H100-SXM on acme, $1,389"]
    assert "now $1,389" in words(page.select_one("figure:has(path.cost)"))
    assert "switch to 1 × H100-SXM" in words(page.select_one("#alerts dd"))


@pytest.mark.parametrize(
    ("later", "said"),
    [
        (measured_offers(), "Nothing since"),
        (
            measured_offers({"RTX-4090": 0.17}),
            "fell from $0.34 to $0.17 a GPU-hour, so the invoice went from $1,667 to $833.33.",
        ),
        (measured_offers({"RTX-4090": 1}), "RTX-4090 on acme rose from $0.34 to $1.00 a GPU-hour"),
        (measured_offers()[1:], "Why: the previous offer is sold out or gone."),
        (measured_offers(available=False), "no longer feasible. It was 1 × RTX-4090 on acme"),
    ],
)
def test_what_changed(newsroom, later, said):
    room = newsroom()
    room.collect(measured_offers(), days_ago=1, decide=True)
    room.collect(later, decide=True)
    assert said in card(room)["Changed"]


def test_with_waiting_both_ends_of_a_change_are_totals(newsroom):
    room = newsroom(measured_workload(extra="wait_usd_per_day = 50"))
    room.collect(measured_offers(), days_ago=1, decide=True)
    room.collect(measured_offers({"A100-SXM-80GB": 0.5}), decide=True)
    assert card(room)["Changed"].endswith("The total with waiting went from $6,352 to $5,980.")


@pytest.mark.parametrize("refreshed", [True, False])
def test_an_edit_is_not_shown_as_a_move_of_the_market(newsroom, refreshed):
    room = newsroom()
    room.collect(measured_offers(), days_ago=0.5, decide=True)
    room.configure(measured_workload().replace("15B", "55B"))
    room.collect(measured_offers(), decide=refreshed)
    page = room.read()
    changed = facts(page.select_one(".card"))["Changed"]
    assert changed.endswith("the settings or the estimate changed, so earlier costs do not compare.")
    assert "$1,667" not in words(page.select_one("#w1"))


def test_an_announced_pick_that_is_not_the_winner_is_explained(newsroom):
    room = newsroom()
    room.collect(measured_offers(), days_ago=1, decide=True)
    assert "Last alert" not in card(room)
    room.collect(measured_offers({"H100-SXM": 1.19}), decide=True)
    assert card(room)["Last alert"].startswith("It points to 1 × RTX-4090 on acme, now $1,667: 0.8% more than this.")


def test_the_first_hours_are_drawn_from_each_refresh(newsroom):
    room = newsroom()
    room.collect(measured_offers(), days_ago=0.2, decide=True)
    room.collect(measured_offers(available=False), days_ago=0.15, decide=True)
    room.collect(measured_offers({"RTX-4090": 0.30}), days_ago=0.1, decide=True)
    page = room.read()
    assert "feasible again" in words(page.select_one(".card"))
    assert len(page.select("path.cost")) == 2


def test_a_single_refresh_has_no_history_to_draw(newsroom):
    room = newsroom()
    room.collect(measured_offers()[:1], decide=True)
    page = room.read()
    assert not page.select("path.cost")
    assert "first refresh" in words(page.select_one(".card"))
