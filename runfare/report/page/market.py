"""The GPU-by-provider price table, with trends and the biggest movers."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import NamedTuple

from runfare.report.page.svg import LONG_GAP, path_through, simplified, unbroken_runs
from runfare.storage.trends import Listed, Move, Trends

_PROVIDERS = 20
_GPUS = 80
SPARK_WIDTH, SPARK_HEIGHT = 56, 14


class Price(NamedTuple):
    """Sorts fresh before stale, in stock before sold out, then by price."""

    stale: bool
    sold_out: bool
    usd: float
    unconfirmed: bool
    provider: str
    tier: str

    def ties(self, other: "Price") -> bool:
        return (self.stale, self.sold_out) == (other.stale, other.sold_out) and math.isclose(self.usd, other.usd)


class Trend(NamedTuple):
    path: str
    end: str  # a dot on the newest price
    change: float
    flat: bool


class Row(NamedTuple):
    gpu: str
    lowest: Price | None
    spot: Price | None
    trend: Trend | None
    prices: list[Price | None]  # one for each provider shown


class MarketTable(NamedTuple):
    providers: list[str]
    rows: list[Row]
    provider_count: int
    gpu_count: int
    trend_days: tuple[date, date] | None
    moves: list[Move]


def market_table(listed: Sequence[Listed], trends: Trends, stale: Collection[str], order: Sequence[str]) -> MarketTable:
    """`order` lists GPUs as they are to appear; those that it lacks follow by name."""
    steady: dict[str, dict[str, Price]] = defaultdict(dict)
    spot: dict[str, Price] = {}
    for source, provider, gpu, tier, available, usd in listed:
        price = Price(source in stale, available is False, usd, available is None, provider, tier)
        if tier == "spot":
            spot[gpu] = min(price, spot.get(gpu, price))
        elif tier != "reserved":
            steady[gpu][provider] = min(price, steady[gpu].get(provider, price))

    coverage = Counter(provider for prices in steady.values() for provider in prices)
    leaders = Counter(min(prices.values()).provider for prices in steady.values())
    providers = sorted(sorted(coverage, key=lambda name: (-leaders[name], -coverage[name], name))[:_PROVIDERS])
    position = {gpu: index for index, gpu in enumerate(order)}
    gpus = sorted(steady.keys() | spot.keys(), key=lambda gpu: (position.get(gpu, len(order)), gpu))
    days = sorted({day for lows in trends.lows.values() for day, _ in lows})
    span = (days[0], days[-1]) if len(days) > 1 else None
    across = _across(days) if span else {}
    rows = [
        Row(
            gpu,
            min(steady[gpu].values(), default=None),
            spot.get(gpu),
            _trend(trends.lows.get(gpu, []), across) if span else None,
            [steady[gpu].get(provider) for provider in providers],
        )
        for gpu in gpus[:_GPUS]
    ]
    return MarketTable(providers, rows, len(coverage), len(gpus), span, trends.moves)


def _across(days: Sequence[date]) -> dict[date, float]:
    """Where each day lies in a sparkline. A long time without prices takes no more room than a short one."""
    steps = accumulate((min(after - before, LONG_GAP).days for before, after in pairwise(days)), initial=0)
    places = dict(zip(days, steps, strict=True))
    return {day: SPARK_WIDTH * place / places[days[-1]] for day, place in places.items()}


def _trend(lows: Sequence[tuple[date, float]], across: Mapping[date, float]) -> Trend | None:
    if len(lows) < 2:
        return None
    low, high = min(usd for _, usd in lows), max(usd for _, usd in lows)
    reach = max(high - low, 0.1 * high)  # so that a move of a cent does not look like a crash
    lines = [
        simplified([(across[day], SPARK_HEIGHT * (0.5 - (usd - (low + high) / 2) / reach)) for day, usd in run])
        for run in unbroken_runs(lows, lambda each: each[0])
    ]
    path, end = "".join(map(path_through, lines)), path_through(lines[-1][-1:] * 2)
    return Trend(path, end, lows[-1][1] / lows[0][1] - 1, high < 1.005 * low)
