"""Which regions a workload's `regions` filter lets in."""

from collections.abc import Iterable


def in_regions(region: str | None, wanted: Iterable[str]) -> bool:
    """A name matches its own region and those that begin with it as a whole word: "us" takes in "us-east-1".

    An unknown region matches nothing, since people filter by region to keep data in one place.
    """
    if region is None:
        return False
    folded = region.casefold()
    return any(_begins_with_word(folded, name.casefold()) for name in wanted)


def _begins_with_word(region: str, name: str) -> bool:
    if not name or not region.startswith(name):
        return False
    following = region[len(name) : len(name) + 1]
    return not (following.isalpha() and name[-1].isalpha()) and not (following.isdigit() and name[-1].isdigit())
