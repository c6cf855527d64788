"""`runfare import`: price history from a price file or an export."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from runfare.app import App, utc_now
from runfare.catalog.collection import Rejection
from runfare.cli import terminal
from runfare.cli.options import json_option, pass_app
from runfare.util.errors import InputError
from runfare.util.text import printable

if TYPE_CHECKING:
    from runfare.storage.database import Database
    from runfare.storage.imports import Imported

_REASONS_SHOWN = 10


@click.command("import")
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path), required=False)
@click.option("--name", help="The source to keep a price file under.  [default: the file's name]")
@click.option("--remove", metavar="NAME", help="Take an imported price file out of the history again.")
@json_option
@pass_app
def command(app: App, path: Path | None, name: str | None, remove: str | None, as_json: bool) -> None:
    """Load price history: a price file with observed_at, or an export.

    All of it is loaded or none, and loading it again changes nothing. Imported
    prices are history only: they are never current and cause no alert.

    \b
    Examples:
      runfare import last-year.csv
      runfare import march.parquet --name quotes
      runfare import history/
      runfare import --remove last-year
    """
    if remove is not None and path is None and name is None:
        _remove(app, remove, as_json)
        return
    if path is None or remove is not None:
        raise InputError("give either a FILE to import or --remove NAME")
    if path.is_dir() and name is not None:
        raise InputError("--name is for price files: an export keeps the names of its sources")
    imported, skipped, unrecognised = (
        (_import_export(app, path), [], []) if path.is_dir() else _import_file(app, path, name)
    )
    reasons = _by_reason(skipped)
    if as_json:
        by_reason = [{"reason": reason, "rows": len(rows), "first": rows[0]} for reason, rows in reasons.items()]
        terminal.print_json(
            {"sources": imported, "skipped": len(skipped), "skipped_by_reason": by_reason, "unrecognised": unrecognised}
        )
    else:
        for each in imported:
            verb = "imported" if each.changed else "already stored"
            period = f"{each.first:%Y-%m-%d} to {each.last:%Y-%m-%d}"
            terminal.say(f"{each.source}: {period} {verb}; spans in all: {each.spans:,}.", wrap=True)
    _warn_of_skipped(reasons, unrecognised)


def _import_export(app: App, folder: Path) -> list["Imported"]:
    from runfare.storage.imports import export_files, import_export

    export_files(folder)  # a wrong folder must not create a store
    with _writing_store(app) as db:
        return import_export(db, folder, utc_now())


def _import_file(app: App, path: Path, name: str | None) -> tuple[list["Imported"], list[Rejection], list[str]]:
    from runfare.collector.files.prices import read_price_history
    from runfare.collector.registry import BUILT_IN
    from runfare.storage.imports import import_snapshots
    from runfare.storage.sources import import_name

    settings = app.settings
    wanted = printable(Path(path.name.removesuffix(".gz")).stem if name is None else name).strip()
    if not wanted:
        raise InputError("--name must not be empty")
    history = read_price_history(path, source=wanted, gpus=settings.gpus, usd_rates=settings.usd_rates)
    snapshots = history.snapshots
    if not any(offers for _, offers in snapshots):
        why = "".join(f"\n  {line}" for line in _skipped_lines(_by_reason(history.rejected)))
        raise InputError(f"{path}: no row can be imported, so nothing was changed{why}")
    with _writing_store(app) as db:
        source = import_name(db, wanted, reserved={*BUILT_IN, *settings.sources})
        if source != wanted:
            snapshots = [(time, [replace(offer, source=source) for offer in offers]) for time, offers in snapshots]
        imported = import_snapshots(db, source, snapshots, utc_now())
    unrecognised = {offer.label for _, offers in snapshots for offer in offers if offer.gpu is None}
    return [imported], history.rejected, sorted(unrecognised)


def _remove(app: App, source: str, as_json: bool) -> None:
    from runfare.storage.imports import remove_import

    with _writing_store(app) as db:
        remove_import(db, source)
    if as_json:
        terminal.print_json({"removed": source})
    else:
        terminal.say(f"Removed {source} from the history.")


@contextmanager
def _writing_store(app: App) -> Iterator["Database"]:
    from runfare.storage.prices import record_gpus
    from runfare.storage.store import open_store

    gpus = app.settings.gpus.by_id.values()
    with open_store(app.data_dir) as store:
        with store.db.transaction():
            record_gpus(store.db, gpus)
            yield store.db
        store.publish()


def _by_reason(skipped: Sequence[Rejection]) -> dict[str, list[str]]:
    """The rows skipped for each reason, commonest reason first."""
    rows: dict[str, list[str]] = {}
    for each in skipped:
        rows.setdefault(each.reason, []).append(each.row)
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))


def _skipped_lines(reasons: dict[str, list[str]]) -> Iterator[str]:
    counted = list(reasons.items())
    for reason, rows in counted[:_REASONS_SHOWN]:
        where = rows[0] if len(rows) == 1 else f"{len(rows):,} rows (from {rows[0]})"
        yield f"skipped {where}: {reason}"
    if others := sum(len(rows) for _, rows in counted[_REASONS_SHOWN:]):
        yield f"skipped {others:,} more for other reasons"


def _warn_of_skipped(reasons: dict[str, list[str]], unrecognised: list[str]) -> None:
    for line in _skipped_lines(reasons):
        terminal.warn(line)
    if unrecognised:
        more = f" and {len(unrecognised) - 5} more" if len(unrecognised) > 5 else ""
        terminal.warn(f"stored, but not recognised as GPUs: {', '.join(unrecognised[:5])}{more}")
