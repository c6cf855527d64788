"""The real scheduler, with cycles that only note what they were asked."""

import threading
from datetime import timedelta

import pytest

from runfare.app import App, utc_now
from runfare.catalog.collection import Collection
from runfare.daemon.scheduler import Scheduler
from tests.support.daemon import wait_for


class NotingCycles:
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
    return NotingCycles()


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
    for timetable in started:
        timetable.stop()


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
    _, timetable = start(a="1h", b="1h", rude="0.01s")
    cycles.wait("a b rude")
    wait_for(lambda: not timetable.busy, "the cycle to end")
    timetable.catch_up()
    cycles.wait("a b")
    assert sum("rude" in names for names in cycles.asked) == 1


def test_an_edited_exchange_rate_reads_the_files_again(cli, start, cycles):
    app, timetable = start(quotes="1h")
    cycles.wait("quotes")
    cli.configure(config(quotes="1h") + "\nusd_rates.EUR = 1.2")
    app.settings = app.load_settings()
    timetable.follow_settings()
    cycles.wait("quotes", times=2)


def test_a_max_age_shorter_than_the_pause_is_warned_of(cli, cycles, caplog):
    app = App(cli.configure(config(quotes="1h").replace("every", 'max_age = "1m", every')), cli.data_dir, offline=True)
    Scheduler(app, cycles).follow_settings()
    assert "quotes: its prices will go stale between collections" in caplog.text


def test_an_edit_collects_only_new_and_changed_sources(cli, start, cycles):
    app, timetable = start(kept="1h", changed="1h", dropped="1h")
    cycles.wait("kept changed dropped")
    cli.configure(config(kept="1h", changed="2h", added="1h"))
    app.settings = app.load_settings()
    timetable.follow_settings()
    cycles.wait("changed added")
    ranked = cycles.asked.count("")
    timetable.follow_settings()
    cycles.wait("", times=ranked + 1)
