"""What the figures take for granted, in words."""

from collections.abc import Iterator

from runfare.catalog.figures import count, duration, percent, term, usd
from runfare.recommender.plan import Plan
from runfare.recommender.workload import Workload


def assumptions(workload: Workload, winner: Plan | None, *, spot_suggested: bool = False) -> list[str]:
    on_spot = workload.kind == "training" and (spot_suggested or "spot" in workload.tiers)
    return [_job(workload), *_time(workload, winner), *([_spot(workload)] if on_spot else []), *_bill(workload, winner)]


def _job(workload: Workload) -> str:
    job = workload.job
    if job is None:
        carried = "" if workload.measured_only else f", carried to other GPUs as a {workload.workload_class} workload"
        return f"Sized by your measurements{carried}."
    if workload.kind == "inference":
        busy = percent(workload.utilisation)
        return f"Serving {job.model.model} with {job.seq_len:,} tokens of context, busy {busy} of the time."
    method = {"full": "Full training", "lora": "LoRA", "qlora": "QLoRA"}[job.method]
    rank = "" if job.method == "full" else f" (rank {job.lora_rank})"
    tokens = f" on {count(workload.tokens)} tokens" if workload.tokens else ""
    software = f"{job.optimizer} and {job.framework or 'a typical framework'}"
    return f"{method}{rank} of {job.model.model}{tokens}, in sequences of {job.seq_len:,}, with {software}."


def _time(workload: Workload, winner: Plan | None) -> Iterator[str]:
    if workload.kind == "inference":
        return
    if winner and winner.basis == "modelled":
        yield "Speeds are for steady training on packed sequences; padding, evaluation and saving add to them."
    if workload.startup:
        yield f"Start-up takes {duration(workload.startup.total_seconds() / 3600)}, and is billed."
    if workload.wait_usd_per_day:
        yield f"Waiting costs {usd(workload.wait_usd_per_day)} a day. It counts in the total and is not on the invoice."
    else:
        yield "Waiting costs nothing, so a slow plan can win (wait_usd_per_day)."


def _spot(workload: Workload) -> str:
    rate = workload.interruptions_per_day
    if rate == 0:
        return "A spot instance is never interrupted (interruptions_per_day)."
    checkpoint = duration(workload.checkpoint_every.total_seconds() / 3600)
    return (
        f"A spot instance is interrupted every {duration(24 / rate)} on average and replaced at once; "
        f"work since the last checkpoint (every {checkpoint}) is redone."
    )


def _bill(workload: Workload, winner: Plan | None) -> Iterator[str]:
    if winner and winner.term_months and workload.kind == "training":
        paid = f"shared by {workload.runs_per_month:g} runs a month" if workload.spread_commitment else "paid in full"
        yield f"The commitment of {term(winner.term_months)} is {paid}."
    if winner and winner.nodes > 1:
        yield "The instances share a fast network. Scaling between servers is the least tested part of the model."
    disk = (
        f"{workload.disk_gb:,.0f} GB of disk is counted, where a price is known"
        if workload.disk_gb
        else "Disk is left out (disk_gb)"
    )
    yield f"{disk}. Tax and data transfer are left out."
