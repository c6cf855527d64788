"""The market section: each GPU's cheapest offers and trend, and every seller's price."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import NamedTuple

from runfare.catalog.providers import display_name
from runfare.report.page.svg import LONG_GAP, path_through, simplified, unbroken_runs
from runfare.storage.trends import Listed

_GPUS = 80
_PRICES = 1000
SPARK_WIDTH, SPARK_HEIGHT = 56, 14

Lows = Mapping[str, Sequence[tuple[date, float]]]


class Price(NamedTuple):
    usd: float
    provider: str
    via: str
    tier: str
    stock: str  # "stale" in place of whatever it was when last seen


class Trend(NamedTuple):
    path: str
    change: float


class Row(NamedTuple):
    gpu: str
    in_stock: Price | None
    unconfirmed: Price | None  # if it is cheaper than that
    spot: Price | None
    trend: Trend | None
    prices: list[Price]  # cheapest first


class MarketTable(NamedTuple):
    rows: list[Row]
    providers: list[str]
    gpu_count: int
    prices_left_out: int
    trend_days: tuple[date, date] | None


def market_table(listed: Iterable[Listed], lows: Lows, stale: Collection[str], order: Sequence[str]) -> MarketTable:
    """`order` lists GPUs as they are to appear; those that it lacks follow by name."""
    by_gpu: dict[str, dict[tuple[str, str | None, str, str], float]] = defaultdict(dict)
    for gpu, usd, provider, reseller, tier, available, source in listed:
        stock = (
            "stale" if source in stale else "in stock" if available else "unknown" if available is None else "sold out"
        )
        key, prices = (provider, reseller, tier, stock), by_gpu[gpu]
        prices[key] = min(usd, prices.get(key, usd))

    position = {gpu: index for index, gpu in enumerate(order)}
    gpus = sorted(by_gpu, key=lambda gpu: (position.get(gpu, len(order)), gpu))[:_GPUS]
    days = sorted({day for each in lows.values() for day, _ in each})
    across = _across(days) if len(days) > 1 else {}
    most = _most_for_each([len(by_gpu[gpu]) for gpu in gpus])
    rows = [_row(gpu, by_gpu[gpu], _trend(lows.get(gpu, []), across), most) for gpu in gpus]
    return MarketTable(
        rows,
        sorted({display_name(key[0]) for prices in by_gpu.values() for key in prices}, key=str.casefold),
        len(by_gpu),
        sum(map(len, by_gpu.values())) - sum(len(row.prices) for row in rows),
        (days[0], days[-1]) if across else None,
    )


def _most_for_each(counts: Sequence[int]) -> int:
    """The most prices that a GPU can show, if all are to fit."""
    left = _PRICES
    for done, count in enumerate(sorted(counts)):
        if count > (share := left // (len(counts) - done)):
            return share
        left -= count
    return _PRICES


def _row(gpu: str, listed: Mapping[tuple[str, str | None, str, str], float], trend: Trend | None, most: int) -> Row:
    def price(key: tuple[str, str | None, str, str]) -> Price:
        provider, reseller, tier, stock = key
        via = display_name(reseller) if reseller and reseller != provider else ""
        return Price(listed[key], display_name(provider), via, tier, stock)

    keys = sorted(listed, key=lambda key: (listed[key], key[3], key[0], key[1] or "", key[2]))

    def cheapest(tiers: Collection[str], *stocks: str) -> Price | None:
        return next((price(key) for key in keys if key[2] in tiers and key[3] in stocks), None)

    steady = ("on-demand", "community")
    in_stock, unconfirmed = cheapest(steady, "in stock"), cheapest(steady, "unknown")
    if in_stock and unconfirmed and unconfirmed.usd >= in_stock.usd:
        unconfirmed = None
    rentable_first = sorted(keys, key=lambda key: key[3] in ("sold out", "stale"))
    shown = sorted(map(price, rentable_first[:most]))
    return Row(gpu, in_stock, unconfirmed, cheapest(("spot",), "in stock", "unknown"), trend, shown)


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
    middle = (low + high) / 2
    lines = [
        simplified([(round(across[day]), round(SPARK_HEIGHT * (0.5 - (usd - middle) / reach))) for day, usd in run])
        for run in unbroken_runs(lows, lambda each: each[0])
    ]
    return Trend("".join(map(path_through, lines)), lows[-1][1] / lows[0][1] - 1)
