"""A market priced for one workload: the best quotes, and what stopped the other offers."""

import math
from collections import defaultdict
from functools import cached_property

from runfare.recommender.market import Entry
from runfare.recommender.obstacles import Screen
from runfare.recommender.plan import Rejected
from runfare.recommender.quote import TIE_USD, Costing, Quote
from runfare.recommender.runs import Run


class Survey:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._costed: list[tuple[Costing, list[Entry]]] = []
        for line in screen.market.lines:
            terms = line[0].offer
            if (entries := screen.admitted(line)) and isinstance(runs := screen.runs_on(terms), list):
                self._costed += [(Costing(screen.workload, terms, run), entries) for run in runs]

    @cached_property
    def cheapest(self) -> list[Quote]:
        """For each run and tier, whoever sells it."""
        found: dict[tuple[Run, str], Quote] = {}
        for costing, entries in self._costed:
            key = (costing.run, entries[0].offer.tier)
            for entry in entries:
                quote = Quote(costing.bill.total_usd(entry.usd_per_hour), entry, costing)
                if key in found and quote.total_usd > found[key].total_usd + TIE_USD:
                    break
                if quote.beats(found.get(key)):
                    found[key] = quote
        return list(found.values())

    @cached_property
    def best(self) -> list[Quote]:
        """For each provider, GPU, tier and precision."""
        by_precision: dict[str, dict[int, Quote]] = defaultdict(dict)
        for costing, entries in self._costed:
            found, bill = by_precision[costing.run.pace.precision], costing.bill
            hours, disk_usd, wait_usd = bill.instance_hours, bill.disk_usd, bill.wait_usd
            for entry in entries:
                total = entry.usd_per_hour * hours + disk_usd + wait_usd  # Bill.total_usd, without a call for each
                held = found.get(entry.shelf)
                gap = total - held.total_usd if held else -math.inf
                if gap < -TIE_USD or (gap <= TIE_USD and Quote(total, entry, costing).beats(held)):
                    found[entry.shelf] = Quote(total, entry, costing)
        return [quote for found in by_precision.values() for quote in found.values()]

    def rejected(self) -> list[Rejected]:
        planned = {quote.entry.shelf for quote in self.best}
        return self.screen.rejections(
            [each for place, each in enumerate(self.screen.market.shelves) if place not in planned]
        )
