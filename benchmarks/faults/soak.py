"""Many daemon cycles back to back, with a price move and its three messages every 25."""

import re
import time
from pathlib import Path
from statistics import median

_CYCLES_BETWEEN_MOVES = 25
_ALLOWED_GROWTH = {"MB resident": 20, "open files": 3, "threads": 3}


def run(rig, options):
    rig.configure(every="0.01s", quotes_every="0.2s")
    daemon, samples, began = rig.daemon(), [], time.monotonic()
    while (cycles := sum(" by " in line and " offer" in line for line in daemon.lines)) <= options.cycles + 2:
        assert daemon.process.poll() is None and "ERROR" not in daemon.log, daemon.log[-3000:]
        if samples and cycles // _CYCLES_BETWEEN_MOVES > samples[-1][0] // _CYCLES_BETWEEN_MOVES:
            rig.move_price()
            rig.health(daemon)
        samples.append((cycles, _usage(daemon.process.pid)))
        time.sleep(0.2)
    assert daemon.stop() == 0
    megabytes = (rig.data_dir / "store.duckdb").stat().st_size / 1e6
    alerts = len(rig.webhook_alerts)
    yield f"{cycles} cycles in {time.monotonic() - began:.0f} s, {alerts} alerts; store: {megabytes:.1f} MB"
    for name, allowed in _ALLOWED_GROWTH.items():
        tenths = [
            median(usage[name] for cycle, usage in samples if cycle * 10 // options.cycles == tenth)
            for tenth in range(10)
        ]
        yield f"{name}, the median of each tenth: {' '.join(f'{value:.0f}' for value in tenths)}"
        assert max(tenths[1:]) - tenths[1] <= allowed, f"{name} grew"


def _usage(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        "MB resident": int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6,
        "open files": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }
