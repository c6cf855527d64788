"""Batched decoding, from memory bandwidth and the KV cache. No measurement backs this model."""

from runfare.catalog.gpu import Gpu, Precision
from runfare.catalog.tables import fitted_constants
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.hardware import fp8_speedup, has_fabric, links_of, matmul_flops
from runfare.recommender.performance.memory import GB, with_headroom
from runfare.recommender.performance.setup import Hardware
from runfare.recommender.performance.speed import peak_speed
from runfare.recommender.performance.work import HALF, work_of

# Assumptions, none of them fitted.
MOST_SEQUENCES = 256  # decoded at once by one replica
BANDWIDTH_SHARE = 0.7
LAYER_SECONDS = 50e-6  # launching a layer's kernels, and its share of scheduling and sampling
FABRIC_LATENCY_SECONDS = 15e-6  # of one small all-reduce
PCIE_LATENCY_SECONDS = 60e-6
SPREAD = 2.0

_TRAINING_OVER_SERVING_FLOPS = 3


class ServingModel:
    """The `JobModel` of an inference workload. It covers one server."""

    fitted = False

    def __init__(self, job: Job) -> None:
        self.job = job

    def fit(self, hardware: Hardware, precision: Precision) -> Fit | TooBig | None:
        if hardware.nodes > 1:
            return None
        return serving_fit(
            self.job, hardware.gpu, vram_gb=hardware.vram_gb, gpu_count=hardware.count, precision=precision
        )

    def unchecked_speed(self, hardware: Hardware, precision: Precision) -> float:
        vram_gb = hardware.vram_gb
        while True:
            fit = serving_fit(self.job, hardware.gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)
            if isinstance(fit, Fit):
                return fit.tokens_per_s
            vram_gb = 1.25 * max(vram_gb, fit.needed_gb)

    def peak_speed(self, hardware: Hardware, precision: Precision) -> float:
        return hardware.count * peak_speed(self.job, hardware.gpu, precision) * _TRAINING_OVER_SERVING_FLOPS


def serving_fit(job: Job, gpu: Gpu, *, vram_gb: float, gpu_count: int, precision: Precision) -> Fit | TooBig:
    """Generated tokens a second from all the GPUs, with requests that grow to `job.seq_len` tokens of context.

    The GPUs form replicas of the tensor-parallel size that gives the most. `micro_batch` is the sequences that a
    replica decodes at once.
    """
    work, model = work_of(job), job.model
    weight_bytes = model.params_b * 1e9 * HALF - (work.layer_params if precision == "fp8" else 0)
    best: Fit | None = None
    for tensor in (size for size in range(1, gpu_count + 1) if gpu_count % size == model.heads % size == 0):
        weights = weight_bytes / tensor
        # A KV head cannot be split, so GPUs beyond their number hold copies.
        cache = 2 * HALF * model.layers * model.head_dim * max(model.kv_heads / tensor, 1) * job.seq_len
        batch = MOST_SEQUENCES
        while batch and with_headroom((weights + batch * cache) / GB) > vram_gb:
            batch = batch * 7 // 8
        if not batch:
            continue
        seconds = _decode_seconds(job, gpu, precision, tensor, batch, weights, cache)
        speed = gpu_count / tensor * batch / seconds
        if best is None or speed > best.tokens_per_s:
            best = Fit(
                tokens_per_s=speed,
                low=speed / SPREAD,
                high=speed * SPREAD,
                memory_gb=(weights + batch * cache) / GB,
                launch=Launch(sharding="none", micro_batch=batch, checkpointing=False, tensor_parallel=tensor),
            )
    return best or TooBig(needed_gb=with_headroom((weights + cache) / GB))


def _decode_seconds(
    job: Job, gpu: Gpu, precision: Precision, tensor: int, batch: int, weights: float, cache: float
) -> float:
    """One token for every sequence: read the weights and the caches, which are half full on average, and multiply."""
    work, model = work_of(job), job.model
    unused_experts = (1 - model.active_experts / model.experts) ** batch if model.experts else 0.0
    read = weights * (1 - unused_experts * work.expert_params / (model.params_b * 1e9)) + batch * cache / 2
    flops = work.layer_flops / (fp8_speedup(gpu) if precision == "fp8" else 1) + work.head_flops + work.attention_flops
    seconds = read / (gpu.mem_bw_gbs * 1e9 * BANDWIDTH_SHARE) + model.layers * LAYER_SECONDS
    seconds += batch * flops / tensor / matmul_flops(gpu, fitted_constants())
    if tensor > 1:
        latency = FABRIC_LATENCY_SECONDS if has_fabric(gpu) else PCIE_LATENCY_SECONDS
        sent = 2 * (1 - 1 / tensor) * batch * model.hidden * HALF
        seconds += 2 * model.layers * (latency + sent / links_of(gpu, tensor, 1).local)
    return seconds
