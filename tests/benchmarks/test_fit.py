import pytest

from benchmarks.fit import tables
from benchmarks.fit.measurements import read_runs
from benchmarks.fit.priors import PRIORS
from benchmarks.fit.scores import outcome_of, scores_of
from runfare.catalog.tables import Constants, fitted_constants
from tests.support.paths import ROOT, shared


@pytest.fixture(scope="module")
def runs():
    return read_runs(shared("benchmarks"))


def assert_on_target(scores):
    assert scores.speed <= 0.16
    assert scores.ratio <= 0.20
    assert scores.memory <= 0.15
    assert 0.7 <= scores.in_range <= 0.9


def test_there_are_at_most_25_fitted_constants_and_the_fit_sets_them_all():
    assert set(PRIORS) == set(Constants.__struct_fields__)
    assert len(PRIORS) <= 25


def test_the_shipped_constants_meet_the_targets(runs):
    assert_on_target(scores_of([outcome_of(run, fitted_constants()) for run in runs]))


def test_held_out_sources_meet_the_targets_and_the_constants_and_the_manual_are_current(runs):
    pytest.importorskip("scipy")
    from benchmarks.fit.training import hold_out_each_source

    constants, held_out = hold_out_each_source(runs)
    assert_on_target(scores_of(held_out))
    for name in PRIORS:
        assert getattr(constants, name) == pytest.approx(getattr(fitted_constants(), name), rel=0.01), "refit"
    headline = tables.headline({"left the source out**": scores_of(held_out)}).splitlines()[-1]
    assert headline.removeprefix("| ") in (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
