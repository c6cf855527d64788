"""Rendering the digest page from the results and the store."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined, Template, bccache, compiler
from markupsafe import Markup

from runfare.catalog.collection import SourceState
from runfare.config.settings import Settings
from runfare.recommender.alerts.alert import Alert
from runfare.report import alerts as alert_wording
from runfare.report import wording
from runfare.report.page import market
from runfare.report.page.workload import RANGE_WIDTH, Section
from runfare.report.result import Results
from runfare.storage import trends as stored
from runfare.storage.database import Database
from runfare.storage.sources import source_states
from runfare.util import formatting
from runfare.util.text import printable, redact, web_url

_LONGEST_TEXT = 600

WORKLOADS_IN_FULL = 20
_ALERTS = 8


class Asset(NamedTuple):
    text: Markup
    digest: str  # by which the content security policy allows it, and nothing else


class _Loader(PackageLoader):
    def get_source(self, environment: Environment, template: str) -> tuple[str, str, None]:
        source, path, _ = super().get_source(environment, template)
        return _unindented(source), path, None


class _CompiledTemplates(FileSystemBytecodeCache):
    """Compiling takes a tenth of a second. Jinja keeps the result in a temporary folder private to this user."""

    def get_source_checksum(self, source: str) -> str:
        """Compiled code also depends on the options in this file and on Jinja's release."""
        built = [Path(file).stat().st_mtime_ns for file in (__file__, compiler.__file__)]
        return super().get_source_checksum(f"{built}{source}")

    def load_bytecode(self, bucket: bccache.Bucket) -> None:
        with suppress(Exception):  # whatever a damaged file raises, the template can be compiled again
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def page_template() -> Template:
    environment = Environment(
        loader=_Loader("runfare.templates", "digest"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    environment.globals.update(
        usd=formatting.usd,
        duration=formatting.duration,
        count=formatting.count,
        percent=formatting.percent,
        stock=formatting.stock,
        web_url=web_url,
        wording=wording,
        alert_wording=alert_wording,
        range_width=RANGE_WIDTH,
        spark_size=(market.SPARK_WIDTH, market.SPARK_HEIGHT),
    )
    with suppress(OSError, RuntimeError):  # no temporary folder may be available
        environment.bytecode_cache = _CompiledTemplates(pattern="runfare-%s.cache")
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    """Limit the length of all untrusted text and remove its control characters."""
    if type(value) is not str:
        return value
    return printable(value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…")


@cache
def asset(name: str) -> Asset:
    text = _unindented((files("runfare.templates") / "digest" / name).read_text(encoding="utf-8"))
    return Asset(Markup(text), "sha256-" + b64encode(sha256(text.encode()).digest()).decode())


def _unindented(source: str) -> str:
    return re.sub(r"\n\s+", "\n", source)


class SourceRow(NamedTuple):
    state: SourceState
    status: str
    has_problem: bool
    note: str
    discount: float


def source_rows(settings: Settings, results: Results, states: Mapping[str, SourceState]) -> list[SourceRow]:
    """Sources with a problem come first."""
    rows = []
    for name, source in settings.sources.items():
        state = states.get(name, SourceState(name=name))
        stale = name in results.stale_sources or state.is_stale(results.at, source.max_age)
        note = redact(state.error or source.problem or "", settings.secrets)
        rows.append(SourceRow(state, _status(state, stale), stale or state.failures > 0, note, source.discount))
    return sorted(rows, key=lambda row: not row.has_problem)


def _status(state: SourceState, stale: bool) -> str:
    if stale:
        return "stale"
    if state.failures:
        return "failing"
    return "fresh" if state.last_ok else "not collected"


def render_page(settings: Settings, results: Results, db: Database | None, alerts: Iterable[Alert]) -> str:
    zone = ZoneInfo(settings.timezone)
    live = db if results.prices == "live" else None
    recorded = stored.past_picks(live) if live else {}
    states = source_states(db) if db else {}
    sources = source_rows(settings, results, states)
    stale = {row.state.name for row in sources if row.status == "stale"}
    by_speed = sorted(settings.gpus.by_id.values(), key=lambda gpu: (-gpu.half_tflops, -gpu.vram_gb))
    listed = stored.cheapest_listed(live, settings.gpus.user_match) if live else _bundled_listed(settings)
    trends = stored.trends(db, results.at) if db else stored.Trends({}, [])
    sections = [
        Section(f"w{number}", result, results, recorded.get(result.workload.name, []), zone)
        for number, result in enumerate(results.workloads, 1)
    ]
    return page_template().render(
        results=results,
        sections=sections,
        in_full=WORKLOADS_IN_FULL,
        market=market.market_table(listed, trends, stale, [gpu.gpu for gpu in by_speed]),
        sources=sources,
        suspects=stored.suspects(live) if live else [],
        unrecognised=stored.unrecognised(live, settings.gpus.user_match) if live else [],
        alerts=list(alerts)[:_ALERTS],
        published_at=web_url(settings.digest_url),
        moment=partial(formatting.moment_text, zone=zone),
        day=partial(formatting.day_text, zone=zone),
        finish=partial(formatting.finish_text, results.at, zone=zone),
        age=partial(formatting.age_text, now=results.at),
        style=asset("style.css"),
        script=asset("script.js"),
    )


def _bundled_listed(settings: Settings) -> list[stored.Listed]:
    from runfare.collector.bundled import bundled_prices

    return [
        (offer.source, offer.provider, offer.gpu, offer.tier, offer.available, offer.usd_per_gpu_hour)
        for offer in bundled_prices(settings.gpus)[0]
        if offer.gpu and not offer.suspect
    ]
