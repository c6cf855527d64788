"""A workload's `measured` entries, each turned into the hours that the whole run takes."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.labels import GpuCatalog
from runfare.config.section import at, read_section
from runfare.config.workload_keys import MEASURED_KEYS
from runfare.recommender.job import Job
from runfare.recommender.workload import Measurement
from runfare.trainers.files import path_in
from runfare.trainers.lengths import Lengths
from runfare.trainers.size import Size
from runfare.util.errors import InputError

if TYPE_CHECKING:
    from runfare.trainers.logs.read import TrainingLog

_SPEEDS = ("tokens_per_s", "hours", "speedup", "seconds_per_step", "log")
_UNLIKE = 1.5  # times the length or the work, beyond which a log is taken to be of another job


class Entry(Struct, frozen=True):
    place: str  # for errors
    keys: dict[str, Any]
    log: "TrainingLog | None" = None


def read_entries(where: str, raw: object) -> list[Entry]:
    entries = []
    for number, table in enumerate(raw if isinstance(raw, list) else [raw], start=1):
        entry = Entry(place := f"{where}[{number}]", read_section(place, table, MEASURED_KEYS))
        with at(place):
            if len(entry.keys.keys() & set(_SPEEDS)) != 1:
                raise InputError(f"needs exactly one of {', '.join(_SPEEDS)}")
        entries.append(entry)
    return entries


def with_logs(entries: list[Entry], folder: Path) -> list[Entry]:
    """A log fills in the GPU and the count where it names them and the entry does not."""

    def with_log(entry: Entry) -> Entry:
        from runfare.trainers.logs.read import read_log

        with at(f"{entry.place}.log"):
            log = read_log(path_in(folder, entry.keys["log"]))
        stated = {key: value for key, value in (("gpu", log.gpu), ("gpu_count", log.gpu_count)) if value}
        return replace(entry, keys=stated | entry.keys, log=log)

    return [with_log(entry) if "log" in entry.keys else entry for entry in entries]


def measurements_of(
    entries: list[Entry], size: Size, job: Job | None, gpus: GpuCatalog
) -> tuple[tuple[Measurement, ...], list[str]]:
    """And warnings about what had to be assumed."""
    found: dict[tuple[str, int, bool], Measurement] = {}
    notes: list[str] = []
    for entry in (_without_misleading_batch(each, size, job) for each in entries):
        with at(entry.place):
            count = _gpu_count(entry, size, notes)
            hours = _hours(entry, size, count, next(iter(found.values()), None), notes)
            precision = entry.keys.get("precision", "bf16")
            measurement = Measurement(
                gpu=take_gpu(dict(entry.keys), gpus), gpu_count=count, precision=precision, hours=hours
            )
            if precision == "fp8" and gpus.by_id[measurement.gpu].fp8_dense_tflops is None:
                raise InputError(f"{measurement.gpu} has no FP8")
            setup = (measurement.gpu, count, precision == "fp8")
            if setup in found:
                raise InputError(f"{count} × {measurement.gpu} is measured twice; keep one")
            found[setup] = measurement
            if entry.log and (unlike := _differences(entry.log, measurement, size, job, gpus)):
                name = Path(entry.keys["log"]).name
                notes.insert(0, f"{name} seems to be of another run, so these times may be far out: {unlike}.")
    return tuple(found.values()), list(dict.fromkeys(notes))


def take_gpu(given: dict[str, Any], gpus: GpuCatalog) -> str:
    if "gpu" not in given:
        raise InputError("needs gpu")
    return gpus.require(given.pop("gpu")).gpu


def _without_misleading_batch(entry: Entry, size: Size, job: Job | None) -> Entry:
    """A log's rate of examples may count them before packing, or GRPO's prompts, where a batch counts other rows."""
    counts_others = size.packing or (job and job.objective_spec.generates)
    if entry.log and not entry.log.batch_is_printed and counts_others and (size.batch_per_gpu or size.global_batch):
        return replace(entry, log=replace(entry.log, global_batch=None))
    return entry


def _differences(log: "TrainingLog", ran: Measurement, size: Size, job: Job | None, gpus: GpuCatalog) -> str:
    """Between the run that a log shows and the job. The measurement is still used, since the user chose it."""
    found = []
    with suppress(InputError):
        if log.gpu and gpus.require(log.gpu).gpu != ran.gpu:
            found.append(f"it ran on {log.gpu}, not {ran.gpu}")
    configured = size.batch_per_gpu and size.batch_per_gpu * ran.gpu_count
    if log.global_batch and configured and not size.global_batch and not _near(log.global_batch, configured, 1.15):
        found.append(f"its step has {log.global_batch:,} examples, and the config's has {configured:,}")
    if job is None:
        return "; ".join(found)
    model, batch = job.model, log.global_batch or configured or size.global_batch
    # Some versions count two 4-bit weights as one, and a vision tower is not in the model's count.
    fewest_b = model.params_b * (0.5 if job.method_spec.quantised or model.checkpoint_gb else 0.8)
    if log.params_b and not fewest_b <= log.params_b <= 1.3 * model.params_b:
        found.append(f"its model has {log.params_b:.3g}B parameters, and {model.model} has {model.params_b:.3g}B")
    lengths = Lengths(mean=size.seq_len, padded=size.seq_len) if size.packing else size.lengths
    if not (batch and lengths) or job.objective_spec.generates:
        return "; ".join(found)
    if log.tokens_per_step:
        logged, most = log.tokens_per_step / batch, lengths.padded * job.objective_spec.sequences
        if not lengths.mean / _UNLIKE <= logged <= most * _UNLIKE:
            found.append(f"its examples have {logged:,.0f} tokens, and the job's have {lengths.padded:,.0f}")
    elif log.flops_per_step and not log.params_b and job.objective_spec.sequences == 1:
        share = log.flops_per_step / batch / (6 * (model.params_b * 1e9 - model.vocab * model.hidden) * lengths.padded)
        if share > _UNLIKE or (share < 1 / _UNLIKE and ran.gpu_count == 1):  # sharding lowers the logged count
            found.append(f"its total_flos shows {float(f'{share:.2g}'):g} times the job's work for an example")
    return "; ".join(found)


def _near(one: float, other: float, factor: float) -> bool:
    return other / factor <= one <= other * factor


def _gpu_count(entry: Entry, size: Size, notes: list[str]) -> int:
    count: int | None = entry.keys.get("gpu_count")
    if (log := entry.log) is None:
        return count or 1
    name = Path(entry.keys["log"]).name
    notes += [f"{name}: {note}" for note in log.notes]
    if log.gpu_count not in (None, count):
        notes.append(f"{name} is of {log.gpu_count} GPUs, but gpu_count says {count}, which is used.")
    if count is None:
        replicas = (log.global_batch or 0) / (size.batch_per_gpu or math.inf)
        if round(replicas) and _near(replicas, round(replicas), 1.04):  # an epoch's last batch is short
            if round(replicas) > 1:
                notes.append(f"{name} is taken to be of {round(replicas)} GPUs, by its batch. If not, set gpu_count.")
            return round(replicas)
        notes.append(f"{name} does not say how many GPUs ran, so one is assumed. Set the entry's gpu_count.")
    return count or 1


def _hours(entry: Entry, size: Size, gpu_count: int, first: Measurement | None, notes: list[str]) -> float:
    keys: dict[str, float] = entry.keys
    if "hours" in keys:
        return keys["hours"]
    if "speedup" in keys:
        if first is None:
            raise InputError("speedup is against the first entry, which needs tokens_per_s or hours")
        return first.hours / keys["speedup"]
    if "tokens_per_s" in keys:
        if size.padded_tokens is None:
            raise InputError("tokens_per_s needs the workload's tokens")
        return size.padded_tokens / keys["tokens_per_s"] / 3600
    if entry.log:
        return _logged_seconds(entry.log, Path(entry.keys["log"]).name, size, gpu_count, notes) / 3600
    if steps := _steps(size, None, gpu_count, notes):
        return steps * keys["seconds_per_step"] / 3600
    raise InputError(f"seconds_per_step needs the number of steps: {_missing_for_steps(size)}")


def _logged_seconds(log: "TrainingLog", name: str, size: Size, gpu_count: int, notes: list[str]) -> float:
    """Steps are preferred, since trainers count different tokens. A job that is sized in tokens has only those."""
    rate = log.tokens_per_s and log.tokens_per_s * (gpu_count if log.tokens_per_s_is_per_gpu else 1)
    if log.only_loss_tokens and log.tokens_per_step and log.seconds_per_step:
        rate, log = log.tokens_per_step / log.seconds_per_step, replace(log, only_loss_tokens=False)
    by_tokens = size.in_tokens and rate and not log.only_loss_tokens
    if log.seconds_per_step and not by_tokens and (steps := _steps(size, log.global_batch, gpu_count, notes)):
        return steps * log.seconds_per_step
    if rate and size.padded_tokens:
        if log.only_loss_tokens:
            notes.append(f"{name} counts only tokens with a loss. If prompts are masked, the run is faster than shown.")
        return size.padded_tokens / rate
    if log.seconds_per_step and log.total_steps and not (size.tokens or size.rows or size.examples):
        steps = log.total_steps * ((size.epochs or 1) if log.total_is_one_epoch else 1)
        notes.append(
            f"The run is taken as the {steps:,.0f} steps of {name}. If that was a trial, set steps or dataset."
        )
        return steps * log.seconds_per_step
    if log.seconds_per_step:
        raise InputError(
            f"{name} gives the time of a step, so the number of steps is needed: {_missing_for_steps(size)}"
        )
    raise InputError(f"{name} gives only tokens a second, which needs the workload's tokens or dataset")


def _steps(size: Size, logged_batch: int | None, gpu_count: int, notes: list[str]) -> float | None:
    """Of the whole run, at the batch that was measured."""
    as_configured = size.batch_per_gpu and size.batch_per_gpu * gpu_count
    batch = logged_batch or (size.global_batch if size.keeps_batch else as_configured)
    if not (size.rows and batch):
        return size.steps
    if size.global_batch not in (None, batch):
        notes.append(
            f"The measured step had {batch:,} examples, and the job's has {size.global_batch:,}; it is scaled."
        )
    if size.in_tokens and size.packing:
        notes.append(f"A measured step is taken as {batch:,} full sequences of {size.seq_len:,} tokens.")
    return size.rows / batch


def _missing_for_steps(size: Size) -> str:
    if size.rows:
        return "set global_batch"
    return (
        "set dataset or tokens_per_example"
        if size.tokens or size.examples
        else "set steps, or dataset and global_batch"
    )
