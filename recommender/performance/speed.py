"""The time of one optimizer step on one GPU: computation, memory traffic, kernel launches and communication.

Arithmetic and memory traffic add up, because the kernels that are bound by each run one after another. The host
launches kernels while the GPU works, so launch time counts only when the GPU has to wait for it.
"""

import math

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.catalog.tables import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import Software, software_of
from runfare.recommender.performance.hardware import (
    Links,
    fp8_speedup,
    links_of,
    matmul_flops,
    outruns_portable_kernels,
    streaming_bandwidth,
)
from runfare.recommender.performance.setup import RECOMPUTED, Cluster, Layout, Setup
from runfare.recommender.performance.work import HALF, WITHOUT_MASTER_WEIGHTS, Work, work_of

# Assumptions, not fitted.
HOST_UPDATES_PER_S = 4e9  # parameters that one machine's CPUs update when the optimizer is offloaded
EXPERT_LAUNCHES = 0.2  # eager code loops over the experts, and each takes this share of a dense layer's launches
IN_LAYER_EXPOSED = 0.5  # the next matmul needs the result, so at best half of an exchange within a layer is hidden
PIPELINE_STAGE_CHUNKS = 3  # interleaving, which divides the pipeline's idle time


class Scenario(Struct, frozen=True, gc=False):
    """A job on a cluster, with the rates that are the same for every setup."""

    job: Job
    cluster: Cluster
    gpus: int
    constants: Constants
    work: Work
    software: Software
    links: Links
    flops: float  # sustained by one GPU in 16-bit matrix multiplications
    bandwidth: float  # bytes a second through its other kernels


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


def scenario_of(job: Job, cluster: Cluster, constants: Constants) -> Scenario:
    return Scenario(
        job,
        cluster,
        cluster.size,
        constants,
        work_of(job),
        software_of(job.framework, constants),
        links_of(cluster.gpu, cluster.gpus_per_node, cluster.nodes),
        matmul_flops(cluster.gpu, constants),
        streaming_bandwidth(cluster.gpu, constants),
    )


def peak_speed(job: Job, gpu: Gpu, precision: Precision) -> float:
    """One GPU's tokens a second at the dense peak: 6 FLOPs for each active parameter, or 4 with a frozen base."""
    tflops = gpu.peak_tflops(precision) or gpu.half_tflops
    return tflops * 1e12 / (2 * job.method_spec.matmul_passes * job.model.active_params_b * 1e9)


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
    computing = math.hypot(busy, _launch_seconds(scenario, layout, again))  # a smooth maximum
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
    if job.method_spec.adapters:
        trips += constants.adapter_traffic
    else:
        weight_bytes += 2 * HALF
    if job.method_spec.quantised:
        weight_bytes += constants.dequantise_bytes * traffic * (2 + again)
    activations = tokens * HALF * (work.width * trips * (3 + again) + job.model.vocab * traffic)
    return activations + work.layer_params * work.held_share(layout.expert) / layout.slices * weight_bytes


def _launch_seconds(scenario: Scenario, layout: Layout, again: float) -> float:
    """For one micro-batch."""
    model = scenario.job.model
    seconds = model.layers / layout.pipeline * scenario.software.layer_launch_s * (3 + again) / 3
    seconds *= math.pow(1 + EXPERT_LAUNCHES * model.experts / layout.expert, scenario.software.eager_share)
    return seconds * (1 + scenario.constants.adapter_launches) if scenario.job.method_spec.adapters else seconds


def _optimizer_seconds(scenario: Scenario, layout: Layout) -> float:
    work = scenario.work
    shares = layout.slices if layout.sharding == "ddp" else scenario.gpus / layout.copies
    if layout.offload:  # gradients go down to the host, and new weights come back
        transfer = 2 * work.gradient_bytes / scenario.links.host
        return (transfer + work.trained_params * scenario.cluster.gpus_per_node / HOST_UPDATES_PER_S) / shares
    return 2 * (work.optimizer_bytes + work.gradient_bytes) / shares / scenario.bandwidth


def waiting_seconds(scenario: Scenario, setup: Setup, computing: float) -> float:
    """`computing` is the time of one micro-batch, behind which some of the exchanges hide."""
    layout, repeats = setup.layout, setup.accumulation
    if scenario.gpus == 1 and not layout.stream_weights:
        return 0.0
    each, last, after = _data_parallel_seconds(scenario, setup)
    exposed = scenario.software.exposed
    waiting = (repeats - 1) * _unhidden(each, computing, exposed) + _unhidden(each + last, computing, exposed)
    waiting += after
    if layout.replica_gpus > 1 or layout.expert > 1:
        waiting += repeats * (_model_parallel_seconds(scenario, setup) + _context_parallel_seconds(scenario, setup))
        waiting += computing * (layout.pipeline - 1) / PIPELINE_STAGE_CHUNKS
    return waiting + (waiting + repeats * computing) * scenario.links.straggling


def _unhidden(sending: float, computing: float, exposed: float) -> float:
    return sending - (1 - exposed) * min(sending, computing)


def _data_parallel_seconds(scenario: Scenario, setup: Setup) -> tuple[float, float, float]:
    """Sending during every micro-batch, during the last one alone, and after the optimizer, when nothing hides it."""
    work, layout, links = scenario.work, setup.layout, scenario.links
    held = work.held_share(layout.expert) / layout.slices
    group = scenario.gpus / layout.copies
    link = links.local if group <= scenario.cluster.gpus_per_node else links.ring
    per_byte = held * (1 - layout.slices / group) / link
    gradients = work.gradient_bytes * per_byte
    each = last = after = 0.0
    if layout.sharding == "fsdp":  # the weights are gathered for the forward pass and again for the backward pass
        each = 2 * work.weight_bytes * per_byte + gradients
    elif layout.sharding == "ddp":  # an all-reduce sends everything twice, in 32 bits if the master weights are
        last = 2 * gradients * (1 if scenario.job.optimizer in WITHOUT_MASTER_WEIGHTS else 2)
    else:  # the gradients are scattered, and the updated weights gathered; tuned stacks do that in the next step
        each, last = (gradients, 0.0) if layout.sharding == "zero2" else (0.0, gradients)
        last, after = (last + gradients, 0.0) if scenario.software.kind == "tuned" else (last, gradients)
    last += 2 * work.gradient_bytes / group * (1 - 1 / layout.copies) / links.remote  # the copies add up their shards
    if layout.stream_weights:
        each += 2 * work.weight_bytes * (1 / group if layout.sharding == "fsdp" else held) / links.host
    return each, last, after


def _model_parallel_seconds(scenario: Scenario, setup: Setup) -> float:
    """For one micro-batch. A layer exchanges activations twice in each pass."""
    model, layout, links = scenario.job.model, setup.layout, scenario.links
    tokens = scenario.job.seq_len * setup.micro_batch / layout.context
    exchanges = model.layers / layout.pipeline * 2 * (2 + RECOMPUTED[setup.recompute])
    activations = exchanges * tokens * model.hidden * HALF
    per_node = scenario.cluster.gpus_per_node
    tensor_link = links.local if layout.tensor <= per_node else links.ring
    reducing = 2 * activations * (1 - 1 / layout.tensor) / tensor_link * IN_LAYER_EXPOSED
    routed = activations / layout.tensor * model.active_experts * (1 - 1 / layout.expert)
    leaving = max(1 - per_node / layout.expert, 0)
    return reducing + routed * max((1 - leaving) / links.local, leaving / links.remote * IN_LAYER_EXPOSED)


def _context_parallel_seconds(scenario: Scenario, setup: Setup) -> float:
    """For one micro-batch. The other GPUs' keys and values arrive in each pass, and then their gradients."""
    model, layout, links = scenario.job.model, setup.layout, scenario.links
    others = scenario.job.seq_len * setup.micro_batch * (1 - 1 / layout.context)
    per_token = 2 * max(model.kv_heads / layout.tensor, 1) * model.head_dim * HALF
    exchanges = model.layers / layout.pipeline * (3 + RECOMPUTED[setup.recompute])
    link = links.local if layout.tensor * layout.context <= scenario.cluster.gpus_per_node else links.ring
    return exchanges * others * per_token / link * IN_LAYER_EXPOSED
