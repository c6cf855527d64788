"""A price file as a series of snapshots."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from runfare.catalog.collection import Rejection
from runfare.catalog.errors import InputError
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.files.snapshots import cycle_collection_paused, read_price_rows


class PriceHistory(Struct, frozen=True):
    snapshots: list[tuple[datetime, list[Offer]]]  # oldest first, in UTC; empty where every row was rejected
    rejected: list[Rejection]


@cycle_collection_paused()
def read_price_history(path: Path, *, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]) -> PriceHistory:
    """Raises InputError when the file as a whole is unusable, or has no times."""
    table = read_price_rows(path, source, gpus, usd_rates)
    rejected = table.rejections(dict.fromkeys(table.undated, "observed_at is empty") | table.faults)
    if not table.by_time:
        cause = f" ({rejected[0].row}: {rejected[0].reason})" if "observed_at" in table.grid.headers else ""
        raise InputError(f"{path}: a price history needs times in a column 'observed_at'{cause}")
    return PriceHistory([(time, table.distinct_offers(rows)) for time, rows in sorted(table.by_time.items())], rejected)
