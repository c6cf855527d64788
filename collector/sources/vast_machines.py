"""Telling a Vast.ai machine that has gone from one that a search left out.

Equal searches return a changing two thirds or so of the matching machines. A missing offer therefore stands as it was
last seen, until chance no longer explains its absence.
"""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from zlib import crc32

from runfare.catalog.offer import Offer
from runfare.collector.source import Context

COLLECTIONS_UNTIL_GONE = 3
SEARCHES_UNTIL_GONE = 6  # a machine that is there is left out of so many in a row once in 700 times
_MEMORY_KEY = "missing"


def slot(sku: str, gpu_count: object) -> str:
    """One size of one machine, which gives a firm offer and a spot one."""
    return f"{sku} x{gpu_count}"


class MissingMachines:
    """The stored offers that this collection's searches have not shown."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._options = crc32(repr(sorted(context.settings.options.items())).encode())
        noted = json.loads(context.memory.get(_MEMORY_KEY, "{}"))
        # Offers found long ago, or under other options, say nothing of what to expect now.
        self.has_history = noted.get("options") == self._options and (
            abs(context.now - datetime.fromisoformat(noted["at"])) <= context.settings.max_age
        )
        self._before: dict[str, list[int]] = noted["counts"] if self.has_history else {}
        self._offers: dict[str, list[Offer]] = {}
        for offer in context.known() if self.has_history else ():
            if not offer.rentable_until or offer.rentable_until > context.now:
                self._offers.setdefault(slot(offer.sku, offer.gpu_count), []).append(offer)
        self._asked_again: Counter[str] = Counter()

    def seen(self, slots: Iterable[str]) -> None:
        for each in slots:
            self._offers.pop(each, None)

    def worth_asking_for(self, most: int) -> list[str]:
        """The SKUs most likely to win: the cheapest of each GPU first, then the second cheapest."""
        rank: Counter[str] = Counter()
        ranked = []
        firm = (max(offers, key=lambda offer: offer.tier != "spot") for offers in self._offers.values())
        for offer in sorted(firm, key=lambda offer: offer.usd_per_gpu_hour):
            rank[offer.label] += 1
            ranked.append((rank[offer.label], offer.sku))
        return [sku for sku in dict.fromkeys(sku for _, sku in sorted(ranked)) if sku.startswith("machine ")][:most]

    def asked_for(self, skus: Iterable[str]) -> None:
        self._asked_again.update(skus)

    def still_standing(self) -> list[Offer]:
        """Ends the collection: counts what is missing, and returns the offers that are not yet taken as gone."""
        counts, standing = {}, []
        for name, offers in self._offers.items():
            collections, searches = self._before.get(name, (0, 0))
            counts[name] = (collections + 1, searches + 1 + self._asked_again[offers[0].sku])
            if counts[name][0] < COLLECTIONS_UNTIL_GONE or counts[name][1] < SEARCHES_UNTIL_GONE:
                standing += offers
        noted = {"options": self._options, "at": self._context.now.isoformat(), "counts": counts}
        self._context.memory[_MEMORY_KEY] = json.dumps(noted)
        return standing
