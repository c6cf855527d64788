from datetime import timedelta

import pytest

from runfare.app import App, utc_now
from runfare.services.health import check_health, send_heartbeat
from runfare.services.refresh import run_cycle
from runfare.storage.outbox import add_entries, pending_entries, postpone_entries
from runfare.storage.store import open_store
from tests.support.loopback import Reply
from tests.support.mail import free_port, private_tls
from tests.support.store import offer, record

PING = "/ping/heartbeatSecret4Tests"
CONFIG = """
collect = ["a", "b"]
sources.a = { kind = "file", path = "a.csv" }
sources.b = { kind = "file", path = "b.csv" }
notify.slack.url = "http://127.0.0.1:9/hook"
"""


def installed(cli, heartbeat=None):
    config = cli.configure((f'heartbeat_url = "{heartbeat}"' if heartbeat else "") + CONFIG)
    return App(config, cli.data_dir, offline=True)


def collected(app, **outcomes):
    with open_store(app.data_dir) as store:
        for source, ok in outcomes.items():
            failure = {} if ok else {"outcome": "failed", "error": "timed out"}
            record(store.db, utc_now(), *[offer(source=source)] * ok, source=source, **failure)
        store.publish()


def judged(app, hours_later=0):
    health = check_health(app, utc_now() + timedelta(hours=hours_later))
    return health.healthy, health.working, [source.state for source in health.sources]


def test_the_judgement_follows_the_sources(cli):
    app = installed(cli)
    assert judged(app) == (False, False, ["waiting", "waiting"])
    assert not app.data_dir.exists()
    collected(app, a=True, b=False)
    assert judged(app) == (False, True, ["ok", "down"])
    collected(app, b=True)
    assert judged(app) == (True, True, ["ok", "ok"])
    assert judged(app, hours_later=7) == (False, False, ["overdue", "overdue"])
    assert "cron job running" in check_health(app, utc_now() + timedelta(hours=7)).problems[0]
    collected(app, b=False)
    assert judged(app) == (True, True, ["ok", "failing"])
    collected(app, a=False)
    assert judged(app) == (False, False, ["failing", "failing"])


def test_a_file_dated_long_ago_is_down_and_nobody_is_sent_to_look_at_cron(cli):
    app = App(cli.configure(CONFIG.partition("notify")[0]), cli.data_dir, offline=True)
    old = "observed_at,provider,gpu,usd_per_gpu_hour\n2026-01-01,acme,L4,1\n"
    cli.write("a.csv", old)
    cli.write("b.csv", old.replace("2026-01-01", utc_now().isoformat()))
    run_cycle(app)
    assert judged(app) == (False, True, ["down", "ok"])
    assert "raise max_age" in check_health(app, utc_now()).problems[0]
    cli.write("b.csv", old)
    run_cycle(app)
    assert check_health(app, utc_now()).problems[0] == "no source has fresh prices"


def test_status_exits_1_once_a_message_cannot_be_delivered(cli):
    app = installed(cli)
    collected(app, a=True, b=True)
    assert cli.json("status")["healthy"] is True
    with open_store(app.data_dir) as store:
        add_entries(store.db, "slack", "alerts", ["{}"], utc_now())
        entries = pending_entries(store.db, "slack")
        postpone_entries(store.db, entries, until=utc_now(), error="HTTP 500", refused=False, only_to=None)
        store.publish()
    said = cli("status", code=1).stdout
    assert said.startswith("Unhealthy\n  problem: channel slack has 1 undelivered: HTTP 500")
    assert "slack: 1 waiting" in said


def test_a_damaged_snapshot_is_a_problem_and_not_a_crash(cli):
    app = installed(cli)
    app.data_dir.mkdir()
    (app.data_dir / "prices.duckdb").write_text("rubbish")
    assert "cannot read" in check_health(app, utc_now()).problems[0]


def test_the_heartbeat_is_sent_only_while_runfare_works(cli, serve):
    server = serve({PING: "OK"})
    app = installed(cli, server.url + PING)
    collected(app, a=True, b=False)
    assert send_heartbeat(app) is None
    server.routes[PING] = Reply(PING, 500)
    assert send_heartbeat(app) == "heartbeat failed: HTTP 500: the server is in trouble"
    unreachable = send_heartbeat(installed(cli, f"http://127.0.0.1:{free_port()}{PING}"))
    assert "connection was refused" in unreachable and PING not in unreachable
    collected(app, a=False)
    assert send_heartbeat(app).startswith("heartbeat withheld: every source failed")
    assert len(server.requests) == 2


def test_offline_the_heartbeat_goes_only_to_loopback(cli, monkeypatch):
    monkeypatch.setattr("runfare.notify.channels.http.ping", lambda *_: pytest.fail("it was sent"))
    app = installed(cli, f"https://monitor.invalid{PING}")
    collected(app, a=True, b=True)
    assert send_heartbeat(app) is None


def test_the_heartbeat_trusts_the_authority_in_ssl_cert_file(cli, serve, monkeypatch):
    context, authority = private_tls(cli.folder)
    server = serve({PING: "OK"})
    server._server.socket = context.wrap_socket(server._server.socket, server_side=True)
    app = installed(cli, server.url.replace("http", "https") + PING)
    collected(app, a=True, b=True)
    assert "not trusted" in send_heartbeat(app)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    assert send_heartbeat(app) is None
    assert [request.method for request in server.requests] == ["GET"]
