"""Sends one message with Apprise: a job as JSON on stdin, and the result as JSON on stdout. Run as a script."""

import json
import os
import sys
from contextlib import redirect_stdout
from ipaddress import ip_address
from typing import Any


def check_stays_local(event: str, arguments: tuple[Any, ...], host: str) -> None:
    """An audit hook, so that an address that passed for loopback reaches nothing else, whatever Apprise makes of it."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname") and str(arguments[0]).casefold() != host.casefold():
        raise PermissionError("not loopback")
    if event in ("socket.connect", "socket.sendto") and not ip_address(arguments[1][0]).is_loopback:
        raise PermissionError("not loopback")


def send(job: dict[str, Any]) -> dict[str, Any]:
    import apprise
    import requests

    result: dict[str, Any] = {"outcome": "invalid", "status": None, "retry_after": "", "problem": None}
    exchange = requests.Session.send

    def observed(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Apprise reports only success or failure, and would follow a redirect with the credentials."""
        try:
            reply = exchange(session, request, **options | {"allow_redirects": False})
        except (requests.RequestException, OSError) as error:
            is_tls = isinstance(error, requests.exceptions.SSLError)
            problem = "the server's certificate is not trusted" if is_tls else "cannot reach the server, or no reply"
            result.update(status=None, problem=problem)
            raise
        result.update(status=reply.status_code, retry_after=reply.headers.get("Retry-After", ""), problem=None)
        return reply

    requests.Session.send = observed  # type: ignore[method-assign,assignment]
    service = apprise.Apprise.instantiate(job["url"])  # `add` would read one text as several addresses
    if service is not None:
        service.overflow_mode = apprise.OverflowMode.SPLIT
        sender = apprise.Apprise()
        sender.add(service)
        sent = sender.notify(title=job["title"], body=job["body"], body_format="text")
        result["outcome"] = "sent" if sent else "failed"
    return result


def main() -> None:
    job = json.load(sys.stdin.buffer)
    if host := job["local_host"]:
        os.environ["no_proxy"] = "*"
        sys.addaudithook(lambda event, arguments: check_stays_local(event, arguments, host))
    if job["ca_file"]:
        os.environ["REQUESTS_CA_BUNDLE"] = job["ca_file"]
    with redirect_stdout(sys.stderr):
        result = send(job)
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
