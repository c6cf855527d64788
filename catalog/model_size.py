"""A plausible architecture for a model known only by its size."""

import math

from msgspec import Struct

from runfare.catalog.errors import InputError
from runfare.catalog.model import Model

SMALLEST_B, LARGEST_B = 0.001, 100_000
_HEAD_DIM = 128
_VOCAB = 128_256
_MOST_KV_HEADS = 8
_SMALL_BELOW_B = 4  # such models are deeper for their width, and tie their embeddings
_ROUNDING = 1.05  # one count may be quoted more roughly than the other
_EXPERTS_PER_TOKEN = 8


class Outline(Struct, frozen=True):
    """What is known of a model that the catalog may lack."""

    params_b: float
    active_params_b: float | None = None
    layers: int | None = None
    hidden: int | None = None
    least_experts: int = 1


def model_of_size(name: str, outline: Outline, relative: Model | None = None) -> Model:
    """A Llama-like model, or a mixture of experts, whose MLP is as wide as the parameter count requires.

    It has the embeddings of its relative, if one is known.
    """
    params_b, layers, hidden = outline.params_b, outline.layers, outline.hidden
    active_b = outline.active_params_b or params_b
    if not SMALLEST_B <= params_b <= LARGEST_B:
        raise InputError(f'model {name!r} must have between 1M and 100T parameters; write a size as "1.5B" or "350M"')
    if not SMALLEST_B <= active_b <= params_b * _ROUNDING:
        raise InputError(f"model {name!r} must have between 1M active parameters and its total of {params_b:g}B")
    active_b = min(active_b, params_b)
    active = active_b * 1e9
    # A layer has about 13 x hidden^2 parameters. Open models are about 100 times as wide as deep, small ones 64 times.
    small = params_b < _SMALL_BELOW_B
    aspect = 64 if small else 100
    hidden = hidden or _rounded(math.sqrt(active / 14 / layers) if layers else (active * aspect / 13) ** (1 / 3))
    vocab, tied, most_share = (relative.vocab, relative.tied_embeddings, 0.7) if relative else (_VOCAB, small, 0.3)
    tables = 1 if tied else 2
    vocab = max(min(vocab, int(active * most_share / tables / hidden)), 1)
    in_layers = active - tables * vocab * hidden
    layers = layers or max(round(in_layers / (13 * hidden**2)), 1)
    heads = max(hidden // _HEAD_DIM, 1)
    kv_heads = max(size for size in range(1, _MOST_KV_HEADS + 1) if heads % size == 0)
    attention = 2 * hidden * (heads + kv_heads) * _HEAD_DIM
    mlp_width = max((in_layers / layers - attention) / (3 * hidden), hidden)
    idle_width = (params_b - active_b) * 1e9 / (3 * hidden * layers)
    sparsity = 1 + idle_width / mlp_width  # experts for each one that a token uses
    routed = (
        0
        if sparsity < 1.5
        else max(2 if sparsity < 5 else _EXPERTS_PER_TOKEN, math.ceil(outline.least_experts / sparsity))
    )
    return Model(
        model=name,
        params_b=params_b,
        active_params_b=active_b,
        layers=layers,
        hidden=hidden,
        ffn=max(round(mlp_width / max(routed, 1)), 1),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=_HEAD_DIM,
        vocab=vocab,
        experts=round(routed * sparsity),
        active_experts=routed,
        tied_embeddings=tied,
    )


def _rounded(hidden: float) -> int:
    """To a width whose heads divide evenly among GPUs, as far as the model is large enough."""
    step = _HEAD_DIM * (_MOST_KV_HEADS if hidden > 3500 else 2 if hidden > 1000 else 1)
    return max(round(hidden / step), 1) * step
