"""A job on some hardware, with what every setup of it has in common worked out once."""

from msgspec import Struct

from runfare.catalog.fitted import Constants
from runfare.recommender.job import Job
from runfare.recommender.performance.frameworks import Software, software_of
from runfare.recommender.performance.hardware import matmul_flops, streaming_bandwidth
from runfare.recommender.performance.links import Links, links_of
from runfare.recommender.performance.setup import Cluster
from runfare.recommender.performance.work import Work, work_of


class Scenario(Struct, frozen=True, gc=False):
    job: Job
    cluster: Cluster
    gpus: int
    constants: Constants
    work: Work
    software: Software
    links: Links
    flops: float  # sustained by one GPU in 16-bit matrix multiplications
    bandwidth: float  # bytes a second through its other kernels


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
