"""Which workloads a command is about, given its names and flags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from runfare.catalog.errors import InputError
from runfare.catalog.text import did_you_mean
from runfare.config.settings import Settings
from runfare.config.workloads import WorkloadReader
from runfare.recommender.workload import Workload


def select_workloads(settings: Settings, names: Sequence[str], keys: Mapping[str, Any]) -> list[Workload]:
    """Keys change the named workloads, or all of them. With no name, keys that size a job describe a new one."""
    for name in names:
        if name not in settings.workloads:
            known = did_you_mean(name, settings.workloads) or f"; there are: {', '.join(settings.workloads) or 'none'}"
            raise InputError(f"unknown workload {name!r}{known}")
    reader = WorkloadReader(
        gpus=settings.gpus,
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
