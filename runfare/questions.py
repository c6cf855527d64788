"""From the flags of `runfare estimate`, or a row of its batch file, to a question for the model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar, get_args

from runfare.catalog.errors import InputError
from runfare.catalog.gpu import Gpu, Precision
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.model import Model
from runfare.catalog.models import described_model, find_model
from runfare.catalog.text import did_you_mean
from runfare.catalog.units import parse_number
from runfare.recommender.job import Job, Method, Optimizer
from runfare.recommender.performance.frameworks import framework_class
from runfare.recommender.performance.question import Parallelism, Question, parse_parallelism
from runfare.recommender.performance.setup import Cluster, Recompute

COLUMNS = (
    *("model", "params_b", "active_params_b", "layers", "hidden", "method", "precision", "seq_len", "micro_batch"),
    *("activation_checkpointing", "framework", "gpu", "gpu_count", "offload", "parallelism"),
    *("nodes", "optimizer", "lora_rank", "gradient_accumulation"),
)
GPUS_PER_NODE = 8
_LARGEST = 100_000_000
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_RECOMPUTE: dict[str, Recompute] = {word: "full" if truth else "none" for word, truth in _TRUTH.items()}
_RECOMPUTE |= {word: word for word in get_args(Recompute)}
_METHODS: dict[str, Method] = {word: word for word in get_args(Method)}
_PRECISIONS: dict[str, Precision] = {word: word for word in get_args(Precision)}
_OPTIMIZERS: dict[str, Optimizer] = {word: word for word in get_args(Optimizer)}

Choice = TypeVar("Choice")
Cells = Mapping[str, str]


def question_of(cells: Cells, gpus: GpuCatalog, folder: Path) -> Question:
    """A missing or blank cell takes its default, or is left to the search."""
    cells = {column: cell.strip() for column, cell in cells.items() if cell.strip()}
    defaults = Job(model=_model(cells, folder))
    job = Job(
        model=defaults.model,
        method=_choice(cells, "method", _METHODS) or defaults.method,
        seq_len=_whole(cells, "seq_len") or defaults.seq_len,
        framework=cells.get("framework"),
        optimizer=_choice(cells, "optimizer", _OPTIMIZERS) or defaults.optimizer,
        lora_rank=_whole(cells, "lora_rank") or defaults.lora_rank,
    )
    if "gpu" not in cells:
        raise InputError("gpu is missing")
    recompute = _choice(cells, "activation_checkpointing", _RECOMPUTE)
    parallelism = parse_parallelism(cells.get("parallelism", ""))
    return Question(
        job=job,
        cluster=_cluster(cells, gpus.require(cells["gpu"])),
        parallelism=parallelism,
        recomputes=(recompute,) if recompute else _likely_recomputes(job, parallelism),
        micro_batch=_whole(cells, "micro_batch"),
        accumulation=_whole(cells, "gradient_accumulation"),
        offload=bool(_choice(cells, "offload", _TRUTH)),
    )


def _likely_recomputes(job: Job, parallelism: Parallelism) -> tuple[Recompute, ...]:
    """What a run that does not state its checkpointing most likely used; the first that fits is taken."""
    if job.method != "full" and parallelism.split.replica_gpus == 1:
        return ("full",)  # fine-tuning recipes turn it on, unless they split the model to make room
    return ("none", "selective", "full") if framework_class(job.framework) == "tuned" else ("selective", "full")


def _model(cells: Cells, folder: Path) -> Model:
    name = cells.get("model")
    params_b = _positive(cells, "params_b")
    if params_b is None:
        if name is None:
            raise InputError("model is missing")
        return find_model(name, folder)
    dimensions = _positive(cells, "active_params_b"), _whole(cells, "layers"), _whole(cells, "hidden")
    return described_model(name or f"{params_b:g}B", params_b, *dimensions)


def _cluster(cells: Cells, gpu: Gpu) -> Cluster:
    precision = _choice(cells, "precision", _PRECISIONS) or gpu.half_precision
    if not gpu.peak_tflops(precision):
        raise InputError(f"{gpu.gpu} has no {precision.upper()}; use {gpu.half_precision}")
    nodes = _whole(cells, "nodes")
    count = _whole(cells, "gpu_count") or nodes or 1
    nodes = nodes or count // max(size for size in range(1, GPUS_PER_NODE + 1) if count % size == 0)
    if count % nodes:
        raise InputError(f"gpu_count is the total, and {count} GPUs do not divide among {nodes} nodes")
    return Cluster(gpu, count // nodes, nodes, precision)


def _choice(cells: Cells, column: str, choices: Mapping[str, Choice]) -> Choice | None:
    if column not in cells:
        return None
    word = cells[column].casefold()
    if word not in choices:
        hint = did_you_mean(word, choices) or f"; choose from {', '.join(choices)}"
        raise InputError(f"unknown {column} {cells[column]!r}{hint}")
    return choices[word]


def _positive(cells: Cells, column: str) -> float | None:
    if column not in cells:
        return None
    try:
        number = parse_number(cells[column])
    except InputError as error:
        raise InputError(f"{column}: {error}") from error
    if not 0 < number <= _LARGEST:
        raise InputError(f"{column} must be above 0 and at most {_LARGEST:,}, not {cells[column]}")
    return number


def _whole(cells: Cells, column: str) -> int | None:
    number = _positive(cells, column)
    if number is not None and not number.is_integer():
        raise InputError(f"{column} must be a whole number, not {cells[column]}")
    return None if number is None else int(number)
