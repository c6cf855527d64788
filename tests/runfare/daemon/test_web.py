import json
from contextlib import closing
from functools import partial

import pytest

from runfare.app import App, utc_now
from runfare.daemon.web import WebServer
from runfare.services.health import check_health
from runfare.util.errors import RunfareError
from tests.support.daemon import http_get


@pytest.fixture
def web(cli):
    app = App(cli.configure(""), cli.data_dir, offline=True)
    with closing(WebServer(("127.0.0.1", 0), app.site_dir, lambda: check_health(app, utc_now()))) as server:
        server.get = partial(http_get, server.server_address[1])
        yield server


def test_before_the_first_cycle_it_says_so(web):
    assert web.get("/")[0] == 503
    status, body = web.get("/healthz")
    assert status == 503 and "nothing has been collected" in json.loads(body)["problems"][0]


def test_only_the_sites_own_files_are_served(web):
    web.site_dir.mkdir(parents=True)
    private = web.site_dir.parent / "private.json"
    for file in (private, web.site_dir / "index.html", web.site_dir / "latest.json", web.site_dir / ".draft.html"):
        file.write_text(file.name)
    (web.site_dir / "link.json").symlink_to(private)
    assert [web.get(path) for path in ("/", "/latest.json?v=2")] == [(200, "index.html"), (200, "latest.json")]
    for path in ("/../private.json", "/%2e%2e/private.json", f"/{private}", "/link.json", "/.draft.html"):
        assert web.get(path)[0] == 404


def test_a_port_in_use_is_named(web):
    with pytest.raises(RunfareError, match=f"cannot listen on 127.0.0.1 port {web.server_address[1]}"):
        WebServer(web.server_address, web.site_dir, None)
