"""How prices and run costs have moved, day by day."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime

import msgspec

from runfare.catalog.offer import Offer, Tier
from runfare.recommender.plan import DailyCost, RunShape
from runfare.recommender.workload import Workload
from runfare.storage.database import Database
from runfare.storage.market import matching_regions
from runfare.storage.rollup import KIND_COLUMNS, LOWS_KEPT, day_of, day_parts, open_day, with_kinds

_SHAPE = '{"kind_id": "INTEGER", "gpu_hours": "DOUBLE", "fixed_usd": "DOUBLE"}'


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
    """Each kind of instance that had a price on these days, as an offer of no one's at a dollar an hour."""
    prices = _prices_by_day(db, since, until, by_region=False, by_seller=False)
    kinds = {}
    for kind_id, *cells in db.rows(f"FROM internal.kinds WHERE kind_id IN (SELECT kind_id FROM {prices})"):
        terms = {column: cell for column, cell in zip(KIND_COLUMNS, cells, strict=True) if cell is not None}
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
) -> list[DailyCost]:
    """The cheapest way to do the run on each UTC day from `since` to `until`, both included, that has a price."""
    if not shapes:
        return []
    params: dict[str, object] = {"shapes": [msgspec.json.encode(shape).decode() for shape in shapes]}
    conditions = ["available" if workload.stock == "confirmed" else "available IS NOT false"]
    if workload.providers:
        conditions.append("list_contains($providers, lower(provider))")
        params["providers"] = [name.lower() for name in workload.providers]
    if workload.exclude_providers:
        conditions.append("NOT list_contains($excluded, lower(provider))")
        params["excluded"] = [name.lower() for name in workload.exclude_providers]
    if workload.regions:
        conditions.append("list_contains($regions::VARCHAR[], region)")
        stored = "(SELECT region FROM internal.offers UNION ALL SELECT region FROM internal.listed)"
        params["regions"] = matching_regions(db, stored, workload.regions)
    share_paid = "1"
    if discounted := {source: 1 - discount for source, discount in discounts.items() if discount}:
        share_paid = "coalesce(($shares::DOUBLE[])[list_position($discounted, source)], 1)"
        params |= {"discounted": list(discounted), "shares": list(discounted.values())}
    by_seller = bool(workload.providers or workload.exclude_providers or discounted)
    prices = _prices_by_day(db, since, until, by_region=bool(workload.regions), by_seller=by_seller)
    rows = db.rows(
        f"""
        SELECT day, best.total_usd, best.provider, gpu, tier FROM (
            SELECT day, arg_min(struct_pack(total_usd, provider, kind_id), total_usd) AS best FROM (
                SELECT day, provider, kind_id, usd_per_gpu_hour * {share_paid} * gpu_hours + fixed_usd AS total_usd
                FROM {prices} AS prices
                JOIN (SELECT unnest(from_json(line, '{_SHAPE}')) FROM unnest($shapes) AS lines(line)) USING (kind_id)
                WHERE {" AND ".join(conditions)}
            )
            GROUP BY day
        )
        JOIN internal.kinds ON best.kind_id = kinds.kind_id ORDER BY day
        """,
        params,
    )
    return [DailyCost(*row) for row in rows]


def _prices_by_day(db: Database, since: date, until: date, *, by_region: bool, by_seller: bool) -> str:
    """The smallest table that can answer. The rollups know nothing of regions, or of long ago."""
    first, last = (day_of(bound) if isinstance(bound, datetime) else bound for bound in (since, until))
    today = open_day(db)
    if by_region or first < today - LOWS_KEPT:
        return with_kinds(day_parts(first, last))
    wanted = f"day BETWEEN '{first}' AND '{last}'"
    if by_seller:
        return f"(FROM internal.lows WHERE {wanted})"
    return f"(FROM internal.best_lows WHERE {wanted} UNION ALL FROM internal.lows WHERE {wanted} AND day = '{today}')"
