"""The digest in headless Chromium. The `visit` fixture also fails any console message or request."""

import json

import pytest
from axe_playwright_python.sync_playwright import Axe

from runfare.storage.store import open_empty
from tests.support.digest import (
    MARKUP,
    Newsroom,
    measured_offers,
    measured_workload,
    modelled_workloads,
    wide_market,
)
from tests.support.store import offer

UNBROKEN = "W" * 90
SERVING = '[workloads.chat]\nkind = "inference"\nmodel = "Llama-3.1-8B"\n'
TOO_SOON = '[workloads.too-soon]\nmodel = "Llama-3.1-70B"\ntokens = "1T"\ndeadline = "1h"\n'

LABEL_FAULTS = """() => [...document.querySelectorAll("svg.chart")].flatMap((chart) => {
    const frame = chart.getBoundingClientRect();
    const labels = [...chart.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
    const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
    return labels.flatMap(([text, box], index) => [
        ...(box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
            || box.bottom > frame.bottom + 1 ? [`"${text}" is cut off`] : []),
        ...(box.height < 10 ? [`"${text}" is too small`] : []),
        ...labels.slice(index + 1)
            .filter(([, other]) => shared(box, other, "left", "right") > 0.5 && shared(box, other, "top", "bottom") > 1)
            .map(([other]) => `"${text}" overlaps "${other}"`),
    ]);
})"""
SLIDE_ALL = """(share) => document.querySelectorAll(".slider input").forEach((input) => {
    input.value = Math.round(input.max * share);
    input.dispatchEvent(new Event("input"));
})"""


def fill_busy(room):
    for days_ago in (9, 8, 7, 3, 2, 1, 0.02, 0):
        odd = [offer("new", gpu=None, label="ZX900"), offer("cheap", 0.01, suspect="a hundredth of the market")]
        room.collect(wide_market(6, seed=days_ago) + odd, days_ago=days_ago, decide=days_ago < 1)
    room.collect(measured_offers(source="gone", provider="gone"), source="gone", days_ago=5)
    room.collect([], source="gone", outcome="failed", error="HTTP 500")


def fill_hostile(room):
    for days_ago, provider in enumerate((MARKUP, UNBROKEN, "雲" * 40, MARKUP)):
        offers = [
            *measured_offers(provider=provider, region=MARKUP, url="javascript:alert(1)"),
            offer("own", 3, provider=provider, gpu=MARKUP, url='https://example.com/"onclick="alert(1)'),
            offer("unknown", provider=UNBROKEN, gpu=None, label=MARKUP + UNBROKEN),
            offer("suspect", provider=MARKUP, label=UNBROKEN, suspect=MARKUP),
        ]
        room.collect(offers, days_ago=3 - days_ago, decide=True, route=MARKUP, error=MARKUP + UNBROKEN)


OWN_GPU = f"[gpus.{json.dumps(MARKUP)}]\nvram_gb = 80\nmem_bw_gbs = 3000\nbf16_dense_tflops = 900\n"
SCENES = {
    "busy": (modelled_workloads(1) + SERVING + TOO_SOON, fill_busy),
    "scales": (modelled_workloads(5), fill_busy),
    "hostile": (OWN_GPU + measured_workload(MARKUP) + f"[workloads.{UNBROKEN}]\nmodel='1B'\ntokens='1B'", fill_hostile),
    "bundled": (modelled_workloads(1), lambda room: None),
    "example": (measured_workload(extra="wait_usd_per_day = 50"), lambda room: room.collect(measured_offers())),
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    pages = {}

    def page(name):
        if name not in pages:
            workloads, fill = SCENES[name]
            with open_empty() as db:
                room = Newsroom(tmp_path_factory.mktemp(name), db, workloads, ("acme", "gone"))
                fill(room)
                pages[name] = room.write()
        return pages[name]

    return page


def column(table, index):
    return table.locator(f"tbody tr:visible > :nth-child({index})").all_inner_texts()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_axe_finds_nothing(visit, scene, width, scheme):
    results = Axe().run(visit(scene("busy"), width=width, scheme=scheme))
    assert results.violations_count == 0, results.generate_report()


@pytest.mark.parametrize("name", SCENES)
def test_nothing_scrolls_sideways_and_no_label_collides(visit, scene, name):
    tab = visit(scene(name))
    assert tab.locator("svg.chart text").count() > 30
    for width in (360, 480, 768, 1000, 1280):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(LABEL_FAULTS) == []


def test_only_the_market_table_scrolls_on_a_phone(visit, scene):
    tab = visit(scene("busy"), width=360)
    scrolling = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.ariaLabel)"
    assert tab.locator(".scroll").evaluate_all(scrolling) == ["Prices by GPU and provider"]


def test_no_label_collides_wherever_the_slider_is(visit, scene):
    tab = visit(scene("scales"), width=360)
    for share in (0, 0.25, 0.5, 0.75, 1):
        tab.evaluate(SLIDE_ALL, share)
        assert tab.evaluate(LABEL_FAULTS) == []
        assert tab.locator(".column.best").count() == 5


def test_markup_stays_text(visit, scene):
    tab = visit(scene("hostile"))
    assert tab.locator(".card h2").first.inner_text() == MARKUP
    assert MARKUP in tab.locator("#sources").inner_text()
    assert MARKUP in tab.locator(".slider output").first.inner_text()
    assert tab.locator("img, [onerror], [onclick]").count() == 0
    assert tab.locator("script").count() == 1
    links = tab.locator("a").evaluate_all("(all) => all.map((link) => link.getAttribute('href'))")
    assert {link for link in links if not link.startswith("#")} == {"latest.json", "alerts.atom"}


def test_the_slider_changes_the_winner_at_the_crossing_from_the_keyboard(visit, scene):
    tab = visit(scene("example"))
    slider, verdict = tab.get_by_role("slider"), tab.locator(".slider output")
    assert verdict.inner_text() == "1 × H100-SXM on acme wins at $6,352 in all."
    winners = {}
    slider.press("Home")
    assert verdict.inner_text() == "1 × RTX-4090 on acme wins at $1,667 in all."
    for _ in range(int(slider.get_attribute("max")) + 1):
        wait = float(slider.get_attribute("aria-valuetext").split()[0].lstrip("$").replace(",", ""))
        winners[wait] = tab.locator(".column.best").get_attribute("data-gpu")
        assert winners[wait] in verdict.inner_text()
        slider.press("ArrowRight")
    assert len(winners) > 5
    assert winners == {wait: "RTX-4090" if wait < 12.24 else "H100-SXM" for wait in winners}


def test_the_script_draws_the_columns_as_python_does(visit, scene):
    drawn, redrawn = (visit(scene("scales"), javascript=javascript) for javascript in (False, True))
    for selector in ("svg:has(.columns) text", ".column.best .total"):
        assert drawn.locator(selector).all_text_contents() == redrawn.locator(selector).all_text_contents()
    heights = "(all) => all.map((bar) => bar.height.baseVal.value)"
    expected = pytest.approx(drawn.locator(".column rect").evaluate_all(heights), abs=0.1)
    assert redrawn.locator(".column rect").evaluate_all(heights) == expected


def test_tables_sort_by_value_with_blanks_last(visit, scene):
    tab = visit(scene("example"))
    plans = tab.locator("table.plans")
    plans.get_by_role("button", name="Done in").press("Enter")
    assert column(plans, 5) == ["57.9 days", "96.5 days", "204 days"]
    plans.get_by_role("button", name="Invoice").click()
    plans.get_by_role("button", name="Invoice").click()
    assert column(plans, 6) == ["$3,458", "$3,403", "$1,667"]
    assert plans.locator("[aria-sort]").get_attribute("aria-sort") == "descending"

    matrix = visit(scene("busy")).locator("table.matrix")
    matrix.get_by_role("button", name="cloud-1").click()
    cells = column(matrix, matrix.locator("[aria-sort]").evaluate("(header) => header.cellIndex + 1"))
    prices = [float(cell.split()[0]) for cell in cells if cell]
    assert 5 < len(prices) < len(cells)
    assert prices == sorted(prices)
    assert not any(cells[len(prices) :])


def test_the_filter_searches_folded_rows_too(visit, scene):
    section = visit(scene("busy")).locator("#w1")
    plans = section.locator("table.plans")
    assert len(column(plans, 2)) == 8
    section.get_by_role("button", name="Show more").click()
    names = column(plans, 2)
    assert len(names) == 20
    section.page.reload()
    gpu, _, provider = names[-1].split()[2:5]
    section.get_by_role("searchbox").fill(f"{provider} {gpu.lower()}")
    assert column(plans, 2) == [name for name in names if gpu in name and provider in name]
    section.get_by_role("searchbox").fill("no such cloud")
    assert section.locator(".tools [role=status]").inner_text() == "0 of 20 rows"


def test_everything_reads_without_javascript(visit, scene):
    tab = visit(scene("busy"), javascript=False)
    assert len(column(tab.locator("#w1 table.plans"), 2)) == 20
    assert tab.locator("#w1 svg.chart:visible").count() == 4
    assert tab.locator("#w1 .switches tr.best").is_visible()
    assert tab.locator("input:visible, button:visible").count() == 0


def test_print_is_light_and_without_controls(visit, scene):
    tab = visit(scene("busy"), width=695, scheme="dark")  # A4 within the margins
    tab.emulate_media(media="print")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert tab.locator("input:visible, .tools button:visible").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 695


def test_an_old_copy_says_so(browser, scene):
    tab = browser.new_page(offline=True)  # its own, since a clock cannot be set back
    tab.goto(scene("example").as_uri())
    assert tab.locator("[data-written]").is_hidden()
    tab.clock.set_fixed_time(tab.evaluate("Date.now()") / 1000 + 5.5 * 86400)
    tab.reload()
    assert "written 5 days ago" in tab.locator("[data-written]").inner_text()
