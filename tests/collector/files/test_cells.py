"""What a single cell may say."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.collector.files.cells import is_day_first, read_time
from runfare.util.errors import InputError
from tests.support.price_files import listing_of, one_row


@pytest.mark.parametrize(
    ("cell", "currency", "usd"),
    [
        *((cell, "", 2.49) for cell in ("$2.49/hr", "2,49", " US$ 2.49 per hour", "2.49/h USD", "249e-2", "２.４９")),
        *((cell, "", 2.5) for cell in ("€2", "2,00 €/h", "EUR 2", "2 euros an hour")),
        ("2", "eur", 2.5),
        ("£2", "GBP", 3),
        ("$2", "CAD", 1.5),
        ("C$2", "", 1.5),
        ("¥250", "JPY", 2.5),
        ("1,250.50", "JPY", 12.505),
        ("1.250,50", "JPY", 12.505),
        ("1\u202f250,5", "JPY", 12.505),
        ("1.234", "", 1.234),
        ("0,123", "", 0.123),
    ],
)
def test_prices(tmp_path, cell, currency, usd):
    assert one_row(tmp_path, usd_per_hour=cell, currency=currency).usd_per_hour == pytest.approx(usd)


@pytest.mark.parametrize(
    ("cell", "currency", "cause"),
    [
        *((cell, "", "missing") for cell in ("", "null", "NaN", "n/a", "-")),
        *((cell, "", "above zero") for cell in ("0", "-1", "-$2", "$-2", "\u22122")),
        *((cell, "", "not a price for an hour") for cell in ("(2.49)", "2-3", "$900/month", "249¢", "from $2", "2k")),
        *((cell, "", "not a number") for cell in ("free", "inf", "1e999", "1.2.3", "true")),
        ("1,234", "", "may be 1.234 or 1234"),
        ("₹200", "", "INR, which has no rate"),
        ("2", "thb", "THB, which has no rate"),
        ("¥250", "", "give JPY or CNY"),
        ("€2", "USD", "both € and USD"),
        ("$2", "EUR", "both $ and EUR"),
    ],
)
def test_prices_that_reject_the_row(tmp_path, cell, currency, cause):
    assert cause in one_row(tmp_path, usd_per_hour=cell, currency=currency)


def test_a_header_may_name_the_currency(tmp_path):
    assert one_row(tmp_path, usd_per_hour=None, **{"Price per GPU hour (€)": "2"}).usd_per_hour == 2.5


def test_a_disk_price_is_in_the_currency_of_its_row(tmp_path):
    assert one_row(tmp_path, currency="EUR", disk_usd_per_gb_month="0.2/GB/mo").disk_usd_per_gb_month == 0.25


@pytest.mark.parametrize(
    ("cells", "prices"),
    [
        (["1,234", "2,49"], [1.234, 2.49]),
        (["1,234", "2"], [1.234, 2]),
        (["1.234", "2"], [1.234, 2]),
        (["1,234", "2.49"], [1234, 2.49]),
        (["1.234", "2,49"], [1234, 2.49]),
        (["1,234", "2,49", "2.49"], [2.49, 2.49]),
    ],
)
def test_other_rows_settle_the_decimal_mark(tmp_path, cells, prices):
    rows = "".join(f"p{index};B200;256;{cell}\n" for index, cell in enumerate(cells))
    listing = listing_of(tmp_path / "q.csv", f"provider;gpu;gpu_count;usd_per_hour\n{rows}")
    assert [offer.usd_per_hour for offer in listing.offers] == prices
    assert ["ambiguous" in each.reason for each in listing.rejected] == [True] * (len(cells) - len(prices))


def test_thousands_for_one_gpu_hour_are_not_believed(tmp_path):
    listing = listing_of(tmp_path / "q.csv", 'provider,gpu,usd_per_hour\na,L4,2.49\nb,L4,"1,234"\n')
    assert "ambiguous" in listing.rejected[0].reason


@given(
    cents=st.integers(1, 10**8),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "_.", "_,"]),
    frame=st.sampled_from(["{}", "${}", "{} $", "USD {}/hr", "${} per hour"]),
)
def test_any_amount_in_any_locale_reads_back(tmp_path, cents, marks, frame):
    figure = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)).replace("_", "")
    assert one_row(tmp_path, usd_per_hour=frame.format(figure)).usd_per_hour == cents / 100


@pytest.mark.parametrize(
    ("column", "cells", "value"),
    [
        ("available", "TRUE|Yes|y|1|1.0|In stock|WAHR|✓", True),
        ("available", "false|No|0|Sold out|out-of-stock|FAUX", False),
        ("available", "|unknown|n/a|NULL", None),
        ("tier", "|On Demand|on_demand|OnDemand|pay-as-you-go|Secure Cloud", "on-demand"),
        ("tier", "Spot|preemptible|Interruptible instance", "spot"),
        ("tier", "Reserved|committed use|1-year reserved", "reserved"),
        ("gpu_count", "8|8.0|8x|× 8|8 GPUs", 8),
        ("vram_gb", "80|80 GB|80GiB|81920 MiB|81920", 80),
        ("term_months", "12|12 months|1 year|1y", 12),
        ("region", "NA|  NA\u00a0", "NA"),
        ("url", "javascript:alert(1)|ftp://example.com|ask sales", None),
        ("url", "https://example.com/rent?gpu=1", "https://example.com/rent?gpu=1"),
        ("billing_seconds", "3600|1 h|60 min", 3600),
    ],
)
def test_usual_spellings(tmp_path, column, cells, value):
    for cell in cells.split("|"):
        assert getattr(one_row(tmp_path, **{column: cell}), column) == value, cell


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("available", "maybe|-1|2"),
        ("tier", "serverless|mixed|spot or reserved"),
        ("gpu_count", "0|-8|0.5|1-8|1e30"),
        ("vram_gb", "-80|lots"),
        ("flag", "stale|0"),
        ("provider", "|null"),
        ("gpu", ""),
    ],
)
def test_a_bad_cell_rejects_the_row_and_names_its_column(tmp_path, column, cells):
    for cell in cells.split("|"):
        assert one_row(tmp_path, **{column: cell}).startswith(f"{column} "), cell


def test_a_tier_may_carry_its_term(tmp_path):
    assert one_row(tmp_path, tier="Reserved (3 yr)").term_months == 36


def moment(cell):
    return read_time(cell, is_day_first([cell]))


def test_spellings_of_a_time():
    cells = (
        "2026-03-14T18:00:00Z|2026-03-14 18:00|2026-03-14 23:30:00+05:30|2026-03-14 19:00:00 +0100|20260314T1800|"
        "2026/3/14 18:00 UTC|14.03.2026 19:00 CET|14/03/2026 18:00|3/14/26 6:00 PM|March 14th, 2026 at 6pm|"
        "14-Mar-26 18:00|Sat, 14 Mar 2026 18:00:00 GMT|1773511200|1773511200000|46095,75|20260314180000"
    )
    for cell in (*cells.split("|"), 1773511200, 46095.75):
        assert moment(cell) == datetime(2026, 3, 14, 18, tzinfo=UTC), cell


@pytest.mark.parametrize("cell", ["soon", "2026-02-30", "2026", "Mar 2026", "14-03-26", "2026-03-14 18:00 CST", "0"])
def test_what_is_not_a_time(cell):
    with pytest.raises(ValueError, match="is not a date"):
        moment(cell)


def test_the_column_settles_the_order_of_day_and_month_or_the_file_is_refused():
    assert is_day_first(["03/04/2026", "25/04/2026"])
    assert is_day_first(["03.04.2026"])
    assert not is_day_first(["03/04/2026", "04/25/2026"])
    with pytest.raises(InputError, match="'03/04/2026' is ambiguous"):
        is_day_first(["04/04/2026", "03/04/2026"])
    with pytest.raises(InputError, match="day first in '25/04/2026' and the month first in '04/25/2026'"):
        is_day_first(["25/04/2026", "04/25/2026"])


@given(
    seconds=st.integers(10**9, 4 * 10**9),
    quarters=st.integers(-48, 56),
    layout=st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y %H:%M:%S %z", "%b %d, %Y %I:%M:%S %p %z"]),
)
def test_any_time_in_any_zone_reads_back(seconds, quarters, layout):
    time = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=15 * quarters)))
    assert moment(time.strftime(layout)) == time
