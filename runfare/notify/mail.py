"""Mail, with a text and an HTML part."""

from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, parseaddr
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from runfare.config.settings import Channel, Settings
from runfare.notify.failure import SendError
from runfare.notify.letter import Letter, versions
from runfare.notify.parcel import Parcel
from runfare.notify.smtp import submit

SECONDS_BETWEEN_MESSAGES = 0.0

_LARGEST_MAIL = 78_000  # as sent, both parts included; Gmail clips near 102 KB
_MOST_IN_FULL = 40


def compose(parcel: Parcel, channel: Channel, settings: Settings, now: datetime) -> bytes | None:
    for letter in versions(parcel, settings, now):
        if letter.brief or len(letter.items) <= _MOST_IN_FULL:
            body = _mail(letter, parcel.id, channel, now).as_bytes()
            if len(body) <= _LARGEST_MAIL:
                return body
    return None


def send(channel: Channel, parcel: Parcel, body: bytes) -> None:
    submit(channel, body)


def _mail(letter: Letter, message_id: str, channel: Channel, now: datetime) -> EmailMessage:
    mail = EmailMessage(policy=SMTP)
    try:
        mail["From"] = channel.sender
        mail["To"] = ", ".join(channel.to)
    except (ValueError, IndexError, AttributeError):
        raise SendError("`from` or `to` is not a mail address", permanent=True) from None
    # Python decodes "=?...?=" in a header that it is given, which could smuggle in a line break.
    mail["Subject"] = letter.subject.replace("=?", "= ?")
    mail["Date"] = format_datetime(now)
    # A repeat has the same id, and most mail services then show it once.
    mail["Message-ID"] = f"<{message_id}@{_domain(channel.sender)}>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(_render("letter.txt", letter), cte="quoted-printable")
    mail.add_alternative(_render("letter.html", letter), subtype="html", cte="quoted-printable")
    return mail


def _domain(sender: str) -> str:
    domain = parseaddr(sender)[1].partition("@")[2]
    return domain if domain and domain.isascii() else "runfare.invalid"


def _render(template: str, letter: Letter) -> str:
    return _templates().get_template(template).render(letter=letter)


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("runfare.templates", "mail"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
