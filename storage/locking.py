"""One writer at a time in a folder. The system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runfare.util.errors import RunfareError

WAIT_SECONDS = 300.0


@contextmanager
def locked(lock_file: Path, wait_seconds: float = WAIT_SECONDS) -> Iterator[None]:
    from filelock import FileLock, Timeout  # readers never need it

    lock = FileLock(lock_file, timeout=wait_seconds)
    try:
        lock.acquire()
    except Timeout:
        raise RunfareError(
            f"another runfare process is still writing to {lock_file.parent} after {wait_seconds:g} seconds; "
            "try again when it has finished"
        ) from None
    try:
        yield
    finally:
        lock.release()
