"""Sentences about a ranking, shared by the terminal, the page and mail."""

from collections import Counter
from collections.abc import Iterator, Sequence

from runfare.catalog.providers import display_name
from runfare.recommender.insight import STANDING_WINDOW, Margin, Owning, Saving, Standing, WaitSwitch
from runfare.recommender.plan import BaselineSaving, Obstacle, Plan, Ranking, Rejected
from runfare.recommender.workload import Workload
from runfare.report.result import Results, WorkloadResult
from runfare.util.formatting import as_printed, counted, duration, duration_range, percent, usd, usd_parts, usd_range

_BASIS = {"measured": "From your measurement", "calibrated": "Scaled from your measurement", "modelled": "Modelled"}
_WORTH_MENTIONING = 0.01  # of the total
_NOTABLE = 0.03  # of the time
_WIDE_RANGE = 1.5  # the longest likely time over the shortest
_SOURCES_NAMED = 5
OBSTACLES: dict[Obstacle, str] = {
    "stock": "sold out or unconfirmed",
    "stale": "stale",
    "suspect": "suspect",
    "host": "withdrawn too soon",
    "deadline": "too slow for the deadline",
    "memory": "short of memory",
    "unmeasured": "unmeasured",
    "gpu_count": "of the wrong size",
    "disk": "short of disk",
    "ram": "short of RAM",
    "driver": "with too old a driver",
    "software": "unable to run it",
    "batch": "unable to keep the batch",
    "latency": "too slow to answer",
    "tier": "in other tiers",
    "unrecognised": "unrecognised",
    "filter": "filtered out",
}


def headline(result: WorkloadResult) -> str:
    winner = result.ranking.winner
    if winner is None:
        return "No plan is feasible."
    if result.workload.kind_spec.priced_per_token:
        sized = result.workload.job and result.workload.job.traffic.requests_per_s
        month = f"{usd(winner.usd_per_month or 0)} a month, " if sized else ""
        return f"Rent {winner.name}: {month}{usd(winner.usd_per_million_tokens or 0)} per million tokens."
    after_credit = f" after {winner.usd(winner.credit_usd)} of credit" if winner.credit_usd else ""
    return f"Rent {winner.name}: {winner.usd(winner.invoice_usd)}{after_credit}, done in {duration(winner.hours)}."


def advice(result: WorkloadResult) -> list[str]:
    """What belongs beside the headline: the other plans to know of and what to confirm, or else the main obstacle."""
    ranking = result.ranking
    if ranking.winner is None:
        obstacles = {each.obstacle for each in ranking.rejected}
        if "filter" in obstacles and obstacles <= {"filter", "tier", "unrecognised"}:
            return ["The workload's filters leave no offer."]
        return [f"The nearest miss is {rejection_line(each)}." for each in ranking.rejected[:1]]
    return [*alternatives(ranking), *filter(None, [to_confirm(ranking.winner)])]


def alternatives(ranking: Ranking) -> list[str]:
    """The dependable plan and the sooner one where they differ from the winner, and the verdict on the baseline."""
    winner, dependable, sooner = ranking.winner, ranking.dependable, ranking.sooner
    if winner is None:
        return []
    if sooner and (winner.kind_spec.continuous or duration(sooner.hours) == duration(winner.hours)):
        sooner = None
    named = {"Dependable and sooner": sooner} if sooner == dependable else {"Dependable": dependable, "Sooner": sooner}
    lines = [f"{label}: {_beside(plan, winner)}." for label, plan in named.items() if plan and plan != winner]
    return [*lines, *([baseline_verdict(winner, ranking.baseline)] if ranking.baseline else [])]


def _beside(plan: Plan, winner: Plan) -> str:
    """Another host of the winner's own kind is told apart by its offer."""
    which = f" ({', '.join(filter(None, [plan.sku, plan.region]))})" if plan.name == winner.name else ""
    if plan.kind_spec.priced_per_token:
        month = f"{usd(plan.usd_per_month)} a month, " if plan.usd_per_month else ""
        return f"{plan.name}{which}, {month}{usd(plan.usd_per_million_tokens or 0)} per million tokens"
    return f"{plan.name}{which}, {plan.usd(plan.invoice_usd)}, done in {duration(plan.hours)}"


def baseline_verdict(winner: Plan, baseline: BaselineSaving) -> str:
    other = baseline.plan
    if (other.name, other.sku, other.region) == (winner.name, winner.sku, winner.region):
        return f"Stay: your baseline, {other.name}, is the winner."
    if baseline.saving_usd < 0:
        less = _difference(other, winner)
        return f"Your baseline, {other.name}, costs {less} less, but the workload's constraints rule it out."
    if baseline.saving_usd <= 1e-4 * other.total_usd:
        return f"Stay: your baseline, {other.name}, costs no more."
    saving = _difference(winner, other) + ("" if winner.kind_spec.priced_per_token else " a run")
    saving += f" ({percent(baseline.saving_usd / other.total_usd)})"
    saving += f" and {winner.usd(baseline.saving_usd_per_month)} a month" if baseline.saving_usd_per_month else ""
    verdict, size = ("Move", "beyond") if baseline.beyond_error else ("Stay", "within")
    return f"{verdict}: against your baseline, {other.name}, it saves {saving}, which is {size} the estimate's error."


def to_confirm(plan: Plan) -> str | None:
    """The needs that the offer does not say it meets."""
    each = " on each instance" if plan.nodes > 1 else ""
    needs = {
        "disk": plan.disk_gb and f"{plan.disk_gb / plan.nodes:,.0f} GB of disk",
        "ram": plan.ram_gb and f"{plan.ram_gb:,.0f} GB of RAM",
        "driver": plan.min_cuda and f"a CUDA {plan.min_cuda} driver",
    }
    unstated = [need for name in plan.unchecked if (need := needs.get(name))]
    return f"Confirm before renting: {_listed(unstated)}{each}." if unstated else None


def bill_line(plan: Plan) -> str | None:
    """The parts of the invoice, which add up as printed. None if hours of training are all that it has."""
    charged = plan.usd(plan.invoice_usd + plan.credit_usd)
    download = f" ({duration(plan.download_hours)} downloading)" if plan.download_hours >= _NOTABLE * plan.hours else ""
    parts = {
        f"{duration(plan.billed_hours)} of GPUs{download}": plan.rental_usd,
        "disk": plan.disk_usd,
        "transfer": plan.transfer_usd,
        "set-up": plan.setup_usd,
    }
    amounts = dict(zip(parts, usd_parts(list(parts.values()), charged), strict=True))
    shown = [f"{amount} for {what}" for what, amount in amounts.items() if as_printed(amount)]
    if plan.kind_spec.priced_per_token or not shown or not (download or shown[1:] or plan.credit_usd):
        return None
    credit = _printed_difference(plan.usd(plan.invoice_usd), charged)
    return f"The invoice is {_listed(shown)}{f', less {credit} of credit' if plan.credit_usd else ''}."


def rejection_line(rejected: Rejected) -> str:
    tier = "" if rejected.tier == "on-demand" else f" ({rejected.tier})"
    return f"{rejected.gpu or rejected.label} on {display_name(rejected.provider)}{tier}: {rejected.reason}"


def ruled_out(ranking: Ranking) -> str:
    """How many fell at each obstacle, the nearest misses first."""
    counts = Counter(each.obstacle for each in ranking.rejected)
    return ", ".join(f"{count:,} {OBSTACLES[obstacle]}" for obstacle, count in counts.items())


def source_problems(results: Results) -> list[str]:
    """The configured sources that the ranking lacks, or has only earlier prices from."""
    problems = {
        "No prices yet from {}, so a cheaper plan may be missing.": results.missing_sources,
        "Stale and left out: {}.": () if results.notices else results.stale_sources,
        "Failing, so earlier prices are used: {}.": results.failing_sources,
    }
    return [sentence.format(_some_of(names)) for sentence, names in problems.items() if names]


def _some_of(sources: Sequence[str]) -> str:
    named = list(sources) if len(sources) <= _SOURCES_NAMED + 1 else list(sources[:_SOURCES_NAMED])
    return _listed(named + [f"{len(sources) - len(named)} more"] * (len(named) < len(sources)))


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def likely_range(plan: Plan) -> str:
    if plan.kind_spec.priced_per_token:
        per_million = (plan.usd_per_million_tokens or 0) / plan.total_usd
        likely = f"{usd_range(plan.total_low_usd * per_million, plan.total_high_usd * per_million)} per million tokens"
    else:
        total = usd_range(plan.total_low_usd, plan.total_high_usd) + (" with waiting" if plan.wait_usd else "")
        likely = f"{duration_range(plan.hours_low, plan.hours_high)}, and {total}"
    return f"{_BASIS[plan.basis]}: likely {likely}."


def confidence(plan: Plan) -> str:
    sentences = [likely_range(plan)]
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
    if plan.replicas:
        split = plan.launch.tensor_parallel if plan.launch else plan.gpu_count // plan.replicas
        parts += [f"tensor parallel {split}"] if split > 1 else []
        parts.append(f"{counted(plan.replicas, 'replica')} with {counted(plan.concurrency or 1, 'request')} at once")
        parts.append(f"{plan.tokens_per_s_per_user:,.0f} tokens/s a user, the first in {plan.ttft_ms:,.0f} ms")
    elif launch := plan.launch:
        parts += [launch.sharding.upper()] if launch.sharding != "none" else []
        parts += [f"tensor parallel {launch.tensor_parallel}"] if launch.tensor_parallel > 1 else []
        parts.append(f"micro-batch {launch.micro_batch}")
        parts += [f"accumulate {launch.gradient_accumulation}"] if launch.gradient_accumulation > 1 else []
        parts.append(f"checkpointing {'on' if launch.checkpointing else 'off'}")
        parts += [f"{'weights and ' * launch.offload_weights}optimizer offloaded"] if launch.offload else []
    parts += [f"{plan.memory_gb:.0f} GB a GPU"] if plan.memory_gb else []
    parts += [f"{plan.tokens_per_s:,.0f} tokens/s"] if plan.tokens_per_s else []
    return ", ".join(parts)


def explanations(result: WorkloadResult, *, in_full: bool = True) -> list[str]:
    """Why the winner wins and what could change that; unless `in_full`, only what a reader could act on now."""
    winner, insight, workload = result.ranking.winner, result.insight, result.workload
    if winner is None:
        return []
    monthly = winner.usd_per_month and not (
        workload.job and workload.job.traffic.requests_per_s
    )  # else in the headline
    found = [_unit_costs(winner, in_full)] if in_full or monthly or winner.discount else []
    found += filter(None, [bill_line(winner)])
    if margin := insight.margin:
        found.append(why_it_wins(winner, margin))
        found += [break_even(margin)] if in_full and not _is_tie(winner, margin) else []
    found += _waiting(workload, insight.wait_switches) if in_full else []
    found += [
        _saving(winner, each) for each in insight.savings if each.saving_usd > _WORTH_MENTIONING * winner.total_usd
    ]
    found += [_standing(winner, insight.standing)] if insight.standing else []
    return [*found, *_owning(workload, insight.owning), *_trial(winner)]


def _trial(winner: Plan) -> Iterator[str]:
    if winner.kind_spec.trains and winner.basis == "modelled" and winner.hours_high > _WIDE_RANGE * winner.hours_low:
        yield "A ten-minute trial on any GPU calibrates these: --measured gpu=NAME,log=FILE."


def _is_tie(winner: Plan, margin: Margin) -> bool:
    return margin.saving_usd <= 1e-4 * winner.total_usd


def _amount(winner: Plan, total_usd: float) -> str:
    """An amount for the whole run, in the workload's display unit."""
    if not winner.kind_spec.priced_per_token:
        return winner.usd(total_usd)
    return f"{usd(total_usd / winner.total_usd * (winner.usd_per_million_tokens or 0))} per million tokens"


def _difference(cheaper: Plan, dearer: Plan) -> str:
    """Between two totals as they are printed, unless they print alike."""
    per_token = cheaper.kind_spec.priced_per_token
    low, high = (
        usd(plan.usd_per_million_tokens or 0) if per_token else plan.usd(plan.total_usd) for plan in (cheaper, dearer)
    )
    if as_printed(low) < as_printed(high):
        return _printed_difference(low, high) + " per million tokens" * per_token
    return _amount(cheaper, dearer.total_usd - cheaper.total_usd)


def _printed_difference(low: str, high: str) -> str:
    places = max(len(each.partition(".")[2]) for each in (low, high))
    return f"${as_printed(high) - as_printed(low):,.{min(places, 2) if as_printed(high) >= 0.1 else places}f}"


def why_it_wins(winner: Plan, margin: Margin) -> str:
    other, saving = margin.runner_up, _difference(winner, margin.runner_up)
    with_waiting = " with waiting counted" if winner.wait_usd else ""
    if _is_tie(winner, margin):
        return f"It ties with {other.name}{with_waiting}."
    if winner.credit_usd > other.credit_usd and winner.credit_usd - other.credit_usd >= margin.saving_usd:
        against = f"your credit at {display_name(winner.provider)} decides it"
    elif margin.speed_ratio < margin.price_ratio and not winner.wait_usd:
        against = "that one's training costs less, but its start-up, disk, transfer or billing terms cost more"
    elif winner.kind_spec.priced_per_token and round(margin.speed_ratio, 2) == 1:
        against = f"that costs {1 / margin.price_ratio:.2f}× as much an hour for the same traffic"
    elif margin.price_ratio >= 1:
        against = f"it costs {margin.price_ratio:.2f}× as much an hour and is {margin.speed_ratio:.2f}× as fast"
    else:
        only = "only " if margin.price_ratio < margin.speed_ratio < 0.99 else ""
        price, speed = 1 / margin.price_ratio, 1 / margin.speed_ratio
        against = f"that costs {price:.2f}× as much an hour and is {only}{speed:.2f}× as fast"
    return f"It saves {saving}{with_waiting} over {other.name}: {against}."


def break_even(margin: Margin) -> str:
    other, below = margin.runner_up, margin.runner_up_wins_below_usd_per_gpu_hour
    if below is None:
        return f"{other.gpu} on {other.seller} is too slow to win at any price."
    price = usd(other.usd_per_gpu_hour)
    return f"{other.gpu} on {other.seller} would take over below {usd(below)} a GPU-hour; its price is {price}."


def _waiting(workload: Workload, switches: list[WaitSwitch]) -> Iterator[str]:
    if workload.kind_spec.continuous or len(switches) < 2:
        return
    here = max(index for index, each in enumerate(switches) if each.from_usd_per_day <= workload.wait_usd_per_day)
    if here + 1 < len(switches):
        faster = switches[here + 1]
        yield f"If a day's wait costs over {faster.plan.usd(faster.from_usd_per_day)}, {faster.plan.with_figures} wins."
    if here > 0:
        slower = switches[here - 1].plan
        yield f"If a day's wait costs under {slower.usd(switches[here].from_usd_per_day)}, {slower.with_figures} wins."


def _saving(winner: Plan, saving: Saving) -> str:
    amount = f"{_difference(saving.plan, winner)} ({percent(saving.saving_usd / winner.total_usd)})"
    committed = f", committing {usd(saving.plan.commitment_usd)}" if saving.plan.commitment_usd else ""
    if saving.option == "setup":
        setup = f"{saving.plan.name} with {launch_line(saving.plan)}"
        return f"The fastest setup, in place of your config's, would save {amount}: {setup}."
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
    runs = f"{owning.runs_per_month:.3g}" if owning.runs_per_month < 100 else f"{owning.runs_per_month:,.0f}"
    use = f"{runs} runs a month" + (f", of your {workload.runs_per_month:g}," if short else "")
    payback = "never pays back"
    if owning.payback_months is not None:
        too_late = owning.payback_months > workload.own.life_months
        payback = f"pays back in {owning.payback_months:,.1f} months"
        payback += f", after its life of {workload.own.life_months:g}" if too_late else ""
    yield (
        f"Owning {machine} costs {usd(owning.usd_per_run)} a run ({usd(owning.power_usd_per_run)} of it power) and "
        f"takes {duration(owning.run_hours)}{late}. At {use} it {payback}."
    )


def _unit_costs(plan: Plan, in_full: bool) -> str:
    discount = f" after your {percent(plan.discount)} discount" if plan.discount else ""
    costs = [f"{usd(plan.usd_per_gpu_hour)} a GPU-hour{discount}"]
    if in_full and plan.usd_per_billion_tokens and not plan.kind_spec.priced_per_token:
        costs.append(f"{plan.usd(plan.usd_per_billion_tokens)} per billion tokens")
    if in_full and plan.usd_per_tflop_hour:
        costs.append(f"{usd(plan.usd_per_tflop_hour * 1000)} per 1,000 TFLOP-hours")
    if plan.usd_per_month:
        costs.append(f"{plan.usd(plan.usd_per_month)} a month{' before credit' * bool(plan.credit_usd)}")
    return f"It costs {', '.join(costs)}."
