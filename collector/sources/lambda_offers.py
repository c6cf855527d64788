"""What Lambda sells and how it bills, whichever route gave the price."""

import re

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import HOURS_PER_MONTH, Offer

_WEEK_SECONDS = 7 * 24 * 3600
_FILESYSTEM_USD_PER_GB_MONTH = 0.20  # the example in Lambda's billing guide; no price list gives one
_MEMORY = re.compile(r"(?<![\d.])(\d{1,4}) ?Gi?B", re.IGNORECASE)


def memory_gb(words: str) -> float | None:
    found = _MEMORY.search(words)
    return float(found[1]) if found else None


def match_gpu(gpus: GpuCatalog, label: str, vram_gb: float | None) -> str | None:
    meant = re.sub(r"^(NVIDIA )?RTX 6000(?! ?(Ada|Pro))", "Quadro RTX 6000", label) if vram_gb == 24 else label
    return gpus.user_match(label) or gpus.match(meant, vram_gb)


def instance(
    gpus: GpuCatalog,
    *,
    sku: str,
    label: str,
    vram_gb: float | None,
    count: int,
    usd_per_hour: float,
    disk_gb: float | None,
) -> Offer:
    return Offer(
        provider="lambda",
        sku=sku,
        label=label,
        gpu=match_gpu(gpus, label, vram_gb),
        vram_gb=vram_gb,
        gpu_count=count,
        usd_per_hour=round(usd_per_hour, 6),
        billing_seconds=60,
        disk_usd_per_gb_month=_FILESYSTEM_USD_PER_GB_MONTH,
        included_disk_gb=max(disk_gb or 0, 0),
        url="https://cloud.lambda.com/instances",
    )


def cluster(gpus: GpuCatalog, *, name: str, label: str, count: int, usd_per_hour: float, term_hours: float) -> Offer:
    """The whole cluster is one offer. It is built of HGX nodes, which settles a plain `NVIDIA H100`."""
    return Offer(
        provider="lambda",
        sku=f"cluster_{count}x_{name}",
        label=label,
        gpu=gpus.match(label) or gpus.match(f"{label} SXM"),
        gpu_count=count,
        tier="reserved",
        term_months=term_hours / HOURS_PER_MONTH,
        usd_per_hour=round(usd_per_hour, 6),
        billing_seconds=_WEEK_SECONDS,
        minimum_seconds=round(term_hours * 3600),
        disk_usd_per_gb_month=_FILESYSTEM_USD_PER_GB_MONTH,
        url="https://lambda.com/1-click-clusters",
    )
