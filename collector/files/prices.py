"""A price file as today's offers."""

from collections.abc import Mapping
from pathlib import Path

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.collector.files.snapshots import cycle_collection_paused, read_price_rows


@cycle_collection_paused()
def read_price_file(path: Path, *, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]) -> Listing:
    """The rows of the newest time, and those without one. Raises InputError when the file as a whole is unusable."""
    table = read_price_rows(path, source, gpus, usd_rates)
    newest = max(table.by_time, default=None)
    rows = table.undated + (table.by_time[newest] if newest else [])
    faults = {row: table.faults[row] for row in table.faults.keys() & rows}
    return Listing(table.distinct_offers(rows), table.rejections(faults), None if table.undated else newest)
