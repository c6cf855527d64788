"""Options that narrow a list of prices. Each may be repeated, or take several values with commas between."""

from collections.abc import Callable

import click

from runfare.catalog.errors import InputError
from runfare.catalog.offer import TIERS
from runfare.catalog.text import did_you_mean
from runfare.cli.options import Callback

Splitter = Callable[[click.Context, click.Parameter, tuple[str, ...]], tuple[str, ...]]

_COUNT = click.IntRange(1)


def split_commas(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.strip() for each in given for part in each.split(",") if part.strip())


def _tiers(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    tiers = tuple(map(str.lower, split_commas(ctx, option, given)))
    for tier in tiers:
        if tier not in TIERS:
            raise InputError(f"--tier: {tier!r} is not one of {', '.join(TIERS)}{did_you_mean(tier, TIERS)}")
    return tiers


def split_counts(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(_COUNT(each, option, ctx) for each in split_commas(ctx, option, given))


def list_option(
    name: str, metavar: str, text: str, callback: Splitter = split_commas
) -> Callable[[Callback], Callback]:
    """The plural is the spelling of a workload's key, so both work."""
    return click.option(
        f"--{name}", f"--{name}s", f"{name}s", metavar=metavar, multiple=True, callback=callback, help=text
    )


provider_option = list_option("provider", "NAME", "Only these providers.")
tier_option = list_option("tier", "TIER", f"Only these of {', '.join(TIERS)}.", _tiers)
