"""Writing a price file and reading it back."""

import io

import openpyxl

from runfare.catalog.labels import GpuCatalog
from runfare.collector.files.prices import read_price_file, read_price_history

USD_RATES = {"EUR": 1.25, "GBP": 1.5, "CAD": 0.75, "JPY": 0.01}


def listing_of(path, content=None, gpus=None):
    return read_price_file(_written(path, content), source="quotes", gpus=gpus or GpuCatalog(), usd_rates=USD_RATES)


def history_of(path, content=None):
    return read_price_history(_written(path, content), source="quotes", gpus=GpuCatalog(), usd_rates=USD_RATES)


def one_row(folder, **cells):
    """The offer of a one-row file, or the reason for rejecting it. A cell given as None has no column."""
    row = {"provider": "acme", "gpu": "H100 SXM", "usd_per_hour": "2.49"} | cells
    row = {column: cell for column, cell in row.items() if cell is not None}
    listing = listing_of(folder / "one.tsv", "\t".join(row) + "\n" + "\t".join(row.values()) + "\n")
    return listing.offers[0] if listing.offers else listing.rejected[0].reason


def workbook(rows, change=lambda book: None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(saved)
    return saved.getvalue()


def _written(path, content):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
