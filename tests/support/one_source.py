"""One built-in source collected from a loopback server, through the real HTTP layer."""

from runfare.collector.registry import BUILT_IN
from runfare.collector.source import SourceSettings
from tests.support.collecting import collect_all


def collect_one(name, server, data_dir, *, known=(), gpus=None, **options):
    settings = SourceSettings(name=name, kind=name, base_url=server.url, options=BUILT_IN[name].options | options)
    [collection] = collect_all(data_dir, settings, gpus=gpus, known=lambda source: known)
    return collection


def fields(listing, *names):
    """The named fields of each offer, in order."""
    return [tuple(getattr(offer, name) for name in names) for offer in listing.offers]


def reasons(listing):
    return {rejection.row: rejection.reason for rejection in listing.rejected}
