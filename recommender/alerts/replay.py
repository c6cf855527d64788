"""The ranking and the alert rules, run over a price history."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import Offer, OfferKey
from runfare.recommender.alerts.alert import Alert, AlertRules
from runfare.recommender.alerts.look import UNLISTED, Look, Stock, offer_key
from runfare.recommender.alerts.quality import Quality, Sample, per_snapshot, time_weighted
from runfare.recommender.alerts.rules import Memory, judge
from runfare.recommender.market import Market
from runfare.recommender.plan import Plan
from runfare.recommender.ranking import Planner
from runfare.recommender.workload import Workload


class Replay(Struct, frozen=True, kw_only=True):
    name: str
    snapshots: int
    winner_changes: int
    alerts: list[Alert]
    time_weighted: Quality
    per_snapshot: Quality


def replay(
    markets: Iterable[tuple[datetime, Market]],
    workloads: Sequence[Workload],
    gpus: Mapping[str, Gpu],
    rules: AlertRules,
) -> list[Replay]:
    """`markets` is oldest first."""
    listings = ReplayedListings()
    followers = [_Follower(Planner(workload, gpus), rules) for workload in workloads]
    for at, market in markets:
        listings.advance(market.offers)
        for follower in followers:
            follower.see(at, market, listings)
    return [follower.result() for follower in followers]


class ReplayedListings:
    """Answers the rules' questions about offers, as the store does for live prices."""

    def __init__(self) -> None:
        self._now: dict[OfferKey, Offer] = {}
        self._before: dict[OfferKey, Stock] = {}

    def advance(self, offers: Sequence[Offer]) -> None:
        earlier, self._now = self._now, {offer.key: offer for offer in offers}
        for key, old in earlier.items():
            new = self._now.get(key)
            if new != old:
                self._before[key] = Stock(old.available) if new else UNLISTED

    def now(self, plan: Plan) -> Stock:
        offer = self._now.get(offer_key(plan))
        return Stock(offer.available) if offer else UNLISTED

    def before(self, plan: Plan) -> Stock | None:
        return self._before.get(offer_key(plan))


class _Follower:
    def __init__(self, planner: Planner, rules: AlertRules) -> None:
        self._planner, self._rules = planner, rules
        self._memory: Memory | None = None
        self._alerts: list[Alert] = []
        self._samples: list[Sample] = []
        self._winner_changes = 0

    def see(self, at: datetime, market: Market, listings: ReplayedListings) -> None:
        look = Look(at=at, workload=self._planner.workload, ranking=self._planner.rank(market, at), listings=listings)
        best = look.ranking.winner
        if self._memory and _pick(self._memory.best) != _pick(best):
            self._winner_changes += 1
        self._memory, alerts = judge(self._memory, look, self._rules)
        self._alerts += alerts
        announced = self._memory and self._memory.announced
        rentable = look.plan_for(announced.pick) if announced else None
        dearer = rentable.total_usd / best.total_usd - 1 if rentable and best else None
        self._samples.append(Sample(at, dearer, sold_out=announced is not None and rentable is None))

    def result(self) -> Replay:
        return Replay(
            name=self._planner.workload.name,
            snapshots=len(self._samples),
            winner_changes=self._winner_changes,
            alerts=self._alerts,
            time_weighted=time_weighted(self._samples),
            per_snapshot=per_snapshot(self._samples),
        )


def _pick(plan: Plan | None) -> tuple[str, str, str] | None:
    return plan.pick if plan else None
