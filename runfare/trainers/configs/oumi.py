"""Oumi."""

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.util.errors import InputError


def _read(file: Document) -> Found:
    file.expand_references()
    if not file.has("training"):
        raise InputError("it has no training table, so it infers or evaluates, and trains nothing")
    found = {
        "model": file.text("model.model_name"),
        "method": adapter_method(
            file.flag("training.use_peft"), file.any_on("peft.q_lora") and file.whole("peft.q_lora_bits") != 8
        ),
        "seq_len": file.whole("model.model_max_length"),
        "lora_rank": file.whole("peft.lora_r"),
        "optimizer": file.text("training.optimizer"),
        "activation_checkpointing": file.flag("training.enable_gradient_checkpointing"),
        "packing": file.flag("data.train.pack") or file.flag("training.trainer_kwargs.packing", "data.train.pack"),
        "attention": common.attention(file.word("model.attn_implementation")),
        "compiled": file.flag("training.compile"),
        "fused_loss": file.flag("model.enable_liger_kernel"),
        "generations": file.whole("training.grpo.num_generations"),
        "completion_len": file.whole("training.grpo.max_completion_length"),
        "datasets": common.names(file.each("data.train.datasets"), "dataset_path", "dataset_name"),
    }
    if file.flag("fsdp.enable_fsdp"):
        found["sharding"] = common.fsdp_strategy(file.word("fsdp.sharding_strategy"))
        found["offload"] = file.any_on("fsdp.cpu_offload")
    elif file.flag("deepspeed.enable_deepspeed"):
        stage = file.word("deepspeed.zero_stage")[-1:]
        found["sharding"] = f"zero{stage}" if stage in ("1", "2", "3") else None
        found["offload"] = file.has("deepspeed.offload_optimizer", "deepspeed.offload_param")
    library, _, goal = file.word("training.trainer_type").partition("_")  # as in TRL_DPO; HF and OUMI name none
    if file.flag("model.load_pretrained_weights") is False and goal in ("", "sft"):
        goal = "pretrain"
    goal = {"gold": "gkd"}.get(goal, goal) if library in ("trl", "verl") or goal == "pretrain" else ""
    return common.combined(common.training_arguments(file, "training."), found, common.objective(goal))


TRAINER = Trainer(
    name="oumi",
    label="Oumi",
    recognises=lambda file: file.has("model.model_name"),
    read=_read,
    defaults=common.TRANSFORMERS_DEFAULTS
    | {"method": "full", "lora_rank": 8, "optimizer": "adamw_torch", "activation_checkpointing": False},
)
