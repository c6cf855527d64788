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
from runfare.recommender.performance.scenario import Scenario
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


def step_tokens(scenario: Scenario, setup: Setup) -> float:
    """Tokens in one step, for each GPU."""
    return scenario.job.seq_len * setup.micro_batch * setup.accumulation / setup.layout.replica_gpus


def step_time(scenario: Scenario, setup: Setup) -> StepTime:
    layout, repeats = setup.layout, setup.accumulation
    tokens = scenario.job.seq_len * setup.micro_batch / layout.replica_gpus
    again = RECOMPUTED[setup.recompute] * scenario.constants.recompute_cost
    matmul = tokens * _matmul_seconds(scenario, setup, again)
    attention = tokens * _attention_seconds(scenario, again)
    traffic = _bytes_moved(scenario, layout, tokens, again) / scenario.bandwidth
    busy = matmul + attention + traffic
    computing = math.hypot(busy, _launch_seconds(scenario, layout, again))  # a maximum with a rounded corner
    return StepTime(
        matmul * repeats,
        attention * repeats,
        traffic * repeats,
        (computing - busy) * repeats,
        waiting_seconds(scenario, setup, computing),
        _optimizer_seconds(scenario, layout),
    )


def _matmul_seconds(scenario: Scenario, setup: Setup, again: float) -> float:
    """For one token. The output layer stays in 16 bits and is not recomputed."""
    job, work, layout, cluster = scenario.job, scenario.work, setup.layout, scenario.cluster
    layers = work.layer_flops * (work.matmul_passes + again)
    if cluster.precision == "fp8":
        layers /= fp8_speedup(cluster.gpu)
    rows = job.seq_len * setup.micro_batch / layout.context
    if job.model.experts:
        rows *= job.model.active_experts * layout.expert / job.model.experts
    # The faster the GPU, the larger a matrix must be to keep all of it busy.
    half_filling = scenario.constants.half_fill_outputs * cluster.gpu.half_tflops
    slowdown = 1 + half_filling * layout.tensor / (rows * job.model.hidden)
    seconds = (layers + work.head_flops * work.matmul_passes) * slowdown / scenario.flops
    return max(seconds, 1 / peak_speed(job, cluster.gpu, cluster.precision))


def _attention_seconds(scenario: Scenario, again: float) -> float:
    """For one token."""
    cost = scenario.software.attention_cost
    if scenario.software.kind != "tuned" and outruns_portable_kernels(scenario.cluster.gpu):
        cost *= scenario.constants.portable_attention_cost
    return scenario.work.attention_flops * (3 + again) * cost / scenario.flops


def _bytes_moved(scenario: Scenario, layout: Layout, tokens: float, again: float) -> float:
    """For one micro-batch: norms, activations, adapters, casts and the loss, then the weights and their gradients."""
    job, work, constants, traffic = scenario.job, scenario.work, scenario.constants, scenario.software.traffic
    trips = traffic * (1 + constants.fp8_cast_traffic) if scenario.cluster.precision == "fp8" else traffic
    weight_bytes = HALF * (2 + again)
    if job.method == "full":
        weight_bytes += 2 * HALF
    else:
        trips += constants.adapter_traffic
    if job.method == "qlora":
        weight_bytes += constants.dequantise_bytes * traffic * (2 + again)
    activations = tokens * HALF * (work.width * trips * (3 + again) + job.model.vocab * traffic)
    return activations + work.layer_params * work.held_share(layout.expert) / layout.slices * weight_bytes


def _launch_seconds(scenario: Scenario, layout: Layout, again: float) -> float:
    """For one micro-batch."""
    model = scenario.job.model
    seconds = model.layers / layout.pipeline * scenario.software.layer_launch_s * (3 + again) / 3
    seconds *= math.pow(1 + EXPERT_LAUNCHES * model.experts / layout.expert, scenario.software.eager_share)
    return seconds if scenario.job.method == "full" else seconds * (1 + scenario.constants.adapter_launches)


def _optimizer_seconds(scenario: Scenario, layout: Layout) -> float:
    work = scenario.work
    shares = layout.slices if layout.sharding == "ddp" else scenario.gpus / layout.copies
    if layout.offload:  # gradients go down to the host, and new weights come back
        transfer = 2 * work.gradient_bytes / scenario.links.host
        return (transfer + work.trained_params * scenario.cluster.gpus_per_node / HOST_UPDATES_PER_S) / shares
    return 2 * (work.optimizer_bytes + work.gradient_bytes) / shares / scenario.bandwidth
