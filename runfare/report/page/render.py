"""Puts the page together from the answer and the store."""

import re
from base64 import b64encode
from collections.abc import Iterable
from functools import cache, partial
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from runfare.catalog import figures
from runfare.catalog.links import web_url
from runfare.catalog.text import printable
from runfare.config.settings import Settings
from runfare.recommender.alerts.alert import Alert
from runfare.report import alert_wording, wording
from runfare.report.answer import Answer
from runfare.report.page import dates, market, section
from runfare.report.page.trust import source_rows
from runfare.storage import page as stored
from runfare.storage.database import Database
from runfare.storage.sources import source_states

WORKLOADS_IN_FULL = 20
_ALERTS = 8
_LONGEST_TEXT = 600


class _Asset(NamedTuple):
    text: Markup
    digest: str  # by which the content security policy allows it, and nothing else


def render_page(settings: Settings, answer: Answer, db: Database | None, alerts: Iterable[Alert]) -> str:
    zone = ZoneInfo(settings.timezone)
    live = db if answer.prices == "live" else None
    recorded = stored.past_picks(live) if live else {}
    states = source_states(db) if db else {}
    sources = source_rows(settings, answer, states)
    stale = {row.state.name for row in sources if row.verdict == "stale"}
    by_speed = sorted(settings.gpus.by_id.values(), key=lambda gpu: (-gpu.half_tflops, -gpu.vram_gb))
    listed = stored.cheapest_listed(live) if live else _bundled_listed(settings)
    trends = stored.trends(db, answer.at) if db else stored.Trends({}, [])
    sections = [
        section.Section(f"w{number}", advice, answer, recorded.get(advice.workload.name, []), zone)
        for number, advice in enumerate(answer.workloads, 1)
    ]
    return (
        _environment()
        .get_template("page.html")
        .render(
            answer=answer,
            sections=sections,
            in_full=WORKLOADS_IN_FULL,
            market=market.market_table(listed, trends, stale, [gpu.gpu for gpu in by_speed]),
            sources=sources,
            suspects=stored.suspects(live) if live else [],
            unrecognised=stored.unrecognised(live) if live else [],
            alerts=list(alerts)[:_ALERTS],
            published_at=web_url(settings.digest_url),
            moment=partial(dates.moment_text, zone=zone),
            day=partial(dates.day_text, zone=zone),
            finish=partial(dates.finish_text, answer.at, zone=zone),
            age=partial(dates.age_text, now=answer.at),
            style=_asset("style.css"),
            script=_asset("script.js"),
        )
    )


def _bundled_listed(settings: Settings) -> list[stored.Listed]:
    from runfare.collector.bundled import bundled_prices

    return [
        (offer.source, offer.provider, offer.gpu, offer.tier, offer.available, offer.usd_per_gpu_hour)
        for offer in bundled_prices(settings.gpus)[0]
        if offer.gpu and not offer.suspect
    ]


class _Loader(PackageLoader):
    def get_source(self, environment: Environment, template: str) -> tuple[str, str, None]:
        source, path, _ = super().get_source(environment, template)
        return _unindented(source), path, None


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=_Loader("runfare.templates", "digest"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    environment.globals.update(
        usd=figures.usd,
        duration=figures.duration,
        count=figures.count,
        percent=figures.percent,
        stock=figures.stock,
        web_url=web_url,
        wording=wording,
        alert_wording=alert_wording,
        range_width=section.RANGE_WIDTH,
        spark_size=(market.SPARK_WIDTH, market.SPARK_HEIGHT),
    )
    return environment


def _shown(value: object) -> object:
    """Every piece of outside text passes through here, so none can be endless or hold control characters."""
    if type(value) is not str:
        return value
    return printable(value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…")


@cache
def _asset(name: str) -> _Asset:
    text = _unindented((files("runfare.templates") / "digest" / name).read_text(encoding="utf-8"))
    return _Asset(Markup(text), "sha256-" + b64encode(sha256(text.encode()).digest()).decode())


def _unindented(source: str) -> str:
    return re.sub(r"\n\s+", "\n", source)
