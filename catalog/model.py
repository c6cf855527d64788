"""A language model's architecture."""

from msgspec import Struct


class Model(Struct, frozen=True, kw_only=True, cache_hash=True):
    model: str
    params_b: float
    active_params_b: float
    layers: int
    hidden: int
    ffn: int  # width of one MLP matrix, per expert
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    experts: int = 0
    active_experts: int = 0
    gated_mlp: bool = True
    tied_embeddings: bool = False
    hf_id: str | None = None
