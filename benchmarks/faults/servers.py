"""Providers and channels that misbehave under a running daemon. Where they can, they echo the secret sent to them."""

import time
import zlib
from functools import cache

from tests.support.daemon import wait_for
from tests.support.loopback import Reply

_STORM_SECONDS = 10


def _drip(request):
    def chunks():
        for _ in range(150):
            yield b" "
            time.sleep(0.2)

    return Reply(chunks(), headers={"Content-Length": 10_000})


@cache
def _gigabyte_of_spaces():
    packer = zlib.compressobj(wbits=31)
    return b"".join([*(packer.compress(b" " * 2**20) for _ in range(1024)), packer.flush()])


def _echo(request):
    return f"{request.path} {request.headers.get('Authorization')}"


def _login_page(request):
    form = f'<form action="{_echo(request)}"><input type="password"></form>'
    return Reply(f"<html><title>Sign in</title><body>{form}</body></html>", headers={"Content-Type": "text/html"})


PROVIDER_FAULTS = {
    "dripping server": _drip,
    "gzip bomb of 1 GiB": lambda request: Reply(_gigabyte_of_spaces(), headers={"Content-Encoding": "gzip"}),
    "429 storm": lambda request: Reply(_echo(request), 429, {"Retry-After": 20}),
    "500 storm": lambda request: Reply(_echo(request), 500),
    "login page with 200": _login_page,
}


def run(rig, options):
    rig.configure()
    _gigabyte_of_spaces()
    daemon = rig.daemon()
    rig.wait_until_received("job: rent")
    for name, fault in PROVIDER_FAULTS.items():
        yield _provider_fails(rig, daemon, name, fault)
    yield from _channels_fail(rig, daemon)
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log, daemon.log


def _provider_fails(rig, daemon, name, fault):
    stored = "SELECT (SELECT count(*) FROM price_history), (SELECT count(*) FROM alerts)"
    before, since, asked, began = (
        rig.query(stored),
        len(daemon.lines),
        len(rig.runpod.server.requests),
        time.monotonic(),
    )
    rig.runpod.outage["*"] = fault
    message = daemon.wait_for_line("WARNING runpod: ", since=since).partition("runpod: ")[2].strip()
    time.sleep(_STORM_SECONDS)
    requests, seconds = len(rig.runpod.server.requests) - asked, time.monotonic() - began
    others = sum("quotes: 1 offer " in line for line in daemon.lines[since:])
    assert others, "the other source was held up"
    assert rig.query(stored) == before, f"{name} changed the prices or raised an alert"
    words = rig.move_price()
    rig.runpod.outage.clear()
    rig.wait_until_received(words, seconds=120)
    return f"{name}: {requests} requests in {seconds:.0f} s, {others} of the other source; recovered. Said: {message}"


def _channels_fail(rig, daemon):
    since = len(daemon.lines)
    rig.mail.stop()
    rig.slack.outage = Reply(f"no service at {rig.slack.path}", 500)
    rig.webhook_fault = _login_page
    words = rig.move_price()
    faults = {"email": "dead mail server", "slack": "Slack answering 500", "webhook": "webhook behind a login page"}
    for channel, name in faults.items():
        line = daemon.wait_for_line(f"channel {channel}: ", since=since)
        yield f"{name}. Said: {line.partition('WARNING ')[2].strip()}"
    daemon.wait_for_line("heartbeat withheld", since=since)
    assert rig.health(daemon) == 503 and rig.run("status")[0] == 1
    rig.mail.start()
    rig.slack.outage = rig.webhook_fault = None
    began = time.monotonic()
    rig.wait_until_received(words, seconds=180)
    seconds = time.monotonic() - began
    wait_for(lambda: rig.health(daemon) == 200, "/healthz to recover")
    assert set(rig.times_received(words).values()) == {1}, rig.times_received(words)
    yield f"status, /healthz and the heartbeat showed it; each got the alert once, {seconds:.0f} s after its return"
