"""Slack's incoming webhooks, in Block Kit."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from runfare.config.settings import Channel, Settings
from runfare.notify.failure import SendError
from runfare.notify.message import Item, Message, versions
from runfare.notify.payload import Batch
from runfare.notify.post import post_json

SECONDS_BETWEEN_MESSAGES = 1.0

_MOST_BLOCKS = 50
_LONGEST_SECTION = 3000
_LONGEST_MESSAGE = 12_000  # of all sections; Slack documents no total, and nobody reads more
_LONGEST_LINK = 600
_MOST_IN_FULL = 10

# mrkdwn has no escape for its formatting marks, so they become look-alikes. An underscore inside a word is no mark.
_LITERAL = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "*": "∗", "~": "∼", "`": "ˋ"})
_UNDERSCORE_MARK = re.compile(r"(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# A zero-width space keeps @here, #general, :emoji: and bare addresses from coming alive.
_TRIGGER = re.compile(r"[@#](?=\w)|:(?=//|[\w+-]+:)|\bwww(?=\.)")

Block = dict[str, Any]


def compose(parcel: Batch, channel: Channel, settings: Settings, now: datetime) -> bytes | None:
    for letter in versions(parcel, settings, now):
        if not letter.brief and len(letter.items) > _MOST_IN_FULL:
            continue
        sections = _sections(letter)
        lengths = [_length(section) for section in sections]
        if len(sections) < _MOST_BLOCKS and max(lengths) <= _LONGEST_SECTION and sum(lengths) <= _LONGEST_MESSAGE:
            return msgspec.json.encode(_message(letter, sections))
    return None


def send(channel: Channel, parcel: Batch, body: bytes) -> None:
    reply = post_json(channel, body).lstrip("\ufeff \t\r\n")
    if re.search(r'"ok"\s*:\s*false', reply):  # Slack's Web API fails with status 200
        raise SendError("the server answered that it did not post; the url must be an incoming webhook", permanent=True)
    if reply.startswith("<"):
        raise SendError("the reply is a web page, not Slack's; check the url, or for a proxy that wants a login")


def escape(text: str) -> str:
    """Text that cannot mention, link or format."""
    text = _TRIGGER.sub("\\g<0>\u200b", _UNDERSCORE_MARK.sub("＿", text))
    return text.translate(_LITERAL)


def _message(letter: Message, sections: list[str]) -> dict[str, Any]:
    blocks: list[Block] = [{"type": "header", "text": {"type": "plain_text", "text": letter.heading}}]
    blocks += [{"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}} for text in sections]
    return {"text": escape(letter.subject), "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _sections(letter: Message) -> list[str]:
    opening = [*(f":warning: *{escape(banner)}*" for banner in letter.banners), escape(letter.intro)]
    items = _packed(map(_brief_item, letter.items)) if letter.brief else [_full_item(item) for item in letter.items]
    earlier = ["*Earlier, and since overtaken*", *(f"• {escape(line)}" for line in letter.earlier)]
    closing = [escape(letter.left_out), _link(letter.page_url, "Open the digest")]
    return [*_packed(opening), *items, *_packed(earlier if letter.earlier else []), *_packed(closing)]


def _full_item(item: Item) -> str:
    head = [f"*{escape(item.label)}*", escape(item.title)] if item.label else [f"*{escape(item.title.strip())}*"]
    lines = [*head, item.moved and f"_{escape(item.moved)}_", *map(escape, item.lines), _link(item.url, item.link_text)]
    return "\n".join(filter(None, lines))


def _brief_item(item: Item) -> str:
    parts = [
        "•",
        item.label and f"*{escape(item.label)}*",
        escape(item.title),
        escape(item.moved),
        _link(item.url, "Rent"),
    ]
    return " ".join(filter(None, parts))


def _link(url: str | None, text: str) -> str:
    address = (url or "").replace("&", "&amp;").replace("|", "%7C").replace("<", "%3C").replace(">", "%3E")
    return f"<{address}|{escape(text)}>" if 0 < len(address) <= _LONGEST_LINK else ""


def _packed(lines: Iterable[str]) -> list[str]:
    """As many lines to a section as fit."""
    sections: list[str] = []
    for line in filter(None, lines):
        if sections and _length(sections[-1]) + _length(line) < _LONGEST_SECTION:
            sections[-1] += f"\n{line}"
        else:
            sections.append(line)
    return sections


def _length(text: str) -> int:
    """In UTF-16 units, the stricter way to count an emoji."""
    return len(text.encode("utf-16-le")) // 2
