from base64 import b64encode

from runfare.notify.queue import queue_digest
from tests.support.loopback import Reply
from tests.support.mail import private_tls
from tests.support.notify import START, alert, answer, hook, minute, plan
from tests.support.paths import ROOT


def test_the_shape_is_stable_and_documented(office, serve):
    server = serve({"*": Reply("", 204)})
    office.configure(hook(server.url))
    office.queue(alert())
    queue_digest(office.db, office.settings, answer({"llama": [plan()]}), START)
    office.deliver()

    alerts, digest = (request.json for request in server.requests)
    assert (
        list(alerts) == list(digest) == ["version", "id", "type", "sent_at", "text", "digest_url", "alerts", "digest"]
    )
    assert (alerts["type"], digest["type"]) == ("alerts", "digest")
    assert {"id", "title", "lines", "url", "at", "workload", "kind", "cause", "previous"} < set(alerts["alerts"][0])
    assert alerts["alerts"][0]["plan"]["total_usd"] == digest["digest"]["workloads"][0]["plan"]["total_usd"] == 400
    manual = (ROOT / "docs/notifications.md").read_text()
    fields = [*alerts, *digest["digest"], *digest["digest"]["workloads"][0]]
    assert [field for field in fields if f"`{field}`" not in manual] == []


def test_a_retry_keeps_its_id_and_an_alert_keeps_its_own_in_any_company(office, serve):
    server = serve({"*": Reply("", 500)})
    office.configure(hook(server.url))
    office.send(alert("a"))
    office.deliver(2)
    office.send(alert("b", minute(3)))
    first, retry, merged = (request.json for request in server.requests)
    assert first["id"] == retry["id"] == server.requests[0].headers["Idempotency-Key"] != merged["id"]
    assert first["alerts"][0]["id"] == merged["alerts"][0]["id"] != merged["alerts"][1]["id"]


def test_a_long_backlog_arrives_whole_in_bounded_requests(office, serve):
    server = serve({"*": "ok"})
    office.configure(hook(server.url))
    office.send(*(alert("a", minute(number)) for number in range(300)))
    assert max(len(request.body) for request in server.requests) <= 500_000
    times = [each["at"] for request in server.requests for each in request.json["alerts"]]
    assert len(times) == 300 and times == sorted(times)


def test_credentials_in_the_url_become_basic_auth(office, serve):
    server = serve({"*": "ok"})
    office.configure(hook(server.url.replace("//", "//me:p%40ss@")))
    office.send(alert())
    assert server.requests[0].headers["Authorization"] == "Basic " + b64encode(b"me:p@ss").decode()


def test_https_is_verified_and_ca_file_is_trusted(office, serve, tmp_path):
    context, ca_file = private_tls(tmp_path)
    server = serve({"*": "ok"})
    plain = server._server.get_request
    server._server.get_request = lambda: (context.wrap_socket((accepted := plain())[0], server_side=True), accepted[1])
    url = server.url.replace("http", "https")
    office.configure(hook(url))
    assert "certificate is not trusted" in office.send(alert()).problems[0]
    office.configure(hook(url, ca_file=ca_file))
    assert office.deliver().problems == []
    assert len(server.requests) == 1
