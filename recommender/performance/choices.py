"""The batch sizes and memory needs of a layout. They do not depend on the GPU, so a whole market shares them."""

import math
from functools import lru_cache

from msgspec import Struct

from runfare.catalog.fitted import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import framework_class
from runfare.recommender.performance.memory import Memory, memory_of
from runfare.recommender.performance.setup import Layout, Recompute, Setup

# Tokens in one optimizer step, as people train. A larger batch would hide communication, but change what is learnt.
FINE_TUNING_BATCH = 2**17
PRE_TRAINING_BATCH = 2**19
PRE_TRAINED_BELOW_B = 1  # full training of a smaller model is taken to be pre-training
LARGEST_BATCH = 2**22
REPLICA_BATCH = 2**14  # on many GPUs the batch grows, up to the largest, so that each replica has this much
# Beyond this many tokens a micro-batch gains little speed and risks memory. Small models need more to fill a GPU.
MICRO_BATCH_TOKENS = 2**14
MICRO_BATCH_FULL_AT_B = 0.5


class Choices(Struct, frozen=True, gc=False):
    layout: Layout
    sequences: int  # in one step, for one replica: a power of two, so that every micro-batch tried divides it
    largest_micro_batch: int
    memories: tuple[tuple[Recompute, Memory], ...]

    def setup(self, recompute: Recompute, micro_batch: int, accumulation: int | None) -> Setup:
        return Setup(self.layout, recompute, micro_batch, accumulation or math.ceil(self.sequences / micro_batch))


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
    usual = PRE_TRAINING_BATCH if pre_training and job.method == "full" else FINE_TUNING_BATCH
    replicas = gpus / layout.replica_gpus
    tokens = min(max(usual / replicas, REPLICA_BATCH * layout.replica_gpus), LARGEST_BATCH / replicas)
    to_fill_pipeline = 4 * layout.pipeline if layout.pipeline > 1 else 1
    return power_of_two(max(tokens / job.seq_len, to_fill_pipeline))


def _largest_micro_batch(job: Job, layout: Layout) -> int:
    if layout.pipeline > 1:
        return 1  # a pipeline is idle less with many small micro-batches
    tokens = MICRO_BATCH_TOKENS * max(MICRO_BATCH_FULL_AT_B / job.model.params_b, 1)
    return power_of_two(max(tokens * layout.replica_gpus / job.seq_len, 1))
