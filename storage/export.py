"""Exporting price_history as Hive-partitioned Parquet, with a manifest.

The manifest holds a digest of each partition, so a later export replaces only those that differ.
"""

import shutil
from datetime import datetime
from pathlib import Path

import duckdb
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfare.storage.database import Database, first_line, is_disk_full, literal
from runfare.storage.locking import locked
from runfare.storage.snapshots import replace_durably
from runfare.storage.sources import IMPORT_PREFIX, imported_times, source_rows
from runfare.util.errors import InputError, RunfareError

FORMAT = 1
PARTITION_COLUMN = "ended_on"
STILL_OPEN = "9999-12-31"  # a date, so that the column keeps its type and `ended_on >= day` finds open spans
MANIFEST_NAME = "_runfare.json"  # Spark and Hive skip names that begin with an underscore
_ENDED_ON = f"coalesce(make_timestamp(epoch_us(valid_to))::DATE, DATE '{STILL_OPEN}')"


class Partition(Struct, frozen=True):
    spans: int
    digest: str


class ExportedSource(Struct, frozen=True, kw_only=True):
    first_start: datetime
    last_start: datetime
    last_seen: datetime | None = None
    snapshot_times: list[datetime] = []  # of an imported file; empty for a collected source


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    complete: bool  # false while partitions are being replaced
    partitions: dict[str, Partition]
    sources: dict[str, ExportedSource]


class Exported(Struct, frozen=True, kw_only=True):
    spans: int = 0
    partitions: int = 0
    written: int = 0
    removed: int = 0


def partition_file(folder: Path, day: str) -> Path:
    return folder / f"{PARTITION_COLUMN}={day}" / "spans.parquet"


def days_on_disk(folder: Path) -> set[str]:
    return {entry.name.partition("=")[2] for entry in folder.glob(f"{PARTITION_COLUMN}=*")}


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    if not path.exists():
        return None
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if manifest.format > FORMAT:
        raise InputError(f"{folder} was exported by a newer runfare; upgrade runfare")
    return manifest


def write_manifest(folder: Path, manifest: Manifest, staging: Path) -> None:
    draft = staging / MANIFEST_NAME
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    replace_durably(draft, folder / MANIFEST_NAME)


def export_history(db: Database, folder: Path) -> Exported:
    """If interrupted, it leaves only whole files, and the next export finishes the work."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; an export is a folder")
    wanted = _current_manifest(db)
    if not wanted.partitions:
        return Exported()
    staging = folder / "_staging"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / "_runfare.lock"):
            try:
                return _update_folder(db, folder, wanted, staging)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except (OSError, duckdb.IOException) as error:
        cause = "no space left on its disk" if is_disk_full(error) else first_line(error)
        raise RunfareError(f"cannot export to {folder}: {cause}") from error


def _current_manifest(db: Database) -> Manifest:
    partitions = db.rows(
        f"SELECT {_ENDED_ON} AS day, count(*), sum(hash(price_history)) FROM price_history GROUP BY day ORDER BY day"
    )
    starts = db.rows("SELECT source, min(valid_from), max(valid_from) FROM price_history GROUP BY ALL ORDER BY ALL")
    rows = source_rows(db)
    sources = {
        name: ExportedSource(
            first_start=first,
            last_start=last,
            last_seen=rows[name].latest if name in rows else None,
            snapshot_times=imported_times(db, name),
        )
        for name, first, last in starts
    }
    by_day = {day.isoformat(): Partition(spans, f"{digest:x}") for day, spans, digest in partitions}
    return Manifest(complete=True, partitions=by_day, sources=sources)


def _update_folder(db: Database, folder: Path, wanted: Manifest, staging: Path) -> Exported:
    before = read_manifest(folder)
    _refuse_to_lose_history(folder, before, wanted)
    kept = {
        day: partition
        for day, partition in (before.partitions if before else {}).items()
        if wanted.partitions.get(day) == partition and partition_file(folder, day).exists()
    }
    to_write = [day for day in wanted.partitions if day not in kept]
    to_remove = days_on_disk(folder) - wanted.partitions.keys()
    if to_write or to_remove or before != wanted:
        staging.mkdir(exist_ok=True)
        for day in to_write:  # all before any is replaced, so that a full disk leaves the old export whole
            _write_partition(db, day, staging / day)
        write_manifest(folder, replace(wanted, complete=False, partitions=kept), staging)
        for day in to_write:
            partition_file(folder, day).parent.mkdir(exist_ok=True)
            replace_durably(staging / day, partition_file(folder, day))
        for day in to_remove:
            shutil.rmtree(partition_file(folder, day).parent)
        write_manifest(folder, wanted, staging)
    spans = sum(partition.spans for partition in wanted.partitions.values())
    return Exported(spans=spans, partitions=len(wanted.partitions), written=len(to_write), removed=len(to_remove))


def _refuse_to_lose_history(folder: Path, before: Manifest | None, wanted: Manifest) -> None:
    """The folder may be the only copy of another store. Imported files can be imported again, so they may go."""
    hint = f"Export to another folder, or first run `runfare import {folder}`"
    if before is None and days_on_disk(folder):
        raise InputError(f"{folder} has {PARTITION_COLUMN}= folders but no manifest. {hint}")
    exported = before.sources if before else {}
    ours = {name.removeprefix(IMPORT_PREFIX) for name in wanted.sources}
    shares_a_source = any(name.removeprefix(IMPORT_PREFIX) in ours for name in exported)
    for name, theirs in exported.items():
        if theirs.snapshot_times and shares_a_source:
            continue
        here = wanted.sources.get(name)
        if here is None or here.first_start > theirs.first_start or here.last_start < theirs.last_start:
            raise InputError(f"{folder} holds history of {name!r} that this store lacks. {hint}")


def _write_partition(db: Database, day: str, path: Path) -> None:
    start = f"TIMESTAMPTZ '{day} 00:00:00+00'"
    ended = (
        "valid_to IS NULL" if day == STILL_OPEN else f"valid_to >= {start} AND valid_to < {start} + INTERVAL 24 HOURS"
    )
    db.execute(
        f"""
        COPY (FROM price_history WHERE {ended} ORDER BY source, provider, gpu, sku, valid_from)
        TO {literal(str(path.absolute()))} (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)
        """
    )
