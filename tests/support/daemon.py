"""The real daemon as a process, and a RunPod on loopback whose one price can be moved."""

import re
import signal
import subprocess
import threading
import time
from http.client import HTTPConnection

from tests.support.cli import COMMAND
from tests.support.providers import H100, PodGpu, RunPod


def wait_for(condition, what, seconds=60):
    """The first true value of `condition`. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value


class OneGpuRunpod(RunPod):
    def __init__(self, serve, usd_per_hour=5.0):
        super().__init__(serve)
        one = {"secure": 1, "community": 0}
        self.gpus = {H100: PodGpu("H100 SXM", 80, {"secure": usd_per_hour, "community": 0.5}, one, one)}

    @property
    def usd_per_hour(self):
        return self.gpus[H100].price["secure"]

    @usd_per_hour.setter
    def usd_per_hour(self, usd):
        self.gpus[H100].price["secure"] = usd


class DaemonProcess:
    def __init__(self, folder, *arguments, env=None):
        self.lines = []
        self.process = subprocess.Popen(
            [*COMMAND, "daemon", *arguments],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    @property
    def log(self):
        return "".join(self.lines)

    def wait_for_line(self, text, *, since=0, seconds=60):
        """The first line with this text, from line number `since` on."""
        return wait_for(
            lambda: next((line for line in self.lines[since:] if text in line), None),
            lambda: f"{text!r} in:\n{''.join(self.lines[-30:])}",
            seconds,
        )

    def get(self, path):
        """The status and body of a request to the daemon's own port."""
        port = re.search(r":(\d+)/", self.wait_for_line("serving"))[1]
        return http_get(int(port), path)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        code = self.process.wait(60)
        self._reader.join()
        return code

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.append(line)


def http_get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()
