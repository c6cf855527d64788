"""A JSON webhook. Programs depend on this shape: add fields freely, and rename or remove none."""

import re
from datetime import datetime
from typing import Any

import msgspec

from runfare.config.settings import Channel, Settings
from runfare.notify.failure import SendError
from runfare.notify.message import TEST_TEXT
from runfare.notify.payload import AlertPayload, Batch, Digest
from runfare.notify.post import post_json

SECONDS_BETWEEN_MESSAGES = 0.0

_LARGEST_BODY = 500_000
_PASSWORD_FIELD = re.compile(r"""<input[^>]*type\s*=\s*["']?password""", re.IGNORECASE)


def compose(parcel: Batch, channel: Channel, settings: Settings, now: datetime) -> bytes | None:
    body = msgspec.json.encode(
        {
            "version": 1,
            "id": parcel.id,
            "type": parcel.kind,
            "sent_at": now,
            "text": _text(parcel),
            "digest_url": settings.digest_url,
            "alerts": [_alert_json(notice) for notice in parcel.notices],
            "digest": _digest_json(parcel.digest) if parcel.digest else None,
        }
    )
    return body if len(body) <= _LARGEST_BODY or len(parcel.notices) <= 1 else None


def send(channel: Channel, parcel: Batch, body: bytes) -> None:
    if _PASSWORD_FIELD.search(post_json(channel, body, {"Idempotency-Key": parcel.id})):
        raise SendError("the reply is a login page; check the url, or for a proxy that wants a login")


def _text(parcel: Batch) -> str:
    if parcel.digest:
        winners = [f"{winner.workload}: {winner.headline}" for winner in parcel.digest.winners]
        return "\n".join([*parcel.digest.notices, *winners])
    return "\n".join(notice.title for notice in parcel.notices) or TEST_TEXT


def _alert_json(notice: AlertPayload) -> dict[str, Any]:
    return {"id": notice.id, "title": notice.title, "lines": notice.lines, "url": notice.url, **notice.alert}


def _digest_json(digest: Digest) -> dict[str, Any]:
    return {
        "at": digest.at,
        "as_of": digest.as_of,
        "since": digest.since,
        "prices": digest.prices,
        "stale": digest.stale,
        "notices": digest.notices,
        "workloads": [
            {"name": winner.workload, "headline": winner.headline, "moved": winner.moved, "plan": winner.plan}
            for winner in digest.winners
        ],
    }
