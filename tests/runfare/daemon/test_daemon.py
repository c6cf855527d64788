"""The real process."""

import signal
import threading

import pytest

from tests.support.alerts import WORKLOAD_TOML
from tests.support.daemon import DaemonProcess, OneGpuRunpod, wait_for
from tests.support.loopback import Reply
from tests.support.mail import free_port
from tests.support.providers import KEY

HOOK = "/hooks/hookSecret4Tests"


@pytest.fixture
def world(cli, serve):
    runpod, server = OneGpuRunpod(serve), serve({HOOK: "ok"})

    def configure(every, extra=""):
        cli.configure(f"""
            collect = ["runpod"]
            sources.runpod = {{ base_url = "{runpod.url}", api_key = "{KEY}", every = "{every}" }}
            notify.webhook.url = "{server.url}{HOOK}"
            {WORKLOAD_TOML}{extra}
        """)

    return runpod, server, configure


def posted(server):
    return [request.json for request in server.requests]


def test_two_daemons_on_one_folder_tell_each_change_once(cli, world):
    runpod, server, configure = world
    configure("0.5s")
    with DaemonProcess(cli.folder, "--listen", str(free_port())) as one, DaemonProcess(cli.folder, "-q") as other:
        wait_for(lambda: posted(server), "the first alert")
        runpod.usd_per_hour = 4.0
        wait_for(lambda: len(posted(server)) > 1, "the second alert")
        assert one.get("/healthz")[0] == 200 and "H100" in one.get("/")[1]
        one.wait_for_line("offer by", since=len(one.lines))
        assert (one.stop(signal.SIGTERM), other.stop(signal.SIGINT)) == (0, 0)
    assert [alert["kind"] for message in posted(server) for alert in message["alerts"]] == ["first", "cost"]
    assert one.lines[-1].endswith("stopped\n") and other.log == ""


def test_it_retries_reloads_and_survives_a_failed_cycle_without_another_collection(cli, world):
    runpod, server, configure = world
    replies = [Reply(f"{HOOK} {KEY}", 429, {"Retry-After": "0.1"})] * 3  # more than one cycle waits out
    server.routes[HOOK] = lambda request: replies.pop() if replies else "ok"
    configure("1h")
    with DaemonProcess(cli.folder, "--debug") as daemon:
        wait_for(lambda: len(posted(server)) == 4, lambda: f"the retry: {daemon.log}")
        collected = len(runpod.server.requests)
        configure("1h", "budget = 3")
        assert "budget_usd" in daemon.wait_for_line("the one before it is still in use")

        lock = cli.data_dir / "store.lock"
        lock.unlink(missing_ok=True)
        lock.mkdir()
        configure("1h", "budget_usd = 100")
        daemon.wait_for_line("the cycle failed")
        lock.rmdir()
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_line("over the $100.00 budget")
        assert daemon.stop() == 0
    assert len(runpod.server.requests) == collected
    assert KEY not in daemon.log and HOOK not in daemon.log


def test_it_stops_without_waiting_for_a_source_that_hangs(cli, world):
    runpod, _, configure = world
    released = threading.Event()
    runpod.outage["*"] = lambda request: released.wait() and "too late"
    configure("1h")
    with DaemonProcess(cli.folder) as daemon:
        wait_for(lambda: runpod.server.requests, "the request")
        assert daemon.stop() == 0
    released.set()
    assert "timed out" not in daemon.log and not (cli.data_dir / "prices.duckdb").exists()


def test_bad_input_exits_2(cli):
    assert "--listen" in cli("daemon", "--listen", "nowhere", code=2).stderr
