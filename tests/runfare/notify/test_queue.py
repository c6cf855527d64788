from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.config.settings import DigestSchedule
from runfare.notify.queue import advance, next_digest_time

BERLIN = ZoneInfo("Europe/Berlin")


def daily(hour, minute=0, zone="Europe/Berlin", weekdays=tuple(range(7))):
    return DigestSchedule(weekdays=weekdays, at=time(hour, minute), timezone=zone)


def berlin(month, day, hour, minute=0):
    return datetime(2026, month, day, hour, minute, tzinfo=BERLIN).astimezone(UTC)


def sent_at(*runs):
    """Each run is a schedule and a time. Gives the times of those that found a digest due."""
    clock, sent = None, []
    for schedule, now in runs:
        due, clock = advance(schedule, clock, now)
        sent += [now] if due else []
    return sent


def every(minutes, schedule, start, hours):
    return [(schedule, start + timedelta(minutes=step)) for step in range(0, hours * 60, minutes)]


def test_monday_is_monday_in_the_users_zone():
    monday = daily(8, zone="Pacific/Auckland", weekdays=(0,))
    assert next_digest_time(monday, datetime(2026, 7, 1, tzinfo=UTC)) == datetime(2026, 7, 5, 20, tzinfo=UTC)


def test_once_when_the_clocks_go_back():
    runs = every(10, daily(2, 30), berlin(10, 25, 0), hours=24)
    assert sent_at(*runs) == [datetime(2026, 10, 25, 0, 30, tzinfo=UTC)]


def test_once_when_the_clocks_skip_the_time():
    assert sent_at(*every(10, daily(2, 30), berlin(3, 29, 0), hours=24)) == [berlin(3, 29, 3, 30)]


def test_a_long_outage_gives_one_digest():
    runs = [(daily(8), berlin(5, 1, 7)), *every(30, daily(8), berlin(6, 1, 12), hours=12)]
    assert sent_at(*runs) == [berlin(6, 1, 12)]


@pytest.mark.parametrize(("hour", "expected"), [(7, 0), (9, 1)])
def test_a_new_schedule_owes_todays_digest_but_not_yesterdays(hour, expected):
    assert len(sent_at((daily(8), berlin(5, 1, hour)))) == expected


@pytest.mark.parametrize("edited", [daily(7), daily(9), daily(8, zone="Europe/London"), daily(8, weekdays=(4,))])
def test_an_edit_does_not_repeat_todays_digest(edited):
    runs = [(daily(8), berlin(5, 1, 8)), *every(60, edited, berlin(5, 1, 10), hours=12)]
    assert sent_at(*runs) == [berlin(5, 1, 8)]


def test_an_edit_to_an_earlier_time_does_not_skip_the_day():
    assert sent_at((daily(18), berlin(5, 1, 9)), (daily(8), berlin(5, 1, 10))) == [berlin(5, 1, 10)]


def test_a_system_clock_set_back_repeats_nothing():
    times = [berlin(5, 2, 8, 5), berlin(5, 1, 9), berlin(5, 2, 8, 10), berlin(5, 3, 8)]
    assert sent_at(*((daily(8), now) for now in times)) == [times[0], times[3]]


def test_a_system_clock_that_was_years_ahead_does_not_silence_the_digest():
    runs = [(daily(8), berlin(5, 1, 7) + timedelta(days=3650)), *every(60, daily(8), berlin(5, 1, 7), hours=3)]
    assert sent_at(*runs) == [berlin(5, 1, 8)]


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC"]),
    st.sets(st.integers(0, 6), min_size=1),
    st.sampled_from([(0, 0), (2, 15), (23, 30)]),
    st.sampled_from([(3, 27), (4, 2), (9, 3), (10, 1), (10, 22)]),
    st.lists(st.integers(1, 20 * 60), min_size=10, max_size=30),
)
def test_a_digest_is_due_exactly_when_a_slot_fell_since_the_last_run(zone, weekdays, at, day, gaps):
    schedule, now = daily(*at, zone, tuple(weekdays)), berlin(*day, 12)
    _, clock = advance(schedule, None, now)
    for gap in gaps:
        slot, now = next_digest_time(schedule, now), now + timedelta(minutes=gap)
        due, clock = advance(schedule, clock, now)
        assert due == (slot <= now)
