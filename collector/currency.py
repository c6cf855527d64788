"""Converting a listing's prices to dollars, at the user's rate or else a bundled one."""

from collections.abc import Mapping

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.collector.parsing import row
from runfare.collector.source import SourceError

# Dollars for one unit, and the day. The euro's is the one at which gpurentalprices.com converted Scaleway's prices.
BUNDLED_RATES = {"EUR": (1.17, "2026-08-22")}
_NOTE_START = "Prices in "
_AMOUNTS = ("usd_per_hour", "disk_usd_per_gb_month", "download_usd_per_gb", "upload_usd_per_gb", "setup_fee_usd")


def in_dollars(listing: Listing, usd_rates: Mapping[str, float]) -> Listing:
    if (currency := listing.currency.upper()) == "USD":
        return listing
    rate, note = exchange_rate(currency, usd_rates)
    converted = replace(
        listing, offers=[], rejected=list(listing.rejected), currency="USD", notes=[*listing.notes, note]
    )
    for offer in listing.offers:
        with row(converted, offer.sku):
            amounts = {name: round(amount * rate, 9) for name in _AMOUNTS if (amount := getattr(offer, name))}
            converted.offers.append(replace(offer, **amounts))
    return converted


def rate_note(listing: Listing) -> str:
    """What `in_dollars` said of this listing or its parts; empty if it was all in dollars."""
    return " ".join(note for note in listing.notes if note.startswith(_NOTE_START))


def exchange_rate(currency: str, usd_rates: Mapping[str, float]) -> tuple[float, str]:
    """Dollars for one unit, and a sentence that says where that rate is from."""
    for code, rate in usd_rates.items():
        if code.upper() == currency:
            return rate, f"{_NOTE_START}{currency} are converted at your rate, ${rate:g}."
    if currency not in BUNDLED_RATES:
        raise SourceError(f"the prices are in {currency[:20]}, which has no rate in [usd_rates]")
    rate, day = BUNDLED_RATES[currency]
    origin = f"a bundled rate of {day}; set yours in [usd_rates]"
    return rate, f"{_NOTE_START}{currency} are converted at ${rate:g}, {origin}."
