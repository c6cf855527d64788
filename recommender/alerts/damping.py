"""Suppressing alerts about a winner that keeps changing, as in BGP route flap damping.

Each change of the best offer adds a penalty, which decays. Each recent winner has a lead: the loss x hours that it
would have saved against the announced pick, less what it would have cost while it was more expensive or sold out.
A change is announced once its lead reaches patience x penalty, so an offer that is cheap but seldom in stock never is.
"""

from datetime import datetime, timedelta

from msgspec import Struct, field
from msgspec.structs import replace

from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.alerts.change import Change, differs
from runfare.recommender.alerts.observation import Observation
from runfare.recommender.plan import Pick, Plan

HALF_LIFE = timedelta(hours=72)
SOLD_OUT_LOSS = 0.2  # a pick that cannot be rented counts as this much more expensive than the best
LONGEST_SOLD_OUT = timedelta(hours=5)  # longest delay before alerting on a sold-out pick
REMEMBERED = timedelta(days=14)  # a pick that has not won for this long counts as new
_HOUR = timedelta(hours=1)


class Lead(Struct, frozen=True):
    total: float = 0.0  # loss x hours
    rate: float = 0.0  # the loss seen at the last observation, which is taken to hold until the next

    def after(self, hours: float, rate: float) -> "Lead":
        return Lead(max(0.0, self.total + self.rate * hours), rate)


class Candidate(Struct, frozen=True):
    """A pick that has won recently."""

    pick: Pick
    won_at: datetime
    lowest_usd: float  # of its totals since it first won
    highest_usd: float
    has_sold_out: bool = False
    lead: Lead = Lead()

    def after(self, hours: float, observation: Observation, announced_loss: float) -> "Candidate":
        plan = observation.plan_for(self.pick)
        totals = [self.lowest_usd, self.highest_usd, *([plan.total_usd] if plan else [])]
        lead = self.lead.after(hours, announced_loss - _loss(self.pick, observation))
        return Candidate(self.pick, self.won_at, min(totals), max(totals), self.has_sold_out or plan is None, lead)


class Damper(Struct, frozen=True, kw_only=True):
    seen_at: datetime
    penalty: float = field(default=0.0, name="heat")  # stored JSON keeps its released keys
    changed_at: datetime | None = None
    candidates: tuple[Candidate, ...] = field(default=(), name="rivals")
    other_lead: Lead = Lead()  # of a change with no new winner: a new cost, or nothing feasible
    sold_out_since: datetime | None = None  # of the announced pick

    def is_quiet(self, now: datetime, rules: AlertRules) -> bool:
        return self.changed_at is None or now - self.changed_at >= rules.quiet_spell

    def candidate(self, plan: Plan) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.pick == plan.pick), None)

    def is_new_low(self, plan: Plan, by: float) -> bool:
        """True too for a pick that has not won recently."""
        candidate = self.candidate(plan)
        return candidate is None or (
            plan.total_usd < candidate.lowest_usd and differs(candidate.lowest_usd, plan.total_usd, by=by)
        )

    def has_sold_out(self, plan: Plan) -> bool:
        candidate = self.candidate(plan)
        return candidate is not None and candidate.has_sold_out

    def is_new_high(self, plan: Plan, by: float) -> bool:
        candidate = self.candidate(plan)
        return bool(
            candidate
            and plan.total_usd > candidate.highest_usd
            and differs(candidate.highest_usd, plan.total_usd, by=by)
        )

    def penalised(self, now: datetime) -> "Damper":
        return replace(self, penalty=self.penalty + 1, changed_at=now)

    def advanced(
        self, observation: Observation, announced: Plan | None, leader: Plan | None, change: Change | None
    ) -> "Damper":
        """The state as of this observation. `change` is how it differs from the announced plan."""
        elapsed = max(observation.at - self.seen_at, timedelta(0))  # clocks are sometimes set back
        hours = elapsed / _HOUR
        candidates = {
            candidate.pick: candidate for candidate in self.candidates if observation.at - candidate.won_at < REMEMBERED
        }
        for plan in filter(None, (leader, change.plan if change else None)):
            known = candidates.get(plan.pick, Candidate(plan.pick, observation.at, plan.total_usd, plan.total_usd))
            candidates[plan.pick] = replace(known, won_at=observation.at)
        announced_loss = _loss(announced.pick, observation) if announced else 0.0
        sold_out = announced is not None and observation.plan_for(announced.pick) is None
        return replace(
            self,
            seen_at=observation.at,
            penalty=self.penalty * 0.5 ** (elapsed / HALF_LIFE),
            candidates=tuple(candidate.after(hours, observation, announced_loss) for candidate in candidates.values()),
            other_lead=self.other_lead.after(hours, _other_loss(change)),
            sold_out_since=(self.sold_out_since or observation.at) if sold_out else None,
        )

    def lets_through(self, change: Change, rules: AlertRules) -> bool:
        if self.sold_out_since and self.seen_at - self.sold_out_since >= LONGEST_SOLD_OUT:
            return True
        candidate = self.candidate(change.plan) if change.kind == "winner" and change.plan else None
        return (candidate.lead if candidate else self.other_lead).total >= rules.patience * self.penalty

    def settled(self, observation: Observation, announced: Plan | None) -> "Damper":
        """Reset the leads after an announcement, to count against the new pick."""
        candidates = tuple(replace(candidate, lead=Lead()) for candidate in self.candidates)
        return replace(self, candidates=candidates, other_lead=Lead(), sold_out_since=None).advanced(
            observation, announced, announced, None
        )


def _loss(pick: Pick, observation: Observation) -> float:
    plan, best = observation.plan_for(pick), observation.ranking.winner
    return _share_apart(best, plan) if plan and best else SOLD_OUT_LOSS


def _other_loss(change: Change | None) -> float:
    if change is None or change.kind == "winner":
        return -SOLD_OUT_LOSS
    return _share_apart(change.previous, change.plan) if change.previous and change.plan else SOLD_OUT_LOSS


def _share_apart(base: Plan, other: Plan) -> float:
    return abs(other.total_usd / base.total_usd - 1) if base.total_usd > 0 else 0.0
