"""A script of the providers' own commands, which rents the first plan that it can."""

import json
import math
import re
from collections.abc import Callable
from functools import partial
from shlex import join, quote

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
from runfare.util.text import printable

_IMAGE = '"${IMAGE:?set IMAGE to a Docker image with PyTorch}"'
_LAMBDA = "https://cloud.lambdalabs.com/api/v1/instance-operations/launch"
_FIRST_ID = quote('import json, sys; print(json.load(sys.stdin)[0]["id"])')
_CONTAINER_GB = 50
_TO_STOP = {
    "vast": "vastai destroy instance ID",
    "runpod": "runpodctl pod delete ID",
    "lambda": "post its id to instance-operations/terminate",
}


def shell_script(request: LaunchRequest) -> LaunchFile:
    plans, notes = choose(request, "The providers' commands", partial(_renting, request))
    lines = []
    for number, plan in enumerate(plans, 1):
        commands = commands_for(request, Cluster(str(gpus_per_node(plan)), 1, "0", "localhost"), plan.gpu_count)
        rented = f"Rented {printable(plan.name)}. It bills until you stop it: {_TO_STOP[plan.provider]}"
        after = [rented, "Copy your files there, and run:", *commands.setup, commands.run]
        steps = [*_renting(request, plan), "printf '%s\\n' " + " \\\n    ".join(map(quote, after))]
        lines += [f"rent_{number}() {{", "  " + " &&\n  ".join(steps), "}", ""]
    notes += commands.notes
    if any(plan.provider != "vast" for plan in plans):
        notes.append("RunPod's and Lambda's commands take no price limit, so check the price first.")
    tries = " || ".join(f"rent_{number}" for number in range(1, len(plans) + 1))
    how = "Run it with `sh FILE`. It rents the first of these that it can."
    text = f"#!/bin/sh\n{header(request, how, plans, notes)}\n" + "\n".join([*lines, tries, ""])
    return LaunchFile(text=text, plans=plans, notes=notes)


def _renting(request: LaunchRequest, plan: Plan) -> list[str]:
    steps = _PROVIDERS.get(names.seller(plan))
    if steps is None:
        raise CannotAskError(f"runfare knows those of {', '.join(_PROVIDERS)} only")
    if plan.nodes > 1:
        raise CannotAskError("they rent one node at a time")
    return steps(request, plan)


def _vast(_request: LaunchRequest, plan: Plan) -> list[str]:
    """Renting takes an offer's id, which changes, so it is searched for by the machine's."""
    machine = re.fullmatch(r"machine ([0-9]+)", plan.sku)
    if machine is None or plan.tier not in ("on-demand", "community", "spot"):
        raise CannotAskError("the offer names no Vast.ai machine that can be rented by the hour")
    disk, spot = disk_per_node(plan) or _CONTAINER_GB, plan.tier == "spot"
    cap = round(price_cap(plan) + plan.disk_usd / plan.hours + 0.005, 2)  # Vast's hourly price includes the disk
    query = f"machine_id={machine[1]} num_gpus={plan.gpu_count} disk_space>={disk} dph<={cap}"
    query += f" cpu_ram>={math.ceil(plan.ram_gb)}" if plan.ram_gb else ""
    query += f" cuda_vers>={plan.min_cuda}" if plan.min_cuda else ""
    search = f"vastai search offers {quote(query)} --storage {disk} -o dph --raw" + " --type bid" * spot
    create = f'vastai create instance "$offer" --image {_IMAGE} --disk {disk} --ssh --direct --cancel-unavail'
    return [
        f"offer=$({search} | python3 -c {_FIRST_ID} 2>/dev/null)",
        create + (f" --bid_price {price_cap(plan)}" if spot else ""),
    ]


def _runpod(request: LaunchRequest, plan: Plan) -> list[str]:
    cloud = {"on-demand": "SECURE", "community": "COMMUNITY"}.get(plan.tier)
    if cloud is None:
        raise CannotAskError(f"runpodctl has no flag for the {plan.tier} tier")
    if names.runpod_gpu_id(plan) is None:
        raise CannotAskError("the offer lacks RunPod's id for its GPU")
    names.region(request, plan)
    flags = [
        "--name",
        names.task_name(request),
        "--gpu-id",
        plan.sku,
        "--gpu-count",
        str(plan.gpu_count),
        "--cloud-type",
        cloud,
    ]
    flags += ["--container-disk-in-gb", str(_CONTAINER_GB)]
    flags += ["--volume-in-gb", str(disk_per_node(plan))] if plan.disk_gb else []
    flags += ["--min-cuda-version", plan.min_cuda] if plan.min_cuda else []
    return [f"runpodctl pod create {join(flags)} --image {_IMAGE}"]


def _lambda(request: LaunchRequest, plan: Plan) -> list[str]:
    instance = names.instance_type(plan)
    if instance is None or plan.tier != "on-demand":
        raise CannotAskError("Lambda's API launches only its on-demand instance types")
    region = names.region(request, plan) or "${LAMBDA_REGION:?set LAMBDA_REGION to one that has stock}"
    body = {
        "region_name": "%s",
        "instance_type_name": instance,
        "ssh_key_names": ["%s"],
        "name": names.task_name(request),
    }
    key = "${LAMBDA_SSH_KEY:?set LAMBDA_SSH_KEY to the name of a registered key}"
    headers = '-H "Authorization: Bearer ${LAMBDA_API_KEY:?}" -H "Content-Type: application/json"'
    return [f'body=$(printf {quote(json.dumps(body))} "{region}" "{key}")', f'curl -fsS {_LAMBDA} {headers} -d "$body"']


_PROVIDERS: dict[str, Callable[[LaunchRequest, Plan], list[str]]] = {
    "vast": _vast,
    "runpod": _runpod,
    "lambda": _lambda,
}
