from runfare.catalog.collection import SourceState
from runfare.recommender.alerts.sources import SourceAlertState, evaluate_source
from tests.support.alerts import told
from tests.support.store import MAX_AGE, hour


def hear(*outcomes):
    """Outcomes are (hour, True, False, or None for a cycle that does not ask). Gives (hour, words) for each alert."""
    remembered, last_ok, last_attempt, failures, heard = SourceAlertState(), None, None, 0, []
    for at, ok in outcomes:
        if ok is not None:
            last_attempt, last_ok, failures = hour(at), hour(at) if ok else last_ok, 0 if ok else failures + 1
        state = SourceState(name="a", last_ok=last_ok, last_attempt=last_attempt, failures=failures, error="timed out")
        remembered, alerts = evaluate_source(remembered, state, MAX_AGE, hour(at))
        heard += [(at, words) for words in told(alerts)]
    return heard


def test_one_time_out_is_no_news():
    assert hear((0, True), (1, False), (2, True)) == []


def test_an_outage_is_told_once_and_so_is_its_end():
    outage = [(at, False) for at in range(1, 30)]
    assert hear((0, True), *outage, (30, True), (31, True)) == [(7, "source stale a"), (30, "source back stale a")]


def test_a_source_that_has_never_answered_is_down_after_max_age():
    assert hear((0, False), (6, False), (7, False), (8, True)) == [(7, "source stale a"), (8, "source back stale a")]


def test_a_source_that_nobody_asks_is_not_down():
    assert hear((0, None), (10, None), (11, True), (50, None), (51, True)) == []
