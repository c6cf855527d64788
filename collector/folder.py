"""What a source keeps between collections, beside the store. None of it is needed, so a full disk fails nothing."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4


class SourceFolder:
    def __init__(self, data_dir: Path, source: str) -> None:
        self._data_dir = data_dir
        self._path = data_dir / "sources" / quote(source, safe="").replace(".", "%2E")
        self.cache = self._path / "cache"

    def keep_failed_reply(self, route: str, body: bytes) -> Path | None:
        """Where it was kept, relative to the data folder."""
        path = self._path / f"failed-{quote(route, safe='')}.txt"
        return path.relative_to(self._data_dir) if try_writing(path, body) else None

    def note_served(self, part: str, at: datetime) -> None:
        try_writing(self._path / f"served-{part}.txt", at.isoformat().encode())

    def last_served(self, part: str) -> datetime | None:
        try:
            at = datetime.fromisoformat((self._path / f"served-{part}.txt").read_text(encoding="ascii"))
        except (OSError, ValueError):
            return None
        return at if at.tzinfo else None


def try_writing(path: Path, content: bytes) -> bool:
    """Whole or not at all, since two runs may share a data folder."""
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True
