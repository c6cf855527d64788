"""Handing a mail to a server: TLS, login, and its refusals in words."""

import re
import smtplib
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress

from runfare.config.settings import Channel
from runfare.notify.failure import PartlySent, SendError
from runfare.notify.network import connection_problem
from runfare.notify.smtp_client import Client
from runfare.util.text import printable, redact

Refusals = Mapping[str, tuple[int, bytes]]


def submit(channel: Channel, body: bytes) -> None:
    client = Client(channel)
    try:
        with client.deadline():
            _open(client, channel)
            refusals = client.sendmail(bare_address(channel.sender), [bare_address(to) for to in channel.to], body)
            with suppress(OSError):  # the mail is accepted, however the server says goodbye
                client.quit()
    except OSError as error:  # smtplib's errors are OSErrors too
        raise _explained(error, channel) from None
    except UnicodeError:
        raise SendError(
            "the host name, or the part of an address before the @, cannot be written in ASCII", permanent=True
        ) from None
    if refusals:
        retry_to = [to for to in channel.to if 400 <= refusals.get(bare_address(to), (0,))[0] < 500]
        raise PartlySent(f"sent, but not to {_listed(refusals, channel)}", retry_to)


def _open(client: Client, channel: Channel) -> None:
    code, greeting = client.connect(channel.host, channel.port)
    if code != 220:
        raise smtplib.SMTPConnectError(code, greeting)
    client.ehlo_or_helo_if_needed()
    if channel.security == "starttls":
        if not client.has_extn("starttls"):
            raise SendError("the mail server does not offer STARTTLS, so nothing was sent; check port and security")
        client.starttls(context=client.tls)
        client.ehlo()
    if channel.username:
        _log_in(client, channel)


def _log_in(client: Client, channel: Channel) -> None:
    """One mechanism, once: smtplib would try a wrong password with each, and cannot send one that is not ASCII."""
    username, password = channel.username or "", channel.password or ""
    offered = client.esmtp_features.get("auth", "").upper().split()
    if "PLAIN" in offered:
        code, reply = client.docmd("AUTH PLAIN", _base64(f"\0{username}\0{password}"))
    elif "LOGIN" in offered:
        code, reply = client.docmd("AUTH LOGIN")
        for answer in (username, password):
            if code == 334:
                code, reply = client.docmd(_base64(answer))
    elif "CRAM-MD5" in offered:
        code, reply = client.login(username, password)
    else:
        raise SendError("the mail server offers no password login here; check security, or remove username")
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, reply)


def _explained(error: OSError, channel: Channel) -> SendError:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        permanent = all(code >= 500 for code, _ in error.recipients.values())
        return SendError(f"the mail server refused {_listed(error.recipients, channel)}", permanent=permanent)
    if isinstance(error, smtplib.SMTPServerDisconnected):
        return SendError("the mail server closed the connection; check port and security")
    if not isinstance(error, smtplib.SMTPResponseException):
        return SendError(connection_problem(error))
    code = error.smtp_code
    if code < 0:
        return SendError("the server does not speak SMTP; check host, port and security")
    if isinstance(error, smtplib.SMTPAuthenticationError):  # not quoted: it may repeat the password in any form
        return SendError(f"the login failed (SMTP {code}); check username and password", permanent=code >= 500)
    what = "the sender" if isinstance(error, smtplib.SMTPSenderRefused) else "the mail"
    reply = _quoted(code, error.smtp_error, channel)
    return SendError(f"the mail server refused {what} ({reply})", permanent=code >= 500)


def _listed(refusals: Refusals, channel: Channel) -> str:
    return ", ".join(f"{address} ({_quoted(*reply, channel)})" for address, reply in refusals.items())


def _quoted(code: int, reply: bytes | str, channel: Channel) -> str:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    password = channel.password or ""
    forms = [password, _base64(password), _base64(f"\0{channel.username}\0{password}")]
    words = re.sub(r"\s+", " ", printable(redact(text, forms)))
    return f"SMTP {code} {words[:200]}".strip()


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def bare_address(mailbox: str) -> str:
    """From "Name <user@domain>", with the domain as DNS spells it."""
    user, _, domain = mailbox.rpartition("<")[2].rstrip(">").rpartition("@")
    return f"{user}@{domain.encode('idna').decode()}"
