"""One request to a secret address: a total deadline, a bounded reply, no redirect, the address in no error or log."""

import asyncio
import logging
import re
import ssl
from collections.abc import Mapping

import httpx

from runfare.collector.fetch import retry_after, user_agent
from runfare.collector.http_network import EventLoop, proxy_for
from runfare.config.settings import Channel
from runfare.notify.failure import SendError
from runfare.notify.network import connection_problem, trust

DEADLINE_SECONDS = 15.0

# At DEBUG it logs reply headers, and a Location header can repeat the address.
logging.getLogger("httpcore").setLevel(logging.INFO)

_LONGEST_REPLY = 65_536
_PASSING_CLIENT_ERRORS = (408, 409, 423, 425, 429)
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


def post_json(channel: Channel, body: bytes, headers: Mapping[str, str] | None = None) -> str:
    """The start of a successful reply."""
    return _ask(channel, "POST", body, {"Content-Type": "application/json", **(headers or {})})


def ping(channel: Channel) -> None:
    _ask(channel, "GET", b"", {})


def _ask(channel: Channel, method: str, body: bytes, headers: Mapping[str, str]) -> str:
    """Raises nothing but SendError."""
    request = _request(channel, method, body, headers)
    try:
        with asyncio.Runner(loop_factory=EventLoop) as runner:
            response, reply = runner.run(_exchange(request, _transport(channel, request.url)))
    except TimeoutError:
        raise SendError(f"no complete reply within {DEADLINE_SECONDS:g} s") from None
    except SendError:
        raise
    except Exception as error:  # a bad proxy setting, for one, is no HTTPError
        raise SendError(connection_problem(error)) from None
    if response.is_success:
        return reply
    raise _refusal(response, reply.strip(), channel)


def _request(channel: Channel, method: str, body: bytes, headers: Mapping[str, str]) -> httpx.Request:
    try:
        url = httpx.URL(channel.url)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SendError("the url is not an http or https address", permanent=True)
    fixed = {"Accept-Encoding": "identity", "User-Agent": user_agent()}
    request = httpx.Request(method, url, content=body, headers={**fixed, **headers})
    return next(httpx.BasicAuth(url.username, url.password).auth_flow(request)) if url.userinfo else request


def _transport(channel: Channel, url: httpx.URL) -> httpx.AsyncHTTPTransport:
    """Used without a client, because httpx's client logs every address that it requests."""
    secure = url.scheme == "https"
    context = trust(httpx.create_ssl_context(), channel) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.AsyncHTTPTransport(verify=context, proxy=proxy_for(url))


async def _exchange(request: httpx.Request, transport: httpx.AsyncHTTPTransport) -> tuple[httpx.Response, str]:
    async with asyncio.timeout(DEADLINE_SECONDS), transport:
        response = await transport.handle_async_request(request)
        reply = b""
        async for chunk in response.aiter_raw():
            reply += chunk
            if len(reply) > _LONGEST_REPLY:
                break
        return response, reply.decode(errors="replace")


def _refusal(response: httpx.Response, reply: str, channel: Channel) -> SendError:
    status = response.status_code
    code = f" {reply}" if _ERROR_CODE.fullmatch(reply[:80]) and len(reply) < 80 and reply not in channel.url else ""
    if 300 <= status < 400:
        return SendError(f"HTTP {status}: redirects are not followed; set url to the final address")
    permanent = response.is_client_error and status not in _PASSING_CLIENT_ERRORS
    wait = None if permanent else retry_after(response.headers) or None
    hint = _HINTS.get(status, "the server refused the request" if permanent else "the server is in trouble")
    asked = f"; asked to wait {wait.total_seconds():.0f} s" if wait else ""
    return SendError(f"HTTP {status}{code}: {hint}{asked}", permanent=permanent, retry_after=wait)
