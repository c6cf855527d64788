"""Which addresses may become links."""

import re

from runfare.catalog.text import printable

_WEB_URL = re.compile(r"https?://[^\s<>\"\\/][^\s<>\"\\]*", re.IGNORECASE)


def web_url(url: str | None) -> str | None:
    """The address if it is a plain http(s) one. Providers and price files can put anything here."""
    return url if url and len(url) <= 2000 and url == printable(url) and _WEB_URL.fullmatch(url) else None
