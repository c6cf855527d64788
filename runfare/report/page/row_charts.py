"""Charts with a row for each GPU: break-even prices, and the cost of serving."""

from collections.abc import Sequence

from runfare.recommender.plan import Plan
from runfare.report.figures import percent, usd
from runfare.report.page.canvas import RIGHT, WIDTH, Canvas, Figure
from runfare.report.page.lettering import shorten, text_width
from runfare.report.page.scales import Scale, money_scale

_ROWS = 6
_ROW_HEIGHT = 35
_AXIS_START = 10


def break_even_price(plan: Plan, winner: Plan) -> float | None:
    """The price per GPU-hour at which this plan would tie with the winner. None if it would lose even when free."""
    rent, gap = plan.invoice_usd - plan.disk_usd, plan.total_usd - winner.total_usd
    return plan.usd_per_gpu_hour * (1 - gap / rent) if gap < rent else None


def break_even_chart(winner: Plan, rivals: Sequence[Plan]) -> Figure:
    rows = [(plan, break_even_price(plan, winner)) for plan in rivals[:_ROWS]]
    canvas, x = _frame(len(rows), max(plan.usd_per_gpu_hour for plan, _ in rows), "Price per GPU-hour")
    notes = []
    for index, (plan, price) in enumerate(rows):
        today = usd(plan.usd_per_gpu_hour)
        notes.append(f"{today} now, " + ("loses even if free" if price is None else f"wins below {usd(price)}"))
        y = _row(canvas, index, plan, notes[-1])
        canvas.path(f"M{x(price or 0):.1f} {y}H{x(plan.usd_per_gpu_hour):.1f}", "gap")
        canvas.dot(x(plan.usd_per_gpu_hour), y, 3.5, "today")
        if price is not None:
            canvas.dot(x(price), y, 3.5, "point")
    cuts = [(1 - price / plan.usd_per_gpu_hour, plan.gpu) for plan, price in rows if price is not None]
    return canvas.figure(
        f"{min(cuts)[1]} would break even at {percent(min(cuts)[0])} off"
        if cuts
        else "No discount would change the pick",
        "How far each rival's price must fall, from today's (hollow dot) to break-even (solid).",
        "; ".join(f"{plan.gpu} on {plan.provider}: {note}" for (plan, _), note in zip(rows, notes, strict=True)),
    )


def serving_chart(plans: Sequence[Plan]) -> Figure:
    rows = [(plan, plan.usd_per_million_tokens or 0.0) for plan in plans[:_ROWS]]
    canvas, x = _frame(len(rows), max(cost for _, cost in rows), "Cost per million tokens")
    for index, (plan, cost) in enumerate(rows):
        y = _row(canvas, index, plan, usd(cost))
        canvas.path(f"M{x(0):.1f} {y}H{x(cost):.1f}", "bar" if index else "bar best")
    return canvas.figure(
        "Cost of serving, by GPU",
        "The best plan on each GPU, cheapest first.",
        "; ".join(f"{plan.gpu} on {plan.provider}: {usd(cost)}" for plan, cost in rows),
    )


def _frame(rows: int, highest: float, title: str) -> tuple[Canvas, Scale]:
    bottom = rows * _ROW_HEIGHT + 2
    canvas = Canvas(bottom=bottom, height=bottom + 36)
    x = money_scale(0, highest, _AXIS_START, RIGHT - 16)
    canvas.x_axis(x, title)
    return canvas, x


def _row(canvas: Canvas, index: int, plan: Plan, note: str) -> int:
    """Write a row's name and note, and give the height of its marks."""
    top = index * _ROW_HEIGHT
    room = WIDTH - text_width(note) - 10
    canvas.text(0, top + 9, shorten(f"{plan.gpu_count} × {plan.gpu}, {plan.provider}", room))
    canvas.text(RIGHT, top + 9, note, "end", "unit")
    canvas.path(f"M{_AXIS_START} {top + 23}H{RIGHT}", "grid")
    return top + 23
