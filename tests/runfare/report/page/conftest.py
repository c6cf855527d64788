import os

import pytest

from tests.support.chromium import CHROMIUM, chromium


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other test in the process can start an event loop."""
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("RUNFARE_REQUIRE_BROWSER") else pytest.skip)("needs Chromium on the PATH")
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards fails the test if it logged, threw, opened a dialog or asked for anything."""
    tabs, complaints = [], []

    def open_page(path, *, width=1280, scheme="light", javascript=True):
        viewport = {"width": width, "height": 900}
        tab = browser.new_page(viewport=viewport, color_scheme=scheme, java_script_enabled=javascript, offline=True)
        tabs.append(tab)
        tab.set_default_timeout(20_000)
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", lambda error: complaints.append(str(error)))
        tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        tab.goto(path.as_uri())
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert complaints == []
