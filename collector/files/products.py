"""What a row's GPU, memory and count cells describe together."""

import re

from msgspec import Struct

from runfare.catalog.label_reading import folded
from runfare.catalog.labels import GpuCatalog, count_in, has_memory


class Product(Struct, frozen=True):
    label: str
    gpu: str | None
    vram_gb: float | None
    gpu_count: int
    default_sku: str


def identify(
    name: str | None, label: str | None, vram_gb: float | None, count: int | None, gpus: GpuCatalog
) -> Product:
    """`name` is the gpu cell, and `label` the provider's own name where the file has that too."""
    if not name:
        raise ValueError("gpu is empty")
    named_count = count_in(name)
    if count and named_count and count != named_count:
        raise ValueError(f"gpu {name!r} names {named_count} GPUs, but gpu_count is {count}")
    count = count or named_count or 1
    gpu, vram_gb = _match(name, vram_gb, count, gpus)
    return Product((gpu and label) or name, gpu, vram_gb, count, _default_sku(name, gpu, vram_gb, gpus))


def _match(name: str, vram_gb: float | None, count: int, gpus: GpuCatalog) -> tuple[str | None, float | None]:
    """The GPU and the memory of one card, which some lists give in MiB, or for all the cards together."""
    if vram_gb and vram_gb > 4000:
        vram_gb /= 1024
    for size in (vram_gb, vram_gb / count) if vram_gb else ():
        if (gpu := gpus.match(name, size)) and has_memory(gpus.by_id[gpu], size):
            return gpu, size
    # Whoever writes a catalog id means that GPU, whatever the memory.
    return gpus.match(name, vram_gb) or (name if name in gpus.by_id else None), vram_gb


def _default_sku(name: str, gpu: str | None, vram_gb: float | None, gpus: GpuCatalog) -> str:
    """The name, whatever its case and punctuation, with the memory where that tells two GPUs of one name apart."""
    sku = gpu if gpu and folded(gpu) == folded(name) else "-".join(re.findall(r"[^\W_]+", name.upper())) or name
    return f"{sku}-{vram_gb:.0f}GB" if vram_gb and (gpu is None or gpu != gpus.match(name)) else sku
