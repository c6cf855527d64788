"""What SkyPilot and dstack call a plan's machine. Read in SkyPilot 0.14.1 and dstack 0.22.5."""

import re
from collections.abc import Callable

from runfare.launch.request import CannotAskError, LaunchRequest
from runfare.recommender.plan import Plan

# A sku of this form is the provider's own instance type. A price file's may be anything.
_INSTANCE_TYPES = {
    "aws": r"[a-z]\w*(-\w+)?\.\w+",
    "gcp": r"[a-z]\d\w?-[a-z]+-[\w-]+",
    "azure": r"Standard_\w+",
    "lambda": r"gpu_\w+",
    "verda": r"\d+[A-Z]\w*(\.\w+)+",
    "shadeform": r"[a-z]+_[\w.-]+",
}
_REGIONS = {
    "aws": r"[a-z]+(-[a-z]+)+-\d",
    "gcp": r"[a-z]+-[a-z]+\d+",
    "azure": r"[a-z]+\d?",
    "lambda": r"[a-z]+(-[a-z]+)+-\d",
    "verda": r"[A-Z]{3}-\d+",
    "shadeform": r"[a-z]+(-[a-z]+)+-\d+",
}

_SAME = ("B200", "B300", "A10", "A10G", "A16", "T4", "L4", "L40", "L40S", "A40")
_COMMON = {name: name for name in _SAME} | {f"RTX-{number}": f"RTX{number}" for number in (3090, 4090, 5090)}
_AMPERE = ("A4000", "A4500", "A5000", "A6000")
_ADA = (2000, 4000, 6000)


def _forms(family: str, name: str, forms: str = "SXM PCIE", size: str = "") -> dict[str, str]:
    return {f"{family}-{form}{size}": name for form in forms.split()}


_SKY_RTX = {f"RTX-{name}": f"RTX{name}" for name in _AMPERE} | {f"RTX-{n}-ADA": f"RTX{n}-Ada" for n in _ADA}
_SKY_RUNPOD = {
    **{gpu: name for gpu, name in _COMMON.items() if gpu not in ("B300", "A10", "A10G", "A16", "T4")},
    **_SKY_RTX,
    **{name: name for name in ("H100-SXM", "H100-NVL", "H200-SXM", "MI300X")},
    "H100-PCIE": "H100",
    "A100-SXM-80GB": "A100-80GB-SXM",
    "A100-PCIE-80GB": "A100-80GB",
    "V100-SXM-16GB": "V100-16GB-SXM2",
    "V100-PCIE-16GB": "V100-16GB-PCIe",
    "V100-SXM-32GB": "V100-32GB-SXM2",
    "RTX-3090-TI": "RTX3090Ti",
    "RTX-4080-SUPER": "RTX4080SUPER",
    "RTX-PRO-6000": "RTXPRO6000",
    "RTX-PRO-4500": "RTXPRO4500",
}
_SKY_CLOUDS = {
    **_COMMON,
    **_forms("H100", "H100", "SXM PCIE NVL"),
    **_forms("A100", "A100-80GB", size="-80GB"),
    **_forms("A100", "A100", size="-40GB"),
    **_forms("V100", "V100", size="-16GB"),
    **_forms("V100", "V100-32GB", size="-32GB"),
    **{f"RTX-{name}": name for name in _AMPERE},
    "H200-SXM": "H200",
    "GH200": "GH200",
    "RTX-6000-ADA": "RTX6000Ada",
    "RTX-PRO-6000": "RTXPRO6000",
    "QUADRO-RTX-6000": "RTX6000",
}
# Left out, since SkyPilot gives every form and size of them one name there: A100, H100, H200 and V100.
_SKY_VAST = {**_COMMON, **_SKY_RTX, "GH200": "GH200", "RTX-PRO-6000": "RTXPRO6000WS", "QUADRO-RTX-6000": "RTX6000"}
_DSTACK = {
    **_COMMON,
    **{name: name for name in ("GH200", "GB200", "GB300", "MI250X", "MI300X", "MI325X", "MI350X", "MI355X")},
    **_forms("H100", "H100:80GB"),
    **{gpu: f"A100:{size}" for size in ("40GB", "80GB") for gpu in _forms("A100", "", size=f"-{size}")},
    **{gpu: f"V100:{size}" for size in ("16GB", "32GB") for gpu in _forms("V100", "", size=f"-{size}")},
    **{f"RTX-{name}": name for name in _AMPERE},
    **{f"RTX-{number}-ADA": f"RTX{number}Ada" for number in _ADA},
    "H100-NVL": "H100NVL",
    "H200-SXM": "H200",
    "H200-NVL": "H200NVL",
    "RTX-3090-TI": "RTX3090Ti",
    "RTX-4080-SUPER": "RTX4080SUPER",
    "RTX-PRO-6000": "RTXPRO6000",
    "RTX-PRO-4500": "RTXPRO4500",
    "QUADRO-RTX-6000": "RTX6000",
}


def seller(plan: Plan) -> str:
    return plan.reseller or plan.provider


def task_name(request: LaunchRequest) -> str:
    """In the form that dstack demands, which suits SkyPilot too."""
    name = "-".join(re.findall(r"[a-z0-9]+", request.workload.name.lower()))
    return (name if re.match("[a-z].", name) else f"job-{name}")[:41].rstrip("-")


def runpod_gpu_id(plan: Plan) -> str | None:
    return plan.sku if seller(plan) == "runpod" and plan.sku.startswith(("NVIDIA ", "AMD ", "Tesla ")) else None


def instance_type(plan: Plan) -> str | None:
    pattern = _INSTANCE_TYPES.get(seller(plan))
    sku = plan.sku.replace("/", "_") if plan.reseller == "shadeform" else plan.sku  # SkyPilot's cloud_type
    return sku if pattern and re.fullmatch(pattern, sku, re.ASCII) else None


def region(request: LaunchRequest, plan: Plan) -> str | None:
    """The launcher's name for the plan's region. Without one it chooses, which a filter by region forbids."""
    pattern = _REGIONS.get(seller(plan))
    if pattern and plan.region and re.fullmatch(pattern, plan.region):
        return plan.region
    if request.workload.regions:
        raise CannotAskError("it could rent outside the workload's regions")
    return None


def skypilot_name(provider: str, gpu: str) -> str | None:
    return {"runpod": _SKY_RUNPOD, "vast": _SKY_VAST}.get(provider, _SKY_CLOUDS).get(gpu)


def dstack_name(_provider: str, gpu: str) -> str | None:
    return _DSTACK.get(gpu)


def only_name(request: LaunchRequest, plan: Plan, name_of: Callable[[str, str], str | None]) -> str:
    """A name that stands for the plan's card and for no other that its provider sells."""
    name = name_of(plan.provider, plan.gpu)
    if name is None:
        raise CannotAskError(f"it has no name there for the {plan.gpu} alone")
    sold = request.gpus.keys() if plan.provider == "vast" else request.sold.get(plan.provider, ())  # any, over time
    if others := sorted(gpu for gpu in sold if gpu != plan.gpu and name_of(plan.provider, gpu) == name):
        raise CannotAskError(f"its name {name} also stands for the {others[0]}, which it might rent instead")
    return name


def shared_name_note(request: LaunchRequest, plan: Plan, name_of: Callable[[str, str], str | None]) -> list[str]:
    name = name_of(plan.provider, plan.gpu)
    if instance_type(plan) or not any(gpu != plan.gpu and name_of(plan.provider, gpu) == name for gpu in request.gpus):
        return []
    return [f"{name} also names other cards, though {plan.provider} lists none now. Check that you get the {plan.gpu}."]
