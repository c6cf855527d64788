from hypothesis import given
from hypothesis import strategies as st

from runfare.report.line_chart import line_chart, sparkline


def chart(series, width):
    return line_chart(series, width=width, label="{:.0f}".format, ends=("a", "z"))


def test_a_line_steps_between_prices_and_breaks_where_there_are_none():
    assert chart([6, 6, 0, 0, None, 3, 4, 4], width=11) == [
        "6 ┤──╮",
        "  │  │",
        "  │  │   ╭─",
        "3 ┤  │  ─╯",
        "  │  │",
        "  │  │",
        "0 ┤  ╰─",
        "  └────────",
        "   a      z",
    ]


def test_a_steady_price_is_one_flat_line():
    assert chart([2, 2], width=7) == ["2 ┤────", "  └────", "   a  z"]


def test_a_sparkline_keeps_the_lowest_of_the_days_that_it_merges():
    assert sparkline([8, 8, 1, 8, None, None, 8, None], width=4) == "█▁ █"


@given(st.lists(st.none() | st.floats(0.01, 999), max_size=300), st.integers(10, 100))
def test_any_series_fits_the_width(series, width):
    assert max(map(len, chart([*series, 1.0], width))) == width
