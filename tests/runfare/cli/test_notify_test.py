from tests.support.mail import MailServer
from tests.support.slack import Slack


def test_each_channel_is_tried_and_each_fault_named(cli, serve):
    slack = Slack()
    server = serve({slack.path: slack})
    with MailServer(cli.folder) as mail:
        cli.configure(
            f"""
            [notify]
            slack.url = "{server.url}{slack.path}"
            wrong = {{ kind = "slack", url = "{server.url}/services/revokedSecret" }}
            unset = {{ kind = "webhook", url = "${{RUNFARE_TEST_UNSET_URL}}" }}
            remote = {{ kind = "webhook", url = "https://hooks.runfare.invalid/x" }}
            {mail.toml()}
            """
        )
        done = cli("notify-test", code=1)
        only_email = cli.json("notify-test", "email")

    assert done.stdout.startswith("slack: sent\nwrong: FAILED: HTTP 404: the url is wrong or has been removed\nunset: ")
    assert done.stdout.endswith("remote: skipped: offline\nemail: sent\n")
    assert "RUNFARE_TEST_UNSET_URL" in done.stdout and "2 of 5 channels failed: wrong, unset" in done.stderr
    assert only_email == {"channels": [{"name": "email", "kind": "email", "ok": True, "skipped": False, "error": None}]}
    assert "This channel works" in slack.texts[0] and len(mail.mails) == 2
    assert not cli.data_dir.exists()


def test_an_unknown_channel_is_bad_input(cli):
    cli.configure('notify.slack.url = "${RUNFARE_TEST_UNSET_URL}"')
    assert "did you mean 'slack'?" in cli("notify-test", "slak", code=2).stderr
