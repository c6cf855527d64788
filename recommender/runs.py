"""The ways to run a workload on one kind of instance, before any price or host is known."""

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.recommender.bill import rented_hours
from runfare.recommender.job import Runtime, TooBig
from runfare.recommender.market import InstanceKind
from runfare.recommender.needs import Needs, needs_of
from runfare.recommender.performance.host import pauses_of
from runfare.recommender.performance.serving import ServingModel
from runfare.recommender.performance.setup import Hardware
from runfare.recommender.plan import Blocked
from runfare.recommender.replicas import Service, sized_for_requests, too_slow
from runfare.recommender.runtime import RuntimeEstimator
from runfare.recommender.workload import Workload

_EVERY_COUNT_UP_TO = 16  # instances; larger clusters are tried at the usual sizes only


class Run(Struct, frozen=True, kw_only=True, eq=False):
    hardware: Hardware
    runtime: Runtime
    needs: Needs
    train_hours: float
    work_hours: float  # with the pauses to evaluate and save
    least_hours: float  # until done, on a host that downloads in no time
    service: Service | None = None


def possible_runs(workload: Workload, estimator: RuntimeEstimator, kind: InstanceKind) -> list[Run] | Blocked:
    """One run for each instance count and precision that works, or the reason that none does."""
    if blocked := _lacks_software(workload, kind.gpu):
        return blocked
    counts = _instance_counts(workload, kind)
    if not counts:
        return Blocked("gpu_count", _wrong_size(workload, kind))
    if (job := workload.job) and not (counts := [n for n in counts if job.keeps_batch(n * kind.gpu_count)]):
        return Blocked("batch", _uneven_batch(workload, kind))
    runs: list[Run] = []
    too_big: tuple[Hardware, TooBig] | None = None
    for instances in counts:
        hardware = Hardware(kind.gpu, kind.vram_gb, kind.gpu_count, instances, kind.lacks_fabric, kind.power_limit_w)
        for fp8 in (False, True) if workload.fp8 else (False,):
            found = _run_on(workload, estimator, hardware, fp8=fp8, spot=kind.spot)
            if isinstance(found, Run):
                runs.append(found)
            elif isinstance(found, Blocked):
                blocked = found
            elif found is not None and not fp8:
                too_big = (hardware, found)
    if runs:
        return runs
    if blocked:
        return blocked
    if too_big:
        return Blocked("memory", _too_big(workload, *too_big), too_big[1].needed_gb / kind.vram_gb)
    return Blocked("unmeasured", "no measurement for this GPU at a size on offer")


def _run_on(
    workload: Workload, estimator: RuntimeEstimator, hardware: Hardware, *, fp8: bool, spot: bool
) -> Run | TooBig | Blocked | None:
    runtime, model, service = estimator.runtime(hardware, fp8=fp8), estimator.model, None
    if isinstance(model, ServingModel):
        if fp8 and model.weight_precision("fp8") == model.weight_precision("bf16"):
            return None  # the weights are narrow already
        if blocked := too_slow(model, hardware, fp8=fp8):
            return blocked
        if isinstance(runtime, Runtime):
            if isinstance(sized := sized_for_requests(workload, model, hardware, runtime, fp8=fp8), Blocked):
                return sized
            hardware, runtime, service = sized
    if not isinstance(runtime, Runtime):
        return runtime
    work = train = runtime.hours / workload.utilisation
    if workload.job and workload.kind_spec.trains and runtime.basis == "modelled":  # a measured run has its own
        work *= 1 + pauses_of(workload.job, hardware.nodes, workload.checkpoint_every).total
    return Run(
        hardware=hardware,
        runtime=runtime,
        needs=needs_of(workload, hardware, runtime.launch),
        train_hours=train,
        work_hours=work,
        least_hours=rented_hours(workload, work, spot_instances=hardware.instances if spot else 0),
        service=service,
    )


def _lacks_software(workload: Workload, gpu: Gpu) -> Blocked | None:
    """A run that the user measured on the card shows that it works there."""
    job = workload.job
    if job is None or gpu.bf16_dense_tflops or any(each.gpu == gpu.gpu for each in workload.measured):
        return None
    if job.model.needs_bf16:
        return Blocked("software", f"{job.model.model} overflows in FP16 and needs BF16, which the card lacks")
    weights = job.precision or job.model.weight_precision
    if not workload.kind_spec.trains and weights in ("fp8", "fp4"):
        return Blocked("software", f"the engines' {weights.upper()} kernels need an Ampere card or a later one")
    return None


def _uneven_batch(workload: Workload, kind: InstanceKind) -> str:
    assert workload.job is not None
    job, gpus = workload.job, _instance_counts(workload, kind)[0] * kind.gpu_count
    split = (job.fixed and job.fixed.tensor_parallel) or 1
    if gpus % split:
        return f"tensor parallel {split} needs a multiple of {split} GPUs, not {gpus}"
    return f"a global batch of {job.global_batch} cannot be shared equally by {gpus} GPUs"


def _instance_counts(workload: Workload, kind: InstanceKind) -> list[int]:
    job = workload.job
    if job and (job.traffic.requests_per_s or (workload.kind_spec.continuous and not workload.gpu_counts)):
        return [kind.min_nodes]  # more would serve a token no cheaper, and a request rate decides how many it takes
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
