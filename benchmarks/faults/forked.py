"""The command line in a process forked from one that has already imported it, which saves a second of CPU each time."""

import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("runfare.cli.main", "runfare.cli.refresh", "runfare.cli.daemon", "runfare.cli.status"),
        *("runfare.daemon.service", "runfare.config.load", "runfare.collector.routes"),
        *("runfare.collector.sources.runpod", "runfare.notify.channels.http"),
        *("filelock", "aiosmtplib", "httpcore", "anyio", "h11", "charset_normalizer", "__main__"),
    ]
)


class Forked:
    """As much of Popen as the fault run uses."""

    def __init__(self, arguments, env, log):
        self._log = log
        log.write_bytes(b"")
        self._process = _CONTEXT.Process(target=_run, args=(arguments, dict(env), log))
        self._process.start()
        self.kill, self.returncode = self._process.kill, None

    def communicate(self, timeout):
        self._process.join(timeout)
        self.returncode = self._process.exitcode
        self.kill()
        return self._log.read_text(errors="replace"), None


def _run(arguments, env, log):
    from runfare.__main__ import main

    os.environ.update(env)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["runfare", *arguments]
    main()
