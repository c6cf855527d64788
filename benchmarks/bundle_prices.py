"""Writes the bundled price list, by collecting every source's recordings from loopback.

    python -m benchmarks.bundle_prices

It needs the recordings in ../shared/providers, which are not part of this repository.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.bundled import PRICE_LIST
from runfare.collector.registry import BUILT_IN
from runfare.collector.run import collect
from runfare.collector.source import SourceSettings
from tests.support.recorded_market import RecordedMarket

# The day of the oldest recording that each source is served. SkyPilot's are undated, so it is left out.
RECORDED = {
    "runpod": "2026-10-23",
    "lambda": "2026-10-22",
    "spheron": "2026-08-07",
    "vast": "2026-07-18",
    "coreweave": "2026-08-22",
    "aws": "2026-08-09",
    "gcp": "2026-10-01",
    "azure": "2026-07-27",
    "nebius": "2026-07-12",
    "oracle": "2026-10-01",
}
LAMBDA_CLUSTERS_RECORDED = "2026-08-22"
NOT_KEPT = {"available", "rentable_until", "suspect", "second_hand"}
FIELDS = [field for field in Offer.__struct_fields__ if field not in NOT_KEPT]


def recorded_offers() -> list[Offer]:
    market = RecordedMarket(names=tuple(RECORDED))
    sources = [
        SourceSettings(
            name=name,
            kind=name,
            base_url=server.url,
            api_key="for-the-api-route" if name == "lambda" else None,
            options=BUILT_IN[name].options,
        )
        for name, server in market.servers.items()
    ]
    with TemporaryDirectory() as folder:
        collections = collect(
            sources,
            gpus=GpuCatalog(),
            usd_rates={},
            states={},
            known=lambda _: [],
            data_dir=Path(folder),
            offline=True,
            secrets=(),
        )
    if failed := [f"{each.source}: {each.error}" for each in collections if each.outcome != "ok"]:
        raise SystemExit("\n".join(failed))
    return [offer for each in collections for offer in each.offers]


def is_worth_keeping(offer: Offer) -> bool:
    outdated = (offer.source, offer.tier) == ("aws", "reserved")  # recorded before a large price cut
    odd_pod = offer.source == "runpod" and offer.gpu_count not in (1, 2, 4, 8)
    return offer.gpu is not None and not (offer.suspect or outdated or odd_pod)


def cheapest_of_each_kind(offers: Iterable[Offer]) -> list[Offer]:
    cheapest: dict[tuple, Offer] = {}
    for offer in sorted(offers, key=lambda offer: (offer.usd_per_hour, offer.sku, offer.region or "")):
        kind = (offer.provider, offer.gpu, offer.tier, offer.term_months or 0, offer.gpu_count, offer.max_nodes)
        cheapest.setdefault(kind, offer)
    return [cheapest[kind] for kind in sorted(cheapest)]


def cells(offer: Offer) -> list[object]:
    is_cluster = (offer.source, offer.tier) == ("lambda", "reserved")
    values = [getattr(offer, field) for field in FIELDS]
    day = LAMBDA_CLUSTERS_RECORDED if is_cluster else RECORDED[offer.source]
    return [day, *(f"{value:.10g}" if isinstance(value, float) else value for value in values)]


def main() -> None:
    offers = cheapest_of_each_kind(filter(is_worth_keeping, recorded_offers()))
    with PRICE_LIST.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["recorded", *FIELDS], *map(cells, offers)])
    print(f"{len(offers)} offers from {len({offer.provider for offer in offers})} providers")


if __name__ == "__main__":
    main()
