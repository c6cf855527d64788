"""Joins the alert rules to the store. It runs in the cycle's transaction, so an alert is committed with its prices."""

from collections.abc import Mapping
from datetime import datetime

from runfare.catalog.collection import SourceState
from runfare.catalog.tables import built_in_gpus
from runfare.config.settings import Settings
from runfare.recommender.alerts.alert import Alert
from runfare.recommender.alerts.change import same_setup
from runfare.recommender.alerts.observation import Observation, fingerprint
from runfare.recommender.alerts.rules import AlertState, SourceAlertState, evaluate, evaluate_source
from runfare.recommender.plan import Plan
from runfare.report.result import Results
from runfare.storage.alerts import StoredListings, add_alerts, add_recommendations, load_memories, save_memories
from runfare.storage.database import Database
from runfare.storage.sources import source_states

States = Mapping[str, SourceState]


def record_alerts(db: Database, settings: Settings, answer: Results, now: datetime) -> list[Alert]:
    stored = source_states(db)
    states = {name: stored.get(name, SourceState(name=name)) for name in settings.sources}
    remembered = load_memories(db, "source", SourceAlertState)
    alerts = _source_alerts(db, settings, states, remembered, now)
    if answer.prices == "live":
        routes = {name: memory.route for name, memory in remembered.items() if memory.route}
        switched = frozenset(name for name, state in states.items() if routes.get(name, state.route) != state.route)
        alerts += _workload_alerts(db, settings, states, switched, answer, now)
    add_alerts(db, alerts)
    return alerts


def _source_alerts(
    db: Database, settings: Settings, states: States, remembered: Mapping[str, SourceAlertState], now: datetime
) -> list[Alert]:
    memories, alerts = {}, []
    for name, state in states.items():
        memories[name], raised = evaluate_source(
            remembered.get(name, SourceAlertState()), state, settings.sources[name].max_age, now
        )
        alerts += raised
    save_memories(db, "source", memories, now)
    return alerts


def _workload_alerts(
    db: Database, settings: Settings, states: States, switched: frozenset[str], answer: Results, now: datetime
) -> list[Alert]:
    remembered = load_memories(db, "workload", AlertState)
    listings = StoredListings(db, now)
    market_settings = _market_settings(settings)
    unheard = {name for name, state in states.items() if state.last_ok is None and state.failures}
    rerouted = frozenset(name for name, state in states.items() if len(state.skus_by_route) > 1)
    memories, new_best, alerts = {}, {}, []
    for advice in answer.workloads:
        name = advice.workload.name
        look = Observation(
            at=now,
            workload=advice.workload,
            ranking=advice.ranking,
            listings=listings,
            fingerprint=fingerprint(advice.workload, settings.alerts, market_settings),
            stale_sources=frozenset(unheard.union(answer.stale_sources)),
            rerouted_sources=rerouted,
            switched_sources=switched,
        )
        before = remembered.get(name)
        memory, raised = evaluate(before, look, settings.alerts)
        alerts += raised
        if memory:
            memories[name] = memory
            if before is None or not _same_advice(before.best, memory.best):
                new_best[name] = memory.best
    save_memories(db, "workload", memories, now)
    add_recommendations(db, new_best, now)
    return alerts


def _market_settings(settings: Settings) -> object:
    """What the config says about prices and GPUs. A release that only adds built-in GPUs leaves it as it is."""
    discounts = {name: source.discount for name, source in settings.sources.items()}
    own_gpus = [gpu for name, gpu in settings.gpus.by_id.items() if gpu != built_in_gpus().get(name)]
    return [discounts, settings.usd_rates, own_gpus, *settings.gpus.aliases.items()]


def _same_advice(one: Plan | None, other: Plan | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_setup(one, other) and one.total_usd == other.total_usd
