"""What the digest page reads: the market, its trends, doubtful offers and past winners."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

from runfare.storage.database import Database
from runfare.storage.market import KNOWN_OFFERS
from runfare.storage.rollup import day_of, open_day

Listed = tuple[str, str, str, str, bool | None, float]  # source, provider, GPU, tier, stock, price per GPU-hour
Alias = Callable[[str], str | None]  # the GPU that the config now gives to a label stored without one

_TREND_DAYS = 30  # that have prices, so that an imported history counts however old it is
_MOVE_DAYS = 7
_MOVES = 5  # each way
_LEAST_MOVE = 0.01
_PICKS = 200

# The page shows the offers of sources that are down as stale.
_OFFERS = f"(SELECT *, usd_per_hour / gpu_count AS usd_per_gpu_hour FROM {KNOWN_OFFERS})"

# Today is the price now, not the day's lowest, so that a rise shows at once.
_DAILY_LOWS = f"""
    days AS (SELECT DISTINCT day FROM daily WHERE day < $today ORDER BY day DESC LIMIT {_TREND_DAYS}),
    lows AS MATERIALIZED (
        SELECT day, gpu, provider, tier, min_usd_per_gpu_hour AS usd FROM daily SEMI JOIN days USING (day)
        WHERE tier <> 'reserved'
        UNION ALL
        SELECT $today, gpu, provider, tier, min(usd_per_gpu_hour) FROM current_prices
        WHERE gpu IS NOT NULL AND suspect IS NULL AND NOT stale AND tier <> 'reserved' GROUP BY gpu, provider, tier
    )"""


class PastPick(NamedTuple):
    """A winner from some moment on. Without a total, no plan was feasible."""

    at: datetime
    total_usd: float | None
    provider: str | None
    gpu: str | None
    tier: str | None

    @property
    def pick(self) -> tuple[str | None, str | None, str | None]:
        return (self.provider, self.gpu, self.tier)


class Move(NamedTuple):
    gpu: str
    provider: str
    tier: str
    before_usd: float
    after_usd: float
    since: date
    until: date

    @property
    def change(self) -> float:
        return self.after_usd / self.before_usd - 1


class Trends(NamedTuple):
    lows: dict[str, list[tuple[date, float]]]  # each GPU's lowest on-demand or community price, oldest day first
    moves: list[Move]  # the biggest first


class SetAside(NamedTuple):
    """The offers of one provider under one label."""

    label: str
    provider: str
    reason: str | None
    offers: int
    usd_per_gpu_hour: float


def cheapest_listed(db: Database, alias: Alias) -> list[Listed]:
    rows = db.rows(
        f"""SELECT source, provider, gpu, if(gpu IS NULL, label, ''), tier, available, min(usd_per_gpu_hour)
            FROM {_OFFERS} WHERE suspect IS NULL AND tier <> 'reserved' GROUP BY ALL"""
    )
    return [
        (source, provider, name, tier, available, usd)
        for source, provider, gpu, label, tier, available, usd in rows
        if (name := gpu or alias(label))
    ]


def trends(db: Database, now: datetime) -> Trends:
    """Moves compare the newest day with a week before it, or with the oldest day while there is less than a week."""
    today = day_of(now)
    daily = "internal.daily" if open_day(db) >= today else "daily_prices"  # the view also works out today
    ((lows, moves),) = db.rows(
        f"""
        WITH daily AS NOT MATERIALIZED (FROM {daily}), {_DAILY_LOWS},
        newest AS (SELECT max(day) AS until FROM lows),
        baseline AS (
            SELECT coalesce(max(day) FILTER (day <= until - {_MOVE_DAYS}), min(day)) AS since FROM lows, newest
        ),
        moves AS (
            SELECT gpu, provider, tier, earlier.usd AS was, later.usd AS became,
                earlier.day AS since, later.day AS until
            FROM (FROM lows WHERE day = (FROM baseline)) AS earlier
            JOIN (FROM lows WHERE day = (FROM newest)) AS later USING (gpu, provider, tier)
            WHERE abs(later.usd / earlier.usd - 1) >= {_LEAST_MOVE}
            QUALIFY row_number() OVER (
                PARTITION BY became > was ORDER BY abs(became / was - 1) DESC, gpu, provider, tier
            ) <= {_MOVES}
        ),
        by_gpu AS (SELECT gpu, day, min(usd) AS usd FROM lows WHERE tier <> 'spot' GROUP BY ALL)
        SELECT (SELECT list((gpu, day, usd) ORDER BY day) FROM by_gpu),
               (SELECT list((gpu, provider, tier, was, became, since, until)
                            ORDER BY abs(became / was - 1) DESC, gpu, provider, tier) FROM moves)
        """,
        {"today": today},
    )
    return Trends(_by_first_cell(lows or []), [Move(*move) for move in moves or []])


def suspects(db: Database) -> list[SetAside]:
    return _set_aside(db, "suspect IS NOT NULL")


def unrecognised(db: Database, alias: Alias) -> list[SetAside]:
    return [each for each in _set_aside(db, "gpu IS NULL") if not alias(each.label)]


def past_picks(db: Database) -> dict[str, list[PastPick]]:
    """Each workload's latest winners, oldest first. The recommendations view would parse every plan ever stored."""
    rows = db.rows(
        f"""
        SELECT workload, chosen_at, (plan ->> 'total_usd')::DOUBLE, plan ->> 'provider', plan ->> 'gpu', plan ->> 'tier'
        FROM internal.recommendation_log
        WHERE rowid IN (SELECT unnest(max(rowid, {_PICKS})) FROM internal.recommendation_log GROUP BY workload)
        ORDER BY chosen_at, rowid
        """
    )
    return {workload: [PastPick(*pick) for pick in picks] for workload, picks in _by_first_cell(rows).items()}


def _set_aside(db: Database, condition: str) -> list[SetAside]:
    rows = db.rows(
        f"""SELECT label, provider, min(suspect), count(*), min(usd_per_gpu_hour) FROM {_OFFERS}
            WHERE {condition} GROUP BY label, provider ORDER BY count(*) DESC, provider, label"""
    )
    return [SetAside(*row) for row in rows]


def _by_first_cell(rows: list[tuple[Any, ...]]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[0]].append(row[1:])
    return dict(groups)
