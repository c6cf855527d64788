"""Options that every command takes, before or after its name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runfare.app import App
from runfare.cli import terminal

if TYPE_CHECKING:
    from runfare.config.settings import Settings

Callback = TypeVar("Callback", bound=Callable[..., Any])


@dataclass
class Invocation:
    config: str | None = None
    data_dir: str | None = None
    offline: bool = False
    debug: bool = False


class _TerminalApp(App):
    """Keeps the config's secrets out of the terminal from the moment that it is read."""

    def load_settings(self) -> "Settings":
        settings = super().load_settings()
        terminal.hide(settings.secrets)
        for warning in settings.warnings:
            terminal.warn(warning)
        return settings


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    if value and option.name:
        setattr(ctx.ensure_object(Invocation), option.name, value)


def global_options(function: Callback) -> Callback:
    options: dict[str, dict[str, Any]] = {
        "--debug": {"is_flag": True, "help": "Show a traceback on failure."},
        "--offline": {"is_flag": True, "help": "Contact nothing but loopback. [RUNFARE_OFFLINE=1]"},
        "--data-dir": {"type": click.Path(), "help": "Where prices and the digest are kept. [RUNFARE_DATA_DIR]"},
        "--config": {"type": click.Path(), "help": "The config file. [RUNFARE_CONFIG]"},
    }
    for flag, details in options.items():
        function = click.option(flag, expose_value=False, callback=_remember, **details)(function)
    return function


def pass_app(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the global options, and the App that they describe as its first argument."""

    @wraps(function)
    def with_app(**arguments: object) -> None:
        given = click.get_current_context().ensure_object(Invocation)
        function(_TerminalApp.locate(given.config, given.data_dir, given.offline), **arguments)

    return global_options(with_app)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
