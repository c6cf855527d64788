"""Mail, with a text and an HTML part."""

from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, quote
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from runfare.config.settings import Channel, Settings
from runfare.notify.message import Message, versions
from runfare.notify.payload import Batch
from runfare.notify.smtp import bare_address, submit

SECONDS_BETWEEN_MESSAGES = 0.0

_LARGEST_MAIL = 78_000  # as sent, both parts included; Gmail clips near 102 KB
_MOST_IN_FULL = 40


def compose(parcel: Batch, channel: Channel, settings: Settings, now: datetime) -> bytes | None:
    for letter in versions(parcel, settings, now):
        if letter.brief or len(letter.items) <= _MOST_IN_FULL:
            body = _mail(letter, parcel.id, channel, now).as_bytes()
            if len(body) <= _LARGEST_MAIL:
                return body
    return None


def send(channel: Channel, parcel: Batch, body: bytes) -> None:
    submit(channel, body)


def _mail(letter: Message, message_id: str, channel: Channel, now: datetime) -> EmailMessage:
    mail = EmailMessage(policy=SMTP)
    mail["From"] = _header(channel.sender)
    mail["To"] = ", ".join(map(_header, channel.to))
    # Python decodes "=?...?=" in a header that it is given, which could smuggle in a line break.
    mail["Subject"] = letter.subject.replace("=?", "= ?")
    mail["Date"] = format_datetime(now)
    # A repeat has the same id, and most mail services then show it once.
    mail["Message-ID"] = f"<{message_id}@{bare_address(channel.sender).rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(_render("letter.txt", letter), cte="quoted-printable")
    mail.add_alternative(_render("letter.html", letter), subtype="html", cte="quoted-printable")
    return mail


def _header(mailbox: str) -> str:
    name = mailbox.rpartition("<")[0].strip().strip('"').replace("=?", "= ?")
    return f'"{quote(name)}" <{bare_address(mailbox)}>' if name else bare_address(mailbox)


def _render(template: str, letter: Message) -> str:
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
