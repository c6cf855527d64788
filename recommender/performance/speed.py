"""The time of one optimizer step on one GPU: computation, memory traffic, kernel launches and communication.

Arithmetic and memory traffic add up, because the kernels that are bound by each run one after another. The host
launches kernels while the GPU works, so launch time counts only when the GPU has to wait for it.
"""

import math

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.catalog.tables import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import Software, attention_kernel, software_of
from runfare.recommender.performance.hardware import (
    Links,
    attention_flops,
    cache_bytes,
    core_bandwidth,
    fp8_speedup,
    links_of,
    matmul_flops,
)
from runfare.recommender.performance.setup import RECOMPUTED, Cluster, Layout, Setup
from runfare.recommender.performance.work import HALF, WITHOUT_MASTER_WEIGHTS, Work, work_of

# Assumptions, not fitted.
HOST_UPDATES_PER_S = 4e9  # parameters that one machine's CPUs update when the optimizer is offloaded
EXPERT_LAUNCHES = 0.3  # eager code loops over the experts, and each takes this share of a dense layer's launches
QUANTISED_LAUNCHES = 1.5  # unpacking a weight takes about half as many kernels as its adapter
ATTENTION_PASSES = 3.5  # the backward pass computes the scores again, and then four products to the forward's two
SCORE_TRIPS = 12  # eager attention scales, masks, widens, normalises and narrows every score, in each pass
LENGTH_VARIATION = 0.12  # the standard deviation of an unpacked micro-batch's length, over its mean
USUAL_HEAD_DIM = 128  # a wider head no longer fits the on-chip memory that attention kernels tile it into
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
    attention_flops: float  # and in its attention kernel
    memory_s: float  # for a byte that its other kernels move through memory
    core_s: float  # and for the cores to handle that byte
    cache_bytes: float

    @property
    def byte_s(self) -> float:
        return self.memory_s + self.core_s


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
    gpu, software = cluster.gpu, software_of(job, constants)
    tuned = software.kind == "tuned"
    porting = constants.rocm_cost if gpu.needs_rocm and not tuned else 1
    return Scenario(
        job,
        cluster,
        cluster.size,
        constants,
        work_of(job),
        software,
        links_of(gpu, cluster.gpus_per_node, cluster.nodes),
        matmul_flops(gpu, constants) / porting,
        attention_flops(gpu, "flash3" if tuned else attention_kernel(job), constants) / porting,
        porting / (gpu.mem_bw_gbs * 1e9),
        porting / core_bandwidth(gpu, constants),
        cache_bytes(gpu),
    )


def peak_speed(job: Job, gpu: Gpu, precision: Precision) -> float:
    """One GPU's tokens a second at the dense peak: 2 FLOPs for each active parameter in each pass."""
    tflops = gpu.peak_tflops(precision) or gpu.half_tflops
    passes = job.method_spec.matmul_passes + job.has_reference
    return tflops * 1e12 / (2 * passes * job.model.active_params_b * 1e9)


def step_tokens(scenario: Scenario, setup: Setup) -> float:
    """Tokens in one step, for each GPU."""
    return scenario.work.example_tokens * setup.micro_batch * setup.accumulation / setup.layout.replica_gpus


def step_time(scenario: Scenario, setup: Setup) -> StepTime:
    layout, repeats, work = setup.layout, setup.accumulation, scenario.work
    tokens = work.example_tokens * setup.micro_batch / layout.replica_gpus
    # Forward passes beyond the first: recomputation, and the reference model's.
    again = RECOMPUTED[setup.recompute] * scenario.constants.recompute_cost + work.reference_passes
    weights = work.layer_params * work.held_share(layout.expert) / layout.slices
    reading = weights * HALF * (work.matmul_passes + again) * scenario.memory_s  # goes on while the GPU multiplies
    matmul = math.hypot(tokens * _matmul_seconds(scenario, setup, again), reading)
    attention = tokens * _attention_seconds(scenario, again)
    traffic = _activation_seconds(scenario, layout, tokens, again) + weights * _weight_seconds(scenario, again)
    busy = matmul + attention + traffic
    computing = (busy**3 + _launch_seconds(scenario, layout, again) ** 3) ** (1 / 3)  # a smooth maximum
    return StepTime(
        matmul * repeats,
        attention * repeats,
        traffic * repeats,
        max(computing - busy, 0) * repeats,
        waiting_seconds(scenario, setup, computing),
        _optimizer_seconds(scenario, setup),
    )


def _matmul_seconds(scenario: Scenario, setup: Setup, again: float) -> float:
    """For one token. The output layer stays in 16 bits and is not recomputed."""
    model, work, layout, cluster = scenario.job.model, scenario.work, setup.layout, scenario.cluster
    layers = work.layer_flops * (work.matmul_passes + again)
    if cluster.precision == "fp8":
        layers /= fp8_speedup(cluster.gpu)
    rows = work.example_tokens * setup.micro_batch / layout.context
    if model.experts:
        rows *= model.active_experts * layout.expert / model.experts
    # The faster the GPU, the larger a matrix must be to keep all of it busy.
    half_filling = scenario.constants.half_fill_outputs * cluster.gpu.half_tflops
    slowdown = 1 + half_filling * layout.tensor / (rows * model.hidden)
    return (layers + work.head_flops * (work.matmul_passes + work.reference_passes)) * slowdown / scenario.flops


def _attention_seconds(scenario: Scenario, again: float) -> float:
    """For one token. Eager attention multiplies the whole square, and moves every score through memory."""
    job, work = scenario.job, scenario.work
    if job.attention == "eager":
        moving = work.scores * HALF * SCORE_TRIPS * scenario.byte_s
        return (3 + again) * (2 * work.attention_flops / scenario.flops + moving)
    width = math.sqrt(max(job.model.head_dim / USUAL_HEAD_DIM, 1))
    return work.attention_flops * (ATTENTION_PASSES + again) * width / scenario.attention_flops


def _activation_seconds(scenario: Scenario, layout: Layout, tokens: float, again: float) -> float:
    """For one micro-batch: norms, activations, adapters, casts and the loss.

    The smaller a layer's activations, the more of them the next kernel finds in the cache.
    """
    job, work, constants, software = scenario.job, scenario.work, scenario.constants, scenario.software
    trips = software.traffic * (1 + constants.fp8_cast_traffic if scenario.cluster.precision == "fp8" else 1)
    if job.method_spec.adapters:
        trips += software.adapter_traffic
    routing = 0 if software.kind == "tuned" else work.routed_width * constants.routing_traffic
    layers = HALF * (work.width * trips + routing) * (3 + again)
    layer_bytes = tokens * layout.pipeline * work.width * HALF / job.model.layers
    missed = layer_bytes / (layer_bytes + constants.cache_reach * scenario.cache_bytes)
    loss = job.model.vocab * software.loss_traffic * (1 + work.reference_passes / 2)
    return tokens * (layers * (missed * scenario.memory_s + scenario.core_s) + loss * scenario.byte_s)


def _weight_seconds(scenario: Scenario, again: float) -> float:
    """For one weight in one micro-batch: adding to its gradient, or unpacking it for each pass."""
    if scenario.work.quantised:
        return scenario.constants.dequantise_bytes * (2 + again) * scenario.byte_s
    return 0 if scenario.job.method_spec.adapters else 2 * HALF * scenario.byte_s


def _launch_seconds(scenario: Scenario, layout: Layout, again: float) -> float:
    """For one micro-batch."""
    model, software, constants = scenario.job.model, scenario.software, scenario.constants
    layer = software.layer_launch_s
    if scenario.job.method_spec.adapters:
        layer *= 1 + constants.adapter_launches * (QUANTISED_LAUNCHES if scenario.work.quantised else 1)
    if layout.sharding == "fsdp" and software.kind != "tuned":
        # PEFT has FSDP gather each adapter on its own, which is about half of a layer's modules.
        peft = software.eager_share / 2 if scenario.job.method_spec.adapters and scenario.gpus > 1 else 0
        layer += constants.zero3_launch_ms / 1000 * (1 if layout.by_module else peft)
    if model.experts:
        layer *= (1 + EXPERT_LAUNCHES * model.experts / layout.expert) ** software.eager_share
    return model.layers / layout.pipeline * layer * (3 + again) / 3


def _optimizer_seconds(scenario: Scenario, setup: Setup) -> float:
    work, layout = scenario.work, setup.layout
    shares = layout.slices if layout.sharding == "ddp" else scenario.gpus / layout.copies
    if not layout.offload:
        trips = 2 * (1 + scenario.software.eager_share)  # an unfused update passes over its state several times
        return trips * (work.optimizer_bytes + work.gradient_bytes) / shares * scenario.byte_s
    # Gradients go down to the host, and new weights come back. Only tuned stacks hide adding up the gradients there.
    on_host = work.trained_params * scenario.cluster.gpus_per_node / HOST_UPDATES_PER_S
    sums = 0 if scenario.software.kind == "tuned" else setup.accumulation * scenario.constants.host_sum_cost
    return (2 * work.gradient_bytes / scenario.links.host + on_host * (1 + sums)) / shares


def waiting_seconds(scenario: Scenario, setup: Setup, computing: float) -> float:
    """`computing` is the time of one micro-batch, behind which some of the exchanges hide."""
    layout, repeats = setup.layout, setup.accumulation
    if scenario.gpus == 1 and not layout.stream_weights:
        return 0.0
    each, last, after = _data_parallel_seconds(scenario, setup)
    exposed = scenario.software.exposed
    waiting = (repeats - 1) * _unhidden(each, computing, exposed) + _unhidden(each + last, computing, exposed)
    waiting += after + repeats * computing * _imbalance(scenario, setup)
    if layout.replica_gpus > 1 or layout.expert > 1:
        waiting += repeats * (_model_parallel_seconds(scenario, setup) + _context_parallel_seconds(scenario, setup))
        waiting += computing * (layout.pipeline - 1) / PIPELINE_STAGE_CHUNKS
    return waiting + (waiting + repeats * computing) * scenario.links.straggling


def _imbalance(scenario: Scenario, setup: Setup) -> float:
    """Unpacked batches differ in length, and all GPUs wait for the longest: at every layer if weights are sharded."""
    job = scenario.job
    if job.mean_len is None:
        return 0.0
    batches = 1 if setup.layout.sharding == "fsdp" else setup.accumulation
    longest = LENGTH_VARIATION * math.sqrt(2 * math.log(scenario.gpus / setup.layout.replica_gpus) / batches)
    return max(min(longest, job.seq_len / job.mean_len - 1), 0)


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
    gathers = 2 + work.reference_passes  # for each forward pass, and again for the backward pass
    each = last = after = 0.0
    if layout.sharding == "fsdp":
        each = gathers * work.weight_bytes * per_byte + gradients
    elif layout.sharding == "ddp":  # an all-reduce sends everything twice, in 32 bits if the master weights are
        last = 2 * gradients * (1 if scenario.job.optimizer in WITHOUT_MASTER_WEIGHTS else 2)
    else:  # the gradients are scattered, and the updated weights gathered; tuned stacks do that in the next step
        each, last = (gradients, 0.0) if layout.sharding == "zero2" else (0.0, gradients)
        last, after = (last + gradients, 0.0) if scenario.software.kind == "tuned" else (last, gradients)
    last += 2 * work.gradient_bytes / group * (1 - 1 / layout.copies) / links.remote  # the copies add up their shards
    if layout.stream_weights:
        each += gathers * work.weight_bytes * (1 / group if layout.sharding == "fsdp" else held) / links.host
    return each, last, after


def _model_parallel_seconds(scenario: Scenario, setup: Setup) -> float:
    """For one micro-batch. A layer exchanges activations twice in each pass."""
    model, layout, links = scenario.job.model, setup.layout, scenario.links
    tokens = scenario.work.example_tokens * setup.micro_batch / layout.context
    exchanges = model.layers / layout.pipeline * 2 * (2 + RECOMPUTED[setup.recompute] + scenario.work.reference_passes)
    activations = exchanges * tokens * model.hidden * HALF
    per_node = scenario.cluster.gpus_per_node
    tensor_link = links.local if layout.tensor <= per_node else links.ring
    cost = IN_LAYER_EXPOSED if scenario.software.kind == "tuned" else scenario.constants.tensor_parallel_cost
    reducing = 2 * activations * (1 - 1 / layout.tensor) / tensor_link * cost
    routed = activations / layout.tensor * model.active_experts * (1 - 1 / layout.expert)
    leaving = max(1 - per_node / layout.expert, 0)
    return reducing + routed * max((1 - leaving) / links.local, leaving / links.remote * IN_LAYER_EXPOSED)


def _context_parallel_seconds(scenario: Scenario, setup: Setup) -> float:
    """For one micro-batch. The other GPUs' keys and values arrive in each pass, and then their gradients."""
    model, layout, links = scenario.job.model, setup.layout, scenario.links
    others = scenario.work.example_tokens * setup.micro_batch * (1 - 1 / layout.context)
    per_token = 2 * max(model.kv_heads / layout.tensor, 1) * model.head_dim * HALF
    exchanges = model.layers / layout.pipeline * (3 + RECOMPUTED[setup.recompute] + scenario.work.reference_passes)
    link = links.local if layout.tensor * layout.context <= scenario.cluster.gpus_per_node else links.ring
    return exchanges * others * per_token / link * IN_LAYER_EXPOSED
