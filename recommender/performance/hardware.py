"""The rates that a GPU holds for hours."""

import math
from functools import lru_cache

from runfare.catalog.fitted import Constants
from runfare.catalog.gpu import Gpu
from runfare.catalog.tables import built_in_gpus

_SAME_SILICON = {"Turing": "Volta"}  # made on one process, so a FLOP costs them the same energy


@lru_cache(maxsize=512)
def matmul_flops(gpu: Gpu, constants: Constants) -> float:
    """16-bit FLOPs a second. A card with many TFLOPS for each watt cannot keep up its best burst."""
    burst = gpu.measured_matmul_tflops or _likely_burst_tflops(gpu, constants.power_exponent)
    derating = math.pow(_tflops_per_watt(gpu), -constants.power_exponent)
    return min(burst * constants.matmul_efficiency * derating, gpu.half_tflops) * 1e12


def streaming_bandwidth(gpu: Gpu, constants: Constants) -> float:
    """Bytes a second through norms, activations and casts, which also do a little arithmetic on the FP32 units."""
    vector_tflops = gpu.fp32_tflops or gpu.half_tflops / 8  # between the catalog's graphics and compute chips
    return 1 / (1 / (gpu.mem_bw_gbs * 1e9) + constants.vector_flops_per_byte / (vector_tflops * 1e12))


def fp8_speedup(gpu: Gpu) -> float:
    return max((gpu.fp8_dense_tflops or 0) / gpu.half_tflops, 1)


def outruns_portable_kernels(gpu: Gpu) -> bool:
    """Common attention kernels are written for Ampere's instructions, which Ada and the RTX cards share.

    Older and AMD cards run ports of them. Hopper and later data-centre chips, the only ones above 600 TFLOPS, need
    other instructions to reach their peak.
    """
    return gpu.half_tflops > 600 or gpu.needs_rocm or not gpu.bf16_dense_tflops


def _tflops_per_watt(gpu: Gpu) -> float:
    """Without a rated power, the catalog's trend: 1 at 400 TFLOPS, and twice that at four times the size."""
    return gpu.half_tflops / gpu.tdp_w if gpu.tdp_w else math.sqrt(gpu.half_tflops / 400)


def _likely_burst_tflops(gpu: Gpu, power_exponent: float) -> float:
    """For a card that nobody measured: scaled from the middle one of its vendor's measured cards."""
    measured = [(card, card.measured_matmul_tflops) for card in built_in_gpus().values() if card.measured_matmul_tflops]
    shares = sorted(
        tflops / card.half_tflops * math.pow(_tflops_per_watt(card) / _tflops_per_watt(gpu), power_exponent)
        for card, tflops in measured
        if card.needs_rocm == gpu.needs_rocm
    )
    burst = gpu.half_tflops * shares[len(shares) // 2]
    per_watt = [tflops / card.tdp_w for card, tflops in measured if card.tdp_w and _silicon(card) == _silicon(gpu)]
    if not (per_watt and gpu.tdp_w):
        return burst
    # A card with less power than its silicon needs slows down, though less than in proportion, as its voltage falls.
    return math.sqrt(burst * min(burst, gpu.tdp_w * max(per_watt)))


def _silicon(gpu: Gpu) -> tuple[str, bool]:
    """The generation, and whether this is its compute die or its graphics die, which has far more FP32 units."""
    compute_die = gpu.half_tflops > 6 * (gpu.fp32_tflops or math.inf)
    return _SAME_SILICON.get(gpu.architecture, gpu.architecture), compute_die
