"""Counting a data set's examples and tokens, and keeping the count."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec

from runfare.trainers.datasets.rows import Example, example_of
from runfare.trainers.datasets.sampling import SUFFIXES, sample_file
from runfare.trainers.datasets.tokens import Tokenizer, estimate_tokens
from runfare.trainers.files import MB, Progress, reading
from runfare.trainers.lengths import Bucket, DatasetCount
from runfare.util.errors import InputError

SAMPLE_BYTES = 24 * MB
_TOKENIZED_CHARACTERS = 4_000_000
_MOST_FILES = 96
_BUCKETS_PER_E = 100  # lengths within 1% share a bucket
_VERSION = 1  # of the counting; raise it to recount what is kept
_OTHER_SPLITS = re.compile(r"(?<![a-z])(test|val|valid|validation|eval|dev)(?![a-z])")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "metadata.json")


def count_dataset(
    paths: Sequence[Path],
    tokenizer: Tokenizer | None = None,
    *,
    cache: Path | None = None,
    progress: Progress | None = None,
) -> DatasetCount:
    """Counts are kept in the `cache` folder under the files' paths, sizes and times."""
    notes: list[str] = []
    files, stamps = [], []
    for path in paths:
        with reading(path):
            for file in _files_of(path, notes):
                files.append((file, (stat := file.stat()).st_size))
                stamps.append((repr(file.absolute()), stat.st_size, stat.st_mtime_ns))
    key = msgspec.json.encode([_VERSION, stamps, tokenizer and tokenizer.identity()])
    kept = cache and cache / f"{hashlib.sha256(key).hexdigest()[:32]}.json"
    if kept:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(kept.read_bytes(), type=DatasetCount)
    try:
        count = _count(files, tokenizer, notes, progress or (lambda _: None))
    finally:
        if progress:
            progress(1.0)
    if count is None:
        raise InputError(f"{paths[0]}: it has no rows with text")
    if kept:
        with suppress(OSError):  # a read-only data folder costs only the time to count again
            kept.parent.mkdir(parents=True, exist_ok=True)
            (draft := kept.with_suffix(f".{uuid4().hex}")).write_bytes(msgspec.json.encode(count))
            draft.replace(kept)
    return count


def _files_of(path: Path, notes: list[str]) -> list[Path]:
    if not path.is_dir():
        if path.exists() and not path.is_file():
            raise InputError("a data set must be a file or a folder")
        return [path]
    names = {file: file.relative_to(path).as_posix().casefold() for file in sorted(path.rglob("*"))}
    files = [
        file
        for file, name in names.items()
        if name.endswith(SUFFIXES) and file.name not in _NOT_DATA and "/." not in f"/{name}" and file.is_file()
    ]
    if not files:
        raise InputError("the folder holds no JSONL, JSON, CSV or Parquet file")
    training = [file for file in files if not _OTHER_SPLITS.search(names[file])]
    if training and len(training) < len(files):
        notes.append(f"{len(files) - len(training)} of its files are named as test or validation data, and left out.")
    return training or files


def _count(
    files: list[tuple[Path, int]], tokenizer: Tokenizer | None, notes: list[str], progress: Progress
) -> DatasetCount | None:
    size = sum(file_size for _, file_size in files)
    chosen = _chosen_files(files) if size > SAMPLE_BYTES else [(file, each, 1.0) for file, each in files]
    sums: defaultdict[int, list[float]] = defaultdict(lambda: [0.0] * 4)
    layouts: Counter[str] = Counter()
    sampled, longest, done = len(chosen) < len(files), 0.0, 0.0
    for file, file_size, stands_for in chosen:
        share = file_size * stands_for / max(size, 1)
        progress(done)
        with reading(file):
            sample = sample_file(
                file, SAMPLE_BYTES if size <= SAMPLE_BYTES else max(int(SAMPLE_BYTES * share), MB // 4)
            )
            try:
                rows = [example_of(row) for row in sample.rows]
            except RecursionError:
                raise InputError("a row is nested too deeply") from None
        examples = [example for example in rows if example]
        weight = stands_for * (sample.total or len(rows)) / max(len(rows), 1)
        sampled = sampled or sample.total is not None
        layouts.update(example.layout for example in examples)
        texts = [part.text for example in examples for part in (example.prompt, *example.answers)]

        def report(part: float, before: float = done, share: float = share) -> None:
            progress(min(before + share * (0.3 + 0.7 * part), 0.99))

        tokens = iter(_tokens(texts, tokenizer, _TOKENIZED_CHARACTERS * share, report))
        for example in examples:
            lengths = _lengths(example, [next(tokens) for _ in range(1 + len(example.answers))])
            bucket = sums[round(math.log1p(lengths[1]) * _BUCKETS_PER_E)]
            bucket[:] = (total + weight * each for total, each in zip(bucket, (1, *lengths), strict=True))
            longest = max(longest, lengths[1])
        done += share
    if not longest:
        return None
    total, layout = sum(bucket[0] for bucket in sums.values()), layouts.most_common(1)[0][0]
    if layout == "unknown":
        notes.append(
            "Its columns are not those of text, chat, Alpaca or preference rows, so all their text is counted."
        )
    return DatasetCount(
        examples=round(total),
        buckets=tuple(Bucket(n / total, a / n, b / n, c / n) for _, (n, a, b, c) in sorted(sums.items())),
        longest=math.ceil(longest),
        layout=layout,
        tokenizer=tokenizer.name if tokenizer else None,
        sampled=sampled,
        size_gb=size / 1e9,
        notes=tuple(notes),
    )


def _chosen_files(files: list[tuple[Path, int]]) -> list[tuple[Path, int, float]]:
    """Files at equal distances through all the bytes, each with the number of its like that it stands for."""
    if len(files) <= _MOST_FILES:
        return [(file, size, 1.0) for file, size in files]
    stride, position, chosen = sum(size for _, size in files) / _MOST_FILES, 0, []
    for file, size in files:
        if hits := round((position + size) / stride) - round(position / stride):
            chosen.append((file, size, hits * stride / size))
        position += size
    return chosen


def _tokens(texts: list[str], tokenizer: Tokenizer | None, budget: float, progress: Progress) -> list[float]:
    """Tokenizing is slow, so beyond the budget the estimates are scaled by what it gave for a spread of the texts."""
    estimates = list(map(estimate_tokens, texts))
    if tokenizer is None:
        return estimates
    every = math.ceil(sum(map(len, texts)) / max(budget, 1)) or 1
    every += next(step for step in range(6) if math.gcd(every + step, 6) == 1)  # to take prompts and answers alike
    picked = [index for index in range(0, len(texts), every) if texts[index]]
    exact = dict(zip(picked, tokenizer.count([texts[index] for index in picked], progress), strict=True))
    scale = sum(exact.values()) / sum(estimates[index] for index in picked) if picked else 1.0
    return [exact.get(index, estimate * scale) for index, estimate in enumerate(estimates)]


def _lengths(example: Example, tokens: list[float]) -> tuple[float, float, float]:
    prompt, *answers = (
        n + part.extra_tokens for n, part in zip(tokens, (example.prompt, *example.answers), strict=True)
    )
    return prompt + sum(answers) / len(answers), prompt + max(answers), prompt
