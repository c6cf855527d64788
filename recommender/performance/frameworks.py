"""Training software, sorted by how it drives the GPU."""

import re
from functools import lru_cache
from typing import Literal

FrameworkClass = Literal["eager", "fused", "tuned"]
DEFAULT_CLASS: FrameworkClass = "fused"

# The most optimised class that any part of a name matches wins, so "trl+liger" is fused.
_NAMES: dict[FrameworkClass, str] = {
    # Hand-written kernels or whole-step graphs, with communication hidden behind computation.
    "tuned": "tuned megatron nemo primus transformerengine maxtext paxml llmc llmq surogate moddednanogpt",
    # PyTorch with torch.compile, or with fused kernels for norms, activations and the loss.
    "fused": "fused compile liger unsloth torchtitan torchtune foundry composer nanotron axolotl llamafactory",
    # PyTorch modules run one operation at a time.
    "eager": "eager hftrainer huggingface transformers trl peft accelerate deepspeed swift litgpt lightning",
}


@lru_cache(maxsize=256)
def framework_class(framework: str | None) -> FrameworkClass:
    folded = re.sub(r"[^a-z0-9]", "", (framework or "").casefold())
    return next((kind for kind, names in _NAMES.items() if any(n in folded for n in names.split())), DEFAULT_CLASS)
