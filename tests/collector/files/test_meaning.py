"""Whatever changes a price's meaning is honoured or refused, wherever the file says it."""

import json

import pytest
from openpyxl.styles import Font

from runfare.util.errors import InputError
from tests.support.paths import ROOT
from tests.support.price_files import listing_of, one_row, workbook

SAMPLES = ROOT / "tests" / "data" / "price_files"
HEADER = "provider,gpu,gpu_count,Price per GPU hour\n"
ROW = "acme,H100 SXM,8,2\n"


def terms(listing):
    return [(o.provider, o.gpu_count, o.tier, o.term_months, round(o.usd_per_gpu_hour, 4)) for o in listing.offers]


def plain(provider, usd, count=8):
    return (provider, count, "on-demand", None, usd)


def said(listing):
    return "\n".join([*(f"{each.row}: {each.reason}" for each in listing.rejected), *listing.notes])


@pytest.mark.parametrize(
    ("name", "offers", "message"),
    [
        ("perrow.csv", [plain("dear", 4, 1)], "Left out 8 rows dated before the newest"),
        ("header-shekel.csv", [], "in ILS, which has no rate"),
        ("numfmt.xlsx", [plain("b", 2.625)], "row 4: usd_per_gpu_hour '50 $ /day' is not a price for an hour"),
        ("title-eur.csv", [plain("nordic", 2.625)], "All prices in EUR"),
        ("two-tables.csv", [plain("acme", 2.65), plain("nordic", 3)], "Skipped 1 line"),
        ("commented.csv", [plain("acme", 2.65)], "line 2: withdrawn: it is commented out"),
        ("hidden-row.xlsx", [plain("acme", 2.65)], "row 2: withdrawn: it is hidden"),
        ("struck-row.xlsx", [plain("acme", 2.65)], "row 2: withdrawn: it is struck through"),
        ("shared.json", [("acme", 8, "reserved", 36, 1.6)], ""),
        ("sections.csv", [plain("acme", 2.65), ("acme", 8, "reserved", 36, 1.6)], ""),
        ("cut.csv", [plain("acme", 2.65), plain("big", 0.5)], "so check: big B200 at $0.50"),
        ("formula.xlsx", [], "gpu_count is a formula with no saved result"),
        ("formatted-last-row.xlsx", [plain("a", 2)], ""),
        ("merged-columns.xlsx", [plain("a", 2)], ""),
    ],
)
def test_sample_files(name, offers, message):
    listing = listing_of(SAMPLES / name)
    assert terms(listing) == offers
    assert message in said(listing) if message else not said(listing)


def test_a_gpus_name_may_carry_its_tier_term_and_count():
    offers = listing_of(SAMPLES / "gpu-spot.csv").offers
    assert [(o.gpu, o.gpu_count, o.tier, o.term_months) for o in offers if o.gpu] == [
        ("H100-SXM", 1, "spot", None),
        ("B200", 1, "reserved", 36),
        ("H100-SXM", 8, "on-demand", None),
    ]


def test_a_size_has_thousands_whatever_the_prices_show():
    offers = listing_of(SAMPLES / "thousands-commas.xlsx").offers
    assert [offer.included_disk_gb for offer in offers] == [2000, 2000, 1500, 1000]


def test_a_mistyped_year_costs_only_its_row(tmp_path):
    content = (SAMPLES / "future.csv").read_text().replace("2026-12-25", "2026-03-25")
    listing = listing_of(tmp_path / "q.csv", content)
    assert [offer.provider for offer in listing.offers] == ["a", "c"]
    assert said(listing) == "line 3: observed_at '2062-12-25' is in the future"


def placed(text):
    """The same words as a title, a section line, a comment, and the name of a sheet."""
    yield f'"{text}"\n{HEADER}{ROW}'
    yield f'{HEADER}"{text}",,,\n{ROW}'
    yield f"{HEADER}# {text}\n{ROW}"
    if len(text) < 32 and not set(text) & set("/:"):
        rows = [HEADER.strip().split(","), ["acme", "H100 SXM", 8, 2]]
        yield workbook(rows, lambda book: setattr(book.active, "title", text))


@pytest.mark.parametrize(
    ("text", "tier", "months", "usd"),
    [
        *((text, "on-demand", None, 2.5) for text in ("Prices in euros", "(€)", "Prices in EUR (1 EUR = 1.17 USD)")),
        ("Currency: GBP", "on-demand", None, 3),
        ("Canadian dollars", "on-demand", None, 1.5),
        ("Preemptible", "spot", None, 2),
        *((text, "reserved", 12, 2) for text in ("One-year commitment", "12 months", "Annual contract")),
        *(
            (text, "on-demand", None, 2)
            for text in (
                *("Monthly GPU price report", "Valid for 30 days", "All rights reserved", "No commitment"),
                *("Spot prices available on request", "Storage is $0.10 per GB per month", "Contract 2026-114"),
                *("Per hour and billed per second", "AMD and NVIDIA quotes", "Prices in USD", "Exported 3 days ago"),
            )
        ),
    ],
)
def test_a_clear_statement_is_honoured_and_other_text_changes_nothing(tmp_path, text, tier, months, usd):
    for content in placed(text):
        assert terms(listing_of(tmp_path / "q", content)) == [("acme", 8, tier, months, usd)], content


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "another period") for text in ("Prices per month", "USD/GPU/day", "Monthly rates")),
        ("Prices in cents", "another unit"),
        ("Prices are per node", "prices are per instance"),
        ("Prices in Swiss francs", "CHF, which has no rate"),
        ("Spot and reserved", "give its tier"),
        ("EUR and GBP", "give its currency"),
        ("Expired quotes", "withdrawn"),
        ("Sold out", "withdrawn"),
        ("Prices in XOF", "XOF, which has no rate"),
        ("Reserved 1 or 3 years", "give its term_months"),
        ("Serverless", "rent no machine"),
    ],
)
def test_a_statement_that_cannot_be_honoured_rejects_its_rows(tmp_path, text, cause):
    for content in placed(text):
        listing = listing_of(tmp_path / "q", content)
        assert not listing.offers and cause in said(listing), content


@pytest.mark.parametrize(
    ("content", "offers", "cause"),
    [
        (f"{HEADER}{ROW}All prices in EUR\n", [plain("acme", 2.5)], ""),
        (f"{HEADER}{ROW}* needs a 3-year commitment\n", [], "may or may not hold"),
        (f"In EUR\nprovider,gpu,gpu_count,usd_per_gpu_hour\n{ROW}", [], "another currency than USD"),
        (f"In EUR\n{HEADER}{ROW}\nBeta's quote\n{HEADER}beta,L4,8,2\n", [plain("acme", 2.5)], "may or may not hold"),
        (f"{HEADER}Spot\n{ROW}Others\nbeta,L4,8,2\n", [("acme", 8, "spot", None, 2)], "may or may not hold"),
        (f"{HEADER}Withdrawn\n{ROW}Current\nbeta,L4,8,2\n", [plain("beta", 2)], "line 3: withdrawn"),
        (f"{HEADER}8x H100 nodes\nacme,H100 SXM,,2\n", [plain("acme", 2)], ""),
        (f"{HEADER}Spot\nacme,H100 SXM reserved,8,2\n", [], "disagrees"),
        (f"{HEADER}beta,H100 SXM spot,8,\n{ROW}", [plain("acme", 2)], "the price is missing"),
        (f"{HEADER}{ROW}gpu,provider,usd_per_hour\nL4,beta,3\n", [plain("acme", 2), plain("beta", 3, 1)], ""),
        *((f"{HEADER}{mark}old,L4,8,1\n{ROW}", [plain("acme", 2)], "commented out") for mark in ("//", "~~", "-- ")),
    ],
)
def test_how_far_a_statement_reaches(tmp_path, content, offers, cause):
    listing = listing_of(tmp_path / "q.csv", content)
    assert terms(listing) == offers
    assert cause in said(listing)


def test_a_second_table_with_no_hourly_price_refuses_the_file(tmp_path):
    with pytest.raises(InputError, match="'price_per_month' does not say"):
        listing_of(tmp_path / "q.csv", f"{HEADER}{ROW}provider,gpu,gpu_count,Price per month\nbeta,L4,8,90\n")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"Status": "Cancelled"}, "withdrawn"),
        ({"Active": "no"}, "withdrawn"),
        ({"Valid until": "2020-01-31"}, "withdrawn: it was valid until 2020-01-31"),
        ({"gpu": "H100 SXM (withdrawn)"}, "withdrawn"),
        ({"Unit": "month"}, "another period"),
        ({"Notes": "needs 3yr commit"}, "give its tier"),
        ({"Notes": "price in EUR"}, "another currency"),
        ({"Months": "36"}, "give its tier"),
        ({"gpu": "H100 SXM, 2 nodes"}, "several nodes"),
        ({"Qty": "8"}, "give its gpu_count"),
        ({"region": "#REF!"}, "region is #REF!"),
    ],
)
def test_a_cell_that_casts_doubt_on_its_row_rejects_it(tmp_path, cells, cause):
    assert cause in one_row(tmp_path, **cells)


@pytest.mark.parametrize(
    ("cells", "tier"),
    [
        ({"spot": "true"}, "spot"),
        ({"spot": "false"}, "on-demand"),
        ({"Notes": "try Ron", "Lead time": "3 months", "Billing": "monthly", "IB": "not available"}, "on-demand"),
        ({"sku": "p5-spot"}, "spot"),
        ({"Notes": "cheaper than their reserved price"}, "on-demand"),
        ({"Notes": "spot in Q3", "tier": "on-demand"}, "on-demand"),
        ({"Unit": "hour", "Original currency": "EUR", "Valid until": "2199-01-01"}, "on-demand"),
    ],
)
def test_other_cells_that_leave_no_doubt(tmp_path, cells, tier):
    assert one_row(tmp_path, **cells).tier == tier


def test_what_encloses_a_json_list_holds_unless_an_item_says_otherwise(tmp_path):
    items = [{"gpu": "L4", "usd_per_gpu_hour": 2}, {"gpu": "T4", "usd_per_gpu_hour": 2, "gpus": 4}]
    document = {"provider": "acme", "defaults": {"gpu_count": 8}, "count": 2, "spot": items}
    listing = listing_of(tmp_path / "q.json", json.dumps(document))
    assert terms(listing) == [("acme", 8, "spot", None, 2), ("acme", 4, "spot", None, 2)]
    listing = listing_of(tmp_path / "q.json", json.dumps(document | {"unit": "per month"}))
    assert not listing.offers and "another period" in said(listing)


def test_json_keeps_a_cuda_version_and_counts_a_commented_item(tmp_path):
    item = '{"provider": "a", "gpu": "L4", "usd_per_hour": 1, "cuda_version": 12.10}'
    listing = listing_of(tmp_path / "q.json", f"[\n// {item},\n{item}]")
    assert [offer.cuda_version for offer in listing.offers] == ["12.10"]
    assert said(listing) == "line 2: withdrawn: it is commented out"


def test_a_sheets_formats_give_units_and_a_struck_note_withdraws_nothing(tmp_path):
    def change(book):
        book.active["D2"].number_format, book.active["E2"].number_format = '0 "years"', '0" TB"'
        book.active["G2"].font = Font(strike=True)

    rows = [["provider", "gpu", "usd_per_hour", "Term", "Disk", "CUDA", "Notes"], ["a", "L4", 1, 3, 2, 12.10, "call"]]
    listing = listing_of(tmp_path / "q.xlsx", workbook(rows, change))
    assert [(o.term_months, o.max_disk_gb, o.cuda_version) for o in listing.offers] == [(36, 2000, "12.1")]
    assert "12.10 that is saved as a number" in said(listing)
