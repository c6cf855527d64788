"""One built-in source collected from a loopback server, through the real HTTP layer."""

from runfare.catalog.labels import GpuCatalog
from runfare.collector.registry import BUILT_IN
from runfare.collector.run import collect
from runfare.collector.settings import SourceSettings


def collect_one(name, server, data_dir, *, known=(), gpus=None, **options):
    settings = SourceSettings(name=name, kind=name, base_url=server.url, options=BUILT_IN[name].options | options)
    [collection] = collect(
        [settings],
        gpus=gpus or GpuCatalog(),
        usd_rates={},
        states={},
        known=lambda source: known,
        data_dir=data_dir,
        offline=True,
        secrets=(),
    )
    return collection


def fields(listing, *names):
    """The named fields of each offer, in order."""
    return [tuple(getattr(offer, name) for name in names) for offer in listing.offers]


def reasons(listing):
    return {rejection.row: rejection.reason for rejection in listing.rejected}
