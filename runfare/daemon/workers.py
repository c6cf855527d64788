"""Running refresh cycles in threads. A failure never ends the daemon, and stopping waits only for a write."""

import ctypes
import gc
import logging
import platform
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from runfare.app import App
from runfare.catalog.collection import Collection
from runfare.report.alerts import alert_title
from runfare.services.refresh import run_cycle
from runfare.util.errors import describe_error
from runfare.util.formatting import counted
from runfare.util.text import redact

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8  # an option of glibc's mallopt


def limit_heaps() -> None:
    """glibc gives each thread a heap, and cycles run in many threads, so memory would creep up for days."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


class _Stopping(Exception):
    pass


class CycleRunner:
    def __init__(self, app: App) -> None:
        self._app = app
        self._writing = threading.Lock()
        self._stopping = False
        self.failure: str | None = None  # of the last cycle

    def run(self, names: Sequence[str]) -> tuple[bool, dict[str, Collection]]:
        """Whether the cycle was stored, and its collections even if it was not."""
        collections: dict[str, Collection] = {}

        def collected(collection: Collection) -> None:
            collections[collection.source] = collection
            _log_collection(collection)

        def lock_for_writing() -> None:
            stack.enter_context(self._writing)
            if self._stopping:
                raise _Stopping

        with ExitStack() as stack:
            # Closed connections hold native memory in reference cycles, which Python alone would let pile up.
            stack.callback(gc.collect)
            try:
                result = run_cycle(self._app, names, on_collected=collected, before_store=lock_for_writing)
            except _Stopping:
                return False, collections
            except Exception as error:
                self._failed(error)
                return False, collections
            if self.failure:
                log.warning("cycles work again")
            self.failure = None
            for alert in result.alerts:
                log.info("alert: %s", alert_title(alert))
            for problem in result.problems:
                log.warning("%s", problem)
        return True, collections

    def stop(self, wait_seconds: float) -> bool:
        """No cycle starts writing after this. Returns whether the one that was has finished."""
        self._stopping = True
        finished = self._writing.acquire(timeout=wait_seconds)
        if finished:
            self._writing.release()
        return finished

    def _failed(self, error: Exception) -> None:
        message = describe_error(error)
        self.failure = redact(f"the last cycle failed: {message}", self._app.settings.secrets)
        log.error("the cycle failed and will be tried again: %s", message, exc_info=log.isEnabledFor(logging.DEBUG))


def _log_collection(collection: Collection) -> None:
    if collection.outcome == "ok":
        rejected = f", {len(collection.rejected)} rejected" if collection.rejected else ""
        counts = counted(len(collection.offers), "offer") + rejected
        log.info("%s: %s by %s in %.1f s", collection.source, counts, collection.route, collection.seconds)
    if collection.outcome == "skipped":
        log.info("%s: skipped, because runfare is offline", collection.source)
    elif collection.error:
        log.warning("%s: %s", collection.source, collection.error)
