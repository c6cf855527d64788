"""Some hardware, and what the model says of a job on it."""

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.search import best_fit, peak_tokens_per_s, unchecked_speed
from runfare.recommender.performance.serving import serving_fit
from runfare.recommender.performance.setup import GPUS_PER_SERVER
from runfare.recommender.plan import Basis

_TRAINING_OVER_SERVING_FLOPS = 3


class Hardware(Struct, frozen=True):
    gpu: Gpu
    vram_gb: float
    instance_gpus: int
    instances: int

    @classmethod
    def usual(cls, gpu: Gpu, count: int) -> "Hardware":
        """So many GPUs in as few servers as hold them."""
        return cls(gpu, gpu.vram_gb, count, 1)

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


class Pace(Struct, frozen=True, kw_only=True):
    hours: float
    low_hours: float
    high_hours: float
    basis: Basis
    precision: Precision
    memory_gb: float | None = None
    launch: Launch | None = None
    doubt: str | None = None  # for a person who is about to rent it


class JobModel(Struct, frozen=True):
    """The training or the serving model of one job."""

    job: Job
    serving: bool

    def fit(self, hardware: Hardware, precision: Precision) -> Fit | TooBig | None:
        job, gpu, vram_gb, nodes = self.job, hardware.gpu, hardware.vram_gb, hardware.nodes
        if not self.serving:
            return best_fit(
                job, gpu, vram_gb=vram_gb, gpus_per_node=hardware.gpus_per_node, nodes=nodes, precision=precision
            )
        if nodes > 1:
            return None  # the serving model covers one server
        return serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)

    def speed_regardless(self, hardware: Hardware, precision: Precision) -> float:
        """Tokens a second, even where the model thinks the job too big."""
        job, gpu, vram_gb = self.job, hardware.gpu, hardware.vram_gb
        if isinstance(fit := self.fit(hardware, precision), Fit):
            return fit.tokens_per_s
        if not self.serving:
            return unchecked_speed(
                job, gpu, gpus_per_node=hardware.gpus_per_node, nodes=hardware.nodes, precision=precision
            )
        while True:
            served = serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)
            if isinstance(served, Fit):
                return served.tokens_per_s
            vram_gb = 1.25 * max(vram_gb, served.needed_gb)

    def peak(self, hardware: Hardware, precision: Precision) -> float:
        peak = peak_tokens_per_s(self.job, hardware.gpu, hardware.count, precision)
        return peak * _TRAINING_OVER_SERVING_FLOPS if self.serving else peak
