"""A workload's `measured` entries, and the machine that it could `own`."""

from typing import Any, get_args

from runfare.catalog.errors import InputError
from runfare.catalog.gpu import Precision
from runfare.catalog.labels import GpuCatalog
from runfare.config import values
from runfare.config.section import Keys, at, read_section
from runfare.recommender.workload import Measurement, Ownership

_SPEEDS = ("tokens_per_s", "hours", "speedup")

MEASURED_KEYS: Keys = {
    "gpu": values.text,
    "gpu_count": values.whole,
    "precision": values.one_of(*get_args(Precision)),
    "tokens_per_s": values.positive(values.count),
    "hours": values.positive(values.number),
    "speedup": values.positive(values.number),
}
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
