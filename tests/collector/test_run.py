import asyncio
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from runfare.catalog.collection import Listing, SourceState
from runfare.collector import run
from runfare.collector.source import SourceSettings
from tests.support.collecting import an_offer, collect_all


def listing_of(*offers):
    async def fetch(_):
        return Listing(list(offers))

    return fetch


def test_a_source_that_crashes_hangs_or_spins_costs_only_itself(made_up, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "GRACE_SECONDS", 0.3)
    stopped, brief, reported = threading.Event(), timedelta(seconds=0.1), []

    async def crashes(_):
        return [][0]

    async def spins(_):
        try:
            while True:
                pass
        finally:
            stopped.set()

    sources = [
        made_up("spins", spins, timeout=brief),
        made_up("hangs", lambda _: asyncio.Event().wait(), timeout=brief),
        made_up("crashes", crashes),
        made_up("unset", listing_of(an_offer()), problem="${CLOUD_KEY} is not set"),
        made_up("good", listing_of(an_offer())),
    ]
    collections = collect_all(tmp_path, *sources, on_collected=reported.append)
    errors = [each.error for each in collections]
    assert [each.outcome for each in collections] == ["failed"] * 4 + ["ok"]
    assert "timed out" in errors[0] and "timed out" in errors[1] and "IndexError" in errors[2]
    assert errors[3:] == ["${CLOUD_KEY} is not set", None]
    assert sorted(each.source for each in reported) == sorted(source.name for source in sources)
    assert stopped.wait(10)


def test_sources_run_at_the_same_time(made_up, tmp_path):
    together = threading.Barrier(3, timeout=10)

    async def fetch(_):
        together.wait()
        return Listing([an_offer()])

    assert {each.outcome for each in collect_all(tmp_path, *(made_up(name, fetch) for name in "abc"))} == {"ok"}


def test_offers_are_stamped_and_the_cheapest_in_stock_counts(made_up, tmp_path):
    twins = [an_offer(usd_per_hour=usd, available=free) for usd, free in ((1, False), (3, True), (2, True))]
    [collection] = collect_all(tmp_path, made_up("mine", listing_of(*twins)))
    assert collection.offers == [an_offer(source="mine", usd_per_hour=2, available=True)]


def test_provider_text_is_cleaned_and_bounded_and_absurd_prices_are_rejected(made_up, tmp_path):
    long = [an_offer("x" * 5000 + end, label="L4\0\ud800\x1b", url="javascript:alert(1)") for end in "ab"]
    [collection] = collect_all(tmp_path, made_up("mine", listing_of(*long, an_offer("dear", usd_per_hour=1e300))))
    assert [(len(offer.sku), offer.label, offer.url) for offer in collection.offers] == [(200, "L4", None)] * 2
    assert [rejection.row for rejection in collection.rejected] == ["dear"]


@pytest.mark.parametrize(
    ("skus", "route", "held", "outcome"),
    [
        (10, "api", (), "ok"),
        (9, "api", (), "held"),
        (9, "api", (9,), "held"),
        (9, "api", (9, 8), "ok"),
        (9, "api", (9, 2), "held"),
        (9, "api", (2, 9, 9), "ok"),
        (1, "page", (), "ok"),
    ],
)
def test_a_listing_under_half_its_size_is_held_until_three_agree(made_up, tmp_path, skus, route, held, outcome):
    state = SourceState(name="mine", skus_by_route={route: 20}, held_skus=held)
    source = made_up("mine", listing_of(*(an_offer(str(sku)) for sku in range(skus))))
    assert collect_all(tmp_path, source, states={"mine": state})[0].outcome == outcome


def test_a_price_file_is_read_offline_and_an_edit_counts_at_once(tmp_path):
    source = SourceSettings(name="quotes", kind="file", path=tmp_path / "quotes.csv")
    states = {"quotes": SourceState(name="quotes", skus_by_route={"file": 20})}
    assert "quotes.csv" in collect_all(tmp_path, source)[0].error

    source.path.write_text("provider,gpu,usd_per_hour\nacme,L4,0\n")
    assert "every row was rejected" in collect_all(tmp_path, source)[0].error

    source.path.write_text("provider,gpu,usd_per_hour\nacme,L4,0.5\n")
    [collection] = collect_all(tmp_path, source, states=states)
    assert (collection.outcome, [offer.source for offer in collection.offers]) == ("ok", ["quotes"])


def test_files_and_skipped_sources_load_no_web_library(tmp_path):
    (tmp_path / "q.csv").write_text("provider,gpu,usd_per_hour\nacme,L4,0.5\n")
    script = """
import pathlib, sys
from runfare.catalog.labels import GpuCatalog
from runfare.collector.run import SourceSettings, collect
sources = [SourceSettings(name="q", kind="file", path=pathlib.Path("q.csv")), SourceSettings(name="r", kind="runpod")]
done = collect(sources, gpus=GpuCatalog(), usd_rates={}, states={}, known=lambda _: [],
               data_dir=pathlib.Path(), offline=True, secrets=())
print(*(each.outcome for each in done), *{"httpx", "bs4", "lxml", "asyncio"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "ok skipped\n"
