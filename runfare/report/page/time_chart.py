"""Each plan's invoice against the time until it is done, with the frontier and the deadline."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from runfare.catalog.figures import duration, usd
from runfare.recommender.plan import Plan
from runfare.report.answer import Advice
from runfare.report.page.canvas import LEFT, RIGHT, TOP, Canvas, Figure, Point
from runfare.report.page.lettering import shorten
from runfare.report.page.scales import Scale, log_hours_scale, log_money_scale, money_scale

_OTHER_PLANS = 50
_FRONTIER_PLANS = 24
_LABELS = 7
_DEAREST = 3  # times the frontier's dearest plan: a plan beyond that would squeeze the rest into a corner


def time_chart(advice: Advice, now: datetime) -> Figure:
    winner, *rest = advice.ranking.plans
    frontier = _thinned(advice.insight.frontier or [winner])
    ceiling = _DEAREST * max(plan.invoice_usd for plan in (winner, *frontier))
    others = [plan for plan in rest[:_OTHER_PLANS] if plan.invoice_usd <= ceiling]
    deadline = advice.workload.hours_allowed(now)
    canvas = Canvas()
    x, y = _scales([winner, *frontier, *others], deadline, canvas.bottom)

    def place(plan: Plan) -> Point:
        return x(plan.hours), y(plan.invoice_usd)

    canvas.y_axis(y, "Invoice, log scale" if y.log else "Invoice")
    canvas.x_axis(x, "Time until done, log scale")
    if deadline is not None:
        _draw_deadline(canvas, x(deadline), deadline)
    canvas.specks(map(place, others))
    canvas.line(_stairs([*map(place, frontier)], x(deadline) if deadline else RIGHT), "frontier")
    for plan in frontier:
        canvas.dot(*place(plan), 3, "point", _describe(plan))
    canvas.dot(*place(winner), 5, "pick", _describe(winner))

    canvas.label(*place(winner), [_name(winner), "the pick"], "strong")
    named = {_name(winner)}
    for plan in (frontier[0], frontier[-1], *(switch.plan for switch in advice.insight.wait_switches), *frontier):
        if len(named) < _LABELS and plan in frontier and _name(plan) not in named:
            named.add(_name(plan))
            canvas.label(*place(plan), [_name(plan)])
    return canvas.figure(
        _finding(winner, frontier),
        "The line is the frontier: no plan is both cheaper and sooner than one on it."
        + (" Grey dots are the next best." if others else ""),
        "The frontier, fastest first: " + "; ".join(map(_describe, frontier[:8])),
    )


def _thinned(frontier: Sequence[Plan]) -> Sequence[Plan]:
    if len(frontier) <= _FRONTIER_PLANS:
        return frontier
    return [frontier[round(index * (len(frontier) - 1) / (_FRONTIER_PLANS - 1))] for index in range(_FRONTIER_PLANS)]


def _scales(plans: Sequence[Plan], deadline: float | None, bottom: float) -> tuple[Scale, Scale]:
    hours = [max(plan.hours, 1e-6) for plan in plans] + ([] if deadline is None else [deadline])
    cheapest, dearest = min(plan.invoice_usd for plan in plans), max(plan.invoice_usd for plan in plans)
    margin = max((max(hours) / min(hours)) ** 0.06, 1.1)
    x = log_hours_scale(min(hours) / margin, max(hours) * margin, LEFT, RIGHT)
    if dearest > 12 * cheapest > 0:
        return x, log_money_scale(cheapest / (dearest / cheapest) ** 0.2, dearest * 1.15, bottom, TOP)
    return x, money_scale(dearest, bottom, TOP)


def _draw_deadline(canvas: Canvas, x: float, hours: float) -> None:
    canvas.path(f"M{x:.1f} {TOP}H{RIGHT}V{canvas.bottom}H{x:.1f}z", "late")
    canvas.line([(x, TOP - 8), (x, canvas.bottom)], "deadline")
    canvas.text(max(min(x + 30, RIGHT), 210), 7, f"deadline: {duration(hours)}", "end")


def _stairs(points: Sequence[Point], end: float) -> list[Point]:
    """Steps, because there is nothing to rent between two plans."""
    corners = (corner for before, after in pairwise(points) for corner in ((after[0], before[1]), after))
    return [points[0], *corners, (end, points[-1][1])]


def _finding(winner: Plan, frontier: Sequence[Plan]) -> str:
    fastest, cheapest = frontier[0], frontier[-1]
    if fastest.hours < 0.95 * winner.hours:
        return f"Finishing in {duration(fastest.hours)} would cost {usd(fastest.invoice_usd - winner.invoice_usd)} more"
    if cheapest.invoice_usd < 0.95 * winner.invoice_usd:
        return f"Waiting {duration(cheapest.hours)} would save {usd(winner.invoice_usd - cheapest.invoice_usd)}"
    return "No plan is much faster or much cheaper"


def _name(plan: Plan) -> str:
    return shorten(f"{plan.gpu_count} × {plan.gpu}", 125)


def _describe(plan: Plan) -> str:
    return f"{plan.gpu_count} × {plan.gpu} on {plan.provider}: {usd(plan.invoice_usd)} in {duration(plan.hours)}"
