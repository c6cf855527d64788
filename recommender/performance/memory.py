"""Peak memory on one GPU, in the binary gigabytes that cards are sold by."""

from msgspec import Struct

from runfare.catalog.fitted import Constants
from runfare.recommender.performance.setup import Layout, Recompute
from runfare.recommender.performance.work import HALF, Work

GB = 2**30
HEADROOM_SHARE = 0.08
HEADROOM_GB = 1.0


class Memory(Struct, frozen=True, gc=False):
    weights: float
    gradients: float
    optimizer: float
    activations: float  # this and the logits are for one sequence
    logits: float
    runtime: float

    def total(self, micro_batch: int) -> float:
        fixed = self.weights + self.gradients + self.optimizer + self.runtime
        return fixed + micro_batch * (self.activations + self.logits)


def with_headroom(peak_gb: float) -> float:
    return peak_gb * (1 + HEADROOM_SHARE) + HEADROOM_GB


def memory_of(work: Work, gpus: int, layout: Layout, recompute: Recompute, constants: Constants) -> Memory:
    model, sharding = work.job.model, layout.sharding
    slices = layout.tensor * layout.pipeline
    tokens = work.job.seq_len / (layout.tensor * layout.context)
    kept = work.width * HALF * constants.activation_scale
    if recompute == "full":
        kept = model.layers * model.hidden * HALF + kept / model.layers
    logit_bytes = constants.logit_bytes_eager if work.software == "eager" else 2 * HALF
    return Memory(
        work.weight_bytes / (gpus if sharding == "fsdp" else slices) / GB,
        work.trained_params * HALF / (gpus if sharding in ("zero2", "fsdp") else slices) / GB,
        work.optimizer_bytes / (slices if sharding == "ddp" else gpus) / GB,
        tokens * kept / GB,
        tokens * model.vocab * logit_bytes / GB,
        constants.runtime_gb,
    )
