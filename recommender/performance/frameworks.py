"""Classes of training framework, by how efficiently they use the GPU."""

import math
import re
from functools import lru_cache
from typing import Literal, cast, get_args

from msgspec import Struct

from runfare.catalog.tables import Constants

FrameworkClass = Literal["eager", "typical", "fused", "tuned"]
DEFAULT_CLASS: FrameworkClass = "typical"

# Relatives of the tuned stacks that run on plain PyTorch kernels.
_PLAIN_RELATIVES = "megatrondeepspeed automodel"

# The first line with a word that occurs in the name wins, so "trl+liger" is fused.
_CLASSES: tuple[tuple[FrameworkClass, str], ...] = (
    ("fused", _PLAIN_RELATIVES),
    # Hand-written kernels or one graph for the whole step, with communication hidden behind computation.
    ("tuned", "megatron nemo primus maxtext paxml axlearn llmc llmq surogate moddednanogpt"),
    ("eager", "eager nocompile uncompiled unfused noliger"),
    # torch.compile, or fused kernels for norms, activations and the loss.
    ("fused", "fused compile liger unsloth torchtitan torchtune foundry composer nanotron neox colossal xtuner"),
    ("fused", "fmsfsdp olmo lingua nanogpt nanochat levanter jax internevo veomni transformerengine"),
    # Trainers that run either way, as their settings say.
    ("typical", "axolotl llamafactory swift litgpt lightning"),
    # Hugging Face modules, run one operation at a time.
    ("eager", "hftrainer huggingface transformers trl peft accelerate deepspeed optimum fastchat"),
    ("eager", "llamarecipes llamacookbook openrlhf"),
)
# These compute the loss a few tokens at a time, and never hold 32-bit logits for a whole batch.
_CHUNKED_LOSS = "liger unsloth torchtune cutcross chunked fusedkernels llmc llmq surogate"
# This keeps a checkpointed layer's input in host memory.
_OFFLOADED_CHECKPOINTS = "unsloth"
# The fit has runs of these as they usually run. The others get a wider range.
_MEASURED = "hftrainer unsloth torchtitan torchtune foundry megatron primus llmc llmq surogate"

# Assumptions, not fitted: the share of communication that stays exposed when there is computation to hide it behind.
_EXPOSED = {"eager": 0.5, "fused": 0.25, "tuned": 0.1}


class Software(Struct, frozen=True, kw_only=True):
    kind: FrameworkClass
    measured: bool
    traffic: float  # times that a pass moves each activation through memory
    attention_cost: float
    layer_launch_s: float  # host time to launch one layer's kernels, forward and backward
    eager_share: float  # from 0 for fused kernels to 1 for one operation at a time
    exposed: float
    activation_scale: float
    logit_bytes: float
    offloads_checkpoints: bool


def framework_class(framework: str | None) -> FrameworkClass | None:
    """A class's own name counts only as a whole: a "fine-tuned" trainer is not a tuned one."""
    if (name := (framework or "").casefold()) in get_args(FrameworkClass):
        return cast(FrameworkClass, name)
    return next((kind for kind, words in _CLASSES if _mentions(framework, words)), None)


@lru_cache(maxsize=256)
def software_of(framework: str | None, constants: Constants) -> Software:
    kind = framework_class(framework) or DEFAULT_CLASS

    def by_class(eager: float, fused: float, tuned: float) -> float:
        return {"eager": eager, "typical": math.sqrt(eager * fused), "fused": fused, "tuned": tuned}[kind]

    logit_bytes = by_class(constants.logit_bytes_eager, constants.logit_bytes_fused, constants.logit_bytes_fused)
    return Software(
        kind=kind,
        measured=_mentions(framework, _MEASURED) and not _mentions(framework, _PLAIN_RELATIVES),
        traffic=by_class(constants.traffic_eager, constants.traffic_fused, constants.traffic_tuned),
        attention_cost=constants.attention_cost_tuned if kind == "tuned" else constants.attention_cost,
        layer_launch_s=(constants.launch_ms_tuned if kind == "tuned" else constants.launch_ms) / 1000,
        eager_share={"eager": 1, "typical": 0.5}.get(kind, 0),
        exposed=by_class(**_EXPOSED),
        activation_scale=by_class(constants.activation_scale_eager, 1, 1),
        logit_bytes=2 if _mentions(framework, _CHUNKED_LOSS) else logit_bytes,
        offloads_checkpoints=_mentions(framework, _OFFLOADED_CHECKPOINTS),
    )


@lru_cache(maxsize=1024)
def _mentions(framework: str | None, words: str) -> bool:
    folded = re.sub(r"[^a-z0-9]", "", (framework or "").casefold())
    return any(word in folded for word in words.split())
