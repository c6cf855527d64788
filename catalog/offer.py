"""Something a person can rent."""

import math
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

Tier = Literal["on-demand", "community", "spot", "reserved"]
TIERS: tuple[Tier, ...] = get_args(Tier)

OfferKey = tuple[str, str, str, int, str, float | None, str | None]


class Offer(Struct, frozen=True, kw_only=True, gc=False):
    """One instance of one size, priced for the whole instance.

    Construction raises ValueError, with the reason, for figures that no real offer has.
    """

    source: str = ""  # filled in at collection
    provider: str  # the cloud that one rents from
    sku: str
    label: str  # the provider's own name for the GPU
    gpu: str | None  # None when the label is unknown or ambiguous
    vram_gb: float | None = None  # of one GPU, as the provider reports it
    gpu_count: int = 1
    max_nodes: int = 1
    tier: Tier = "on-demand"
    term_months: float | None = None
    region: str | None = None
    usd_per_hour: float
    available: bool | None = None

    min_nodes: int = 1
    billing_seconds: int = 1
    minimum_seconds: int = 0
    disk_usd_per_gb_month: float = 0.0
    included_disk_gb: float = 0.0
    max_disk_gb: float | None = None  # the most that the host can give; None for no known limit
    rentable_until: datetime | None = None  # when a marketplace host withdraws the machine
    url: str | None = None  # where a person goes to rent it
    suspect: str | None = None  # why the price may not be real; such an offer never wins
    second_hand: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.usd_per_hour < math.inf:
            raise ValueError(f"the price must be a number above zero, not {self.usd_per_hour}")
        if not 1 <= self.gpu_count <= 1_000_000:
            raise ValueError(f"the GPU count must be between 1 and 1,000,000, not {self.gpu_count}")
        if not 1 <= self.min_nodes <= self.max_nodes <= 1_000_000:
            raise ValueError(f"max_nodes must be between {self.min_nodes} and 1,000,000, not {self.max_nodes}")
        if self.vram_gb is not None and not 0 < self.vram_gb < math.inf:
            raise ValueError(f"the GPU memory must be above zero, not {self.vram_gb}")
        if self.term_months is not None and not 0 < self.term_months < math.inf:
            raise ValueError(f"the term must be above zero, not {self.term_months}")
        if not 0 <= self.disk_usd_per_gb_month < math.inf:
            raise ValueError(f"the disk price must be zero or more, not {self.disk_usd_per_gb_month}")

    @property
    def usd_per_gpu_hour(self) -> float:
        return self.usd_per_hour / self.gpu_count

    @property
    def key(self) -> OfferKey:
        """The identity, which is the same on every route of a source."""
        return (self.source, self.provider, self.sku, self.gpu_count, self.tier, self.term_months, self.region)
