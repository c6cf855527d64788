"""How training software uses the GPU: what a framework's name implies, and what a job's own settings change."""

import re
from functools import lru_cache
from typing import Literal, cast, get_args

from msgspec import Struct

from runfare.catalog.tables import Constants
from runfare.recommender.job import Job

FrameworkClass = Literal["eager", "typical", "fused", "tuned"]
DEFAULT_CLASS: FrameworkClass = "typical"
ATTENTION_KERNELS = ("flash2", "flash3", "sdpa", "eager")

# Relatives of the tuned stacks that run on plain PyTorch kernels.
_PLAIN_RELATIVES = "megatrondeepspeed automodel"
_UNCOMPILED = "eager nocompile uncompiled unfused"
# These bring fused kernels of their own, and so are fused without torch.compile.
_OWN_KERNELS = "fusedkernels liger unsloth foundry composer nanotron neox colossal xtuner internevo veomni"
_OWN_KERNELS += " transformerengine mosaic"

# The first line with a word that occurs in the name wins, so "trl+liger" is fused.
_CLASSES: tuple[tuple[FrameworkClass, str], ...] = (
    ("fused", _PLAIN_RELATIVES),
    # Hand-written kernels or one graph for the whole step, with communication hidden behind computation.
    ("tuned", "megatron nemo primus maxtext paxml axlearn llmc llmq surogate moddednanogpt"),
    ("fused", _OWN_KERNELS),
    ("eager", _UNCOMPILED),
    # Compiled as they are usually run.
    ("fused", "fused compile torchtitan torchtune fmsfsdp olmo lingua nanogpt nanochat levanter jax"),
    # Trainers that run either way, as their settings say.
    ("typical", "axolotl llamafactory swift litgpt lightning oumi verl"),
    # Hugging Face modules, run one operation at a time.
    ("eager", "hftrainer huggingface transformers trl peft accelerate deepspeed optimum fastchat"),
    ("eager", "llamarecipes llamacookbook openrlhf alignmenthandbook openinstruct autotrain ludwig lmflow"),
    # A loop of one's own.
    ("typical", "pytorch fsdp ddp"),
)
# Liger replaces the norms, the activation and the loss of a Hugging Face model, and leaves the rest as it is.
_PATCHED = "liger"
# These compute the loss a few tokens at a time, and never hold 32-bit logits for a whole batch.
_CHUNKED_LOSS = "liger unsloth torchtune cutcross chunked fusedkernels llmc llmq surogate"
_COMPILED_LOSS = "torchtitan nanogpt nanochat levanter jax"
# This keeps a checkpointed layer's input in host memory.
_OFFLOADED_CHECKPOINTS = "unsloth"
# These keep no 32-bit copy of the weights or of AdamW's moments unless told to.
_PURE_BF16 = "torchtune llmq"
# A loop of one's own widens its logits only under autocast, which 16-bit training does without.
_OWN_LOOP = "pytorch litgpt"
# These checkpoint activations unless told not to.
_CHECKPOINTING = "llamafactory swift unsloth trl torchtune xtuner verl"
# Pre-training stacks whose users run what their authors benchmark, and that the fit has runs of.
_BENCHMARKED = "torchtitan foundry megatron primus llmc llmq surogate"

# Assumptions, not fitted.
_EAGER_SHARE = {"eager": 1.0, "typical": 0.75}  # most people leave a trainer's optional kernels off
TUNED_EXPOSED = 0.1  # of communication that has computation to hide behind
CHUNKED_LOGIT_BYTES = 0.5  # an eighth of the logits at a time, in 32 bits
# An eager loss widens, shifts and normalises each logit, and does the reverse for its gradient: six kernels that each
# read and write about four bytes.
EAGER_LOSS_TRAFFIC = 48.0
# From this length, people install FlashAttention. Beyond it, they do not hold a sequence's logits whole.
LONG_SEQUENCE = 2**14


class Software(Struct, frozen=True, kw_only=True):
    kind: FrameworkClass
    named: bool
    benchmarked: bool
    eager_share: float  # from 0 for a compiled or hand-written layer to 1 for modules run one operation at a time
    traffic: float  # times that a pass moves each activation through memory
    adapter_traffic: float  # and the times that adapters add
    loss_traffic: float  # bytes moved for each logit
    layer_launch_s: float  # host time to launch one layer's kernels, forward and backward
    exposed: float
    activation_scale: float
    eager_loss: bool  # it holds every logit, several times over
    widens_logits: bool  # to 32 bits, even where all else is in 16
    logit_bytes: float
    offloads_checkpoints: bool


@lru_cache(maxsize=256)
def framework_class(framework: str | None) -> FrameworkClass | None:
    """A class's own name counts only as a whole: a "fine-tuned" trainer is not a tuned one."""
    if (name := (framework or "").casefold()) in get_args(FrameworkClass):
        return cast(FrameworkClass, name)
    return next((kind for kind, words in _CLASSES if _mentions(framework, words)), None)


def software_of(job: Job, constants: Constants) -> Software:
    return _software(job.framework, job.compiled, job.fused_loss, constants)


def attention_kernel(job: Job) -> str | None:
    """Transformers uses PyTorch's own unless told otherwise."""
    as_it_comes = _kind(job.framework, job.compiled) == "eager" and job.seq_len < LONG_SEQUENCE
    return job.attention or ("sdpa" if as_it_comes else None)


def assumes_chunked_loss(job: Job) -> bool:
    """Whether a job that says nothing of its software is too long for a plain loss."""
    return job.seq_len > LONG_SEQUENCE and job.fused_loss is None and framework_class(job.framework) is None


def is_pure_bf16(framework: str | None) -> bool:
    return _mentions(framework, _PURE_BF16)


def checkpoints_by_default(framework: str | None) -> bool:
    return _mentions(framework, _CHECKPOINTING)


@lru_cache(maxsize=256)
def _software(framework: str | None, compiled: bool | None, fused_loss: bool | None, constants: Constants) -> Software:
    kind = _kind(framework, compiled)
    tuned, patched = kind == "tuned", _mentions(framework, _PATCHED) and not compiled
    eager_share = 1.0 if patched else _EAGER_SHARE.get(kind, 0.0)
    unfused_share = 0.5 if patched else eager_share
    chunked = _mentions(framework, _CHUNKED_LOSS) if fused_loss is None else fused_loss

    def between(fused: float, eager: float, share: float) -> float:
        return fused + (eager - fused) * share

    traffic = between(constants.traffic_fused, constants.traffic_eager, unfused_share)
    traffic = constants.traffic_tuned if tuned else traffic
    # Compiling a model's layers leaves its loss as it was.
    own_loss = tuned or framework == "fused" or _mentions(framework, f"{_OWN_KERNELS} {_COMPILED_LOSS}")
    eager_loss = not (chunked or own_loss) or (fused_loss is False and not tuned)
    logit_bytes = constants.logit_bytes_eager if eager_loss else constants.logit_bytes_fused
    return Software(
        kind=kind,
        named=framework_class(framework) is not None,
        benchmarked=_mentions(framework, _BENCHMARKED) and not _mentions(framework, _PLAIN_RELATIVES),
        eager_share=eager_share,
        traffic=traffic,
        adapter_traffic=between(constants.adapter_traffic_fused, constants.adapter_traffic_eager, eager_share),
        loss_traffic=EAGER_LOSS_TRAFFIC if eager_loss else 2 * traffic,
        layer_launch_s=(constants.launch_ms_tuned if tuned else constants.launch_ms) / 1000,
        exposed=TUNED_EXPOSED if tuned else constants.exposed,
        activation_scale=between(1, constants.activation_scale_eager, unfused_share),
        eager_loss=eager_loss,
        widens_logits=not (eager_loss and _mentions(framework, _OWN_LOOP)),
        logit_bytes=CHUNKED_LOGIT_BYTES if chunked else logit_bytes,
        offloads_checkpoints=_mentions(framework, _OFFLOADED_CHECKPOINTS),
    )


def _kind(framework: str | None, compiled: bool | None) -> FrameworkClass:
    """Whether the job is compiled says more than the trainer's name, unless the trainer has kernels of its own."""
    kind = framework_class(framework) or DEFAULT_CLASS
    if compiled is None or kind == "tuned" or framework == "fused" or _mentions(framework, _OWN_KERNELS):
        return kind
    return "fused" if compiled else "eager"


@lru_cache(maxsize=1024)
def _mentions(framework: str | None, words: str) -> bool:
    folded = re.sub(r"[^a-z0-9]", "", (framework or "").casefold()).replace("noliger", "eager")
    return any(word in folded for word in words.split())
