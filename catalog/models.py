"""From a user's name for a model to its architecture."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from runfare.catalog.errors import InputError
from runfare.catalog.model import Model
from runfare.catalog.model_config import read_model_config
from runfare.catalog.model_size import Outline, model_of_size
from runfare.catalog.tables import built_in_models
from runfare.catalog.text import did_you_mean
from runfare.catalog.units import parse_count

# Endings that name a fine-tune or a release of the same architecture.
_VARIANT = re.compile(r"([-_ ](instruct|chat|it|pt|base|hf|thinking|v\d+(\.\d+)?|\d{4}))+$")


def find_model(name_or_size_or_path: str, folder: Path) -> Model:
    """A catalog name, a Hugging Face id in the catalog, a size such as "1.5B", or a config.json in `folder`."""
    text = name_or_size_or_path.strip()
    params = None
    with suppress(InputError):
        params = parse_count(text)
    if params is not None:
        return model_of_size(text, Outline(params / 1e9))
    if config := _config_file(text, folder):
        return read_model_config(config)
    if model := named_model(text):
        return model
    if text.casefold().endswith(".json"):
        raise InputError(f"the model file {folder / text} does not exist")
    nearest = did_you_mean(text.rpartition("/")[2], built_in_models())
    raise InputError(f'unknown model {text!r}{nearest or "."} A size such as "7B", or a config.json, also works')


def named_model(name: str) -> Model | None:
    spelling, model = _by_key().get(name_key(name), ("", None))
    bare = _bare(name)
    # Without its punctuation Qwen3-1.4B would be Qwen3-14B, so where a name has any, its size must agree.
    return model if bare.isalnum() or _numbers(bare)[-1:] == _numbers(spelling)[-1:] else None


@cache
def _by_key() -> dict[str, tuple[str, Model]]:
    models = built_in_models().values()
    names = [(model.hf_id, model) for model in models if model.hf_id] + [(model.model, model) for model in models]
    return {name_key(name): (_bare(name), model) for name, model in names}


def _bare(name: str) -> str:
    """Without case, owner and variant."""
    return _VARIANT.sub("", name.casefold().rstrip("/").rpartition("/")[2]).removeprefix("meta-")


def name_key(name: str) -> str:
    return "".join(filter(str.isalnum, _bare(name)))


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def _config_file(text: str, folder: Path) -> Path | None:
    try:
        path = folder / Path(text).expanduser()
        candidates = (path / "config.json", path) if text.casefold().endswith(".json") else (path / "config.json",)
        return next((file for file in candidates if text and file.is_file()), None)
    except (OSError, RuntimeError, ValueError):  # text that cannot be a path may still be a name
        return None
