"""How well somebody fared who always followed the last alert."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from msgspec import Struct


class Sample(Struct, frozen=True):
    at: datetime
    dearer: float | None  # the announced pick against the best; None when it cannot be rented, or none is announced
    sold_out: bool


class Quality(Struct, frozen=True):
    dearer_share: float  # mean, over the times when the announced pick could be rented
    sold_out_share: float  # of all times


def per_snapshot(samples: Sequence[Sample]) -> Quality:
    return _quality([(sample, 1.0) for sample in samples])


def time_weighted(samples: Sequence[Sample]) -> Quality:
    """Each snapshot holds until the next."""
    return _quality([(sample, (later.at - sample.at).total_seconds()) for sample, later in pairwise(samples)])


def _quality(weighted: Sequence[tuple[Sample, float]]) -> Quality:
    return Quality(
        dearer_share=_mean([(sample.dearer, weight) for sample, weight in weighted if sample.dearer is not None]),
        sold_out_share=_mean([(float(sample.sold_out), weight) for sample, weight in weighted]),
    )


def _mean(weighted: Sequence[tuple[float, float]]) -> float:
    total = sum(weight for _, weight in weighted)
    return sum(value * weight for value, weight in weighted) / total if total else 0.0
