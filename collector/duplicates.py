"""One offer for each identity."""

from collections.abc import Iterable

from runfare.catalog.offer import Offer, OfferKey

_STOCK_RANK = {True: 0, None: 1, False: 2}


def one_per_key(offers: Iterable[Offer]) -> list[Offer]:
    """Of offers with one key, the cheapest in stock; else of unknown stock; else sold out. Suspects come last."""
    best: dict[OfferKey, Offer] = {}
    for offer in offers:
        kept = best.setdefault(key := offer.key, offer)
        if kept is not offer and _rank(offer) < _rank(kept):
            best[key] = offer
    return list(best.values())


def _rank(offer: Offer) -> tuple[bool, int, float]:
    return offer.suspect is not None, _STOCK_RANK[offer.available], offer.usd_per_hour
