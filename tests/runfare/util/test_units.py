from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.util.errors import InputError
from runfare.util.formatting import usd
from runfare.util.units import parse_count, parse_duration, parse_moment, parse_number, parse_share

NOW = datetime(2026, 9, 1, tzinfo=UTC)


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("10m", 600), ("1h30m", 5400), ("1,5 Days", 129_600)])
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "count"),
    [("500M", 5e8), ("1,5b", 1.5e9), ("10 billion tokens", 1e10), ("1e9", 1e9), ("2,000,000", 2e6), ("1 000", 1e3)],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["2026-08-29", "2026-08-29T02:00+02:00", "2026-08-29 00:00 UTC", "3d", "3 days ago"])
def test_moments(text):
    assert parse_moment(text, NOW) == NOW - timedelta(days=3)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_duration, "10"),
        (parse_duration, "-1h"),
        (parse_duration, "99999999999y"),
        (parse_count, "nan"),
        (parse_count, "1e999"),
        (parse_count, "10X"),
        (parse_share, "15"),
    ],
)
def test_nonsense_is_quoted_in_the_error(parse, text):
    with pytest.raises(InputError, match=text):
        parse(text)


@given(st.text("0123456789.,_ -+:%eEmbdhTZ", max_size=14))
def test_any_text_gives_a_value_or_an_input_error(text):
    for parse in (parse_duration, parse_count, parse_share, lambda each: parse_moment(each, NOW)):
        try:
            assert parse(text) is not None
        except InputError as error:
            assert str(error)


@given(st.floats(0.1, 1e9))
def test_printed_dollars_read_back_to_within_their_rounding(amount):
    assert parse_number(usd(amount).removeprefix("$")) == pytest.approx(amount, abs=0.51 if amount > 999 else 0.0051)
