"""How `store.duckdb.xz` and `views.json.xz` were written. It runs on commit 12a7440 only; never write them again.

python -m tests.release.write_store /tmp/example
"""

import json
import lzma
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from runfare.cli.main import cli
from runfare.cli.options import Invocation
from tests.release.example import CONFIG, HEADER, HERE, MODEL_WORKLOAD, quotes, run
from tests.release.surface import view_columns, view_rows
from tests.support.loopback import Loopback, Reply

START = datetime(2026, 1, 5, 8, tzinfo=UTC)
CYCLES = {0: quotes(3.0), 12: quotes(3.0, "no"), 24: quotes(2.0, "no"), 36: quotes()}  # by hour


class Clock(datetime):
    moment = START

    @classmethod
    def now(cls, tz=None):
        return cls.moment


def write(folder):
    folder.mkdir()
    os.chdir(folder)
    server = Loopback({"/working": "ok", "/failing": Reply("busy", 503)})
    os.environ.update(HOOKS=server.url, RUNFARE_OFFLINE="1")
    Path("runfare.toml").write_text(CONFIG + MODEL_WORKLOAD)
    Path("broker.csv").write_text(f"{HEADER}dearco,H100-SXM,8,4.5,us-west,yes\n")
    with patch("runfare.app.datetime", Clock), patch("runfare.collector.job.datetime", Clock):
        for hour, prices in CYCLES.items():
            Clock.moment = START + timedelta(hours=hour)
            Path("quotes.csv").write_text(prices)
            run("refresh")
            Path("broker.csv").unlink(missing_ok=True)
        Clock.moment += timedelta(minutes=1)
        CliRunner().invoke(cli, ["--data-dir", "data", "digest", "--send"], obj=Invocation())  # one channel fails
    server.close()
    (HERE / "store.duckdb.xz").write_bytes(lzma.compress(Path("data/store.duckdb").read_bytes()))
    views = {view: view_rows(view, columns) for view, columns in view_columns().items() if view != "gpus"}
    (HERE / "views.json.xz").write_bytes(lzma.compress(json.dumps(views).encode()))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
