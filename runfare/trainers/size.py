"""The size of a job, from tokens, a data set, examples or steps, and what its trainer's config adds to them."""

import math

from msgspec import Struct
from msgspec.structs import replace

from runfare.recommender.methods import OBJECTIVES
from runfare.trainers.configs.trainer import TrainerConfig
from runfare.trainers.lengths import Batching, Bucket, DatasetCount, Lengths, assumed_lengths, counted_lengths
from runfare.util.errors import InputError
from runfare.util.formatting import count, percent

DEFAULT_SEQ_LEN = 2048
_USUAL_MICRO_BATCH = 4  # for padding, where no config fixes one
_GENERATIONS, _COMPLETION_LEN, _PROMPT_LEN = 8, 512, 512  # TRL's defaults for GRPO
_LOSS_WORTH_A_WARNING = 0.05


class SizeKeys(Struct, frozen=True, kw_only=True):
    """What the workload says itself, which wins over the trainer's config."""

    tokens: float | None = None
    examples: float | None = None
    tokens_per_example: float | None = None
    epochs: float | None = None
    steps: int | None = None
    seq_len: int | None = None
    global_batch: int | None = None
    packing: bool | None = None


class Size(Struct, frozen=True, kw_only=True):
    """None means unknown. Totals are over all epochs."""

    seq_len: int
    packing: bool
    tokens: float | None = None  # trained on
    padded_tokens: float | None = None
    rows: float | None = None  # what a batch counts: examples, pairs, completions or packed sequences
    steps: int | None = None  # where they set the size
    epochs: float | None = None
    examples: float | None = None  # in one epoch
    lengths: Lengths | None = None
    global_batch: int | None = None
    keeps_batch: bool = False  # the global batch was given, so a trial had it too
    batch_per_gpu: int | None = None  # rows in one step, as the config has it
    in_tokens: bool = False
    at_most: bool = False  # the tokens are those of rows that all reach the limit
    arithmetic: str | None = None  # how the tokens come about, in words
    notes: tuple[str, ...] = ()


def size_job(keys: SizeKeys, file: TrainerConfig, data: DatasetCount | None, gpu_count: int | None) -> Size:
    """`file` has the workload's objective. `gpu_count` is the one that the user has named, if any."""
    return _Sizing(keys, file, data, gpu_count).size()


class _Sizing:
    def __init__(self, keys: SizeKeys, file: TrainerConfig, data: DatasetCount | None, gpu_count: int | None) -> None:
        self.keys, self.file, self.data = keys, file, data
        self.gpu_count = gpu_count or file.gpu_count
        self.notes: list[str] = []
        self.goal = OBJECTIVES[file.objective]
        self.generations = (file.generations or _GENERATIONS) if self.goal.generates else 1
        self.global_batch = keys.global_batch or file.global_batch
        usually_packed = keys.tokens is not None or self.goal.from_scratch
        self.packing = next(each for each in (keys.packing, file.packing, usually_packed) if each is not None)
        self.limit = keys.seq_len or file.seq_len or self._longest()
        self.lengths = self._lengths()

    def size(self) -> Size:
        keys, file = self.keys, self.file
        batch = file.micro_batch and file.micro_batch * (file.gradient_accumulation or 1)
        size = Size(
            seq_len=self.limit,
            packing=self.packing,
            lengths=self.lengths,
            examples=self._examples(),
            global_batch=self.global_batch,
            keeps_batch=self.global_batch is not None,
            batch_per_gpu=batch and batch * (self.generations if file.batch_counts_prompts else 1),
        )
        if keys.steps and (unused := [key for key in ("tokens", "epochs") if getattr(keys, key)]):
            raise InputError(f"give either steps or {unused[0]}")
        steps = keys.steps or (None if keys.tokens or keys.epochs else file.max_steps)
        if file.max_steps and not steps:
            self.notes.append(
                f"The config's limit of {file.max_steps:,} steps is set aside for the size that you gave."
            )
        whole = self._by_epochs(size, keys.epochs or file.epochs or 1)
        if steps:
            notes = len(self.notes)
            stepped = self._by_steps(size, steps)
            if file.steps_are_a_cap and not keys.steps and (whole.rows or math.inf) < (stepped.rows or 0):
                del self.notes[notes:]
            else:
                whole = stepped
        if file.max_tokens and not (keys.tokens or keys.steps) and file.max_tokens < (whole.tokens or math.inf):
            whole = self._by_tokens(size, file.max_tokens, 1)
        if whole.tokens is not None and whole.tokens < 1:
            raise InputError("tokens must come to at least 1")
        return replace(whole, notes=tuple(self.notes))

    def _longest(self) -> int:
        """Where nothing sets a limit. A trainer without one cuts nothing, so the data sets the peak of memory."""
        if self.goal.generates:
            return _PROMPT_LEN + (self.file.completion_len or _COMPLETION_LEN)
        if not self.file.trainer or self.packing:
            return DEFAULT_SEQ_LEN
        if self.data and not self.keys.tokens_per_example:
            return self.data.longest
        longest = max(DEFAULT_SEQ_LEN, math.ceil(2 * (self.keys.tokens_per_example or 0)))
        self.notes.append(f"The config has no length limit. The longest example is taken as {longest:,}; set seq_len.")
        return longest

    def _lengths(self) -> Lengths | None:
        file, mean = self.file, self.keys.tokens_per_example
        rows = file.micro_batch or min(_USUAL_MICRO_BATCH, self.global_batch or _USUAL_MICRO_BATCH)
        batching = Batching(
            limit=math.inf if self.packing and self.goal.from_scratch else self.limit,  # documents are split, not cut
            drops_long_rows=file.drops_long_rows,
            padded_rows=0 if self.packing else rows,
            pads_to_limit=file.pads_to_limit,
            multiple=file.pad_multiple or 1,
        )
        if mean:
            lengths = assumed_lengths(mean, batching)
        elif self.goal.generates and not self.keys.tokens:
            return self._generated_lengths(replace(batching, drops_long_rows=False))
        elif self.data:
            lengths = counted_lengths(self.data.buckets, batching)
        elif file.pads_to_limit and not self.packing and not self.keys.tokens:
            return Lengths(mean=self.limit, padded=self.limit)
        else:
            return None
        if lengths.lost >= _LOSS_WORTH_A_WARNING and not self.keys.tokens:
            how = "in examples that are dropped" if lengths.kept < 1 else "cut off"
            self.notes.append(f"With seq_len at {self.limit:,}, {percent(lengths.lost)} of the tokens are {how}.")
        return lengths

    def _generated_lengths(self, batching: Batching) -> Lengths:
        limit = self.file.completion_len or _COMPLETION_LEN
        guessed = "completions" if self.data else "prompts and completions"
        self.notes.append(
            f"The mean length of {guessed} is unknown, and is taken as half the limit. Set tokens_per_example."
        )
        if self.data is None:
            return assumed_lengths((max(self.limit - limit, 0) or _PROMPT_LEN) / 2 + limit / 2, batching)
        lengths = sorted(((each.prompt or each.length) + limit / 2, each.share) for each in self.data.buckets)
        return counted_lengths([Bucket(share, length, length, 0) for length, share in lengths], batching)

    def _examples(self) -> float | None:
        """In one epoch of training, without those of a data set that the config caps, holds out or drops."""
        file = self.file
        most = (file.max_examples or math.inf) * max(len(file.datasets), 1)
        if (given := self.keys.examples) and given > most:
            self.notes.append(
                f"All {given:,.0f} examples are priced, though the config's max_samples allows {most:,.0f}."
            )
        if given or self.data is None:
            return given
        examples = min(found := self.data.examples, most)
        if examples < found:
            self.notes.append(f"The config's max_samples leaves {examples:,.0f} of the {found:,.0f} examples.")
        held_out = file.validation or 0
        examples -= examples * held_out if held_out < 1 else held_out
        if examples <= 0:
            raise InputError(f"the config holds out {held_out:,.0f} examples for validation, which leaves none")
        return round(examples * (self.lengths.kept if self.lengths else 1), 6)

    def _by_epochs(self, size: Size, epochs: float) -> Size:
        if self.keys.tokens:
            return self._by_tokens(size, self.keys.tokens, epochs)
        if size.examples is None:
            return replace(size, epochs=epochs)
        rows = size.examples * epochs * self.generations
        if (lengths := self.lengths) is None:
            return replace(size, epochs=epochs, rows=None if self.packing else rows)
        factors = [f"{count(size.examples)} examples"]
        factors += [f"{self.generations} completions"] if self.generations > 1 else []
        size = self._of_rows(size, rows, lengths, factors + _epochs(epochs))
        return replace(size, epochs=epochs, rows=rows * lengths.mean / self.limit if self.packing else rows)

    def _by_tokens(self, size: Size, tokens: float, epochs: float) -> Size:
        total, lengths = float(tokens * epochs), self.lengths
        row = self.limit if self.packing else lengths and lengths.mean
        if row is None:
            self.notes.append("The tokens are taken as given. To count padding too, set dataset or tokens_per_example.")
        padded = total * (lengths.padded / lengths.mean if lengths else 1)
        product = " × ".join([f"{count(tokens)} tokens", *_epochs(epochs)])
        return replace(
            size,
            tokens=total,
            padded_tokens=padded,
            rows=row and total / row / self.goal.sequences,
            epochs=epochs,
            in_tokens=True,
            arithmetic=_totals(product, total, padded) if epochs != 1 or padded > total else None,
        )

    def _by_steps(self, size: Size, steps: int) -> Size:
        batch = self.global_batch
        if batch is None and size.batch_per_gpu:
            # More GPUs would train on more data in the same steps, so the batch is held fixed.
            batch = size.batch_per_gpu * max((self.gpu_count or 1) // (self.file.tensor_parallel or 1), 1)
            if self.gpu_count is None:
                self.notes.append(
                    f"A step is taken as {batch:,} examples, the config's batch on one GPU. "
                    "If it is written for more, set gpu_count or global_batch."
                )
        size = replace(size, steps=steps, global_batch=batch)
        if batch is None:
            return size
        full = Lengths(mean=self.limit, padded=self.limit)
        lengths = full if self.packing else self.lengths or full
        size = self._of_rows(size, steps * batch, lengths, [f"{steps:,} steps", f"{batch:,} a step"])
        return replace(size, at_most=not self.packing and self.lengths is None)

    def _of_rows(self, size: Size, rows: float, lengths: Lengths, factors: list[str]) -> Size:
        sequences = self.goal.sequences
        tokens, padded = (rows * sequences * length for length in (lengths.mean, lengths.padded))
        factors = [*factors, *([f"{sequences} answers"] if sequences > 1 else []), f"{lengths.mean:,.0f} tokens"]
        arithmetic = _totals(" × ".join(factors), tokens, padded)
        if padded > 1.005 * tokens and not self.file.pads_to_limit and self.file.micro_batch != 1:
            assumed = ["lengths that vary as usual"] if self.keys.tokens_per_example or not self.data else []
            assumed += [] if self.file.micro_batch else [f"batches of {_USUAL_MICRO_BATCH}"]
            arithmetic += f" (assuming {' and '.join(assumed)})" if assumed else ""
        return replace(size, tokens=tokens, padded_tokens=padded, rows=rows, arithmetic=arithmetic)


def _epochs(epochs: float) -> list[str]:
    return [] if epochs == 1 else [f"{epochs:g} epochs"]


def _totals(product: str, tokens: float, padded: float) -> str:
    return f"{product} = {count(tokens)} tokens" + (
        f", {count(padded)} with padding" if padded > 1.005 * tokens else ""
    )
