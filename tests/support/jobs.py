"""Data sets whose token counts are known: their tokenizer makes one token of each word."""

import json

import pytest


def words(count, word="word"):
    return " ".join([word] * count)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def word_tokenizer():
    """The text of a tokenizer.json, with a truncation setting left in as some published ones have."""
    pytest.importorskip("tokenizers")
    return json.dumps(
        {
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
            "padding": None,
            "added_tokens": [],
            "normalizer": None,
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "post_processor": None,
            "decoder": None,
            "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
        }
    )
