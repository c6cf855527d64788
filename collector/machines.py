"""The hardware behind an instance type, for clouds whose price lists do not name the GPU."""

from msgspec import Struct

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier

CLUSTER_NODES = 32  # assumed of machines with an RDMA network; no price list says how many one account can get


class Machine(Struct, frozen=True):
    gpu: str | None  # a catalog id
    count: int
    clustered: bool = False
    local_disk_gb: float = 0.0
    vram_gb: float | None = None  # where the provider states it


class Cloud(Struct, frozen=True, kw_only=True):
    """The terms that all of a provider's offers share."""

    provider: str
    url: str
    disk_usd_per_gb_month: float = 0.0
    billing_seconds: int = 1
    minimum_seconds: int = 0

    def offer(
        self,
        sku: str,
        machine: Machine,
        gpus: GpuCatalog,
        *,
        usd_per_hour: float,
        label: str | None = None,
        tier: Tier = "on-demand",
        term_months: float | None = None,
        region: str | None = None,
    ) -> Offer:
        gpu = gpus.user_match(label or sku) or machine.gpu
        card = gpus.by_id.get(gpu or "")
        return Offer(
            provider=self.provider,
            sku=sku,
            label=label or sku,
            gpu=card.gpu if card else None,
            vram_gb=machine.vram_gb or (card.vram_gb if card else None),
            gpu_count=machine.count,
            max_nodes=CLUSTER_NODES if machine.clustered else 1,
            tier=tier,
            term_months=term_months,
            region=region,
            usd_per_hour=usd_per_hour,
            billing_seconds=self.billing_seconds,
            minimum_seconds=self.minimum_seconds,
            disk_usd_per_gb_month=self.disk_usd_per_gb_month,
            # A local disk goes with the machine, so it cannot hold a spot run's checkpoints.
            included_disk_gb=0.0 if tier == "spot" else machine.local_disk_gb,
            url=self.url,
        )
