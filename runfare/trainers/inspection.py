"""Telling a config, a log and a data set apart by content, and describing each."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from runfare.catalog.models import find_model, hub_id
from runfare.hub import Hub
from runfare.recommender.methods import METHODS, OBJECTIVES
from runfare.trainers import lookup
from runfare.trainers.configs import document
from runfare.trainers.configs.read import TRAINERS, read_trainer_config, trainer_of
from runfare.trainers.configs.trainer import TrainerConfig
from runfare.trainers.datasets.rows import example_of
from runfare.trainers.datasets.sampling import SUFFIXES, first_row, is_parquet
from runfare.trainers.files import MB, Progress, reading
from runfare.trainers.logs.read import WITH_TIMING, TrainingLog, find_log
from runfare.trainers.optimizers import optimizer_note
from runfare.util.errors import InputError
from runfare.util.formatting import count

_LOG_KEYS = re.compile(r"loss|log_history|current_steps|global_step|runtime|elapsed_time")
# These steer the sizing, and would only puzzle a reader.
_INNER_FIELDS = (
    *("notes", "architecture", "batch_counts_prompts", "steps_are_a_cap", "pad_multiple", "reference_model"),
    *("batch_is_printed", "flops_per_step"),
)


class Inspection(Struct, frozen=True, kw_only=True):
    kind: Literal["config", "log", "dataset"]
    headline: str
    fields: dict[str, Any]
    needed: list[str] = []  # to price a run
    warnings: list[str] = []


def inspect_file(path: Path, model: str | None, hub: Hub, progress: Progress | None = None) -> Inspection:
    """Only a data set's tokenizer may come from the network."""
    with reading(path):
        if path.exists() and not path.is_dir() and not path.is_file():
            raise InputError("it must be a file or a folder")
        found = "dataset" if path.is_dir() or is_parquet(path) else _recognise(path)
    if isinstance(found, TrainingLog):
        return _log(path, found)
    if found == "config":
        return _config(path, read_trainer_config(path))
    return _dataset(path, model, hub, progress)


def _recognise(path: Path) -> TrainingLog | Literal["config", "dataset"]:
    """Rows come before logs, since a row's text may quote a log. The name only decides whose error is shown."""
    row = first_row(path)
    example = row and example_of(row)
    is_text = bool(example and example.layout != "unknown")
    is_logged = not is_text and any(_LOG_KEYS.search(str(key)) for key in row or ())
    table = None
    if path.stat().st_size <= document.LIMIT_MB * MB:
        with suppress(InputError):
            table = document.load_document(path)
    if table and trainer_of(table):
        return "config"
    suffix = path.suffix.casefold()
    if is_text or (example and suffix in SUFFIXES and not is_logged and not table):
        return "dataset"
    try:
        log = find_log(path)
    except InputError:
        if suffix in SUFFIXES and not is_logged and not table:
            return "dataset"
        if suffix not in (".yaml", ".yml"):
            raise
        log = None
    if log:
        return log
    if table or suffix in (".yaml", ".yml"):
        return "config"
    if suffix in SUFFIXES and not is_logged:
        return "dataset"
    raise InputError(
        "it is not a trainer's config, a training log with timing, or a JSONL, JSON, CSV or Parquet data set"
    )


def _config(path: Path, file: TrainerConfig) -> Inspection:
    needed = []
    has_data = bool(lookup.local_datasets(file, path))
    if not (has_data or file.max_steps or file.max_tokens):
        needed.append("the size of the data: --dataset FILE, or --examples N with --tokens-per-example N")
    elif not (has_data or file.max_tokens or file.packing or file.pads_to_limit):
        needed.append("the length of the examples: --dataset FILE or --tokens-per-example N")
    if file.max_steps and not (file.global_batch or file.gpu_count):
        needed.append("the number of GPUs that its steps are written for: --gpu-count N or --global-batch N")
    if OBJECTIVES[file.objective].generates:
        needed.append("a measured step, since generation has no fixed time: --measured gpu=NAME,log=FILE")
    try:
        lookup.model_of_config(file, path, None)
    except InputError:
        needed += [] if hub_id(file.model) else ["the model, which its path does not show: --model NAME"]
    job = f"{OBJECTIVES[file.objective].label} of {file.model}, with {METHODS[file.method].label}"
    return Inspection(
        kind="config",
        headline=f"{path.name} is a config of {TRAINERS[file.trainer].label}: {job}.",
        fields={key: value for key, value in asdict(file).items() if key not in _INNER_FIELDS},
        needed=needed,
        warnings=[*file.notes, *filter(None, [file.optimizer and optimizer_note(file.optimizer)])],
    )


def _log(path: Path, log: TrainingLog) -> Inspection:
    speeds = [f"{log.seconds_per_step:,.4g} s a step"] if log.seconds_per_step else []
    if log.tokens_per_s:
        speeds.append(f"{log.tokens_per_s:,.0f} tokens a second{' on each GPU' if log.tokens_per_s_is_per_gpu else ''}")
    unknown = [text for text, value in (("gpu=NAME", log.gpu), ("gpu_count=N", log.gpu_count)) if not value]
    needed = [f"what it ran on: --measured {','.join(unknown)},log={path}"] if unknown else []
    return Inspection(
        kind="log",
        headline=f"{path.name} is a training log: {' and '.join(speeds) or 'it has no timing'}.",
        fields={key: value for key, value in asdict(log).items() if key not in _INNER_FIELDS},
        needed=needed if speeds else [f"a log with timing: {WITH_TIMING}"],
        warnings=list(log.notes),
    )


def _dataset(path: Path, model: str | None, hub: Hub, progress: Progress | None) -> Inspection:
    tokenizer = lookup.find_tokenizer(model, None, Path.cwd(), hub) if model else None
    if model and tokenizer is None and not hub_id(model):
        tokenizer = lookup.find_tokenizer(model, find_model(model, Path.cwd()), Path.cwd(), hub)
    data = lookup.count_kept([path], tokenizer, hub, progress)
    tokens = round(data.examples * data.tokens_per_example)
    pairs = ", for the prompt and one answer" if data.layout == "preference" else ""
    about = "about " if data.sampled or not tokenizer else ""
    return Inspection(
        kind="dataset",
        headline=f"{path.name} is a data set: {count(data.examples)} examples, {about}{count(tokens)} tokens{pairs}.",
        fields={
            "examples": data.examples,
            "tokens": tokens,
            "tokens_per_example": round(data.tokens_per_example, 2),
            "tokenizer": data.tokenizer,
            "longest": data.longest,
            "layout": data.layout,
            "sampled": data.sampled,
        },
        warnings=[*data.notes, *([] if tokenizer else [lookup.why_estimated(model)])],
    )
