"""Peak memory and time of `runfare import`, as a whole process, on made-up histories of several lengths.

    python -m benchmarks.import_memory [--rows 500000 2000000] [--format csv|parquet|json] [--offers 5000]

Each snapshot lists every offer, and a share of the prices (--changed) differ from the snapshot before.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.speed import TIMER_PROGRAM

_FORMATS = {"csv": "FORMAT csv", "parquet": "FORMAT parquet", "json": "FORMAT json, ARRAY true"}


def write_history(path: Path, rows: int, offers: int, changed: float) -> None:
    history = f"""
        SELECT TIMESTAMP '2025-01-01' + to_minutes(10 * snapshot) AS observed_at, 'cloud-' || offer % 40 AS provider,
            'sku-' || offer AS sku, ['H100-SXM', 'A100-SXM-80GB', 'L40S', 'B200', 'L4'][1 + offer % 5] AS gpu,
            1 << offer % 4 AS gpu_count, ['on-demand', 'community', 'spot'][1 + offer % 3] AS tier,
            (200 + hash(offer, floor((snapshot + offer) * {changed})) % 600) / 100 AS usd_per_gpu_hour,
            offer % 10 > 0 AS available
        FROM (SELECT range // {offers} AS snapshot, range % {offers} AS offer FROM range({rows}))
    """
    duckdb.execute(f"COPY ({history}) TO '{path}' ({_FORMATS[path.suffix[1:]]})")


def measure(path: Path, data_dir: Path) -> tuple[float, float, int]:
    """Seconds, peak megabytes, and the spans stored."""
    runfare = [sys.executable, "-m", "runfare", "--offline", "--data-dir", str(data_dir)]
    timed = subprocess.check_output([sys.executable, "-c", TIMER_PROGRAM, *runfare, "import", str(path)], text=True)
    counted = subprocess.check_output([*runfare, "sql", "--json", "select count(*) as n from price_history"])
    seconds, megabytes = map(float, timed.split())
    return seconds, megabytes, json.loads(counted)[0]["n"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 2_000_000])
    parser.add_argument("--format", choices=_FORMATS, default="csv")
    parser.add_argument("--offers", type=int, default=5000, help="in one snapshot")
    parser.add_argument("--changed", type=float, default=1.0, help="the default, all of them, stores the most")
    parser.add_argument("--again", action="store_true", help="also import each file a second time")
    arguments = parser.parse_args()
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"history.{arguments.format}")
            write_history(path, rows, arguments.offers, arguments.changed)
            for _ in range(1 + arguments.again):
                seconds, megabytes, spans = measure(path, Path(folder, "data"))
                size = f"{rows:,} rows in {path.stat().st_size / 1e6:,.1f} MB"
                print(f"{size}: {seconds:.1f} s, peak {megabytes:,.0f} MB, {spans:,} spans", flush=True)


if __name__ == "__main__":
    main()
