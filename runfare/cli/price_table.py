"""Offers with their unit costs, as `runfare prices` shows them."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from runfare.catalog.figures import stock, usd
from runfare.catalog.offer import HOURS_PER_MONTH, Offer
from runfare.cli import terminal
from runfare.report.json_answer import offer_json

_COLUMNS = ("Provider", "Instance", "Tier", "GPU-hour", "TFLOP-hour", "Month", "Status")


class Priced(Struct, frozen=True, gc=False):
    offer: Offer
    tflops: float | None  # dense 16-bit peak of one GPU
    stale: bool

    @property
    def usd_per_tflop_hour(self) -> float | None:
        return self.offer.usd_per_gpu_hour / self.tflops if self.tflops else None

    @property
    def usd_per_month(self) -> float:
        return self.offer.usd_per_hour * HOURS_PER_MONTH

    @property
    def doubtful(self) -> bool:
        return self.stale or self.offer.suspect is not None

    def as_json(self) -> dict[str, Any]:
        costs = {"usd_per_tflop_hour": self.usd_per_tflop_hour, "usd_per_month": self.usd_per_month}
        return offer_json(self.offer) | costs | {"stale": self.stale}


def one_of_each(ordered: Sequence[Priced]) -> list[Priced]:
    """The first for each provider, GPU and tier, preferring a trusted offer that is not sold out."""
    best: dict[tuple[str, str, str], int] = {}
    for place in sorted(range(len(ordered)), key=lambda n: (ordered[n].doubtful, ordered[n].offer.available is False)):
        offer = ordered[place].offer
        best.setdefault((offer.provider, offer.gpu or offer.label, offer.tier), place)
    return [ordered[place] for place in sorted(best.values())]


def print_prices(shown: Sequence[Priced], *, with_regions: bool) -> None:
    rows = [[*_row(each), each.offer.region or ""] if with_regions else _row(each) for each in shown]
    terminal.print_table([*_COLUMNS, "Region"] if with_regions else _COLUMNS, rows, right=_COLUMNS[3:6])
    terminal.say()
    notes = {
        "List prices. TFLOP-hour: at the dense 16-bit peak. Month: 730 instance-hours.": True,
        "* A third party reports this price.": any(each.offer.second_hand for each in shown),
        "? Unrecognised GPU: not ranked until the config names it.": any(not each.offer.gpu for each in shown),
        "stale: its source has not answered within max_age.": any(each.stale for each in shown),
        "suspect: the price may not be real; --json says why.": any(each.offer.suspect for each in shown),
    }
    for note, applies in notes.items():
        if applies:
            terminal.say(note, wrap=True)


def _row(priced: Priced) -> list[str]:
    offer, per_tflop = priced.offer, priced.usd_per_tflop_hour
    return [
        offer.provider + "*" * offer.second_hand,
        f"{offer.gpu_count} × {offer.gpu or offer.label + '?'}",
        _term(offer.term_months) if offer.tier == "reserved" and offer.term_months else offer.tier,
        usd(offer.usd_per_gpu_hour),
        f"${per_tflop:.5f}" if per_tflop else "-",
        f"${priced.usd_per_month:,.0f}",
        "stale" if priced.stale else "suspect" if offer.suspect else stock(offer.available),
    ]


def _term(months: float) -> str:
    return f"{months:.3g}-month" if months >= 1 else f"{months * HOURS_PER_MONTH / 24:.3g}-day"
