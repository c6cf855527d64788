"""LitGPT."""

from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method

_MODEL = ("checkpoint_dir", "model_name", "model_config.name")
_OWN_KEYS = ("train.global_batch_size", "train.micro_batch_size", "train.epochs", "train.max_tokens")


def _read(file: Document) -> Found:
    pretrains = not file.has("checkpoint_dir")
    model = file.text(*_MODEL)
    devices = len(listed) if isinstance(listed := file.get("devices"), list) else file.whole("devices")
    gpus = devices and devices * (file.whole("num_nodes") or 1)
    micro, whole = file.whole("train.micro_batch_size"), file.whole("train.global_batch_size")
    usual_micro, usual_whole = (4, 512) if pretrains else (1, 16)
    steps = max((whole or usual_whole) // ((gpus or 1) * (micro or usual_micro)), 1)
    precision = file.word("precision")
    return {
        "model": model,
        "architecture": "/".join((model or "").rstrip("/").split("/")[-2:]),  # checkpoints/OWNER/NAME
        "method": adapter_method("lora_r" in file.values, "4" in file.word("quantize")),
        "objective": "pretrain" if pretrains else "sft",
        "seq_len": file.whole("train.max_seq_length", "model_config.block_size"),
        "micro_batch": micro,
        "gradient_accumulation": steps,
        "global_batch": whole,
        "gpu_count": gpus,
        "epochs": file.number("train.epochs"),
        "max_steps": file.whole("train.max_steps"),
        "max_tokens": file.number("train.max_tokens"),
        "steps_are_a_cap": True,
        "lora_rank": file.whole("lora_r"),
        "optimizer": file.text("optimizer.class_path" if isinstance(file.get("optimizer"), dict) else "optimizer"),
        "packing": pretrains or None,
        "precision": "fp32" if precision.startswith("32") else "pure-bf16" if "16-true" in precision else None,
        "datasets": tuple(filter(None, [file.text("data.init_args.json_path", "data.class_path")])),
        "validation": file.number("data.init_args.val_split_fraction"),
        "defaults": {"micro_batch": usual_micro, "global_batch": usual_whole, "epochs": None if pretrains else 5.0},
    }


TRAINER = Trainer(
    name="litgpt",
    label="LitGPT",
    recognises=lambda file: file.has(*_MODEL) and file.has(*_OWN_KEYS),
    read=_read,
    defaults={"lora_rank": 8, "optimizer": "AdamW"},
)
