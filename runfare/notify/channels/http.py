"""What the HTTP channels share: their settings, one request, and its failures as SendError.

The url is a credential, so it appears in no error or log and no redirect is followed.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from runfare.config import values
from runfare.config.section import Keys
from runfare.config.settings import Channel, url_secrets
from runfare.notify.channels.base import SendError, read_ca_file

if TYPE_CHECKING:
    import httpx

DEADLINE_SECONDS = 15.0
KEYS: Keys = {"url": values.web_address, "ca_file": values.text}

_MAX_REPLY_BYTES = 65_536
_TEMPORARY_CLIENT_ERRORS = (408, 409, 423, 425, 429)
# Slack's own form, such as channel_not_found. Any other reply might repeat the address, so it is never quoted.
_ERROR_CODE = re.compile(r"[a-z]+(_[a-z]+){1,6}")
_HINTS = {
    400: "the server rejected the message",
    401: "the server does not accept the url's credentials",
    403: "the url is revoked or not allowed to post",
    404: "the url is wrong or has been removed",
    410: "the channel is archived or gone",
    413: "the message is too large for the server",
    429: "too many messages",
}


class HookSettings(Channel, frozen=True, kw_only=True):
    url: str = ""
    ca_file: Path | None = None  # trusted besides the system's authorities

    def hostname(self) -> str | None:
        return urlsplit(self.url).hostname

    def secrets(self) -> Iterator[str | None]:
        return url_secrets(self.url)


def read(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {"url": given.get("url", ""), "ca_file": read_ca_file(given, folder)}


def post_json(channel: HookSettings, body: bytes, headers: Mapping[str, str] | None = None) -> str:
    """Returns the start of a successful reply."""
    return _send(channel, "POST", body, {"Content-Type": "application/json", **(headers or {})})


def ping(channel: HookSettings) -> None:
    _send(channel, "GET", b"", {})


def _send(channel: HookSettings, method: str, body: bytes, headers: Mapping[str, str]) -> str:
    """Raises nothing but SendError."""
    import asyncio
    from contextlib import aclosing

    from runfare import net

    request = _request(channel, method, body, {"User-Agent": net.user_agent(), **headers})

    async def exchange() -> net.Reply:
        async with asyncio.timeout(DEADLINE_SECONDS), aclosing(net.Client(channel.ca_file)) as client:
            return await client.exchange(request, max_bytes=_MAX_REPLY_BYTES)

    try:
        reply = net.run(exchange())
    except TimeoutError:
        raise SendError(f"no complete reply within {DEADLINE_SECONDS:g} s") from None
    except Exception as error:
        raise SendError(net.connection_problem(error)) from None
    text = reply.body.decode(errors="replace")
    if 200 <= reply.status < 300:
        return text
    code = text.strip()
    is_code = len(code) < 80 and _ERROR_CODE.fullmatch(code) and code not in channel.url
    raise status_error(reply.status, reply.headers, f" {code}" if is_code else "")


def _request(channel: HookSettings, method: str, body: bytes, headers: Mapping[str, str]) -> "httpx.Request":
    import httpx

    try:
        url = httpx.URL(channel.url)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SendError("the url is not an http or https address", permanent=True)
    request = httpx.Request(method, url, content=body, headers={"Accept-Encoding": "identity", **headers})
    return next(httpx.BasicAuth(url.username, url.password).auth_flow(request)) if url.userinfo else request


def status_error(status: int, headers: Mapping[str, str], code: str = "") -> SendError:
    import httpx

    from runfare.net import retry_after

    if 300 <= status < 400:
        return SendError(f"HTTP {status}: redirects are not followed; set url to the final address")
    permanent = 400 <= status < 500 and status not in _TEMPORARY_CLIENT_ERRORS
    wait = None if permanent else retry_after(httpx.Headers(headers)) or None
    hint = _HINTS.get(status, "the server refused the request" if permanent else "the server is in trouble")
    asked = f"; asked to wait {wait.total_seconds():.0f} s" if wait else ""
    return SendError(f"HTTP {status}{code}: {hint}{asked}", permanent=permanent, retry_after=wait)
