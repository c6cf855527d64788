"""A user's price file as a source."""

from collections.abc import Mapping

from runfare.catalog.collection import Collection
from runfare.collector.belief import require_offers
from runfare.collector.files.prices import read_price_file
from runfare.collector.job import Job


def collect_file(usd_rates: Mapping[str, float], job: Job) -> Collection:
    """A file that shrinks is never held back: whoever deleted the rows expects that to count at once."""
    settings = job.settings
    if settings.path is None:
        return job.ended("failed", "a file source needs a path")
    listing = read_price_file(settings.path, source=settings.name, gpus=job.gpus, usd_rates=usd_rates)
    require_offers(listing)
    too_old = None
    if listing.observed_at and job.at - listing.observed_at > settings.max_age:
        too_old = f"its prices, of {listing.observed_at:%Y-%m-%d}, are stale; raise max_age if they still hold"
    return job.ended("ok", too_old, route="file", listing=listing)
