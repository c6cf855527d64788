"""What a job asks of any GPU, counted from the model's architecture. Nothing here is fitted."""

from functools import lru_cache

from msgspec import Struct

from runfare.recommender.job import Job, Optimizer
from runfare.recommender.performance.frameworks import FrameworkClass, framework_class

HALF = 2  # bytes in a 16-bit number
NF4 = 0.53  # bytes in a 4-bit weight, with its share of the scales

# Bytes for each trained parameter, beside its 16-bit weight and gradient.
OPTIMIZER_BYTES: dict[Optimizer, float] = {
    "adamw": 12,  # a 32-bit master weight and two 32-bit moments
    "adamw-bf16": 4,
    "adamw-8bit": 2,
    "adafactor": 4,  # a master weight; the factored moments are negligible
    "sgd": 8,  # a master weight and momentum
}


class Work(Struct, frozen=True, kw_only=True):
    """Widths and FLOPs are for one token's forward pass through all layers."""

    job: Job
    software: FrameworkClass
    layer_flops: float
    head_flops: float
    attention_flops: float
    matmul_passes: int  # forward, input gradients and, in full training, weight gradients
    width: float  # numbers that the layers keep for the backward pass
    layer_params: float
    expert_params: float
    trained_params: float
    weight_bytes: float
    optimizer_bytes: float


@lru_cache(maxsize=1024)
def work_of(job: Job) -> Work:
    model = job.model
    params = model.params_b * 1e9
    head = model.vocab * model.hidden
    embeddings = head if model.tied_embeddings else 2 * head
    mlp_matrices = 3 if model.gated_mlp else 2
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    routed = max(model.active_experts, 1)
    # Two norms' inputs and outputs; Q, K, V and the attention output; the MLP; tokens copied to and from experts.
    width = 4 * model.hidden + 2 * queries + 2 * keys + routed * mlp_matrices * model.ffn
    width += 2 * model.active_experts * model.hidden
    # An adapter on every linear layer has `rank` parameters for each of that layer's inputs and outputs.
    adapter_width = 4 * model.hidden + 2 * queries + 2 * keys + mlp_matrices * (model.hidden + model.ffn)
    trained = params if job.method == "full" else job.lora_rank * model.layers * adapter_width
    weight_bytes = (params - embeddings) * (NF4 if job.method == "qlora" else HALF) + embeddings * HALF
    return Work(
        job=job,
        software=framework_class(job.framework),
        layer_flops=2 * (model.active_params_b * 1e9 - embeddings),
        head_flops=2 * head,
        attention_flops=2 * model.layers * job.seq_len * queries,  # causal: half of the square
        matmul_passes=3 if job.method == "full" else 2,
        width=model.layers * width,
        layer_params=params - embeddings,
        expert_params=min(model.layers * model.experts * mlp_matrices * model.hidden * model.ffn, params - embeddings),
        trained_params=trained,
        weight_bytes=weight_bytes + (0 if job.method == "full" else trained * HALF),
        optimizer_bytes=trained * OPTIMIZER_BYTES[job.optimizer],
    )
