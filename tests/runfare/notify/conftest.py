import pytest

from runfare.notify.channels import slack as slack_transport
from runfare.storage.store import open_empty
from tests.support.notify import Notifier, hook
from tests.support.slack import Slack


@pytest.fixture(scope="session")
def outbox_db():
    with open_empty() as db:
        yield db


@pytest.fixture
def notifier(outbox_db):
    """Emptying one store is much quicker than making a new one."""
    for table in ("outbox", "delivery_log", "digests_sent", "digest_clock"):
        outbox_db.execute(f"DELETE FROM internal.{table}")
    return Notifier(outbox_db)


@pytest.fixture
def slack(serve, notifier, monkeypatch):
    """The notifier's only channel, without the pause between messages."""
    monkeypatch.setattr(slack_transport.CHANNEL, "seconds_between_messages", 0)
    slack = Slack(seconds_between=0)
    slack.server = serve({slack.path: slack})
    slack.channel = hook(slack.server.url + slack.path, "slack")
    notifier.configure(slack.channel)
    return slack
