"""Results in the terminal: the winner first, then a table that fits 80 columns."""

from collections import defaultdict
from collections.abc import Sequence

from runfare.catalog.collection import Rejection, rate_lines
from runfare.cli import terminal
from runfare.recommender.plan import Plan, Ranking, Rejected
from runfare.report import wording
from runfare.report.result import Results, WorkloadResult
from runfare.util.formatting import counted, duration, usd

NO_WORKLOAD = "No workload is configured. Add one to the config, or give --model and --tokens."
MOST_PLANS_SHOWN = 5

_COLUMNS = 80
_GAP = 2
_ROWS_NAMED = 5
_TRADE_OFFS = 3
_PLANS_SHOWN = {1: MOST_PLANS_SHOWN, 2: 3, 3: 3}  # by the number of workloads; more get their decisions alone
_NEED_NO_EXAMPLE = ("tier", "filter", "stock")  # when there is a plan to show
_MARKS = {"~": "close call", "?": "stock unknown", "!": "over budget", "*": "size unconfirmed"}


def print_results(results: Results, *, top: int | None, brief: bool = False, details: bool = False) -> None:
    several = len(results.workloads) > 1
    top = top or _PLANS_SHOWN.get(1 if details else len(results.workloads), 0)
    shared = _shared_warnings(results)
    for number, result in enumerate(results.workloads):
        if number:
            terminal.say()
        named = f"{result.workload.name}: " if several or brief else ""
        terminal.say(named + wording.headline(result), bold=True, wrap=True)
        _print_decision(result, results, brief)
        if result.ranking.winner and top:
            _print_plans(result, result.ranking.winner, top)
        if details:
            _print_details(result)
        elif result.ranking.winner is None or not (brief or several):
            _print_reasons(result)
        for warning in _warnings(result):
            if warning not in shared:
                terminal.warn(named + warning)
    if results.workloads:
        terminal.say()
    for warning, names in shared.items():
        terminal.warn(f"{'Every workload' if len(names) == len(results.workloads) else ', '.join(names)}: {warning}")
    _print_footer(results, top, suggest_one=several and not (brief or details))


def _print_footer(results: Results, top: int, *, suggest_one: bool) -> None:
    from_file = results.prices == "file"
    origin = [_origin(results)] if from_file or not results.notices else results.notices
    terminal.say(" ".join([*origin, *wording.source_problems(results)]), wrap=True)
    rankings = [result.ranking for result in results.workloads]
    shown = [plan for each in rankings for plan in (*each.plans[: top or 1], each.dependable, each.sooner) if plan]
    for line in rate_lines(results.rate_notes, {plan.source for plan in shown}):
        terminal.say(line, wrap=True)
    if suggest_one:
        terminal.say("`runfare recommend NAME` says more about one workload.")
    for notice in results.notices if from_file else ():
        terminal.warn(notice)


def _warnings(result: WorkloadResult) -> list[str]:
    return [warning for warning in dict.fromkeys(result.ranking.warnings) if warning not in result.ranking.relax]


def _shared_warnings(results: Results) -> dict[str, list[str]]:
    """Those that several workloads have, with their names, so that each is printed once."""
    names = defaultdict(list)
    for result in results.workloads:
        for warning in _warnings(result):
            names[warning].append(result.workload.name)
    return {warning: each for warning, each in names.items() if len(each) > 1}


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
        left_out = f", with {counted(results.rows_left_out, 'row')} left out" if results.rows_left_out else ""
        return f"Prices are from the file given{dated}{left_out}."
    return f"Prices as of {results.as_of:%Y-%m-%d %H:%M} UTC."


def _print_decision(result: WorkloadResult, results: Results, brief: bool) -> None:
    winner = result.ranking.winner
    bundled = " At bundled prices, not live ones." if results.prices == "bundled" else ""
    for line in [wording.confidence(winner) + bundled] if winner else []:
        terminal.say(line, wrap=True)
    for line in (*wording.advice(result), *(() if brief else result.workload.summary)):
        terminal.say(line, wrap=True, indent="  ")
    _bullets(result.ranking.relax)


def _print_plans(result: WorkloadResult, winner: Plan, top: int) -> None:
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
        if len({round(plan.tokens_per_s or 0) for plan in plans}) > 1:  # with a request rate, all serve the same
            figures["Tokens/s"] = [f"{plan.tokens_per_s or 0:,.0f}" for plan in plans]
        figures["$/month"] = [usd(plan.usd_per_month or 0) for plan in plans]
        figures["$/M tokens"] = [usd(plan.usd_per_million_tokens or 0) for plan in plans]
    else:
        figures["Time"] = [duration(plan.hours).replace(" days", " d") for plan in plans]
        figures["Invoice"] = [plan.usd(plan.invoice_usd) for plan in plans]
    if plans[0].wait_usd:
        figures["Total"] = [plan.usd(plan.total_usd) for plan in plans]
    marks = [_marks(plan) for plan in plans]
    gpus = [f"{plan.gpu_count}×{plan.gpu}{' fp8' if plan.precision == 'fp8' else ''}" for plan in plans]
    columns = [["GPUs", *gpus], *([header, *cells] for header, cells in figures.items()), ["", *marks]]
    room = max(_COLUMNS, terminal.width()) - sum(max(map(len, column)) + _GAP for column in columns)
    rows = zip(gpus, [_where(plan, room) for plan in plans], *figures.values(), marks, strict=True)
    terminal.print_table(["GPUs", "Where", *figures, ""], rows, right=figures)


def _where(plan: Plan, room: int) -> str:
    tier = "" if plan.tier == "on-demand" else f" {plan.tier}"
    if plan.reseller and len(whole := f"{plan.provider} via {plan.reseller}{tier}") <= room:
        return whole
    if len(plan.provider + tier) > room:
        tier = tier.replace("community", "comm.").replace("reserved", "res.")
    fits = max(room - len(tier), 4)
    return (plan.provider if len(plan.provider) <= fits else f"{plan.provider[: fits - 1]}…") + tier


def _marks(plan: Plan) -> str:
    return "~" * plan.close_call + "?" * (plan.available is None) + "!" * plan.over_budget + "*" * (not plan.size_known)


def _print_reasons(result: WorkloadResult) -> None:
    ranking, winner = result.ranking, result.ranking.winner
    if winner:
        terminal.say()
        offer = ", ".join(filter(None, [winner.sku, winner.region, winner.url]))
        _bullets([f"Offer: {offer}", f"Run it with {wording.launch_line(winner)}."])
        _bullets(wording.explanations(result, in_full=False))
    if ranking.rejected:
        _bullets([f"Ruled out: {wording.ruled_out(ranking)}. --explain says why."])


def _print_details(result: WorkloadResult) -> None:
    """What could change the decision. The JSON has every plan and rejection."""
    ranking = result.ranking
    if ranking.winner:
        _heading("What could change the decision")
        _bullets(wording.explanations(result))
    if len(trade_offs := _trade_offs(result)) > 1:
        _heading("Cost against time: no other plan is both cheaper and sooner")
        _print_table(trade_offs)
    _heading("Assumptions")
    terminal.say(" ".join(result.insight.assumptions), wrap=True)
    if ranking.rejected:
        _heading(f"Ruled out: {wording.ruled_out(ranking)}")
        _bullets([wording.rejection_line(each) for each in _nearest_misses(ranking)])
        terminal.say("--json has every plan and rejection.")


def _trade_offs(result: WorkloadResult) -> list[Plan]:
    """The plans that win at the nearest costs of waiting, fastest first."""
    switches, wait = result.insight.wait_switches, result.workload.wait_usd_per_day
    here = sum(each.from_usd_per_day <= wait for each in switches) - 1
    shown = [] if result.workload.kind_spec.continuous else switches[max(here - 1, 0) :][:_TRADE_OFFS]
    return [each.plan for each in reversed(shown)]


def _nearest_misses(ranking: Ranking) -> list[Rejected]:
    """One for each obstacle."""
    nearest = {each.obstacle: each for each in reversed(ranking.rejected)}
    shown = [each for each in ranking.rejected if each is nearest[each.obstacle]]
    return [each for each in shown if not (ranking.winner and each.obstacle in _NEED_NO_EXAMPLE)][:_ROWS_NAMED]


def _heading(text: str) -> None:
    terminal.say()
    terminal.say(text, bold=True, wrap=True)


def _bullets(lines: Sequence[str]) -> None:
    for line in lines:
        terminal.say(f"- {line}", wrap=True, indent="  ")
