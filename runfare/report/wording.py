"""Sentences about a ranking, shared by the terminal, the page and mail."""

from collections.abc import Iterator

from runfare.recommender.insight import STANDING_WINDOW, Margin, Owning, Saving, Standing, WaitSwitch
from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload
from runfare.report.result import WorkloadResult
from runfare.util.formatting import counted, duration, percent, usd

_BASIS = {"measured": "From your measurement", "calibrated": "Scaled from your measurement", "modelled": "Modelled"}
_WORTH_MENTIONING = 0.01  # of the total


def headline(result: WorkloadResult) -> str:
    winner = result.ranking.winner
    if winner is None:
        return "No plan is feasible."
    if result.workload.kind_spec.priced_per_token:
        return f"Rent {winner.name}: {usd(winner.usd_per_million_tokens or 0)} per million tokens."
    return f"Rent {winner.name}: {usd(winner.invoice_usd)}, done in {duration(winner.hours)}."


def confidence(plan: Plan) -> str:
    if plan.kind_spec.priced_per_token:
        per_million = (plan.usd_per_million_tokens or 0) / plan.total_usd
        likely = (
            f"{usd(plan.total_low_usd * per_million)} to {usd(plan.total_high_usd * per_million)} per million tokens"
        )
    else:
        total = f"{usd(plan.total_low_usd)} to {usd(plan.total_high_usd)}{' with waiting' if plan.wait_usd else ''}"
        likely = f"{duration(plan.hours_low)} to {duration(plan.hours_high)}, and {total}"
    sentences = [f"{_BASIS[plan.basis]}: likely {likely}."]
    if plan.may_miss_deadline:
        sentences.append("It may miss the deadline.")
    if plan.close_call:
        sentences.append("A close call: another GPU is within the estimate's error.")
    if plan.available is None:
        sentences.append("Stock is unknown.")
    return " ".join(sentences)


def launch_line(plan: Plan) -> str:
    parts = [f"{plan.nodes} instances of {plan.gpu_count // plan.nodes}"] if plan.nodes > 1 else []
    parts.append(plan.precision.upper())
    if plan.launch and not plan.kind_spec.trains:
        split, requests = plan.launch.tensor_parallel, f"{plan.launch.micro_batch} requests at once"
        parts += [f"tensor parallel {split}"] if split > 1 else []
        parts.append(f"{plan.gpu_count // split} replicas with {requests} each" if plan.gpu_count > split else requests)
    elif launch := plan.launch:
        parts += [launch.sharding.upper()] if launch.sharding != "none" else []
        parts += [f"tensor parallel {launch.tensor_parallel}"] if launch.tensor_parallel > 1 else []
        parts.append(f"micro-batch {launch.micro_batch}")
        parts += [f"accumulate {launch.gradient_accumulation}"] if launch.gradient_accumulation > 1 else []
        parts.append(f"checkpointing {'on' if launch.checkpointing else 'off'}")
    parts += [f"{plan.memory_gb:.0f} GB a GPU"] if plan.memory_gb else []
    parts += [f"{plan.tokens_per_s:,.0f} tokens/s"] if plan.tokens_per_s else []
    return ", ".join(parts)


def explanations(result: WorkloadResult) -> list[str]:
    winner, insight, workload = result.ranking.winner, result.insight, result.workload
    if winner is None:
        return []
    found = [_unit_costs(winner)]
    if margin := insight.margin:
        found += [why_it_wins(winner, margin), *([] if _is_tie(winner, margin) else [break_even(margin)])]
    found += _waiting(workload, insight.wait_switches)
    found += [
        _saving(winner, each) for each in insight.savings if each.saving_usd > _WORTH_MENTIONING * winner.total_usd
    ]
    found += [_standing(winner, insight.standing)] if insight.standing else []
    return [*found, *_owning(workload, insight.owning)]


def _is_tie(winner: Plan, margin: Margin) -> bool:
    return margin.saving_usd < 1e-4 * winner.total_usd


def _amount(winner: Plan, total_usd: float) -> str:
    """An amount for the whole run, in the workload's display unit."""
    if not winner.kind_spec.priced_per_token:
        return usd(total_usd)
    return f"{usd(total_usd / winner.total_usd * (winner.usd_per_million_tokens or 0))} per million tokens"


def why_it_wins(winner: Plan, margin: Margin) -> str:
    other, saving = margin.runner_up, _amount(winner, margin.saving_usd)
    with_waiting = " with waiting counted" if winner.wait_usd else ""
    if _is_tie(winner, margin):
        return f"It ties with {other.name}{with_waiting}."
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
    price = usd(other.usd_per_gpu_hour)
    return f"{other.gpu} on {other.provider} would take over below {usd(below)} a GPU-hour; its price is {price}."


def _waiting(workload: Workload, switches: list[WaitSwitch]) -> Iterator[str]:
    if workload.kind_spec.continuous or len(switches) < 2:
        return
    here = max(index for index, each in enumerate(switches) if each.from_usd_per_day <= workload.wait_usd_per_day)
    if here + 1 < len(switches):
        faster = switches[here + 1]
        yield f"If a day's wait costs over {usd(faster.from_usd_per_day)}, {faster.plan.with_figures} wins."
    if here > 0:
        slower = switches[here - 1].plan
        yield f"If a day's wait costs under {usd(switches[here].from_usd_per_day)}, {slower.with_figures} wins."


def _saving(winner: Plan, saving: Saving) -> str:
    amount = f"{_amount(winner, saving.saving_usd)} ({percent(saving.saving_usd / winner.total_usd)})"
    committed = f", committing {usd(saving.plan.commitment_usd)}" if saving.plan.commitment_usd else ""
    if saving.option != "fp8":
        return f"Allowing {saving.option} would save {amount}, with {saving.plan.name}{committed}."
    caveat = ", which is worth its price only with FP8 on" if saving.plan.gpu != winner.gpu else ""
    return f"FP8 would save {amount}, with {saving.plan.name}{caveat}."


def _standing(winner: Plan, standing: Standing) -> str:
    days = counted(standing.days, "earlier day")
    days += "" if standing.days == STANDING_WINDOW.days else f" with prices (of the last {STANDING_WINDOW.days})"
    low, high, total = (_amount(winner, each) for each in (standing.low_usd, standing.high_usd, winner.total_usd))
    if low == high:
        return f"The total is {total}, against {low} on the {days}."
    spread = f"each day's best ranged from {low} to {high}, median {_amount(winner, standing.median_usd)}"
    if standing.cheaper_days == 0:
        return f"The total of {total} is as low as on any of the {days}: {spread}."
    return f"The total of {total} was beaten on {standing.cheaper_days} of the {days}: {spread}."


def _owning(workload: Workload, owning: Owning | None) -> Iterator[str]:
    if workload.own is None:
        return
    machine = f"{workload.own.gpu_count} × {workload.own.gpu}"
    if owning is None:
        yield f"Owning {machine} is no option: the job does not fit there, or its speed there is not known."
        return
    late = ", which misses the deadline" if owning.misses_deadline else ""
    short = owning.runs_per_month < (workload.runs_per_month or 0)
    use = f"{owning.runs_per_month:,.3g} runs a month" + (f", of your {workload.runs_per_month:g}," if short else "")
    payback = "never pays back"
    if owning.payback_months is not None:
        too_late = owning.payback_months > workload.own.life_months
        payback = f"pays back in {owning.payback_months:,.1f} months"
        payback += f", after its life of {workload.own.life_months:g}" if too_late else ""
    yield (
        f"Owning {machine} costs {usd(owning.usd_per_run)} a run ({usd(owning.power_usd_per_run)} of it power) and "
        f"takes {duration(owning.run_hours)}{late}. At {use} it {payback}."
    )


def _unit_costs(plan: Plan) -> str:
    discount = f" after your {percent(plan.discount)} discount" if plan.discount else ""
    costs = [f"{usd(plan.usd_per_gpu_hour)} a GPU-hour{discount}"]
    if plan.usd_per_billion_tokens and not plan.kind_spec.priced_per_token:
        costs.append(f"{usd(plan.usd_per_billion_tokens)} per billion tokens")
    costs += [f"{usd(plan.usd_per_tflop_hour * 1000)} per 1,000 TFLOP-hours"] if plan.usd_per_tflop_hour else []
    costs += [f"{usd(plan.usd_per_month)} a month"] if plan.usd_per_month else []
    return f"It costs {', '.join(costs)}."
