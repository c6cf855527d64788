import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.util.csv import csv_text


def cells(text, delimiter=","):
    return [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t1", "  =1", "＝1", "-"])
def test_a_formula_becomes_text_in_headers_too(formula):
    assert cells(csv_text([formula], [[formula]])) == [f"'{formula}"] * 2


def test_values_keep_their_meaning():
    row = [-1, -2.5e-9, Decimal("-0.10"), "-3.5", None, True, datetime(2026, 3, 4, tzinfo=UTC), 'a, "b"']
    assert csv_text(["h"], [row]) == 'h\n-1,-2.5e-09,-0.10,-3.5,,true,2026-03-04T00:00:00+00:00,"a, ""b"""\n'


@given(st.lists(st.text('=+@ a;,"\t\r\n'), min_size=1), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_whichever_separator_the_spreadsheet_assumes(row, delimiter):
    assert not [cell for cell in cells(csv_text(["h"], [row]), delimiter) if cell.startswith(("=", "+", "@"))]
