"""The formats that `runfare launch` writes."""

from collections.abc import Callable

from runfare.launch.request import LaunchFile, LaunchRequest
from runfare.launch.shell import shell_script
from runfare.launch.tasks import dstack_task, skypilot_task

# Each raises RunfareError when its launcher can ask for none of the plans.
FORMATS: dict[str, Callable[[LaunchRequest], LaunchFile]] = {
    "skypilot": skypilot_task,
    "dstack": dstack_task,
    "shell": shell_script,
}
