"""Where one GPU's time goes in one optimizer step.

Arithmetic and memory traffic add up, because the kernels that are bound by each run one after another. The host
launches them while the GPU works, so it shows only when the GPU runs dry.
"""

import math

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.job import Job
from runfare.recommender.performance.communication import waiting_seconds
from runfare.recommender.performance.hardware import fp8_speedup, outruns_portable_kernels
from runfare.recommender.performance.run import Run
from runfare.recommender.performance.setup import RECOMPUTED, Layout, Setup
from runfare.recommender.performance.work import HALF

# Assumptions, not fitted.
HOST_UPDATES_PER_S = 4e9  # parameters that one machine's CPUs update when the optimizer is offloaded
EXPERT_LAUNCHES = 0.2  # eager code loops over the experts, and each takes this share of a dense layer's launches


class StepTime(Struct, frozen=True, gc=False):
    """Seconds, with recomputation counted in the part that it repeats."""

    matmul: float
    attention: float
    memory_traffic: float
    host: float
    communication: float
    optimizer: float

    @property
    def total(self) -> float:
        return self.matmul + self.attention + self.memory_traffic + self.host + self.communication + self.optimizer


def peak_speed(job: Job, gpu: Gpu, precision: Precision) -> float:
    """One GPU's tokens a second at the dense peak: 6 FLOPs for each active parameter, or 4 with a frozen base."""
    tflops = gpu.peak_tflops(precision) or gpu.half_tflops
    return tflops * 1e12 / ((6 if job.method == "full" else 4) * job.model.active_params_b * 1e9)


def step_tokens(run: Run, setup: Setup) -> float:
    """Tokens in one step, for each GPU."""
    return run.job.seq_len * setup.micro_batch * setup.accumulation / setup.layout.replica_gpus


def step_time(run: Run, setup: Setup) -> StepTime:
    layout, repeats = setup.layout, setup.accumulation
    tokens = run.job.seq_len * setup.micro_batch / layout.replica_gpus
    again = RECOMPUTED[setup.recompute] * run.constants.recompute_cost
    matmul = tokens * _matmul_seconds(run, setup, again)
    attention = tokens * _attention_seconds(run, again)
    traffic = _bytes_moved(run, layout, tokens, again) / run.bandwidth
    busy = matmul + attention + traffic
    computing = math.hypot(busy, _launch_seconds(run, layout, again))  # a maximum with a rounded corner
    return StepTime(
        matmul * repeats,
        attention * repeats,
        traffic * repeats,
        (computing - busy) * repeats,
        waiting_seconds(run, setup, computing),
        _optimizer_seconds(run, layout),
    )


def _matmul_seconds(run: Run, setup: Setup, again: float) -> float:
    """For one token. The output layer stays in 16 bits and is not recomputed."""
    job, work, layout, cluster = run.job, run.work, setup.layout, run.cluster
    layers = work.layer_flops * (work.matmul_passes + again)
    if cluster.precision == "fp8":
        layers /= fp8_speedup(cluster.gpu)
    rows = job.seq_len * setup.micro_batch / layout.context
    if job.model.experts:
        rows *= job.model.active_experts * layout.expert / job.model.experts
    # The faster the GPU, the larger a matrix must be to keep all of it busy.
    half_filling = run.constants.half_fill_outputs * cluster.gpu.half_tflops
    slowdown = 1 + half_filling * layout.tensor / (rows * job.model.hidden)
    seconds = (layers + work.head_flops * work.matmul_passes) * slowdown / run.flops
    return max(seconds, 1 / peak_speed(job, cluster.gpu, cluster.precision))


def _attention_seconds(run: Run, again: float) -> float:
    """For one token."""
    cost = run.software.attention_cost
    if run.software.kind != "tuned" and outruns_portable_kernels(run.cluster.gpu):
        cost *= run.constants.portable_attention_cost
    return run.work.attention_flops * (3 + again) * cost / run.flops


def _bytes_moved(run: Run, layout: Layout, tokens: float, again: float) -> float:
    """For one micro-batch: norms, activations, adapters, casts and the loss, then the weights and their gradients."""
    job, work, constants, traffic = run.job, run.work, run.constants, run.software.traffic
    trips = traffic * (1 + constants.fp8_cast_traffic) if run.cluster.precision == "fp8" else traffic
    weight_bytes = HALF * (2 + again)
    if job.method == "full":
        weight_bytes += 2 * HALF
    else:
        trips += constants.adapter_traffic
    if job.method == "qlora":
        weight_bytes += constants.dequantise_bytes * traffic * (2 + again)
    activations = tokens * HALF * (work.width * trips * (3 + again) + job.model.vocab * traffic)
    return activations + work.layer_params * work.held_share(layout.expert) / layout.slices * weight_bytes


def _launch_seconds(run: Run, layout: Layout, again: float) -> float:
    """For one micro-batch."""
    model = run.job.model
    seconds = model.layers / layout.pipeline * run.software.layer_launch_s * (3 + again) / 3
    if run.software.kind == "eager":
        seconds *= 1 + EXPERT_LAUNCHES * model.experts / layout.expert
    return seconds if run.job.method == "full" else seconds * (1 + run.constants.adapter_launches)


def _optimizer_seconds(run: Run, layout: Layout) -> float:
    work = run.work
    shares = layout.slices if layout.sharding == "ddp" else run.gpus
    if layout.offload:  # gradients go down to the host, and new weights come back
        transfer = 2 * work.gradient_bytes / run.links.host
        return (transfer + work.trained_params * run.cluster.gpus_per_node / HOST_UPDATES_PER_S) / shares
    return 2 * (work.optimizer_bytes + work.gradient_bytes) / shares / run.bandwidth
