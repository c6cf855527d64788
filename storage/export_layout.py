"""What an export folder holds: a partition of spans for each day on which they ended, and a manifest."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from runfare.catalog.errors import InputError
from runfare.storage.generations import replace_durably

FORMAT = 1
PARTITION_COLUMN = "ended_on"
STILL_OPEN = "9999-12-31"  # a date, so that the column keeps its type and `ended_on >= day` finds open spans
MANIFEST_NAME = "_runfare.json"  # Spark and Hive skip names that begin with an underscore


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
