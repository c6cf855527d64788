"""sql, prices, history, import and export, as a user runs them."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from runfare.app import utc_now
from runfare.cli.main import cli as group
from runfare.cli.terminal import print_table
from runfare.util.csv import csv_text
from runfare.util.errors import InputError
from tests.support.store import offer, publish

QUOTES = """
    observed_at,provider,gpu,usd_per_gpu_hour,tier,flag
    2026-03-01T00:00Z,acme,H100 SXM,3.00,on-demand,
    2026-03-01T00:00Z,acme,H100 SXM,0.50,spot,placeholder
    2026-03-01T00:00Z,=cmd|evil,ZX900,4.00,on-demand,
    2026-03-03T00:00Z,acme,H100 SXM,2.00,on-demand,
    2026-03-03T00:00Z,acme,H100 SXM,0.50,spot,placeholder
    2026-03-03T00:00Z,acme,H100 SXM,9.00,serverless,
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command in this process, which is quicker than the `cli` fixture."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, stdin=None):
        result = CliRunner().invoke(group, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke


def test_a_file_is_imported_drawn_exported_and_rebuilt(cli, run):
    report = cli("import", cli.write("quotes.csv", QUOTES))
    assert report.stdout == "quotes: 2026-03-01 to 2026-03-03 imported; spans in all: 3.\n"
    assert all(words in report.stderr for words in ("skipped 2 rows", "placeholder", "serverless", "ZX900"))
    again = json.loads(run("import", "quotes.csv", "--json").stdout)
    assert (again["sources"][0]["changed"], again["skipped"]) == (False, 3)

    lines = run("history", "h100").stdout.splitlines()
    assert lines[0] == "H100-SXM, dollars a GPU-hour, 2026-03-01 to 2026-03-03"
    assert lines[-1].split() == ["acme", "on-demand", "$2.00", "$2.00", "$2.67", "$3.00", "unknown", "██▁"]
    assert max(map(len, lines)) <= 80
    assert [day["day"] for day in json.loads(run("history", "H100", "--days", 1, "--json").stdout)["days"]] == [
        "2026-03-03"
    ]

    assert "3 spans; wrote 2 of 2" in run("export", "out").stdout
    run("import", "out", "--data-dir", "rebuilt")
    query = (
        "sql",
        "select provider, -usd_per_hour as minus, valid_to from price_history order by all",
        "--format",
        "csv",
    )
    assert run(*query).stdout == run(*query, "--data-dir", "rebuilt").stdout
    assert run(*query).stdout.splitlines()[1:] == [
        "'=cmd|evil,-4.0,2026-03-03T00:00:00Z",
        "acme,-3.0,2026-03-03T00:00:00Z",
        "acme,-2.0,",
    ]
    run("import", "--remove", "quotes")
    assert "No history" in run("history", "H100").stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("provider,gpu,usd_per_hour\nacme,B200,2\n", "observed_at"),
        (
            "observed_at,provider,gpu,usd_per_hour,tier\n" + "2026-03-01,acme,B200,2,mixed\n" * 3,
            r"no row can be imported.*\n  skipped 3 rows \(from line 2\): tier 'mixed'",
        ),
    ],
)
def test_an_unusable_file_changes_nothing(cli, run, content, message):
    with pytest.raises(InputError, match=message):
        run("import", cli.write("bad.csv", content))
    assert not cli.data_dir.exists()


def test_sql_takes_an_argument_a_file_or_stdin_before_any_refresh(cli, run):
    query = "-- B200s\nselect vram_gb, (select count(*) from current_prices) as offers from gpus where gpu = 'B200';"
    cli.write("query.sql", "\ufeff" + query)
    for arguments in ([query], ["--file", "query.sql"], ["query.sql"], ["-"], []):
        assert json.loads(run("sql", *arguments, "--json", stdin=query).stdout) == [{"vram_gb": 180, "offers": 0}]
    assert run("sql", query).stdout.split() == ["vram_gb", "offers", "180", "0"]
    assert not cli.data_dir.exists()


@pytest.mark.parametrize("odd", ["a b", "", " 100% ", "a,b", 'a"b', "=1", "-x", "a;@b", "a\nb", "\x1b[0m", "雲", None])
def test_sql_prints_by_the_same_rules_as_other_commands(cli, run, capsys, odd):
    """Plain rows take a quicker way."""
    rows = [["plain", "-1.5"], [odd, None], ["last", "20.0"]]
    cell = "null" if odd is None else f"'{odd}'"
    query = f"from (values ('plain', -1.5), ({cell}, null), ('last', 20)) as given(name, \"n,%s\")"
    assert run("sql", query, "--format", "csv").stdout == csv_text(["name", "n,%s"], rows)
    print_table(["name", "n,%s"], [["NULL" if each is None else each for each in row] for row in rows], right=["n,%s"])
    assert capsys.readouterr().out == run("sql", query).stdout


def test_a_wrong_query_exits_2(cli):
    assert "read-only" in cli("sql", "drop view gpus", code=2).stderr


def test_prices_shows_what_cannot_be_trusted_as_such_and_last(cli, run):
    now = utc_now()
    publish(cli.data_dir, now - timedelta(days=9), offer(usd_per_hour=1.0, provider="old"), source="old")
    offers = [
        offer("eight", 16.0, gpu_count=8, available=True, region="us-east"),
        offer("one", 1.5, available=False),
        offer("cheap", 0.1, tier="spot", suspect="too low"),
        offer("new", 4.0, gpu=None, label="ZX900"),
        offer("resold", 3.0, provider="other", second_hand=True),
    ]
    publish(cli.data_dir, now, *offers)
    lines = run("prices").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[2:7]] == [
        "acme 8 × H100-SXM on-demand $2.00 $0.00202 $11,680 in stock",
        "other* 1 × H100-SXM on-demand $3.00 $0.00303 $2,190 unknown",
        "acme 1 × ZX900? on-demand $4.00 - $2,920 unknown",
        "acme 1 × H100-SXM spot $0.10 $0.00010 $73 suspect",
        "old 1 × H100-SXM on-demand $1.00 $0.00101 $730 stale",
    ]
    assert max(map(len, lines)) <= 80

    def skus(*filters):
        return [each["sku"] for each in json.loads(run("prices", "--json", *filters).stdout)["offers"]]

    assert "did you mean 'acme'?" in run("prices", "--provider", "acmee").stderr
    assert skus("--in-stock") == skus("--region", "us") == skus("--gpu-count", 8) == ["eight"]
    assert skus("h100", "--provider", "ACME", "--tier", "on-demand", "--max-price", 2) == ["one", "eight"]
    assert skus("--regions", "us", "--gpus", "h100", "--gpu-count", "4,8", "--tiers", "on-demand,spot") == ["eight"]
    assert skus("--sort", "month", "--min-vram", 80, "--top", 2) == ["one", "resold"]


def test_prices_labels_bundled_prices_and_lists_a_file(cli, run):
    assert "Bundled example prices" in run("prices").stdout
    listed = json.loads(run("prices", "--prices", cli.write("quotes.csv", QUOTES), "--json").stdout)
    assert (listed["prices"], [each["usd_per_month"] for each in listed["offers"]]) == ("file", [1460])


def test_prices_dates_a_file_by_its_own_time_as_recommend_does(cli, run):
    file = cli.write("dated.csv", "provider,gpu,usd_per_hour,observed_at\nacme,H100 SXM,2,2024-03-01T12:00:00Z\n")
    listed = json.loads(run("prices", "--prices", file, "--json").stdout)
    ranked = json.loads(run("recommend", "--prices", file, "--json").stdout)
    assert listed["as_of"] == ranked["as_of"] == "2024-03-01T12:00:00Z"


def test_tier_takes_the_spellings_of_the_config(cli, run):
    file = cli.write("tiers.csv", "provider,gpu,usd_per_hour,tier\na,H100 SXM,3,on-demand\nb,H100 SXM,1,spot\n")
    for spelling, tier in (("On_Demand", "on-demand"), ("preemptible", "spot")):
        listed = json.loads(run("prices", "--prices", file, "--tier", spelling, "--json").stdout)
        assert [each["tier"] for each in listed["offers"]] == [tier]


def test_sql_says_when_a_refresh_has_stored_no_price(run):
    run("refresh")
    empty = run("sql", "from current_prices", "--format", "JSON")
    assert (empty.stdout, "No prices are stored" in empty.stderr) == ("[]\n", True)
