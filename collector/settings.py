"""How one source is to be collected."""

from datetime import timedelta
from pathlib import Path

from msgspec import Struct

OptionValue = bool | float | str | tuple[str, ...]


class SourceSettings(Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # a built-in source's name, or "file"
    every: timedelta = timedelta(minutes=10)
    max_age: timedelta = timedelta(hours=6)
    timeout: timedelta = timedelta(seconds=60)
    api_key: str | None = None
    base_url: str | None = None
    discount: float = 0.0  # applied when ranking; history keeps list prices
    path: Path | None = None
    options: dict[str, OptionValue] = {}  # the registry's defaults, overlaid with the user's
    problem: str | None = None  # an unset variable, which fails this source alone

    def __repr__(self) -> str:
        return f"SourceSettings({self.name!r})"  # the default would print the key
