"""From a user's name for a model to its architecture."""

import re
from functools import cache
from pathlib import Path

from runfare.catalog.errors import InputError
from runfare.catalog.model import Model
from runfare.catalog.model_config import read_model_config
from runfare.catalog.model_size import model_of_size
from runfare.catalog.tables import built_in_models
from runfare.catalog.text import did_you_mean

_SIZE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)\s*([mbt]?)", re.IGNORECASE)
_BILLIONS = {"": 1e-9, "m": 1e-3, "b": 1.0, "t": 1e3}
# Endings that name a fine-tune or a release of the same architecture.
_VARIANT = re.compile(r"([-_ ](instruct|chat|it|pt|base|hf|thinking|v\d+(\.\d+)?|\d{4}))+$")


def find_model(name_or_size_or_path: str, folder: Path) -> Model:
    """A catalog name, a Hugging Face id in the catalog, a size such as "1.5B", or a config.json in `folder`."""
    text = name_or_size_or_path.strip()
    if size := _SIZE.fullmatch(text):
        return model_of_size(text, float(size[1]) * _BILLIONS[size[2].lower()])
    if config := _config_file(text, folder):
        return read_model_config(config)
    if model := catalog_model(text):
        return model
    if text.casefold().endswith(".json"):
        raise InputError(f"model file {folder / text} does not exist")
    nearest = did_you_mean(text.rpartition("/")[2], built_in_models())
    raise InputError(f'unknown model {text!r}{nearest or "."} A size such as "7B", or a config.json, also works')


def catalog_model(name: str) -> Model | None:
    return _by_key().get(_key(name))


@cache
def _by_key() -> dict[str, Model]:
    models = built_in_models().values()
    return {_key(model.hf_id): model for model in models if model.hf_id} | {_key(m.model): m for m in models}


def _key(name: str) -> str:
    """Case, owner, variant and punctuation are dropped, except a size's decimal point: 1.4B is not 14B."""
    bare = _VARIANT.sub("", name.casefold().rpartition("/")[2]).removeprefix("meta-")
    bare = re.sub(r"(?<=\d)[._](?=\d+[bm]\b)(?<=\D\d[._])(?<![a-z.]\d[._])", "point", bare)
    return re.sub(r"[^a-z0-9]", "", bare)


def _config_file(text: str, folder: Path) -> Path | None:
    try:
        path = folder / Path(text).expanduser()
        candidates = (path / "config.json", path) if text.casefold().endswith(".json") else (path / "config.json",)
        return next((file for file in candidates if text and file.is_file()), None)
    except (OSError, RuntimeError, ValueError):  # text that cannot be a path may still be a name
        return None
