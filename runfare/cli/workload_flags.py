"""A flag for each workload key. Values stay text here; the config's readers check them."""

from collections.abc import Mapping
from typing import Any

import click

from runfare.catalog.errors import InputError
from runfare.cli.options import Callback

_SINGLE = {
    "model": ("NAME", "A catalog name, a config.json, or a size: 1.5B."),
    "method": ("NAME", "full (default), lora or qlora."),
    "tokens": ("COUNT", "Tokens in one epoch: 500M."),
    "epochs": ("N", "Passes over the tokens. Default 1."),
    "seq_len": ("N", "Tokens in a sequence. Default 2048."),
    "framework": ("NAME", "The trainer: torchtune, unsloth, ..."),
    "optimizer": ("NAME", "adamw (default), adamw-bf16, adamw-8bit, adafactor or sgd."),
    "lora_rank": ("N", "Default 16."),
    "kind": ("NAME", "training (default) or inference."),
    "class": ("NAME", "The kind of a job that is not a language model."),
    "memory_gb": ("GB", "Memory that each GPU must have."),
    "stock": ("RULE", "not-sold-out (default) or confirmed."),
    "deadline": ("WHEN", "A duration or a date: 2d, 2027-03-31."),
    "budget_usd": ("USD", "Marks plans whose invoice is higher."),
    "wait_usd_per_day": ("USD", "What a day's delay costs. Default 0."),
    "startup": ("TIME", "Billed before training. Default 10m."),
    "disk_gb": ("GB", "Disk to rent. Default 0."),
    "runs_per_month": ("N", "For the cost per month."),
    "interruptions_per_day": ("N", "Of a spot instance. Default 1."),
    "checkpoint_every": ("TIME", "On spot. Default 30m."),
    "utilisation": ("SHARE", "Time that an inference server is busy."),
    "own": ("K=V,...", "A machine to compare with: gpu=RTX-4090,price_usd=2500."),
}
_REPEATED = {
    "gpu_count": ("N,...", "GPUs in total. Default: every size on offer."),
    "tiers": ("TIER,...", "Default on-demand,community; also spot, reserved."),
    "providers": ("NAME,...", "Only these providers."),
    "exclude_providers": ("NAME,...", "Not these providers."),
    "gpus": ("GPU,...", "Only these GPUs."),
    "regions": ("NAME,...", "Only these regions: us, eu-west-1."),
    "measured": ("K=V,...", "A run of yours: gpu=H100-SXM,tokens_per_s=9000."),
}
_SWITCHES = {
    "fp8": "Also consider FP8 where the GPU has it.",
    "measured_only": "Rank only what is measured.",
    "spread_commitment": "Share a commitment among the month's runs.",
}


def workload_flags(function: Callback) -> Callback:
    options = [click.option(_flag(key), key, metavar=name, help=text) for key, (name, text) in _SINGLE.items()]
    options += [
        click.option(*_in_either_number(key), key, metavar=name, help=text, multiple=True)
        for key, (name, text) in _REPEATED.items()
    ]
    options += [
        click.option(f"{_flag(key)}/{_flag(f'no_{key}')}", key, default=None, help=text)
        for key, text in _SWITCHES.items()
    ]
    for option in reversed(options):
        function = option(function)
    return function


def workload_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as a workload's table would hold them."""
    keys = {key: value for key, value in flags.items() if value is not None and value != ()}
    for key in keys.keys() & _REPEATED.keys():
        keys[key] = [_pairs(key, each) for each in keys[key]] if key == "measured" else ",".join(keys[key])
    if "own" in keys:
        keys["own"] = _pairs("own", keys["own"])
    return keys


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _in_either_number(key: str) -> list[str]:
    return [_flag(key), _flag(key[:-1])] if key.endswith("s") else [_flag(key)]


def _pairs(key: str, text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(f"{_flag(key)}: expected key=value pairs between commas, not {text!r}")
    return {name.strip(): value for name, _, value in pairs}
