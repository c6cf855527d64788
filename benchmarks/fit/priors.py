"""What each fitted constant means, and the round guess that its fit starts from and is pulled towards."""

from typing import NamedTuple


class Prior(NamedTuple):
    guess: float
    meaning: str
    pull: float = 0.25  # what being off by a factor of e costs, where one run's log error costs itself


FIRM = 0.75  # for a share that cannot be far from 1

SPEED = {
    "matmul_efficiency": Prior(0.85, "Share of its best matmul burst that a card of 1 TFLOPS per watt holds", FIRM),
    "power_exponent": Prior(0.15, "That share falls with this power of TFLOPS per watt"),
    "half_fill_outputs": Prior(1000, "Matmul outputs, for each peak TFLOPS, at which a GPU is half used"),
    "recompute_cost": Prior(1, "A checkpointed layer's second run, in forward passes", FIRM),
    "attention_cost": Prior(2, "Attention's time over that of a matmul with its FLOPs"),
    "attention_cost_tuned": Prior(1.5, "The same in tuned frameworks"),
    "portable_attention_cost": Prior(1.5, "Further factor where untuned attention was not written for the chip"),
    "vector_flops_per_byte": Prior(2, "FP32 arithmetic that kernels outside the matmuls do for each byte moved"),
    "traffic_eager": Prior(5, "Trips through memory of each activation in each pass, in eager frameworks"),
    "traffic_fused": Prior(2.5, "The same in fused frameworks"),
    "traffic_tuned": Prior(1.5, "The same in tuned frameworks"),
    "adapter_traffic": Prior(1, "Trips added by LoRA adapters"),
    "fp8_cast_traffic": Prior(0.5, "Share of trips added by casting to FP8"),
    "dequantise_bytes": Prior(2, "Bytes moved to unpack a 4-bit weight, for each of the framework's trips"),
    "launch_ms": Prior(2.5, "Host time to launch one layer, forward and backward"),
    "launch_ms_tuned": Prior(0.75, "The same in tuned frameworks"),
    "adapter_launches": Prior(0.7, "Share of host time added by LoRA adapters"),
}
MEMORY = {
    "activation_scale_eager": Prior(1.5, "Activations kept by eager frameworks, over the count for fused ones"),
    "logit_bytes_eager": Prior(12, "Bytes held for each logit while an eager framework computes the loss"),
    "logit_bytes_fused": Prior(6, "The same in other frameworks, unless they compute the loss in chunks"),
    "runtime_gb": Prior(1, "Memory of the GPU's runtime and libraries"),
    "allocator_slack": Prior(0.1, "Memory that the allocator holds beyond the tensors, as a share of them"),
}
RANGES = {
    "speed_spread": Prior(1, "The 80% range is this factor raised to 1 (a step of nothing but dense matmuls) to 3"),
    "unknown_framework_spread": Prior(1, "The same for a framework that is not named or that the fit has no run of"),
    "ratio_spread": Prior(1, "Factor that bounds 80% of the errors in the speed ratio of two GPUs"),
}
PRIORS = SPEED | MEMORY | RANGES
