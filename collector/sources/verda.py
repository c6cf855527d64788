"""Verda, formerly DataCrunch: instance types priced whole, with no region or stock."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine, host, newest_cuda, size
from runfare.collector.parsing import dig, number, read_rows, text, whole
from runfare.collector.source import Source

VERDA = Cloud(provider="verda", url="https://console.verda.com/", disk_usd_per_gb_month=0.2, billing_seconds=600)
_NVLINK_RATE = re.compile(r"[3-9]\d\d ?GB/s|[\d.]+ ?TB/s")  # beyond any PCIe link


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return read_rows(load_json(body), "instance types", "instance_type", partial(_offers, gpus))


def _offers(gpus: GpuCatalog, entry: dict[str, Any]) -> Iterator[Offer]:
    sku = text(entry["instance_type"], "the instance type")
    if sku.startswith("CPU.") or not (count := whole(dig(entry, "gpu", "number_of_gpus"), "the GPU count")):
        return
    if (currency := text(entry["currency"], "the currency")).casefold() != "usd":
        raise ValueError(f"the price is in {currency}, not dollars")
    label = text(entry["name"], "the GPU")
    if "CC" in label.split():
        return  # confidential computing: a twin of another type, at a speed that no estimate covers
    vram_gb = size(dig(entry, "gpu_memory", "size_in_gigabytes"), times=1 / count)
    machine = Machine(gpus.match(label, vram_gb), count, vram_gb=vram_gb)
    facts = host(
        ram_gb=dig(entry, "memory", "size_in_gigabytes"),
        vcpus=dig(entry, "cpu", "number_of_cores"),
        cuda_version=newest_cuda(entry.get("supported_os")),
        nvlink=True if count > 1 and _NVLINK_RATE.fullmatch(str(entry.get("p2p"))) else None,
    )
    suspect = "it has no system image, so it may not be for rent yet" if entry.get("supported_os") == [] else None
    prices: dict[Tier, float] = {"on-demand": number(entry["price_per_hour"], "the price")}
    if spot := size(entry.get("spot_price")):
        prices["spot"] = spot
    for tier, price in prices.items():
        yield VERDA.offer(sku, machine, gpus, label=label, tier=tier, usd_per_hour=price, suspect=suspect, **facts)


SOURCE = Source.at("https://api.verda.com/v1/instance-types", parse)
