"""Tokens in a text: by a model's own tokenizer, or estimated from its characters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from runfare.trainers.files import read_bytes, reading
from runfare.util.errors import InputError

_LIMIT_MB = 64
_ASCII_PER_TOKEN = 4.2
_TOKENS_PER_EXTRA_BYTE = 0.35  # so 0.35 for a Cyrillic letter and 0.7 for a Chinese character
_PIECE = 50_000  # characters; an encoding takes some hundred bytes for each
_BATCH = 200_000


def estimate_tokens(text: str) -> float:
    if text.isascii():
        return len(text) / _ASCII_PER_TOKEN
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return len(text.encode("ascii", "ignore")) / _ASCII_PER_TOKEN + extra_bytes * _TOKENS_PER_EXTRA_BYTE or 1.0


def can_tokenize() -> bool:
    return find_spec("tokenizers") is not None


@dataclass
class Tokenizer:
    """Loaded on first use, since a kept count needs only its identity."""

    name: str
    file: Path  # a tokenizer.json

    def identity(self) -> str:
        with reading(self.file):
            return f"{self.name} {self.file.stat().st_size}"

    def count(self, texts: list[str], progress: Callable[[float], None]) -> list[float]:
        counts = [0.0] * len(texts)
        pieces = [
            (index, text[at : at + _PIECE]) for index, text in enumerate(texts) for at in range(0, len(text), _PIECE)
        ]
        batch: list[tuple[int, str]] = []
        waiting = 0
        for number, (index, piece) in enumerate(pieces, start=1):
            batch.append((index, piece.encode(errors="replace").decode()))  # JSON allows lone surrogates
            waiting += len(piece)
            if waiting >= _BATCH or number == len(pieces):
                encoded = self._loaded.encode_batch([text for _, text in batch], add_special_tokens=False)
                for (owner, _), encoding in zip(batch, encoded, strict=True):
                    counts[owner] += len(encoding)
                batch, waiting = [], 0
                progress(number / len(pieces))
        return counts

    @cached_property
    def _loaded(self) -> Any:
        import tokenizers

        with reading(self.file):
            data = read_bytes(self.file, "a tokenizer", _LIMIT_MB)
            try:
                parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
                whole = msgspec.json.encode(parts | {"truncation": None, "padding": None})  # some files set these
                loaded = tokenizers.Tokenizer.from_str(whole.decode())
                return loaded.compile() if hasattr(loaded, "compile") else loaded  # a step that version 1 added
            except Exception as error:  # before version 1 the library raises nothing narrower
                raise InputError(f"it is not a tokenizer: {error}") from None
