"""The public JSON of offers and recommendations."""

from typing import Any

from msgspec.structs import asdict

from runfare.catalog.offer import Offer
from runfare.report.result import Results, WorkloadResult
from runfare.report.wording import explanations, headline


def offer_json(offer: Offer) -> dict[str, Any]:
    return asdict(offer) | {"usd_per_gpu_hour": offer.usd_per_gpu_hour}


def answer_json(answer: Results, top: int | None = None) -> dict[str, Any]:
    """For msgspec to encode: plans and the like stay structs, which it writes as objects."""
    return {
        "as_of": answer.as_of,
        "prices": answer.prices,
        "notices": answer.notices,
        "stale_sources": answer.stale_sources,
        "workloads": [_advice_json(advice, top) for advice in answer.workloads],
    }


def _advice_json(advice: WorkloadResult, top: int | None) -> dict[str, Any]:
    ranking = advice.ranking
    return {
        "name": ranking.name,
        "kind": advice.workload.kind,
        "headline": headline(advice),
        "plans": ranking.plans[:top],
        "rejected": ranking.rejected,
        "warnings": ranking.warnings,
        "relax": ranking.relax,
        "explanations": explanations(advice),
        **asdict(advice.insight),
    }
