"""The ways to run a workload on one kind of instance, before any price is known."""

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.recommender.bill import rented_hours
from runfare.recommender.job import Runtime, TooBig
from runfare.recommender.performance.setup import Hardware
from runfare.recommender.plan import Obstacle
from runfare.recommender.runtime import RuntimeEstimator
from runfare.recommender.workload import Workload

_EVERY_COUNT_UP_TO = 16  # instances; larger clusters are tried at the usual sizes only


class InstanceKind(Struct, frozen=True):
    gpu: Gpu
    vram_gb: float
    gpu_count: int
    min_nodes: int
    max_nodes: int
    spot: bool


class Run(Struct, frozen=True, kw_only=True, eq=False):
    hardware: Hardware
    runtime: Runtime
    train_hours: float
    hours: float  # until done
    hours_low: float
    hours_high: float


class Blocked(Struct, frozen=True):
    obstacle: Obstacle
    reason: str


def possible_runs(workload: Workload, estimator: RuntimeEstimator, kind: InstanceKind) -> list[Run] | Blocked:
    """One run for each instance count and precision that works, or the reason that none does."""
    counts = _instance_counts(workload, kind)
    if not counts:
        return Blocked("gpu_count", _wrong_size(workload, kind))
    runs: list[Run] = []
    too_big: tuple[Hardware, TooBig] | None = None
    for instances in counts:
        hardware = Hardware(kind.gpu, kind.vram_gb, kind.gpu_count, instances)
        for fp8 in (False, True) if workload.fp8 else (False,):
            runtime = estimator.runtime(hardware, fp8=fp8)
            if isinstance(runtime, Runtime):
                runs.append(_run(workload, hardware, runtime, spot_instances=instances if kind.spot else 0))
            elif runtime is not None and not fp8:
                too_big = (hardware, runtime)
    if runs:
        return runs
    if too_big:
        return Blocked("memory", _too_big(workload, *too_big))
    return Blocked("unmeasured", "no measurement for this GPU at a size on offer")


def _run(workload: Workload, hardware: Hardware, runtime: Runtime, *, spot_instances: int) -> Run:
    train, low, high = (
        hours / workload.utilisation for hours in (runtime.hours, runtime.low_hours, runtime.high_hours)
    )
    return Run(
        hardware=hardware,
        runtime=runtime,
        train_hours=train,
        hours=rented_hours(workload, train, spot_instances=spot_instances),
        hours_low=rented_hours(workload, low, spot_instances=spot_instances),
        hours_high=rented_hours(workload, high, spot_instances=spot_instances),
    )


def _instance_counts(workload: Workload, kind: InstanceKind) -> list[int]:
    if kind.max_nodes == 1 and not workload.gpu_counts:
        return [1]
    if workload.gpu_counts:
        counts = {total // kind.gpu_count for total in workload.gpu_counts if total % kind.gpu_count == 0}
    else:
        counts = {*range(1, _EVERY_COUNT_UP_TO + 1), kind.min_nodes, kind.max_nodes}
        counts |= {step << shift for shift in range(3, kind.max_nodes.bit_length()) for step in (2, 3)}
        counts |= {m.gpu_count // kind.gpu_count for m in workload.measured}
    return sorted(count for count in counts if kind.min_nodes <= count <= kind.max_nodes)


def _wrong_size(workload: Workload, kind: InstanceKind) -> str:
    wanted = " or ".join(map(str, workload.gpu_counts))
    joining = "cannot be joined" if kind.max_nodes == 1 else f"join {kind.min_nodes} to {kind.max_nodes} at a time"
    return f"no way to rent {wanted} GPUs: instances have {kind.gpu_count} and {joining}"


def _too_big(workload: Workload, hardware: Hardware, too_big: TooBig) -> str:
    has = f"the card has {hardware.vram_gb:g} GB"
    if workload.job is None and workload.memory_gb is None:
        return f"may not fit in memory: measured on {too_big.needed_gb:g} GB, and {has}; set memory_gb if less will do"
    on = "on one GPU" if hardware.count == 1 else f"on each of {hardware.count} GPUs"
    return f"does not fit in memory: needs {too_big.needed_gb:,.0f} GB {on}, and {has}"
