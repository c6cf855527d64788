"""torchtune."""

import re

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.util.errors import InputError


def _read(file: Document) -> Found:
    file.expand_references()
    if not file.has("optimizer"):
        raise InputError("it has no optimizer, so it generates, evaluates or quantizes, and trains nothing")
    builder = file.word("model._component_").rpartition(".")[2]
    architecture = re.sub("^q?lora_", "", builder)
    four_bit = builder.startswith("qlora_") or file.any_on("model.quantize_base")
    epochs, steps_per_epoch = file.number("epochs"), file.whole("max_steps_per_epoch")
    datasets = file.each("dataset")
    found = {
        "model": file.text("checkpointer.checkpoint_dir") or architecture,
        "architecture": architecture.replace("_", "-"),
        "method": adapter_method(builder != architecture, four_bit),
        "seq_len": file.whole("tokenizer.max_seq_len", "dataset.max_seq_len"),
        "micro_batch": file.whole("batch_size"),
        "gradient_accumulation": file.whole("gradient_accumulation_steps"),
        "epochs": epochs,
        "max_steps": round(steps_per_epoch * (epochs or 1)) if steps_per_epoch else file.whole("num_steps"),
        "steps_are_a_cap": True,
        "lora_rank": file.whole("model.lora_rank"),
        "optimizer": file.text("optimizer._component_"),
        "activation_checkpointing": file.flag("enable_activation_checkpointing"),
        "packing": next((each.flag("packed") for each in datasets if each.has("packed")), None),
        "precision": "fp32" if file.word("dtype") == "fp32" else "pure-bf16",
        "offload": file.flag("fsdp_cpu_offload") or None,
        "sharding": "fsdp" if file.flag("fsdp_cpu_offload") else None,
        "tensor_parallel": file.whole("tensor_parallel_dim"),
        "compiled": file.switch("compile"),
        "fused_loss": bool(re.search("linear|chunked", file.word("loss._component_"))),
        "generations": file.whole("grpo_samples"),
        "completion_len": file.whole("max_generated_tokens"),
        "batch_counts_prompts": True,
        "datasets": common.names(datasets, "data_files", "source", "_component_"),
        "validation": _held_out(datasets),
        "notes": ["The teacher model's time and memory are not counted."] if file.has("teacher_model") else [],
    }
    loss = re.search("grpo|ppo|simpo|dpo|rso", file.word("loss._component_"))
    return common.combined(found, common.objective(loss[0].replace("rso", "dpo") if loss else "sft"))


def _held_out(datasets: list[Document]) -> float | None:
    """From a split such as train[:95%]."""
    share = re.search(r"\[:(\d\d?)%\]", datasets[0].word("split")) if len(datasets) == 1 else None
    return 1 - int(share[1]) / 100 if share and int(share[1]) else None


TRAINER = Trainer(
    name="torchtune",
    label="torchtune",
    recognises=lambda file: file.has("model._component_"),
    read=_read,
    defaults={"gradient_accumulation": 1, "packing": False, "activation_checkpointing": False},
)
