"""The U-curve: invoice plus waiting for each GPU, slowest first. The page's script moves its columns."""

import json
from collections.abc import Sequence
from itertools import chain

from runfare.catalog.figures import duration, usd
from runfare.recommender.plan import Plan
from runfare.report.answer import Advice
from runfare.report.page.canvas import HEIGHT, LEFT, RIGHT, Canvas, Figure, plain, text_element
from runfare.report.page.lettering import LINE, shorten, text_width
from runfare.report.page.scales import Scale, round_step, short_usd

_COLUMNS = 7
_TOP, _BOTTOM = 30, HEIGHT - 74
_NAME_LINES = 3
_COUNT_ROW, _TIME_ROW = HEIGHT - 22, HEIGHT - 9
_STEPS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)
_TALLEST = 4  # times the winner: a taller column is cut, or it would flatten the rest


def u_curve(advice: Advice, best_by_gpu: dict[str, Plan], switches: Sequence[Plan]) -> Figure:
    """`switches` are the plans that win at the costs of waiting that the slider reaches."""
    plans = sorted(_chosen(best_by_gpu, switches), key=lambda plan: -plan.hours)
    winner = advice.ranking.plans[0]
    step = round_step(min(max(plan.total_usd for plan in plans), _TALLEST * winner.total_usd) / 4, _STEPS)
    scale = Scale(0, 4 * step, _BOTTOM, _TOP, [(i * step, short_usd(i * step)) for i in range(5)])
    pitch = (RIGHT - LEFT) / len(plans)

    canvas = Canvas(bottom=_BOTTOM)
    canvas.y_axis(scale, "Cost of the run")
    canvas.text(LEFT - 4, _COUNT_ROW, "GPUs", "end", "unit")
    canvas.text(LEFT - 4, _TIME_ROW, "Time", "end", "unit")
    canvas.add(f'<g class="columns" data-top="{_TOP}" data-bottom="{_BOTTOM}">')
    for index, plan in enumerate(plans):
        canvas.add(_column(advice, plan, switches, LEFT + (index + 0.5) * pitch, pitch, scale))
    canvas.add("</g>")
    canvas.path(f"M{LEFT} {_BOTTOM}H{RIGHT}", "axis")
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


def _column(advice: Advice, plan: Plan, switches: Sequence[Plan], x: float, pitch: float, scale: Scale) -> str:
    half = min(pitch * 0.34, 22)
    invoice_top, top = (scale(min(amount, scale.high)) for amount in (plan.invoice_usd, plan.total_usd))
    styles = ["column", *["best"] * (plan is advice.ranking.winner), *["cut"] * (plan.total_usd > scale.high)]
    band = min(pitch / 2, 52)

    def bar(style: str, upper: float, lower: float) -> str:
        size = f'width="{2 * half:.0f}" height="{lower - upper:.1f}"'
        return f'<rect class="{style}" x="{-half:.0f}" y="{upper:.1f}" {size}/>'

    return "".join(
        [
            f'<g class="{" ".join(styles)}" transform="translate({x:.1f})" data-gpu="{plain(plan.gpu)}" ',
            f'data-setups="{plain(_setups(advice, plan, switches))}">',
            f'<rect class="band" x="{-band:.0f}" y="{_TOP - 15}" width="{2 * band:.0f}" ',
            f'height="{HEIGHT - _TOP + 15}"/>',
            bar("invoice", invoice_top, _BOTTOM),
            bar("waiting", top, invoice_top),
            f'<path class="break" d="M{-half - 1:.0f} {_TOP + 14}l{2 * half + 2:.0f} -7"/>',
            text_element(0, top - 7, short_usd(plan.total_usd), "middle", "total"),
            *(
                text_element(0, _BOTTOM + 10 + row * LINE, line, "middle")
                for row, line in enumerate(_name_lines(plan.gpu, pitch - 1))
            ),
            text_element(0, _COUNT_ROW, f"{plan.gpu_count}", "middle", "count"),
            text_element(0, _TIME_ROW, _short_time(plan.hours), "middle", "time"),
            "</g>",
        ]
    )


def _setups(advice: Advice, plan: Plan, switches: Sequence[Plan]) -> str:
    """What the column may turn into as the cost of waiting moves: invoice, days, GPU count and time in words."""
    same_gpu = [other for other in advice.ranking.plans if other.gpu == plan.gpu]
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
