"""How each cloud's file in the SkyPilot catalog is recognised, and what its rows mean."""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from runfare.catalog.offer import Tier
from runfare.collector.machines import Cloud
from runfare.collector.sources.aws_tables import machine_of
from runfare.collector.sources.gcp import gpu_of

SHADEFORM_NAMES = {"lambdalabs": "lambda", "datacrunch": "verda", "oci": "oracle", "vastai": "vast"}
_FORM_FACTOR = re.compile(r"(?<![a-z])(sxm|pcie|nvl)(?!ink)", re.IGNORECASE)


def _with_form_factor(accelerator: str, instance_type: str) -> str:
    """AcceleratorName drops the form factor, which InstanceType sometimes has."""
    return " ".join([accelerator, *_FORM_FACTOR.findall(instance_type)])


def _verda_gpu(accelerator: str, instance_type: str) -> str:
    return f"{accelerator} SXM" if re.match("[AH]100|H200|V100", accelerator) else accelerator


def _nebius_gpu(accelerator: str, instance_type: str) -> str:
    return "RTX-PRO-6000" if accelerator == "RTX6000" else _with_form_factor(accelerator, instance_type)


def _lambda_gpu(accelerator: str, instance_type: str) -> str:
    if instance_type.endswith("_a100"):
        return "A100 SXM" if instance_type.startswith("gpu_8x") else "A100 PCIe"
    return _with_form_factor(accelerator, instance_type)


def _vast_gpu(accelerator: str, instance_type: str) -> str:
    return instance_type.partition("-")[2].rsplit("-", 2)[0].replace("_", " ")  # as in 2x-RTX_5060_Ti-32-65536


def _aws_gpu(accelerator: str, instance_type: str) -> str:
    machine = machine_of(instance_type)
    return machine.gpu if machine and machine.gpu else accelerator


def _gcp_gpu(accelerator: str, instance_type: str) -> str:
    return gpu_of(instance_type) or accelerator


class Dialect(Struct, frozen=True, kw_only=True):
    cloud: Cloud
    instance_type: str  # a pattern that the names of its GPU instances match
    gpu_name: Callable[[str, str], str] = _with_form_factor
    memory: Literal["MiB", "GB", "total MiB"] = "MiB"  # what SizeInMiB really holds
    lists_stock: bool = False
    tier: Tier = "on-demand"


def _listed(provider: str) -> Cloud:
    """For a file that is only ever parsed by hand, since its cloud has a source of its own."""
    return Cloud(provider=provider, url="https://github.com/skypilot-org/skypilot-catalog")


GCP = Dialect(cloud=_listed("gcp"), instance_type="", gpu_name=_gcp_gpu)
SHADEFORM = Dialect(
    cloud=Cloud(provider="shadeform", url="https://platform.shadeform.ai/", billing_seconds=60),
    instance_type=r"(?!gpu_)[a-z][a-z0-9]+_[A-Z][\w.-]*",
    memory="GB",
    lists_stock=True,
)
UNKNOWN = Dialect(cloud=_listed("unknown"), instance_type="")
DIALECTS = (
    GCP,
    SHADEFORM,
    Dialect(
        cloud=Cloud(provider="verda", url="https://console.verda.com/", disk_usd_per_gb_month=0.2, billing_seconds=600),
        instance_type=r"\d+[A-Z][A-Z0-9]+(\.\d+S)?\.\d+V(\.\w+)?",
        gpu_name=_verda_gpu,
        lists_stock=True,
    ),
    Dialect(cloud=_listed("nebius"), instance_type=r"gpu-[\w-]+_\d+gpu.*", gpu_name=_nebius_gpu),
    Dialect(cloud=_listed("lambda"), instance_type=r"gpu_\d+x_\w+", gpu_name=_lambda_gpu),
    Dialect(cloud=_listed("runpod"), instance_type=r"\d+x_.+_SECURE.*", memory="GB"),
    Dialect(
        cloud=_listed("vast"),
        instance_type=r"\d+x-.+-\d+-\d+",
        gpu_name=_vast_gpu,
        memory="total MiB",
        tier="community",
    ),
    Dialect(cloud=_listed("aws"), instance_type=r"[pg]r?\d[\w-]*\.(\d*x?large|metal)", gpu_name=_aws_gpu),
)
