"""Reading RunPod's two APIs. Their spot prices are left out: they only repeat the on-demand ones."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runfare.catalog.collection import Listing
from runfare.collector.parsing import dig, flag, number, optional_number, records, row, text, whole
from runfare.collector.source import SourceError
from runfare.collector.sources.runpod_quotes import CLOUDS, POD_SIZES, Quote, Stock

_STOCK_LEVELS = {"high": True, "medium": True, "low": True, "none": False}


def graphql_query() -> str:
    stock = " ".join(
        f"{_alias(cloud, size)}: lowestPrice(input: {{gpuCount: {size}, secureCloud: {is_secure}}})"
        " { stockStatus uninterruptablePrice }"
        for cloud, is_secure in (("secure", "true"), ("community", "false"))
        for size in POD_SIZES
    )
    return (
        "query { gpuTypes { id displayName memoryInGb secureCloud communityCloud securePrice communityPrice"
        f" maxGpuCount maxGpuCountSecureCloud maxGpuCountCommunityCloud {stock} }} }}"
    )


def graphql_quotes(document: object, listing: Listing) -> list[Quote]:
    if errors := dig(document, "errors"):
        first = errors[0] if isinstance(errors, list) else errors
        raise SourceError(f"GraphQL reports an error: {dig(first, 'message') or first}")
    entries = records(dig(document, "data", "gpuTypes"), "gpuTypes")
    mixed_size = _size_asked_of_both_clouds(entries)
    quotes = []
    for cloud in CLOUDS:
        for name, entry in _named(entries, cloud):
            with row(listing, name):
                largest = dig(entry, f"maxGpuCount{cloud.title()}Cloud")
                figures = (entry.get(f"{cloud}Price"), entry.get(f"{cloud}Cloud"), entry.get("memoryInGb"))
                if quote := _quote(entry, cloud, *figures, entry.get("maxGpuCount") if largest is None else largest):
                    quote.stock = _graphql_stock(entry, cloud, mixed_size)
                    quotes.append(quote)
    return quotes


def rest_quotes(document: object, listing: Listing, cloud: str, size: int | None) -> list[Quote]:
    """`size` is the pod size whose stock in this cloud the request asked for, if it did."""
    quotes = []
    for name, entry in _named(records(dig(document, "gpus"), "gpus"), cloud):
        with row(listing, name):
            figures = (dig(entry, "price", cloud), dig(entry, cloud), dig(entry, "memory"))
            if quote := _quote(entry, cloud, *figures, dig(entry, "maxCount", cloud)):
                if size and (free := _level(entry.get("availability"))) is not None:
                    quote.stock = {size: free}
                if size and cloud == "secure":
                    quote.stock_by_region = _data_centres(entry, size)
                quotes.append(quote)
    return quotes


def _named(entries: list[Any], cloud: str) -> Iterator[tuple[str, Any]]:
    for place, entry in enumerate(entries, 1):
        gpu = dig(entry, "id")
        if gpu != "unknown":
            yield f"{gpu if isinstance(gpu, str) else f'entry {place}'} ({cloud})", entry


def _quote(entry: object, cloud: str, price: object, carried: object, vram: object, largest: object) -> Quote | None:
    """None where the cloud does not sell the GPU, whatever price it shows."""
    gpu, has_it = text(dig(entry, "id"), "the id"), flag(carried, "the cloud's flag")
    if has_it is False or largest == 0 or (has_it is None and price == 0):
        return None
    return Quote(
        id=gpu,
        label=gpu,
        short_name=str(dig(entry, "displayName") or dig(entry, "name") or ""),
        cloud=cloud,
        usd_per_gpu_hour=number(price, "the price"),
        vram_gb=optional_number(vram, "the GPU memory") or None,
        carried=has_it,
        largest_pod=None if largest is None else whole(largest, "the largest pod"),
    )


def _alias(cloud: str, size: int) -> str:
    return cloud if size == 1 else f"{cloud}{size}"


def _graphql_stock(entry: dict[str, Any], cloud: str, mixed_size: int) -> Stock:
    stock: Stock = {}
    for size in POD_SIZES:
        if _alias(cloud, size) in entry and (free := _has_stock(entry[_alias(cloud, size)])) is not None:
            stock[size] = free
    stock = _listed_sizes(entry.get(cloud)) | stock
    if "lowestPrice" in entry and not stock:
        # An answer for both clouds at once settles a cloud's stock only when it is "none".
        stock[mixed_size] = False if _has_stock(entry["lowestPrice"]) is False else None
        stock |= {size: False for size, free in _listed_sizes(entry["lowestPrice"]).items() if not free}
    return stock


def _listed_sizes(lowest: object) -> Stock:
    counts = dig(lowest, "availableGpuCounts")
    return {size: size in counts for size in POD_SIZES} if isinstance(counts, list) and counts else {}


def _has_stock(lowest: object) -> bool | None:
    if lowest is None:
        return False
    if not isinstance(lowest, dict) or "stockStatus" not in lowest:
        return None
    return False if lowest["stockStatus"] is None else _level(lowest["stockStatus"])


def _level(word: object) -> bool | None:
    return _STOCK_LEVELS.get(word.lower()) if isinstance(word, str) else None


def _size_asked_of_both_clouds(entries: list[Any]) -> int:
    """A plain `lowestPrice` does not name its pod size, but its price is that many times a GPU's. The default is 1."""
    possible = set(POD_SIZES)
    for entry in entries:
        with suppress(ValueError):
            pod = number(dig(entry, "lowestPrice", "uninterruptablePrice"), "the pod's price")
            prices = [optional_number(entry.get(f"{cloud}Price"), "the price") or 0 for cloud in CLOUDS]
            fitting = {size for size in possible for price in prices if abs(pod - size * price) < 0.005}
            possible = fitting or possible
    return min(possible)


def _data_centres(entry: dict[str, Any], size: int) -> dict[str, Stock]:
    centres = entry.get("dataCenters")
    return {
        centre["id"]: {size: free}
        for centre in (centres if isinstance(centres, list) else ())
        if isinstance(dig(centre, "id"), str) and (free := _level(centre.get("availability"))) is not None
    }
