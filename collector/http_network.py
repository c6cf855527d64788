"""One exchange with one host: the offline guard, proxies, and giving up soon where there is no network."""

import asyncio
import os
import socket
import ssl
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx

from runfare.collector.documents import check_size
from runfare.collector.http_body import decompressed
from runfare.collector.source import OfflineError, SourceError
from runfare.util.hosts import is_loopback

REQUESTS_PER_HOST = 4
CONNECT_SECONDS = 4.0  # under the default timeout; a longer timeout stretches it


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


class DroppedError(SourceError):
    """The network works, but this exchange broke off. Another try may do."""


class Network:
    """One source's connections. Transports are used without httpx's client, which would log every URL."""

    def __init__(self, *, offline: bool, timeout_s: float) -> None:
        self.quiet_until: dict[str, float] = {}  # by host, on the monotonic clock
        self._offline = offline
        self._connect_s = CONNECT_SECONDS * max(1.0, timeout_s / 60)
        self._silent_s = 0.0  # spent on hosts that never answered
        self._has_answered = False
        self._unreachable: dict[bytes, str] = {}
        self._transports: dict[tuple[str, str | None], httpx.AsyncHTTPTransport] = {}
        self._slots: dict[bytes, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(REQUESTS_PER_HOST))

    async def exchange(self, request: httpx.Request) -> Reply:
        url = request.url
        if self._offline and not is_loopback(url.host):
            raise OfflineError("offline mode allows only loopback")
        async with self._slots[url.netloc]:
            if url.netloc in self._unreachable:
                raise SourceError(self._unreachable[url.netloc])
            proxy, patience, began = proxy_for(url), self._patience(), time.monotonic()
            request.extensions["timeout"] = {"connect": patience}
            try:
                return await self._send(request, proxy)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                way = " through the proxy" if proxy else ""
                message = f"cannot reach {url.host}{way}: {_why_unreachable(error, patience)}"
                if self._has_answered:
                    raise DroppedError(message) from None
                if url.netloc not in self._unreachable:
                    self._silent_s += time.monotonic() - began
                raise SourceError(self._unreachable.setdefault(url.netloc, message)) from None
            except (httpx.TransportError, OSError):
                # The text of these errors can quote a header, and so a key.
                raise DroppedError(f"the reply from {url.host} was cut short, or is not HTTP") from None

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _patience(self) -> float:
        """Until some host answers, all of them together get one and a half connect limits."""
        if self._has_answered:
            return 2 * self._connect_s
        return max(min(self._connect_s, 1.5 * self._connect_s - self._silent_s), self._connect_s / 20)

    async def _send(self, request: httpx.Request, proxy: str | None) -> Reply:
        response = await self._transport(request.url.scheme, proxy).handle_async_request(request)
        self._has_answered = True
        body = bytearray()
        try:
            async for chunk in response.aiter_raw():
                body += chunk
                check_size(body)
        finally:
            await response.aclose()
        encoding = response.headers.get("content-encoding", "") if body else ""
        return Reply(response.status_code, response.headers, decompressed(bytes(body), encoding))

    def _transport(self, scheme: str, proxy: str | None) -> httpx.AsyncHTTPTransport:
        if (scheme, proxy) not in self._transports:
            # Plain HTTP is spared the time that loading the authorities takes.
            trust = _authorities() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            try:
                self._transports[scheme, proxy] = httpx.AsyncHTTPTransport(verify=trust, proxy=proxy)
            except (ValueError, ImportError, httpx.InvalidURL):
                raise SourceError("the proxy named in the environment is not an http:// or https:// one") from None
        return self._transports[scheme, proxy]


def proxy_for(url: httpx.URL) -> str | None:
    if is_loopback(url.host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class EventLoop(asyncio.SelectorEventLoop):
    """Looks names up on daemon threads. A hung look-up on the standard loop keeps the process from exiting."""

    async def getaddrinfo(self, host: bytes | str | None, port: bytes | str | int | None, **options: int) -> Any:
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                answer.set_result(socket.getaddrinfo(host, port, **options))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=look_up, name="runfare-dns", daemon=True).start()
        return await asyncio.wrap_future(answer)


_loading_authorities = threading.Lock()


def _authorities() -> ssl.SSLContext:
    with _loading_authorities:
        return _load_authorities(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _load_authorities(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=file, capath=folder) if file or folder else httpx.create_ssl_context()
    except OSError:
        raise SourceError("cannot read the certificates that SSL_CERT_FILE or SSL_CERT_DIR names") from None


def _why_unreachable(error: BaseException, patience: float) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return f"no connection within {patience:.2g} s"
    if isinstance(error, httpx.ProxyError):
        return f"the proxy refused ({error})"
    while cause := error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__:
        if isinstance(error, socket.gaierror | ssl.SSLError):
            break
        error = cause
    if isinstance(error, socket.gaierror):
        return "the name was not found"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and error.errno:
        return os.strerror(error.errno).lower()
    return "no secure connection could be made"
