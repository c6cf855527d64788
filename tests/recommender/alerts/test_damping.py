import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.alerts.damping import LONGEST_SOLD_OUT
from runfare.recommender.alerts.rules import AlertState
from tests.support.alerts import Story, run_at

A, B = run_at("a", 500), run_at("b", 600)
DEARER_SIZE = run_at("a", 600, sku="x")


def flap(story, *others, times=20, hours=1 / 6):
    """Offer A sells out and comes back."""
    heard = []
    for _ in range(times):
        heard += story.see(*others, after=hours) + story.see(A, *others, after=hours)
    return heard


def hot():
    story = Story()
    story.see(A, B)
    flap(story, B)
    return story


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([B], ["winner stock b 600"]),
        ([DEARER_SIZE], ["cost stock a 600"]),
        ([], ["infeasible stock", "infeasible back stock a 500"]),
    ],
)
def test_flapping_stock_is_told_once_unless_damping_is_off(others, expected):
    damped, undamped = Story(), Story(AlertRules(damping=False))
    for story in (damped, undamped):
        story.see(A, *others)
    assert flap(damped, *others) == expected
    assert len(flap(undamped, *others)) == 40


def test_stock_that_flaps_across_the_budget_is_damped_too():
    story = Story(budget_usd=550)
    story.see(A, B)
    over, back = ["winner stock b 600", "budget stock b 600"], ["winner stock a 500", "budget back stock a 500"]
    assert flap(story, B) == over + back


def test_an_edited_budget_is_told_while_news_of_stock_is_held():
    story = hot()
    story.edit(budget_usd=400)
    assert story.see(A, B) == ["budget config a 500"]


def test_a_change_that_lasts_is_told_in_the_end_with_its_cause():
    story = hot()
    heard = [story.see(A, B, after=1) for _ in range(48)]
    assert [words for words in heard if words] == [["winner stock a 500"]]
    assert not any(heard[:5])


def test_a_larger_saving_is_told_sooner():
    def hours_until_told(usd):
        story = hot()
        return next(hours for hours in range(100) if story.see(run_at("a", usd), B, after=1))

    assert hours_until_told(500) < hours_until_told(530) < hours_until_told(560)


def test_after_a_quiet_spell_a_change_is_told_in_the_same_cycle():
    story = hot()
    story.see(B)
    assert story.see(B, after=72) == []
    assert story.see(A, B) == ["winner stock a 500"]


def test_a_newcomer_that_undercuts_is_told_at_once_however_hot():
    assert hot().see(A, B, run_at("c", 300)) == ["winner price c 300"]


def test_a_pick_that_sells_out_is_replaced_at_once_by_one_that_has_not_flapped():
    story = hot()
    story.see(A)
    assert story.see(run_at("c", 700)) == ["winner stock c 700"]


@pytest.mark.parametrize(("left", "expected"), [([A], "winner stock a 500"), ([], "infeasible stock")])
def test_the_first_time_that_a_pick_sells_out_is_told_at_once_however_hot(left, expected):
    assert hot().see(*left) == [expected]


@pytest.mark.parametrize("prices", [[(500, 450), (400, 450), (400, 350)], [(700, 600), (700, 800), (900, 800)]])
def test_prices_never_seen_before_are_told_at_once_each_time(prices):
    story = Story()
    story.see(A, B)
    for a, b in prices:
        assert story.see(run_at("a", a), run_at("b", b)) == [f"winner price {'a' if a < b else 'b'} {min(a, b)}"]


def test_a_price_that_flaps_is_told_once_each_way():
    story = Story()
    story.see(A, B)
    heard = [words for usd in (450, 600) * 10 for words in story.see(A, run_at("b", usd))]
    assert heard == ["winner price b 450", "winner price a 500"]


def test_a_pure_price_move_is_told_at_once_however_hot():
    story = hot()
    story.see(B)
    assert story.see(run_at("b", 700)) == ["cost price b 700"]


def test_an_edit_that_rules_out_the_announced_pick_is_told_at_once_however_hot():
    story = hot()
    story.edit(exclude_providers=("b",))
    assert story.see(A, B) == ["winner config a 500"]


def test_a_clock_set_back_neither_releases_nor_breaks_anything():
    story = hot()
    assert story.see(A, B, after=-10_000) == []
    assert any(story.see(A, B, after=6) for _ in range(10))


PRICES = st.sampled_from([400, 490, 500, 510, 600, 900])
MARKETS = st.tuples(*[st.none() | st.builds(run_at, st.just(name), PRICES, available=st.booleans()) for name in "abc"])
STEPS = st.lists(st.tuples(MARKETS, st.sampled_from([0, 0.2, 3, 100])), min_size=1, max_size=15)


def play(story, steps):
    for market, hours in steps:
        offers = [offer for offer in market if offer]
        yield offers, story.see(*offers, after=hours)


@given(STEPS)
def test_undamped_the_announced_pick_is_always_rentable_and_within_the_margin(steps):
    story = Story(AlertRules(damping=False), budget_usd=550)
    for _ in play(story, steps):
        best, announced = story.observation.ranking.winner, story.state.announced
        assert (best is None) == (announced is None)
        if best:
            kept = story.observation.plan_for(announced.pick)
            assert best.total_usd > kept.total_usd * 0.97
            assert abs(kept.total_usd / announced.total_usd - 1) < 0.05
            assert story.state.budget.over == (best.invoice_usd > 550)


@given(STEPS)
def test_a_second_look_at_the_same_market_is_never_news(steps):
    story = Story(budget_usd=550)
    for offers, _ in play(story, steps):
        assert story.see(*offers) == []


@given(STEPS)
def test_alerts_form_a_chain_and_never_blame_what_did_not_happen(steps):
    story = Story(budget_usd=550)
    list(play(story, steps))
    picks = [alert for alert in story.alerts if alert.kind != "budget"]
    assert [alert.previous for alert in picks[1:]] == [alert.plan for alert in picks[:-1]]
    assert all(alert.cause in ("price", "stock") for alert in story.alerts[1:] if alert.previous)
    crossings = [alert.recovered for alert in story.alerts if alert.kind == "budget"]
    assert crossings == [bool(number % 2) for number in range(len(crossings))]


@given(STEPS)
def test_nobody_is_left_with_a_sold_out_pick_for_long(steps):
    story, since = Story(), None
    for _ in play(story, steps):
        announced = story.state.announced
        since = (since or story.now) if announced and not story.observation.plan_for(announced.pick) else None
        assert since is None or story.now - since < LONGEST_SOLD_OUT


@given(STEPS)
def test_a_restart_between_any_two_looks_changes_nothing(steps):
    steady, restarted = Story(budget_usd=550), Story(budget_usd=550)
    for _ in zip(play(steady, steps), play(restarted, steps), strict=True):
        restarted.state = msgspec.json.decode(msgspec.json.encode(restarted.state), type=AlertState)
    assert restarted.alerts == steady.alerts
