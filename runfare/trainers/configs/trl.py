"""TRL, and the recipes built on it such as the alignment handbook's."""

from runfare.trainers.configs import common
from runfare.trainers.configs.document import Document
from runfare.trainers.configs.trainer import Found, Trainer, adapter_method
from runfare.util.errors import InputError

_PREFERENCE_LOSSES = ("sigmoid", "hinge", "ipo", "simpo")  # supervised training has a loss_type too


def _read(file: Document) -> Found:
    if not file.has(*common.TRAINING_ARGUMENTS, "dataset_name", "use_peft", "packing"):
        raise InputError("it names a model, but no data set or training setting")
    adapter = file.flag("use_peft")
    notes = common.unpriced_modules(file, "lora_modules_to_save") if adapter else []
    if adapter is None and file.has("lora_r"):
        notes.append("lora_r does nothing without use_peft, so this is full training. Set method if it is not.")
    mixer = file.get("dataset_mixer")
    found = {
        "model": file.text("model_name_or_path"),
        "method": adapter_method(adapter, file.any_on("load_in_4bit")),
        "seq_len": file.whole("max_length", "max_seq_length", "block_size"),
        "lora_rank": file.whole("lora_r"),
        "activation_checkpointing": file.flag(*common.CHECKPOINTING),
        "packing": file.flag("packing"),
        "attention": common.attention(file.word("attn_implementation")),
        "datasets": tuple(map(str, mixer))
        if isinstance(mixer, dict)
        else common.names(
            file.each("dataset_mixture.datasets", "datasets", "dataset_name"), "data_files", "id", "path"
        ),
        "pad_multiple": file.whole("pad_to_multiple_of"),
        "notes": notes,
    }
    return common.combined(
        common.training_arguments(file), found, _objective(file), common.sharding(file), common.unpriced_setup(file)
    )


def _objective(file: Document) -> Found:
    """The script sets it, so the file only shows it by the keys that it uses."""
    if file.has("num_generations", "reward_funcs", "max_completion_length") and not _is_dpo_with_limits(file):
        prompt, completion = file.whole("max_prompt_length"), file.whole("max_completion_length")
        return {
            "objective": "grpo",
            "seq_len": (prompt or 512) + (completion or 512) if prompt or completion else None,
            "generations": file.whole("num_generations"),
            "completion_len": completion,
            "reference_model": file.number("beta") is not None,
        }
    loss = str(file.get("loss_type")).casefold()
    if loss == "simpo" or file.has("simpo_gamma", "cpo_alpha", "gamma_beta_ratio"):
        return common.objective("simpo")
    if file.has("beta", "max_prompt_length", "precompute_ref_log_probs") or loss in _PREFERENCE_LOSSES:
        note = "Its keys suggest DPO, though the script decides. Set objective if it is something else."
        return {"objective": "dpo", "reference_model": not file.flag("reference_free"), "notes": [note]}
    return {}


def _is_dpo_with_limits(file: Document) -> bool:
    """DPO once had a max_completion_length too, beside a max_length, which GRPO lacks."""
    return file.has("max_length") and file.has("beta") and not file.has("num_generations", "reward_funcs", "use_vllm")


TRAINER = Trainer(
    name="trl",
    label="TRL",
    recognises=lambda file: "model_name_or_path" in file.values,
    read=_read,
    defaults=common.TRANSFORMERS_DEFAULTS
    | {"method": "full", "seq_len": 1024, "lora_rank": 16, "activation_checkpointing": True},
)
