"""Runcrate: a reseller's lowest price per GPU for each type. The machine behind it may have eight."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, size
from runfare.collector.parsing import dig, number, read_rows, text, whole
from runfare.collector.source import Source

RUNCRATE = Cloud(provider="runcrate", url="https://www.runcrate.ai/pricing")


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return read_rows(dig(load_json(body), "gpus"), "GPUs", "gpu_type", partial(_offers, gpus))


def _offers(gpus: GpuCatalog, entry: dict[str, Any]) -> Iterator[Offer]:
    sku, vram_gb = text(entry["gpu_type"], "the GPU"), size(str(entry.get("vram")).removesuffix("GB"))
    yield RUNCRATE.offer(
        sku,
        Machine(gpus.match(sku, vram_gb), 1, vram_gb=vram_gb),
        gpus,
        label=entry["name"] if isinstance(entry.get("name"), str) else sku,
        usd_per_hour=number(entry["min_price_hr"], "the price"),
        available=whole(entry["available_options"], "the number of offers") > 0,
        size_known=False,
    )


SOURCE = Source.at("https://www.runcrate.ai/api/gpu-pricing", parse)
