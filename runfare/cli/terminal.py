"""Printing: results to stdout, everything else to stderr, and never a control character or a secret."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click
import msgspec

from runfare.catalog.text import printable, redact

_secrets: set[str] = set()


def hide(secrets: Iterable[str]) -> None:
    _secrets.update(secrets)


def safe(message: str) -> str:
    """A message for stderr or a log."""
    return "\n".join(map(printable, redact(message, _secrets).splitlines()))


def width() -> int:
    return shutil.get_terminal_size((80, 24)).columns


def say(text: str = "", *, bold: bool = False, wrap: bool = False, indent: str = "") -> None:
    """One line or paragraph of a result."""
    line = printable(text)
    if wrap:
        line = textwrap.fill(
            line, min(width(), 100), subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
        )
    click.echo(click.style(line, bold=True) if bold and _styled() else line)


def note(message: str) -> None:
    click.echo(safe(message), err=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


def fail(message: str) -> None:
    note(f"error: {message}")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, right: Iterable[str] = ()) -> None:
    """Columns named in `right` hold numbers. A terminal folds long cells; a pipe gets each row whole."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    numeric = set(right)
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for header in headers:
        table.add_column(Text(printable(header)), justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=width() if sys.stdout.isatty() else 10_000, color_system="auto" if _styled() else None)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _styled() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
