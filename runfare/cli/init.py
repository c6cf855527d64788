"""`runfare init`."""

from pathlib import Path

import click

from runfare.app import CONFIG_NAME, App
from runfare.cli import terminal
from runfare.cli.options import json_option, pass_app
from runfare.config.load import STARTER
from runfare.util.errors import InputError


@click.command("init")
@json_option
@pass_app
def command(app: App, as_json: bool) -> None:
    """Write a commented runfare.toml. Never overwrites one.

    \b
    Examples:
      runfare init
      runfare init --config ~/.config/runfare/runfare.toml
    """
    path = app.config_option or Path(CONFIG_NAME)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(STARTER.read_bytes())
    except FileExistsError:
        raise InputError(f"{path} already exists, and is left as it is") from None
    if as_json:
        terminal.print_json({"path": str(path.absolute())})
    else:
        terminal.say(f"Wrote {path}. Describe your jobs in it, then run `runfare refresh`.")
