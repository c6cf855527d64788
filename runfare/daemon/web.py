"""The optional HTTP server: the files of the site folder and /healthz, and nothing else."""

import logging
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

import msgspec

from runfare.services.health import Health
from runfare.util.errors import RunfareError

log = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".xml": "application/atom+xml",
    ".atom": "application/atom+xml",
}


class WebServer(ThreadingTCPServer):
    """Not http.server's own class, which looks up the machine's name in DNS when it starts."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], site_dir: Path, health: Callable[[], Health]) -> None:
        self.site_dir = site_dir
        self._health = health
        self._checking = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise RunfareError(f"cannot listen on {address[0]} port {address[1]}: {error.strerror}") from error
        threading.Thread(target=self.serve_forever, args=(0.1,), name="runfare-web", daemon=True).start()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}/" if self.address_family == socket.AF_INET6 else f"http://{host}:{port}/"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def respond(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/healthz":
            with self._checking:  # each check opens the snapshot
                health = self._health()
            body = {"healthy": health.healthy, "problems": health.problems, "warnings": health.warnings}
            status = HTTPStatus.OK if health.healthy else HTTPStatus.SERVICE_UNAVAILABLE
            return status, "application/json", msgspec.json.encode(body)
        file = self._site_files().get("/index.html" if path == "/" else path)
        if file:
            return HTTPStatus.OK, _CONTENT_TYPES[file.suffix], file.read_bytes()
        if path == "/":
            return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"The first digest has not been written yet.\n"
        return HTTPStatus.NOT_FOUND, _TEXT, b"Not found.\n"

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("a request failed", exc_info=True)

    def _site_files(self) -> dict[str, Path]:
        """A request only chooses among these: its text never becomes part of a path."""
        return {
            f"/{file.name}": file
            for file in self.site_dir.glob("[!.]*")
            if file.suffix in _CONTENT_TYPES and file.is_file() and not file.is_symlink()
        }


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = self.server.respond(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-cache")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "runfare"

    def log_message(self, format: str, *args: object) -> None:
        pass
