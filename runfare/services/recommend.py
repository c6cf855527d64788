"""Ranking workloads on stored, bundled or file prices."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runfare.app import App
from runfare.catalog.collection import Rejection, SourceState, rate_notes
from runfare.catalog.offer import Offer
from runfare.config.settings import Settings
from runfare.recommender.insight import STANDING_WINDOW, explain
from runfare.recommender.market import Market
from runfare.recommender.plan import DailyCost, Ranking
from runfare.recommender.ranking import Planner
from runfare.recommender.workload import Workload
from runfare.report.result import Results, WorkloadResult
from runfare.util.errors import InputError

if TYPE_CHECKING:
    from runfare.storage.database import Database

WIDE_MARKET = 10_000  # offers


class _CostHistory:
    """Prices a run on each of the days before `until`."""

    def __init__(self, db: "Database", until: datetime, look_back: timedelta) -> None:
        from runfare.storage.trends import past_kinds

        self._db, self._until, self._look_back = db, until, look_back
        self._kinds = past_kinds(db, since=until - look_back, until=until)

    def run_costs(self, planner: Planner, ranking: Ranking, market: Market) -> list[DailyCost]:
        from runfare.storage.trends import daily_run_costs

        workload, until = planner.workload, self._until
        # The rollup has no regions, and a year of spans is slow to read.
        since = until - (STANDING_WINDOW if workload.regions else self._look_back)
        return daily_run_costs(
            self._db,
            planner.shapes(self._kinds, market, until),
            workload,
            discounts=market.discounts,
            since=since,
            until=until,
            credits=None if workload.kind_spec.continuous else market.credits,
            premiums=planner.host_premiums(ranking, market, until),
        )


def recommend_from(
    app: App,
    workloads: Sequence[Workload],
    now: datetime,
    *,
    prices: Path | None,
    at: datetime | None,
    top: int | None = None,
) -> tuple[Results, list[Rejection]]:
    """From a price file, with the rows that it skipped, or else from the newest snapshot.

    With `top`, a feasible workload's later plans and its rejections may be left out.
    """
    settings = app.settings
    if prices and at:
        raise InputError("give either a price file or a past time; `runfare import` makes a file's past rankable")
    if at and at > now:
        raise InputError(f"{at:%Y-%m-%d %H:%M} UTC is in the future")
    if prices is None:
        from runfare.storage.store import open_snapshot

        with open_snapshot(app.data_dir) as db:
            rank = partial(recommend_stored, settings, db, workloads, now, at=at, look_back=STANDING_WINDOW)
            if db and top and not at and _leaders_suffice(settings, db, workloads):
                leading = rank(top=max(top, 2))  # the runner-up is always named
                if all(each.ranking.plans for each in leading.workloads):
                    return leading, []
            return rank(), []
    from runfare.collector.files.prices import read_price_file

    listing = read_price_file(
        prices, source=source_name(settings, prices), gpus=settings.gpus, usd_rates=settings.usd_rates
    )
    market = market_of(settings, listing.offers)
    results = [_recommend(workload, market, now) for workload in workloads]
    return Results(
        at=now,
        as_of=min(listing.observed_at or now, now),
        prices="file",
        workloads=results,
        notices=[f"{prices.name}: {note}" for note in listing.notes],
        rows_left_out=len(listing.rejected),
    ), listing.rejected


def _leaders_suffice(settings: Settings, db: "Database", workloads: Sequence[Workload]) -> bool:
    """Whether the market is slow to read whole, and nothing but its price and terms favours a provider."""
    from runfare.storage.market import listed_count

    favours = any(each.providers or each.exclude_providers or each.regions or each.baseline for each in workloads)
    return not (favours or settings.credits) and listed_count(db) > WIDE_MARKET


def recommend_stored(
    settings: Settings,
    db: "Database | None",
    workloads: Sequence[Workload],
    now: datetime,
    *,
    at: datetime | None = None,
    look_back: timedelta = timedelta(days=365),
    top: int | None = None,
) -> Results:
    """From the stored prices, as they are or as they were `at` a time; else from the bundled ones."""
    from runfare.storage.market import candidate_offers, leading_offers, prices_as_of, unplaced_offers
    from runfare.storage.sources import source_states

    tiers = {tier for workload in workloads for tier in workload.tiers}
    offers = [] if db is None else leading_offers(db, top, tiers) if top and tiers else candidate_offers(db, at=at)
    if at and not offers:
        raise InputError(f"no prices are stored for {at:%Y-%m-%d %H:%M} UTC")
    history = _CostHistory(db, at or now, look_back) if db else None
    if db is None or not offers:
        return _recommend_bundled(settings, workloads, now, history)
    states = {} if at else source_states(db)
    stale = settings.stale_sources(states, now)
    market = replace(market_of(settings, offers, stale), is_whole=not top)
    as_of = prices_as_of(db, at) or at or now
    regional = {
        regions: replace(
            market_of(settings, [*candidate_offers(db, regions=regions, at=at), *offers], stale),
            unplaced=unplaced_offers(db, regions, at),
        )
        for regions in {workload.regions for workload in workloads if workload.regions}
    }
    configured = {} if at else {name: states.get(name, SourceState(name=name)) for name in sorted(settings.sources)}
    return Results(
        at=at or now,
        as_of=as_of,
        prices="live",
        workloads=[_recommend(each, regional.get(each.regions, market), at or now, history) for each in workloads],
        rate_notes=rate_notes(states),
        stale_sources=tuple(sorted(stale & {offer.source for offer in offers})),
        missing_sources=tuple(name for name, state in configured.items() if state.last_ok is None),
        failing_sources=tuple(
            name for name, state in configured.items() if state.last_ok and state.failures and name not in stale
        ),
        notices=[f"Every price is stale: the newest is from {as_of:%Y-%m-%d %H:%M} UTC."] if market.all_stale else [],
    )


def _recommend_bundled(
    settings: Settings, workloads: Sequence[Workload], now: datetime, history: _CostHistory | None
) -> Results:
    from runfare.collector.bundled import bundled_prices

    offers, as_of = bundled_prices(settings.gpus)
    notice = (
        f"These are bundled example prices, recorded on {as_of:%Y-%m-%d} or later, not live ones. "
        "Run `runfare refresh` with a network before you spend money."
    )
    market = market_of(settings, offers)
    results = [_recommend(workload, market, now, history) for workload in workloads]
    return Results(at=now, as_of=as_of, prices="bundled", workloads=results, notices=[notice])


def _recommend(
    workload: Workload, market: Market, now: datetime, history: _CostHistory | None = None
) -> WorkloadResult:
    planner = Planner(workload, market.gpus)
    quotes = planner.quotes(workload, market, now)
    ranking = planner.rank_quotes(quotes)
    costs = history.run_costs(planner, ranking, market) if history and ranking.plans else []
    insight = explain(planner, ranking, market, now, costs)
    return WorkloadResult(
        workload=workload, ranking=ranking, insight=insight, past_costs=costs, ranked_with=(planner, quotes)
    )


def market_of(settings: Settings, offers: Sequence[Offer], stale: frozenset[str] = frozenset()) -> Market:
    named = settings.gpus.with_user_matches(offers)
    discounts = {name: source.discount for name, source in settings.sources.items() if source.discount}
    return Market(
        offers=named, gpus=settings.gpus.by_id, stale_sources=stale, discounts=discounts, credits=settings.credits
    )


def source_name(settings: Settings, path: Path) -> str:
    """A configured file keeps its source's name, and so its discount; any other file gets a name that no source has."""
    for source in settings.sources.values():
        if source.path and source.path.resolve() == path.resolve():
            return source.name
    return path.name if path.stem in settings.sources else path.stem
