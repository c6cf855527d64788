"""The hardware that a job runs on, how the job is laid out on it, and parsing of layouts such as "fsdp+tp8"."""

import math
import re
from typing import Literal

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.performance.hardware import as_hosted
from runfare.util.errors import InputError
from runfare.util.text import did_you_mean

GPUS_PER_SERVER = 8

# What is split across data-parallel replicas: nothing, optimizer state, also gradients, also weights.
Sharding = Literal["ddp", "zero1", "zero2", "fsdp"]
Recompute = Literal["none", "selective", "full"]

# The share of each layer that is run again in the backward pass, and so is not kept.
RECOMPUTED: dict[Recompute, float] = {"none": 0.0, "selective": 0.5, "full": 1.0}
# Of several in one text, the last in this table counts.
_SHARDINGS: dict[str, tuple[Sharding, ...]] = {
    "none": ("ddp",),
    "ddp": ("ddp",),
    "zero0": ("ddp",),
    "zero": ("zero1", "zero2", "fsdp"),
    "zero1": ("zero1",),
    "zero2": ("zero2",),
    "zero3": ("fsdp",),
    "fsdp": ("fsdp",),
    "hsdp": ("fsdp",),
}
_DEGREE = re.compile(r"(tp|pp|cp|sp|ep)([1-9]\d{0,5})")
# The model assumes these anyway: data, sequence and expert-tensor parallelism, and interleaved pipeline stages.
_IMPLIED = re.compile(r"(dp|vpp?|etp)\d*|sp|deepspeed")


class Hardware(Struct, frozen=True):
    """Rented instances of one kind."""

    gpu: Gpu
    vram_gb: float
    instance_gpus: int
    instances: int
    lacks_fabric: bool = False  # the host joins cards that usually have NVLink by PCIe alone
    power_limit_w: float | None = None  # where the host holds the card below its rated power

    @classmethod
    def usual(cls, gpu: Gpu, count: int) -> "Hardware":
        """This many GPUs, rented as one instance."""
        return cls(gpu, gpu.usable_vram_gb(), count, 1)

    @property
    def hosted_gpu(self) -> Gpu:
        """The datasheet as this host lets the card run."""
        if self.lacks_fabric or self.power_limit_w:
            return as_hosted(self.gpu, self.lacks_fabric, self.power_limit_w)
        return self.gpu

    @property
    def count(self) -> int:
        return self.instance_gpus * self.instances

    @property
    def gpus_per_node(self) -> int:
        """A cluster sold as one instance is still made of servers."""
        is_cluster = self.instance_gpus > GPUS_PER_SERVER and self.instance_gpus % GPUS_PER_SERVER == 0
        return GPUS_PER_SERVER if is_cluster else self.instance_gpus

    @property
    def nodes(self) -> int:
        return self.count // self.gpus_per_node


class Cluster(Struct, frozen=True, gc=False):
    gpu: Gpu
    size: int  # GPUs in all
    nodes: int
    precision: Precision

    @property
    def gpus_per_node(self) -> int:
        """In the fullest node."""
        return math.ceil(self.size / self.nodes)


class Layout(Struct, frozen=True, gc=False, cache_hash=True):
    """How the model is spread over the GPUs."""

    sharding: Sharding = "ddp"
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: int = 1
    copies: int = 1  # of the sharded state: with HSDP, one for each node
    by_module: bool = False  # DeepSpeed's ZeRO-3 gathers each module's weights on their own, and FSDP a layer's at once
    offload: bool = False  # the host holds the optimizer and the gradients
    stream_weights: bool = False  # and the weights too

    @property
    def slices(self) -> int:
        """The number of parts that one copy of the weights is split into."""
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


class Parallelism(Struct, frozen=True):
    shardings: tuple[Sharding, ...] = ()
    split: Layout = Layout()  # the degrees of model parallelism
    within_nodes: bool = False  # HSDP: each node holds a whole copy of what is sharded
    by_module: bool = False


def parse_parallelism(text: str) -> Parallelism:
    """Words joined by "+", such as "fsdp+tp8". Data parallelism takes the GPUs that the other kinds leave."""
    words = _words(text)
    degrees: dict[str, int] = {}
    for word in words:
        if degree := _DEGREE.fullmatch(word):
            degrees[degree[1]] = int(degree[2])
        elif word not in _SHARDINGS and not _IMPLIED.fullmatch(word):
            hint = did_you_mean(word, _SHARDINGS) or "."
            raise InputError(f"unknown parallelism {word!r}{hint} Join ddp, zero, fsdp, tpN, ppN, cpN and epN with +")
    tensor, sequence = degrees.get("tp", 1), degrees.get("sp", 1)
    context = degrees.get("cp", 1 if sequence == tensor else sequence)  # Megatron's "sp" reuses the tensor group
    return Parallelism(
        next((stages for word, stages in reversed(_SHARDINGS.items()) if word in words), ()),
        Layout(tensor=tensor, pipeline=degrees.get("pp", 1), context=context, expert=degrees.get("ep", 1)),
        by_module="zero3" in words or "zero" in words,
        within_nodes="hsdp" in words,
    )


def _words(text: str) -> list[str]:
    """Each with its number, unless that only counts the data-parallel GPUs or names a version, as in "fsdp2"."""
    joined = re.sub(r"[-_=: ]+(?=\d)|[-_ ]?stage", "", text.casefold())
    words = re.findall(r"[^\W\d_]+\d*|\d+", re.sub(r"(?<=\d)\s*x", "+", joined))
    return [re.sub(r"(?<=ddp|sdp)\d+", "", word) for word in words]
