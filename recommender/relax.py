"""When no plan is feasible: what to loosen, and by how much."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from runfare.catalog.offer import TIERS
from runfare.recommender.market import Market
from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload

BestFor = Callable[[Workload], list[Plan]]

_LOOSEST: dict[str, Any] = {
    "deadline": None,
    "gpu_counts": (),
    "disk_gb": None,
    "stock": "not-sold-out",
    "tiers": TIERS,
    "providers": (),
    "exclude_providers": (),
    "gpus": (),
    "regions": (),
    "measured_only": False,
    "memory_gb": 0.0,
    "fp8": True,
}


def what_to_relax(workload: Workload, best_for: BestFor, market: Market) -> list[str]:
    if not market.offers:
        return ["There are no prices to rank."]
    tight = [key for key, loosest in _LOOSEST.items() if getattr(workload, key) != loosest]
    if workload.job is None and workload.workload_class is None and "measured_only" in tight:
        tight.remove("measured_only")  # it has no model or class to fall back on
    if workload.memory_gb is None and workload.workload_class is None:
        tight.remove("memory_gb")

    def plans_without(keys: Iterable[str]) -> list[Plan]:
        return best_for(replace(workload, **{key: _LOOSEST[key] for key in keys}))

    if not plans_without(tight):
        return [_beyond_constraints(replace(workload, **{key: _LOOSEST[key] for key in tight}), best_for)]
    alone = {key: plans_without([key]) for key in tight}
    if any(alone.values()):
        return [_suggestion(market, [key], plans) for key, plans in alone.items() if plans]
    needed = tight
    for key in reversed(tight):
        fewer = [other for other in needed if other != key]
        needed = fewer if plans_without(fewer) else needed
    return [_suggestion(market, needed, plans_without(needed))]


def _suggestion(market: Market, keys: list[str], plans: list[Plan]) -> str:
    plan = min(plans, key=lambda each: each.hours) if "deadline" in keys else plans[0]
    steps = " and ".join(_step(key, plan, market) for key in keys)
    return f"{steps[0].upper()}{steps[1:]}. Then {plan.with_figures} is feasible."


def _step(key: str, plan: Plan, market: Market) -> str:
    offer = next(
        each
        for each in market.offers
        if (each.source, each.provider, each.sku) == (plan.source, plan.provider, plan.sku)
    )
    vram_gb = market.gpus[plan.gpu].usable_vram_gb(offer.vram_gb)
    hours = math.ceil(plan.hours)
    return {
        "deadline": f"extend the deadline to {f'{hours}h' if hours <= 72 else f'{math.ceil(hours / 24)}d'}",
        "gpu_counts": f"allow gpu_count = {plan.gpu_count}",
        "disk_gb": f"lower disk_gb to {math.floor(offer.max_disk_gb or 0)}",
        "memory_gb": f"set memory_gb = {math.floor(vram_gb)}, if the job fits in that",
        "fp8": "set fp8 = true",
        "stock": 'accept unknown stock (stock = "not-sold-out")',
        "tiers": f"add {plan.tier} to tiers",
        "providers": f"add {plan.provider} to providers",
        "exclude_providers": f"take {plan.provider} out of exclude_providers",
        "gpus": f"add {plan.gpu} to gpus",
        "regions": f"add {plan.region} to regions" if plan.region else "drop regions",
        "measured_only": "set measured_only = false",
    }[key]


def _beyond_constraints(loose: Workload, best_for: BestFor) -> str:
    job = loose.job
    if job and loose.kind_spec.trains:
        for method in job.method_spec.lighter if loose.tokens else ():
            if plans := best_for(replace(loose, job=replace(job, method=method), measured=())):
                return f'Nothing that can be rented now holds this job. With method = "{method}", {plans[0].name} does.'
    return "No looser constraint helps: every offer is too small, unmeasured, sold out or unusable."
