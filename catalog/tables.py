"""The data tables that ship with runfare."""

import csv
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from runfare.catalog.gpu import Gpu
from runfare.catalog.model import Model

DATA = Path(__file__).parent / "data"
Row = TypeVar("Row")


def read_rows(name: str, kind: type[Row]) -> list[Row]:
    with (DATA / name).open(encoding="utf-8", newline="") as file:
        filled = ({column: cell for column, cell in row.items() if cell} for row in csv.DictReader(file))
        return [msgspec.convert(row, kind, strict=False) for row in filled]


@cache
def built_in_gpus() -> dict[str, Gpu]:
    return {gpu.gpu: gpu for gpu in read_rows("gpus.csv", Gpu)}


@cache
def built_in_models() -> dict[str, Model]:
    return {model.model: model for model in read_rows("models.csv", Model)}
