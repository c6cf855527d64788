"""ms-swift, from a config or the args.json that a run leaves."""

import math

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.util.errors import InputError

_MODEL = ("model", "model_id_or_path")
_TUNER = ("tuner_type", "train_type", "sft_type")  # newest first
_GLOBAL_BATCH = 16


def _recognises(file: Document) -> bool:
    named = isinstance(file.get(*_MODEL), str)
    usual = file.has("dataset") and file.has("num_train_epochs", "per_device_train_batch_size")
    return named and (usual or file.has(*_TUNER, "rlhf_type", "infer_backend", "split_dataset_ratio"))


def _read(file: Document) -> Found:
    if not file.has(*common.TRAINING_ARGUMENTS) and (file.has("infer_backend") or not file.has("dataset")):
        raise InputError("it loads a model, but has no training setting")
    tuner, four_bit = file.word(*_TUNER), file.whole("quant_bits", "quantization_bit") in (2, 3, 4)
    found = common.training_arguments(file)
    found["micro_batch"] = micro = found["micro_batch"] or file.whole("batch_size")
    goal = common.objective(file.word("rlhf_type") or ("pt" if file.flag("use_chat_template") is False else ""))
    seq_len, completion = file.whole("max_length"), file.whole("max_completion_length")
    found |= {
        "model": file.text(*_MODEL),
        "method": adapter_method(tuner != "full", four_bit) if tuner or four_bit else None,
        "seq_len": seq_len,
        "lora_rank": file.whole("lora_rank"),
        "activation_checkpointing": file.flag(*common.CHECKPOINTING),
        "packing": file.flag("packing"),
        "gpu_count": file.whole("global_world_size"),
        "attention": common.attention(file.word("attn_impl")),
        "generations": file.whole("num_generations"),
        "completion_len": completion,
        "datasets": common.names(file.each("dataset")),
        "validation": file.number("split_dataset_ratio"),
        "drops_long_rows": file.word("truncation_strategy") in ("", "delete"),
        "notes": common.unpriced_modules(file, "modules_to_save") if tuner != "full" else [],
    }
    if not found["gradient_accumulation"]:
        per_step = (micro or 1) * (found["gpu_count"] or 1)
        steps = math.ceil(_GLOBAL_BATCH / per_step)
        found["defaults"] = {"gradient_accumulation": steps, "global_batch": steps * per_step}
    return common.combined(found, goal, common.sharding(file), common.unpriced_setup(file))


TRAINER = Trainer(
    name="ms-swift",
    label="ms-swift",
    recognises=_recognises,
    read=_read,
    defaults=common.TRANSFORMERS_DEFAULTS
    | {"method": "lora", "micro_batch": 1, "lora_rank": 8, "activation_checkpointing": True},
)
