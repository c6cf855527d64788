"""The training model: a search of layouts, micro-batches and checkpointing for the fastest setup that fits."""

import math
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.catalog.tables import Constants, fitted_constants
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.frameworks import framework_class
from runfare.recommender.performance.hardware import has_fabric
from runfare.recommender.performance.memory import Memory, memory_of, with_headroom
from runfare.recommender.performance.ranges import speed_range
from runfare.recommender.performance.setup import Cluster, Hardware, Layout, Recompute, Setup
from runfare.recommender.performance.speed import Scenario, StepTime, peak_speed, scenario_of, step_time, step_tokens

# Usual tokens in one optimizer step. A larger batch would hide communication, but change what is learnt.
FINE_TUNING_BATCH = 2**17
PRE_TRAINING_BATCH = 2**19
PRE_TRAINED_BELOW_B = 1  # full training of a smaller model is taken to be pre-training
LARGEST_BATCH = 2**22
REPLICA_BATCH = 2**14  # on many GPUs the batch grows, up to the largest, so that each replica has this much
# Beyond this many tokens a micro-batch gains little speed and risks memory. Small models need more to fill a GPU.
MICRO_BATCH_TOKENS = 2**14
MICRO_BATCH_FULL_AT_B = 0.5
# Tensor parallelism is harder to launch, so it is tried only for long sequences, or large models on several nodes.
LONG_SEQUENCE, LARGE_MODEL_B = 2**14, 60

LAUNCHABLE: tuple[Recompute, ...] = ("none", "full")

_ONE_GPU = (Layout("ddp"),)
_ADAPTERS = (Layout("ddp"), Layout("fsdp"))  # their own state is too small to be worth sharding
_FULL_TRAINING = (Layout("zero1"), Layout("zero2"), Layout("fsdp"))  # ZeRO-1 sends and holds less than DDP


class Choices(Struct, frozen=True, gc=False):
    """The batch limits and memory use of one layout."""

    layout: Layout
    sequences: int  # in one step, for one replica: a power of two, so that every micro-batch tried divides it
    largest_micro_batch: int
    memories: tuple[tuple[Recompute, Memory], ...]

    def setup(self, recompute: Recompute, micro_batch: int, accumulation: int | None) -> Setup:
        return Setup(self.layout, recompute, micro_batch, accumulation or math.ceil(self.sequences / micro_batch))


class Estimate(Struct, frozen=True, gc=False):
    setup: Setup
    step: StepTime
    memory: Memory
    tokens_per_s_per_gpu: float
    fits: bool

    @property
    def memory_gb(self) -> float:
        return self.memory.total(self.setup.micro_batch)


class TrainingModel:
    """The `JobModel` of a training workload."""

    fitted = True

    def __init__(self, job: Job) -> None:
        self.job = job

    def fit(self, hardware: Hardware, precision: Precision) -> Fit | TooBig:
        gpu, per_node, nodes = hardware.hosted_gpu, hardware.gpus_per_node, hardware.nodes
        return best_fit(
            self.job, gpu, vram_gb=hardware.vram_gb, gpus_per_node=per_node, nodes=nodes, precision=precision
        )

    def unchecked_speed(self, hardware: Hardware, precision: Precision) -> float:
        if isinstance(fit := self.fit(hardware, precision), Fit):
            return fit.tokens_per_s
        return unchecked_speed(
            self.job,
            hardware.hosted_gpu,
            gpus_per_node=hardware.gpus_per_node,
            nodes=hardware.nodes,
            precision=precision,
        )

    def peak_speed(self, hardware: Hardware, precision: Precision) -> float:
        return peak_tokens_per_s(self.job, hardware.gpu, hardware.count, precision)


def best_fit(
    job: Job, gpu: Gpu, *, vram_gb: float, gpus_per_node: int, nodes: int, precision: Precision
) -> Fit | TooBig:
    scenario = scenario_of(job, Cluster(gpu, gpus_per_node * nodes, nodes, precision), fitted_constants())
    options = choices_of(job, scenario.gpus, usual_layouts(scenario), LAUNCHABLE, scenario.constants)
    best = _fastest_that_fits(scenario, options, vram_gb)
    if best is None:
        return TooBig(needed_gb=with_headroom(min(_least_gb(choices, 1) for choices in options)))
    low, high = speed_range(scenario, best.step, best.tokens_per_s_per_gpu)
    return Fit(
        tokens_per_s=best.tokens_per_s_per_gpu * scenario.gpus,
        low=low * scenario.gpus,
        high=high * scenario.gpus,
        memory_gb=best.memory_gb,
        launch=launch_of(scenario, best.setup),
    )


def unchecked_speed(job: Job, gpu: Gpu, *, gpus_per_node: int, nodes: int, precision: Precision) -> float:
    """Tokens a second of the whole run: of the best setup, or of the smallest one if none fits."""
    scenario = scenario_of(job, Cluster(gpu, gpus_per_node * nodes, nodes, precision), fitted_constants())
    return fastest(scenario, usual_layouts(scenario), LAUNCHABLE, gpu.vram_gb).tokens_per_s_per_gpu * scenario.gpus


def peak_tokens_per_s(job: Job, gpu: Gpu, gpu_count: int, precision: Precision) -> float:
    return gpu_count * peak_speed(job, gpu, precision)


def launch_of(scenario: Scenario, setup: Setup) -> Launch:
    return Launch(
        sharding=setup.layout.sharding if scenario.gpus > setup.layout.slices else "none",
        micro_batch=setup.micro_batch,
        checkpointing=setup.recompute != "none",
        gradient_accumulation=setup.accumulation,
        tensor_parallel=setup.layout.tensor,
    )


def usual_layouts(scenario: Scenario) -> tuple[Layout, ...]:
    """These do not depend on the card's memory, so that more memory can only add to the setups that fit."""
    job, cluster = scenario.job, scenario.cluster
    layouts = data_parallel_layouts(scenario)
    large = not job.method_spec.adapters and job.model.params_b >= LARGE_MODEL_B
    long = job.seq_len >= LONG_SEQUENCE and not job.method_spec.quantised  # trainers do not split 4-bit weights
    if long or (large and cluster.nodes > 1 and has_fabric(cluster.gpu)):
        divisible = math.gcd(cluster.gpus_per_node, job.model.heads, job.model.kv_heads)
        layouts += tuple(Layout("fsdp", tensor) for tensor in (2, 4, 8) if divisible % tensor == 0)
    return layouts


def data_parallel_layouts(scenario: Scenario) -> tuple[Layout, ...]:
    return _ONE_GPU if scenario.gpus == 1 else _ADAPTERS if scenario.job.method_spec.adapters else _FULL_TRAINING


def fastest(
    scenario: Scenario,
    layouts: tuple[Layout, ...],
    recomputes: tuple[Recompute, ...],
    vram_gb: float,
    micro_batch: int | None = None,
    accumulation: int | None = None,
) -> Estimate:
    """The fastest setup that fits with headroom, or else the one that needs the least memory."""
    options = choices_of(scenario.job, scenario.gpus, layouts, recomputes, scenario.constants)
    if best := _fastest_that_fits(scenario, options, vram_gb, micro_batch, accumulation):
        return best
    choices = min(options, key=lambda choices: _least_gb(choices, micro_batch or 1))
    recompute, memory = choices.memories[-1]
    return _estimate(scenario, choices.setup(recompute, micro_batch or 1, accumulation), memory, fits=False)


def _fastest_that_fits(
    scenario: Scenario,
    options: Sequence[Choices],
    vram_gb: float,
    micro_batch: int | None = None,
    accumulation: int | None = None,
) -> Estimate | None:
    """A larger micro-batch is never slower, so only the largest that fits is timed.

    Recomputation runs from least to most, and more of it is timed only if it makes room for a larger micro-batch.
    """
    best: Estimate | None = None
    for choices in options:
        most, reached = micro_batch or choices.largest_micro_batch, 0
        for recompute, memory in choices.memories:
            room = memory.most_sequences(vram_gb)
            batch = most if room >= most else 0 if micro_batch else power_of_two(room)
            if batch > reached:
                reached = batch
                found = _estimate(scenario, choices.setup(recompute, batch, accumulation), memory, fits=True)
                if best is None or found.tokens_per_s_per_gpu > best.tokens_per_s_per_gpu:
                    best = found
            if reached == most:
                break
    return best


def _least_gb(choices: Choices, micro_batch: int) -> float:
    return choices.memories[-1][1].total(micro_batch)


def _estimate(scenario: Scenario, setup: Setup, memory: Memory, *, fits: bool) -> Estimate:
    step = step_time(scenario, setup)
    return Estimate(setup, step, memory, step_tokens(scenario, setup) / step.total, fits)


@lru_cache(maxsize=4096)
def choices_of(
    job: Job, gpus: int, layouts: tuple[Layout, ...], recomputes: tuple[Recompute, ...], constants: Constants
) -> tuple[Choices, ...]:
    def choices(layout: Layout) -> Choices:
        sequences = _sequences_per_step(job, gpus, layout)
        memories = tuple((recompute, memory_of(job, gpus, layout, recompute, constants)) for recompute in recomputes)
        return Choices(layout, sequences, min(sequences, _largest_micro_batch(job, layout)), memories)

    return tuple(map(choices, layouts))


def power_of_two(limit: float) -> int:
    """The largest that does not exceed the limit, or 0."""
    return 1 << int(limit).bit_length() - 1 if limit >= 1 else 0


def _sequences_per_step(job: Job, gpus: int, layout: Layout) -> int:
    pre_training = framework_class(job.framework) == "tuned" or job.model.params_b < PRE_TRAINED_BELOW_B
    usual = PRE_TRAINING_BATCH if pre_training and not job.method_spec.adapters else FINE_TUNING_BATCH
    replicas = gpus / layout.replica_gpus
    tokens = min(max(usual / replicas, REPLICA_BATCH * layout.replica_gpus), LARGEST_BATCH / replicas)
    to_fill_pipeline = 4 * layout.pipeline if layout.pipeline > 1 else 1
    return power_of_two(max(tokens / job.seq_len, to_fill_pipeline))


def _largest_micro_batch(job: Job, layout: Layout) -> int:
    if layout.pipeline > 1:
        return 1  # a pipeline is idle less with many small micro-batches
    tokens = MICRO_BATCH_TOKENS * max(MICRO_BATCH_FULL_AT_B / job.model.params_b, 1)
    return power_of_two(max(tokens * layout.replica_gpus / job.seq_len, 1))
