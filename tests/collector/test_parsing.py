import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.catalog.collection import Listing, Rejection
from runfare.collector import documents
from runfare.collector.documents import load_html, load_json
from runfare.collector.parsing import dollars, flag, guarded, number, row, whole
from runfare.collector.source import SourceError
from runfare.util.hosts import is_loopback
from tests.support.collecting import an_offer


@pytest.mark.parametrize("value", [True, None, "", math.nan, math.inf, "nan", "1e999", "1_0", "٣", [1], 10**400])
def test_what_is_no_number_is_refused_by_name(value):
    with pytest.raises(ValueError, match="the price is"):
        number(value, "the price")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_reads_the_same_as_a_string(figure):
    assert number(figure, "it") == number(f" {figure!r}", "it") == figure


def test_counts_are_whole_and_flags_are_true_false_or_unknown():
    assert whole("8.0", "it") == 8
    assert [flag(value, "it") for value in (True, "false", 0, None)] == [True, False, False, None]
    for reader, value in ((whole, 0.5), (flag, "perhaps")):
        with pytest.raises(ValueError, match="it is"):
            reader(value, "it")


def test_dollars_are_read_only_where_one_amount_is_meant():
    assert dollars("from US$1,234.50 / hr") == 1234.5
    for cell in ("$3.99 $4.59", "3.99", "€3.99", "CA$3.99", "-$1", "$3,99"):
        with pytest.raises(ValueError, match="not one amount"):
            dollars(cell)


def test_a_bad_row_takes_back_its_own_offers_and_no_others():
    listing = Listing([an_offer("good")])
    with row(listing, "bad"):
        listing.offers.append(an_offer("half"))
        {}["price"]
    assert listing == Listing([an_offer("good")], [Rejection("bad", "'price' is missing")])


@pytest.mark.parametrize("fault", [IndexError("oops"), ExceptionGroup("", [SourceError("oops")])])
def test_any_fault_of_a_parser_becomes_a_source_error(fault):
    with pytest.raises(SourceError, match="oops"), guarded():
        raise fault


@pytest.mark.parametrize(
    ("load", "body", "message"),
    [
        (load_json, b" ", "empty"),
        (load_json, b'{"data": [1,', "cut short"),
        (load_json, b"<title>Sign in</title>", "web page titled 'Sign in'"),
        (load_json, b"[" * 100_000, "nested deeper"),
        (load_json, b"[" * 201 + b"]" * 201, "nested deeper"),
        (load_html, b"<div>" * 100_000, "nested deeper"),
        (load_html, b"<br>" * 1001, "elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_past_a_limit_is_refused(load, body, message, monkeypatch):
    monkeypatch.setattr(documents, "MAX_ELEMENTS", 1000)
    with pytest.raises(SourceError, match=message):
        load(body)


def test_nan_a_bom_and_stray_bytes_do_not_spoil_a_whole_reply():
    spoiled, text, good = load_json(b'\xef\xbb\xbf[NaN, "\xff", 2]')
    assert math.isnan(spoiled) and (text, good) == ("\ufffd", 2)


def test_a_table_after_a_huge_script_is_read_with_its_unclosed_cells_apart():
    page = load_html(b"<script>" + b"x" * 11_000_000 + "</script><table><tr><td>é<td>b</table>".encode())
    assert [cell.get_text() for cell in page.find_all("td")] == ["é", "b"]


def test_only_loopback_is_loopback():
    assert all(map(is_loopback, ["localhost", "LOCALHOST", "127.0.0.1", "127.9.9.9", "[::1]", "::ffff:127.0.0.1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "192.0.2.1", "localhost.invalid", "127.0.0.1.invalid", "::"]))
