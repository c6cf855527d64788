"""The hardware that a job runs on, and how the job is laid out on it."""

import math
from typing import Literal

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision

GPUS_PER_SERVER = 8

# What is split across data-parallel replicas: nothing, optimizer state, also gradients, also weights.
Sharding = Literal["ddp", "zero1", "zero2", "fsdp"]
Recompute = Literal["none", "selective", "full"]

# The share of each layer that is run again in the backward pass, and so is not kept.
RECOMPUTED: dict[Recompute, float] = {"none": 0.0, "selective": 0.5, "full": 1.0}


class Cluster(Struct, frozen=True, gc=False):
    gpu: Gpu
    size: int  # GPUs in all
    nodes: int
    precision: Precision

    @property
    def gpus_per_node(self) -> int:
        """In the fullest one."""
        return math.ceil(self.size / self.nodes)


class Layout(Struct, frozen=True, gc=False, cache_hash=True):
    """How the model is spread over the GPUs."""

    sharding: Sharding = "ddp"
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: int = 1
    copies: int = 1  # of the sharded state: with HSDP, one for each node
    offload: bool = False  # the host holds the optimizer and the gradients
    stream_weights: bool = False  # and the weights too

    @property
    def slices(self) -> int:
        """Parts that one copy of the weights is cut into."""
        return self.tensor * self.pipeline

    @property
    def replica_gpus(self) -> int:
        """GPUs that work on the same sequences."""
        return self.tensor * self.pipeline * self.context


class Setup(Struct, frozen=True, gc=False):
    layout: Layout
    recompute: Recompute
    micro_batch: int
    accumulation: int
