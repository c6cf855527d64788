"""How far each source can be trusted now."""

from collections.abc import Mapping
from typing import NamedTuple

from runfare.catalog.collection import SourceState
from runfare.catalog.text import redact
from runfare.config.settings import Settings
from runfare.report.answer import Answer


class SourceRow(NamedTuple):
    state: SourceState
    verdict: str
    trouble: bool
    note: str
    discount: float


def source_rows(settings: Settings, answer: Answer, states: Mapping[str, SourceState]) -> list[SourceRow]:
    """Sources in trouble come first."""
    rows = []
    for name, source in settings.sources.items():
        state = states.get(name, SourceState(name=name))
        stale = name in answer.stale_sources or state.is_stale(answer.at, source.max_age)
        note = redact(state.error or source.problem or "", settings.secrets)
        rows.append(SourceRow(state, _verdict(state, stale), stale or state.failures > 0, note, source.discount))
    return sorted(rows, key=lambda row: not row.trouble)


def _verdict(state: SourceState, stale: bool) -> str:
    if stale:
        return "stale"
    if state.failures:
        return "failing"
    return "fresh" if state.last_ok else "not collected"
