"""A model given by its size and a few dimensions, filled in from its likes in the catalog."""

import math
import re
from itertools import accumulate

from msgspec.structs import replace

from runfare.catalog.model import Model
from runfare.catalog.model_size import Outline, model_of_size
from runfare.catalog.models import name_key, named_model
from runfare.catalog.tables import built_in_models

_SHORTEST_FAMILY_NAME = 3
_QUOTED_ROUGHLY = 0.25
_CLASSIC_VOCAB = 64_000  # at most
_SIZE_IN_NAME = re.compile(r"[-_ ][\d.]+[bm]\b.*", re.IGNORECASE)
_ACTIVE_IN_NAME = re.compile(r"b-a(\d+(?:\.\d+)?)b", re.IGNORECASE)  # as in Qwen3-30B-A3B


def described_model(name: str, outline: Outline) -> Model:
    """The catalog's model of this name, or one built of the same layers, or else a plausible one."""
    listed = named_model(name)
    if listed and _agrees(listed, outline):
        return listed
    if not outline.active_params_b and (active := _ACTIVE_IN_NAME.search(name)):
        outline = replace(outline, active_params_b=float(active[1]))
    relative = listed or _nearest_relative(name, outline)
    return _twin(name, outline, relative) or model_of_size(name, outline, relative)


def _agrees(model: Model, outline: Outline) -> bool:
    same_shape = outline.layers in (None, model.layers) and outline.hidden in (None, model.hidden)
    return same_shape and math.isclose(model.params_b, outline.params_b, rel_tol=_QUOTED_ROUGHLY)


def _twin(name: str, outline: Outline, relative: Model | None) -> Model | None:
    """Benchmarks often drop layers from a model to make it fit, so a relative may be of any depth."""
    layers = outline.layers
    if layers is None:
        return None
    twins = [
        _with_layers(model, layers)
        for model in built_in_models().values()
        if model.hidden == outline.hidden
        and (model.vocab == relative.vocab if relative else model.layers == layers)
        and max(model.experts, 1) >= outline.least_experts
    ]
    twin = min(twins, key=lambda model: abs(model.params_b - outline.params_b), default=None)
    if twin is None or not math.isclose(twin.params_b, outline.params_b, rel_tol=0.02):
        return None
    active_b = outline.active_params_b or twin.active_params_b
    alike = math.isclose(twin.active_params_b, active_b, rel_tol=_QUOTED_ROUGHLY)
    return replace(twin, model=name, hf_id=None) if alike else None


def _with_layers(model: Model, layers: int) -> Model:
    embeddings_b = model.vocab * model.hidden * (1 if model.tied_embeddings else 2) / 1e9
    total, active = (
        embeddings_b + (count - embeddings_b) * layers / model.layers
        for count in (model.params_b, model.active_params_b)
    )
    return replace(model, layers=layers, params_b=total, active_params_b=active)


def _nearest_relative(name: str, outline: Outline) -> Model | None:
    """The model whose name starts most alike, and of those the nearest in size.

    Where names do not decide ("GPT-3" starts like "gpt-oss"), a classic model takes after a classic one.
    """
    family, classic = name_key(_SIZE_IN_NAME.sub("", name)), _is_classic(outline)

    def likeness(model: Model) -> tuple[int, bool, float]:
        shared = sum(family.startswith(start) for start in accumulate(name_key(model.model)))
        return shared, classic and model.vocab <= _CLASSIC_VOCAB, -abs(model.params_b - outline.params_b)

    nearest = max(built_in_models().values(), key=likeness)
    if likeness(nearest)[0] >= _SHORTEST_FAMILY_NAME:
        return nearest
    return built_in_models()["GPT-2-124M"] if classic else None


def _is_classic(outline: Outline) -> bool:
    """From GPT-2 to Llama 2, a layer has 12 x hidden^2 parameters, and the vocabulary is small."""
    if not (outline.layers and outline.hidden):
        return False
    in_layers, params = 12 * outline.layers * outline.hidden**2, outline.params_b * 1e9
    return in_layers <= params <= 1.02 * in_layers + 2 * _CLASSIC_VOCAB * outline.hidden
