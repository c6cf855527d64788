"""The sentences that the terminal, the page and the mail share."""

from collections.abc import Iterator

from runfare.catalog.figures import duration, percent, usd
from runfare.recommender.insight import Margin, Owning, Saving, Standing, WaitSwitch
from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload
from runfare.report.answer import Advice

_BASIS = {"measured": "From your measurement", "calibrated": "Scaled from your measurement", "modelled": "Modelled"}
_WORTH_MENTIONING = 0.01  # of the total


def headline(advice: Advice) -> str:
    winner = advice.ranking.winner
    if winner is None:
        return "No plan is feasible."
    if advice.workload.kind == "inference":
        return f"Rent {winner.name}: {usd(winner.usd_per_million_tokens or 0)} per million tokens."
    return f"Rent {winner.name}: {usd(winner.invoice_usd)}, done in {duration(winner.hours)}."


def confidence(plan: Plan) -> str:
    if plan.kind == "inference":
        per_million = (plan.usd_per_million_tokens or 0) / plan.total_usd
        likely = (
            f"{usd(plan.total_low_usd * per_million)} to {usd(plan.total_high_usd * per_million)} per million tokens"
        )
    else:
        total = f"{usd(plan.total_low_usd)} to {usd(plan.total_high_usd)}{' with waiting' if plan.wait_usd else ''}"
        likely = f"{duration(plan.hours_low)} to {duration(plan.hours_high)}, and {total}"
    sentences = [f"{_BASIS[plan.basis]}: likely {likely}."]
    if plan.close_call:
        sentences.append("A close call: another GPU is within the estimate's error.")
    if plan.available is None:
        sentences.append("Stock is unknown.")
    return " ".join(sentences)


def launch_line(plan: Plan) -> str:
    parts = [f"{plan.nodes} instances of {plan.gpu_count // plan.nodes}"] if plan.nodes > 1 else []
    parts.append(plan.precision.upper())
    if plan.launch and plan.kind == "inference":
        parts += [f"tensor parallel {plan.launch.tensor_parallel}"] if plan.launch.tensor_parallel > 1 else []
        parts.append(f"{plan.launch.micro_batch} requests at once")
    elif launch := plan.launch:
        parts += [launch.sharding.upper()] if launch.sharding != "none" else []
        parts += [f"tensor parallel {launch.tensor_parallel}"] if launch.tensor_parallel > 1 else []
        parts.append(f"micro-batch {launch.micro_batch}")
        parts += [f"accumulate {launch.gradient_accumulation}"] if launch.gradient_accumulation > 1 else []
        parts.append(f"checkpointing {'on' if launch.checkpointing else 'off'}")
    parts += [f"{plan.memory_gb:.0f} GB a GPU"] if plan.memory_gb else []
    parts += [f"{plan.tokens_per_s:,.0f} tokens/s"] if plan.tokens_per_s else []
    return ", ".join(parts)


def explanations(advice: Advice) -> list[str]:
    winner, insight, workload = advice.ranking.winner, advice.insight, advice.workload
    if winner is None:
        return []
    found = [why_it_wins(winner, insight.margin), break_even(insight.margin)] if insight.margin else []
    found += _waiting(workload, insight.wait_switches)
    found += [
        _saving(winner, each) for each in insight.savings if each.saving_usd > _WORTH_MENTIONING * winner.total_usd
    ]
    found += [_standing(winner, insight.standing)] if insight.standing else []
    found += _owning(workload, insight.owning)
    return [*found, _unit_costs(workload, winner)]


def why_it_wins(winner: Plan, margin: Margin) -> str:
    other, saving = margin.runner_up, usd(margin.saving_usd)
    with_waiting = " with waiting counted" if winner.wait_usd else ""
    if margin.price_ratio >= 1:
        against = f"it costs {margin.price_ratio:.2f}× as much an hour and is {margin.speed_ratio:.2f}× as fast"
    else:
        only = "only " if margin.price_ratio < margin.speed_ratio < 0.99 else ""
        price, speed = 1 / margin.price_ratio, 1 / margin.speed_ratio
        against = f"that costs {price:.2f}× as much an hour and is {only}{speed:.2f}× as fast"
    return f"It saves {saving}{with_waiting} over {other.name}: {against}."


def break_even(margin: Margin) -> str:
    other, below = margin.runner_up, margin.runner_up_wins_below_usd_per_gpu_hour
    if below is None:
        return f"{other.gpu} on {other.provider} is too slow to win at any price."
    now = usd(other.usd_per_gpu_hour)
    return f"{other.gpu} on {other.provider} would take over below {usd(below)} a GPU-hour; it is {now} now."


def _waiting(workload: Workload, switches: list[WaitSwitch]) -> Iterator[str]:
    if workload.kind == "inference" or len(switches) < 2:
        return
    here = max(index for index, each in enumerate(switches) if each.from_usd_per_day <= workload.wait_usd_per_day)
    if here + 1 < len(switches):
        faster = switches[here + 1]
        yield f"If a day's wait costs over {usd(faster.from_usd_per_day)}, {faster.plan.with_figures} wins."
    if here > 0:
        slower = switches[here - 1].plan
        yield f"If a day's wait costs under {usd(switches[here].from_usd_per_day)}, {slower.with_figures} wins."


def _saving(winner: Plan, saving: Saving) -> str:
    amount = f"{usd(saving.saving_usd)} ({percent(saving.saving_usd / winner.total_usd)})"
    if saving.option != "fp8":
        return f"Allowing {saving.option} would save {amount}, with {saving.plan.name}."
    caveat = ", which is worth its price only with FP8 on" if saving.plan.gpu != winner.gpu else ""
    return f"FP8 would save {amount}, with {saving.plan.name}{caveat}."


def _standing(winner: Plan, standing: Standing) -> str:
    days = f"{standing.days} earlier day{'s' if standing.days > 1 else ''} with prices in the last 30"
    low, high, today = usd(standing.low_usd), usd(standing.high_usd), usd(winner.total_usd)
    if low == high:
        return f"The run costs {today} today, against {low} on the {days}."
    spread = f"each day's best ranged from {low} to {high}, median {usd(standing.median_usd)}"
    if standing.cheaper_days == 0:
        return f"Today's {today} is as low as on any of the {days}: {spread}."
    return f"The run cost less than today's {today} on {standing.cheaper_days} of the {days}: {spread}."


def _owning(workload: Workload, owning: Owning | None) -> Iterator[str]:
    if workload.own is None:
        return
    machine = f"{workload.own.gpu_count} × {workload.own.gpu}"
    if owning is None:
        yield f"Owning {machine} is no option: the job does not fit there, or its speed there is not known."
        return
    payback = (
        "never pays back" if owning.payback_months is None else f"pays back in {owning.payback_months:,.1f} months"
    )
    yield (
        f"Owning {machine} costs {usd(owning.usd_per_run)} a run ({usd(owning.power_usd_per_run)} of it power) and "
        f"takes {duration(owning.run_hours)}; at {owning.runs_per_month:,.3g} runs a month it {payback}."
    )


def _unit_costs(workload: Workload, plan: Plan) -> str:
    costs = [f"{usd(plan.usd_per_gpu_hour)} a GPU-hour"]
    if plan.usd_per_billion_tokens and workload.kind == "training":
        costs.append(f"{usd(plan.usd_per_billion_tokens)} per billion tokens")
    costs += [f"{usd(plan.usd_per_tflop_hour * 1000)} per 1,000 TFLOP-hours"] if plan.usd_per_tflop_hour else []
    costs += [f"{usd(plan.usd_per_month)} a month"] if plan.usd_per_month else []
    return f"That is {', '.join(costs)}."
