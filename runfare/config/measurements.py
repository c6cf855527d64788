"""A workload's `measured` entries, each turned into the hours that the whole run takes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.labels import GpuCatalog
from runfare.config.section import at, read_section
from runfare.config.workload_keys import MEASURED_KEYS
from runfare.recommender.workload import Measurement
from runfare.trainers.files import path_in
from runfare.trainers.size import Size
from runfare.util.errors import InputError

if TYPE_CHECKING:
    from runfare.trainers.logs.read import TrainingLog

_SPEEDS = ("tokens_per_s", "hours", "speedup", "seconds_per_step", "log")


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


def measurements_of(entries: list[Entry], size: Size, gpus: GpuCatalog) -> tuple[tuple[Measurement, ...], list[str]]:
    """And warnings about what had to be assumed."""
    found: dict[tuple[str, int, bool], Measurement] = {}
    notes: list[str] = []
    for entry in entries:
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
    return tuple(found.values()), list(dict.fromkeys(notes))


def take_gpu(given: dict[str, Any], gpus: GpuCatalog) -> str:
    if "gpu" not in given:
        raise InputError("needs gpu")
    return gpus.require(given.pop("gpu")).gpu


def _gpu_count(entry: Entry, size: Size, notes: list[str]) -> int:
    count: int | None = entry.keys.get("gpu_count")
    if (log := entry.log) is None:
        return count or 1
    name = Path(entry.keys["log"]).name
    notes += [f"{name}: {note}" for note in log.notes]
    if log.gpu_count not in (None, count):
        notes.append(f"{name} is of {log.gpu_count} GPUs, but gpu_count says {count}, which is used.")
    if count is None:
        replicas, spare = divmod(log.global_batch or 0, size.batch_per_gpu or 1)
        if size.batch_per_gpu and replicas and not spare:
            return replicas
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
