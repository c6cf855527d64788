from base64 import b64encode

from runfare.notify.queue import queue_digest
from tests.support.loopback import Reply
from tests.support.mail import private_tls
from tests.support.notify import START, alert, answer, hook, minute, plan
from tests.support.paths import ROOT


def test_the_shape_is_stable_and_documented(notifier, serve):
    server = serve({"*": Reply("", 204)})
    notifier.configure(hook(server.url))
    notifier.queue(alert())
    queue_digest(notifier.db, notifier.settings, answer({"llama": [plan()]}), START)
    notifier.deliver()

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


def test_a_retry_keeps_its_id_and_an_alert_keeps_its_own_in_any_company(notifier, serve):
    server = serve({"*": Reply("", 500)})
    notifier.configure(hook(server.url))
    notifier.send(alert("a"))
    notifier.deliver(2)
    notifier.send(alert("b", minute(3)))
    first, retry, merged = (request.json for request in server.requests)
    assert first["id"] == retry["id"] == server.requests[0].headers["Idempotency-Key"] != merged["id"]
    assert first["alerts"][0]["id"] == merged["alerts"][0]["id"] != merged["alerts"][1]["id"]


def test_a_long_backlog_arrives_whole_in_bounded_requests(notifier, serve):
    server = serve({"*": "ok"})
    notifier.configure(hook(server.url))
    notifier.send(*(alert("a", minute(number)) for number in range(300)))
    assert max(len(request.body) for request in server.requests) <= 500_000
    times = [each["at"] for request in server.requests for each in request.json["alerts"]]
    assert len(times) == 300 and times == sorted(times)


def test_credentials_in_the_url_become_basic_auth(notifier, serve):
    server = serve({"*": "ok"})
    notifier.configure(hook(server.url.replace("//", "//me:p%40ss@")))
    notifier.send(alert())
    assert server.requests[0].headers["Authorization"] == "Basic " + b64encode(b"me:p@ss").decode()


def test_https_is_verified_and_ca_file_is_trusted(notifier, serve, tmp_path):
    context, ca_file = private_tls(tmp_path)
    server = serve({"*": "ok"})
    plain = server._server.get_request
    server._server.get_request = lambda: (context.wrap_socket((accepted := plain())[0], server_side=True), accepted[1])
    url = server.url.replace("http", "https")
    notifier.configure(hook(url))
    assert "certificate is not trusted" in notifier.send(alert()).problems[0]
    notifier.configure(hook(url, ca_file=ca_file))
    assert notifier.deliver().problems == []
    assert len(server.requests) == 1
