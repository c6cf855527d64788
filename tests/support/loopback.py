"""A real HTTP server on loopback whose replies a test decides."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """The body is bytes, text, a JSON value, or an iterator of chunks that are sent as they come."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Loopback:
    """`routes` maps a path, or "*", to a Reply, a body, or a function from a Request to either."""

    def __init__(self, routes=None):
        self.routes = dict(routes or {})
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, self.routes.get("*", Reply(b"not found", 404)))
        reply = route(request) if callable(route) else route
        return reply if isinstance(reply, Reply) else Reply(reply)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.owner.answer(
            Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, sent)
        )
        body = json.dumps(reply.body) if isinstance(reply.body, dict | list) else reply.body
        body = body.encode() if isinstance(body, str) else body
        length = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
        try:
            self.send_response(reply.status)
            for name, value in (length | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)
        except ConnectionError:
            pass  # the client gave up, which some tests intend

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass
