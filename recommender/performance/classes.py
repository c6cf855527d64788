"""Relative speeds for jobs that are not language models."""

from runfare.catalog.fitted import fitted_constants, workload_classes
from runfare.catalog.gpu import Gpu
from runfare.catalog.tables import built_in_gpus
from runfare.recommender.performance.hardware import matmul_flops, ring_bandwidth
from runfare.recommender.performance.setup import Cluster

REFERENCE_GPU = "A100-SXM-80GB"


def class_names() -> tuple[str, ...]:
    """The first is the default."""
    return tuple(workload_classes())


def class_speed(name: str, gpu: Gpu, *, gpus_per_node: int, nodes: int) -> float:
    """Speed of the whole run, where one reference GPU is 1."""
    kind, reference, constants = workload_classes()[name], built_in_gpus()[REFERENCE_GPU], fitted_constants()
    cluster = Cluster(gpu, gpus_per_node, nodes, gpu.half_precision)
    compute = kind.compute_share * matmul_flops(reference, constants) / matmul_flops(gpu, constants)
    memory = (1 - kind.compute_share) * reference.mem_bw_gbs / gpu.mem_bw_gbs
    slowness = ring_bandwidth(Cluster(reference, 8, 1, "bf16")) / ring_bandwidth(cluster)
    return cluster.size / (compute + memory + kind.exchange_share * slowness * (1 - 1 / cluster.size))
