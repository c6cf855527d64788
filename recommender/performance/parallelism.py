"""A run's parallelism, as people write it."""

import re

from msgspec import Struct

from runfare.catalog.errors import InputError
from runfare.catalog.text import did_you_mean
from runfare.recommender.performance.setup import Layout, Sharding

# Of several in one text, the last in this table counts.
_SHARDINGS: dict[str, tuple[Sharding, ...]] = {
    "none": ("ddp",),
    "ddp": ("ddp",),
    "zero0": ("ddp",),
    "zero": ("zero1", "zero2", "fsdp"),
    "zero1": ("zero1",),
    "zero2": ("zero2",),
    "zero3": ("fsdp",),
    "fsdp": ("fsdp",),
    "hsdp": ("fsdp",),
}
_DEGREE = re.compile(r"(tp|pp|cp|sp|ep)([1-9]\d{0,5})")
# The model assumes these anyway: data, sequence and expert-tensor parallelism, and interleaved pipeline stages.
_IMPLIED = re.compile(r"(dp|vpp?|etp)\d*|sp|deepspeed")


class Parallelism(Struct, frozen=True):
    shardings: tuple[Sharding, ...] = ()
    split: Layout = Layout()  # the degrees of model parallelism
    within_nodes: bool = False  # HSDP: each node holds a whole copy of what is sharded


def parse_parallelism(text: str) -> Parallelism:
    """Words joined by "+", such as "fsdp+tp8". Data parallelism takes the GPUs that the other kinds leave."""
    words = _words(text)
    degrees: dict[str, int] = {}
    for word in words:
        if degree := _DEGREE.fullmatch(word):
            degrees[degree[1]] = int(degree[2])
        elif word not in _SHARDINGS and not _IMPLIED.fullmatch(word):
            hint = did_you_mean(word, _SHARDINGS) or "."
            raise InputError(f"unknown parallelism {word!r}{hint} Join ddp, zero, fsdp, tpN, ppN, cpN and epN with +")
    tensor, sequence = degrees.get("tp", 1), degrees.get("sp", 1)
    context = degrees.get("cp", 1 if sequence == tensor else sequence)  # Megatron's "sp" reuses the tensor group
    return Parallelism(
        next((stages for word, stages in reversed(_SHARDINGS.items()) if word in words), ()),
        Layout(tensor=tensor, pipeline=degrees.get("pp", 1), context=context, expert=degrees.get("ep", 1)),
        within_nodes="hsdp" in words,
    )


def _words(text: str) -> list[str]:
    """Each with its number, unless that only counts the data-parallel GPUs or names a version, as in "fsdp2"."""
    joined = re.sub(r"[-_=: ]+(?=\d)|[-_ ]?stage", "", text.casefold())
    words = re.findall(r"[^\W\d_]+\d*|\d+", re.sub(r"(?<=\d)\s*x", "+", joined))
    return [re.sub(r"(?<=ddp|sdp)\d+", "", word) for word in words]
