"""The digest in headless browsers. The `visit` fixture also fails any console message or request."""

import json
import shutil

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

LABEL_FAULTS = """() => [...document.querySelectorAll("svg.chart:not([hidden] *)")].flatMap((chart) => {
    const frame = chart.getBoundingClientRect();
    const place = (text) => {  // Firefox pads a text's client rectangle
        const [box, { a, d, e, f }] = [text.getBBox(), text.getScreenCTM()];
        return new DOMRect(box.x * a + e, box.y * d + f, box.width * a, box.height * d);
    };
    const labels = [...chart.querySelectorAll("text")].map((text) => [text.textContent, place(text)]);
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
UNFOLD = "document.querySelectorAll('details').forEach((each) => (each.open = true))"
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
    tab.evaluate(UNFOLD)
    assert tab.locator("svg.chart text").count() > 10
    for width in (360, 480, 768, 1000, 1280):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(LABEL_FAULTS) == []


def test_no_label_collides_wherever_the_slider_is(visit, scene):
    tab = visit(scene("scales"), width=360)
    tab.get_by_role("slider").nth(4).wait_for()
    for share in (0, 0.25, 0.5, 0.75, 1):
        tab.evaluate(SLIDE_ALL, share)
        assert tab.evaluate(LABEL_FAULTS) == []
        assert tab.locator(".column.best").count() == 5


def test_markup_stays_text(visit, scene):
    tab = visit(scene("hostile"))
    assert tab.locator(".card h2").first.inner_text() == MARKUP
    assert MARKUP in tab.locator("#sources").text_content()
    tab.get_by_role("slider").first.press("End")
    assert MARKUP in tab.locator(".card .rent").first.inner_text()
    assert tab.locator("img, [onerror], [onclick]").count() == 0
    assert tab.locator("script").count() == 1
    links = tab.locator("a").evaluate_all("(all) => all.map((link) => link.getAttribute('href'))")
    assert {link for link in links if not link.startswith(("#", "blob:"))} == {"latest.json", "alerts.atom"}


def test_print_is_light_and_without_controls(visit, scene):
    tab = visit(scene("busy"), width=695, scheme="dark")  # A4 within the margins
    tab.emulate_media(media="print")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert tab.locator("input:visible, button:visible").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 695


def test_the_whole_workload_follows_the_slider_from_the_keyboard_and_comes_back(visit, scene):
    tab = visit(scene("example"))
    slider, card, plans = tab.get_by_role("slider"), tab.locator(".card"), tab.locator(".plans")
    as_configured = card.inner_text()
    slider.press("Home")
    assert "If waiting cost $0 a day" in card.inner_text()
    assert column(plans, 3) == ["$1,667", "$3,403", "$3,458"]
    assert tab.locator("#w1 .configured:visible").count() == 0
    winners = {}
    for _ in range(int(slider.get_attribute("max")) + 1):
        wait = float(slider.get_attribute("aria-valuetext").split()[0].lstrip("$").replace(",", ""))
        named = tab.locator(".rent, #w1 .lead, .plans .best th, .switches .best th").all_text_contents()
        (winners[wait],) = {text.split(" × ")[1].split()[0] for text in named}
        slider.press("ArrowRight")
    assert len(winners) > 5
    assert winners == {wait: "RTX-4090" if wait < 12.24 else "H100-SXM" for wait in winners}
    tab.get_by_role("button", name="Back to $50 a day").click()
    assert card.inner_text() == as_configured


def test_prices_filter_by_gpu_provider_and_stock(visit, scene):
    market = visit(scene("busy")).locator("#market")
    table = market.locator(".prices")
    market.get_by_role("searchbox").fill("h100")
    assert all("H100" in gpu for gpu in column(table, 1))
    assert len(set(column(table, 4))) > 1
    market.get_by_role("checkbox").check()
    assert set(column(table, 4)) == {"in stock"}
    provider = column(table, 2)[0]
    market.get_by_role("combobox").select_option(provider)
    assert set(column(table, 2)) == {provider}
    market.get_by_role("searchbox").fill("no such card")
    assert market.get_by_role("status").inner_text().startswith("0 of ")


def test_everything_reads_without_javascript(visit, scene):
    tab = visit(scene("busy"), javascript=False)
    assert len(column(tab.locator("#w1 table.plans"), 1)) == 5
    assert tab.locator("#w1 svg.chart:visible").count() == 2
    tab.locator("#w1 summary", has_text="Where the winner changes").click()
    assert tab.locator("#w1 .switches tr.best").is_visible()
    assert tab.locator("input:visible, button:visible").count() == 0


def test_ages_are_true_when_the_page_is_read(browser, scene):
    tab = browser.new_page(offline=True)  # its own, since a clock cannot be set back
    tab.goto(scene("example").as_uri())
    written, source = tab.evaluate("Date.now()") / 1000, tab.locator(".sources tr", has_text="acme")
    for hours, age, state in ((40, "40 h ago", "answered"), (130, "5 days ago", "stale")):
        tab.clock.set_fixed_time(written + hours * 3600)
        tab.reload()
        assert age in tab.locator(".dateline").inner_text()
        assert age in source.text_content()
        assert source.locator("td span").text_content() == state
    assert "collected 5 days ago" in tab.locator("#outdated").inner_text()


@pytest.fixture
def firefox(tmp_path):
    """Opt-in: Playwright cannot drive a stock Firefox, so this needs `pip install marionette_driver`."""
    marionette = pytest.importorskip("marionette_driver.marionette")
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    driver = marionette.Marionette(bin=program, headless=True, gecko_log=str(tmp_path / "log"), port=0)
    driver.start_session()
    driver.timeout.implicit = 20
    yield driver
    driver.cleanup()


def test_firefox_lays_it_out_and_moves_the_slider(firefox, scene):
    for name in ("busy", "hostile", "example"):
        firefox.navigate(scene(name).as_uri())
        firefox.find_element("css selector", ".slider:not([hidden])")
        firefox.execute_script(UNFOLD)
        for width in (1280, 500):  # its narrowest window
            firefox.set_window_rect(width=width, height=900)
            assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
            assert firefox.execute_script(f"return ({LABEL_FAULTS})()") == []
    assert "H100-SXM" in firefox.find_element("css selector", ".rent").text
    firefox.find_element("css selector", ".slider input").send_keys("\ue011")  # Home
    assert "RTX-4090" in firefox.find_element("css selector", ".rent").text
