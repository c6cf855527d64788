"""What a GPU and its links sustain, in FLOPs and bytes a second."""

from runfare.catalog.fitted import Constants
from runfare.catalog.gpu import Gpu
from runfare.recommender.performance.setup import Cluster

# Assumptions about links, not fitted: the share of a link's rated speed that a collective reaches.
FABRIC_SHARE = 0.75  # NVLink and Infinity Fabric
PCIE_SHARE = 0.4  # GPUs share PCIe switches and the link between CPU sockets
HOST_STAGED_SHARE = 0.2  # GeForce cards have no peer-to-peer transfers, so each byte goes through host memory


def matmul_flops(gpu: Gpu, constants: Constants) -> float:
    """Sustained 16-bit rate. A card with many TFLOPS for each watt cannot hold its rated clock."""
    per_watt = gpu.half_tflops / gpu.tdp_w if gpu.tdp_w else 1.0
    share: float = constants.matmul_efficiency * per_watt**-constants.power_exponent
    return gpu.half_tflops * 1e12 * min(share, 1.0)


def has_fabric(gpu: Gpu) -> bool:
    return not gpu.link.casefold().startswith("pci")


def link_bandwidth(gpu: Gpu) -> float:
    """Between the GPUs of one machine."""
    share = FABRIC_SHARE if has_fabric(gpu) else HOST_STAGED_SHARE if gpu.segment == "consumer" else PCIE_SHARE
    return gpu.link_gbs_per_direction * 1e9 * share


def ring_bandwidth(cluster: Cluster) -> float:
    """Of a collective over every GPU, which is as fast as its slowest hop."""
    link = link_bandwidth(cluster.gpu)
    if cluster.nodes == 1:
        return link
    return min(link, 20e9 * cluster.gpus_per_node if has_fabric(cluster.gpu) else 10e9)
