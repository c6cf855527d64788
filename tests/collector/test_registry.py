"""What must hold of every built-in source."""

import re

import pytest

from runfare.catalog.labels import GpuCatalog
from runfare.collector.registry import BUILT_IN
from runfare.collector.source import SourceError, SourceSettings
from runfare.collector.validation import require_offers
from tests.support.collecting import collect_all
from tests.support.expected import assert_has_expected_rows, assert_reproduces, assert_survives_fuzzing, parse
from tests.support.paths import ROOT, shared
from tests.support.recorded_market import recorded_routes

FIXTURES = ROOT / "tests/collector/fixtures"
# RunPod, Lambda and Spheron are fuzzed and checked against their recordings beside their own tests.
WIDER_MARKET = [name for name in BUILT_IN if name not in ("runpod", "lambda", "spheron")]


@pytest.mark.parametrize("source", BUILT_IN)
def test_a_registered_source_has_a_fixture_that_gives_offers_one_can_go_and_rent(source):
    files = sorted((FIXTURES / source).glob("*"))
    assert files, f"add a small reply of {source} to {FIXTURES / source}"
    offers = [offer for path in files for offer in parse(source, path.read_bytes()).offers]
    assert offers
    assert all(offer.url.startswith("https://") for offer in offers)


def test_every_source_module_is_registered():
    modules = (ROOT / "collector/sources").glob("*.py")
    defining = {path.stem for path in modules if re.search("^SOURCE =", path.read_text("utf-8"), re.MULTILINE)}
    assert defining == {entry.module for entry in BUILT_IN.values()}


@pytest.mark.parametrize("source", BUILT_IN)
def test_a_source_needs_no_key_and_is_documented_with_its_options(source):
    manual = (ROOT / "docs/sources.md").read_text("utf-8")
    assert any(not route.needs_key for route in BUILT_IN[source].load().routes)
    assert f"| `{source}` |" in manual
    assert [option for option in BUILT_IN[source].options if f"`{option}`" not in manual] == []


@pytest.mark.parametrize("source", WIDER_MARKET)
@pytest.mark.parametrize("body", [b"", b"null", b"{}", b"[]", b"<title>Sign in</title><h1>Welcome</h1>"])
def test_a_reply_that_holds_no_prices_fails_in_words(source, body):
    with pytest.raises(SourceError):
        require_offers(parse(source, body))


@pytest.mark.parametrize("source", WIDER_MARKET)
def test_mutated_fixtures_give_offers_rejections_or_a_clean_failure(source):
    for path in sorted((FIXTURES / source).glob("*")):
        assert_survives_fuzzing(source, path.read_bytes(), rounds=80)


@pytest.mark.parametrize("source", WIDER_MARKET)
def test_the_recordings_give_their_expected_rows(source):
    folder = shared(f"providers/{source}")
    recordings = [path for path in folder.iterdir() if path.with_suffix(".expected.csv").exists()]
    assert recordings
    for path in recordings:
        assert_reproduces(source, path.name, ignore=["available"] if source == "scaleway" else [])


def test_scaleways_recorded_stock_which_is_in_other_replies_gives_the_expected_rows(serve, tmp_path):
    server = serve(recorded_routes("scaleway"))
    settings = SourceSettings(name="scaleway", kind="scaleway", base_url=server.url, options={"regions": ()})
    [collection] = collect_all(tmp_path, settings, usd_rates={"EUR": 1})
    for page in (1, 2):
        assert_has_expected_rows(
            collection.offers, shared(f"providers/scaleway/api-fr-par-2-page{page}-2026-07-30.json")
        )


@pytest.mark.parametrize(
    ("source", "recording"),
    [
        *((source, "page-2026-08-22.html") for source in ("coreweave", "civo", "hotaisle", "tensorpool")),
        *((source, "page-2026-10.html") for source in ("gcp", "hyperstack")),
        ("nebius", "page-2026-07-12.html"),
    ],
)
def test_a_recorded_page_reads_the_same_without_its_class_names(source, recording):
    page = shared(f"providers/{source}/{recording}").read_bytes()
    assert parse(source, re.sub(rb' class="[^"]*"', b"", page)) == parse(source, page)


def test_the_manuals_example_source_works():
    module = {}
    exec(re.search("```python\n(.*?)```", (ROOT / "docs/sources.md").read_text("utf-8"), re.DOTALL)[1], module)
    reply = b'{"instances": [{"name": "big", "gpu": "H100 SXM", "gpus": 8, "usd_per_hour": 20}, {"name": "odd"}]}'
    listing = module["SOURCE"].parse(reply, GpuCatalog())
    assert [(offer.gpu, offer.usd_per_gpu_hour) for offer in listing.offers] == [("H100-SXM", 2.5)]
    assert [rejection.row for rejection in listing.rejected] == ["odd"]
