"""`[notify.NAME]` and the digest's schedule."""

import re
from datetime import time
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from runfare.config import values
from runfare.config.section import Keys, at, canonical, read_section, table
from runfare.config.settings import Channel
from runfare.util.errors import InputError
from runfare.util.text import did_you_mean

_KINDS = ("slack", "email", "webhook")
_USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MAILBOX = re.compile(r"[^\s@<>,;]+@[^\s@<>,;]+")


def _mailbox(value: object) -> str:
    address = values.text(value)
    bare = re.sub(r"^[^<>]*<(.*)>$", r"\1", address)
    if not address.isprintable() or not _MAILBOX.fullmatch(bare):
        raise InputError(f"{address!r} is not a mail address")
    return address


def _host(value: object) -> str:
    if not re.fullmatch(r"[\w.-]+|\[?[0-9a-fA-F:]+\]?", host := values.text(value)):
        raise InputError("expected a host name alone, with no scheme or port")
    return host.strip("[]")


def port(value: object) -> int:
    if (number := values.whole(value)) > 65_535:
        raise InputError(f"{number} is not a port")
    return number


HOOK_KEYS: Keys = {"kind": values.text, "url": values.web_address, "ca_file": values.text}
EMAIL_KEYS: Keys = {
    "kind": values.text,
    "host": _host,
    "port": port,
    "security": values.one_of("starttls", "tls", "none"),
    "username": values.text,
    "password": values.verbatim,
    "from": _mailbox,
    "to": values.list_of(_mailbox),
    "ca_file": values.text,
}


def read_channel(name: str, raw: object, folder: Path) -> Channel:
    where = f"notify.{name}"
    with at(where):
        written_kind = next((value for key, value in table(raw).items() if values.letters(key) == "kind"), name)
    with at(f"{where}.kind"):
        kind: Any = values.one_of(*_KINDS)(written_kind)
    keys = EMAIL_KEYS if kind == "email" else HOOK_KEYS
    written = canonical(where, raw, keys)
    with at(where):
        for key in ("host", "from", "to") if kind == "email" else ("url",):
            if not written.get(key):
                raise InputError(f"a channel of kind {kind} needs {key}")
    unset: list[str] = []
    given = read_section(where, written, keys, unset)
    security = given.get("security", "tls" if given.get("port") == _USUAL_PORTS["tls"] else "starttls")
    return Channel(
        name=name,
        kind=kind,
        url=given.get("url", ""),
        host=given.get("host", ""),
        port=given.get("port", _USUAL_PORTS[security]),
        security=security,
        username=given.get("username"),
        password=given.get("password"),
        sender=given.get("from", ""),
        to=given.get("to", ()),
        ca_file=folder / Path(given["ca_file"]).expanduser() if "ca_file" in given else None,
        problem="; ".join(unset) or None,
    )


def schedule(value: object) -> tuple[tuple[int, ...], time]:
    """The weekdays and the time of "daily 08:00", "weekdays 08:00" or "mon,thu 08:00"."""
    written = values.text(value)
    match = re.fullmatch(r"([a-z,\s]+?)\s+(?:at\s+)?([01]?\d|2[0-3])[:.]([0-5]\d)", written.casefold())
    days = [_weekdays(word) for word in re.findall(r"[a-z]+", match[1])] if match else []
    if not match or not days or not all(days):
        raise InputError(f'{written!r} is not a schedule; write it like "daily 08:00" or "mon 08:00"')
    return tuple(sorted(set().union(*days))), time(int(match[2]), int(match[3]))


def _weekdays(word: str) -> set[int]:
    if word in ("daily", "weekdays"):
        return set(range(7 if word == "daily" else 5))
    return {number for number, day in enumerate(_DAYS) if len(word) >= 3 and f"{day}s".startswith(word)}


def timezone(value: object) -> str:
    name = values.text(value)
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = available_timezones()
    for zone in known:
        if values.letters(zone) == values.letters(name) and name.replace(" ", "").replace("/", "").isalpha():
            return zone
    raise InputError(f"unknown time zone {name!r}{did_you_mean(name, known)}")
