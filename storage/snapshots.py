"""The published copies of the store, and the link to the newest."""

import os
import re
import shutil
import time
from pathlib import Path

LINK_NAME = "prices.duckdb"
KEPT = 3
_NAME = re.compile(r"prices_(?P<number>\d+)_(?P<seconds>\d+)\.duckdb")


def publish_copy(closed_file: Path, data_dir: Path) -> None:
    """Readers see the old generation or the whole new one, wherever this stops."""
    folder, link = data_dir / "snapshots", data_dir / LINK_NAME
    folder.mkdir(exist_ok=True)
    numbered = {int(name["number"]): file for file in folder.iterdir() if (name := _NAME.fullmatch(file.name))}
    older = [numbered[number] for number in sorted(numbered)]
    _remove_all_but({*older[1 - KEPT :], link.resolve()}, folder)  # first, to make room on a full disk

    seconds = int(time.time())
    generation = folder / f"prices_{max(numbered, default=0) + 1:06}_{seconds}.duckdb"
    copy_durably(closed_file, generation, seconds)
    new_link = folder / "link.partial"
    new_link.symlink_to(generation.relative_to(data_dir))
    _log_of(link).unlink(missing_ok=True)  # a client's changes to an old generation must not replay on this one
    new_link.replace(link)
    sync(data_dir)


def is_as_published(generation: Path) -> bool:
    """A generation's name holds its modification time, which a client that writes to it moves."""
    name = _NAME.fullmatch(generation.name)
    return name is not None and generation.stat().st_mtime_ns == int(name["seconds"]) * 10**9


def has_log(generation: Path) -> bool:
    return _log_of(generation).exists()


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


def _log_of(file: Path) -> Path:
    return file.with_name(file.name + ".wal")


def _remove_all_but(kept: set[Path], folder: Path) -> None:
    names = {file.name for file in kept} | {_log_of(file).name for file in kept}
    for file in folder.iterdir():
        ours = _NAME.match(file.name) or file.suffix == ".partial"
        if ours and file.name not in names and not file.is_dir():
            file.unlink()
