"""Options that narrow a list of prices. Each may be repeated, or take several values with commas between."""

import click

from runfare.catalog.errors import InputError
from runfare.catalog.offer import TIERS
from runfare.catalog.text import did_you_mean


def split_commas(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.strip() for each in given for part in each.split(",") if part.strip())


def _tiers(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    tiers = tuple(map(str.lower, split_commas(ctx, option, given)))
    for tier in tiers:
        if tier not in TIERS:
            raise InputError(f"--tier: {tier!r} is not one of {', '.join(TIERS)}{did_you_mean(tier, TIERS)}")
    return tiers


provider_option = click.option(
    "--provider", "providers", metavar="NAME", multiple=True, callback=split_commas, help="Only these providers."
)
tier_option = click.option(
    "--tier", "tiers", metavar="TIER", multiple=True, callback=_tiers, help=f"Only these of {', '.join(TIERS)}."
)
