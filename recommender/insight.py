"""The answers around the winner, as values."""

from datetime import timedelta

from msgspec import Struct

from runfare.recommender.plan import Plan

STANDING_WINDOW = timedelta(days=30)


class Margin(Struct, frozen=True, kw_only=True):
    """The winner against the best plan on another GPU, or else at another provider."""

    runner_up: Plan
    price_ratio: float  # the winner's price an hour over the runner-up's, for all their GPUs
    speed_ratio: float  # the winner's speed over the runner-up's
    saving_usd: float
    runner_up_wins_below_usd_per_gpu_hour: float | None  # None if it would lose even when free
    winner_loses_above_usd_per_gpu_hour: float


class WaitSwitch(Struct, frozen=True, kw_only=True):
    """From this cost of waiting up to the next switch, this plan wins."""

    from_usd_per_day: float
    plan: Plan


class Saving(Struct, frozen=True, kw_only=True):
    """What allowing FP8, spot or reserved would give."""

    option: str
    plan: Plan
    saving_usd: float  # against the winner; negative when it is dearer


class Owning(Struct, frozen=True, kw_only=True):
    gpu: str
    gpu_count: int
    run_hours: float
    misses_deadline: bool
    kwh_per_run: float
    power_usd_per_run: float
    first_run_usd: float  # the purchase and one run's power
    usd_per_run: float  # power, and the run's share of the value lost over the machine's life
    rent_usd_per_run: float
    runs_per_month: float
    payback_months: float | None  # None when power alone costs more than renting


class Standing(Struct, frozen=True, kw_only=True):
    """Today's run cost against the days of the last 30 for which there are prices."""

    days: int
    low_usd: float
    median_usd: float
    high_usd: float
    cheaper_days: int


class Insight(Struct, frozen=True, kw_only=True):
    margin: Margin | None = None
    frontier: list[Plan] = []  # no other plan is both cheaper and sooner; fastest first
    wait_switches: list[WaitSwitch] = []  # the first starts at zero
    savings: list[Saving] = []
    fallback: Plan | None = None  # the next best, should the winner sell out
    owning: Owning | None = None
    standing: Standing | None = None
    assumptions: list[str] = []
