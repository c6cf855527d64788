"""What AWS's price feeds leave out: the GPUs in an instance type, and the code of a region."""

import re

from msgspec import Struct

from runfare.collector.machines import Machine


class Family(Struct, frozen=True):
    gpu: str
    counts: dict[str, int]  # GPUs by size
    clustered: tuple[str, ...] = ()  # sizes with RDMA between machines


# A 16xlarge has more CPUs than a 12xlarge, but one GPU.
_SINGLE = dict.fromkeys(("xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge"), 1)
_G5_SIZES = _SINGLE | {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
_G7_SIZES = _SINGLE | {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8}

FAMILIES = {
    "p6e-gb200": Family("GB200", {"36xlarge": 4}, ("36xlarge",)),
    "p6-b300": Family("B300", {"48xlarge": 8}, ("48xlarge",)),
    "p6-b200": Family("B200", {"48xlarge": 8}, ("48xlarge",)),
    "p5en": Family("H200-SXM", {"48xlarge": 8}, ("48xlarge",)),
    "p5e": Family("H200-SXM", {"48xlarge": 8}, ("48xlarge",)),
    "p5": Family("H100-SXM", {"4xlarge": 1, "48xlarge": 8}, ("48xlarge",)),
    "p4de": Family("A100-SXM-80GB", {"24xlarge": 8}, ("24xlarge",)),
    "p4d": Family("A100-SXM-40GB", {"24xlarge": 8}, ("24xlarge",)),
    "p3dn": Family("V100-SXM-32GB", {"24xlarge": 8}),
    "p3": Family("V100-SXM-16GB", {"2xlarge": 1, "8xlarge": 4, "16xlarge": 8}),
    "g7e": Family("RTX-PRO-6000", _G7_SIZES),
    "g7": Family("RTX-PRO-4500", _G7_SIZES),
    "g6e": Family("L40S", _G5_SIZES),
    "g6": Family("L4", _G5_SIZES),
    "gr6": Family("L4", _SINGLE),
    "g5": Family("A10G", _G5_SIZES),
    "g4dn": Family("T4", _SINGLE | {"12xlarge": 4, "metal": 8}),
}
_GPU_FAMILY = re.compile(r"(p|gr?)\d")
_NOT_FOR_TRAINING = re.compile(r"gr?\d+f|g2|g3s?|g4ad|g5g|p2")  # fractions of a GPU, graphics cards, K80s

REGION_NAMES = {
    "af-south-1": "Africa (Cape Town)",
    "ap-east-1": "Asia Pacific (Hong Kong)",
    "ap-east-2": "Asia Pacific (Taipei)",
    "ap-northeast-1": "Asia Pacific (Tokyo)",
    "ap-northeast-2": "Asia Pacific (Seoul)",
    "ap-northeast-3": "Asia Pacific (Osaka)",
    "ap-south-1": "Asia Pacific (Mumbai)",
    "ap-south-2": "Asia Pacific (Hyderabad)",
    "ap-southeast-1": "Asia Pacific (Singapore)",
    "ap-southeast-2": "Asia Pacific (Sydney)",
    "ap-southeast-3": "Asia Pacific (Jakarta)",
    "ap-southeast-4": "Asia Pacific (Melbourne)",
    "ap-southeast-5": "Asia Pacific (Malaysia)",
    "ap-southeast-6": "Asia Pacific (New Zealand)",
    "ap-southeast-7": "Asia Pacific (Thailand)",
    "ca-central-1": "Canada (Central)",
    "ca-west-1": "Canada West (Calgary)",
    "eu-central-1": "EU (Frankfurt)",
    "eu-central-2": "EU (Zurich)",
    "eu-north-1": "EU (Stockholm)",
    "eu-south-1": "EU (Milan)",
    "eu-south-2": "EU (Spain)",
    "eu-west-1": "EU (Ireland)",
    "eu-west-2": "EU (London)",
    "eu-west-3": "EU (Paris)",
    "il-central-1": "Israel (Tel Aviv)",
    "me-central-1": "Middle East (UAE)",
    "me-south-1": "Middle East (Bahrain)",
    "mx-central-1": "Mexico (Central)",
    "sa-east-1": "South America (Sao Paulo)",
    "us-east-1": "US East (N. Virginia)",
    "us-east-2": "US East (Ohio)",
    "us-gov-east-1": "AWS GovCloud (US-East)",
    "us-gov-west-1": "AWS GovCloud (US)",
    "us-west-1": "US West (N. California)",
    "us-west-2": "US West (Oregon)",
}


def machine_of(instance_type: str) -> Machine | None:
    """None for an instance that has no GPU to train on. Raises ValueError for a GPU instance that is new to us."""
    name, _, size = instance_type.partition(".")
    if not _GPU_FAMILY.match(name) or _NOT_FOR_TRAINING.fullmatch(name):
        return None
    family = FAMILIES.get(name)
    if family is None or size not in family.counts:
        raise ValueError("runfare does not know which GPUs this instance type has")
    return Machine(family.gpu, family.counts[size], clustered=size in family.clustered)
