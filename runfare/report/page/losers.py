"""Why the others lost: dearer plans against the winner, and offers that were ruled out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runfare.catalog.figures import duration, percent, usd
from runfare.recommender.plan import Obstacle, Plan, Rejected

_REASONS, _NAMES = 2, 3
_SELF_EVIDENT: tuple[Obstacle, ...] = ("stock", "tier", "suspect", "unrecognised")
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


def why_it_lost(plan: Plan, winner: Plan, *, serving: bool) -> str:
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
    if rejected[0].obstacle not in _SELF_EVIDENT:
        return " ".join(f"{gpu} on {each.provider}: {_detail(each)}." for gpu, each in by_gpu[:_REASONS])
    named = [f"{gpu} on {each.provider}" for gpu, each in by_gpu[:_NAMES]]
    return ", ".join(named) + (" and others." if len(rejected) > len(named) else ".")


def _detail(rejected: Rejected) -> str:
    """Without the opening words that only repeat the heading."""
    repeats = rejected.obstacle in ("memory", "deadline")
    return (rejected.reason.split(": ", 1)[-1] if repeats else rejected.reason).rstrip(".")
