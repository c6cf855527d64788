"""`runfare mcp`."""

from importlib.util import find_spec

import click

from runfare.app import App
from runfare.cli.options import pass_app
from runfare.util.errors import RunfareError


@click.command("mcp")
@pass_app
def command(app: App) -> None:
    """Serve recommend, estimate, prices and SQL to agents.

    It speaks the Model Context Protocol on stdin and stdout, and is read-only. Give your agent this command.

    \b
    Examples:
      runfare mcp --config runfare.toml
    """
    if find_spec("mcp") is None:
        raise RunfareError("runfare mcp needs the extra runfare[mcp]; install the package mcp beside runfare")
    from runfare.mcp_server import build_server

    build_server(app).run("stdio")
