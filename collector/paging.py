"""Following a listing's pages to its end, so that part of one never passes for the whole."""

from collections.abc import Callable, Mapping
from typing import Any

from runfare.collector.documents import load_json
from runfare.collector.source import Context, SourceError

MAX_PAGES = 50

Query = Mapping[str, str | int]


async def get_pages(
    context: Context, url: str, query: Query, following: Callable[[Any, int], Query | None]
) -> list[Any]:
    """Each page's JSON. Given a page and its number from 1, `following` says how to ask for the next, if any."""
    pages: list[Any] = []
    more: Query | None = {}
    while more is not None:
        if len(pages) == MAX_PAGES:
            raise SourceError(f"the listing has more than the limit of {MAX_PAGES} pages")
        page = load_json(await context.http.get(url, params={**query, **more}))
        if page in pages:
            raise SourceError("the listing's pages repeat, so its end is never reached")
        pages.append(page)
        more = following(page, len(pages))
    return pages


def next_cursor(holder: object, key: str) -> Query | None:
    """The query for the page that `holder[key]` names. It is null or empty on the last, and never left out."""
    if not isinstance(holder, dict) or key not in holder or not isinstance(holder[key], str | None):
        raise SourceError("the reply does not say whether more pages follow")
    return {"cursor": holder[key]} if holder[key] else None


def require_total(rows: list[Any], total: object) -> list[Any]:
    """The rows of all pages, unless they are fewer than the reply announced."""
    if isinstance(total, int) and len(rows) < total:
        raise SourceError(f"the listing was cut short: it has {len(rows):,} of {total:,} rows")
    return rows
