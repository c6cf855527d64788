"""A language-model job, and the estimates made for it."""

from typing import Literal

from msgspec import Struct

from runfare.catalog.gpu import Precision
from runfare.catalog.model import Model
from runfare.recommender.methods import METHODS, Method, MethodSpec

Basis = Literal["measured", "calibrated", "modelled"]
Optimizer = Literal["adamw", "adamw-bf16", "adamw-8bit", "adafactor", "sgd"]


class Job(Struct, frozen=True, kw_only=True, cache_hash=True):
    """The settings of a job that affect speed and memory, apart from the hardware."""

    model: Model
    method: Method = "full"
    seq_len: int = 2048
    framework: str | None = None
    optimizer: Optimizer = "adamw"
    lora_rank: int = 16

    @property
    def method_spec(self) -> MethodSpec:
        return METHODS[self.method]


class Launch(Struct, frozen=True, kw_only=True):
    """The settings to pass to the trainer."""

    sharding: str  # none, ddp, zero, fsdp, ...
    micro_batch: int
    checkpointing: bool
    gradient_accumulation: int = 1
    tensor_parallel: int = 1


class Fit(Struct, frozen=True, kw_only=True):
    """The fastest way to run a job on some hardware."""

    tokens_per_s: float  # of the whole run
    low: float  # low and high bound an 80% range
    high: float
    memory_gb: float  # peak on one GPU, without headroom
    launch: Launch


class TooBig(Struct, frozen=True, kw_only=True):
    """No setup fits in memory."""

    needed_gb: float  # on one GPU, with headroom


class Runtime(Struct, frozen=True, kw_only=True):
    """Estimated runtime of a workload on given hardware, without start-up or interruptions."""

    hours: float
    low_hours: float
    high_hours: float
    basis: Basis
    precision: Precision
    memory_gb: float | None = None
    launch: Launch | None = None
    warning: str | None = None  # shown if this plan wins
