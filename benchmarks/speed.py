"""Times whole runfare processes, interleaved with gpuhunt, and prints the table of docs/architecture.md.

python -m benchmarks.speed [ROUNDS [MARKET]...]

The markets are scattered, marketplace, tenfold and history; all of them by default. The first market always runs.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import speed_inputs
from benchmarks.big_store import build_history, made_up_offers
from runfare.catalog.offer import Offer

OFFERS, WORKLOADS, HISTORY_ROWS = 50_000, 20, 10_000_000
PEER_ENVIRONMENT = Path(__file__).parents[1] / ".venv" / "peer"
# Only this way of calling gpuhunt stays offline; its query() and load() download catalogs.
PEER_PROGRAM = """
from gpuhunt import Catalog
found = Catalog(balance_resources=False, auto_reload=False).query(provider="runpod", min_gpu_memory=24, spot=False)
assert found
"""
# A child's peak memory starts from its parent's, so a small process does the starting and the measuring.
TIMER_PROGRAM = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
_LAST_YEAR = (datetime.now(UTC) - timedelta(days=365)).date()
QUERIES = {
    "current prices": "select gpu, min(usd_per_gpu_hour) from current_prices where available group by gpu",
    "prices at a time": f"select gpu, min(usd_per_gpu_hour) from prices_at('{_LAST_YEAR}') group by gpu",
    "a year's daily minimum": "select day, min(min_usd_per_gpu_hour) from daily_prices "
    f"where gpu = 'H100-SXM' and day >= '{_LAST_YEAR}' group by day order by day",
    "all 50,000 current prices, printed": "from current_prices",
}
MARKETS: dict[str, Callable[[], list[Offer]]] = {
    "scattered": lambda: speed_inputs.scattered_offers(OFFERS),
    "marketplace": lambda: speed_inputs.with_host_facts(made_up_offers(OFFERS)),
    "tenfold": lambda: made_up_offers(10 * OFFERS),
    "history": lambda: made_up_offers(OFFERS),
}


class Row(NamedTuple):
    name: str
    command: Callable[[], list[str]]
    against: str | None = None


class Site:
    """A folder with a config, a price file and a store that has had one refresh."""

    def __init__(self, folder: Path, offers: list[Offer]) -> None:
        self.folder, self.offers = folder, offers
        self._rng = random.Random(1)
        folder.mkdir()
        speed_inputs.write_config(folder, WORKLOADS)
        speed_inputs.write_price_file(folder, self.offers)
        self.output("refresh", "--quiet")

    def command(self, *arguments: str) -> list[str]:
        places = ["--config", str(self.folder / "runfare.toml"), "--data-dir", str(self.folder / "data")]
        return [str(Path(sys.executable).with_name("runfare")), "--offline", *places, *arguments]

    def output(self, *arguments: str) -> str:
        return subprocess.run(self.command(*arguments), check=True, capture_output=True, text=True).stdout

    def recommend(self) -> list[str]:
        return self.command("recommend", "job-0")

    def changed_refresh(self) -> list[str]:
        self.offers = speed_inputs.with_some_prices_changed(self.offers, self._rng)
        speed_inputs.write_price_file(self.folder, self.offers)
        return self.command("refresh")

    def history_rows(self) -> int:
        return int(json.loads(self.output("sql", "--json", "select count(*) as n from price_history"))[0]["n"])


class Timings:
    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._megabytes: dict[str, float] = defaultdict(float)

    def take(self, name: str, command: Sequence[str]) -> None:
        done = subprocess.run(
            [sys.executable, "-c", TIMER_PROGRAM, *command], check=True, capture_output=True, text=True
        )
        seconds, megabytes = map(float, done.stdout.split())
        self._seconds[name].append(seconds)
        self._megabytes[name] = max(self._megabytes[name], megabytes)

    def row(self, name: str, against: str | None = None) -> str:
        seconds, megabytes = statistics.median(self._seconds[name]), self._megabytes[name]
        cells = [name, f"{seconds:.2f} s", f"{megabytes:.0f} MB", ""]
        if against:
            ratio = seconds / statistics.median(self._seconds[against])
            cells[3] = f"{ratio:.2f}× {against}"
        return f"| {' | '.join(cells)} |"


def peer_command(folder: Path) -> list[str]:
    python = PEER_ENVIRONMENT / "bin" / "python"
    if not python.exists():
        venv.create(PEER_ENVIRONMENT, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "gpuhunt==0.1.34"], check=True, capture_output=True)
    speed_inputs.write_peer_catalog(folder, made_up_offers(OFFERS))
    os.environ["GPUHUNT_CATALOG_DIR"] = str(folder)
    return [str(python), "-c", PEER_PROGRAM]


def measure(folder: Path, rounds: int, markets: Sequence[str]) -> list[str]:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled, as the peer is
    peer, first = peer_command(folder), Site(folder / "first", made_up_offers(OFFERS))
    rows = [
        Row("gpuhunt", lambda: peer),
        Row("recommend", first.recommend, "gpuhunt"),
        Row("refresh", first.changed_refresh, "gpuhunt"),
    ]
    for market in markets:
        rows += _rows_of(market, Site(folder / market, MARKETS[market]()))
    timings = Timings()
    for _ in range(rounds):
        for row in rows:
            timings.take(row.name, row.command())
    rows_before = first.history_rows()
    first.output("refresh")
    return [
        "| Work | Time | Peak memory | Ratio |\n|---|---|---|---|",
        *(timings.row(row.name, row.against) for row in rows),
        f"\nA refresh in which no price changed added {first.history_rows() - rows_before} history rows.",
    ]


def _rows_of(market: str, site: Site) -> list[Row]:
    if market != "history":
        return [
            Row(f"{name}, {market}", command, name if market == "tenfold" else "gpuhunt")
            for name, command in (("recommend", site.recommend), ("refresh", site.changed_refresh))
        ]
    build_history(site.folder / "data", HISTORY_ROWS)
    return [
        Row("refresh, 10 million history rows", site.changed_refresh, "refresh"),
        Row("sql, select 1", partial(site.command, "sql", "select 1")),
        *(Row(f"sql, {name}", partial(site.command, "sql", text), "sql, select 1") for name, text in QUERIES.items()),
    ]


if __name__ == "__main__":
    if unknown := set(sys.argv[2:]) - set(MARKETS):
        sys.exit(f"no such market: {', '.join(sorted(unknown))}; there are {', '.join(MARKETS)}")
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 7, sys.argv[2:] or list(MARKETS))))
