"""Peak memory on one GPU, in binary gigabytes, the unit of GPU datasheets."""

from msgspec import Struct

from runfare.catalog.tables import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import LONG_SEQUENCE, Software, assumes_chunked_loss, software_of
from runfare.recommender.performance.setup import RECOMPUTED, Layout, Recompute
from runfare.recommender.performance.work import HALF, WITHOUT_MASTER_WEIGHTS, work_of

GB = 2**30
# A policy, not a fit: room for the model's error, and for the memory that the driver keeps.
HEADROOM_SHARE = 0.05
HEADROOM_GB = 1.0
# And more outside the benchmarked stacks, where all but the weights vary with versions, settings and batch lengths.
EVERYDAY_HEADROOM_SHARE = 0.1
ZERO3_LIVE_PARAMS = 1e9  # that DeepSpeed keeps gathered by default, beside those in use
ZERO_BUCKET_PARAMS = 1e9  # DeepSpeed fills one bucket of half as many gradients while it sends another
SCORE_BYTES = 6  # eager attention keeps each score's softmax in 32 bits and again in 16


class Memory(Struct, frozen=True, gc=False):
    weights: float
    gradients: float
    optimizer: float
    gathered: float  # layers gathered from their shards while they run, and gradients on their way to theirs
    activations: float  # kept for the backward pass; this and the next are for one example
    transient: float  # the logits and their loss, or the running layer if that takes more
    update: float  # the optimizer's scratch space, which reuses the memory of the last two
    runtime: float
    slack: float  # of the transient tensors; activations reuse the same blocks in every step, and waste little
    margin: float  # further headroom, as a share of all but the weights

    @property
    def state(self) -> float:
        return self.weights + self.gradients + self.optimizer + self.gathered

    @property
    def _reserved(self) -> float:
        return self.activations + self.transient * (1 + self.slack)

    def tensors(self, micro_batch: int) -> float:
        return self.state + max(micro_batch * (self.activations + self.transient), self.update)

    def total(self, micro_batch: int) -> float:
        return self.state + max(micro_batch * self._reserved, self.update) + self.runtime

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

    def needed(self, micro_batch: int) -> float:
        """The total, with headroom."""
        peak = self.total(micro_batch)
        return peak * (1 + HEADROOM_SHARE) + HEADROOM_GB + (peak - self.weights) * self.margin

    def most_examples(self, vram_gb: float) -> float:
        """How many fit in one micro-batch, with headroom. The rounding lets a job fit in exactly what it needs."""
        peak = (vram_gb * (1 + 1e-12) - HEADROOM_GB + self.weights * self.margin) / (1 + HEADROOM_SHARE + self.margin)
        free = peak - self.runtime - self.state
        return free / self._reserved if free >= self.update else 0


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
    logits = model.vocab * software.logit_bytes * (LONG_SEQUENCE / job.seq_len if assumes_chunked_loss(job) else 1)
    if job.optimizer == "adamw-bf16" and not software.widens_logits:
        logits /= 2
    if software.eager_loss and not assumes_chunked_loss(job):
        # Plain tensor parallelism splits only the matrices, so each GPU holds all of these.
        layer_inputs, logits = layer_inputs * layout.tensor, logits * layout.tensor
    running_layer = (everything + work.width * HALF) / model.layers  # its activations, and their gradients
    widened = 0 if job.optimizer in WITHOUT_MASTER_WEIGHTS else optimizer / work.optimizer_bytes * work.trained_params
    return Memory(
        weights / GB,
        gradients / GB,
        optimizer / GB,
        gathered / GB,
        tokens * max(everything * (1 - RECOMPUTED[recompute]), layer_inputs) / GB,
        tokens * max(logits, running_layer) / GB,
        widened * constants.update_bytes * software.eager_share / GB,
        constants.runtime_gb,
        constants.allocator_slack,
        0 if software.benchmarked else EVERYDAY_HEADROOM_SHARE,
    )


def _state_bytes(job: Job, software: Software, gpus: int, layout: Layout) -> tuple[float, float, float, float]:
    """Weights, with those of a frozen reference; gradients; optimizer state; and gathered layers."""
    work, sharding = work_of(job), layout.sharding
    weights = work.weight_bytes
    if work.quantised and sharding != "fsdp":  # PEFT widens what it does not quantise to 32 bits; FSDP needs one type
        weights += work.embedding_params * HALF * (software.eager_share == 1)  # recipe trainers undo or skip that
    whole = work.held_share(layout.expert) / layout.slices
    shard, gathered = layout.copies / gpus, 0.0
    if layout.stream_weights or (sharding == "fsdp" and gpus > layout.slices * layout.copies):
        # The running layer, the next one and the embeddings, each with its gradient if it has one.
        layers = min(2 / job.model.layers, 1) * (weights - work.embedding_params * HALF)
        gathered = (layers + work.embedding_params * HALF) * (1 + work.gradient_bytes / weights) / layout.tensor
        if layout.by_module and software.kind != "tuned":
            gathered += min(ZERO3_LIVE_PARAMS, work.layer_params) * HALF
    if (layout.by_module or sharding in ("zero1", "zero2")) and software.kind != "tuned":
        gathered += min(ZERO_BUCKET_PARAMS, work.layer_params) * HALF
    weights += work.reference_bytes
    weights *= 0 if layout.stream_weights else shard if sharding == "fsdp" else whole
    if layout.offload:
        return weights, 0, 0, gathered
    gradients = work.gradient_bytes * (shard if sharding in ("zero2", "fsdp") else whole)
    if sharding == "ddp" and gpus > layout.slices and software.kind != "tuned":
        gradients *= 2  # PyTorch's DDP copies them into the buckets that it sends
    return weights, gradients, work.optimizer_bytes * (whole if sharding == "ddp" else shard), gathered
