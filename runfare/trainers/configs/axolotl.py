"""Axolotl."""

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.util.errors import InputError

_TRAINS = ("datasets", "pretraining_dataset", "sequence_len", "micro_batch_size", "num_epochs", "learning_rate")


def _read(file: Document) -> Found:
    if not file.has(*_TRAINS):
        raise InputError("it names a base_model, but no data set or training setting")
    adapter = file.word("adapter")
    pretrains = file.has("pretraining_dataset")
    goal = file.word("rl") or ("pretrain" if pretrains else "reward" if file.flag("reward_model") else "")
    flash = "flash" if file.flag("flash_attention") else "sdpa" if file.flag("sdp_attention") else ""
    fused = "CutCrossEntropy" in str(file.get("plugins")) and file.flag("cut_cross_entropy") is not False
    found = {
        "model": file.text("base_model"),
        "method": adapter_method(bool(adapter) or None, adapter == "qlora" or file.any_on("load_in_4bit", "gptq")),
        "seq_len": file.whole("sequence_len"),
        "epochs": file.number("num_epochs"),
        "max_steps": file.whole("max_steps"),
        "lora_rank": file.whole("lora_r"),
        "optimizer": file.text("optimizer"),
        "activation_checkpointing": file.any_on("fsdp_config.activation_checkpointing")
        or file.any_on("fsdp_config.fsdp_activation_checkpointing")
        or file.switch(*common.CHECKPOINTING),
        "packing": file.flag("sample_packing"),
        "tensor_parallel": file.whole("tensor_parallel_size"),
        "attention": common.attention(file.word("attn_implementation") or flash),
        "compiled": file.flag("torch_compile"),
        "fused_loss": fused or file.any_on("liger_fused_linear_cross_entropy", "chunked_cross_entropy") or None,
        "generations": file.whole("trl.num_generations"),
        "completion_len": file.whole("trl.max_completion_length"),
        "datasets": common.names(file.each("pretraining_dataset", "datasets"), "data_files", "path"),
        "validation": file.number("val_set_size"),
        "pads_to_limit": file.flag("pad_to_sequence_len"),
        "pad_multiple": 64,
        "drops_long_rows": file.word("excess_length_strategy") != "truncate",
        "checkpoints_kept": file.whole("save_total_limit"),
        "notes": common.unpriced_modules(file, "lora_modules_to_save") if adapter else [],
    }
    server = file.any_on("trl.use_vllm") and file.word("trl.vllm_mode") != "colocate"
    unpriced = common.unpriced_setup(file, vllm_server=server)
    return common.combined(found, _batch(file), common.objective(goal), common.sharding(file), unpriced)


def _batch(file: Document) -> Found:
    """Any two of the three sizes give the third."""
    micro, steps, both = map(file.whole, ("micro_batch_size", "gradient_accumulation_steps", "batch_size"))
    if both and not steps:
        steps = max(both // (micro or 1), 1)
    if both and steps and not micro:
        micro = max(both // steps, 1)
    return {"micro_batch": micro, "gradient_accumulation": steps}


TRAINER = Trainer(
    name="axolotl",
    label="Axolotl",
    recognises=lambda file: "base_model" in file.values and not file.has("model_name_or_path", "merge_method"),
    read=_read,
    defaults={
        "method": "full",
        "seq_len": 512,
        "micro_batch": 1,
        "gradient_accumulation": 1,
        "epochs": 1.0,
        "optimizer": "adamw_torch_fused",
        "activation_checkpointing": False,
        "packing": False,
    },
)
