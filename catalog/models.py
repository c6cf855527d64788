"""From a user's name for a model to its architecture."""

import math
import re
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from runfare.catalog.errors import InputError
from runfare.catalog.model import Model
from runfare.catalog.model_config import read_model_config
from runfare.catalog.model_size import model_of_size
from runfare.catalog.tables import built_in_models
from runfare.catalog.text import did_you_mean
from runfare.catalog.units import parse_count

# Endings that name a fine-tune or a release of the same architecture.
_VARIANT = re.compile(r"([-_ ](instruct|chat|it|pt|base|hf|thinking|v\d+(\.\d+)?|\d{4}))+$")
_SHORTEST_FAMILY_NAME = 3


def find_model(name_or_size_or_path: str, folder: Path) -> Model:
    """A catalog name, a Hugging Face id in the catalog, a size such as "1.5B", or a config.json in `folder`."""
    text = name_or_size_or_path.strip()
    params = None
    with suppress(InputError):
        params = parse_count(text)
    if params is not None:
        return model_of_size(text, params / 1e9)
    if config := _config_file(text, folder):
        return read_model_config(config)
    if model := _named(text):
        return model
    if text.casefold().endswith(".json"):
        raise InputError(f"the model file {folder / text} does not exist")
    nearest = did_you_mean(text.rpartition("/")[2], built_in_models())
    raise InputError(f'unknown model {text!r}{nearest or "."} A size such as "7B", or a config.json, also works')


def described_model(
    name: str, params_b: float, active_params_b: float | None, layers: int | None, hidden: int | None
) -> Model:
    """The catalog's model of this name or these dimensions, or else a plausible one with its family's vocabulary."""
    listed = _named(name)
    if listed and math.isclose(listed.params_b, params_b, rel_tol=0.25):  # sizes are often quoted roughly
        return listed
    models = built_in_models().values()
    twins = [model for model in models if (model.layers, model.hidden) == (layers, hidden)]
    twin = min(twins, key=lambda model: abs(model.params_b - params_b), default=None)
    if twin and math.isclose(twin.params_b, params_b, rel_tol=0.02):
        return replace(twin, model=name, hf_id=None)
    shared, relative = max((_shared_start(name, model.model), model.model) for model in models)
    vocab = built_in_models()[relative].vocab if shared >= _SHORTEST_FAMILY_NAME else None
    return model_of_size(name, params_b, active_params_b=active_params_b, layers=layers, hidden=hidden, vocab=vocab)


def _named(name: str) -> Model | None:
    spelling, model = _by_key().get(_key(name), ("", None))
    bare = _bare(name)
    # Without its punctuation Qwen3-1.4B would be Qwen3-14B, so where a name has any, its size must agree.
    return model if bare.isalnum() or _numbers(bare)[-1:] == _numbers(spelling)[-1:] else None


@cache
def _by_key() -> dict[str, tuple[str, Model]]:
    models = built_in_models().values()
    names = [(model.hf_id, model) for model in models if model.hf_id] + [(model.model, model) for model in models]
    return {_key(name): (_bare(name), model) for name, model in names}


def _bare(name: str) -> str:
    """Without case, owner and variant."""
    return _VARIANT.sub("", name.casefold().rstrip("/").rpartition("/")[2]).removeprefix("meta-")


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, _bare(name)))


def _shared_start(one: str, other: str) -> int:
    return sum(_key(other).startswith(start) for start in accumulate(_key(one)[: len(other)]))


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def _config_file(text: str, folder: Path) -> Path | None:
    try:
        path = folder / Path(text).expanduser()
        candidates = (path / "config.json", path) if text.casefold().endswith(".json") else (path / "config.json",)
        return next((file for file in candidates if text and file.is_file()), None)
    except (OSError, RuntimeError, ValueError):  # text that cannot be a path may still be a name
        return None
