import pytest

from benchmarks.fit import tables
from benchmarks.fit.measurements import read_runs
from benchmarks.fit.priors import PRIORS, Prior
from benchmarks.fit.scores import outcome_of, scores_of
from runfare.catalog.tables import Constants, fitted_constants
from tests.support.paths import ROOT, shared


@pytest.fixture(scope="module")
def runs():
    return read_runs(shared("benchmarks"))


# Speed, ratio and memory: a little above what the manual reports, so that a change for the worse fails.
LIMITS = {"ordinary.csv": (0.18, 0.17, 0.19), "throughput.csv": (0.12, 0.09, 0.15)}


def assert_within_limits(outcomes):
    for table, (speed, ratio, memory) in LIMITS.items():
        scores = scores_of([outcome for outcome in outcomes if outcome.run.table == table])
        assert scores.speed <= speed
        assert scores.ratio <= ratio
        assert scores.memory <= memory
        assert 0.7 <= scores.in_range <= 0.9


def test_there_are_at_most_35_fitted_constants_and_the_fit_sets_them_all():
    assert set(PRIORS) == set(Constants.__struct_fields__)
    assert len(PRIORS) <= 35


def test_the_shipped_constants_are_accurate(runs):
    assert_within_limits([outcome_of(run, fitted_constants()) for run in runs])


def test_held_out_sources_are_accurate_and_the_constants_and_the_manual_are_current(runs):
    pytest.importorskip("numpy")
    from benchmarks.fit.training import hold_out_each_source

    constants, held_out = hold_out_each_source(runs)
    assert_within_limits(held_out)
    for name in PRIORS:
        assert getattr(constants, name) == pytest.approx(getattr(fitted_constants(), name), rel=0.01), "refit"
    manual = (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
    for row in tables.headline({"**A fit that left the source out**": held_out}).splitlines():
        assert row in manual
    assert tables.trials(held_out) in manual


def test_a_refit_forgets_the_terms_that_it_leaves_out():
    np = pytest.importorskip("numpy")
    from benchmarks.fit.solver import Solver

    measured = np.array([2.0, 2.0, 2.0, 3.0, 3.0])
    solver = Solver({"rate": Prior(1, "", pull=1e-3)}, lambda values: np.log(values["rate"] / measured))
    assert 2 < solver.fit(np.ones(5))["rate"] < 2.5
    assert solver.refit(np.array([0, 0, 0, 1, 1]))["rate"] == pytest.approx(3, rel=1e-3)
