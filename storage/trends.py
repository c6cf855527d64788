"""History queries: daily prices, a run's cost on each past day, and the digest's prices, movers and past picks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from runfare.catalog.offer import IDENTITY, KIND_TERMS, Offer, Tier
from runfare.recommender.market import provider_key
from runfare.recommender.plan import DailyCost, Pick, Plan, RunShape
from runfare.recommender.workload import Workload
from runfare.storage.database import Database
from runfare.storage.market import KNOWN_OFFERS, NOT_A_COPY, PLACE, matching_places
from runfare.storage.rollup import KIND_COLUMNS, LOWS_KEPT, day_of, day_parts, open_day, with_kinds

Alias = Callable[[str], str | None]  # the GPU that the config now gives to a label stored without one

_TREND_DAYS = 30  # that have prices, so that an imported history counts however old it is
MOVE_WINDOW = timedelta(days=7)
_MOVES = 5  # each way
_MIN_MOVE = 0.01
_PICKS = 200

# The page shows the offers of sources that are down as stale.
_OFFERS = f"(SELECT *, usd_per_hour / gpu_count AS usd_per_gpu_hour FROM {KNOWN_OFFERS})"

_SHAPE = '{"kind_id": "INTEGER", "gpu_hours": "DOUBLE", "fixed_usd": "DOUBLE", "wait_usd": "DOUBLE"}'
_PREMIUMS = """LEFT JOIN (
    SELECT pick[1] AS provider, kind_id, premium_usd
    FROM (SELECT unnest($picks::VARCHAR[][]) AS pick, unnest($premiums::DOUBLE[]) AS premium_usd)
    JOIN internal.kinds ON gpu = pick[2] AND tier = pick[3]
) USING (provider, kind_id)"""


class DailyPrice(msgspec.Struct, frozen=True):
    """A row of daily_prices."""

    day: date
    provider: str
    gpu: str
    tier: Tier
    min_usd_per_gpu_hour: float
    mean_usd_per_gpu_hour: float
    max_usd_per_gpu_hour: float
    in_stock_share: float | None


class PastPick(NamedTuple):
    """A winner from some moment on, or None while no plan was feasible."""

    at: datetime
    plan: Plan | None


class Listed(NamedTuple):
    """The lowest price of a GPU among a seller's offers of one tier and stock."""

    gpu: str
    usd_per_gpu_hour: float
    provider: str
    reseller: str | None
    tier: str
    available: bool | None
    source: str


class Move(NamedTuple):
    """Of one offer at one source, for a GPU-hour."""

    gpu: str
    provider: str
    tier: str
    before_usd: float
    after_usd: float

    @property
    def change(self) -> float:
        return self.after_usd / self.before_usd - 1


class ExcludedOffers(NamedTuple):
    """Offers that are not ranked, of one provider and one label."""

    label: str
    provider: str
    reason: str | None
    offers: int
    usd_per_gpu_hour: float


def daily_prices(
    db: Database, gpus: Sequence[str], *, providers: Sequence[str], tiers: Sequence[str], days: int
) -> list[DailyPrice]:
    """The last `days` up to the newest day that has a price, oldest first. An empty filter allows everything."""
    rows = db.rows(
        """
        FROM daily_prices
        WHERE list_contains($gpus::VARCHAR[], gpu)
            AND (len($providers::VARCHAR[]) = 0 OR list_contains($providers::VARCHAR[], lower(provider)))
            AND (len($tiers::VARCHAR[]) = 0 OR list_contains($tiers::VARCHAR[], tier))
        QUALIFY max(day) OVER () - day < $days
        ORDER BY day, gpu, provider, tier
        """,
        {"gpus": list(gpus), "providers": [name.lower() for name in providers], "tiers": list(tiers), "days": days},
    )
    return [DailyPrice(*row) for row in rows]


def past_kinds(db: Database, *, since: date, until: date) -> dict[int, Offer]:
    """Each kind of instance that had a price on these days, as a placeholder offer at a dollar an hour."""
    prices = _prices_by_day(db, since, until, by_region=False, by_seller=False)
    kinds = {}
    query = f"SELECT kind_id, {KIND_COLUMNS} FROM internal.kinds WHERE kind_id IN (SELECT kind_id FROM {prices})"
    for kind_id, *cells in db.rows(query):
        terms = {column: cell for column, cell in zip(KIND_TERMS, cells, strict=True) if cell is not None}
        kinds[kind_id] = Offer(provider="", sku="", label="", usd_per_hour=1.0, **terms)
    return kinds


def daily_run_costs(
    db: Database,
    shapes: Sequence[RunShape],
    workload: Workload,
    *,
    discounts: Mapping[str, float],
    since: date,
    until: date,
    credits: Mapping[str, float] | None = None,
    premiums: Mapping[Pick, float] | None = None,
) -> list[DailyCost]:
    """The cheapest way to do the run on each UTC day from `since` to `until`, both included, that has a price.

    A premium is added to the invoices of its pick, and an infinite one rules the pick out.
    """
    if not shapes:
        return []
    params: dict[str, object] = {"shapes": [msgspec.json.encode(shape).decode() for shape in shapes]}
    conditions = ["available" if workload.stock == "confirmed" else "available IS NOT false"]
    if workload.providers:
        conditions.append("list_contains($providers::VARCHAR[], provider)")
        params["providers"] = list(_spellings(db, workload.providers))
    if workload.exclude_providers:
        conditions.append("NOT list_contains($excluded::VARCHAR[], provider)")
        params["excluded"] = list(_spellings(db, workload.exclude_providers))
    if workload.regions:
        conditions.append(f"{PLACE} IN (SELECT unnest($places::VARCHAR[]))")
        stored = " UNION ALL ".join(f"SELECT provider, region, country FROM internal.{t}" for t in ("offers", "listed"))
        params["places"] = matching_places(db, f"({stored})", workload.regions)
    share_paid = "1"
    if discounted := {source: 1 - discount for source, discount in discounts.items() if discount}:
        share_paid = "coalesce(($shares::DOUBLE[])[list_position($discounted, source)], 1)"
        params |= {"discounted": list(discounted), "shares": list(discounted.values())}
    invoice, joined = f"usd_per_gpu_hour * {share_paid} * gpu_hours + fixed_usd", ""
    if premiums:
        invoice, joined = f"{invoice} + coalesce(premium_usd, 0)", _PREMIUMS
        conditions.append("isfinite(coalesce(premium_usd, 0))")
        params |= {"picks": [list(pick) for pick in premiums], "premiums": list(premiums.values())}
    if credits:
        left = {stored: credits[name] for stored, name in _spellings(db, list(credits)).items()}
        credit = "coalesce(($credits::DOUBLE[])[list_position($credited::VARCHAR[], provider)], 0)"
        invoice = f"greatest({invoice} - {credit}, 0)"
        params |= {"credited": list(left), "credits": list(left.values())}
    by_seller = bool(workload.providers or workload.exclude_providers or discounted or premiums or credits)
    prices = _prices_by_day(db, since, until, by_region=bool(workload.regions), by_seller=by_seller)
    rows = db.rows(
        f"""
        SELECT day, best.total_usd, best.provider, gpu, tier FROM (
            SELECT day, arg_min(struct_pack(total_usd, provider, kind_id), total_usd) AS best FROM (
                SELECT day, provider, kind_id, {invoice} + wait_usd AS total_usd
                FROM {prices} AS prices
                JOIN (SELECT unnest(from_json(line, '{_SHAPE}')) FROM unnest($shapes) AS lines(line)) USING (kind_id)
                {joined}
                WHERE {" AND ".join(conditions)}
            )
            GROUP BY day
        )
        JOIN internal.kinds ON best.kind_id = kinds.kind_id ORDER BY day
        """,
        params,
    )
    return [DailyCost(*row) for row in rows]


def _spellings(db: Database, providers: Sequence[str]) -> dict[str, str]:
    """Each stored spelling of these providers, with the name that it stands for."""
    wanted = {provider_key(name): name for name in providers}
    stored = db.rows("SELECT provider FROM internal.listed UNION SELECT provider FROM internal.offers")
    return {name: wanted[provider_key(name)] for (name,) in stored if provider_key(name) in wanted}


def cheapest_listed(db: Database, alias: Alias) -> list[Listed]:
    rows = db.rows(
        f"""SELECT gpu, if(gpu IS NULL, label, ''), min(usd_per_gpu_hour), provider, reseller, tier, available, source
            FROM {_OFFERS} WHERE suspect IS NULL AND tier <> 'reserved' GROUP BY ALL"""
    )
    return [Listed(name, *row[2:]) for row in rows if (name := row[0] or alias(row[1]))]


def daily_lows(db: Database, now: datetime, *, live: bool) -> dict[str, list[tuple[date, float]]]:
    """Each GPU's lowest on-demand or community price that was not sold out, oldest day first.

    An imported history has other sellers than the collected one, so the two are never joined. Today is the price now,
    so that a rise shows at once.
    """
    origin = "origin = 'collected'" if live else "true ORDER BY last_ok DESC LIMIT 1"
    steady = "tier IN ('on-demand', 'community') AND available IS NOT false"
    rows = db.rows(
        f"""
        WITH lows AS NOT MATERIALIZED (
            FROM internal.lows WHERE day < $today AND source IN (SELECT source FROM internal.sources WHERE {origin})
        )
        SELECT gpu, day, min(usd_per_gpu_hour) FROM lows JOIN internal.kinds USING (kind_id)
        WHERE {steady} AND day IN (SELECT DISTINCT day FROM lows ORDER BY day DESC LIMIT {_TREND_DAYS}) GROUP BY ALL
        UNION ALL
        SELECT gpu, $today, min(usd_per_gpu_hour) FROM current_prices
        WHERE {steady} AND gpu IS NOT NULL AND suspect IS NULL AND NOT stale GROUP BY gpu
        ORDER BY day
        """,
        {"today": day_of(now)},
    )
    return _by_first_cell(rows)


def movers(db: Database, now: datetime) -> list[Move]:
    """Offers on sale now against their own first price of the last week, the biggest moves first."""
    same_offer = " AND ".join(f"was.{name} IS NOT DISTINCT FROM present.{name}" for name in (*IDENTITY, "gpu"))
    rows = db.rows(
        f"""
        WITH first_prices AS (
            SELECT offer_id, min(valid_from) AS since, arg_min(usd_per_hour, valid_from) AS usd
            FROM internal.ended WHERE valid_to > $since GROUP BY offer_id
        ),
        was AS (
            SELECT {", ".join(IDENTITY)}, gpu, arg_min(usd, since) / gpu_count AS usd
            FROM first_prices JOIN internal.offers USING (offer_id) WHERE suspect IS NULL
            GROUP BY {", ".join(IDENTITY)}, gpu
        ),
        moves AS (
            SELECT present.gpu, present.provider, present.tier,
                arg_min((was.usd, usd_per_gpu_hour), (usd_per_gpu_hour, was.usd)) AS prices,
                prices[2] / prices[1] - 1 AS change
            FROM current_prices AS present JOIN was ON {same_offer}
            WHERE present.gpu IS NOT NULL AND suspect IS NULL AND NOT stale AND available IS NOT false
                AND present.tier <> 'reserved' AND abs(usd_per_gpu_hour / was.usd - 1) >= {_MIN_MOVE}
            GROUP BY present.gpu, present.provider, present.tier
        )
        SELECT gpu, provider, tier, prices[1], prices[2] FROM moves
        QUALIFY row_number() OVER (PARTITION BY change > 0 ORDER BY abs(change) DESC, gpu, provider, tier) <= {_MOVES}
        ORDER BY abs(change) DESC, gpu, provider, tier
        """,
        {"since": now - MOVE_WINDOW},
    )
    return [Move(*row) for row in rows]


def suspects(db: Database) -> list[ExcludedOffers]:
    return _excluded_offers(db, f"suspect IS NOT NULL AND {NOT_A_COPY}")


def unrecognised(db: Database, alias: Alias) -> list[ExcludedOffers]:
    return [each for each in _excluded_offers(db, "gpu IS NULL") if not alias(each.label)]


def past_picks(db: Database) -> dict[str, list[PastPick]]:
    """Each workload's latest winners, oldest first. The recommendations view would parse every plan ever stored."""
    rows = db.rows(
        f"""
        SELECT workload, chosen_at, plan FROM internal.recommendation_log
        WHERE rowid IN (SELECT unnest(max(rowid, {_PICKS})) FROM internal.recommendation_log GROUP BY workload)
        ORDER BY chosen_at, rowid
        """
    )
    picks = defaultdict(list)
    decoder = msgspec.json.Decoder(Plan)
    for workload, at, plan in rows:
        with suppress(msgspec.DecodeError):
            picks[workload].append(PastPick(at, decoder.decode(plan) if plan else None))
    return dict(picks)


def _prices_by_day(db: Database, since: date, until: date, *, by_region: bool, by_seller: bool) -> str:
    """The smallest table that has these days. The rollups have no regions, and reach back only LOWS_KEPT."""
    first, last = (day_of(bound) if isinstance(bound, datetime) else bound for bound in (since, until))
    today = open_day(db)
    if by_region or first < today - LOWS_KEPT:
        return with_kinds(day_parts(first, last))
    wanted = f"day BETWEEN '{first}' AND '{last}'"
    if by_seller:
        return f"(FROM internal.lows WHERE {wanted})"
    return f"(FROM internal.best_lows WHERE {wanted} UNION ALL FROM internal.lows WHERE {wanted} AND day = '{today}')"


def _excluded_offers(db: Database, condition: str) -> list[ExcludedOffers]:
    rows = db.rows(
        f"""SELECT label, provider, min(suspect), count(*), min(usd_per_gpu_hour) FROM {_OFFERS}
            WHERE {condition} GROUP BY label, provider ORDER BY count(*) DESC, provider, label"""
    )
    return [ExcludedOffers(*row) for row in rows]


def _by_first_cell(rows: list[tuple[Any, ...]]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[0]].append(row[1:])
    return dict(groups)
