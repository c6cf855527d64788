"""The digest that is sent: each workload's winner, and what moved since the last one."""

from datetime import datetime

import msgspec

from runfare.notify.payload import Digest, Winner
from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload
from runfare.report.alerts import compared_usd, cost_move, plan_flags
from runfare.report.result import Results, WorkloadResult
from runfare.report.wording import confidence, headline
from runfare.util.formatting import duration, stock, usd
from runfare.util.text import web_url

_PLANS_SHOWN = 3
_MIN_CHANGE = 0.005


def build_digest(digest_id: str, results: Results, last: Digest | None, now: datetime) -> Digest:
    """Bundled prices are examples, so no change to or from them is reported."""
    if last and "bundled" in (last.prices, results.prices):
        last = None
    before = {winner.workload: winner for winner in last.winners} if last else None
    return Digest(
        id=digest_id,
        at=now,
        as_of=results.as_of,
        since=last.at if last else None,
        prices=results.prices,
        stale=any(result.ranking.winner and result.ranking.winner.stale for result in results.workloads),
        notices=_notices(results),
        winners=[_winner(result, before) for result in results.workloads],
    )


def _notices(results: Results) -> list[str]:
    stale = ", ".join(results.stale_sources)
    return [
        *results.notices,
        *([f"Prices from {stale} are stale, so a cheaper offer may be missing."] if stale else []),
    ]


def _winner(result: WorkloadResult, before: dict[str, Winner] | None) -> Winner:
    name, ranking, plan = result.workload.name, result.ranking, result.ranking.winner
    cost_usd = compared_usd(plan) if plan else 0.0
    moved = None if before is None else _moved(plan, cost_usd, before.get(name))
    if plan is None:
        return Winner(workload=name, headline=headline(result), lines=ranking.relax, moved=moved)
    return Winner(
        workload=name,
        headline=headline(result),
        lines=[confidence(plan), *ranking.warnings],
        moved=moved,
        cautions=plan_flags(plan),
        url=web_url(plan.url),
        provider=plan.provider,
        plan_name=plan.name,
        pick=plan.pick,
        cost_usd=cost_usd,
        table=_table(ranking.plans[:_PLANS_SHOWN], result.workload),
        plan=msgspec.to_builtins(plan),
    )


def _table(plans: list[Plan], workload: Workload) -> list[list[str]]:
    columns = {
        "Plan": [plan.name for plan in plans],
        "Stock": ["stale price" if plan.stale else stock(plan.available) for plan in plans],
    }
    if workload.kind_spec.priced_per_token:
        columns["Per million tokens"] = [usd(plan.usd_per_million_tokens or 0) for plan in plans]
    else:
        columns["Time"] = [duration(plan.hours) for plan in plans]
        columns["Invoice"] = [usd(plan.invoice_usd) for plan in plans]
        if any(plan.wait_usd for plan in plans):
            columns["With waiting"] = [usd(plan.total_usd) for plan in plans]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _moved(plan: Plan | None, cost_usd: float, before: Winner | None) -> str | None:
    if before is None:
        return "New workload."
    if before.cost_usd is None:
        return "Feasible again." if plan else None
    if plan is None:
        return f"No longer feasible; it was {before.plan_name} for {usd(before.cost_usd)}."
    move = f"{usd(cost_usd)}{' with waiting' if plan.wait_usd else ''}, {cost_move(before.cost_usd, cost_usd)}"
    if plan.pick != before.pick:
        return f"New winner, in place of {before.plan_name}; {move}."
    if abs(cost_usd - before.cost_usd) > _MIN_CHANGE * before.cost_usd:
        return f"Same winner; {move}."
    return None
