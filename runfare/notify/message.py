"""A message for people, before Slack or mail gives it a form, and ever shorter versions of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from runfare.config.settings import Settings
from runfare.notify.payload import AlertPayload, Batch, Digest, Winner
from runfare.util.text import printable, web_url

TEST_TEXT = "This channel works. Alerts and digests from runfare will arrive here."

_EARLIER_SHOWN = (100, 30, 10, 0)
_LATE = timedelta(minutes=15)
_LONGEST_TITLE = 250
_LONGEST_LINE = 500


class Item(Struct, frozen=True, kw_only=True):
    label: str = ""  # the workload, where the title does not name it
    title: str
    moved: str = ""
    lines: list[str] = []
    cautions: list[str] = []
    table: list[list[str]] = []
    url: str | None = None
    link_text: str = ""


class Message(Struct, frozen=True, kw_only=True):
    """Every text in it is one line, of bounded length, and not yet escaped."""

    subject: str
    heading: str
    intro: str = ""
    banners: list[str] = []
    items: list[Item]
    brief: bool = False  # titles alone
    earlier: list[str] = []  # alerts that newer ones overtook while the channel was down
    left_out: str = ""
    page_url: str | None = None


def versions(parcel: Batch, settings: Settings, now: datetime) -> Iterator[Message]:
    """The fullest first. A channel sends the first that fits."""
    zone = ZoneInfo(settings.timezone)
    if parcel.digest:
        letters = _digest_versions(parcel.digest, zone)
    elif parcel.notices:
        letters = _alert_versions(parcel.notices, zone, now)
    else:
        letters = iter(
            [Message(subject="runfare test message", heading="runfare test message", items=[Item(title=TEST_TEXT)])]
        )
    return (replace(letter, page_url=web_url(settings.digest_url)) for letter in letters)


def _alert_versions(notices: Sequence[AlertPayload], zone: ZoneInfo, now: datetime) -> Iterator[Message]:
    newest = {notice.topic: notice.at for notice in notices}
    current = [notice for notice in notices if notice.at == newest[notice.topic]]
    earlier = [notice for notice in reversed(notices) if notice.at != newest[notice.topic]]
    oldest = min(notice.at for notice in notices)
    heading = "runfare alert" if len(current) == 1 else f"runfare: {len(current)} alerts"
    more = f" (and {len(current) - 1} more)" if len(current) > 1 else ""
    letter = Message(
        subject=_clip(current[0].title, 140) + more,
        heading=heading,
        intro=f"Delayed since {_when(oldest, zone)}. Check the price before you rent." if now - oldest > _LATE else "",
        items=[_alert_item(notice, zone, late=now - notice.at > _LATE) for notice in current],
    )
    for version in (letter, _brief(letter)):
        for shown in dict.fromkeys(min(limit, len(earlier)) for limit in _EARLIER_SHOWN):
            hidden = len(earlier) - shown
            yield replace(
                version,
                earlier=[
                    f"{_when(notice.at, zone)}: {_clip(notice.title, _LONGEST_TITLE)}" for notice in earlier[:shown]
                ],
                left_out=f'Earlier alerts not shown: {hidden}. See: runfare sql "from alerts"' if hidden else "",
            )


def _alert_item(notice: AlertPayload, zone: ZoneInfo, *, late: bool) -> Item:
    return Item(
        title=_clip(notice.title, _LONGEST_TITLE) + (f" ({_when(notice.at, zone)})" if late else ""),
        lines=[_clip(line) for line in notice.lines],
        cautions=notice.cautions,
        url=web_url(notice.url),
        link_text=_link_text(notice.provider),
    )


def _digest_versions(digest: Digest, zone: ZoneInfo) -> Iterator[Message]:
    winners = sorted(digest.winners, key=lambda winner: winner.moved is None)  # so that a cut spares what moved
    moved = sum(winner.moved is not None for winner in winners)
    heading = f"runfare digest, {_day(digest.at.astimezone(zone))}"
    news = f"{moved} of {len(winners)} moved" if moved else "nothing moved"
    labels = [news] if digest.since else []
    labels += ["bundled prices"] if digest.prices == "bundled" else ["stale prices"] if digest.stale else []
    since = f" Since the digest of {_when(digest.since, zone)}, {news}." if digest.since else ""
    letter = Message(
        subject=f"{heading}: {', '.join(labels)}" if labels else heading,
        heading=heading,
        intro=f"Prices as of {_when(digest.as_of, zone, year=digest.as_of.year != digest.at.year)}.{since}",
        banners=[_clip(notice, _LONGEST_TITLE) for notice in digest.notices[:3]],
        items=[_digest_item(winner) for winner in winners],
    )
    yield letter
    letter = _brief(letter)
    shown = len(winners)
    while True:
        hidden = len(winners) - shown
        left_out = f"Workloads not shown: {hidden}. The digest page has them all." if hidden else ""
        yield replace(letter, items=letter.items[:shown], left_out=left_out)
        if shown == 0:
            return
        shown = min(shown * 4 // 5, 200)


def _digest_item(winner: Winner) -> Item:
    return Item(
        label=_clip(winner.workload, 100),
        title=_clip(winner.headline, _LONGEST_TITLE),
        moved=_clip(winner.moved or "", _LONGEST_TITLE),
        lines=[_clip(line) for line in winner.lines],
        table=[[_clip(cell, 100) for cell in row] for row in winner.table],
        cautions=winner.cautions,
        url=web_url(winner.url),
        link_text=_link_text(winner.provider),
    )


def _brief(letter: Message) -> Message:
    items = [replace(item, title=" · ".join([item.title, *item.cautions]), lines=[], table=[]) for item in letter.items]
    return replace(letter, brief=True, items=items)


def _link_text(provider: str | None) -> str:
    return f"Rent on {_clip(provider or '', 40)}"


def _clip(text: str, longest: int = _LONGEST_LINE) -> str:
    line = printable(text)
    return line if len(line) <= longest else line[: longest - 1] + "…"


def _day(local: datetime) -> str:
    return f"{local:%a} {local.day} {local:%b}"


def _when(moment: datetime, zone: ZoneInfo, *, year: bool = False) -> str:
    local = moment.astimezone(zone)
    return f"{_day(local)}{f' {local.year}' if year else ''} {local:%H:%M %Z}"
