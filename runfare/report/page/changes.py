"""What changed for a workload. It reads the recorded winners, not the alerts, which are damped."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from runfare.catalog.figures import usd
from runfare.recommender.plan import Plan
from runfare.report.alert_wording import cost_move
from runfare.report.page.dates import moment_text
from runfare.storage.page import PastPick

_NOTICEABLE = 0.005


def what_changed(winner: Plan | None, recorded: Sequence[PastPick], now: datetime, zone: tzinfo) -> str:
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
