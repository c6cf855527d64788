"""Peak memory on one GPU, in binary gigabytes, the unit of GPU datasheets."""

from msgspec import Struct

from runfare.catalog.tables import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import Software, software_of
from runfare.recommender.performance.setup import RECOMPUTED, Layout, Recompute
from runfare.recommender.performance.work import HALF, work_of

GB = 2**30
# A policy, not a fit: room for the model's error, and for the memory that the driver keeps.
HEADROOM_SHARE = 0.08
HEADROOM_GB = 1.0


class Memory(Struct, frozen=True, gc=False):
    weights: float
    gradients: float
    optimizer: float
    gathered: float  # layers gathered from their shards while they run
    activations: float  # kept for the backward pass; this and the next are for one sequence
    transient: float  # the logits and their loss, or the running layer if that takes more
    runtime: float
    slack: float  # what the allocator holds beyond the tensors, as a share of them

    def tensors(self, micro_batch: int) -> float:
        state = self.weights + self.gradients + self.optimizer + self.gathered
        return state + micro_batch * (self.activations + self.transient)

    def total(self, micro_batch: int) -> float:
        return self.tensors(micro_batch) * (1 + self.slack) + self.runtime

    def parts(self, micro_batch: int) -> dict[str, float]:
        """These add up to the total."""
        return {
            "weights": self.weights,
            "gradients": self.gradients,
            "optimizer": self.optimizer,
            "gathered": self.gathered,
            "activations": micro_batch * self.activations,
            "transient": micro_batch * self.transient,
            "overhead": self.total(micro_batch) - self.tensors(micro_batch),
        }

    def most_sequences(self, vram_gb: float) -> float:
        """How many fit in one micro-batch, with headroom. The margin lets a job fit in exactly what it needs."""
        usable = (vram_gb + 1e-9 - HEADROOM_GB) / (1 + HEADROOM_SHARE)
        return ((usable - self.runtime) / (1 + self.slack) - self.tensors(0)) / (self.activations + self.transient)


def with_headroom(peak_gb: float) -> float:
    return peak_gb * (1 + HEADROOM_SHARE) + HEADROOM_GB


def memory_of(job: Job, gpus: int, layout: Layout, recompute: Recompute, constants: Constants) -> Memory:
    """A pipeline's first stage holds as many micro-batches as there are stages, so it saves no activations."""
    model, software = job.model, software_of(job.framework, constants)
    weights, gradients, optimizer, gathered = _state_bytes(job, software, gpus, layout)
    tokens = job.seq_len / (layout.tensor * layout.context)
    everything = work_of(job).width * HALF * software.activation_scale
    layer_inputs = 0 if software.offloads_checkpoints else model.layers * model.hidden * HALF
    running_layer = 2 * everything / model.layers  # its activations, and their gradients
    return Memory(
        weights / GB,
        gradients / GB,
        optimizer / GB,
        gathered / GB,
        tokens * max(everything * (1 - RECOMPUTED[recompute]), layer_inputs) / GB,
        tokens * max(model.vocab * software.logit_bytes, running_layer) / GB,
        constants.runtime_gb,
        constants.allocator_slack,
    )


def _state_bytes(job: Job, software: Software, gpus: int, layout: Layout) -> tuple[float, float, float, float]:
    """Weights, gradients, optimizer state and gathered layers."""
    work, sharding = work_of(job), layout.sharding
    weights = work.weight_bytes
    if job.method_spec.quantised and software.kind == "eager":
        weights += work.embedding_params * HALF  # PEFT widens what it does not quantise to 32 bits
    whole = work.held_share(layout.expert) / layout.slices
    shard, gathered = layout.copies / gpus, 0.0
    if layout.stream_weights or (sharding == "fsdp" and gpus > layout.slices * layout.copies):
        # The running layer, the next one and the embeddings, each with its gradient if it has one.
        in_use = 2 * work.layer_params / job.model.layers + work.embedding_params
        share = min(in_use / (work.layer_params + work.embedding_params), 1)
        gathered = share * (weights + work.gradient_bytes) / layout.tensor
    weights *= 0 if layout.stream_weights else shard if sharding == "fsdp" else whole
    if layout.offload:
        return weights, 0, 0, gathered
    gradients = work.gradient_bytes * (shard if sharding in ("zero2", "fsdp") else whole)
    return weights, gradients, work.optimizer_bytes * (whole if sharding == "ddp" else shard), gathered
