"""The built-in sources. Reading this imports none of them, so commands that collect nothing start quickly."""

from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from runfare.collector.source import OptionValue

if TYPE_CHECKING:
    from runfare.collector.source import Source

# As many as ten searches cover. Each further gaming card takes about three more.
_VAST_GPUS = (
    *("B300", "B200", "H200", "H200 NVL", "H100 SXM", "H100 NVL", "H100 PCIE", "A100 SXM4", "A100 PCIE", "L40S"),
    *("RTX PRO 6000 S", "RTX PRO 6000 WS", "RTX 5090", "RTX 4090"),
)
_VAST_OPTIONS: dict[str, OptionValue] = {
    "gpus": _VAST_GPUS,
    "verified_only": True,
    "min_reliability": 0.0,
    "min_disk_gb": 0.0,
    "max_requests": 10.0,
}
_AWS_OPTIONS: dict[str, OptionValue] = {
    "regions": ("us-east-1", "us-east-2", "us-west-2"),
    "tiers": ("on-demand", "spot", "reserved"),
}
_LAMBDA_OPTIONS: dict[str, OptionValue] = {
    "api_url": "https://cloud.lambda.com/api/v1/instance-types",
    "page_url": "https://lambda.ai/pricing",
}
_EVERY_REGION: dict[str, OptionValue] = {"regions": ()}


class BuiltIn(Struct, frozen=True):
    module: str  # in runfare.collector.sources
    every_minutes: int
    options: dict[str, OptionValue] = {}  # extra keys of [sources.NAME], with their defaults

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=self.every_minutes)

    def load(self) -> "Source":
        source: Source = import_module(f"runfare.collector.sources.{self.module}").SOURCE
        return source


BUILT_IN: dict[str, BuiltIn] = {
    "runpod": BuiltIn("runpod", 10),
    "lambda": BuiltIn("lambda_cloud", 10, _LAMBDA_OPTIONS),
    "spheron": BuiltIn("spheron", 15),
    "vast": BuiltIn("vast", 15, _EVERY_REGION | _VAST_OPTIONS),
    "coreweave": BuiltIn("coreweave", 180, _EVERY_REGION),
    "aws": BuiltIn("aws", 60, _AWS_OPTIONS),
    "gcp": BuiltIn("gcp", 360),
    "azure": BuiltIn("azure", 360, _EVERY_REGION),
    "nebius": BuiltIn("nebius", 30),
    "oracle": BuiltIn("oracle", 360),
    "skypilot": BuiltIn("skypilot", 120, _EVERY_REGION | {"clouds": ("verda", "shadeform")}),
    "shadeform": BuiltIn("shadeform", 15),
    "verda": BuiltIn("verda", 60),
    "hyperstack": BuiltIn("hyperstack", 180),
    "scaleway": BuiltIn("scaleway", 30, {"regions": ("fr-par-2", "fr-par-1", "pl-waw-2")}),
    "ovh": BuiltIn("ovh", 360, {"companies": ("US", "FR")}),
    "vultr": BuiltIn("vultr", 30),
    "linode": BuiltIn("linode", 360),
    "lium": BuiltIn("lium", 15),
    "hyperbolic": BuiltIn("hyperbolic", 30),
    "gpuai": BuiltIn("gpuai", 15),
    "voltagepark": BuiltIn("voltagepark", 30),
    "hotaisle": BuiltIn("hotaisle", 360),
    "civo": BuiltIn("civo", 360),
    "tensorpool": BuiltIn("tensorpool", 360),
    "runcrate": BuiltIn("runcrate", 60),
    "gpurentalprices": BuiltIn("gpurentalprices", 360),
}
