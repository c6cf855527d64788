"""The lengths of a data set's examples, and what truncation and padding make of them."""

import math
from collections.abc import Sequence

from msgspec import Struct

from runfare.util.errors import InputError

# Assumed where only a mean is known: log-normal lengths, 80% of them within a factor of 1.9 of the median.
_SPREAD = 0.5
_QUANTILES = 50


class Bucket(Struct, frozen=True, array_like=True):
    """Examples of about one length, in tokens."""

    share: float
    length: float  # of the prompt and one answer
    longest: float  # with the longer answer of a pair
    prompt: float


class DatasetCount(Struct, frozen=True, kw_only=True):
    examples: int
    buckets: tuple[Bucket, ...]  # shortest first
    longest: int  # of those read
    layout: str
    tokenizer: str | None  # None where tokens are estimated from characters
    sampled: bool
    size_gb: float
    notes: tuple[str, ...] = ()

    @property
    def tokens_per_example(self) -> float:
        return sum(bucket.share * bucket.length for bucket in self.buckets)


class Lengths(Struct, frozen=True, kw_only=True):
    """Of one sequence, in tokens."""

    mean: float  # after truncation
    padded: float
    kept: float = 1.0  # the share of examples that are not dropped for their length
    lost: float = 0.0  # the share of tokens that are cut or dropped


class Batching(Struct, frozen=True, kw_only=True):
    limit: float = math.inf
    drops_long_rows: bool = False
    padded_rows: int = 0  # examples that are padded to their longest; 0 with packing
    pads_to_limit: bool = False
    multiple: int = 1  # to which a padded length is rounded up


def counted_lengths(buckets: Sequence[Bucket], batching: Batching) -> Lengths:
    limit = batching.limit
    kept = [bucket for bucket in buckets if bucket.longest <= limit or not batching.drops_long_rows]
    if not (share := sum(bucket.share for bucket in kept)):
        raise InputError(
            f"the trainer drops examples longer than {limit:,} tokens, which is all of them; raise seq_len"
        )
    mean = sum(bucket.share * min(bucket.length, limit) for bucket in kept) / share
    longest = [(bucket.share / share, bucket.longest) for bucket in kept]
    lost = 1 - mean * share / sum(bucket.share * bucket.length for bucket in buckets)
    return Lengths(mean=mean, padded=_padded(mean, longest, batching), kept=share, lost=lost)


def assumed_lengths(mean: float, batching: Batching) -> Lengths:
    """The mean is taken as given, up to the limit. Only the padding rests on the assumed spread."""
    from statistics import NormalDist

    ratios = [math.exp(NormalDist(0, _SPREAD).inv_cdf((n + 0.5) / _QUANTILES)) for n in range(_QUANTILES)]
    longest = [(1 / _QUANTILES, mean * ratio * _QUANTILES / sum(ratios)) for ratio in ratios]
    cut = min(mean, batching.limit)
    return Lengths(mean=cut, padded=_padded(cut, longest, batching), lost=1 - cut / mean)


def _padded(mean: float, longest: list[tuple[float, float]], batching: Batching) -> float:
    """The expected longest of a batch drawn at random, from shares and lengths in rising order."""
    if not batching.padded_rows:
        return mean
    if batching.pads_to_limit and math.isfinite(batching.limit):
        return batching.limit
    expected = below = 0.0
    for share, length in longest:
        chance = min(below + share, 1) ** batching.padded_rows - min(below, 1) ** batching.padded_rows
        expected += chance * min(length + (batching.multiple - 1) / 2, batching.limit)
        below += share
    return max(round(expected, 6), mean)
