"""`runfare refresh`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from runfare.app import App
from runfare.catalog.collection import Collection
from runfare.cli import terminal
from runfare.cli.options import json_option, pass_app
from runfare.cli.ranking_view import print_results, warn_of_rejections
from runfare.report.alerts import alert_title
from runfare.report.json import results_json
from runfare.services.refresh import CycleResult, OnCollected, run_cycle
from runfare.util.errors import RunfareError
from runfare.util.formatting import counted
from runfare.util.interrupt import exit_on_interrupt

_TOP_IN_A_TABLE = 5


@click.command("refresh")
@click.option("--quiet", "-q", is_flag=True, help="Print only problems. For cron.")
@click.option(
    "--top", type=click.IntRange(1), metavar="N", help=f"Plans to show. Default {_TOP_IN_A_TABLE}; all in JSON."
)
@json_option
@pass_app
def command(app: App, quiet: bool, top: int | None, as_json: bool) -> None:
    """Collect prices, rank, alert, and write the digest.

    \b
    Examples:
      runfare refresh
      runfare refresh --quiet --config /etc/runfare/runfare.toml
    """
    exit_on_interrupt()
    with _progress(app, quiet) as on_collected:
        result = run_cycle(app, on_collected=on_collected)
    skipped = [each.source for each in result.collections if each.outcome == "skipped"]
    if skipped and not quiet:
        terminal.note(f"Offline, so skipped: {', '.join(skipped)}")
    if as_json:
        terminal.print_json(_result_json(result, top))
    elif not quiet:
        _print_result(result, top or _TOP_IN_A_TABLE)
    for problem in [*(result.answer.notices if as_json or quiet else ()), *result.problems]:
        terminal.warn(problem)
    _fail_if_nothing_worked(app, result)


@contextmanager
def _progress(app: App, quiet: bool) -> Iterator[OnCollected]:
    """A line for each source as it ends, and in a terminal a line that names those still awaited."""
    sources = app.settings.sources
    waiting = dict.fromkeys(sources)
    live = sys.stderr.isatty() and not quiet

    def on_collected(collection: Collection) -> None:
        waiting.pop(collection.source, None)
        if live:
            terminal.status("")
        _report(collection, quiet)
        if sources[collection.source].kind == "file":
            warn_of_rejections(collection.source, collection.rejected)
        if live:
            terminal.status(f"Waiting for {', '.join(waiting)}" if waiting else "Ranking")

    if live:
        terminal.status(f"Collecting from {len(waiting)} sources")
    try:
        yield on_collected
    finally:
        if live:
            terminal.status("")


def _report(collection: Collection, quiet: bool) -> None:
    if collection.outcome in ("failed", "held"):
        terminal.warn(f"{collection.source} {collection.outcome}: {collection.error}")
    elif collection.outcome == "ok":
        unrecognised = sum(offer.gpu is None for offer in collection.offers)
        counts = {"rejected": len(collection.rejected), "unrecognised": unrecognised}
        extras = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        how = f"{collection.route}, {collection.seconds:.1f} s"
        if not quiet:
            terminal.note(f"{collection.source}: {counted(len(collection.offers), 'offer')}{extras} ({how})")
            for note in collection.notes:
                terminal.note(f"  {note}")
        if collection.error:
            terminal.warn(f"{collection.source}: {collection.error}")


def _print_result(result: CycleResult, top: int) -> None:
    print_results(result.answer, top=top, brief=True)
    for alert in result.alerts:
        terminal.say(f"Alert: {alert_title(alert)}", wrap=True, indent="  ")
    if result.digest_path:
        terminal.say(f"Digest: {result.digest_path}")


def _result_json(result: CycleResult, top: int | None) -> dict[str, Any]:
    return results_json(result.answer, top) | {
        "sources": [_source_json(collection) for collection in result.collections],
        "alerts": result.alerts,
        "problems": [terminal.safe(problem) for problem in result.problems],
        "digest": result.digest_path and str(result.digest_path),
    }


def _source_json(collection: Collection) -> dict[str, Any]:
    return {
        "name": collection.source,
        "ok": None if collection.outcome == "skipped" else collection.outcome == "ok",
        "outcome": collection.outcome,
        "route": collection.route,
        "offers": len(collection.offers),
        "rejected": len(collection.rejected),
        "unrecognised": sorted({offer.label for offer in collection.offers if offer.gpu is None}),
        "error": collection.error,
        "notes": collection.notes,
    }


def _fail_if_nothing_worked(app: App, result: CycleResult) -> None:
    asked = [each for each in result.collections if each.outcome != "skipped"]
    first_run = app.settings.path is None and result.answer.prices == "bundled"
    if asked and not first_run and not any(each.outcome == "ok" for each in asked):
        raise RunfareError("every source failed, so no price was updated")
    if result.digest_path is None:
        raise RunfareError("prices and alerts are stored, but the digest is not")
