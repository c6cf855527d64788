"""Task files for SkyPilot and dstack."""

import math
from functools import partial
from typing import Any, NamedTuple

import yaml

from runfare.launch import names
from runfare.launch.commands import Cluster, commands_for
from runfare.launch.request import (
    CannotAskError,
    LaunchFile,
    LaunchRequest,
    choose,
    disk_per_node,
    gpus_per_node,
    header,
    price_cap,
)
from runfare.recommender.plan import Plan

_VAST_NOTE = "No launcher can ask for one Vast.ai machine, so check the host that you get, or use --format shell."
_SHARED_MEMORY_GB = 16  # for data loaders and NCCL


class _Cloud(NamedTuple):
    name: str
    spot: bool = True
    several_nodes: bool = True


_BIG = {name: _Cloud(name) for name in ("aws", "gcp", "azure", "nebius")} | {"oracle": _Cloud("oci")}
_SKYPILOT = _BIG | {
    "lambda": _Cloud("lambda", spot=False),
    **{name: _Cloud(name, several_nodes=False) for name in ("runpod", "vast", "verda")},
    "shadeform": _Cloud("shadeform", spot=False, several_nodes=False),
}
_DSTACK = _BIG | {
    **{name: _Cloud(name) for name in ("runpod", "crusoe", "vultr")},
    "lambda": _Cloud("lambda", spot=False, several_nodes=False),
    "vast": _Cloud("vastai", several_nodes=False),
    "verda": _Cloud("verda", several_nodes=False),
}


def skypilot_task(request: LaunchRequest) -> LaunchFile:
    plans, notes = choose(request, "SkyPilot", partial(_skypilot_resources, request))
    ordered = [_skypilot_resources(request, plan) for plan in plans]
    alike = [key for key in ("disk_size", "memory") if all(each.get(key) == ordered[0].get(key) for each in ordered)]
    shared = {key: ordered[0][key] for key in alike if key in ordered[0]}
    master = '"$(echo "$SKYPILOT_NODE_IPS" | head -n 1)"'
    cluster = Cluster("$SKYPILOT_NUM_GPUS_PER_NODE", plans[0].nodes, "$SKYPILOT_NODE_RANK", master)
    commands = commands_for(request, cluster, max(plan.gpu_count for plan in plans))
    task = {
        "name": names.task_name(request),
        "num_nodes": plans[0].nodes,
        "resources": shared | {"ordered": [{k: v for k, v in each.items() if k not in shared} for each in ordered]},
        "config": {"vast": {"datacenter_only": True}} if any(map(_is_vast_data_centre, plans)) else {},
        "workdir": ".",
        "file_mounts": {path: path for path in commands.outside},
        "secrets": {"HF_TOKEN": None} if request.passes_token else {},
        "setup": " && ".join(commands.setup),
        "run": commands.run,
    }
    start = "sky jobs launch" if any(plan.tier == "spot" for plan in plans) else "sky launch --down"
    start += " --secret HF_TOKEN" if request.passes_token else ""
    notes += [note for plan in plans for note in names.shared_name_note(request, plan, names.skypilot_name)]
    how = f"Start it with `{start} FILE`. The machine is removed at the end, so save results elsewhere."
    return _task_file(request, how, task, plans, notes + commands.notes)


def _skypilot_resources(request: LaunchRequest, plan: Plan) -> dict[str, Any]:
    cloud, instance = _cloud(_SKYPILOT, plan), names.instance_type(plan)
    resources: dict[str, Any] = {"infra": "/".join(filter(None, [cloud.name, names.region(request, plan)]))}
    if instance is None:
        if plan.reseller or plan.provider == "verda":
            raise CannotAskError("only an instance type picks that machine, and the offer has none")
        resources["accelerators"] = f"{names.only_name(request, plan, names.skypilot_name)}:{gpus_per_node(plan)}"
    else:
        # The type alone picks the machine. Some clouds' catalogs spell the card otherwise, and would then match none.
        name = names.skypilot_name(plan.provider, plan.gpu)
        if name and cloud.name not in ("verda", "shadeform") and "megagpu" not in instance:
            resources["accelerators"] = f"{name}:{gpus_per_node(plan)}"
        resources["instance_type"] = instance
    resources |= {"use_spot": plan.tier == "spot", "max_hourly_cost": price_cap(plan)}
    resources |= {"disk_size": disk_per_node(plan)} if plan.disk_gb else {}
    return resources | ({"memory": f"{math.ceil(plan.ram_gb)}+"} if plan.ram_gb else {})


def dstack_task(request: LaunchRequest) -> LaunchFile:
    (plan, *fallbacks), notes = choose(request, "dstack", partial(_dstack_machine, request), alike=False)
    cluster = Cluster("$DSTACK_GPUS_PER_NODE", plan.nodes, "$DSTACK_NODE_RANK", "$DSTACK_MASTER_NODE_IP")
    commands = commands_for(request, cluster, plan.gpu_count)
    mounts = {".": "/workflow"} | {path: path for path in commands.outside}
    task = {
        "type": "task",
        "name": names.task_name(request),
        "nodes": plan.nodes,
        **_dstack_machine(request, plan),
        "retry": {"on_events": ["interruption"], "duration": "24h"} if plan.tier == "spot" else None,
        "files": [{"local_path": local, "path": remote} for local, remote in mounts.items()],
        "working_dir": "/workflow",
        "env": ["HF_TOKEN"] if request.passes_token else [],
        "commands": [each.replace("${{", "$${{") for each in (*commands.setup, commands.run)],  # dstack's own escape
    }
    if fallbacks:
        notes.append(f"dstack has no ordered fallback. If this finds no offer, next is {fallbacks[0].name}.")
    notes += names.shared_name_note(request, plan, names.dstack_name) + commands.notes
    return _task_file(request, "Start it with `dstack apply -f FILE`, in a project with a fleet.", task, [plan], notes)


def _dstack_machine(request: LaunchRequest, plan: Plan) -> dict[str, Any]:
    cloud, region = _cloud(_DSTACK, plan), names.region(request, plan)
    if _is_vast_data_centre(plan):
        raise CannotAskError("a task cannot keep to Vast.ai's data-centre hosts")
    # dstack names a RunPod instance by RunPod's own GPU id, which tells SXM from PCIe.
    instance = names.runpod_gpu_id(plan) or names.instance_type(plan)
    name = names.dstack_name(plan.provider, plan.gpu) if instance else names.only_name(request, plan, names.dstack_name)
    resources = {
        "gpu": f"{name}:{gpus_per_node(plan)}" if name else gpus_per_node(plan),
        "memory": plan.ram_gb and f"{math.ceil(plan.ram_gb)}GB..",
        "disk": plan.disk_gb and f"{disk_per_node(plan)}GB..",
        "shm_size": f"{min(_SHARED_MEMORY_GB, math.ceil(plan.ram_gb / 2) or _SHARED_MEMORY_GB)}GB",
    }
    return {
        "backends": [cloud.name],
        "regions": region and [region],
        "instance_types": instance and [instance],
        "spot_policy": plan.tier,
        "max_price": price_cap(plan),
        "resources": {key: value for key, value in resources.items() if value},
    }


def _is_vast_data_centre(plan: Plan) -> bool:
    """Vast.ai's own source tells these from community hosts by their tier."""
    return plan.source == "vast" and plan.tier == "on-demand"


def _cloud(clouds: dict[str, _Cloud], plan: Plan) -> _Cloud:
    cloud = clouds.get(names.seller(plan))
    if cloud is None:
        raise CannotAskError(f"it does not rent from {names.seller(plan)}")
    if plan.tier != "on-demand" and not (plan.tier == "spot" and cloud.spot):
        raise CannotAskError(f"it cannot ask for the {plan.tier} tier there")
    if plan.nodes > 1 and not cloud.several_nodes:
        raise CannotAskError("it cannot join several nodes there")
    if plan.sku.startswith("cluster"):
        raise CannotAskError("it does not rent clusters there")
    return cloud


def _task_file(
    request: LaunchRequest, how: str, task: dict[str, Any], plans: list[Plan], notes: list[str]
) -> LaunchFile:
    notes = notes + [_VAST_NOTE] * any(plan.provider == "vast" for plan in plans)
    if drivers := [plan.min_cuda for plan in plans if plan.min_cuda and "driver" in plan.unchecked]:
        notes.append(f"The task cannot ask for a driver: check that `nvidia-smi` shows CUDA {drivers[0]} or later.")
    body = yaml.safe_dump({key: value for key, value in task.items() if value}, sort_keys=False, width=math.inf)
    return LaunchFile(text=header(request, how, plans, notes) + body, plans=plans, notes=notes)
