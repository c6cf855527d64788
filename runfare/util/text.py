"""Sanitizing and redacting untrusted text and links, and spelling suggestions."""

import re
from collections.abc import Iterable

# Control characters drive terminals and split mail headers; direction overrides reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")

_WEB_URL = re.compile(r"https?://[^\s<>\"\\/][^\s<>\"\\]*", re.IGNORECASE)


def printable(text: str) -> str:
    """One line of plain text."""
    return _UNPRINTABLE.sub(" ", text)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A clause that offers the nearest choice, or nothing when none is near."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def web_url(url: str | None) -> str | None:
    """The address if it is a plain http(s) one. Providers and price files can put anything here."""
    return url if url and len(url) <= 2000 and url == printable(url) and _WEB_URL.fullmatch(url) else None
