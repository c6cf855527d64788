import pytest

from runfare.recommender.performance.replica import ServingConstants, serving_constants
from tests.support.paths import ROOT, shared


def test_held_out_sources_are_accurate_and_the_constants_and_the_manual_are_current():
    pytest.importorskip("scipy")
    from benchmarks.fit import serving

    constants, held_out = serving.fit_serving(serving.read_served(shared("benchmarks")))
    scores = serving.scores_of(held_out)
    assert scores["Tokens a second"] <= 0.17 and scores["Ratio"] <= 0.15 and 0.7 <= scores["In range"] <= 0.9
    assert len(ServingConstants.__struct_fields__) <= 15
    for name in ServingConstants.__struct_fields__:
        assert getattr(constants, name) == pytest.approx(getattr(serving_constants(), name), rel=0.01), "refit"
    assert serving.serving_table(held_out, constants) in (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
