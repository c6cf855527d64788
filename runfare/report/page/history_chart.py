"""What the run cost over time, with each change of winner marked."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import groupby, pairwise

from runfare.catalog.figures import count, percent, usd
from runfare.recommender.workload import Workload
from runfare.report.answer import Advice, Answer
from runfare.report.page.canvas import LEFT, RIGHT, TOP, Canvas, Figure, Point
from runfare.report.page.dates import day_text
from runfare.report.page.lettering import shorten
from runfare.report.page.lines import simplified, unbroken_runs
from runfare.report.page.scales import calendar_scale, money_scale
from runfare.storage.page import PastPick

_DAYS_FOR_A_DAILY_LINE = 3
_MARKS = 24
_LABELS = 5
_PLAIN_DESCRIPTION = 6


def history_chart(advice: Advice, recorded: Sequence[PastPick], answer: Answer, zone: tzinfo) -> Figure | None:
    """None until there are two moments to compare."""
    daily = _daily_picks(advice, answer.at)
    by_day = len(daily) >= _DAYS_FOR_A_DAILY_LINE
    picks = daily if by_day else list(recorded)
    winner = advice.ranking.winner if answer.prices != "bundled" else None
    if winner:
        picks.append(PastPick(answer.at, winner.total_usd, winner.provider, winner.gpu, winner.tier))
    costs = [pick.total_usd for pick in picks if pick.total_usd is not None]
    if len(costs) < 2 or picks[-1].at - picks[0].at < timedelta(minutes=20):
        return None

    canvas = Canvas()
    x = calendar_scale(picks[0].at, picks[-1].at, zone, LEFT + 6, RIGHT - 6)
    y = money_scale(max(costs) * 1.1, canvas.bottom, TOP)
    canvas.y_axis(y, _unit(advice.workload))
    canvas.x_axis(x, f"{day_text(picks[0].at, zone)} to {day_text(picks[-1].at, zone)}")

    def place(pick: PastPick) -> Point:
        return x(pick.at.timestamp()), y(pick.total_usd or 0)

    for run in unbroken_runs(picks, lambda pick: pick.at) if by_day else _steps(picks):
        canvas.line(simplified([place(pick) for pick in run]), "cost")
    reigns = _reigns(picks)
    for first, _ in reigns[1:][-_MARKS:]:
        canvas.dot(*place(first), 2.8, "change", _describe(first, zone))
    within_days = [first for first, _ in _reigns(recorded)[1:] if first.at >= picks[0].at] if by_day else []
    if within_days:
        spots = dict.fromkeys(round(place(pick)[0]) for pick in within_days)
        canvas.path("".join(f"M{spot} {canvas.bottom}v-6" for spot in spots), "rug")
    if winner:
        canvas.dot(*place(picks[-1]), 4.5, "pick")
        canvas.label(*place(picks[-1]), [f"now {usd(winner.total_usd)}"], "strong")
    for first, _ in sorted(reigns[-_MARKS:], key=lambda reign: -reign[1])[:_LABELS]:
        canvas.label(*place(first), [shorten(first.gpu or "", 100), shorten(first.provider or "", 100)])
    return canvas.figure(
        _finding(advice, costs, winner is not None),
        _caption(by_day, len(reigns) - 1, bool(within_days)),
        "Latest winners: " + "; ".join(_describe(first, zone) for first, _ in reigns[-_PLAIN_DESCRIPTION:]),
    )


def _unit(workload: Workload) -> str:
    if workload.kind == "inference" and workload.tokens:
        return f"Cost of {count(workload.tokens)} tokens"
    return "Invoice plus waiting" if workload.wait_usd_per_day else "Cost of the run"


def _daily_picks(advice: Advice, now: datetime) -> list[PastPick]:
    return [
        PastPick(datetime.combine(cost.day, time(12), UTC), cost.total_usd, cost.provider, cost.gpu, cost.tier)
        for cost in advice.past_costs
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


def _reigns(picks: Sequence[PastPick]) -> list[tuple[PastPick, timedelta]]:
    """Each winner's first moment, and how long it was seen to lead."""
    feasible = (pick for pick in picks if pick.total_usd is not None)
    spells = [list(spell) for _, spell in groupby(feasible, key=lambda pick: pick.pick)]
    return [(spell[0], spell[-1].at - spell[0].at) for spell in spells]


def _finding(advice: Advice, costs: Sequence[float], ends_now: bool) -> str:
    standing = advice.insight.standing
    if ends_now and standing and standing.days >= _DAYS_FOR_A_DAILY_LINE:
        change = costs[-1] / standing.median_usd - 1
        side = "above" if change > 0 else "below"
        against = "at" if abs(change) < 0.005 else f"{percent(abs(change))} {side}"
        return f"Today's cost is {against} the {standing.days}-day median"
    low, high = usd(min(costs)), usd(max(costs))
    return f"The cost has held at {low}" if low == high else f"The cost has ranged from {low} to {high}"


def _caption(by_day: bool, changes: int, within_days: bool) -> str:
    line = "At each day's best price." if by_day else "The best plan at each refresh."
    marked = f"the last {_MARKS} of {changes} changes" if changes > _MARKS else "a change"
    steady = "Each day had the same winner." if by_day else "The winner has not changed."
    rings = f"Rings mark {marked} of winner." if changes else steady
    return f"{line} {rings}" + (" Ticks on the axis mark changes between refreshes." if within_days else "")


def _describe(pick: PastPick, zone: tzinfo) -> str:
    return f"{day_text(pick.at, zone)}: {pick.gpu} on {pick.provider}, {usd(pick.total_usd or 0)}"
