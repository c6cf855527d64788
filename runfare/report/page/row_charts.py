"""Charts with a row for each GPU: break-even prices, and the cost of serving."""

from collections.abc import Sequence

from runfare.catalog.figures import percent, usd
from runfare.recommender.plan import Plan
from runfare.report.page.canvas import RIGHT, WIDTH, Canvas, Figure
from runfare.report.page.lettering import shorten, text_width
from runfare.report.page.scales import money_scale, share_scale

_ROWS = 6
_ROW_HEIGHT = 35
_AXIS_START, _AXIS_END = 9, RIGHT - 18


def break_even_chart(winner: Plan, rivals: Sequence[Plan]) -> Figure:
    rows = sorted(((_cut_to_tie(plan, winner), plan) for plan in rivals[:_ROWS]), key=lambda row: row[0])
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
        _nearest_rival(*rows[0]),
        "The break-even price: how far each rival must fall to take over.",
        "; ".join(f"{plan.gpu} on {plan.provider}: {note}" for (_, plan), note in zip(rows, notes, strict=True)),
    )


def _cut_to_tie(plan: Plan, winner: Plan) -> float:
    """As a share of the plan's price. At 1 or more it would lose even when free."""
    return max(1 - plan.price_for_total(winner.total_usd) / plan.usd_per_gpu_hour, 0)


def _nearest_rival(cut: float, plan: Plan) -> str:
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
