"""RunPod: REST v2 with a key, GraphQL without, and the pricing page when both fail."""

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.collector.belief import still_sold_out, with_known_regions
from runfare.collector.documents import is_json, load_json
from runfare.collector.parsing import dig
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.collector.sources.runpod_api import graphql_query, graphql_quotes, rest_quotes
from runfare.collector.sources.runpod_page import page_quotes
from runfare.collector.sources.runpod_quotes import CLOUDS, Quote, add_offers, in_stock

REST_URL = "https://api.runpod.io/v2/catalog/gpus"
GRAPHQL_URL = "https://api.runpod.io/graphql"
PAGE_URL = "https://www.runpod.io/pricing"

_USUAL_SIZES = (2, 4, 8)
_ODD_SIZES = (3, 6, 5, 7)  # asked about only where the other answers leave them open


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    listing = Listing()
    if not is_json(body):
        quotes = page_quotes(body, listing)
    elif dig(document := load_json(body), "gpus") is None:
        quotes = graphql_quotes(document, listing)
    else:
        # A saved reply does not say what was asked, so the API's defaults are assumed: one GPU, Secure Cloud.
        quotes = rest_quotes(document, listing, "secure", 1) + rest_quotes(document, listing, "community", None)
    add_offers(listing, quotes, gpus, None)
    return listing


async def _from_rest(context: Context) -> Listing:
    listing, quotes = Listing(), []
    for cloud in CLOUDS:
        quotes += await _rest_cloud(context, listing, cloud)
    return _completed(listing, quotes, context, shows_regions=True)


async def _rest_cloud(context: Context, listing: Listing, cloud: str) -> list[Quote]:
    """A reply holds the stock of one cloud and pod size, so each pair takes a request."""
    quotes = rest_quotes(await _ask_rest(context, cloud, 1), listing, cloud, 1)
    for size in (*_USUAL_SIZES, *_ODD_SIZES):
        if size in _USUAL_SIZES or any(_is_open(quote, size) for quote in quotes):
            answers = {
                new.id: new for new in rest_quotes(await _ask_rest(context, cloud, size), Listing(), cloud, size)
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


def _is_open(quote: Quote, size: int) -> bool:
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
    document = load_json(await context.http.post(GRAPHQL_URL, json={"query": graphql_query()}))
    listing = _completed(listing, graphql_quotes(document, listing), context, shows_regions=False)
    return Listing(still_sold_out(listing.offers, (old for old in context.known() if old.region)), listing.rejected)


async def _from_page(context: Context) -> Listing:
    listing = Listing()
    return _completed(listing, page_quotes(await context.http.get(PAGE_URL), listing), context, shows_regions=False)


def _completed(listing: Listing, quotes: list[Quote], context: Context, *, shows_regions: bool) -> Listing:
    add_offers(listing, quotes, context.gpus, context.known())
    return Listing(with_known_regions(listing.offers, context.known(), shows_regions=shows_regions), listing.rejected)


SOURCE = Source(
    routes=(
        Route("rest", _from_rest, needs_key=True),
        Route("graphql", _from_graphql),
        Route("page", _from_page, poorer=True),
    ),
    parse=parse,
)
