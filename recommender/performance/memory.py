"""Peak memory on one GPU, in binary gigabytes, the unit of GPU datasheets."""

from msgspec import Struct

from runfare.catalog.tables import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import Software, software_of
from runfare.recommender.performance.setup import RECOMPUTED, Layout, Recompute
from runfare.recommender.performance.work import HALF, WITHOUT_MASTER_WEIGHTS, work_of

GB = 2**30
# A policy, not a fit: room for the model's error, and for the memory that the driver keeps.
HEADROOM_SHARE = 0.05
HEADROOM_GB = 1.0
ZERO3_LIVE_PARAMS = 1e9  # that DeepSpeed keeps gathered by default, beside those in use
SCORE_BYTES = 6  # eager attention keeps each score's softmax in 32 bits and again in 16


class Memory(Struct, frozen=True, gc=False):
    weights: float
    gradients: float
    optimizer: float
    gathered: float  # layers gathered from their shards while they run
    activations: float  # kept for the backward pass; this and the next are for one example
    transient: float  # the logits and their loss, or the running layer if that takes more
    update: float  # the optimizer's scratch space, which reuses the memory of the last two
    runtime: float
    slack: float  # what the allocator holds beyond tensors that come and go, as a share of them

    @property
    def state(self) -> float:
        return self.weights + self.gradients + self.optimizer + self.gathered

    def tensors(self, micro_batch: int) -> float:
        return self.state + max(micro_batch * (self.activations + self.transient), self.update)

    def total(self, micro_batch: int) -> float:
        passing = micro_batch * (self.activations + self.transient) * (1 + self.slack)
        return self.state + max(passing, self.update) + self.runtime

    def parts(self, micro_batch: int) -> dict[str, float]:
        """These add up to the total."""
        return {
            "weights": self.weights,
            "gradients": self.gradients,
            "optimizer": self.optimizer,
            "gathered": self.gathered,
            "activations": micro_batch * self.activations,
            "transient": max(micro_batch * self.transient, self.update - micro_batch * self.activations),
            "overhead": self.total(micro_batch) - self.tensors(micro_batch),
        }

    def most_examples(self, vram_gb: float) -> float:
        """How many fit in one micro-batch, with headroom. The margin lets a job fit in exactly what it needs."""
        free = (vram_gb * (1 + 1e-12) - HEADROOM_GB) / (1 + HEADROOM_SHARE) - self.runtime - self.state
        return free / (1 + self.slack) / (self.activations + self.transient) if free >= self.update else 0


def with_headroom(peak_gb: float) -> float:
    return peak_gb * (1 + HEADROOM_SHARE) + HEADROOM_GB


def memory_of(job: Job, gpus: int, layout: Layout, recompute: Recompute, constants: Constants) -> Memory:
    """For examples of the greatest length.

    A pipeline's first stage holds as many micro-batches as there are stages, so it saves no activations.
    """
    model, work, software = job.model, work_of(job), software_of(job, constants)
    weights, gradients, optimizer, gathered = _state_bytes(job, software, gpus, layout)
    tokens = job.seq_len * job.objective_spec.sequences / (layout.tensor * layout.context)
    everything = work.width * HALF * software.activation_scale
    everything += work.adapter_width * constants.adapter_input_bytes * software.eager_share
    if job.attention == "eager":
        everything += model.layers * model.attention_share * model.heads * job.seq_len * SCORE_BYTES
    layer_inputs = 0 if software.offloads_checkpoints else model.layers * model.hidden * HALF
    running_layer = (everything + work.width * HALF) / model.layers  # its activations, and their gradients
    widened = 0 if job.optimizer in WITHOUT_MASTER_WEIGHTS else optimizer / work.optimizer_bytes * work.trained_params
    return Memory(
        weights / GB,
        gradients / GB,
        optimizer / GB,
        gathered / GB,
        tokens * max(everything * (1 - RECOMPUTED[recompute]), layer_inputs) / GB,
        tokens * max(model.vocab * software.logit_bytes, running_layer) / GB,
        widened * constants.update_bytes * software.eager_share / GB,
        constants.runtime_gb,
        constants.allocator_slack,
    )


def _state_bytes(job: Job, software: Software, gpus: int, layout: Layout) -> tuple[float, float, float, float]:
    """Weights, with those of a frozen reference; gradients; optimizer state; and gathered layers."""
    work, sharding = work_of(job), layout.sharding
    weights = work.weight_bytes
    if work.quantised and sharding != "fsdp":  # PEFT widens what it does not quantise to 32 bits; FSDP needs one type
        weights += work.embedding_params * HALF * software.eager_share
    whole = work.held_share(layout.expert) / layout.slices
    shard, gathered = layout.copies / gpus, 0.0
    if layout.stream_weights or (sharding == "fsdp" and gpus > layout.slices * layout.copies):
        # The running layer, the next one and the embeddings, each with its gradient if it has one.
        layers = min(2 / job.model.layers, 1) * (weights - work.embedding_params * HALF)
        gathered = (layers + work.embedding_params * HALF) * (1 + work.gradient_bytes / weights) / layout.tensor
        if layout.by_module and software.kind != "tuned":
            gathered += min(ZERO3_LIVE_PARAMS, work.layer_params) * HALF
    weights += work.reference_bytes
    weights *= 0 if layout.stream_weights else shard if sharding == "fsdp" else whole
    if layout.offload:
        return weights, 0, 0, gathered
    gradients = work.gradient_bytes * (shard if sharding in ("zero2", "fsdp") else whole)
    if sharding == "ddp" and gpus > layout.slices and software.kind != "tuned":
        gradients *= 2  # PyTorch's DDP copies them into the buckets that it sends
    return weights, gradients, work.optimizer_bytes * (whole if sharding == "ddp" else shard), gathered
