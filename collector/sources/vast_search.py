"""Which searches to spend Vast.ai's few requests on.

A reply holds the cheapest offers up to a cap, with no next page, so a full one hides the large machines and the dear
GPUs. It is followed by narrower searches: first for each GPU and size that it did not show at all, then, while
requests remain, for more offers of those that it did.
"""

from collections.abc import Sequence

from msgspec import Struct

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer

Sizes = tuple[int, int | None]  # the least and the most GPUs in an offer
ANY_SIZE: Sizes = (1, None)
SIZE_BANDS: tuple[Sizes, ...] = ((8, None), (4, 7), (2, 3), (1, 1))


class Search(Struct, frozen=True):
    names: tuple[str, ...]
    sizes: Sizes = ANY_SIZE
    sampled: bool = False  # an earlier reply showed the cheapest offer of each name at these sizes

    def filters(self) -> dict[str, object]:
        least, most = self.sizes
        by_name: dict[str, object] = {"gpu_name": {"in": self.names} if self.names[1:] else {"eq": self.names[0]}}
        if self.sizes == ANY_SIZE:
            return by_name
        return by_name | {"num_gpus": {"gte": least, "lte": most} if most else {"gte": least}}

    def __str__(self) -> str:
        least, most = self.sizes
        sizes = f"{least} or more" if most is None else str(least) if least == most else f"{least} to {most}"
        return f"{sizes} × {', '.join(self.names)}"


class SearchPlan:
    def __init__(self, names: Sequence[str], gpus: GpuCatalog) -> None:
        # Thousands of cheap gaming cards would fill every reply, so they are searched apart.
        gaming = tuple(name for name in names if _is_gaming_card(name, gpus))
        others = tuple(name for name in names if name not in gaming)
        self._waiting = [Search(group) for group in (others, gaming) if group]

    def take(self) -> Search | None:
        self._waiting.sort(key=lambda search: search.sampled)
        return self._waiting.pop(0) if self._waiting else None

    def narrow(self, search: Search, shown: Sequence[Offer]) -> None:
        """Plans what follows a search whose reply was cut off."""
        for sizes in SIZE_BANDS if search.sizes == ANY_SIZE else (search.sizes,):
            least, most = sizes
            labels = {offer.label for offer in shown if least <= offer.gpu_count <= (most or offer.gpu_count)}
            seen = tuple(name for name in search.names if name in labels)
            unseen = tuple(name for name in search.names if name not in labels)
            parts = [Search(unseen, sizes, search.sampled), Search(seen, sizes, sampled=True)]
            if sizes == search.sizes and not (seen and unseen):  # the same search again would show nothing new
                half = len(seen) // 2
                parts = [Search(names, sizes, sampled=True) for names in (seen[:half], seen[half:]) if half]
            self._waiting += [part for part in parts if part.names]

    def unseen(self) -> list[Search]:
        """The searches still waiting for GPUs and sizes of which no offer has been seen."""
        return [search for search in self._waiting if not search.sampled]


def _is_gaming_card(name: str, gpus: GpuCatalog) -> bool:
    card = gpus.by_id.get(gpus.match(name) or "")
    return card is not None and card.segment == "consumer"
