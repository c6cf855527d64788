"""LLaMA-Factory."""

from contextlib import suppress
from pathlib import Path

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document, load_document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.trainers.files import find_near
from runfare.util.errors import InputError

_OWN_KEYS = ("stage", "finetuning_type", "cutoff_len", "template", "lora_target", "export_dir", "infer_backend")


def _read(file: Document) -> Found:
    _check_that_it_trains(file)
    tuning, stage = file.word("finetuning_type"), file.word("stage")
    four_bit = file.whole("quantization_bit") in (2, 3, 4)
    checkpointing_off = file.flag("disable_gradient_checkpointing")
    sixteen_bit = file.any_on("bf16", "fp16")
    notes = common.unpriced_modules(file, "additional_target")
    if tuning == "freeze":
        notes.append("finetuning_type freeze is priced as full training, which needs more time and memory.")
    found = {
        "model": file.text("model_name_or_path"),
        "method": adapter_method(tuning not in ("full", "freeze"), four_bit) if tuning or four_bit else None,
        "seq_len": file.whole("cutoff_len"),
        "lora_rank": file.whole("lora_rank"),
        "activation_checkpointing": None if checkpointing_off is None else not checkpointing_off,
        "packing": file.flag("neat_packing") or file.flag("packing"),
        "precision": "pure-bf16" if file.flag("pure_bf16") else "mixed" if sixteen_bit else "fp32",
        "attention": common.attention(file.word("flash_attn")),
        "datasets": _datasets(file),
        "max_examples": file.number("max_samples"),
        "validation": file.number("val_size"),
        "pad_multiple": 8,
        "defaults": {"packing": stage == "pt"},
        "notes": notes,
    }
    goal = common.objective(file.word("pref_loss") or stage if stage == "dpo" else stage)
    return common.combined(
        common.training_arguments(file), found, goal, common.sharding(file), common.unpriced_setup(file)
    )


def _check_that_it_trains(file: Document) -> None:
    if file.flag("do_train"):
        return
    if file.has("export_dir"):
        raise InputError("it exports a model (export_dir), and trains nothing")
    if file.any_on("do_predict", "do_eval") or file.has("task"):
        raise InputError("it evaluates a model, and trains nothing: do_train is not set")
    if file.has("do_train") or not file.has(*common.TRAINING_ARGUMENTS):
        raise InputError("it loads a model, and trains nothing: do_train is not set")


def _datasets(file: Document) -> tuple[str, ...]:
    """Names stand for files through dataset_info.json."""
    names = [name.strip() for each in common.names(file.each("dataset")) for name in each.split(",")]
    index = find_near(str(Path(file.text("dataset_dir") or "data", "dataset_info.json")), file.path)
    if index:
        with suppress(InputError, OSError):
            entries = load_document(index).values
            files = [Document(index, {"entry": entries.get(name)}).text("entry.file_name") for name in names]
            return tuple(str(index.parent / each) if each else name for name, each in zip(names, files, strict=True))
    return tuple(names)


TRAINER = Trainer(
    name="llama-factory",
    label="LLaMA-Factory",
    recognises=lambda file: "model_name_or_path" in file.values and file.has(*_OWN_KEYS),
    read=_read,
    defaults=common.TRANSFORMERS_DEFAULTS
    | {"method": "lora", "seq_len": 2048, "lora_rank": 8, "activation_checkpointing": True},
)
