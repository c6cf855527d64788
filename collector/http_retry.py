"""What an error reply says: why, and how long to wait."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import responses

from runfare.collector.documents import is_page, load_json, page_title
from runfare.collector.parsing import dig, number
from runfare.collector.source import HttpError, SourceError

TEMPORARY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
LONGEST_WAIT = timedelta(days=1)
_EXPLANATIONS = (("detail",), ("error", "message"), ("error",), ("message",), ("msg",), ("title",))


def http_error(host: str, status: int, headers: Mapping[str, str], body: bytes, *, keyed: bool) -> HttpError:
    try:
        document = load_json(body)
    except SourceError:
        document = None
    wait = retry_after(headers, document)
    message = f"{host} answered HTTP {status} {responses.get(status, '')}".rstrip() + _explanation(document, body)
    if keyed and status in (401, 403):
        message += "; check the API key"
    if wait:
        message += f"; it asks for a wait of {wait.total_seconds():,.0f} s"
    return HttpError(message, status, wait)


def http_date(value: object) -> datetime | None:
    try:
        moment = parsedate_to_datetime(str(value))
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def retry_after(headers: Mapping[str, str], document: object = None) -> timedelta | None:
    asked = headers.get("retry-after") or dig(document, "retryAfter") or dig(document, "details", "retryAfter")
    if moment := http_date(asked):
        # Against the server's own clock, which may differ from ours.
        seconds = (moment - (http_date(headers.get("date")) or datetime.now(UTC))).total_seconds()
    else:
        try:
            seconds = number(asked, "the wait")
        except ValueError:
            return None
    return timedelta(seconds=min(max(seconds, 0), LONGEST_WAIT.total_seconds()))


def _explanation(document: object, body: bytes) -> str:
    if is_page(body):
        return f" with a page{page_title(body)}"
    found = [dig(document, *keys) for keys in _EXPLANATIONS] if document else [body.decode(errors="replace")]
    words = next((" ".join(words.split()) for words in found if isinstance(words, str)), "")
    return f" ({words})" if 0 < len(words) <= 200 else ""
