"""A ping to a dead man's switch, which raises the alarm when runfare cannot."""

from urllib.parse import urlsplit

from runfare.app import App, utc_now
from runfare.collector.offline import is_loopback

TIMEOUT_SECONDS = 10


def send_heartbeat(app: App) -> str | None:
    """Ping only while runfare can do its job. Returns a problem in words, which never quote the secret address."""
    url = app.settings.heartbeat_url
    if not url:
        return None

    import asyncio

    from runfare.collector.http_network import EventLoop
    from runfare.health import check_health

    try:
        local = is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return "heartbeat_url is not a valid address"
    if app.offline and not local:
        return None
    health = check_health(app, utc_now())
    if not health.working:
        return f"heartbeat withheld: {health.problems[0]}"
    try:
        with asyncio.Runner(loop_factory=EventLoop) as runner:  # whose look-ups do not outlast the time-out
            status = runner.run(asyncio.wait_for(_ping(url, local), TIMEOUT_SECONDS))
    except TimeoutError:
        return f"heartbeat failed: no reply in {TIMEOUT_SECONDS} s"
    except Exception as error:
        return f"heartbeat failed: the server could not be reached ({type(error).__name__})"
    return None if 200 <= status < 300 else f"heartbeat failed: HTTP {status}"


async def _ping(url: str, local: bool) -> int:
    """The body is never read, so no reply can be too large or too slow."""
    import httpx

    async with httpx.AsyncClient(timeout=None, trust_env=not local) as client, client.stream("GET", url) as reply:
        return reply.status_code
