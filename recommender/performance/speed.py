"""The time of one training step."""

from runfare.catalog.fitted import Constants
from runfare.recommender.performance.hardware import matmul_flops, ring_bandwidth
from runfare.recommender.performance.setup import Cluster, Setup
from runfare.recommender.performance.work import HALF, Work


def tokens_per_s(work: Work, cluster: Cluster, setup: Setup, constants: Constants) -> float:
    job, gpu = work.job, cluster.gpu
    tokens = setup.micro_batch * job.seq_len
    rate, bandwidth = matmul_flops(gpu, constants), gpu.mem_bw_gbs * 1e9
    again = setup.recompute == "full"
    fp8 = cluster.precision == "fp8"
    matmul = work.layer_flops * (work.matmul_passes + again) / (1 + fp8) + work.head_flops * work.matmul_passes
    attention = work.attention_flops * (3 + again) * constants.attention_cost
    traffic = getattr(constants, f"traffic_{work.software}") * HALF + fp8 * constants.fp8_cast_bytes
    weights = work.layer_params * (HALF + (job.method == "qlora") * constants.dequantise_bytes)
    busy = tokens * (matmul + attention) / rate + (tokens * work.width * traffic + weights) * (3 + again) / bandwidth
    host_ms = constants.host_ms_eager if work.software == "eager" else constants.host_ms_fused
    gradients = work.trained_params * HALF
    sent = 2 * gradients / setup.accumulation
    if setup.layout.sharding == "fsdp":
        sent = 2 * work.weight_bytes + gradients
    exchange = sent * (1 - 1 / cluster.size) / ring_bandwidth(cluster)
    seconds: float = max(busy, job.model.layers * host_ms / 1000, exchange) + 0.3 * min(busy, exchange)
    return tokens * cluster.size / seconds
