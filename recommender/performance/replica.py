"""One replica of a served model under continuous batching: its memory, prefill, decode steps and queue."""

import math
from functools import cache, lru_cache

from msgspec import Struct

from runfare.catalog.gpu import Gpu
from runfare.catalog.hf_config import WEIGHT_BYTES, quantized
from runfare.catalog.model import Model, WeightPrecision
from runfare.catalog.tables import Constant, fitted_constants, read_rows
from runfare.recommender.performance.hardware import has_fabric, links_of, matmul_flops
from runfare.recommender.performance.memory import GB

CONSTANTS_FILE = "fitted_serving.csv"

# Assumptions, not fitted.
MEMORY_SHARE = 0.9  # that the engines take by default
WORKSPACE_BYTES = 1.5e9  # activations and CUDA graphs
ATTENTION_COST = 1.5  # of a FLOP in attention, against one in a matrix product
FP4_SPEEDUP = 3  # over 16 bits, of a peak of 4, since activations must be quantized too
STEPS_BEFORE_FIRST_TOKEN = 3  # the one under way, the one that schedules the request, and its own


class Engine(Struct, frozen=True):
    most_requests: int  # that a saturated replica runs at once
    native_runtime: bool  # schedules in C++, and keeps an 8-bit cache beside 8-bit or 4-bit floating-point weights
    reserves_output: bool  # admits a request only if its whole answer will fit


ENGINES = {
    "vllm": Engine(512, native_runtime=False, reserves_output=False),
    "sglang": Engine(512, native_runtime=False, reserves_output=False),
    "tensorrt-llm": Engine(2048, native_runtime=True, reserves_output=True),
}


class ServingConstants(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Every fitted number of the serving estimate. data/fitted_serving.csv says what each one means."""

    matmul_share: float
    weight_bandwidth_share: float
    cache_bandwidth_share: float
    weight_only_cost: float
    expert_cost: float
    step_ms: float
    request_us: float
    native_runtime_share: float
    layer_us: float
    expert_layer_us: float
    all_reduce_us: float
    pcie_latency_cost: float
    rocm_cost: float
    spread: float
    software_spread: float


@cache
def serving_constants() -> ServingConstants:
    return ServingConstants(**{row.name: row.value for row in read_rows(CONSTANTS_FILE, Constant)})


class Operation(Struct, frozen=True, kw_only=True):
    """A replica with a steady number of requests outstanding."""

    concurrency: float
    output_tokens_per_s: float  # of the whole replica
    tokens_per_s_per_user: float
    ttft_s: float
    memory_gb: float  # that weights, workspace and cache take on one GPU


class Replica:
    """`gpus` are tensor parallel. Bytes and FLOPs here are those of one GPU."""

    def __init__(
        self,
        model: Model,
        gpu: Gpu,
        *,
        gpus: int,
        vram_gb: float,
        engine: str,
        precision: WeightPrecision,
        input_tokens: int,
        output_tokens: int,
    ) -> None:
        self.model, self.gpu, self.gpus, self.engine = model, gpu, gpus, ENGINES[engine]
        self.input_tokens, self.output_tokens = input_tokens, output_tokens
        weights = (model if precision == model.weight_precision else quantized(model, precision)).weights_gb * 1e9
        head = model.vocab * model.hidden
        self._routed_share = model.active_experts / model.experts if model.experts else 1.0
        idle = (model.params_b - model.active_params_b) * 1e9
        experts = idle / (1 - self._routed_share) if self._routed_share < 1 else 0.0

        self._fixed_bytes = weights / gpus + WORKSPACE_BYTES
        self._expert_bytes = experts * WEIGHT_BYTES[precision] / gpus
        # The input embedding is looked up, not read whole.
        self._dense_bytes = max(weights - (0 if model.tied_embeddings else 2 * head), 0) / gpus - self._expert_bytes
        self._expert_flops = 2 * experts * self._routed_share / gpus
        in_layers = model.active_params_b * 1e9 - head * (1 if model.tied_embeddings else 2)
        self._dense_flops = 2 * in_layers / gpus - self._expert_flops
        self._head_flops = 2 * head / gpus
        self._speedup = _native_speedup(gpu, precision)
        self._weight_only = precision != "bf16" and self._speedup == 1
        self._flops = matmul_flops(gpu, fitted_constants())
        sent = 2 * model.layers * 2 * (1 - 1 / gpus) * model.hidden * 2  # two all-reduces a layer, of 16-bit numbers
        self._exchange_s = sent / links_of(gpu, gpus, 1).local

        # A KV head cannot be split, so GPUs beyond their number hold copies.
        values = model.kv_values or 2 * model.head_dim * max(model.kv_heads / gpus, 1)
        small_cache = self.engine.native_runtime and precision in ("fp8", "fp4") and gpu.fp8_dense_tflops
        token_bytes = values * (1 if small_cache else 2) * model.layers
        mean, whole = (self._attended(input_tokens + share * output_tokens) for share in (0.5, 1))
        self._cache_bytes = token_bytes * mean
        self._held_bytes = token_bytes * (whole if self.engine.reserves_output else mean)
        per_token = 4 * model.layers * model.heads / gpus
        self._decode_attention = per_token * (model.kv_values or model.head_dim) * mean
        self._prefill_attention = per_token * model.head_dim * self._attended(input_tokens / 2)

        self.needed_gb = (self._fixed_bytes + token_bytes * whole) / MEMORY_SHARE / GB  # to answer one request
        self.fits = self.needed_gb <= vram_gb * (1 + 1e-9)
        self.capacity = max((vram_gb * GB * MEMORY_SHARE - self._fixed_bytes) / self._held_bytes, 1)

    @property
    def saturated(self) -> float:
        """The most requests that it runs at once."""
        return min(self.capacity, self.engine.most_requests)

    @property
    def software_doubt(self) -> int:
        """Speed depends on the engine's build more for a mixture of experts, and more again on AMD."""
        return bool(self.model.experts) + 2 * self.gpu.needs_rocm

    def at(self, concurrency: float, constants: ServingConstants) -> Operation:
        """Requests beyond those whose caches fit wait for one to finish."""
        batch, tokens = min(concurrency, self.capacity), self.output_tokens
        prefill, step = self._prefill_s(constants), self._step_s(batch, constants)
        cycle = tokens * step + batch * prefill  # in which `batch` requests are answered
        # Random arrivals come in bunches of about the root of the batch, and a request waits for half of its bunch.
        waiting = prefill * (math.sqrt(batch) - 1) / 2 + (concurrency - batch) / batch * cycle
        return Operation(
            concurrency=concurrency,
            output_tokens_per_s=batch * tokens / cycle,
            tokens_per_s_per_user=tokens / (cycle - prefill),
            ttft_s=prefill + STEPS_BEFORE_FIRST_TOKEN * step + waiting,
            memory_gb=(self._fixed_bytes + batch * self._held_bytes) / GB,
        )

    def spread(self, constants: ServingConstants) -> float:
        """The factor that bounds an 80% range."""
        added = math.sqrt(self.software_doubt) * math.log(constants.software_spread)
        return math.exp(math.hypot(math.log(constants.spread), added))

    def _attended(self, context: float) -> float:
        """Tokens that a layer attends to, on average over the layers."""
        model = self.model
        in_window = min(context, model.sliding_window or context)
        return (model.attention_share - model.sliding_share) * context + model.sliding_share * in_window

    def _token_s(self, constants: ServingConstants) -> float:
        """One token through the layers' matrix products."""
        flops = (self._dense_flops + self._expert_flops * constants.expert_cost) / self._speedup
        return flops * (constants.weight_only_cost if self._weight_only else 1) / self._flops / constants.matmul_share

    def _prefill_s(self, constants: ServingConstants) -> float:
        attention = ATTENTION_COST * self._prefill_attention / self._flops / constants.matmul_share
        return self.input_tokens * (self._token_s(constants) + attention + self._exchange_s) * self._cost(constants)

    def _step_s(self, batch: float, constants: ServingConstants) -> float:
        """Reading and arithmetic overlap, so each pair counts as the root of its summed squares."""
        bandwidth, flops = self.gpu.mem_bw_gbs * 1e9, self._flops * constants.matmul_share
        touched = 1 - math.pow(1 - self._routed_share, batch)
        weights = (self._dense_bytes + self._expert_bytes * touched) / bandwidth / constants.weight_bandwidth_share
        products = batch * (self._token_s(constants) + self._head_flops / flops)
        cache_read = self._cache_bytes / bandwidth / constants.cache_bandwidth_share
        attention = batch * math.hypot(cache_read, ATTENTION_COST * self._decode_attention / flops)

        all_reduce_us = constants.all_reduce_us * (1 if has_fabric(self.gpu) else constants.pcie_latency_cost)
        layer_us = constants.layer_us + all_reduce_us * math.log2(self.gpus)
        layer_us += constants.expert_layer_us if self.model.experts else 0
        host = constants.step_ms / 1e3 + batch * constants.request_us / 1e6
        host *= constants.native_runtime_share if self.engine.native_runtime else 1
        overhead = self.model.layers * layer_us / 1e6 + batch * self._exchange_s + host
        return (math.hypot(weights, products) + attention + overhead) * self._cost(constants)

    def _cost(self, constants: ServingConstants) -> float:
        return constants.rocm_cost if self.gpu.needs_rocm else 1.0


@lru_cache(maxsize=512)
def _native_speedup(gpu: Gpu, precision: WeightPrecision) -> float:
    """Over 16-bit arithmetic. At 1, the weights are widened to 16 bits before they are multiplied."""
    if not gpu.fp8_dense_tflops:
        return 1
    if precision == "fp4":
        return FP4_SPEEDUP if gpu.architecture.startswith(("Blackwell", "CDNA 4")) else 1
    return gpu.fp8_dense_tflops / gpu.half_tflops if precision == "fp8" else 1
