"""The fastest way to launch a job on some hardware."""

from runfare.catalog.fitted import fitted_constants
from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.memory import memory_of, with_headroom
from runfare.recommender.performance.setup import Cluster, Layout, Recompute, Setup
from runfare.recommender.performance.speed import tokens_per_s
from runfare.recommender.performance.work import work_of

_RECOMPUTES: tuple[Recompute, ...] = ("none", "full")


def best_fit(
    job: Job, gpu: Gpu, *, vram_gb: float, gpus_per_node: int, nodes: int, precision: Precision
) -> Fit | TooBig:
    work, cluster, constants = work_of(job), Cluster(gpu, gpus_per_node, nodes, precision), fitted_constants()
    most = 1 << max(16384 // job.seq_len, 1).bit_length() - 1
    best: Fit | None = None
    for layout in (Layout("ddp"), Layout("fsdp"))[: cluster.size]:
        for recompute in _RECOMPUTES:
            memory, batch = memory_of(work, cluster.size, layout, recompute, constants), most
            while batch and with_headroom(memory.total(batch)) > vram_gb:
                batch //= 2
            if not batch:
                continue
            setup = Setup(layout, recompute, batch, 2 * most // batch)
            speed = tokens_per_s(work, cluster, setup, constants)
            if best is None or speed > best.tokens_per_s:
                launch = Launch(
                    sharding=layout.sharding if cluster.size > 1 else "none",
                    micro_batch=batch,
                    checkpointing=recompute == "full",
                    gradient_accumulation=setup.accumulation,
                )
                low, high = speed / constants.speed_spread, speed * constants.speed_spread
                best = Fit(tokens_per_s=speed, low=low, high=high, memory_gb=memory.total(batch), launch=launch)
    return best or TooBig(needed_gb=with_headroom(memory.total(1)))


def unchecked_speed(job: Job, gpu: Gpu, *, gpus_per_node: int, nodes: int, precision: Precision) -> float:
    """Tokens a second of the whole run, with as much memory as the job needs."""
    vram_gb = gpu.vram_gb
    while True:
        fit = best_fit(job, gpu, vram_gb=vram_gb, gpus_per_node=gpus_per_node, nodes=nodes, precision=precision)
        if isinstance(fit, Fit):
            return fit.tokens_per_s
        vram_gb = fit.needed_gb


def peak_tokens_per_s(job: Job, gpu: Gpu, gpu_count: int, precision: Precision) -> float:
    """The speed at the dense peak: 6 FLOPs for each active parameter and token, or 4 when the base is frozen."""
    tflops = gpu.peak_tflops(precision) or gpu.half_tflops
    return gpu_count * tflops * 1e12 / (2 * work_of(job).matmul_passes * job.model.active_params_b * 1e9)
