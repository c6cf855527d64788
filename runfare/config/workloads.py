"""Reads workloads from `[workloads.NAME]`, flags or the Python API, and selects those that a command ranks."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.gpu import Precision
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.models import find_model
from runfare.catalog.offer import cuda_order
from runfare.config import values
from runfare.config.section import Keys, at, canonical, read_section
from runfare.config.settings import Settings
from runfare.hub import Hub
from runfare.recommender.job import Job, Objective, Optimizer
from runfare.recommender.kinds import DEFAULT_KIND, KINDS, KindSpec
from runfare.recommender.methods import METHODS
from runfare.recommender.performance.classes import class_names
from runfare.recommender.workload import Baseline, Measurement, Ownership, Workload
from runfare.util.errors import InputError
from runfare.util.text import did_you_mean

_SPEEDS = ("tokens_per_s", "hours", "speedup")
_JOB_KEYS = ("method", "seq_len", "framework", "optimizer", "lora_rank", "objective", "global_batch", "offload")
_TRAINING_KEYS = ("method", "optimizer", "lora_rank", "epochs", "objective", "global_batch", "offload")
_FINITE_RUN_KEYS = ("deadline", "wait_usd_per_day", "startup", "runs_per_month", "spread_commitment")
_FIELD_NAMES = {"class": "workload_class", "gpu_count": "gpu_counts"}

MEASURED_KEYS: Keys = {
    "gpu": values.text,
    "gpu_count": values.whole,
    "precision": values.one_of(*get_args(Precision)),
    "tokens_per_s": values.positive(values.count),
    "hours": values.positive(values.number),
    "speedup": values.positive(values.number),
}
BASELINE_KEYS: Keys = {"provider": values.text, "gpu": values.text, "gpu_count": values.whole, "tier": values.tier}
OWN_KEYS: Keys = {
    "gpu": values.text,
    "gpu_count": values.whole,
    "price_usd": values.money,
    "watts": values.number,
    "usd_per_kwh": values.money,
    "resale_usd": values.money,
    "life_months": values.positive(values.number),
    "utilisation": values.positive(values.share),
}


def _deadline(value: object) -> timedelta | date:
    if isinstance(value, date | timedelta):
        return value
    written = values.text(value)
    if re.search(r"\dM$", written):
        raise InputError(f"{written!r} could be minutes or months; write {written[:-1]}min or {written[:-1]}mo")
    for read in (date.fromisoformat, datetime.fromisoformat):
        try:
            return read(written.replace("/", "-").replace(" UTC", "Z"))
        except ValueError:
            continue
    try:
        return values.positive(values.duration)(written)
    except InputError:
        raise InputError(
            f"{written!r} is not a deadline; write a duration such as 14d, or a date such as 2027-03-31"
        ) from None


def _casefolded(value: object) -> str:
    return values.text(value).casefold()


def _tiers(value: object) -> tuple[str, ...]:
    if not (tiers := values.list_of(values.tier)(value)):
        raise InputError("must name at least one tier")
    return tiers


def _cuda_version(value: object) -> str:
    """As a TOML number, 12.10 arrives as 12.1, so only text is safe from there on."""
    try:
        major, minor = cuda_order(values.text(value))
    except ValueError as error:
        raise InputError(str(error)) from None
    if isinstance(value, float) and minor == 1:
        raise InputError(f'could be "{major}.1" or "{major}.10"; put it in quotes')
    return f"{major}.{minor}"


def _raw(value: object) -> object:
    return value


KEYS: Keys = {
    "kind": values.one_of(*KINDS),
    "model": values.text,
    "method": values.one_of(*METHODS),
    "tokens": values.positive(values.count),
    "epochs": values.positive(values.number),
    "seq_len": values.whole,
    "framework": _casefolded,
    "optimizer": values.one_of(*get_args(Optimizer)),
    "lora_rank": values.whole,
    "objective": values.one_of(*get_args(Objective)),
    "global_batch": values.whole,
    "offload": values.boolean,
    "fp8": values.boolean,
    "class": lambda value: values.one_of(*class_names())(value),
    "memory_gb": values.positive(values.number),
    "measured": _raw,
    "measured_only": values.boolean,
    "gpu_count": values.list_of(values.whole),
    "tiers": _tiers,
    "stock": values.one_of("not-sold-out", "confirmed"),
    "providers": values.list_of(_casefolded),
    "exclude_providers": values.list_of(_casefolded),
    "gpus": values.list_of(values.text),
    "exclude_gpus": values.list_of(values.text),
    "vendors": values.list_of(_casefolded),
    "regions": values.list_of(values.text),
    "deadline": _deadline,
    "budget_usd": values.money,
    "wait_usd_per_day": values.money,
    "startup": values.duration,
    "disk_gb": values.number,
    "ram_gb": values.number,
    "min_cuda": _cuda_version,
    "download_gb": values.number,
    "upload_gb": values.number,
    "runs_per_month": values.positive(values.number),
    "spread_commitment": values.boolean,
    "interruptions_per_day": values.number,
    "checkpoint_every": values.positive(values.duration),
    "utilisation": values.positive(values.share),
    "own": _raw,
    "baseline": _raw,
    "notify": values.list_of(values.text),
}


class WorkloadReader(Struct, frozen=True, kw_only=True):
    gpus: GpuCatalog
    hub: Hub = Hub()
    folder: Path  # against which a config.json is found
    zone: tzinfo = UTC  # in which a deadline's date ends
    channels: tuple[str, ...] = ()

    def read(self, name: str, raw: object, where: str) -> Workload:
        given = read_section(where, raw, KEYS)
        prefix = f"{where}." if where else ""
        kind = KINDS[given.get("kind", DEFAULT_KIND)]
        given = _without_unused_keys(given, kind)
        with at(f"{prefix}model"):
            job = self._job(given)
        with at(where or name):
            _check_sizing(given, job, kind)
            tokens = _tokens(given, kind)
        for key in ("gpus", "exclude_gpus"):
            with at(prefix + key):
                given[key] = tuple(gpu for each in given.get(key, ()) for gpu in self.gpus.family(each))
        with at(f"{prefix}vendors"):
            known = values.one_of(*sorted({gpu.vendor.casefold() for gpu in self.gpus.by_id.values()}))
            given["vendors"] = tuple(map(known, given.get("vendors", ())))
        with at(f"{prefix}notify"):
            self._check_channels(given.get("notify", ()))
        given["measured"] = read_measurements(f"{prefix}measured", given.get("measured", []), tokens, self.gpus)
        if "own" in given:
            given["own"] = read_ownership(f"{prefix}own", given["own"], self.gpus)
        if "baseline" in given:
            given["baseline"] = read_baseline(f"{prefix}baseline", given["baseline"], self.gpus)
        if "deadline" in given:
            given["deadline"] = self._moment_or_duration(given["deadline"])
        return Workload(name=name, job=job, tokens=tokens, **{_FIELD_NAMES.get(k, k): v for k, v in given.items()})

    def read_changed(self, name: str, raw: Mapping[str, Any], changes: Mapping[str, Any]) -> Workload:
        """A configured workload with some keys replaced. Its measurements stay only while they describe it."""
        written, changed = canonical(f"workloads.{name}", raw, KEYS), canonical("", changes, KEYS)
        before, after = self.read(name, written, f"workloads.{name}"), self.read(name, written | changed, "")
        if not before.measured or "measured" in changed:
            return after
        if (before.job, before.kind) != (after.job, after.kind):
            if after.measured_only:
                raise InputError(f"{name} ranks only what is measured, and its measurements are of another job")
            note = "The workload's measurements are set aside, since they are of another job than the flags describe."
            unmeasured = self.read(name, written | changed | {"measured": []}, "")
            return replace(unmeasured, notes=(*unmeasured.notes, note))
        if before.tokens and after.tokens:
            scale = after.tokens / before.tokens
        elif after.tokens:
            raise InputError(f"{name} is sized in hours, so tokens cannot be changed")
        else:
            scale = 1.0
        return replace(after, measured=tuple(replace(m, hours=m.hours * scale) for m in before.measured))

    def _job(self, given: dict[str, Any]) -> Job | None:
        details = {key: given.pop(key) for key in _JOB_KEYS if key in given}
        return (
            Job(model=find_model(given.pop("model"), self.folder, self.hub.model), **details)
            if "model" in given
            else None
        )

    def _check_channels(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.channels:
                raise InputError(f"there is no [notify.{name}]{did_you_mean(name, self.channels)}")

    def _moment_or_duration(self, deadline: timedelta | date) -> timedelta | datetime:
        if isinstance(deadline, timedelta):
            return deadline
        moment = deadline if isinstance(deadline, datetime) else datetime.combine(deadline, time(23, 59, 59))
        return moment if moment.tzinfo else moment.replace(tzinfo=self.zone)


def _without_unused_keys(given: dict[str, Any], kind: KindSpec) -> dict[str, Any]:
    """Drop the keys that do not apply to this kind of workload, and note those that were set."""
    unused = (() if kind.trains else _TRAINING_KEYS) + (_FINITE_RUN_KEYS if kind.continuous else ())
    kept = {key: value for key, value in given.items() if key not in unused}
    if named := [key for key in unused if given.get(key)]:
        kept["notes"] = (f"Not used for {given['kind']}: {', '.join(named)}.",)
    if kind.continuous:
        kept["startup"] = timedelta()
    return kept


def _tokens(given: dict[str, Any], kind: KindSpec) -> float | None:
    tokens, epochs = given.pop("tokens", kind.default_tokens), given.pop("epochs", 1)
    if tokens is None and epochs != 1:
        raise InputError("epochs needs tokens; measured hours are those of the whole run")
    if tokens is not None and tokens * epochs < 1:
        raise InputError("tokens must come to at least 1")
    return None if tokens is None else float(tokens * epochs)


def _check_sizing(given: dict[str, Any], job: Job | None, kind: KindSpec) -> None:
    measured = given.get("measured")
    if job and "class" in given:
        raise InputError("class is for jobs that are not language models; give either model or class")
    if not measured and (given.get("measured_only") or "class" in given):
        raise InputError(f"{'class' if 'class' in given else 'measured_only'} needs at least one measured entry")
    if job is None and not given.get("measured_only") and "class" not in given:
        hint = f"; or measured_only = true; or a class ({', '.join(class_names())})" if measured else " and tokens"
        raise InputError(f"needs a model{hint}")
    if job and not measured and kind.default_tokens is None and "tokens" not in given:
        raise InputError("needs tokens, such as 500M")
    if given.get("spread_commitment") and "runs_per_month" not in given:
        raise InputError("spread_commitment needs runs_per_month")
    if "utilisation" in given and not kind.continuous:
        raise InputError('utilisation is for kind = "inference"')


def read_measurements(where: str, raw: object, tokens: float | None, gpus: GpuCatalog) -> tuple[Measurement, ...]:
    found: dict[tuple[str, int, bool], Measurement] = {}
    for number, entry in enumerate(raw if isinstance(raw, list) else [raw], start=1):
        place = f"{where}[{number}]"
        given = read_section(place, entry, MEASURED_KEYS)
        with at(place):
            hours = _hours(given, tokens, next(iter(found.values()), None))
            measurement = Measurement(gpu=_gpu(given, gpus), hours=hours, **given)
            if measurement.precision == "fp8" and gpus.by_id[measurement.gpu].fp8_dense_tflops is None:
                raise InputError(f"{measurement.gpu} has no FP8")
            setup = (measurement.gpu, measurement.gpu_count, measurement.precision == "fp8")
            if setup in found:
                raise InputError(f"{measurement.gpu_count} × {measurement.gpu} is measured twice; keep one")
            found[setup] = measurement
    return tuple(found.values())


def read_ownership(where: str, raw: object, gpus: GpuCatalog) -> Ownership:
    given = read_section(where, raw, OWN_KEYS)
    with at(where):
        gpu = _gpu(given, gpus)
        if "price_usd" not in given:
            raise InputError("needs price_usd")
        if given.get("resale_usd", 0) > given["price_usd"]:
            raise InputError("resale_usd is above price_usd")
        if "watts" not in given and gpus.by_id[gpu].tdp_w is None:
            raise InputError(f"needs watts, since the catalog has no rated power for {gpu}")
    return Ownership(gpu=gpu, **given)


def read_baseline(where: str, raw: object, gpus: GpuCatalog) -> Baseline:
    given = read_section(where, raw, BASELINE_KEYS)
    with at(where):
        if "provider" not in given:
            raise InputError("needs provider")
        return Baseline(provider=given.pop("provider").casefold(), gpu=_gpu(given, gpus), **given)


def _gpu(given: dict[str, Any], gpus: GpuCatalog) -> str:
    if "gpu" not in given:
        raise InputError("needs gpu")
    return gpus.require(given.pop("gpu")).gpu


def _hours(given: dict[str, Any], tokens: float | None, first: Measurement | None) -> float:
    speeds: dict[str, float] = {key: given.pop(key) for key in _SPEEDS if key in given}
    if len(speeds) != 1:
        raise InputError(f"needs exactly one of {', '.join(_SPEEDS)}")
    if "hours" in speeds:
        return speeds["hours"]
    if "speedup" in speeds:
        if first is None:
            raise InputError("speedup is against the first entry, which needs tokens_per_s or hours")
        return first.hours / speeds["speedup"]
    if tokens is None:
        raise InputError("tokens_per_s needs the workload's tokens")
    return tokens / speeds["tokens_per_s"] / 3600


def select_workloads(settings: Settings, names: Sequence[str], keys: Mapping[str, Any]) -> list[Workload]:
    """Keys change the named workloads, or all of them. With no name, keys that size a job describe a new one."""
    for name in names:
        if name not in settings.workloads:
            known = did_you_mean(name, settings.workloads) or f"; there are: {', '.join(settings.workloads) or 'none'}"
            raise InputError(f"unknown workload {name!r}{known}")
    reader = WorkloadReader(
        gpus=settings.gpus,
        hub=settings.hub,
        folder=settings.path.absolute().parent if settings.path else Path.cwd(),
        zone=ZoneInfo(settings.timezone),
        channels=tuple(settings.channels),
    )
    keys = _with_absolute_model_path(keys)
    sizes_a_job = "model" in keys or ("measured" in keys and ("class" in keys or keys.get("measured_only")))
    if not names and (sizes_a_job or (keys and not settings.workloads)):
        return [reader.read(_name_for(keys), keys, "")]
    chosen = dict.fromkeys(names or settings.workloads)
    if not keys:
        return [settings.workloads[name] for name in chosen]
    return [reader.read_changed(name, settings.workload_tables[name], keys) for name in chosen]


def _with_absolute_model_path(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A path in a flag is relative to the shell's folder, not the config's."""
    model = str(keys.get("model", ""))
    is_path = model.endswith(".json") or (len(model) < 200 and model and Path(model, "config.json").is_file())
    return {**keys, "model": str(Path(model).expanduser().absolute())} if is_path else dict(keys)


def _name_for(keys: Mapping[str, Any]) -> str:
    path = Path(str(keys.get("model") or keys.get("class") or "job"))
    subject = path.parent.name if path.name == "config.json" else path.name
    return f"{subject}-{keys['method']}".lower() if "method" in keys else subject.lower()
