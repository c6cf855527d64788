"""One APScheduler job for each source, and one for digests and retries. Each sets its own next time."""

import logging
import random
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from runfare.app import App, utc_now
from runfare.catalog.collection import Collection
from runfare.collector.source import SourceSettings
from runfare.config.settings import DigestSchedule
from runfare.daemon.workers import Cycles
from runfare.notify.queue import next_digest_time
from runfare.storage.outbox import ChannelState, outbox_state
from runfare.storage.store import open_snapshot
from runfare.util.errors import RunfareError

JITTER = 0.1  # of the pause, added at random so that many installations do not knock at once
LONGEST_BACKOFF = timedelta(hours=1)
LONGEST_RETRY_AFTER = timedelta(days=1)
AFTER_FAILED_CYCLE = timedelta(minutes=10)
CHORES_AT_LEAST_EVERY = timedelta(hours=1)


def source_pause(source: SourceSettings, failures: int, retry_after: timedelta | None, chance: float) -> timedelta:
    """The first retry comes at the usual time, and each later one twice as late. `chance` is random, from 0 to 1.

    Backing off stops at a third of max_age, so that an outage shorter than max_age is seldom taken for a longer one.
    """
    longest = max(source.every, min(LONGEST_BACKOFF, source.max_age / 3))
    pause = min(source.every * _doubling(failures), longest)
    return max(pause, min(retry_after or timedelta(0), LONGEST_RETRY_AFTER)) * (1 + JITTER * chance)


def pause_after_failed_cycle(usual: timedelta, failures: int) -> timedelta:
    """Nothing was stored, so even a source that is asked once a day is asked again within the hour."""
    return min(usual, AFTER_FAILED_CYCLE * _doubling(failures), LONGEST_BACKOFF)


def next_chore(schedule: DigestSchedule | None, outbox: Iterable[ChannelState], last_cycle: datetime) -> datetime:
    """The next digest or retry. What was due before the last cycle began and still waits cannot be sent from here."""
    times = [state.next_attempt for state in outbox if state.next_attempt and state.next_attempt > last_cycle]
    if schedule:
        times.append(next_digest_time(schedule, last_cycle))
    return min([last_cycle + CHORES_AT_LEAST_EVERY, *times])


def _doubling(failures: int) -> int:
    return 1 << min(max(failures - 1, 0), 12)


log = logging.getLogger(__name__)

_CHORES = "chores"
_MOST_THREADS = 256  # started only as needed; a slow source must never leave another without one


@dataclass
class _Slot:
    source: SourceSettings
    due: datetime
    behind: bool = True  # its stored prices may be old through no fault of its own
    running: bool = False
    failures: int = 0
    unwelcome_until: datetime | None = None  # as the provider asked


class Scheduler:
    """Sources that are behind are collected together, before anything else is decided.

    Otherwise the first to answer after a start, a sleep or a full disk would win against the others' stale prices.
    """

    def __init__(self, app: App, cycles: Cycles) -> None:
        self._app, self._cycles = app, cycles
        self._slots: dict[str, _Slot] = {}
        self._state = threading.RLock()  # guards the slots and jobs; never held for long
        self._catching_up = threading.Lock()
        self._active = 0
        self._usd_rates = app.settings.usd_rates  # a file's prices are converted as it is read
        self._edited = False  # and no cycle has begun since
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_MOST_THREADS)},
            # By default a run that is a second late is dropped, as is one that comes due while the last is ending.
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 2},
        )

    @property
    def busy(self) -> bool:
        return self._active > 0

    def start(self) -> None:
        self.follow_settings()
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)

    def follow_settings(self) -> None:
        """Collect new and edited sources now, and rank again."""
        settings, now = self._app.settings, utc_now()
        sources = settings.sources
        with self._state:
            repriced, self._usd_rates = settings.usd_rates != self._usd_rates, settings.usd_rates
            for name in self._slots.keys() - sources.keys():
                del self._slots[name]
                with suppress(JobLookupError):
                    self._scheduler.remove_job(f"source {name}")
            for name, source in sources.items():
                if name not in self._slots or self._slots[name].source != source or (repriced and source.path):
                    _warn_if_stale_between_collections(source)
                    self._slots[name] = _Slot(source, now)
                    self._plan_source(self._slots[name], now)
            self._edited = True
            self._plan_chores(now)

    def catch_up(self) -> None:
        with self._state:
            for slot in self._slots.values():
                slot.behind = True
                self._plan_source(slot, max(utc_now(), slot.unwelcome_until or utc_now()))

    def _take_turn(self, name: str | None) -> None:
        """A source's job or, with no name, the chores."""
        with self._catching_up:
            slots = self._claim(name)
            if slots and any(slot.behind for slot in slots):
                self._run(slots)
                return
        if slots is not None:
            self._run(slots)

    def _claim(self, name: str | None) -> list[_Slot] | None:
        """None when another job has just collected this source."""
        now = utc_now()
        with self._state:
            own = None if name is None else self._slots.get(name)
            if name is not None and (own is None or own.running or now < own.due):
                return None
            slots = [
                slot
                for slot in self._slots.values()
                if slot is own or (slot.behind and not slot.running and now >= (slot.unwelcome_until or now))
            ]
            for slot in slots:
                slot.running = True
            self._active += 1
            self._edited = False
            return slots

    def _run(self, slots: Sequence[_Slot]) -> None:
        began = utc_now()
        stored, collections = self._cycles.run([slot.source.name for slot in slots])
        outbox = self._outbox() if stored else []
        with self._state:
            self._active -= 1
            for slot in slots:
                self._finish(slot, collections.get(slot.source.name), stored)
            due = next_chore(self._app.settings.digest_schedule, outbox, began)
            if not stored and not slots:
                due = min(due, utc_now() + AFTER_FAILED_CYCLE)
            self._plan_chores(began if self._edited else due)

    def _finish(self, slot: _Slot, collection: Collection | None, stored: bool) -> None:
        now = utc_now()
        succeeded = stored and collection is not None and collection.outcome in ("ok", "skipped")
        slot.running, slot.behind, slot.failures = False, not stored, 0 if succeeded else slot.failures + 1
        retry_after = collection.retry_after if collection else None
        pause = source_pause(slot.source, slot.failures, retry_after, random.random())
        slot.unwelcome_until = now + pause if retry_after else None
        if not stored and not retry_after:
            pause = pause_after_failed_cycle(pause, slot.failures)
        if self._slots.get(slot.source.name) is slot:
            self._plan_source(slot, now + pause)

    def _outbox(self) -> Iterable[ChannelState]:
        if not self._app.settings.channels:
            return []
        try:
            with open_snapshot(self._app.data_dir) as db:
                return outbox_state(db) if db else []
        except RunfareError as error:
            log.warning("%s", error)
            return []

    def _plan_source(self, slot: _Slot, due: datetime) -> None:
        slot.due = due
        self._plan(f"source {slot.source.name}", partial(self._take_turn, slot.source.name), due)

    def _plan_chores(self, due: datetime) -> None:
        self._plan(_CHORES, partial(self._take_turn, None), due)

    def _plan(self, job_id: str, work: Callable[[], None], due: datetime) -> None:
        """The interval only takes over should a job end without planning its next run."""
        self._scheduler.add_job(
            work,
            "interval",
            seconds=LONGEST_BACKOFF.total_seconds(),
            next_run_time=due,
            id=job_id,
            name=job_id,
            replace_existing=True,
        )


def _warn_if_stale_between_collections(source: SourceSettings) -> None:
    if source.max_age <= source.every * (1 + JITTER):
        log.warning("%s: its prices will go stale between collections; set max_age well above `every`", source.name)
