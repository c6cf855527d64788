"""The settings that several trainers share: Transformers' arguments, sharding, and the names of objectives."""

import math
import re
from contextlib import suppress

from runfare.trainers.configs.document import Document, load_document
from runfare.trainers.configs.trainer import Found
from runfare.trainers.files import find_near
from runfare.util.errors import InputError

TRAINING_ARGUMENTS = (
    "learning_rate",
    "num_train_epochs",
    "max_steps",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
)
TRANSFORMERS_DEFAULTS = {
    "micro_batch": 8,
    "gradient_accumulation": 1,
    "epochs": 3.0,
    "optimizer": "adamw_torch_fused",
    "packing": False,
}
CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # Transformers 5.23 renamed the second

_WITHOUT_REFERENCE = ("orpo", "simpo", "cpo", "rm", "reward")  # two sequences and one model
_WITH_REFERENCE = ("dpo", "ipo", "hinge", "sigmoid", "kto_pair", "dpop", "sppo_hard", "nca_pair", "apo_zero")
_GENERATING = ("grpo", "gdpo", "gspo", "dapo", "rloo", "ppo", "gkd", "online_dpo")


def training_arguments(file: Document, table: str = "") -> Found:
    return {
        "micro_batch": file.whole(f"{table}per_device_train_batch_size"),
        "gradient_accumulation": file.whole(f"{table}gradient_accumulation_steps"),
        "epochs": file.number(f"{table}num_train_epochs"),
        "max_steps": file.whole(f"{table}max_steps"),
        "optimizer": file.text(f"{table}optim"),
        "compiled": file.flag(f"{table}torch_compile"),
        "fused_loss": file.any_on("use_liger_kernel", "enable_liger_kernel", "use_liger") or None,
        **_checkpoints(file, table),
    }


def _checkpoints(file: Document, table: str) -> Found:
    """Transformers saves every 500 steps, and keeps them all unless it has a limit."""
    limit, every = file.whole(f"{table}save_total_limit"), file.number(f"{table}save_steps") or 500
    strategy, steps = str(file.get(f"{table}save_strategy")).casefold(), file.number(f"{table}max_steps")
    if strategy in ("no", "false"):
        saves = 1.0
    elif strategy == "epoch":
        saves = file.number(f"{table}num_train_epochs") or 3.0
    else:
        saves = 1 / every if every < 1 else steps / every if steps else math.inf
    kept = min(limit or math.inf, saves)
    return {"checkpoints_kept": math.ceil(kept)} if math.isfinite(kept) else {"keeps_every_checkpoint": True}


def unpriced_setup(file: Document, *, vllm_server: bool = False) -> Found:
    notes = []
    if vllm_server or (file.any_on("use_vllm") and file.word("vllm_mode") == "server"):
        notes.append("The config's vLLM server needs GPUs of its own, which are not priced.")
    if file.has("ref_model") or file.any_on("rl_adapter_ref_model"):
        notes.append("The config loads a separate reference model. Beside an adapter, its memory is not counted.")
    return {"notes": notes}


def objective(name: str) -> Found:
    """A trainer's name for what it optimizes, as the nearest of runfare's four."""
    if name in ("", "sft"):
        return {"objective": name or None}
    if name in ("pt", "pretrain"):
        return {"objective": "pretrain"}
    if name in _WITHOUT_REFERENCE + _WITH_REFERENCE:
        return {"objective": "dpo", "reference_model": name in _WITH_REFERENCE}
    if name == "kto":
        return {"objective": "dpo", "notes": ["KTO is priced as DPO, which does about the same work for each row."]}
    if name in _GENERATING:
        return {"objective": "grpo", "notes": [] if name == "grpo" else [f"{name.upper()} is priced as GRPO."]}
    raise InputError(f"runfare cannot price the objective {name!r}")


def attention(name: str) -> str | None:
    if re.search("flash|^fa[234]", name):
        return "flash3" if re.search("[34]", name) else "flash2"
    return {"sdpa": "sdpa", "eager": "eager", "disabled": "eager"}.get(name)


def unpriced_modules(file: Document, key: str) -> list[str]:
    if not re.search("lm_head|embed", str(file.get(key))):
        return []
    return [f"{key} trains the embeddings beside the adapter. Their memory, some GB, is not counted."]


def combined(*parts: Found) -> Found:
    """Later parts win where they say anything, and notes add up."""
    found = {key: value for part in parts for key, value in part.items() if value is not None}
    return found | {"notes": [note for part in parts for note in part.get("notes", ())]}


def sharding(file: Document) -> Found:
    return deepspeed(file, "deepspeed") or _fsdp(file)


def _fsdp(file: Document) -> Found:
    if not file.switch("fsdp") and not (file.has("fsdp_config") and file.has("base_model")):
        return {}  # Axolotl needs only the table; Transformers' dumps hold one whether or not it is used
    options = str(file.get("fsdp")).casefold()
    how = options + file.word("fsdp_config.fsdp_sharding_strategy", "fsdp_config.sharding_strategy")
    keys = ("offload_params", "fsdp_offload_params", "cpu_offload")
    offload = "offload" in options or file.any_on(*(f"fsdp_config.{key}" for key in keys))
    return {"sharding": fsdp_strategy(how), "offload": offload}


def fsdp_strategy(name: str) -> str:
    return "ddp" if "no_shard" in name else "zero2" if re.search("grad_op|zero2", name) else "fsdp"


def deepspeed(file: Document, key: str) -> Found:
    """From the table, or the file that it names, or else from that file's name."""
    value = file.get(key)
    if not value:
        return {}
    settings = Document(file.path, value) if isinstance(value, dict) else None
    if settings is None and (path := find_near(str(value), file.path)) and path.is_file():
        with suppress(InputError, OSError):
            settings = load_document(path)
    if settings:
        devices = (f"zero_optimization.offload_{part}.device" for part in ("optimizer", "param"))
        stage = settings.whole("zero_optimization.stage")
        offload = any(map(settings.has, devices)) or settings.any_on("zero_optimization.cpu_offload")
        return {"sharding": f"zero{min(stage, 3)}" if stage else "ddp", "offload": offload}
    name = re.split(r"[/\\]", str(value))[-1].casefold()
    named = re.search(r"(?:zero|stage|(?<![a-z])z)[-_]?([0-3])", name)
    if not named:
        return {"notes": [f"The DeepSpeed file {value} is not at hand, so the best sharding is assumed."]}
    offload = "offload" in name and not re.search(r"no[-_]?offload", name)
    guess = f"ZeRO-{named[1]}{' with offload' if offload else ''}"
    notes = [f"The DeepSpeed file {value} is not at hand; its name suggests {guess}."] if "." in name else []
    return {"sharding": "ddp" if named[1] == "0" else f"zero{named[1]}", "offload": offload, "notes": notes}


def names(entries: list[Document], *keys: str) -> tuple[str, ...]:
    """The first of these keys in each entry of a list of data sets."""
    found = (next(filter(None, (entry.each(key) for key in (*keys, "value"))), []) for entry in entries)
    return tuple(name for each in found for item in each if (name := item.text("value")))
