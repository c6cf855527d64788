"""The pauses between runs, and the real scheduler with cycles that only record their sources."""

import threading
from datetime import time, timedelta

import pytest
from msgspec.structs import replace

from runfare.app import App, utc_now
from runfare.catalog.collection import Collection
from runfare.collector.source import SourceSettings
from runfare.config.settings import DigestSchedule
from runfare.daemon.scheduler import Scheduler, next_delivery_check, pause_after_failed_cycle, source_pause
from runfare.storage.outbox import ChannelState
from tests.support.daemon import wait_for
from tests.support.store import hour

SOURCE = SourceSettings(name="a", kind="file", every=timedelta(minutes=10), max_age=timedelta(hours=6))
MINUTE = timedelta(minutes=1)


class RecordingCycles:
    def __init__(self):
        self.asked = []
        self.stored = True
        self.retry_after = {}
        self.hang = {}

    def run(self, names):
        self.asked.append(" ".join(names))
        if event := self.hang.get(self.asked[-1]):
            event.wait()
        collect = {"at": utc_now(), "outcome": "ok"}
        return self.stored, {n: Collection(source=n, retry_after=self.retry_after.get(n), **collect) for n in names}

    def wait(self, names, times=1):
        wait_for(lambda: self.asked.count(names) >= times, lambda: f"{names!r} in {self.asked}")


def config(**every):
    tables = [f'sources.{name} = {{ path = "x.csv", every = "{pause}" }}' for name, pause in every.items()]
    return "\n".join([f"collect = {list(every)}", *tables])


@pytest.fixture
def cycles():
    return RecordingCycles()


@pytest.fixture
def start(cli, cycles):
    started = []

    def start(**every):
        app = App(cli.configure(config(**every)), cli.data_dir, offline=True)
        started.append(Scheduler(app, cycles))
        started[-1].start()
        return app, started[-1]

    yield start
    for event in cycles.hang.values():
        event.set()
    for scheduler in started:
        scheduler.stop()


def test_all_are_collected_first_and_then_each_on_its_own_schedule(start, cycles):
    start(fast="0.01s", hourly="1h")
    cycles.wait("fast", times=3)
    assert cycles.asked[0] == "fast hourly" and set(cycles.asked[1:]) <= {"fast", ""}


def test_a_source_that_hangs_delays_no_other(start, cycles):
    cycles.hang["slow"] = threading.Event()
    start(fast="0.01s", slow="0.01s")
    cycles.wait("slow")
    cycles.wait("fast", times=cycles.asked.count("fast") + 3)
    assert cycles.asked.count("slow") == 1


def test_sources_whose_cycle_failed_are_collected_together_again(start, cycles):
    cycles.stored = False
    start(fast="0.01s", hourly="1h")
    cycles.wait("fast hourly", times=2)
    cycles.stored = True
    cycles.wait("fast")


def test_after_a_sleep_all_are_collected_except_one_that_asked_to_be_left_alone(start, cycles):
    cycles.retry_after["rude"] = timedelta(hours=1)
    _, scheduler = start(a="1h", b="1h", rude="0.01s")
    cycles.wait("a b rude")
    wait_for(lambda: not scheduler.busy, "the cycle to end")
    scheduler.catch_up()
    cycles.wait("a b")
    assert sum("rude" in names for names in cycles.asked) == 1


def test_an_edited_exchange_rate_reads_the_files_again(cli, start, cycles):
    app, scheduler = start(quotes="1h")
    cycles.wait("quotes")
    cli.configure(config(quotes="1h") + "\nusd_rates.EUR = 1.2")
    app.settings = app.load_settings()
    scheduler.apply_settings()
    cycles.wait("quotes", times=2)


def test_a_max_age_shorter_than_the_pause_is_warned_of(cli, cycles, caplog):
    app = App(cli.configure(config(quotes="1h").replace("every", 'max_age = "1m", every')), cli.data_dir, offline=True)
    Scheduler(app, cycles).apply_settings()
    assert "quotes: its prices will go stale between collections" in caplog.text


def test_an_edit_collects_only_new_and_changed_sources(cli, start, cycles):
    app, scheduler = start(kept="1h", changed="1h", dropped="1h")
    cycles.wait("kept changed dropped")
    cli.configure(config(kept="1h", changed="2h", added="1h"))
    app.settings = app.load_settings()
    scheduler.apply_settings()
    cycles.wait("changed added")
    ranked = cycles.asked.count("")
    scheduler.apply_settings()
    cycles.wait("", times=ranked + 1)


def test_a_failing_source_is_asked_less_and_less_often_up_to_an_hour():
    pauses = [source_pause(SOURCE, failures, None, 0) / MINUTE for failures in (0, 1, 2, 3, 4, 10_000)]
    assert pauses == [10, 10, 20, 40, 60, 60]


def test_backing_off_stays_well_inside_max_age_but_never_asks_more_often_than_every():
    assert source_pause(replace(SOURCE, max_age=60 * MINUTE), 9, None, 0) == 20 * MINUTE
    assert source_pause(replace(SOURCE, every=600 * MINUTE), 9, None, 0) == 600 * MINUTE


def test_jitter_only_lengthens():
    assert source_pause(SOURCE, 0, None, 1) == 11 * MINUTE


def test_retry_after_is_honoured_up_to_a_day():
    assert source_pause(SOURCE, 1, 90 * MINUTE, 0) == 90 * MINUTE
    assert source_pause(SOURCE, 1, timedelta(days=400), 0) == timedelta(days=1)


def test_after_a_failed_cycle_even_a_daily_source_is_asked_again_soon():
    assert [pause_after_failed_cycle(timedelta(days=1), failures) / MINUTE for failures in (1, 2, 9)] == [10, 20, 60]


def test_the_next_delivery_check_is_the_earliest_digest_or_retry():
    daily = DigestSchedule(weekdays=tuple(range(7)), at=time(8, 30))
    retry, stuck = (ChannelState("slack", 1, hour(0), hour(at), "down") for at in (8.25, 1))
    assert next_delivery_check(daily, [], hour(8)) == hour(8.5)
    assert next_delivery_check(daily, [retry, stuck], hour(8)) == hour(8.25)
    assert next_delivery_check(None, [stuck], hour(8)) == hour(9)
