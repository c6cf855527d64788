import tomllib
from datetime import datetime
from itertools import pairwise

import duckdb
import pytest

from runfare.catalog.providers import provider_id
from tests.support.alerts import WORKLOAD_TOML
from tests.support.paths import shared

HEADER = "observed_at,provider,gpu,usd_per_gpu_hour,available\n"


@pytest.fixture
def history(cli):
    """The cheaper offer is in stock for every other hour."""
    cli.configure(WORKLOAD_TOML)
    rows = [
        f"2026-03-01T{hour:02}:00Z,{provider},H100 SXM,{usd},{available}\n"
        for hour in range(11)
        for provider, usd, available in (("a", 5, hour % 2 == 0), ("b", 6, True))
    ]
    return cli.write("history.csv", HEADER + "".join(rows))


def test_replay_reports_the_alerts_and_how_their_follower_fared(cli, history):
    [job] = cli.json("replay", history)["workloads"]
    assert (job["name"], job["snapshots"], job["winner_changes"]) == ("job", 11, 10)
    assert [(alert["kind"], alert["plan"]["provider"]) for alert in job["alerts"]] == [("first", "a"), ("winner", "b")]
    assert job["time_weighted"] == pytest.approx({"dearer_share": 0.2 * 4 / 10, "sold_out_share": 0})
    assert job["per_snapshot"]["dearer_share"] == pytest.approx(0.2 * 5 / 11)
    assert not cli.data_dir.exists()


def test_flags_try_other_rules(cli, history):
    assert cli("replay", history, "--no-damping").stdout.startswith("job: alerts 11, changes of winner 10")
    assert "--margin" in cli("replay", history, "--margin", "lots", code=2).stderr


@pytest.mark.parametrize(("record", "changes", "single"), [("hourly", 566, 48), ("half-hourly", 99, 31)])
@pytest.mark.parametrize("shortlist", [1, 3])
def test_real_prices_give_few_alerts_that_are_good_to_follow(cli, record, changes, single, shortlist):
    """Scored from the printed alerts and the file, without runfare's own figures."""
    file, config = shared(f"history/replay-{record}.parquet"), shared("history/replay.toml")
    [job] = cli.json("replay", file, "--config", config, "--shortlist", shortlist)["workloads"]
    assert job["winner_changes"] == changes
    assert len(job["alerts"]) == single if shortlist == 1 else len(job["alerts"]) <= 15
    most_dearer, most_sold_out = (0.07, 0.10) if shortlist == 1 else (0.025, 0.04)

    lists = {
        datetime.fromisoformat(a["at"]): [(p["provider"], p["gpu"]) for p in a["shortlist"]] for a in job["alerts"]
    }
    scored, picks = [], []
    for at, costs in rentable_costs(file, config).items():
        picks = lists.get(at, picks)
        scored.append((at, next((costs[pick] / min(costs.values()) - 1 for pick in picks if pick in costs), None)))
    by_time = [(dearer, (later - at).total_seconds()) for (at, dearer), (later, _) in pairwise(scored)]
    for name, weighted in (("per_snapshot", [(dearer, 1) for _, dearer in scored]), ("time_weighted", by_time)):
        rentable = sum(weight for dearer, weight in weighted if dearer is not None)
        dearer = sum((dearer or 0) * weight for dearer, weight in weighted) / rentable
        sold_out = 1 - rentable / sum(weight for _, weight in weighted)
        assert dearer <= most_dearer and sold_out <= most_sold_out
        assert job[name] == pytest.approx({"dearer_share": dearer, "sold_out_share": sold_out}, abs=1e-4)


def rentable_costs(file, config):
    measured = tomllib.loads(config.read_text())["workloads"]["job"]["measured"]
    speeds = {entry["gpu"]: entry["tokens_per_s"] for entry in measured}
    query = """SELECT observed_at::TIMESTAMPTZ, provider, gpu, min(usd_per_gpu_hour) FROM read_parquet(?)
               WHERE available IS NOT false GROUP BY ALL ORDER BY 1"""
    costs = {}
    with duckdb.connect() as connection:
        for at, provider, gpu, usd in connection.execute("SET TimeZone = 'UTC'").execute(query, [str(file)]).fetchall():
            if gpu in speeds:
                costs.setdefault(at, {})[provider_id(provider), gpu] = usd / speeds[gpu]
    return costs
