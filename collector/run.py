"""Collecting many sources at once, each on a thread of its own, so that none can hold up another."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from urllib.parse import urlsplit

from runfare.catalog.collection import Collection, SourceState
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.files.prices import read_price_file
from runfare.collector.registry import BUILT_IN
from runfare.collector.source import SourceSettings
from runfare.collector.task import SourceTask
from runfare.collector.validation import require_offers
from runfare.util.errors import in_words
from runfare.util.hosts import is_loopback


def collect_file(usd_rates: Mapping[str, float], job: SourceTask) -> Collection:
    """A file that shrinks is never held back: whoever deleted the rows expects that to count at once."""
    settings = job.settings
    if settings.path is None:
        return job.ended("failed", "a file source needs a path")
    listing = read_price_file(settings.path, source=settings.name, gpus=job.gpus, usd_rates=usd_rates)
    require_offers(listing)
    too_old = None
    if listing.observed_at and job.at - listing.observed_at > settings.max_age:
        too_old = f"its prices, of {listing.observed_at:%Y-%m-%d}, are stale; raise max_age if they still hold"
    return job.ended("ok", too_old, route="file", listing=listing)


GRACE_SECONDS = 1.0  # past its timeout, for a source to report that timeout itself

Reader = Callable[[SourceTask], Collection]


def collect(
    sources: Sequence[SourceSettings],
    *,
    gpus: GpuCatalog,
    usd_rates: Mapping[str, float],
    states: Mapping[str, SourceState],
    known: Callable[[str], Sequence[Offer]],
    data_dir: Path,
    offline: bool,
    secrets: Iterable[str],
    on_collected: Callable[[Collection], None] | None = None,
) -> list[Collection]:
    """One collection for each source, in their order. No source's failure is raised.

    `on_collected` is called on this thread as each ends. `known` is called on other threads, one at a time.
    """
    hidden = frozenset(secrets).union(source.api_key for source in sources if source.api_key)
    one_at_a_time = threading.Lock()

    def known_to(name: str) -> Sequence[Offer]:
        with one_at_a_time:
            return known(name)

    readers = [_reader(settings, usd_rates, offline) for settings in sources]
    jobs = [
        SourceTask(
            settings=settings,
            state=states.get(settings.name) or SourceState(name=settings.name),
            known=partial(known_to, settings.name),
            gpus=gpus,
            data_dir=data_dir,
            offline=offline,
            secrets=hidden,
        )
        for settings in sources
    ]
    done = {}
    for collection in _as_they_end(jobs, readers):
        done[collection.source] = collection
        if on_collected:
            on_collected(collection)
    return [done[source.name] for source in sources]


def _reader(settings: SourceSettings, usd_rates: Mapping[str, float], offline: bool) -> Reader:
    """Imports what the source needs, and only that, here: threads that import one package at once can deadlock."""
    if settings.problem:
        return lambda job: job.ended("failed", settings.problem)
    if settings.kind == "file":
        return partial(collect_file, usd_rates)
    if offline and not _names_loopback(settings):
        return SourceTask.skipped
    try:
        from runfare.collector.routes import collect_provider

        return partial(collect_provider, BUILT_IN[settings.kind].load())
    except Exception as error:
        problem = in_words(error)
        return lambda job: job.ended("failed", problem)


def _names_loopback(settings: SourceSettings) -> bool:
    for value in (settings.base_url, *settings.options.values()):
        with suppress(ValueError):
            if isinstance(value, str) and is_loopback(urlsplit(value).hostname or ""):
                return True
    return False


def _as_they_end(jobs: Sequence[SourceTask], readers: Sequence[Reader]) -> Iterator[Collection]:
    ended: SimpleQueue[Collection] = SimpleQueue()
    running = {}
    for job, reader in zip(jobs, readers, strict=True):
        thread = threading.Thread(target=_work, args=(job, reader, ended), name="runfare-source", daemon=True)
        running[job.settings.name] = (job, thread)
        thread.start()
    while running:
        job, thread = min(running.values(), key=lambda each: each[0].seconds_left())
        try:
            collection = ended.get(timeout=min(max(job.seconds_left() + GRACE_SECONDS, 0), threading.TIMEOUT_MAX))
        except Empty:
            _interrupt(thread)
            seconds = job.settings.timeout.total_seconds()
            collection = job.ended("failed", f"timed out: still being read after {seconds:g} s")
        if running.pop(collection.source, None):
            yield collection


def _work(job: SourceTask, reader: Reader, ended: SimpleQueue[Collection]) -> None:
    with suppress(SystemExit):
        try:
            ended.put(reader(job))
        except Exception as error:
            ended.put(job.ended("failed", in_words(error)))


def _interrupt(thread: threading.Thread) -> None:
    """A parser that spins never reaches its deadline's check, and would burn a core for the daemon's lifetime."""
    import ctypes

    if thread.ident and thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit))
