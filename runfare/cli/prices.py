"""`runfare prices`: today's offers."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from runfare.app import App, utc_now
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.cli import terminal
from runfare.cli.options import json_option, list_option, pass_app, provider_option, split_counts, tier_option
from runfare.recommender.filters import in_regions
from runfare.report.json import offer_json
from runfare.report.result import PriceOrigin
from runfare.util.formatting import stock, usd
from runfare.util.text import did_you_mean
from runfare.util.units import HOURS_PER_MONTH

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


_ORDERS: dict[str, Callable[[Priced], float]] = {
    "gpu-hour": lambda each: each.offer.usd_per_gpu_hour,
    "tflop-hour": lambda each: each.usd_per_tflop_hour or math.inf,
    "month": lambda each: each.usd_per_month,
}
_HEADINGS = {
    "live": "Prices as of {:%Y-%m-%d %H:%M} UTC",
    "file": "Prices from the file given",
    "bundled": "Bundled example prices of {:%Y-%m-%d}, not live ones: run `runfare refresh`",
}
_ABOVE_ZERO = click.FloatRange(0, min_open=True)


class _Found(Struct, frozen=True):
    offers: list[Offer]
    origin: PriceOrigin
    as_of: datetime
    stale_sources: frozenset[str] = frozenset()


class _Filter(Struct, frozen=True, kw_only=True):
    """Whatever is empty allows everything."""

    gpus: frozenset[str]
    providers: tuple[str, ...]
    tiers: tuple[str, ...]
    regions: tuple[str, ...]
    gpu_counts: tuple[int, ...]
    min_vram: float | None
    max_price: float | None
    in_stock: bool

    def allows(self, offer: Offer, catalog: GpuCatalog) -> bool:
        return (
            (not self.gpus or offer.gpu in self.gpus)
            and (not self.providers or offer.provider.lower() in map(str.lower, self.providers))
            and (not self.tiers or offer.tier in self.tiers)
            and (not self.regions or in_regions(offer.region, self.regions))
            and (not self.gpu_counts or offer.gpu_count in self.gpu_counts)
            and (not self.min_vram or _vram_gb(offer, catalog) >= self.min_vram)
            and (not self.max_price or offer.usd_per_gpu_hour <= self.max_price)
            and (not self.in_stock or offer.available is True)
        )


@click.command("prices")
@click.argument("named", nargs=-1, metavar="[GPU]...")
@list_option("gpu", "GPU", "Only these GPUs or families.")
@provider_option
@tier_option
@list_option("region", "NAME", "Only these regions.")
@click.option("--gpu-count", "gpu_counts", metavar="N", multiple=True, callback=split_counts, help="Instance size.")
@click.option("--min-vram", type=_ABOVE_ZERO, metavar="GB", help="Least memory of one GPU.")
@click.option("--max-price", type=_ABOVE_ZERO, metavar="USD", help="Most dollars a GPU-hour.")
@click.option("--in-stock", is_flag=True, help="Only offers known to be in stock.")
@click.option("--sort", type=click.Choice(list(_ORDERS)), default="gpu-hour", help="Default gpu-hour.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only the first N.")
@click.option("--all", "everything", is_flag=True, help="Every size and region, as --json gives.")
@click.option("--prices", "file", type=click.Path(path_type=Path), help="List this price file, not the stored prices.")
@json_option
@pass_app
def command(
    app: App,
    named: tuple[str, ...],
    gpus: tuple[str, ...],
    sort: str,
    top: int | None,
    everything: bool,
    file: Path | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """List today's offers, with cost per TFLOP-hour and per month.

    The table has the best offer of each provider, GPU and tier. Stale and
    suspect prices come last.

    \b
    Examples:
      runfare prices H100 --gpu-count 8 --in-stock
      runfare prices --min-vram 80 --sort tflop-hour --top 10
      runfare prices --provider runpod,lambda --json
    """
    catalog = app.settings.gpus
    wanted = _Filter(gpus=frozenset(gpu for name in (*named, *gpus) for gpu in catalog.family(name)), **filters)
    found = _from_file(app, file) if file else _stored(app) or _bundled(catalog)
    tflops: dict[str | None, float] = {name: gpu.half_tflops for name, gpu in catalog.by_id.items()}
    offers = catalog.with_user_matches(found.offers)
    priced = [
        Priced(offer, tflops.get(offer.gpu), offer.source in found.stale_sources)
        for offer in offers
        if wanted.allows(offer, catalog)
    ]
    _warn_of_absent_providers(wanted.providers, found.offers)
    priced.sort(key=lambda each: (each.doubtful, _ORDERS[sort](each), *_tie_break(each.offer)))
    if as_json:
        shown = [each.as_json() for each in priced[:top]]
        terminal.print_json({"as_of": found.as_of, "prices": found.origin, "offers": shown})
        if found.origin == "bundled":
            terminal.warn(_HEADINGS["bundled"].format(found.as_of))
        return
    terminal.say(_HEADINGS[found.origin].format(found.as_of), bold=True, wrap=True)
    if not priced:
        terminal.say(f"None of the {len(found.offers):,} offers passes these filters.")
        return
    rows = (priced if everything else one_of_each(priced))[:top]
    print_prices(rows, with_regions=everything)
    if len(rows) < len(priced) and not everything:
        terminal.say(f"Showing {len(rows):,} of {len(priced):,} offers; --all adds the other sizes and regions.")


def _from_file(app: App, path: Path) -> _Found:
    from runfare.cli.ranking_view import warn_of_rejections
    from runfare.collector.files.prices import read_price_file

    listing = read_price_file(path, source=path.stem, gpus=app.settings.gpus, usd_rates=app.settings.usd_rates)
    warn_of_rejections(str(path), listing.rejected)
    return _Found(listing.offers, "file", utc_now())


def _stored(app: App) -> _Found | None:
    from runfare.storage.market import listed_offers, prices_as_of
    from runfare.storage.sources import source_states
    from runfare.storage.store import open_snapshot

    with open_snapshot(app.data_dir) as db:
        if db is None or (as_of := prices_as_of(db)) is None:
            return None
        stale = app.settings.stale_sources(source_states(db), utc_now())
        return _Found(listed_offers(db), "live", as_of, stale)


def _bundled(catalog: GpuCatalog) -> _Found:
    from runfare.collector.bundled import bundled_prices

    offers, as_of = bundled_prices(catalog)
    return _Found(offers, "bundled", as_of)


def _warn_of_absent_providers(providers: tuple[str, ...], offers: list[Offer]) -> None:
    listed = {offer.provider.lower() for offer in offers}
    for name in providers:
        if name.lower() not in listed:
            terminal.warn(f"there are no prices from {name!r}{did_you_mean(name, listed)}")


def _vram_gb(offer: Offer, catalog: GpuCatalog) -> float:
    gpu = catalog.by_id.get(offer.gpu or "")
    return gpu.usable_vram_gb(offer.vram_gb) if gpu else offer.vram_gb or 0.0


def _tie_break(offer: Offer) -> tuple[str, int, str, str, str]:
    return (offer.provider, offer.gpu_count, offer.sku, offer.region or "", offer.source)
