"""One workload's section of the page: what changed, runners-up, rejected offers and the waiting-cost slider."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from typing import NamedTuple

from runfare.recommender.bill import wait_usd
from runfare.recommender.insight import WaitSwitch
from runfare.recommender.plan import Obstacle, Plan, Rejected
from runfare.report.alerts import cost_move
from runfare.report.page.charts import break_even_chart, history_chart, serving_chart, time_chart, u_curve
from runfare.report.page.svg import Figure
from runfare.report.result import Results, WorkloadResult
from runfare.storage.trends import PastPick
from runfare.util.formatting import duration, moment_text, percent, usd

_NOTICEABLE = 0.005

_REASONS, _NAMES = 2, 3
_NEEDS_NO_DETAIL: tuple[Obstacle, ...] = ("stock", "tier", "suspect", "unrecognised")
_SAME = 0.01
_OBSTACLES: dict[Obstacle, str] = {
    "memory": "Too little memory",
    "deadline": "Would miss the deadline",
    "stock": "Not in stock",
    "host": "The host leaves too soon",
    "disk": "Too little disk",
    "gpu_count": "Not sold in the size asked for",
    "stale": "Stale price",
    "suspect": "Suspect price",
    "unmeasured": "Speed not known",
    "tier": "Tier not allowed",
    "filter": "Filtered out",
    "unrecognised": "GPU not recognised",
}

_SLIDER_ROWS = 8
_FINE_TO_COARSE = ((1, 1.5, 2, 3, 4, 5, 7.5), (1, 2, 5), (1,))
_HIGH_WAIT_USD_PER_DAY = 2000  # some plan always saves a minute at an absurd price, and would stretch the slider

PLANS_SHOWN = 20
RANGE_WIDTH = 140
_RUNNERS_UP = 4


def _what_changed(winner: Plan | None, recorded: Sequence[PastPick], now: datetime, zone: tzinfo) -> str:
    if not recorded:
        return "No earlier refresh to compare with."
    differing = [index for index, pick in enumerate(recorded) if _differs(pick, winner)]
    if not differing:
        return (
            "Nothing yet: this is its first refresh."
            if recorded[0].at >= now
            else f"Nothing since {moment_text(recorded[0].at, zone)}."
        )
    before, later = recorded[differing[-1]], recorded[differing[-1] + 1 :]
    when = moment_text(later[0].at, zone) if later else "Since the last refresh"
    if before.total_usd is None:
        return f"{when}: feasible again."
    previous = f"{before.gpu} on {before.provider} ({before.tier}) at {usd(before.total_usd)}"
    if winner is None:
        return f"{when}: no longer feasible. It was {previous}."
    if before.pick != winner.pick:
        return f"{when}: a new winner. It was {previous}."
    return f"{when}: the same winner, its total {cost_move(before.total_usd, winner.total_usd)}."


def _differs(pick: PastPick, winner: Plan | None) -> bool:
    if winner is None or pick.total_usd is None:
        return (winner is None) != (pick.total_usd is None)
    return pick.pick != winner.pick or abs(pick.total_usd - winner.total_usd) > _NOTICEABLE * winner.total_usd


class RuledOut(NamedTuple):
    heading: str
    total: int
    examples: str


def ruled_out(rejected: Sequence[Rejected]) -> list[RuledOut]:
    """By obstacle, those that a reader can do most about first."""
    groups: dict[Obstacle, list[Rejected]] = defaultdict(list)
    for each in rejected:
        groups[each.obstacle].append(each)
    return [
        RuledOut(heading, len(groups[obstacle]), _examples(groups[obstacle]))
        for obstacle, heading in _OBSTACLES.items()
        if obstacle in groups
    ]


def _why_it_lost(plan: Plan, winner: Plan, *, serving: bool) -> str:
    gap, saved = plan.total_usd - winner.total_usd, winner.invoice_usd - plan.invoice_usd
    if saved >= 0.01 and not serving:
        waiting = usd(plan.wait_usd - winner.wait_usd)
        return f"saves {usd(saved)} on the invoice but takes {duration(plan.hours)}, which adds {waiting} of waiting."
    rate = (plan.usd_per_gpu_hour * plan.gpu_count) / (winner.usd_per_gpu_hour * winner.gpu_count)
    time = plan.hours / winner.hours
    costs = _compared(rate, "about the same", "{} more", "{} less", "{} as much")
    takes = _compared(time, "about as long", "{} longer", "{} less time", "{} as long")
    joint = "but" if min(rate, time) < 1 - _SAME and max(rate, time) > 1 + _SAME else "and"
    if serving:
        speed = (plan.tokens_per_s or 1) / (winner.tokens_per_s or 1)
        serves = _compared(speed, "about as many", "{} more", "{} fewer", "{} as many")
        return f"costs {costs} an hour {joint} serves {serves} tokens: {percent(gap / winner.total_usd)} more a token."
    reason = f"costs {costs} an hour {joint} takes {takes}"
    if plan.billed_hours > 1.1 * plan.hours:
        reason += f", and is billed for {duration(plan.billed_hours)}"
    if plan.disk_usd - winner.disk_usd > max(gap / 2, 0.01):
        reason += f", with {usd(plan.disk_usd)} for disk"
    return f"{reason}: {usd(gap)} more in all." if gap >= 0.005 else f"{reason}: a tie."


def _compared(ratio: float, same: str, more: str, less: str, times: str) -> str:
    if abs(ratio - 1) < _SAME:
        return same
    if ratio >= 2:
        return times.format(f"{ratio:,.1f} times")
    return (more if ratio > 1 else less).format(percent(min(abs(ratio - 1), 0.99)))


def _examples(rejected: Sequence[Rejected]) -> str:
    by_gpu = list({each.gpu or each.label: each for each in rejected}.items())
    if rejected[0].obstacle not in _NEEDS_NO_DETAIL:
        return " ".join(f"{gpu} on {each.provider}: {_detail(each)}." for gpu, each in by_gpu[:_REASONS])
    named = [f"{gpu} on {each.provider}" for gpu, each in by_gpu[:_NAMES]]
    return ", ".join(named) + (" and others." if len(rejected) > len(named) else ".")


def _detail(rejected: Rejected) -> str:
    """Without the opening words that only repeat the heading."""
    repeats = rejected.obstacle in ("memory", "deadline")
    return (rejected.reason.split(": ", 1)[-1] if repeats else rejected.reason).rstrip(".")


class Waiting(NamedTuple):
    stops: list[float]
    switches: list[WaitSwitch]  # those that hold at some stop
    ends: list[float | None]  # the cost at which each stops winning, perhaps to a plan that is left out
    current: int  # which of them holds at the configured cost
    left_out: bool


def waiting(result: WorkloadResult) -> Waiting | None:
    every, configured = result.insight.wait_switches, result.workload.wait_usd_per_day
    if not every or result.workload.kind_spec.continuous:
        return None
    starts = [switch.from_usd_per_day for switch in every]
    horizon = max(_HIGH_WAIT_USD_PER_DAY, 20 * configured, every[0].plan.invoice_usd)
    thresholds = [max(amount, 1) for amount in (*starts, configured) if 0 < amount <= horizon]
    low, high = max(min([*thresholds, 20]) / 2, 1), min(4 * max([*thresholds, 100]), 2 * horizon)
    for multiples in _FINE_TO_COARSE:
        stops = sorted({0.0, configured, *_round_sums(low, high, multiples)})
        reached = sorted({bisect_right(starts, stop) - 1 for stop in stops})
        if len(reached) <= _SLIDER_ROWS:
            break
    current = reached.index(bisect_right(starts, configured) - 1)
    ends = [[*starts, None][index + 1] for index in reached]
    return Waiting(stops, [every[index] for index in reached], ends, current, len(reached) < len(every))


def _round_sums(low: float, high: float, multiples: Sequence[float]) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    return [amount for power in powers for multiple in multiples if low <= (amount := multiple * 10.0**power) <= high]


@dataclass
class Section:
    anchor: str
    result: WorkloadResult
    results: Results
    recorded: Sequence[PastPick]
    zone: tzinfo

    @property
    def serving(self) -> bool:
        return self.result.workload.kind_spec.priced_per_token

    @property
    def waits(self) -> bool:
        return self.result.workload.wait_usd_per_day > 0 and not self.serving

    @property
    def plans(self) -> list[Plan]:
        return self.result.ranking.plans[:PLANS_SHOWN]

    @property
    def changed(self) -> str:
        return _what_changed(self.result.ranking.winner, self.recorded, self.results.at, self.zone)

    @property
    def invoice_range(self) -> tuple[float, float]:
        """The winner's range without the waiting, which nobody has to budget for."""
        workload, plan = self.result.workload, self.plans[0]
        low = plan.total_low_usd - wait_usd(workload, plan.hours_low)
        return low, plan.total_high_usd - wait_usd(workload, plan.hours_high)

    @cached_property
    def best_by_gpu(self) -> dict[str, Plan]:
        best: dict[str, Plan] = {}
        for plan in self.result.ranking.plans:
            best.setdefault(plan.gpu, plan)
        return best

    @cached_property
    def alternatives(self) -> list[Plan]:
        """The best plan on each other GPU, or else the other providers of the only one."""
        return list(self.best_by_gpu.values())[1:] or self.plans[1:]

    @cached_property
    def _range_axis(self) -> tuple[float, float]:
        """Far costlier plans run off the end, so that the near ones can be told apart."""
        end = min(max(plan.total_high_usd for plan in self.plans), 3 * self.plans[0].total_high_usd)
        return 0.95 * min(plan.total_low_usd for plan in self.plans), end

    def range_marks(self, plan: Plan) -> list[int]:
        start, end = self._range_axis
        amounts = (plan.total_low_usd, plan.total_usd, plan.total_high_usd)
        return [round(RANGE_WIDTH * min((amount - start) / (end - start), 1)) for amount in amounts]

    def per_dollar_of_total(self, plan: Plan) -> float:
        """Turns a total into what the table shows: itself, or for serving the cost of a million tokens."""
        return (plan.usd_per_million_tokens or 0) / plan.total_usd if self.serving else 1.0

    @cached_property
    def by_gpu(self) -> Figure:
        if self.serving:
            return serving_chart(list(self.best_by_gpu.values()))
        switches = [switch.plan for switch in self.waiting.switches] if self.waiting else []
        return u_curve(self.result, self.best_by_gpu, switches)

    @cached_property
    def against_time(self) -> Figure | None:
        return None if self.serving else time_chart(self.result, self.results.at)

    @cached_property
    def history(self) -> Figure | None:
        return history_chart(self.result, self.recorded, self.results, self.zone)

    @cached_property
    def break_even(self) -> Figure | None:
        return break_even_chart(self.plans[0], self.alternatives) if self.alternatives else None

    @cached_property
    def waiting(self) -> Waiting | None:
        return waiting(self.result)

    @cached_property
    def runners_up(self) -> list[tuple[Plan, str]]:
        return [
            (plan, _why_it_lost(plan, self.plans[0], serving=self.serving)) for plan in self.alternatives[:_RUNNERS_UP]
        ]

    @cached_property
    def ruled_out(self) -> list[RuledOut]:
        return ruled_out(self.result.ranking.rejected)
