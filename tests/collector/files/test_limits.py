"""Small files that would unfold into huge tables, and large files that are read in blocks."""

import json
import tracemalloc
import zipfile

import duckdb
import pytest

from runfare.util.errors import InputError
from tests.support.price_files import listing_of, workbook

HEADER = "provider,gpu,usd_per_hour"


def test_a_header_followed_by_thousands_of_commas_widens_no_row(tmp_path):
    content = HEADER + "," * 16_380 + "\n" + "acme,L4,1\n" * 3000
    tracemalloc.start()
    try:
        assert len(listing_of(tmp_path / "q.csv", content).offers) == 1
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (HEADER + "," * 16_380 + "notes\nacme,L4,1\n", "over 1,000 columns"),
        (f"{HEADER}\n{',' * 3_000_000}\n", "a line of over 1,000,000 characters"),
    ],
    ids=["columns", "line"],
)
def test_text_over_a_limit_is_refused(tmp_path, content, limit):
    with pytest.raises(InputError, match=limit):
        listing_of(tmp_path / "q.csv", content)


@pytest.mark.parametrize(
    ("provider", "rows", "limit"),
    [("'a'", 2_000_000, "for each byte of the file"), ("repeat('a', 20000)", 5000, "times its size")],
)
def test_a_parquet_file_that_unfolds_too_far_is_refused(tmp_path, provider, rows, limit):
    table = f"SELECT {provider} AS provider, 'L4' AS gpu, 1 AS usd_per_hour FROM range({rows})"
    duckdb.execute(f"COPY ({table}) TO '{tmp_path}/q.parquet' (ROW_GROUP_SIZE {rows}, COMPRESSION zstd)")
    with pytest.raises(InputError, match=limit):
        listing_of(tmp_path / "q.parquet")


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path):
    (path := tmp_path / "q.xlsx").write_bytes(workbook([HEADER.split(","), ["a", "L4", 1]]))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", "<si/>" * 1_000_000)
    with pytest.raises(InputError, match="over 100 times its size"):
        listing_of(path)


RECORDS = [{"provider": f"p{n}", "gpu": "L4", "usd_per_hour": "1,234", "notes": "two\nlines"} for n in range(30)]
RECORDS += [{"provider": "nörd", "gpu": "L4", "usd_per_hour": price, "notes": ""} for price in ("2,49", "2,1O")]
ROWS = "".join('{provider};{gpu};{usd_per_hour};"{notes}"\r\n'.format(**record) for record in RECORDS)
CSV = f"provider;gpu;Price per GPU hour;notes\r\n{ROWS}Prices in EUR\r\n"
SAVED = {
    **{encoding: CSV.encode(encoding) for encoding in ("utf-8", "utf-16", "cp1252")},
    "JSON": json.dumps(RECORDS),
    "JSON indented": json.dumps(RECORDS, indent=2),
    "JSON lines": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("way", SAVED)
def test_reading_in_blocks_gives_the_same_result(tmp_path, monkeypatch, way):
    whole = listing_of(tmp_path / "q", SAVED[way])
    assert (len(whole.offers), len(whole.rejected)) == (31, 1)
    monkeypatch.setattr("runfare.collector.files.prices._CELLS_KEPT", 0)
    for size in (200, 212, 256):
        monkeypatch.setattr("runfare.collector.files.formats.BLOCK_CHARACTERS", size)
        assert listing_of(tmp_path / "q") == whole


def test_a_long_json_list_that_is_cut_short_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("runfare.collector.files.formats.BLOCK_CHARACTERS", 200)
    with pytest.raises(InputError, match="item 32 is not valid JSON"):
        listing_of(tmp_path / "q", SAVED["JSON"][:-20])
