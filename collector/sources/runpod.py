"""RunPod: REST v2 with a key, GraphQL without, and the pricing page when both fail."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import is_json, load_html, load_json, page_title
from runfare.collector.parsing import dig, flag, number, optional_number, records, row, text, whole
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.collector.validation import still_sold_out, with_known_regions

if TYPE_CHECKING:
    from bs4 import Tag


CLOUDS: dict[str, Tier] = {"secure": "on-demand", "community": "community"}
POD_SIZES = range(1, 9)
MAYBE_PLACEHOLDER = "RunPod also prints prices for clouds that lack the GPU, and did not say whether this one has it"
_USUAL_PLACEHOLDER = 0.5
_CLUSTER_GPUS = {"B200", "H200-SXM", "H100-SXM", "A100-SXM-80GB"}
_CLUSTER_NODES = 8
_DISK_USD_PER_GB_MONTH = 0.10
_RENT_URL = "https://console.runpod.io/deploy"

Stock = dict[int, bool | None]  # by the pod sizes asked about

_STOCK_LEVELS = {"high": True, "medium": True, "low": True, "none": False}

_PRODUCT = re.compile(r"(.+) GPU on Runpod", re.IGNORECASE)
_VRAM = re.compile(r"\b(\d{1,4}) ?GB (?:VRAM|HBM|GDDR)", re.IGNORECASE)
_LIKE_A_GPU = re.compile(r"(?:NVIDIA |AMD |Tesla )?(?:RTX |[A-Z]{1,3}\d)")
_NOT_OFFERED = {"", "-", "–", "—", "n/a"}

REST_URL = "https://api.runpod.io/v2/catalog/gpus"
GRAPHQL_URL = "https://api.runpod.io/graphql"
PAGE_URL = "https://www.runpod.io/pricing"

_USUAL_SIZES = (2, 4, 8)
_ODD_SIZES = (3, 6, 5, 7)  # asked about only where the other answers leave them open


class Quote(Struct, kw_only=True):
    id: str
    label: str
    short_name: str = ""
    cloud: str
    usd_per_gpu_hour: float
    vram_gb: float | None = None
    carried: bool | None = None  # whether the cloud has this GPU at all; None where the reply has no flag
    largest_pod: int | None = None
    stock: Stock = {}  # in any data centre
    stock_by_region: dict[str, Stock] = {}


def in_stock(stock: Stock, size: int) -> bool | None:
    """A machine with room for a pod has room for a smaller one."""
    if stock.get(size) is not None:
        return stock[size]
    if any(free for asked, free in stock.items() if asked > size):
        return True
    return False if any(free is False for asked, free in stock.items() if asked < size) else None


def _add_offers(listing: Listing, quotes: Iterable[Quote], gpus: GpuCatalog, known: Sequence[Offer] | None) -> None:
    """Missing fields come from the `known` offers, or else the recorded pods. None fills in nothing."""
    for quote in quotes:
        with row(listing, f"{quote.id} ({quote.cloud})"):
            if "MIG" in f"{quote.id} {quote.label}".upper().replace("-", " ").split():
                raise ValueError("a MIG slice is not a whole GPU")
            if known is not None:
                _fill_from_known(quote, [offer for offer in known if offer.sku == quote.id])
            if quote.carried is not False:
                listing.offers += _offers(quote, gpus)


@cache
def _recorded_pods() -> dict[str, dict[str, str]]:
    """Ids, short names and largest pods, as RunPod's catalog gave them in October 2026."""
    with (Path(__file__).parents[1] / "data" / "runpod_pods.csv").open(encoding="utf-8", newline="") as file:
        return {pod["id"]: pod for pod in csv.DictReader(file)}


def _fill_from_known(quote: Quote, earlier: Sequence[Offer]) -> None:
    same_cloud = [offer for offer in earlier if offer.tier == CLOUDS[quote.cloud]]
    if quote.carried is None and earlier and not any(offer.suspect == MAYBE_PLACEHOLDER for offer in same_cloud):
        quote.carried = bool(same_cloud)
    if quote.largest_pod is None and not _may_be_placeholder(quote):
        sizes = [offer.gpu_count for offer in same_cloud if offer.suspect != MAYBE_PLACEHOLDER]
        quote.largest_pod = max(sizes, default=_recorded_largest(quote) or 1)
    if quote.vram_gb is None and earlier:
        quote.vram_gb = earlier[0].vram_gb


def _recorded_largest(quote: Quote) -> int | None:
    pod = _recorded_pods().get(quote.id)
    return int(pod[f"largest_{quote.cloud}"]) if pod else None


def _may_be_placeholder(quote: Quote) -> bool:
    if quote.carried is not None:
        return False
    largest = _recorded_largest(quote)
    unlikely = quote.usd_per_gpu_hour == _USUAL_PLACEHOLDER if largest is None else largest == 0
    return quote.cloud == "community" or unlikely


def _offers(quote: Quote, gpus: GpuCatalog) -> Iterator[Offer]:
    by_id, by_name = (gpus.match(name, quote.vram_gb) for name in (quote.id, quote.short_name))
    gpu = gpus.user_match(quote.label) or by_id or by_name  # the id "AMD Instinct MI350 OAM" fits two cards
    sizes = [size for size in POD_SIZES if size <= (quote.largest_pod or 0)]
    for size in sorted({1, *quote.stock}) if quote.largest_pod is None else sizes:
        anywhere = in_stock(quote.stock, size)
        regions = {region: in_stock(stock, size) for region, stock in quote.stock_by_region.items()}
        clusters = quote.cloud == "secure" and size == 8 and gpu in _CLUSTER_GPUS
        for region, available in [(None, anywhere), *regions.items()]:
            yield Offer(
                provider="runpod",
                sku=quote.id,
                label=quote.label,
                gpu=gpu,
                vram_gb=quote.vram_gb,
                gpu_count=size,
                max_nodes=_CLUSTER_NODES if clusters else 1,
                tier=CLOUDS[quote.cloud],
                region=region,
                usd_per_hour=round(quote.usd_per_gpu_hour * size, 6),
                available=False if anywhere is False else available,
                disk_usd_per_gb_month=_DISK_USD_PER_GB_MONTH,
                url=_RENT_URL,
                suspect=MAYBE_PLACEHOLDER if _may_be_placeholder(quote) else None,
            )


def _graphql_query() -> str:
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


def _graphql_quotes(document: object, listing: Listing) -> list[Quote]:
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
                if quote := _api_quote(
                    entry, cloud, *figures, entry.get("maxGpuCount") if largest is None else largest
                ):
                    quote.stock = _graphql_stock(entry, cloud, mixed_size)
                    quotes.append(quote)
    return quotes


def _rest_quotes(document: object, listing: Listing, cloud: str, size: int | None) -> list[Quote]:
    """`size` is the pod size whose stock in this cloud the request asked for, if it did."""
    quotes = []
    for name, entry in _named(records(dig(document, "gpus"), "gpus"), cloud):
        with row(listing, name):
            figures = (dig(entry, "price", cloud), dig(entry, cloud), dig(entry, "memory"))
            if quote := _api_quote(entry, cloud, *figures, dig(entry, "maxCount", cloud)):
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


def _api_quote(
    entry: object, cloud: str, price: object, carried: object, vram: object, largest: object
) -> Quote | None:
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


def _page_quotes(body: bytes, listing: Listing) -> list[Quote]:
    page = load_html(body)
    quotes = _structured_quotes(page, listing) or _row_quotes(page, listing)
    if not quotes and not listing.rejected:
        raise SourceError(f"found no GPU prices in the page{page_title(body)}; it may be a login page, or redesigned")
    return quotes


def _structured_quotes(page: "Tag", listing: Listing) -> list[Quote]:
    quotes = []
    for product in _products(page):
        label = " ".join(product["name"].split())
        if not (named := _PRODUCT.fullmatch(label)):
            continue
        for offer in _as_list(dig(product, "offers", "offers") or product.get("offers")):
            cloud = str(dig(offer, "name")).lower().removesuffix(" cloud")
            if cloud in CLOUDS:
                with row(listing, f"{label} ({cloud})"):
                    currency = offer.get("priceCurrency") or dig(product, "offers", "priceCurrency") or "USD"
                    if currency != "USD":
                        raise ValueError(f"the price is in {currency}, not dollars")
                    quotes += _page_quote(named[1], label, cloud, offer.get("price"), None)
    return quotes


def _products(page: "Tag") -> Iterator[dict[str, Any]]:
    for script in page.find_all("script", type="application/ld+json"):
        try:
            document = load_json(script.string or "")
        except SourceError:
            continue  # a broken block about something else must not hide the prices
        for item in _as_list(dig(document, "@graph") or document):
            if "Product" in _as_list(dig(item, "@type")) and isinstance(item.get("name"), str):
                yield item


def _row_quotes(page: "Tag", listing: Listing) -> list[Quote]:
    quotes = []
    for cloud in CLOUDS:
        attribute = next((name for name in _price_attributes(cloud) if page.find(True, attrs={name: True})), "")
        for holder in page.find_all(True, attrs={attribute: True}):
            price = str(holder[attribute]).strip()
            if price.lower() not in _NOT_OFFERED:
                name, vram_gb = _gpu_beside(holder, attribute)
                with row(listing, f"{name or price} ({cloud})"):
                    label = text(name, "the GPU's name")
                    quotes += _page_quote(label, label, cloud, price.removeprefix("$"), vram_gb)
    return quotes


def _price_attributes(cloud: str) -> tuple[str, ...]:
    return f"data-{cloud}-cloud-price", f"data-{cloud}"


def _gpu_beside(holder: "Tag", attribute: str) -> tuple[str, float | None]:
    """The name and memory in the smallest element around a price that names a GPU, and has no other such price."""
    for line in (holder, *holder.parents):
        prices = [tag[attribute] for tag in line.find_all(True, attrs={attribute: True}, limit=3)]
        if len(prices) > 2 or prices[:1] != prices[-1:]:  # a row may repeat its price for narrow screens
            break
        title = line.select_one(".gpu-pricing-row__model-wrapper, .gpu_name")
        names = [title.get_text(" ", strip=True)] if title else filter(_LIKE_A_GPU.match, line.stripped_strings)
        for name in names:
            vram = _VRAM.search(line.get_text(" ", strip=True))
            return name, float(vram[1]) if vram else None
    return "", None


def _page_quote(name: str, label: str, cloud: str, price: object, vram_gb: float | None) -> list[Quote]:
    usd = number(price, "the price")
    quote = Quote(id=_api_id(name), label=label, short_name=name, cloud=cloud, usd_per_gpu_hour=usd, vram_gb=vram_gb)
    return [quote] if usd else []


def _api_id(name: str) -> str:
    """The page uses short names, and an offer must keep its identity when the route changes."""
    pods = _recorded_pods()
    by_name = {pod["name"].casefold(): gpu for gpu, pod in pods.items()}
    by_id = {gpu.casefold().removeprefix("nvidia "): gpu for gpu in pods}
    return (by_id | by_name).get(name.casefold().removeprefix("nvidia "), name)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    listing = Listing()
    if not is_json(body):
        quotes = _page_quotes(body, listing)
    elif dig(document := load_json(body), "gpus") is None:
        quotes = _graphql_quotes(document, listing)
    else:
        # A saved reply does not say what was asked, so the API's defaults are assumed: one GPU, Secure Cloud.
        quotes = _rest_quotes(document, listing, "secure", 1) + _rest_quotes(document, listing, "community", None)
    _add_offers(listing, quotes, gpus, None)
    return listing


async def _from_rest(context: Context) -> Listing:
    listing, quotes = Listing(), []
    for cloud in CLOUDS:
        quotes += await _rest_cloud(context, listing, cloud)
    return _completed(listing, quotes, context, shows_regions=True)


async def _rest_cloud(context: Context, listing: Listing, cloud: str) -> list[Quote]:
    """A reply holds the stock of one cloud and pod size, so each pair takes a request."""
    quotes = _rest_quotes(await _ask_rest(context, cloud, 1), listing, cloud, 1)
    for size in (*_USUAL_SIZES, *_ODD_SIZES):
        if size in _USUAL_SIZES or any(_is_stock_unknown(quote, size) for quote in quotes):
            answers = {
                new.id: new for new in _rest_quotes(await _ask_rest(context, cloud, size), Listing(), cloud, size)
            }
            for quote in quotes:
                _add_stock(quote, answers.get(quote.id), size)
    return quotes


async def _ask_rest(context: Context, cloud: str, size: int) -> object:
    query: dict[str, str | int] = {"include": "AVAILABILITY", "product": "POD", "cloud": cloud.upper(), "count": size}
    headers = {"Authorization": f"Bearer {context.settings.api_key}"}
    document = load_json(await context.http.get(REST_URL, params=query, headers=headers))
    if not dig(document, "gpus"):
        raise SourceError("the reply lists no GPUs")
    return document


def _is_stock_unknown(quote: Quote, size: int) -> bool:
    stocks = [quote.stock, *quote.stock_by_region.values()]
    return size <= (quote.largest_pod or size) and any(stock and in_stock(stock, size) is None for stock in stocks)


def _add_stock(quote: Quote, answer: Quote | None, size: int) -> None:
    quote.stock |= answer.stock if answer else {size: False}
    # A reply may leave out its data centres altogether, though some have stock.
    if answer and answer.stock_by_region:
        for region in quote.stock_by_region | answer.stock_by_region:
            quote.stock_by_region.setdefault(region, {}).update(answer.stock_by_region.get(region, {size: False}))


async def _from_graphql(context: Context) -> Listing:
    listing = Listing()
    document = load_json(await context.http.post(GRAPHQL_URL, json={"query": _graphql_query()}))
    listing = _completed(listing, _graphql_quotes(document, listing), context, shows_regions=False)
    return Listing(still_sold_out(listing.offers, (old for old in context.known() if old.region)), listing.rejected)


async def _from_page(context: Context) -> Listing:
    listing = Listing()
    return _completed(listing, _page_quotes(await context.http.get(PAGE_URL), listing), context, shows_regions=False)


def _completed(listing: Listing, quotes: list[Quote], context: Context, *, shows_regions: bool) -> Listing:
    _add_offers(listing, quotes, context.gpus, context.known())
    return Listing(with_known_regions(listing.offers, context.known(), shows_regions=shows_regions), listing.rejected)


SOURCE = Source(
    routes=(
        Route("rest", _from_rest, needs_key=True),
        Route("graphql", _from_graphql),
        Route("page", _from_page, poorer=True),
    ),
    parse=parse,
)
