"""The built-in sources. Reading this imports none of them, so commands that collect nothing start quickly."""

from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from runfare.collector.settings import OptionValue

if TYPE_CHECKING:
    from runfare.collector.source import Source


class BuiltIn(Struct, frozen=True):
    module: str  # in runfare.collector.sources
    every_minutes: int
    options: dict[str, OptionValue] = {}  # extra keys of [sources.NAME], with their defaults

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=self.every_minutes)

    def load(self) -> "Source":
        source: Source = import_module(f"runfare.collector.sources.{self.module}").SOURCE
        return source


BUILT_IN: dict[str, BuiltIn] = {
    "runpod": BuiltIn("runpod", 10),
    "lambda": BuiltIn("lambda_cloud", 10),
    "spheron": BuiltIn("spheron", 15),
}
