"""What the rules are shown of one workload at one moment."""

import hashlib
from datetime import datetime
from typing import Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.offer import OfferKey
from runfare.recommender.alerts.alert import AlertRules
from runfare.recommender.plan import Plan, Ranking
from runfare.recommender.workload import Workload


class Stock(Struct, frozen=True):
    available: bool | None
    listed: bool = True


UNLISTED = Stock(available=False, listed=False)


class Listings(Protocol):
    """The offer behind a plan. A ranking cannot tell one that sold out from one that became dear; this can."""

    def now(self, plan: Plan) -> Stock: ...

    def before(self, plan: Plan) -> Stock | None:
        """As it stood until its last change of price or stock; None if it is new."""


class Observation(Struct, frozen=True, kw_only=True):
    at: datetime
    workload: Workload
    ranking: Ranking
    listings: Listings
    fingerprint: str = ""
    stale_sources: frozenset[str] = frozenset()  # with those that have never answered
    rerouted_sources: frozenset[str] = frozenset()  # served by more than one route so far
    switched_sources: frozenset[str] = frozenset()  # served by another route than at the last look

    def plan_for(self, pick: tuple[str, str, str]) -> Plan | None:
        """The best plan that can be rented from that provider, on that GPU and tier."""
        return next((plan for plan in self.ranking.plans if plan.pick == pick and not plan.stale), None)


def offer_key(plan: Plan) -> OfferKey:
    return (
        plan.source,
        plan.provider,
        plan.sku,
        plan.gpu_count // plan.nodes,
        plan.tier,
        plan.term_months,
        plan.region,
    )


def fingerprint(workload: Workload, rules: AlertRules, market_settings: object) -> str:
    """Changes with any setting that can move the winner."""
    ranked = replace(workload, name="", budget_usd=None, own=None, notify=None)
    settings = [_without_defaults(ranked), market_settings, rules.margin, rules.cost_change]
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]


def _without_defaults(value: object) -> object:
    """So that a release which adds a setting does not look like an edit."""
    if isinstance(value, Struct):
        given = ((field, getattr(value, field.name)) for field in msgspec.structs.fields(value))
        return {field.encode_name: _without_defaults(item) for field, item in given if item != field.default}
    return [_without_defaults(item) for item in value] if isinstance(value, tuple) else value
