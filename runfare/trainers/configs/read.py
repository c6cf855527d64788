"""Recognising a trainer's config, and filling in that trainer's defaults."""

from pathlib import Path

from runfare.recommender.methods import METHODS
from runfare.trainers.configs import axolotl, litgpt, llama_factory, oumi, swift, torchtune, trl
from runfare.trainers.configs.document import Document, load_document
from runfare.trainers.configs.trainer import Trainer, TrainerConfig
from runfare.trainers.files import reading
from runfare.util.errors import InputError

# The first that recognises a file reads it, so TRL, whose keys the others share, comes last.
TRAINERS = {
    module.TRAINER.name: module.TRAINER for module in (torchtune, axolotl, oumi, litgpt, llama_factory, swift, trl)
}
_OTHER_FILES = {
    "compute_environment": "an Accelerate file, which says how to start a run but not what to train",
    "distributed_type": "an Accelerate file, which says how to start a run but not what to train",
    "zero_optimization": "a DeepSpeed file, which says how to shard a run but not what to train",
    "architectures": "a model's config.json; give it as the model",
    "peft_type": "an adapter's config; give the config that trained it",
    "log_history": "a log; give it as a measured entry's log",
    "merge_method": "a recipe for merging models, which trains nothing",
    "resources": "a launcher's task; give the config that its command names",
}


def read_trainer_config(path: Path) -> TrainerConfig:
    with reading(path):
        return config_of(load_document(path))


def trainer_of(file: Document) -> Trainer | None:
    return next((trainer for trainer in TRAINERS.values() if trainer.recognises(file)), None)


def config_of(file: Document) -> TrainerConfig:
    if (trainer := trainer_of(file)) is None:
        raise InputError(f"it describes no training run: {_what_it_is(file)}")
    try:
        found = {key: value for key, value in trainer.read(file).items() if value is not None}
    except RecursionError:
        raise InputError("its ${...} references are nested too deeply") from None
    if not found.get("model"):
        raise InputError(f"it looks like a config of {trainer.label}, but names no model")
    defaults = {"objective": "sft", **trainer.defaults, **found.pop("defaults", {})}
    if not METHODS[found.get("method") or defaults["method"]].adapters:
        found["lora_rank"] = None
    if "max_steps" in found and not found.get("steps_are_a_cap"):
        found.setdefault("epochs", None)
    defaulted = {key: value for key, value in defaults.items() if key not in found and value is not None}
    found["notes"] = tuple(found.get("notes", ()))
    return TrainerConfig(trainer=trainer.name, defaulted=tuple(defaulted), **found, **defaulted)


def _what_it_is(file: Document) -> str:
    for key, what in _OTHER_FILES.items():
        if key in file.values:
            return f"it is {what}"
    return f"it names no model as {', '.join(trainer.label for trainer in TRAINERS.values())} do"
