"""The fastest way to launch a job on some hardware."""

import math
from collections.abc import Sequence

from msgspec import Struct

from runfare.catalog.fitted import fitted_constants
from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.links import has_fabric
from runfare.recommender.performance.memory import Memory, memory_of, with_headroom
from runfare.recommender.performance.ranges import speed_range
from runfare.recommender.performance.run import Run, run_of
from runfare.recommender.performance.setup import Cluster, Layout, Recompute, Setup, Sharding
from runfare.recommender.performance.speed import StepTime, peak_speed, step_time, step_tokens

# Tokens in one optimizer step, as people train. A larger batch would hide communication, but change what is learnt.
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


class Estimate(Struct, frozen=True, gc=False):
    setup: Setup
    step: StepTime
    memory: Memory
    tokens_per_s_per_gpu: float
    fits: bool

    @property
    def memory_gb(self) -> float:
        return self.memory.total(self.setup.micro_batch)


def best_fit(
    job: Job, gpu: Gpu, *, vram_gb: float, gpus_per_node: int, nodes: int, precision: Precision
) -> Fit | TooBig:
    run = run_of(job, Cluster(gpu, gpus_per_node, nodes, precision), fitted_constants())
    best = fastest(run, usual_layouts(run), LAUNCHABLE, vram_gb)
    if not best.fits:
        return TooBig(needed_gb=with_headroom(best.memory_gb))
    low, high = speed_range(run, best.step, best.tokens_per_s_per_gpu)
    return Fit(
        tokens_per_s=best.tokens_per_s_per_gpu * run.gpus,
        low=low * run.gpus,
        high=high * run.gpus,
        memory_gb=best.memory_gb,
        launch=launch_of(run, best.setup),
    )


def unchecked_speed(job: Job, gpu: Gpu, *, gpus_per_node: int, nodes: int, precision: Precision) -> float:
    """Tokens a second of the whole run: of the best setup, or of the leanest one if none fits."""
    run = run_of(job, Cluster(gpu, gpus_per_node, nodes, precision), fitted_constants())
    return fastest(run, usual_layouts(run), LAUNCHABLE, gpu.vram_gb).tokens_per_s_per_gpu * run.gpus


def peak_tokens_per_s(job: Job, gpu: Gpu, gpu_count: int, precision: Precision) -> float:
    return gpu_count * peak_speed(job, gpu, precision)


def launch_of(run: Run, setup: Setup) -> Launch:
    return Launch(
        sharding=setup.layout.sharding if run.gpus > setup.layout.slices else "none",
        micro_batch=setup.micro_batch,
        checkpointing=setup.recompute != "none",
        gradient_accumulation=setup.accumulation,
        tensor_parallel=setup.layout.tensor,
    )


def usual_shardings(run: Run) -> tuple[Sharding, ...]:
    """ZeRO-1 sends and holds less than DDP, so full training starts there. Adapters are too small to shard."""
    if run.gpus == 1:
        return ("ddp",)
    return ("zero1", "zero2", "fsdp") if run.job.method == "full" else ("ddp", "fsdp")


def usual_layouts(run: Run) -> list[Layout]:
    """These do not depend on the card's memory, so that more memory can only add to the setups that fit."""
    job, cluster = run.job, run.cluster
    layouts = [Layout(sharding) for sharding in usual_shardings(run)]
    large = job.method == "full" and job.model.params_b >= LARGE_MODEL_B
    if job.seq_len >= LONG_SEQUENCE or (large and cluster.nodes > 1 and has_fabric(cluster.gpu)):
        divisible = math.gcd(cluster.gpus_per_node, job.model.heads, job.model.kv_heads)
        layouts += [Layout("fsdp", tensor) for tensor in (2, 4, 8) if divisible % tensor == 0]
    return layouts


def fastest(
    run: Run,
    layouts: Sequence[Layout],
    recomputes: Sequence[Recompute],
    vram_gb: float,
    micro_batch: int | None = None,
    accumulation: int | None = None,
) -> Estimate:
    """The fastest setup that fits with headroom, or else the one that needs the least memory.

    A larger micro-batch is never slower, so only the largest that fits is timed. `recomputes` runs from least to
    most, and more recomputation is timed only if it makes room for a larger micro-batch.
    """
    best: Estimate | None = None
    for layout in layouts:
        sequences = _sequences_per_step(run, layout)
        most, reached = micro_batch or min(sequences, _largest_micro_batch(run.job, layout)), 0
        for recompute in recomputes:
            memory = memory_of(run, layout, recompute)
            room = memory.most_sequences(vram_gb)
            batch = most if room >= most else 0 if micro_batch else _power_of_two(room)
            if batch > reached:
                reached = batch
                setup = Setup(layout, recompute, batch, accumulation or math.ceil(sequences / batch))
                found = _estimate(run, setup, memory, fits=True)
                if best is None or found.tokens_per_s_per_gpu > best.tokens_per_s_per_gpu:
                    best = found
            if reached == most:
                break
    return best or _leanest(run, layouts, recomputes[-1], micro_batch or 1, accumulation)


def _leanest(
    run: Run, layouts: Sequence[Layout], recompute: Recompute, batch: int, accumulation: int | None
) -> Estimate:
    needs = [(memory_of(run, layout, recompute), layout) for layout in layouts]
    memory, layout = min(needs, key=lambda need: need[0].total(batch))
    setup = Setup(layout, recompute, batch, accumulation or math.ceil(_sequences_per_step(run, layout) / batch))
    return _estimate(run, setup, memory, fits=False)


def _estimate(run: Run, setup: Setup, memory: Memory, *, fits: bool) -> Estimate:
    step = step_time(run, setup)
    return Estimate(setup, step, memory, step_tokens(run, setup) / step.total, fits)


def _sequences_per_step(run: Run, layout: Layout) -> int:
    """For one replica: a power of two, so that every micro-batch tried divides it."""
    job, replicas = run.job, run.gpus / layout.replica_gpus
    pre_training = job.method == "full" and (run.software.kind == "tuned" or job.model.params_b < PRE_TRAINED_BELOW_B)
    usual = PRE_TRAINING_BATCH if pre_training else FINE_TUNING_BATCH
    tokens = min(max(usual / replicas, REPLICA_BATCH * layout.replica_gpus), LARGEST_BATCH / replicas)
    to_fill_pipeline = 4 * layout.pipeline if layout.pipeline > 1 else 1
    return _power_of_two(max(tokens / job.seq_len, to_fill_pipeline))


def _largest_micro_batch(job: Job, layout: Layout) -> int:
    if layout.pipeline > 1:
        return 1  # a pipeline is idle less with many small micro-batches
    tokens = MICRO_BATCH_TOKENS * max(MICRO_BATCH_FULL_AT_B / job.model.params_b, 1)
    return _power_of_two(max(tokens * layout.replica_gpus / job.seq_len, 1))


def _power_of_two(limit: float) -> int:
    """The largest that does not exceed the limit, or 0."""
    return 1 << int(limit).bit_length() - 1 if limit >= 1 else 0
