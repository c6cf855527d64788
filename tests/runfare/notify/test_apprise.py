import threading

import pytest

from runfare.app import load_settings
from runfare.notify.channels import apprise
from runfare.notify.channels.apprise_process import check_stays_local
from runfare.notify.channels.base import compose, is_skipped
from runfare.notify.payload import Batch
from runfare.storage.outbox import pending_entries
from runfare.util.errors import InputError
from tests.support.loopback import Reply
from tests.support.notify import alert, minute

TOKEN = "invented-token-123"


def channel(url):
    return apprise.AppriseSettings(name="chat", kind="apprise", url=url)


@pytest.fixture
def server(serve, notifier, monkeypatch):
    monkeypatch.setattr(apprise.CHANNEL, "seconds_between_messages", 0)
    server = serve({"*": "{}"})
    server.address = server.url.removeprefix("http://")
    notifier.configure(channel(f"json://user:{TOKEN}@{server.address}/{TOKEN}"))
    return server


def test_text_stays_text_and_a_proxy_is_not_used_for_loopback(server, notifier, serve, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    assert notifier.send(alert("@everyone <b>[x](http://a.example) **my_job**")).problems == []
    (request,) = server.requests
    text = request.json["message"]
    assert "my_job" in text and "switch to 8 × H100-SXM" in text and "https://rent.example.com/?gpu=1&n=8" in text
    assert not any(markup in text for markup in ("@everyone", "<b>", "](", "**", "http://a.example"))
    assert (notifier.pending(), proxy.requests) == ({}, [])


def test_ntfy(server, notifier):
    notifier.configure(channel(f"ntfy://{server.address}/prices"))
    notifier.send(alert())
    (request,) = server.requests
    assert (request.json["topic"], request.json["title"]) == ("prices", "runfare alert")


def test_a_wait_is_honoured_and_no_secret_is_kept(server, notifier, capfd):
    server.routes["*"] = Reply(f"bad {TOKEN}", 429, {"Retry-After": 120})
    (problem,) = notifier.send(alert()).problems
    assert "HTTP 429" in problem and "120 s" in problem
    assert TOKEN not in problem + notifier.stored_text() + "".join(capfd.readouterr())
    server.routes["*"] = "{}"
    notifier.deliver(1)
    notifier.deliver(3)
    assert notifier.outcomes() == ["failed", "sent"]


def test_a_redirect_is_not_followed(server, notifier, serve):
    elsewhere = serve({"*": "{}"})
    server.routes["*"] = Reply("", 307, {"Location": elsewhere.url})
    assert "redirects are not followed" in notifier.send(alert()).problems[0]
    assert elsewhere.requests == []


def test_a_server_that_never_answers_meets_the_deadline(server, notifier, monkeypatch):
    monkeypatch.setattr(apprise, "DEADLINE_SECONDS", 1.0)
    released = threading.Event()
    server.routes["*"] = lambda request: released.wait(30) and "{}"
    (problem,) = notifier.send(alert()).problems
    released.set()
    assert "no complete reply within 1 s" in problem
    assert notifier.pending() == {"chat": 1}


def test_many_long_alerts_are_split_within_the_smallest_chat_limit(notifier):

    notifier.configure(chat := channel("discord://id/token"))
    notifier.queue(*(alert(f"{number}{'x' * 400}") for number in range(40)))
    messages = compose(chat, Batch.of(pending_entries(notifier.db, "chat")), notifier.settings, minute(0))
    assert sum(len(batch.alerts) for batch, _ in messages) == 40
    assert max(len(body.decode()) for _, body in messages) < 2000


@pytest.mark.parametrize(
    ("url", "stays_local"),
    [
        ("json://127.0.0.1:9/hook?method=PUT", True),
        ("jsons://user:pass@localhost/hook", True),
        ("form://[::1]:9", True),
        ("ntfy://localhost:9/topic?mode=private", True),
        ("ntfy://localhost", False),
        ("ntfy://localhost/", False),
        ("ntfy://127.0.0.1/topic?MODE=cloud", False),
        ("ntfy://127.0.0.1/topic?%6dode=cloud", False),
        ("discord://127.0.0.1/token", False),
        ("tgram://localhost/1", False),
        ("mailto://localhost?smtp=mail.example", False),
        ("json://localhost#@chat.example", False),
        ("json://localhost@chat.example", False),
        ("json://localhost/a,discord://id/token", False),
        ("json://127.0.0.1.chat.example", False),
    ],
)
def test_offline_only_an_address_that_stays_on_loopback_is_sent(url, stays_local):
    assert is_skipped(channel(url), offline=True) != stays_local


def test_the_senders_own_check():
    """The hook is called directly; no socket is opened."""
    check_stays_local("socket.getaddrinfo", ("localhost", 9), "localhost")
    check_stays_local("socket.connect", (None, ("127.0.0.1", 9)), "localhost")
    for event, arguments in [("socket.getaddrinfo", ("chat.example", 9)), ("socket.connect", (None, ("192.0.2.1", 9)))]:
        with pytest.raises(PermissionError):
            check_stays_local(event, arguments, "localhost")


def test_without_the_extra_that_channel_alone_fails(tmp_path, notifier, serve, monkeypatch):
    monkeypatch.setattr(apprise, "find_spec", lambda name: None)
    hook, path = serve({"*": "ok"}), tmp_path / "runfare.toml"
    path.write_text(f"""
        notify.webhook.url = "{hook.url}"
        notify.chat = {{ kind = "apprise", url = "{hook.url.replace("http", "json")}/{TOKEN}" }}
    """)
    notifier.settings = load_settings(path)
    (problem,) = notifier.send(alert()).problems
    assert "pip install 'runfare[apprise]'" in problem
    assert (len(hook.requests), notifier.pending()) == (1, {"chat": 1})
    assert TOKEN in notifier.settings.secrets


def test_a_malformed_address_is_not_quoted(tmp_path):
    path = tmp_path / "runfare.toml"
    path.write_text(f'notify.apprise.url = "{TOKEN}"')
    with pytest.raises(InputError, match="one Apprise address") as raised:
        load_settings(path)
    assert TOKEN not in str(raised.value)
