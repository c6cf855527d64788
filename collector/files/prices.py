"""Reading a price file as a current listing or as a price history."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, OfferKey
from runfare.collector.files.cells import is_day_first, read_time
from runfare.collector.files.columns import ColumnReader, price_columns
from runfare.collector.files.formats import read_grid
from runfare.collector.files.grid import Grid
from runfare.collector.files.headers import is_price_column
from runfare.collector.files.numbers import decimal_mark
from runfare.collector.files.rows import FIGURES, read_offers
from runfare.collector.validation import one_per_key
from runfare.util.errors import InputError


class PriceRows(Struct, frozen=True):
    """Rows are identified by their index in the grid."""

    grid: Grid
    offers: list[Offer | None]
    faults: dict[int, str]
    by_time: dict[datetime, list[int]]
    undated: list[int]
    has_skus: bool
    notes: list[str]

    def distinct_offers(self, rows: list[int]) -> list[Offer]:
        offers = [offer for offer in map(self.offers.__getitem__, rows) if offer is not None]
        distinct = one_per_key(offers)
        if self.has_skus and len(distinct) < len(offers):
            return one_per_key(_with_shared_skus_split(offers))
        return distinct

    def rejections(self, faults: Mapping[int, str]) -> list[Rejection]:
        return [*self.grid.broken, *(Rejection(self.grid.place(row), faults[row]) for row in sorted(faults))]


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Rows form no reference cycles, and looking for them takes a third of the time of reading a large file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_price_rows(path: Path, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]) -> PriceRows:
    grid = read_grid(path, is_price_column)
    try:
        if not grid.headers and not grid.broken:
            raise InputError("it has no rows of prices")
        reader = ColumnReader(price_columns(grid), len(grid.rows))
        if not grid.rows and not grid.broken:
            raise InputError("it has a header but no rows of prices")
        day_first = is_day_first(dict.fromkeys(reader.cells("observed_at")))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    by_time: dict[datetime, list[int]] = defaultdict(list)
    undated: list[int] = []
    times = reader.read("observed_at", partial(read_time, day_first=day_first))
    for row, time in enumerate(times):
        (by_time[time] if time else undated).append(row)
    mark = decimal_mark((cell for name in FIGURES for cell in reader.distinct(name)), grid.delimiter)
    offers = read_offers(reader, mark, source, gpus, usd_rates)
    return PriceRows(grid, offers, reader.faults, by_time, undated, "sku" in reader.columns.known, _notes(reader))


def _notes(reader: ColumnReader) -> list[str]:
    ignored = [header[:40] for header, cells in reader.columns.ignored.items() if header and any(cells)]
    notes = [f"Ignored the column{'s' * (len(ignored) > 1)} {', '.join(ignored)}."] if ignored else []
    unread = reader.unread.items()
    return notes + [f"The column {header} is unknown where it cannot be read: {why}." for header, why in unread]


def _with_shared_skus_split(offers: list[Offer]) -> list[Offer]:
    """One SKU on rows of different GPUs, such as a quote's number, does not make them one offer."""
    gpus: dict[OfferKey, set[str]] = defaultdict(set)
    for offer in offers:
        gpus[offer.key].add(offer.gpu or offer.label)
    return [
        replace(offer, sku=f"{offer.sku} {offer.gpu or offer.label}") if len(gpus[offer.key]) > 1 else offer
        for offer in offers
    ]


@_gc_paused()
def read_price_file(path: Path, *, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]) -> Listing:
    """The rows of the newest time, and those without one. Raises InputError when the file as a whole is unusable."""
    table = _read_price_rows(path, source, gpus, usd_rates)
    newest = max(table.by_time, default=None)
    rows = table.undated + (table.by_time[newest] if newest else [])
    faults = {row: table.faults[row] for row in table.faults.keys() & rows}
    observed_at = None if table.undated else newest
    return Listing(table.distinct_offers(rows), table.rejections(faults), observed_at, notes=table.notes)


class PriceHistory(Struct, frozen=True):
    snapshots: list[tuple[datetime, list[Offer]]]  # oldest first, in UTC; empty where every row was rejected
    rejected: list[Rejection]
    notes: list[str] = []


@_gc_paused()
def read_price_history(path: Path, *, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]) -> PriceHistory:
    """Raises InputError when the file as a whole is unusable, or has no times."""
    table = _read_price_rows(path, source, gpus, usd_rates)
    rejected = table.rejections(dict.fromkeys(table.undated, "observed_at is empty") | table.faults)
    if not table.by_time:
        cause = f" ({rejected[0].row}: {rejected[0].reason})" if "observed_at" in table.grid.headers else ""
        raise InputError(f"{path}: a price history needs times in a column 'observed_at'{cause}")
    return PriceHistory(
        [(time, table.distinct_offers(rows)) for time, rows in sorted(table.by_time.items())], rejected, table.notes
    )
