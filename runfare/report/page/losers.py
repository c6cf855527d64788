"""Why the others lost: dearer plans against the winner, and offers that were ruled out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runfare.recommender.plan import Obstacle, Plan, Rejected
from runfare.report.figures import percent, usd

_EXAMPLES = 2
_SAME = 0.01
_OBSTACLES: dict[Obstacle, str] = {
    "memory": "Too little memory",
    "deadline": "Would miss the deadline",
    "stock": "Not in stock",
    "host": "The host leaves too soon",
    "gpu_count": "Not sold in the size asked for",
    "stale": "Stale price",
    "suspect": "Suspect price",
    "unmeasured": "Speed not known",
    "tier": "Tier not allowed",
    "filter": "Filtered out",
    "unrecognised": "GPU not recognised",
}


class RuledOut(NamedTuple):
    heading: str
    total: int
    examples: list[Rejected]


def ruled_out(rejected: Sequence[Rejected]) -> list[RuledOut]:
    """By obstacle, those that a reader can do most about first."""
    groups: dict[Obstacle, list[Rejected]] = defaultdict(list)
    for each in rejected:
        groups[each.obstacle].append(each)
    return [
        RuledOut(heading, len(groups[obstacle]), _varied(groups[obstacle]))
        for obstacle, heading in _OBSTACLES.items()
        if obstacle in groups
    ]


def why_it_lost(plan: Plan, winner: Plan, *, serving: bool) -> str:
    rate = (plan.usd_per_gpu_hour * plan.gpu_count) / (winner.usd_per_gpu_hour * winner.gpu_count)
    time = plan.hours / winner.hours
    costs = _compared(
        rate, "costs the same an hour", "costs {} more an hour", "costs {} less an hour", "costs {} as much an hour"
    )
    takes = _compared(time, "takes as long", "takes {} longer", "takes {} less time", "takes {} as long")
    joint = "but" if min(rate, time) < 1 - _SAME and max(rate, time) > 1 + _SAME else "and"
    term = f", with a {plan.term_months:g}-month commitment" if plan.term_months else ""
    gap = plan.total_usd - winner.total_usd
    if serving:
        return f"{costs} {joint} {takes}: {percent(gap / winner.total_usd)} more a token."
    return f"{costs} {joint} {takes}{term}: " + (f"{usd(gap)} more in all." if gap >= 0.005 else "a tie.")


def _compared(ratio: float, same: str, more: str, less: str, times: str) -> str:
    if abs(ratio - 1) < _SAME:
        return same
    if ratio >= 2:
        return times.format(f"{ratio:,.1f} times")
    return (more if ratio > 1 else less).format(percent(min(abs(ratio - 1), 0.99)))


def _varied(rejected: Sequence[Rejected]) -> list[Rejected]:
    by_gpu: dict[str, Rejected] = {}
    for each in rejected:
        by_gpu.setdefault(each.gpu or each.label, each)
        if len(by_gpu) == _EXAMPLES:
            break
    return list(by_gpu.values())
