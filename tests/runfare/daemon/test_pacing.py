from datetime import time, timedelta

from msgspec.structs import replace

from runfare.collector.source import SourceSettings
from runfare.config.settings import DigestSchedule
from runfare.daemon.scheduler import next_chore, pause_after_failed_cycle, source_pause
from runfare.storage.outbox import ChannelState
from tests.support.store import hour

SOURCE = SourceSettings(name="a", kind="file", every=timedelta(minutes=10), max_age=timedelta(hours=6))
MINUTE = timedelta(minutes=1)


def test_a_failing_source_is_asked_less_and_less_often_up_to_an_hour():
    pauses = [source_pause(SOURCE, failures, None, 0) / MINUTE for failures in (0, 1, 2, 3, 4, 10_000)]
    assert pauses == [10, 10, 20, 40, 60, 60]


def test_backing_off_stays_well_inside_max_age_but_never_asks_more_often_than_every():
    assert source_pause(replace(SOURCE, max_age=60 * MINUTE), 9, None, 0) == 20 * MINUTE
    assert source_pause(replace(SOURCE, every=600 * MINUTE), 9, None, 0) == 600 * MINUTE


def test_jitter_only_lengthens():
    assert source_pause(SOURCE, 0, None, 1) == 11 * MINUTE


def test_retry_after_is_honoured_up_to_a_day():
    assert source_pause(SOURCE, 1, 90 * MINUTE, 0) == 90 * MINUTE
    assert source_pause(SOURCE, 1, timedelta(days=400), 0) == timedelta(days=1)


def test_after_a_failed_cycle_even_a_daily_source_is_asked_again_soon():
    assert [pause_after_failed_cycle(timedelta(days=1), failures) / MINUTE for failures in (1, 2, 9)] == [10, 20, 60]


def test_the_next_chore_is_the_earliest_digest_or_retry():
    daily = DigestSchedule(weekdays=tuple(range(7)), at=time(8, 30))
    retry, stuck = (ChannelState("slack", 1, hour(0), hour(at), "down") for at in (8.25, 1))
    assert next_chore(daily, [], hour(8)) == hour(8.5)
    assert next_chore(daily, [retry, stuck], hour(8)) == hour(8.25)
    assert next_chore(None, [stuck], hour(8)) == hour(9)
