"""One table, saved in many ways, gives one result."""

import codecs
import csv
import io
import json
from datetime import date

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.collector.files.formats import read_records
from runfare.util.encoding import decode_text
from runfare.util.errors import InputError
from tests.support.price_files import listing_of, workbook

HEADERS = ["provider", "gpu", "gpu_count", "usd_per_gpu_hour", "region", "available"]
ROWS = [["Acme", "H100 SXM", 8, 2.49, "Zürich, CH", True], ["nörd", "L40S", 1, 1.125, None, False]]
TABLE = [HEADERS, *ROWS]
RECORDS = [dict(zip(HEADERS, row, strict=True)) for row in ROWS]
EXPECTED = [("acme", "H100-SXM", 8, 2.49, "Zürich, CH", True), ("nörd", "L40S", 1, 1.125, None, False)]


def delimited(rows=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def summary(listing):
    assert listing.rejected == []
    return [(o.provider, o.gpu, o.gpu_count, o.usd_per_gpu_hour, o.region, o.available) for o in listing.offers]


CSV = delimited()
SAVED = {
    "plain": CSV,
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "tabs": delimited(delimiter="\t"),
    "decimal commas": delimited(delimiter=";").replace(".", ","),
    "sep line": "sep=:\n" + delimited(delimiter=":"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "titles": 'GPU quotes; draft, "v2"\nProvider:,several\n\n' + CSV.replace("\n", "\n,,,,,\n"),
    "two files joined": delimited([HEADERS, ROWS[0], HEADERS, ROWS[1]]),
    "trailing separators": CSV.replace("True", "True,").replace("False", "False,"),
    "headers as words": delimited([["Cloud", " GPU Model ", "gpuCount", "$/GPU-hr", "REGION", "In stock"], *ROWS]),
    "other columns": delimited([[*HEADERS, "Cost per hour", ""], *([*row, 99, "a\nnote"] for row in ROWS)]),
    "markdown": "```\n" + delimited([["", *row, ""] for row in (HEADERS, ["---"] * 6, *ROWS)], delimiter="|") + "```",
    "JSON": json.dumps(RECORDS),
    "JSON offers": json.dumps({"offers": RECORDS, "rejected": [{"row": "x"}]}).encode("utf-16"),
    "JSON lines": "\n".join(map(json.dumps, RECORDS)),
    "JSON arrays": json.dumps([HEADERS, *ROWS]),
    "JSON edited": "// quotes\n" + json.dumps(RECORDS).replace("}", ", /* checked */ }").replace("]", ",]"),
    "xlsx": workbook(TABLE),
    "xlsx with cover": workbook(TABLE, lambda book: book.create_sheet("About", 0).append(["Quotes", "by", "us"])),
    "xlsx with title": workbook([["Quotes", date(2026, 3, 4)], [], HEADERS, ROWS[0], [], ROWS[1]]),
}


@pytest.mark.parametrize("way", SAVED)
def test_same_result_however_saved(tmp_path, way):
    assert summary(listing_of(tmp_path / "quotes.txt", SAVED[way])) == EXPECTED


def test_a_parquet_file_is_taken_by_its_literal_name(tmp_path):
    (tmp_path / "in.csv").write_text(CSV, encoding="utf-8")
    table = duckdb.read_csv(str(tmp_path / "in.csv"), dtype={"usd_per_gpu_hour": "FLOAT"}).project('*, 1 AS "a.b"')
    table.write_parquet(str(tmp_path / "all.parquet"))
    table.limit(1).write_parquet(str(tmp_path / "q1.parquet"))
    assert summary(listing_of((tmp_path / "all.parquet").rename(tmp_path / "q[1]*.parquet"))) == EXPECTED


@pytest.mark.parametrize(
    ("number_format", "usd"),
    [("[$€-407]#,##0.00", 2.49 * 1.25), ('0.00 "EUR"', 2.49 * 1.25), ('"$"0.00', 2.49), ("[$-409]0.00_€", 2.49)],
)
def test_a_currency_shown_only_by_the_cell_format_counts(tmp_path, number_format, usd):
    content = workbook(TABLE, lambda book: setattr(book.active["D2"], "number_format", number_format))
    assert listing_of(tmp_path / "q.xlsx", content).offers[0].usd_per_gpu_hour == pytest.approx(usd)


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    content = workbook(TABLE, lambda book: book.active.merge_cells("C2:C3"))
    assert [offer.gpu_count for offer in listing_of(tmp_path / "q.xlsx", content).offers] == [8, 8]


def test_a_currency_beside_a_json_list_applies_to_it(tmp_path):
    listing = listing_of(tmp_path / "q.json", json.dumps({"currency": "GBP", "offers": RECORDS[1:]}))
    assert listing.offers[0].usd_per_hour == 1.125 * 1.5


UNUSABLE = {
    "is empty": "\n \n",
    "no rows": delimited([HEADERS]),
    "'gpu' is missing": "provider,usd_per_hour\nacme,2\n",
    "'price' does not say what it is the price of": "provider,gpu,price\nacme,L4,2\n",
    "both give tier": "provider,gpu,usd_per_hour,tier,Tier\nacme,L4,2,spot,reserved\n",
    "line 2 opens a quote": 'provider,gpu,usd_per_hour\nacme,"L4,2\nbeta,"L4",3\n',
    "is not valid JSON": json.dumps(RECORDS, indent=1)[:-20],
    "nested too deeply": "[" * 100_000,
    "several lists": json.dumps({"old": RECORDS, "new": RECORDS}),
    "each hold a table": workbook(TABLE, lambda book: book.copy_worksheet(book.active)),
    "not a readable xlsx": workbook(TABLE)[:500],
    "not a readable Parquet": b"PAR1" + bytes(50),
    "save it as plain xlsx": b"\xd0\xcf\x11\xe0" + bytes(50),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=f"quotes.dat: .*{cause}"):
        listing_of(tmp_path / "quotes.dat", UNUSABLE[cause])


def test_a_missing_file_or_a_folder_is_bad_input(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="cannot read"):
            listing_of(path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("beta,L4,2,49,1\n", "more cells"), ("beta,L4,2,49,\n", "more cells"), ("beta,L4,2", "ends in the middle")],
)
def test_a_row_whose_cells_may_have_moved_is_rejected(tmp_path, row, cause):
    listing = listing_of(tmp_path / "q.csv", f'provider,gpu,usd_per_hour,gpu_count\n"ac\nme",L4,2.5,1\n{row}')
    assert [offer.provider for offer in listing.offers] == ["ac me"]
    assert [(each.row, cause in each.reason) for each in listing.rejected] == [("line 4", True)]


@given(st.sampled_from(["plain", "utf-16", "JSON", "JSON lines", "decimal commas"]), st.data())
def test_a_damaged_file_gives_offers_rejections_or_a_named_cause(tmp_path, way, data):
    content = bytearray(SAVED[way].encode() if isinstance(SAVED[way], str) else SAVED[way])
    for at in data.draw(st.lists(st.integers(0, len(content) - 1), min_size=1, max_size=4)):
        content[at : at + 1] = data.draw(st.binary(max_size=2) | st.sampled_from([b'"', b",", b"\n", b"e999", b"-"]))
    try:
        listing = listing_of(tmp_path / "damaged", bytes(content))
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert listing.offers or listing.rejected
        assert all(0 < offer.usd_per_hour < float("inf") for offer in listing.offers)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cf"])), st.sampled_from(["utf-8", "utf-16"]))
def test_text_survives_decoding(text, encoding):
    assert decode_text(text.encode(encoding)) == decode_text(codecs.BOM_UTF8 + text.encode()) == text


def test_records_of_any_table(tmp_path):
    path = tmp_path / "setups.csv"
    path.write_text("My setups\n\nModel;Seq Len\n Llama ;4096\nQwen\n", encoding="utf-16")
    assert read_records(path) == [{"model": "Llama", "seq_len": "4096"}, {"model": "Qwen", "seq_len": ""}]
    path.write_text("model,seq_len\nLlama,4096,8\n")
    with pytest.raises(InputError, match="line 2"):
        read_records(path)
