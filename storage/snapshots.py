"""Snapshots: the published copies of the store that readers open, and the link to the newest."""

import os
import re
import shutil
import time
from pathlib import Path

LINK_NAME = "prices.duckdb"
KEPT = 3
_NAME = re.compile(r"prices_(?P<number>\d+)_(?P<seconds>\d+)\.duckdb")


def publish_copy(closed_file: Path, data_dir: Path) -> None:
    """Atomic: if this is interrupted, readers see either the old snapshot or the whole new one."""
    folder, link = data_dir / "snapshots", data_dir / LINK_NAME
    folder.mkdir(exist_ok=True)
    numbered = {int(name["number"]): file for file in folder.iterdir() if (name := _NAME.fullmatch(file.name))}
    older = [numbered[number] for number in sorted(numbered)]
    _remove_all_but({*older[1 - KEPT :], link.resolve()}, folder)  # first, to make room on a full disk

    seconds = int(time.time())
    snapshot = folder / f"prices_{max(numbered, default=0) + 1:06}_{seconds}.duckdb"
    copy_durably(closed_file, snapshot, seconds)
    new_link = folder / "link.partial"
    new_link.symlink_to(snapshot.relative_to(data_dir))
    _wal_of(link).unlink(missing_ok=True)  # a client's changes to an old snapshot must not replay on this one
    new_link.replace(link)
    sync(data_dir)


def is_unmodified(snapshot: Path) -> bool:
    """A snapshot's name holds its modification time, which changes if a client writes to it."""
    name = _NAME.fullmatch(snapshot.name)
    return name is not None and snapshot.stat().st_mtime_ns == int(name["seconds"]) * 10**9


def has_wal(snapshot: Path) -> bool:
    return _wal_of(snapshot).exists()


def copy_durably(source: Path, target: Path, modified: int | None = None) -> None:
    partial = target.with_suffix(".partial")
    try:
        shutil.copyfile(source, partial)
        if modified is not None:
            os.utime(partial, (modified, modified))
        replace_durably(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def replace_durably(written: Path, target: Path) -> None:
    sync(written)
    written.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _wal_of(file: Path) -> Path:
    return file.with_name(file.name + ".wal")


def _remove_all_but(kept: set[Path], folder: Path) -> None:
    names = {file.name for file in kept} | {_wal_of(file).name for file in kept}
    for file in folder.iterdir():
        ours = _NAME.match(file.name) or file.suffix == ".partial"
        if ours and file.name not in names and not file.is_dir():
            file.unlink()
