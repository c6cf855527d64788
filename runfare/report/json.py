"""The public JSON of offers and recommendations."""

from typing import Any

from msgspec.structs import asdict

from runfare.catalog.offer import Offer
from runfare.report.result import Results, WorkloadResult
from runfare.report.wording import advice, explanations, headline


def offer_json(offer: Offer) -> dict[str, Any]:
    return asdict(offer) | {"usd_per_gpu_hour": offer.usd_per_gpu_hour}


def results_json(results: Results, top: int | None = None) -> dict[str, Any]:
    """For msgspec to encode: plans and the like stay structs, which it writes as objects."""
    return {
        "as_of": results.as_of,
        "prices": results.prices,
        "notices": results.notices,
        "stale_sources": results.stale_sources,
        "missing_sources": results.missing_sources,
        "failing_sources": results.failing_sources,
        "rows_left_out": results.rows_left_out,
        "workloads": [_workload_json(result, top) for result in results.workloads],
    }


def _workload_json(result: WorkloadResult, top: int | None) -> dict[str, Any]:
    ranking = result.ranking
    return {
        "name": ranking.name,
        "kind": result.workload.kind,
        "job": result.workload.keys,
        "headline": headline(result),
        "advice": advice(result),
        "plans": ranking.plans[:top],
        "dependable": ranking.dependable,
        "sooner": ranking.sooner,
        "baseline": ranking.baseline,
        "rejected": ranking.rejected,
        "warnings": ranking.warnings,
        "relax": ranking.relax,
        "explanations": explanations(result),
        **asdict(result.insight),
    }
