"""Reading `runfare.toml` into Settings."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from runfare.collector.source import SourceSettings
from runfare.config import channels, values
from runfare.config.gpus import read_gpus
from runfare.config.section import Keys, at, read_section, table
from runfare.config.settings import Channel, DigestSchedule, Settings
from runfare.config.sources import read_sources
from runfare.config.workloads import WorkloadReader
from runfare.recommender.alerts.alert import AlertRules
from runfare.util.encoding import decode_text
from runfare.util.errors import InputError

STARTER = Path(__file__).with_name("starter.toml")
_EXAMPLES = Path(__file__).with_name("examples.toml")
_SHORTEST_SECRET = 4  # hiding anything shorter would garble ordinary words


def listen_address(value: object) -> tuple[str, int]:
    host, _, port = values.text(value).rpartition(":")
    if not port.isdigit() or re.search("[/@]", host):
        raise InputError('expected a port, or a host and a port, such as "0.0.0.0:8080"')
    return host.strip("[]") or "127.0.0.1", channels.port(port)


TOP_KEYS: Keys = {
    "collect": values.list_of(values.text),
    "heartbeat_url": values.web_address,
    "listen": listen_address,
    **dict.fromkeys(("sources", "usd_rates", "workloads", "alerts", "digest", "notify", "gpus", "aliases"), table),
}
ALERT_KEYS: Keys = {
    "margin": values.share_below_one,
    "cost_change": values.share,
    "damping": values.boolean,
    "quiet_spell": values.duration,
    "patience": values.number,
}
DIGEST_KEYS: Keys = {"schedule": channels.schedule, "timezone": channels.timezone, "url": values.web_address}


def load_settings(path: Path | None) -> Settings:
    """With no path, the built-in example workloads."""
    try:
        return _read_settings(_parse(path or _EXAMPLES), path)
    except InputError as error:
        raise InputError(f"{path or 'the built-in config'}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the config: {error.strerror}") from None
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise InputError(f"not valid TOML: {error}{_hint(text, str(error))}") from None


def _hint(text: str, error: str) -> str:
    """Names the usual causes without quoting the line, which may hold a password."""
    match = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(match[1]) - 1] if match else text.rstrip().rpartition("\n")[2]
    if re.search("[“”‘’„]", line):
        return "; replace the curly quotes with straight ones"
    if "\u00a0" in line:
        return "; replace the non-breaking space with a plain one"
    if "\\" in line:
        return "; put a path with backslashes in single quotes"
    if re.search(r"=\s*\d+,\d", line):
        return "; write a number with a decimal point and no commas"
    return '; text needs quotes, as in tokens = "10B"' if re.search(r"=\s*[^\s\"'\[{]", line) else ""


def _read_settings(raw: dict[str, Any], path: Path | None) -> Settings:
    folder = path.absolute().parent if path else Path.cwd()
    unset: list[str] = []
    top = read_section("", raw, TOP_KEYS, unset)
    if any(problem.startswith("collect:") for problem in unset):
        raise InputError(unset[0])  # falling back to every source would contact some that the user left out
    digest = read_section("digest", top.get("digest", {}), DIGEST_KEYS, unset)
    zone = digest.get("timezone", "UTC")
    gpus = read_gpus(top.get("gpus", {}), top.get("aliases", {}))
    sources = read_sources(top.get("sources", {}), top.get("collect"), folder)
    notify = {name: channels.read_channel(name, section, folder) for name, section in top.get("notify", {}).items()}
    reader = WorkloadReader(gpus=gpus, folder=folder, zone=ZoneInfo(zone), channels=tuple(notify))
    tables = top.get("workloads", {})
    weekdays, time = digest.get("schedule", ((), None))
    return Settings(
        path=path,
        gpus=gpus,
        sources=sources,
        workloads={name: reader.read(name, section, f"workloads.{name}") for name, section in tables.items()},
        workload_tables=tables,
        usd_rates=_usd_rates(top.get("usd_rates", {})),
        alerts=AlertRules(**read_section("alerts", top.get("alerts", {}), ALERT_KEYS)),
        digest_schedule=DigestSchedule(weekdays=weekdays, at=time, timezone=zone) if weekdays else None,
        timezone=zone,
        digest_url=digest.get("url"),
        channels=notify,
        heartbeat_url=top.get("heartbeat_url"),
        listen=top.get("listen"),
        secrets=_secrets(sources.values(), notify.values(), top.get("heartbeat_url")),
        warnings=tuple(f"{problem}, so it is ignored" for problem in unset),
    )


def _usd_rates(raw: dict[str, Any]) -> dict[str, float]:
    for currency in raw:
        with at(f"usd_rates.{currency}"):
            if not re.fullmatch("[A-Za-z]{3}", currency):
                raise InputError("expected a three-letter currency code, such as EUR")
    rates = read_section("usd_rates", raw, dict.fromkeys(raw, values.positive(values.number)))
    return {currency.upper(): rate for currency, rate in rates.items()}


def _secrets(sources: Iterable[SourceSettings], notify: Iterable[Channel], heartbeat: str | None) -> frozenset[str]:
    found: list[str | None] = [*_address_secrets(heartbeat)]
    for source in sources:
        found += [source.api_key, urlsplit(source.base_url or "").password]
    for channel in notify:
        found += [channel.password, *_address_secrets(channel.url)]
    return frozenset(secret for secret in found if secret and len(secret) >= _SHORTEST_SECRET)


def _address_secrets(address: str | None) -> Iterator[str | None]:
    """The whole address, and the parts of it that a server might echo."""
    if address:
        parts = urlsplit(address)
        yield from (address, parts.password)
        tokens = (parts.path, unquote(parts.path), parts.query, parts.path.rpartition("/")[2])
        yield from (token for token in tokens if len(token) >= 12)
