"""Puts the page together from the answer and the store."""

from collections.abc import Iterable
from functools import partial
from zoneinfo import ZoneInfo

from runfare.catalog.links import web_url
from runfare.config.settings import Settings
from runfare.recommender.alerts.alert import Alert
from runfare.report.answer import Answer
from runfare.report.page import dates, market, section
from runfare.report.page.templating import asset, page_template
from runfare.report.page.trust import source_rows
from runfare.storage import page as stored
from runfare.storage.database import Database
from runfare.storage.sources import source_states

WORKLOADS_IN_FULL = 20
_ALERTS = 8


def render_page(settings: Settings, answer: Answer, db: Database | None, alerts: Iterable[Alert]) -> str:
    zone = ZoneInfo(settings.timezone)
    live = db if answer.prices == "live" else None
    recorded = stored.past_picks(live) if live else {}
    states = source_states(db) if db else {}
    sources = source_rows(settings, answer, states)
    stale = {row.state.name for row in sources if row.verdict == "stale"}
    by_speed = sorted(settings.gpus.by_id.values(), key=lambda gpu: (-gpu.half_tflops, -gpu.vram_gb))
    listed = stored.cheapest_listed(live, settings.gpus.user_match) if live else _bundled_listed(settings)
    trends = stored.trends(db, answer.at) if db else stored.Trends({}, [])
    sections = [
        section.Section(f"w{number}", advice, answer, recorded.get(advice.workload.name, []), zone)
        for number, advice in enumerate(answer.workloads, 1)
    ]
    return page_template().render(
        answer=answer,
        sections=sections,
        in_full=WORKLOADS_IN_FULL,
        market=market.market_table(listed, trends, stale, [gpu.gpu for gpu in by_speed]),
        sources=sources,
        suspects=stored.suspects(live) if live else [],
        unrecognised=stored.unrecognised(live, settings.gpus.user_match) if live else [],
        alerts=list(alerts)[:_ALERTS],
        published_at=web_url(settings.digest_url),
        moment=partial(dates.moment_text, zone=zone),
        day=partial(dates.day_text, zone=zone),
        finish=partial(dates.finish_text, answer.at, zone=zone),
        age=partial(dates.age_text, now=answer.at),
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
