"""The digest's charts: cost history, cost against time, cost by GPU, break-even prices and serving cost."""

import json
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import chain, groupby, pairwise

from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload
from runfare.report.page.svg import (
    HEIGHT,
    LEFT,
    LINE,
    RIGHT,
    TOP,
    WIDTH,
    Canvas,
    Figure,
    Point,
    Scale,
    calendar_scale,
    log_hours_scale,
    money_scale,
    plain,
    round_step,
    share_scale,
    short_usd,
    shorten,
    simplified,
    text_element,
    text_width,
    unbroken_runs,
)
from runfare.report.result import Results, WorkloadResult
from runfare.storage.trends import PastPick
from runfare.util.formatting import count, day_text, duration, percent, usd

_DAYS_FOR_A_DAILY_LINE = 3
_HISTORY_MARKS = 24
_HISTORY_LABELS = 5
_HISTORY_DESCRIBED = 6

_OTHER_PLANS = 50
_FRONTIER_LABELS = 6
_DOT_SPACING = 7
_SMALL_PREMIUM = 1.05
_MAX_INVOICE_RATIO = 4  # times the winner's invoice: a plan beyond that would squeeze the rest into a corner

_COLUMNS = 7
_COLUMN_TOP, _COLUMN_BOTTOM = 30, HEIGHT - 74
_NAME_LINES = 3
_COUNT_ROW, _TIME_ROW = HEIGHT - 22, HEIGHT - 9
_STEPS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)
_MAX_COLUMN_RATIO = 4  # times the winner: a taller column is cut, or it would flatten the rest

_ROWS = 6
_ROW_HEIGHT = 35
_AXIS_START, _AXIS_END = 9, RIGHT - 18


def history_chart(
    result: WorkloadResult, recorded: Sequence[PastPick], results: Results, zone: tzinfo
) -> Figure | None:
    """None until there are two moments to compare."""
    daily = _daily_picks(result, results.at)
    by_day = len(daily) >= _DAYS_FOR_A_DAILY_LINE
    picks = daily if by_day else list(recorded)
    winner = result.ranking.winner if results.prices != "bundled" else None
    if winner:
        picks.append(PastPick(results.at, winner.total_usd, winner.provider, winner.gpu, winner.tier))
    costs = [pick.total_usd for pick in picks if pick.total_usd is not None]
    if len(costs) < 2 or picks[-1].at - picks[0].at < timedelta(minutes=20):
        return None

    canvas = Canvas()
    x = calendar_scale(picks[0].at, picks[-1].at, zone, LEFT + 6, RIGHT - 6)
    y = money_scale(max(costs) * 1.1, canvas.bottom, TOP)
    canvas.y_axis(y, _history_unit(result.workload))
    canvas.x_axis(x, f"{day_text(picks[0].at, zone)} to {day_text(picks[-1].at, zone)}")

    def place(pick: PastPick) -> Point:
        return x(pick.at.timestamp()), y(pick.total_usd or 0)

    for run in unbroken_runs(picks, lambda pick: pick.at) if by_day else _steps(picks):
        canvas.line(simplified([place(pick) for pick in run]), "cost")
    periods = _winner_periods(picks)
    for first, _ in periods[1:][-_HISTORY_MARKS:]:
        canvas.dot(*place(first), 2.8, "change", _describe_history(first, zone))
    within_days = [first for first, _ in _winner_periods(recorded)[1:] if first.at >= picks[0].at] if by_day else []
    if within_days:
        spots = dict.fromkeys(round(place(pick)[0]) for pick in within_days)
        canvas.path("".join(f"M{spot} {canvas.bottom}v-6" for spot in spots), "rug")
    if winner:
        canvas.dot(*place(picks[-1]), 4.5, "pick")
        canvas.label(*place(picks[-1]), [f"now {usd(winner.total_usd)}"], "strong")
    for first, _ in sorted(periods[-_HISTORY_MARKS:], key=lambda period: -period[1])[:_HISTORY_LABELS]:
        canvas.label(*place(first), [shorten(first.gpu or "", 100), shorten(first.provider or "", 100)])
    return canvas.figure(
        _history_title(result, costs, winner is not None),
        _history_caption(by_day, len(periods) - 1, bool(within_days)),
        "Latest winners: " + "; ".join(_describe_history(first, zone) for first, _ in periods[-_HISTORY_DESCRIBED:]),
    )


def _history_unit(workload: Workload) -> str:
    if workload.kind_spec.priced_per_token and workload.tokens:
        return f"Cost of {count(workload.tokens)} tokens"
    return "Invoice plus waiting" if workload.wait_usd_per_day else "Cost of the run"


def _daily_picks(result: WorkloadResult, now: datetime) -> list[PastPick]:
    return [
        PastPick(datetime.combine(cost.day, time(12), UTC), cost.total_usd, cost.provider, cost.gpu, cost.tier)
        for cost in result.past_costs
        if cost.day < now.astimezone(UTC).date()
    ]


def _steps(picks: Sequence[PastPick]) -> list[list[PastPick]]:
    """A cost holds until the next change; the line breaks while no plan was feasible."""
    runs: list[list[PastPick]] = [[]]
    for before, after in pairwise(picks):
        if before.total_usd is None:
            runs.append([])
        else:
            runs[-1] += [before, before._replace(at=after.at), *([after] if after.total_usd is not None else [])]
    return [run for run in runs if run]


def _winner_periods(picks: Sequence[PastPick]) -> list[tuple[PastPick, timedelta]]:
    """Each winner's first moment, and how long it was seen to lead."""
    feasible = (pick for pick in picks if pick.total_usd is not None)
    groups = [list(group) for _, group in groupby(feasible, key=lambda pick: pick.pick)]
    return [(group[0], group[-1].at - group[0].at) for group in groups]


def _history_title(result: WorkloadResult, costs: Sequence[float], ends_now: bool) -> str:
    standing = result.insight.standing
    if ends_now and standing and standing.days >= _DAYS_FOR_A_DAILY_LINE:
        change = costs[-1] / standing.median_usd - 1
        side = "above" if change > 0 else "below"
        against = "at" if abs(change) < 0.005 else f"{percent(abs(change))} {side}"
        return f"Today's cost is {against} the {standing.days}-day median"
    low, high = usd(min(costs)), usd(max(costs))
    return f"The cost has held at {low}" if low == high else f"The cost has ranged from {low} to {high}"


def _history_caption(by_day: bool, changes: int, within_days: bool) -> str:
    line = "At each day's best price." if by_day else "The best plan at each refresh."
    marked = f"the last {_HISTORY_MARKS} of {changes} changes" if changes > _HISTORY_MARKS else "a change"
    steady = "Each day had the same winner." if by_day else "The winner has not changed."
    rings = f"Rings mark {marked} of winner." if changes else steady
    return f"{line} {rings}" + (" Ticks on the axis mark changes between refreshes." if within_days else "")


def _describe_history(pick: PastPick, zone: tzinfo) -> str:
    return f"{day_text(pick.at, zone)}: {pick.gpu} on {pick.provider}, {usd(pick.total_usd or 0)}"


def time_chart(result: WorkloadResult, now: datetime) -> Figure:
    winner, *rest = result.ranking.plans
    ceiling = _MAX_INVOICE_RATIO * winner.invoice_usd
    frontier = [plan for plan in result.insight.frontier if plan.invoice_usd <= ceiling] or [winner]
    others = [plan for plan in rest[:_OTHER_PLANS] if plan.invoice_usd <= ceiling]
    deadline = result.workload.hours_allowed(now)
    canvas = Canvas()
    x, y = _scales([winner, *frontier, *others], deadline, canvas.bottom)

    def place(plan: Plan) -> Point:
        return round(x(plan.hours)), round(y(plan.invoice_usd))

    canvas.y_axis(y, "Invoice")
    canvas.x_axis(x, "Time until done, log scale")
    if deadline is not None:
        _draw_deadline(canvas, x(deadline), deadline)
    canvas.background_dots(map(place, others))
    corners = list(dict.fromkeys(map(place, frontier)))
    canvas.line(_step_line(corners, x(deadline) if deadline else RIGHT), "frontier")
    marked = _spaced([winner, frontier[-1], *frontier], place)[1:]
    for plan in marked:
        canvas.dot(*place(plan), 3, "point", _describe(plan))
    canvas.dot(*place(winner), 5, "pick", _describe(winner))

    canvas.label(*place(winner), [_name(winner), "the pick"], "strong")
    first_of_each_gpu = {plan.gpu: plan for plan in reversed(marked)}
    for plan in [plan for plan in marked if plan is first_of_each_gpu[plan.gpu]][:_FRONTIER_LABELS]:
        canvas.label(*place(plan), [_name(plan)])
    return canvas.figure(
        _frontier_title(winner, frontier),
        "On the frontier, no plan is both cheaper and sooner."
        + (" Grey dots are other plans." if others else "")
        + (" The dearest are left out." if len(frontier) < len(result.insight.frontier) else ""),
        "On the frontier: " + "; ".join(map(_describe, [winner, *marked[:_FRONTIER_LABELS]])),
    )


def _spaced(plans: Sequence[Plan], place: Callable[[Plan], Point]) -> list[Plan]:
    """Without each plan whose dot would run into an earlier one's."""
    kept: dict[Point, Plan] = {}
    for plan in plans:
        point = place(plan)
        if all(math.dist(point, other) >= _DOT_SPACING for other in kept):
            kept[point] = plan
    return list(kept.values())


def _scales(plans: Sequence[Plan], deadline: float | None, bottom: float) -> tuple[Scale, Scale]:
    hours = [plan.hours for plan in plans] + ([] if deadline is None else [deadline])
    margin = max((max(hours) / min(hours)) ** 0.06, 1.1)
    x = log_hours_scale(min(hours) / margin, max(hours) * margin, LEFT, RIGHT)
    return x, money_scale(max(plan.invoice_usd for plan in plans), bottom, TOP)


def _draw_deadline(canvas: Canvas, x: float, hours: float) -> None:
    canvas.path(f"M{x:.1f} {TOP}H{RIGHT}V{canvas.bottom}H{x:.1f}z", "late")
    canvas.line([(x, TOP - 8), (x, canvas.bottom)], "deadline")
    canvas.text(max(min(x + 30, RIGHT), 210), 7, f"deadline: {duration(hours)}", "end")


def _step_line(points: Sequence[Point], end: float) -> list[Point]:
    """Steps, because there is nothing to rent between two plans."""
    corners = (corner for before, after in pairwise(points) for corner in ((after[0], before[1]), after))
    return [points[0], *corners, (end, points[-1][1])]


def _frontier_title(winner: Plan, frontier: Sequence[Plan]) -> str:
    much_faster = [plan for plan in frontier if plan.hours < 0.6 * winner.hours] or [frontier[0]]
    low_premium = (plan for plan in much_faster if plan.invoice_usd <= _SMALL_PREMIUM * winner.invoice_usd)
    faster = next(low_premium, much_faster[-1])
    cheapest = frontier[-1]
    if faster.hours < 0.95 * winner.hours:
        return f"Finishing in {duration(faster.hours)} would cost {usd(faster.invoice_usd - winner.invoice_usd)} more"
    if cheapest.invoice_usd < 0.95 * winner.invoice_usd:
        return f"Taking {duration(cheapest.hours)} would save {usd(winner.invoice_usd - cheapest.invoice_usd)}"
    return "No plan is much faster or much cheaper"


def _name(plan: Plan) -> str:
    return shorten(f"{plan.gpu_count} × {plan.gpu}", 125)


def _describe(plan: Plan) -> str:
    return f"{plan.gpu_count} × {plan.gpu} on {plan.provider}: {usd(plan.invoice_usd)} in {duration(plan.hours)}"


def u_curve(result: WorkloadResult, best_by_gpu: dict[str, Plan], switches: Sequence[Plan]) -> Figure:
    """`switches` are the plans that win at the costs of waiting that the slider reaches."""
    plans = sorted(_chosen(best_by_gpu, switches), key=lambda plan: -plan.hours)
    winner = result.ranking.plans[0]
    step = round_step(min(max(plan.total_usd for plan in plans), _MAX_COLUMN_RATIO * winner.total_usd) / 4, _STEPS)
    scale = Scale(0, 4 * step, _COLUMN_BOTTOM, _COLUMN_TOP, [(i * step, short_usd(i * step)) for i in range(5)])
    pitch = (RIGHT - LEFT) / len(plans)

    canvas = Canvas(bottom=_COLUMN_BOTTOM)
    canvas.y_axis(scale, "Cost of the run")
    canvas.text(LEFT - 4, _COUNT_ROW, "GPUs", "end", "unit")
    canvas.text(LEFT - 4, _TIME_ROW, "Time", "end", "unit")
    canvas.add(f'<g class="columns" data-top="{_COLUMN_TOP}" data-bottom="{_COLUMN_BOTTOM}">')
    for index, plan in enumerate(plans):
        canvas.add(_column(result, plan, switches, LEFT + (index + 0.5) * pitch, pitch, scale))
    canvas.add("</g>")
    canvas.path(f"M{LEFT} {_COLUMN_BOTTOM}H{RIGHT}", "axis")
    return canvas.figure(
        "Invoice plus waiting, by GPU",
        "The best plan on each GPU, slowest first.",
        "; ".join(f"{p.gpu_count} × {p.gpu}: {usd(p.total_usd)} in {duration(p.hours)}" for p in plans),
    )


def _chosen(best_by_gpu: dict[str, Plan], switches: Sequence[Plan]) -> list[Plan]:
    """The two best GPUs, those that win at another cost of waiting, then the next best."""
    switching = (plan.gpu for plan in switches)
    wanted = [gpu for gpu in dict.fromkeys(chain(list(best_by_gpu)[:2], switching, best_by_gpu)) if gpu in best_by_gpu]
    plans = [best_by_gpu[gpu] for gpu in wanted[:_COLUMNS]]
    widest = max(text_width(text, True) for plan in plans for text in (short_usd(plan.total_usd), f"{plan.gpu_count}"))
    return plans[: int((RIGHT - LEFT) / (widest + 2))]


def _column(result: WorkloadResult, plan: Plan, switches: Sequence[Plan], x: float, pitch: float, scale: Scale) -> str:
    half = min(pitch * 0.34, 22)
    invoice_top, top = (scale(min(amount, scale.high)) for amount in (plan.invoice_usd, plan.total_usd))
    styles = ["column", *["best"] * (plan is result.ranking.winner), *["cut"] * (plan.total_usd > scale.high)]
    band = min(pitch / 2, 52)

    def bar(style: str, upper: float, lower: float) -> str:
        size = f'width="{2 * half:.0f}" height="{lower - upper:.1f}"'
        return f'<rect class="{style}" x="{-half:.0f}" y="{upper:.1f}" {size}/>'

    return "".join(
        [
            f'<g class="{" ".join(styles)}" transform="translate({x:.1f})" data-gpu="{plain(plan.gpu)}" ',
            f'data-setups="{plain(_setups(result, plan, switches))}">',
            f'<rect class="band" x="{-band:.0f}" y="{_COLUMN_TOP - 15}" width="{2 * band:.0f}" ',
            f'height="{HEIGHT - _COLUMN_TOP + 15}"/>',
            bar("invoice", invoice_top, _COLUMN_BOTTOM),
            bar("waiting", top, invoice_top),
            f'<path class="break" d="M{-half - 1:.0f} {_COLUMN_TOP + 14}l{2 * half + 2:.0f} -7"/>',
            text_element(0, top - 7, short_usd(plan.total_usd), "middle", "total"),
            *(
                text_element(0, _COLUMN_BOTTOM + 10 + row * LINE, line, "middle")
                for row, line in enumerate(_name_lines(plan.gpu, pitch - 1))
            ),
            text_element(0, _COUNT_ROW, f"{plan.gpu_count}", "middle", "count"),
            text_element(0, _TIME_ROW, _short_time(plan.hours), "middle", "time"),
            "</g>",
        ]
    )


def _setups(result: WorkloadResult, plan: Plan, switches: Sequence[Plan]) -> str:
    """What the column may turn into as the cost of waiting moves: invoice, days, GPU count and time in words."""
    same_gpu = [other for other in result.ranking.plans if other.gpu == plan.gpu]
    extremes = [min(same_gpu, key=lambda p: p.invoice_usd), min(same_gpu, key=lambda p: p.hours)]
    setups = dict.fromkeys(
        (float(f"{p.invoice_usd:.7g}"), float(f"{p.hours / 24:.7g}"), p.gpu_count, _short_time(p.hours))
        for p in (plan, *switches, *extremes)
        if p.gpu == plan.gpu
    )
    return json.dumps(list(setups), separators=(",", ":"))


def _name_lines(gpu: str, room: float) -> Sequence[str]:
    lines: list[str] = []
    for part in gpu.split("-"):
        if lines and (len(lines) == _NAME_LINES or text_width(f"{lines[-1]}-{part}") <= room - 8):
            lines[-1] += f"-{part}"
        else:
            lines.append(part)
    return [shorten(line, room) for line in lines]


def _short_time(hours: float) -> str:
    return f"{hours / 8760:.3g} y" if hours >= 24_000 else duration(hours).replace("days", "d")


def break_even_chart(winner: Plan, alternatives: Sequence[Plan]) -> Figure:
    rows = sorted(((_cut_to_tie(plan, winner), plan) for plan in alternatives[:_ROWS]), key=lambda row: row[0])
    canvas = _frame(len(rows))
    x = share_scale(min(rows[-1][0], 1), _AXIS_START, _AXIS_END)
    canvas.x_axis(x, "Cut in price per GPU-hour")
    notes = []
    for index, (cut, plan) in enumerate(rows):
        price = plan.usd_per_gpu_hour
        notes.append(f"{usd(price)} now, {usd(price * (1 - cut))} to win" if cut < 1 else "loses even if free")
        y = _row(canvas, index, plan, notes[-1])
        canvas.path(f"M{x(0):.1f} {y}H{max(x(min(cut, 1)), x(0) + 1):.1f}", "bar" if cut < 1 else "bar never")
    return canvas.figure(
        _break_even_title(*rows[0]),
        "The break-even price: how far each rival must fall to take over.",
        "; ".join(f"{plan.gpu} on {plan.provider}: {note}" for (_, plan), note in zip(rows, notes, strict=True)),
    )


def _cut_to_tie(plan: Plan, winner: Plan) -> float:
    """As a share of the plan's price. At 1 or more it would lose even when free."""
    return max(1 - plan.price_for_total(winner.total_usd) / plan.usd_per_gpu_hour, 0)


def _break_even_title(cut: float, plan: Plan) -> str:
    if cut >= 1:
        return "No rival can win on price alone"
    if cut < 0.0005:
        return f"{plan.gpu} on {plan.provider} is level with the pick"
    return f"{plan.gpu} would take over at {percent(cut)} off"


def serving_chart(plans: Sequence[Plan]) -> Figure:
    rows = [(plan, plan.usd_per_million_tokens or 0.0) for plan in plans[:_ROWS]]
    canvas = _frame(len(rows))
    x = money_scale(max(cost for _, cost in rows), _AXIS_START, _AXIS_END)
    canvas.x_axis(x, "Cost per million tokens")
    for index, (plan, cost) in enumerate(rows):
        y = _row(canvas, index, plan, usd(cost))
        canvas.path(f"M{x(0):.1f} {y}H{x(cost):.1f}", "bar" if index else "bar best")
    return canvas.figure(
        "Cost of serving, by GPU",
        "The best plan on each GPU, cheapest first.",
        "; ".join(f"{plan.gpu} on {plan.provider}: {usd(cost)}" for plan, cost in rows),
    )


def _frame(rows: int) -> Canvas:
    bottom = rows * _ROW_HEIGHT + 2
    return Canvas(bottom=bottom, height=bottom + 36)


def _row(canvas: Canvas, index: int, plan: Plan, note: str) -> int:
    """Write a row's name and note, and give the height of its marks."""
    top = index * _ROW_HEIGHT
    room = WIDTH - text_width(note) - 22
    canvas.text(_AXIS_START, top + 9, shorten(f"{plan.gpu_count} × {plan.gpu}, {plan.provider}", room))
    canvas.text(RIGHT, top + 9, note, "end", "unit")
    return top + 22
