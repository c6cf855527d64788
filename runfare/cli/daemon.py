"""`runfare daemon`."""

import logging
import os
import signal
import time

import click

from runfare.app import App
from runfare.cli import terminal
from runfare.cli.options import Invocation, pass_app


@click.command("daemon")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve the digest and /healthz. The host defaults to 127.0.0.1.")
@click.option("--quiet", "-q", is_flag=True, help="Log only problems.")
@pass_app
def command(app: App, listen: str | None, quiet: bool) -> None:
    """Keep collecting, each source on its own schedule.

    Every collection is followed by the cycle of `refresh`. An edited config
    is picked up within a second or two, or on SIGHUP. SIGTERM stops it.

    \b
    Examples:
      runfare daemon
      runfare daemon --listen 8080 --config /etc/runfare/runfare.toml
    """
    from runfare.config.load import listen_address
    from runfare.config.section import at
    from runfare.daemon.service import Daemon

    with at("--listen"):
        address = None if listen is None else listen_address(listen)
    debug = click.get_current_context().ensure_object(Invocation).debug
    _start_logging(logging.DEBUG if debug else logging.WARNING if quiet else logging.INFO)
    daemon = Daemon(app, address)
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), daemon.signal)
    if not daemon.run():
        os._exit(0)  # Python would wait for collector threads whose results are no longer needed


class _SafeFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def format(self, record: logging.LogRecord) -> str:
        return terminal.safe(super().format(record))


def _start_logging(level: int) -> None:
    """Libraries log only their errors: httpx, for one, names every address that it requests."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("runfare").setLevel(level)
    logging.raiseExceptions = False  # a log on a full disk must not print raw tracebacks
