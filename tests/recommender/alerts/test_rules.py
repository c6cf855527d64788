import pytest

from runfare.recommender.alerts.alert import AlertRules
from tests.support.alerts import Story, run_at
from tests.support.store import hour

A, B = run_at("a", 500), run_at("b", 600)
A_SOLD_OUT = run_at("a", 500, available=False)
UNDAMPED = AlertRules(damping=False)


def begun(*offers, rules=None, **workload):
    story = Story(rules, **workload)
    story.see(*offers)
    return story


def test_the_first_pick_is_told_once_with_a_fallback():
    story = Story()
    assert story.see(A, B) == ["first config a 500"]
    assert story.alerts[0].fallback.provider == "b"
    assert story.see(A, B, after=1) == []


def test_a_new_winner_is_told_with_no_time_elapsed():
    story = begun(A, B)
    assert story.see(A, run_at("b", 450)) == ["winner price b 450"]
    assert story.alerts[-1].previous.provider == story.alerts[-1].staying.provider == "a"


@pytest.mark.parametrize(("usd", "expected"), [(486, []), (485, ["winner price b 485"])])
def test_a_new_winner_must_save_the_margin(usd, expected):
    assert begun(A, B).see(A, run_at("b", usd)) == expected


@pytest.mark.parametrize("rules", [AlertRules(), UNDAMPED])
def test_fault_12_offers_that_swap_by_a_dollar_are_no_news_and_add_no_penalty(rules):
    story = begun(A, run_at("b", 501), rules=rules)
    for _ in range(10):
        assert story.see(run_at("a", 501), run_at("b", 500), after=1) == []
        assert story.see(A, run_at("b", 501), after=1) == []
    assert story.see(A, run_at("b", 450)) == ["winner price b 450"]


def test_a_tie_is_no_news_even_with_no_margin():
    story = begun(run_at("b", 500), rules=AlertRules(margin=0, cost_change=0))
    assert story.see(A, run_at("b", 500)) == []


def test_drift_is_measured_from_the_cost_last_announced():
    story = begun(A)
    heard = [story.see(run_at("a", usd)) for usd in (510, 520, 530, 540, 560, 500)]
    assert heard == [[], [], ["cost price a 530"], [], ["cost price a 560"], ["cost price a 500"]]


def test_a_pure_price_move_adds_no_penalty():
    story = begun(A, B)
    story.see(run_at("a", 400), B)
    assert story.see(B) == ["winner stock b 600"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([A, B], [A_SOLD_OUT, B], "winner stock b 600"),
        ([A, B], [B], "winner stock b 600"),
        ([A, B], [run_at("a", 700), B], "winner price b 600"),
        ([A, B], [run_at("a", 500, suspect="far below the market"), B], "winner price b 600"),
        ([A_SOLD_OUT, B], [A, B], "winner stock a 500"),
        ([A_SOLD_OUT, B], [A, run_at("b", 601)], "winner stock a 500"),
        ([B], [A, B], "winner price a 500"),
        ([A, run_at("a", 600, sku="x")], [A_SOLD_OUT, run_at("a", 600, sku="x")], "cost stock a 600"),
        ([A, run_at("a", 600, sku="x")], [run_at("a", 700), run_at("a", 600, sku="x")], "cost price a 600"),
        ([A_SOLD_OUT, run_at("a", 600, sku="x")], [A, run_at("a", 600, sku="x")], "cost stock a 500"),
        ([A, run_at("a", 600, sku="x")], [A, run_at("a", 400, sku="x")], "cost price a 400"),
        ([A], [A_SOLD_OUT], "infeasible stock"),
        ([A_SOLD_OUT], [A], "infeasible back stock a 500"),
    ],
)
def test_the_cause_is_what_happened(before, after, expected):
    assert begun(*before).see(*after) == [expected]


def test_another_region_at_the_same_price_is_no_news():
    assert begun(run_at("a", 500, region="east")).see(run_at("a", 500, region="west")) == []


def test_fault_4_the_cause_given_is_staleness_both_ways():
    old, fresh = run_at("a", 200), run_at("b", 240)
    story = begun(old, fresh)
    assert story.see(old, fresh, after=9 * 24, stale={"a"}) == ["winner stale b 240"]
    assert story.see(old, fresh) == ["winner stale a 200"]


def test_a_ranking_of_nothing_but_stale_prices_is_no_news():
    story = begun(A, B)
    story.see(A, B, stale={"a"})
    assert story.see(A, B, stale={"a", "b"}) == []
    assert Story().see(A, stale={"a"}) == []


def test_edits_are_told_as_config_and_never_held_back():
    story = begun(A, B)
    for _ in range(3):
        story.edit(exclude_providers=("a",))
        assert story.see(A, B) == ["winner config b 600"]
        story.edit(exclude_providers=())
        assert story.see(A, B) == ["winner config a 500"]


def test_an_edit_that_moves_nothing_is_not_blamed_later():
    story = begun(A, B)
    story.edit(exclude_providers=("nobody",))
    assert story.see(A, B) == []
    story.edit(notify=("slack",))
    assert story.see(A, run_at("b", 450)) == ["winner price b 450"]


def test_time_passing_towards_a_deadline():
    slow = run_at("b", 200, gpu="A100-SXM-80GB")  # 200 hours, $400
    story = begun(A, slow, deadline=hour(250))
    assert story.see(A, slow, after=40) == []
    assert story.see(A, slow, after=20) == ["winner config a 500"]
    assert story.alerts[-1].past_deadline
    assert story.see(A, slow, after=100) == ["infeasible config"]
    assert story.see(A, slow, after=200) == []


def test_a_workload_that_never_fitted_is_told_once_with_what_to_relax():
    story = Story(deadline=hour(1) - hour(0))
    assert story.see(A) == ["infeasible config"]
    assert "deadline" in story.alerts[0].detail
    assert story.see(A, after=100) == []


def test_stock_that_a_poorer_route_cannot_see_is_no_news():
    story = begun(A_SOLD_OUT, B, budget_usd=550)
    unseen = run_at("a", 500, available=None)
    assert story.see(unseen, B, after=7, rerouted={"a"}) == []
    assert story.see(unseen, B, after=100, rerouted={"a"}) == []
    assert story.see(A_SOLD_OUT, B, after=1, rerouted={"a"}) == []
    assert story.see(A_SOLD_OUT, run_at("b", 700), rerouted={"a"}) == ["cost price b 700"]


def test_nor_is_it_when_stock_must_be_confirmed():
    story = begun(A, B, stock="confirmed")
    assert story.see(run_at("a", 500, available=None), B, rerouted={"a"}) == []
    assert story.see(A, B, rerouted={"a"}) == []


def budget_news(words):
    return [each for each in words if each.startswith("budget")]


def test_fault_13_the_budget_re_arms_both_ways():
    story = begun(run_at("a", 750), budget_usd=800)
    for _ in range(3):
        assert budget_news(story.see(run_at("a", 900))) == ["budget price a 900"]
        assert story.see(run_at("a", 900)) == []
        assert budget_news(story.see(run_at("a", 750))) == ["budget back price a 750"]
    assert story.alerts[-1].budget_usd == 800


def test_an_invoice_that_hovers_at_the_budget_is_told_once_each_way_then_after_a_quiet_spell():
    story = begun(run_at("a", 799), budget_usd=800)
    heard = [word for usd in (801, 799) * 5 + (801,) for word in story.see(run_at("a", usd), after=1)]
    assert heard == ["budget price a 801", "budget back price a 799"]
    assert story.see(run_at("a", 801), after=72) == ["budget price a 801"]


def test_the_budget_is_on_the_invoice_and_follows_edits():
    story = Story(budget_usd=550, wait_usd_per_day=240)
    assert story.see(A) == ["first config a 1500"]
    story.edit(budget_usd=400)
    assert story.see(A) == ["budget config a 1500"]
    story.edit(budget_usd=None)
    assert story.see(A) == []


def test_an_invoice_that_prints_as_the_budget_is_within_it():
    assert Story(budget_usd=500).see(run_at("a", 500.001)) == ["first config a 500"]


def test_a_first_pick_over_budget_says_so():
    assert Story(budget_usd=400).see(A) == ["first config a 500", "budget config a 500"]
