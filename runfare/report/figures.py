"""Numbers as people read them."""

from runfare.catalog.figures import count, duration, percent, stock, usd

__all__ = ["count", "duration", "percent", "stock", "usd"]
