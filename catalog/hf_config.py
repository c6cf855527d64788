"""A model's architecture from its Hugging Face config.json."""

import json
from pathlib import Path
from typing import Any

from runfare.catalog.model import Model
from runfare.util.errors import InputError

_LARGEST_FILE = 5_000_000
_LARGEST_DIMENSION = 10_000_000
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_SUBSECTIONS = ("attn_config", "ffn_config")

# Each fact's keys, by the families that spell it differently.
_HIDDEN = ("hidden_size", "n_embd", "d_model", "n_embed")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num")
_FFN = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "d_ff")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE_EXPERTS = ("num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_k")
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_SHARED_WIDTH = ("shared_expert_intermediate_size", "shared_intermediate_size")
_DENSE_FIRST_LAYERS = ("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers")
# With these, not every layer has attention and an MLP, so the count could be off by half.
_UNLIKE_LAYERS = ("hybrid_override_pattern", "block_configs", "layers_block_type")

# What a file leaves to its family's defaults.
_LIKE_GPT2 = {"gpt2", "gpt_neo", "gpt_bigcode", "opt", "bloom", "mpt", "falcon", "starcoder2", "bert", "roberta"}
_PLAIN_MLP = _LIKE_GPT2 | {"gptj", "gpt_neox", "phi", "nemotron", "codegen"}
_PLAIN_ACTIVATIONS = ("gelu", "gelu_new", "relu", "relu2", "xielu")  # only Gemma gates one of these
_TIED = _LIKE_GPT2 | {"cohere", "cohere2", "smollm3"}
_GEMMA3_DEFAULTS = {"vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}


class _Config:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = _flattened(_load(path))
        self.family = str(self.values.get("model_type", ""))
        if self.family.startswith("gemma3"):
            self.values = _GEMMA3_DEFAULTS | self.values

    def number(self, *keys: str, default: int | None = None) -> int:
        """The first of the keys that is set. Null and 0 mean unset."""
        for key in keys:
            value = self.values.get(key)
            if value is None or value == 0:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= _LARGEST_DIMENSION:
                raise InputError(f"{self.path}: {key} must be a number from 1 to {_LARGEST_DIMENSION:,}")
            return int(value)
        if default is None:
            raise InputError(f"{self.path}: {keys[0]} is missing; is this a language model's config.json?")
        return default


def read_model_config(path: Path) -> Model:
    """Parameters are counted from the dimensions, without norms, biases and position tables."""
    config = _Config(path)
    if config.values.get("is_encoder_decoder"):
        raise InputError(f'{path} describes an encoder-decoder model; give its size instead, such as "3B"')
    if key := next(filter(config.values.get, _UNLIKE_LAYERS), None):
        raise InputError(f'{path} describes layers of different kinds ({key}); give its size instead, such as "8B"')
    hidden, layers, heads = config.number(*_HIDDEN), config.number(*_LAYERS), config.number(*_HEADS)
    vocab = config.number("vocab_size", "padded_vocab_size")
    one_kv_head = config.values.get("multi_query") and not config.values.get("new_decoder_architecture")
    kv_heads = 1 if one_kv_head else config.number(*_KV_HEADS, default=heads)
    head_dim = config.number("v_head_dim", "head_dim", "kv_channels", default=max(hidden // heads, 1))
    gated = _is_gated(config)
    tied = bool(config.values.get("tie_word_embeddings", config.family in _TIED or config.family.startswith("gemma")))
    ffn, experts, routed, total_width, active_width = _mlps(config, hidden, layers)

    outside_mlps = vocab * hidden * (1 if tied else 2) + layers * _attention(config, hidden, heads, kv_heads, head_dim)
    per_width = (3 if gated else 2) * hidden
    return Model(
        model=path.resolve().parent.name if path.name == "config.json" else path.stem,
        params_b=(outside_mlps + per_width * total_width) / 1e9,
        active_params_b=(outside_mlps + per_width * active_width) / 1e9,
        layers=layers,
        hidden=hidden,
        ffn=ffn,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        vocab=vocab,
        experts=experts,
        active_experts=routed,
        gated_mlp=gated,
        tied_embeddings=tied,
    )


def _is_gated(config: _Config) -> bool:
    if "gemma" in config.family:
        return True
    plain = config.family in _PLAIN_MLP or config.values.get("hidden_act") in _PLAIN_ACTIVATIONS
    return not plain and any(config.values.get(key) for key in (*_FFN, "moe_intermediate_size"))


def _mlps(config: _Config, hidden: int, layers: int) -> tuple[int, int, int, int, int]:
    """One MLP's width, experts, experts for each token, and the widths of all and of active MLPs over all layers."""
    dense = config.number(*_FFN, default=4 * hidden)
    if config.family == "qwen":  # its intermediate_size spans the gate and the up projection
        dense //= 2
    experts = config.number(*_EXPERTS, default=0)
    if experts <= 1:
        return dense, 0, 0, layers * dense, layers * dense
    routed = config.number(*_ACTIVE_EXPERTS)
    if routed > experts:
        raise InputError(f"{config.path}: a token cannot use {routed} of {experts} experts")
    ffn = config.number("moe_intermediate_size", default=dense)
    shared_experts = config.number(*_SHARED_EXPERTS, default=int(config.family.startswith("llama4")))
    shared = config.number(*_SHARED_WIDTH, default=shared_experts * ffn)
    step = config.number("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period", default=1)
    sparse_layers = max(layers - config.number(*_DENSE_FIRST_LAYERS, default=0), 0) // step
    always = (layers - sparse_layers) * config.number("intermediate_size_mlp", default=dense) + sparse_layers * shared
    return ffn, experts, routed, always + sparse_layers * experts * ffn, always + sparse_layers * routed * ffn


def _attention(config: _Config, hidden: int, heads: int, kv_heads: int, head_dim: int) -> int:
    """One layer's attention parameters."""
    kv_rank = config.number("kv_lora_rank", default=0)
    if not kv_rank:
        return 2 * hidden * (heads + kv_heads) * head_dim
    # Latent attention projects queries, keys and values through low ranks.
    plain, rotary = config.number("qk_nope_head_dim", default=head_dim), config.number("qk_rope_head_dim", default=0)
    q_rank, q_width = config.number("q_lora_rank", default=0), heads * (plain + rotary)
    queries = q_rank * (hidden + q_width) if q_rank else hidden * q_width
    return queries + hidden * (kv_rank + rotary) + kv_rank * heads * (plain + head_dim) + heads * head_dim * hidden


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_LARGEST_FILE))  # from bytes, json detects UTF-16 and a byte-order mark
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON of at most {_LARGEST_FILE:,} bytes: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content


def _flattened(content: dict[str, Any]) -> dict[str, Any]:
    """The text model's keys override those of a multimodal wrapper."""
    for section in (*_TEXT_SECTIONS, *_SUBSECTIONS):
        if isinstance(content.get(section), dict):
            content = content | content[section]
    return content
