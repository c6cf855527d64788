"""A job's FLOPs, parameters and bytes, counted from the model's architecture. Nothing here is fitted."""

from functools import lru_cache

from msgspec import Struct

from runfare.catalog.model import Model
from runfare.recommender.job import Job, Optimizer
from runfare.recommender.performance.frameworks import attention_kernel

HALF = 2  # bytes in a 16-bit number

# Bytes for each trained parameter, beside its 16-bit weight and gradient.
OPTIMIZER_BYTES: dict[Optimizer, float] = {
    "adamw": 12,  # a 32-bit master weight and two 32-bit moments
    "adamw-bf16": 4,  # two 16-bit moments
    "adamw-8bit": 2,
    "adafactor": 4,  # a master weight; the factored moments are negligible
    "sgd": 8,  # a master weight and momentum
}
WITHOUT_MASTER_WEIGHTS = ("adamw-bf16", "adamw-8bit")
# Adapters train on these checkpoints as they are. Trainers expand FP8 and FP4 ones to 16 bits first.
_TRAINABLE_QUANTISED = ("int4", "int8")


class Work(Struct, frozen=True, kw_only=True):
    """FLOPs are for one token's forward pass through all layers."""

    example_tokens: float  # on average, with both sequences of a pair
    layer_flops: float
    head_flops: float
    attention_flops: float
    scores: float  # for one token, if attention holds the whole square
    matmul_passes: int  # forward, input gradients and, in full training, weight gradients
    reference_passes: int
    width: float  # numbers that the layers keep for one token's backward pass
    routed_width: float  # those of them that are copies on their way to and from experts
    adapter_width: float  # inputs of the layers that have adapters
    layer_params: float
    expert_params: float  # those of the layers' parameters that belong to experts
    embedding_params: float
    trained_params: float
    quantised: bool  # the base is unpacked for each pass
    weight_bytes: float
    reference_bytes: float  # of a frozen copy; with adapters, the base model serves as the reference
    gradient_bytes: float
    optimizer_bytes: float

    def held_share(self, expert_parallel: int) -> float:
        """The share of the layers that one GPU holds when the experts are spread over several."""
        return 1 - self.expert_params / self.layer_params * (1 - 1 / expert_parallel)


@lru_cache(maxsize=1024)
def work_of(job: Job) -> Work:
    model, method = job.model, job.method_spec
    params, length = model.params_b * 1e9, min(job.mean_len or job.seq_len, job.seq_len)
    head = model.vocab * model.hidden
    embeddings = head if model.tied_embeddings else 2 * head
    layer_params = params - embeddings
    mlp_matrices = 3 if model.gated_mlp else 2
    # The inputs and outputs of two norms; Q, K, V and the attention output.
    outside_mlp = 4 * model.hidden + 2 * (model.heads + model.kv_heads) * model.head_dim
    routed = 2 * model.active_experts * model.hidden
    mlp = max(model.active_experts, 1) * mlp_matrices * model.ffn + routed
    # An adapter on every linear layer has `rank` parameters for each of that layer's inputs and outputs.
    rank = job.lora_rank if method.adapters else 0
    adapters = rank * model.layers * (outside_mlp + mlp_matrices * (model.hidden + model.ffn))
    adapter_inputs = (2 + mlp_matrices) * model.hidden + model.heads * model.head_dim + model.ffn
    trained = adapters if method.adapters else params
    base_bytes = layer_params * method.base_bytes + embeddings * HALF
    if method.adapters and model.weight_precision in _TRAINABLE_QUANTISED:
        base_bytes = model.weights_gb * 1e9
    heads = model.layers * model.attention_share * model.heads
    keys = _keys_seen(model, length, attention_kernel(job))
    return Work(
        example_tokens=length * job.objective_spec.sequences,
        layer_flops=2 * (model.active_params_b * 1e9 - embeddings + adapters),
        head_flops=2 * head,
        attention_flops=4 * model.layers * model.heads * model.head_dim * keys,
        scores=heads * length,
        matmul_passes=method.matmul_passes,
        reference_passes=int(job.has_reference),
        width=model.layers * (outside_mlp + mlp),
        routed_width=model.layers * routed,
        adapter_width=model.layers * adapter_inputs if method.adapters else 0,
        layer_params=layer_params,
        expert_params=min(model.layers * model.experts * mlp_matrices * model.hidden * model.ffn, layer_params),
        embedding_params=embeddings,
        trained_params=trained,
        quantised=method.quantised or (method.adapters and model.weight_precision in _TRAINABLE_QUANTISED),
        weight_bytes=base_bytes + adapters * HALF,
        reference_bytes=base_bytes if job.has_reference and not method.adapters else 0,
        gradient_bytes=trained * HALF,
        optimizer_bytes=trained * OPTIMIZER_BYTES[job.optimizer],
    )


def _keys_seen(model: Model, length: float, kernel: str | None) -> float:
    """By one token in one layer, on average. Causal attention sees half of the sequence, or its window.

    PyTorch's attention takes a window as a mask, and with a mask it computes every score. Eager attention always does,
    which its time allows for.
    """
    window = length if kernel == "eager" else min(model.sliding_window or length, length)
    in_window = length if kernel == "sdpa" and window < length else window - window**2 / (2 * length)
    windowed = min(model.sliding_share, model.attention_share)
    return (model.attention_share - windowed) * length / 2 + windowed * in_window
