from pathlib import Path

from tests.support.digest import measured_workload
from tests.support.slack import Slack


def test_with_no_store_it_shows_bundled_prices_and_stores_nothing(cli):
    done = cli("digest")
    page = Path(done.stdout.strip())
    assert page == cli.data_dir / "site" / "index.html"
    assert "bundled" in done.stderr
    html = page.read_text(encoding="utf-8")
    assert "These are bundled" in html
    assert '<th scope="row">H100-SXM</th>' in html
    assert [path.name for path in cli.data_dir.iterdir()] == ["site"]


def test_send_without_a_channel_is_refused_with_nothing_changed(cli):
    assert "[notify.slack]" in cli("digest", "--send", code=2).stderr
    assert not cli.data_dir.exists()


def test_send_delivers_and_reports_the_channels_that_it_could_not_reach(cli, serve):
    slack = Slack(seconds_between=0)
    server = serve({slack.path: slack})
    cli.write("quotes.csv", "provider,gpu,usd_per_gpu_hour\nacme,H100-SXM,2.49\n")
    cli.configure(
        'collect = ["quotes"]\n[sources.quotes]\nkind = "file"\npath = "quotes.csv"\n'
        f'[notify.slack]\nurl = "{server.url}{slack.path}"\n'
        f'[notify.webhook]\nurl = "{server.url}/missing"\n{measured_workload()}'
    )
    cli("refresh")
    alerts = len(slack.messages)
    result = cli.json("digest", "--send")
    (digest,) = slack.texts[alerts:]
    assert "1 × H100-SXM on acme" in digest
    assert result["prices"] == "live"
    assert all(Path(result[name]).is_file() for name in ("digest", "latest", "feed"))
    assert any("webhook" in problem for problem in result["problems"])
    assert cli.sql("select channel from deliveries where kind = 'digest' and ok") == [{"channel": "slack"}]
