"""A ping to a dead man's switch, which raises the alarm when runfare cannot."""

from runfare.app import App, utc_now
from runfare.config.settings import Channel


def send_heartbeat(app: App) -> str | None:
    """Ping only while runfare can do its job. Returns a problem in words, which never quote the secret address."""
    if not app.settings.heartbeat_url:
        return None

    from runfare.health import check_health
    from runfare.notify.channels import is_skipped
    from runfare.notify.failure import SendError
    from runfare.notify.post import ping

    switch = Channel(name="heartbeat", kind="webhook", url=app.settings.heartbeat_url)
    if is_skipped(switch, offline=app.offline):
        return None
    health = check_health(app, utc_now())
    if not health.working:
        return f"heartbeat withheld: {health.problems[0]}"
    try:
        ping(switch)
    except SendError as error:
        return f"heartbeat failed: {error}"
    return None
