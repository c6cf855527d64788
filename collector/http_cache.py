"""Replies kept for conditional requests, so that an unchanged price list is not downloaded again."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from runfare.collector.documents import MIB
from runfare.collector.folder import try_writing
from runfare.collector.http_retry import http_date

MAX_BYTES = 16 * MIB
MAX_ENTRIES = 128


class Cached(NamedTuple):
    conditions: dict[str, str]  # request headers
    body: bytes


class ReplyCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._used: set[Path] = set()

    def find(self, request: str) -> Cached | None:
        path = self._path(request)
        try:
            conditions, _, body = zlib.decompress(path.read_bytes()).partition(b"\n")
            path.touch()
            return Cached(json.loads(conditions), body)
        except (OSError, ValueError, zlib.error):
            return None

    def keep(self, request: str, headers: Mapping[str, str], body: bytes) -> None:
        path, conditions = self._path(request), _conditions(headers)
        with suppress(OSError):
            if not conditions:
                path.unlink()
            elif try_writing(path, zlib.compress(json.dumps(conditions).encode() + b"\n" + body, level=1)):
                self._trim()

    def forget_used(self) -> None:
        """Otherwise a server would go on confirming a body that reached us damaged."""
        for path in self._used:
            with suppress(OSError):
                path.unlink()

    def _path(self, request: str) -> Path:
        path = self._folder / sha256(request.encode()).hexdigest()
        self._used.add(path)
        return path

    def _trim(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        total = 0
        for rank, (stat, path) in enumerate(sorted(files, key=lambda file: file[0].st_mtime, reverse=True)):
            total += stat.st_size
            if total > MAX_BYTES or rank >= MAX_ENTRIES:
                path.unlink()


def _conditions(headers: Mapping[str, str]) -> dict[str, str]:
    if "no-store" in headers.get("cache-control", ""):
        return {}
    if (etag := headers.get("etag")) and etag.isascii():
        return {"If-None-Match": etag}
    modified, sent = http_date(headers.get("last-modified")), http_date(headers.get("date"))
    # A date cannot tell apart two versions from the same second.
    if modified and sent and (sent - modified).total_seconds() >= 2:
        return {"If-Modified-Since": headers["last-modified"]}
    return {}
