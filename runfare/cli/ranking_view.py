"""Results in the terminal: the winner first, then a table that fits 80 columns."""

from collections import Counter
from collections.abc import Sequence

from runfare.catalog.collection import Rejection
from runfare.cli import terminal
from runfare.recommender.plan import Obstacle, Plan, Rejected
from runfare.report import wording
from runfare.report.result import Results, WorkloadResult
from runfare.util.formatting import duration, usd

_COLUMNS = 80
_GAP = 2
_ROWS_NAMED = 5
_MARKS = {"~": "close call", "?": "stock unknown", "!": "over budget"}
_OBSTACLES: dict[Obstacle, str] = {
    "stock": "sold out or unconfirmed",
    "stale": "stale",
    "suspect": "suspect",
    "host": "withdrawn too soon",
    "deadline": "too slow for the deadline",
    "memory": "short of memory",
    "unmeasured": "unmeasured",
    "gpu_count": "of the wrong size",
    "disk": "short of disk",
    "ram": "short of RAM",
    "driver": "with too old a driver",
    "software": "unable to run it",
    "batch": "unable to keep the batch",
    "latency": "too slow to answer",
    "tier": "in other tiers",
    "unrecognised": "unrecognised",
    "filter": "filtered out",
}


def print_results(results: Results, *, top: int, brief: bool = False, details: bool = False) -> None:
    for number, result in enumerate(results.workloads):
        if number:
            terminal.say()
        named = f"{result.workload.name}: " if len(results.workloads) > 1 or brief else ""
        terminal.say(named + wording.headline(result), bold=True, wrap=True)
        if result.ranking.winner:
            _print_plans(result, result.ranking.winner, results, top)
        if result.ranking.winner is None or not brief:
            _print_reasons(result, details)
        for warning in result.ranking.warnings:
            if warning not in result.ranking.relax:
                terminal.warn(named + warning)
    if not results.workloads:
        terminal.say("No workload is configured. Add one to the config, or give --model and --tokens.", wrap=True)
    terminal.say()
    for line in results.notices or [_origin(results)]:
        terminal.say(line, wrap=True)


def warn_of_rejections(where: str, rejected: Sequence[Rejection]) -> None:
    for rejection in rejected[:_ROWS_NAMED]:
        terminal.warn(f"{where}: skipped {rejection.row}: {rejection.reason}")
    if len(rejected) > _ROWS_NAMED:
        terminal.warn(
            f"{where}: skipped {len(rejected) - _ROWS_NAMED:,} more rows; `runfare parse file FILE` lists them"
        )


def _origin(results: Results) -> str:
    if results.prices == "file":
        dated = f", as observed on {results.as_of:%Y-%m-%d}" if results.as_of < results.at else ""
        return f"Prices are from the file given{dated}."
    stale = f" Stale and left out: {', '.join(results.stale_sources)}." if results.stale_sources else ""
    return f"Prices as of {results.as_of:%Y-%m-%d %H:%M} UTC.{stale}"


def _print_plans(result: WorkloadResult, winner: Plan, results: Results, top: int) -> None:
    bundled = " At bundled prices, not live ones." if results.prices == "bundled" else ""
    terminal.say(wording.confidence(winner) + bundled, wrap=True)
    terminal.say()
    plans = result.ranking.plans[:top]
    _print_table(plans)
    used = {mark for plan in plans for mark in _marks(plan)}
    legend = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in used]
    if winner.wait_usd:
        legend.append(f"Total adds {usd(result.workload.wait_usd_per_day)} a day of waiting")
    if legend:
        terminal.say("   ".join(legend), wrap=True)


def _print_table(plans: Sequence[Plan]) -> None:
    figures = {"$/GPU-h": [usd(plan.usd_per_gpu_hour) for plan in plans]}
    if plans[0].kind_spec.priced_per_token:
        figures["Tokens/s"] = [f"{plan.tokens_per_s or 0:,.0f}" for plan in plans]
        figures["$/M tokens"] = [usd(plan.usd_per_million_tokens or 0) for plan in plans]
    else:
        figures["Time"] = [duration(plan.hours).replace(" days", " d") for plan in plans]
        figures["Invoice"] = [usd(plan.invoice_usd) for plan in plans]
    if plans[0].wait_usd:
        figures["Total"] = [usd(plan.total_usd) for plan in plans]
    marks = [_marks(plan) for plan in plans]
    gpus = [f"{plan.gpu_count}×{plan.gpu}{' fp8' if plan.precision == 'fp8' else ''}" for plan in plans]
    columns = [["GPUs", *gpus], *([header, *cells] for header, cells in figures.items()), ["", *marks]]
    room = max(_COLUMNS, terminal.width()) - sum(max(map(len, column)) + _GAP for column in columns)
    rows = zip(gpus, [_where(plan, room) for plan in plans], *figures.values(), marks, strict=True)
    terminal.print_table(["GPUs", "Where", *figures, ""], rows, right=figures)


def _where(plan: Plan, room: int) -> str:
    tier = "" if plan.tier == "on-demand" else f" {plan.tier}"
    if len(plan.provider + tier) > room:
        tier = tier.replace("community", "comm.").replace("reserved", "res.")
    fits = max(room - len(tier), 4)
    return (plan.provider if len(plan.provider) <= fits else f"{plan.provider[: fits - 1]}…") + tier


def _marks(plan: Plan) -> str:
    return "~" * plan.close_call + "?" * (plan.available is None) + "!" * plan.over_budget


def _print_reasons(result: WorkloadResult, details: bool) -> None:
    ranking, winner = result.ranking, result.ranking.winner
    if winner:
        terminal.say()
        offer = ", ".join(filter(None, [winner.sku, winner.region, winner.url]))
        _bullets([f"Offer: {offer}", f"Run it with {wording.launch_line(winner)}.", *wording.explanations(result)])
    _bullets(ranking.relax)
    if details:
        _print_details(result)
    elif ranking.rejected:
        _bullets([] if winner else [_rejection_line(each) for each in ranking.rejected[:_ROWS_NAMED]])
        counts = Counter(each.obstacle for each in ranking.rejected)
        summary = ", ".join(f"{count} {_OBSTACLES[obstacle]}" for obstacle, count in counts.items())
        _bullets([f"Ruled out: {summary}. --explain says why."])


def _print_details(result: WorkloadResult) -> None:
    if frontier := result.insight.frontier:
        _heading("Cost against time: no other plan is both cheaper and sooner")
        _print_table(frontier)
    _heading("Assumptions")
    _bullets(result.insight.assumptions)
    if result.ranking.rejected:
        _heading("Ruled out")
        _bullets([_rejection_line(each) for each in result.ranking.rejected])


def _rejection_line(rejected: Rejected) -> str:
    return f"{rejected.gpu or rejected.label} on {rejected.provider} ({rejected.tier}): {rejected.reason}"


def _heading(text: str) -> None:
    terminal.say()
    terminal.say(text, bold=True)


def _bullets(lines: Sequence[str]) -> None:
    for line in lines:
        terminal.say(f"- {line}", wrap=True, indent="  ")
