"""Each plan's invoice against the time until it is done, with the frontier and the deadline."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import pairwise

from runfare.catalog.figures import duration, usd
from runfare.recommender.plan import Plan
from runfare.report.answer import Advice
from runfare.report.page.canvas import LEFT, RIGHT, TOP, Canvas, Figure, Point
from runfare.report.page.lettering import shorten
from runfare.report.page.scales import Scale, log_hours_scale, money_scale

_OTHER_PLANS = 50
_LABELS = 6
_DOT_SPACING = 7
_LITTLE_MORE = 1.05
_DEAREST = 4  # times the winner's invoice: a plan beyond that would squeeze the rest into a corner


def time_chart(advice: Advice, now: datetime) -> Figure:
    winner, *rest = advice.ranking.plans
    ceiling = _DEAREST * winner.invoice_usd
    frontier = [plan for plan in advice.insight.frontier if plan.invoice_usd <= ceiling] or [winner]
    others = [plan for plan in rest[:_OTHER_PLANS] if plan.invoice_usd <= ceiling]
    deadline = advice.workload.hours_allowed(now)
    canvas = Canvas()
    x, y = _scales([winner, *frontier, *others], deadline, canvas.bottom)

    def place(plan: Plan) -> Point:
        return round(x(plan.hours)), round(y(plan.invoice_usd))

    canvas.y_axis(y, "Invoice")
    canvas.x_axis(x, "Time until done, log scale")
    if deadline is not None:
        _draw_deadline(canvas, x(deadline), deadline)
    canvas.specks(map(place, others))
    corners = list(dict.fromkeys(map(place, frontier)))
    canvas.line(_stairs(corners, x(deadline) if deadline else RIGHT), "frontier")
    marked = _spaced([winner, frontier[-1], *frontier], place)[1:]
    for plan in marked:
        canvas.dot(*place(plan), 3, "point", _describe(plan))
    canvas.dot(*place(winner), 5, "pick", _describe(winner))

    canvas.label(*place(winner), [_name(winner), "the pick"], "strong")
    first_of_each_gpu = {plan.gpu: plan for plan in reversed(marked)}
    for plan in [plan for plan in marked if plan is first_of_each_gpu[plan.gpu]][:_LABELS]:
        canvas.label(*place(plan), [_name(plan)])
    return canvas.figure(
        _finding(winner, frontier),
        "On the frontier, no plan is both cheaper and sooner."
        + (" Grey dots are other plans." if others else "")
        + (" The dearest are left out." if len(frontier) < len(advice.insight.frontier) else ""),
        "On the frontier: " + "; ".join(map(_describe, [winner, *marked[:_LABELS]])),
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


def _stairs(points: Sequence[Point], end: float) -> list[Point]:
    """Steps, because there is nothing to rent between two plans."""
    corners = (corner for before, after in pairwise(points) for corner in ((after[0], before[1]), after))
    return [points[0], *corners, (end, points[-1][1])]


def _finding(winner: Plan, frontier: Sequence[Plan]) -> str:
    much_faster = [plan for plan in frontier if plan.hours < 0.6 * winner.hours] or [frontier[0]]
    bargains = (plan for plan in much_faster if plan.invoice_usd <= _LITTLE_MORE * winner.invoice_usd)
    faster = next(bargains, much_faster[-1])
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
