"""A job's FLOPs, parameters and bytes, counted from the model's architecture. Nothing here is fitted."""

from functools import lru_cache

from msgspec import Struct

from runfare.recommender.job import Job, Optimizer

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


class Work(Struct, frozen=True, kw_only=True):
    """FLOPs are for one token's forward pass through all layers."""

    layer_flops: float
    head_flops: float
    attention_flops: float
    matmul_passes: int  # forward, input gradients and, in full training, weight gradients
    width: float  # numbers that the layers keep for one token's backward pass
    layer_params: float
    expert_params: float  # those of the layers' parameters that belong to experts
    embedding_params: float
    trained_params: float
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
    params = model.params_b * 1e9
    head = model.vocab * model.hidden
    embeddings = head if model.tied_embeddings else 2 * head
    layer_params = params - embeddings
    mlp_matrices = 3 if model.gated_mlp else 2
    # The inputs and outputs of two norms; Q, K, V and the attention output.
    outside_mlp = 4 * model.hidden + 2 * (model.heads + model.kv_heads) * model.head_dim
    # A mixture of experts also copies each token to its experts and back.
    mlp = max(model.active_experts, 1) * mlp_matrices * model.ffn + 2 * model.active_experts * model.hidden
    # An adapter on every linear layer has `rank` parameters for each of that layer's inputs and outputs.
    rank = job.lora_rank if method.adapters else 0
    adapters = rank * model.layers * (outside_mlp + mlp_matrices * (model.hidden + model.ffn))
    trained = adapters if method.adapters else params
    base_bytes = layer_params * method.base_bytes + embeddings * HALF
    return Work(
        layer_flops=2 * (model.active_params_b * 1e9 - embeddings + adapters),
        head_flops=2 * head,
        attention_flops=2 * model.layers * job.seq_len * model.heads * model.head_dim,  # causal: half of the square
        matmul_passes=method.matmul_passes,
        width=model.layers * (outside_mlp + mlp),
        layer_params=layer_params,
        expert_params=min(model.layers * model.experts * mlp_matrices * model.hidden * model.ffn, layer_params),
        embedding_params=embeddings,
        trained_params=trained,
        weight_bytes=base_bytes + adapters * HALF,
        reference_bytes=base_bytes if job.has_reference and not method.adapters else 0,
        gradient_bytes=trained * HALF,
        optimizer_bytes=trained * OPTIMIZER_BYTES[job.optimizer],
    )
