"""The estimate for a setup that someone has described in part. What they leave out is searched."""

import re

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.errors import InputError
from runfare.catalog.fitted import Constants
from runfare.catalog.text import did_you_mean
from runfare.recommender.job import Job
from runfare.recommender.performance.scenario import Scenario, scenario_of
from runfare.recommender.performance.search import LAUNCHABLE, Estimate, data_parallel_layouts, fastest, usual_layouts
from runfare.recommender.performance.setup import Cluster, Layout, Recompute, Sharding

_SHARDINGS: dict[str, tuple[Sharding, ...]] = {
    "none": ("ddp",),
    "ddp": ("ddp",),
    "zero": ("zero1", "zero2", "fsdp"),
    "zero1": ("zero1",),
    "zero2": ("zero2",),
    "zero3": ("fsdp",),
    "fsdp": ("fsdp",),
}
_DEGREES = {"tp": "tensor", "pp": "pipeline", "cp": "context", "sp": "context", "ep": "expert"}


class Parallelism(Struct, frozen=True):
    shardings: tuple[Sharding, ...] = ()
    split: Layout = Layout()  # the degrees of model parallelism


class Question(Struct, frozen=True, kw_only=True):
    job: Job
    cluster: Cluster
    parallelism: Parallelism = Parallelism()
    recomputes: tuple[Recompute, ...] = LAUNCHABLE
    micro_batch: int | None = None
    accumulation: int | None = None
    offload: bool = False


def answer(question: Question, constants: Constants) -> tuple[Scenario, Estimate]:
    scenario = scenario_of(question.job, question.cluster, constants)
    _check_split(scenario, question.parallelism.split)
    layouts = _layouts(scenario, question.parallelism)

    def search(**where_state_lives: bool) -> Estimate:
        placed = tuple(replace(layout, **where_state_lives) for layout in layouts)
        vram_gb = scenario.cluster.gpu.vram_gb
        return fastest(scenario, placed, question.recomputes, vram_gb, question.micro_batch, question.accumulation)

    estimate = search(offload=question.offload)
    if question.offload and not estimate.fits:
        estimate = search(offload=True, stream_weights=True)
    return scenario, estimate


def parse_parallelism(text: str) -> Parallelism:
    """Words joined by "+", such as "fsdp+tp8". Data parallelism takes the GPUs that the other kinds leave."""
    shardings: tuple[Sharding, ...] = ()
    degrees: dict[str, int] = {}
    for word in re.sub(r"[-_= ](?=\d)", "", text.casefold()).replace("+", " ").replace(",", " ").split():
        degree = re.fullmatch(r"([a-z]p)([1-9]\d{0,5})", word)
        if word in _SHARDINGS:
            shardings = _SHARDINGS[word]
        elif degree and degree[1] in _DEGREES:
            degrees[_DEGREES[degree[1]]] = int(degree[2])
        elif re.fullmatch(r"fsdp\d+", word):
            shardings = ("fsdp",)
        elif not re.fullmatch(r"(d?dp|vpp?)\d*|sp", word):
            hint = did_you_mean(word, _SHARDINGS) or "."
            raise InputError(f"unknown parallelism {word!r}{hint} Join ddp, zero, fsdp, tpN, ppN, cpN and epN with +")
    return Parallelism(shardings, replace(Layout(), **degrees))


def _layouts(scenario: Scenario, parallelism: Parallelism) -> tuple[Layout, ...]:
    if parallelism == Parallelism():
        return usual_layouts(scenario)
    shardings = parallelism.shardings or [layout.sharding for layout in data_parallel_layouts(scenario)]
    return tuple(replace(parallelism.split, sharding=sharding) for sharding in shardings)


def _check_split(scenario: Scenario, split: Layout) -> None:
    for needed in (split.replica_gpus, split.expert * split.pipeline):
        if scenario.gpus % needed:
            raise InputError(f"this parallelism needs a multiple of {needed} GPUs, not {scenario.gpus}")
    if split.expert > max(scenario.job.model.experts, 1):
        raise InputError(
            f"ep{split.expert} needs that many experts; {scenario.job.model.model} has {scenario.job.model.experts}"
        )
