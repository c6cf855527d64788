"""The tables of methods and kinds agree with their types, and with the memory model."""

from typing import get_args

from runfare import estimate
from runfare.recommender.kinds import KINDS, KindName
from runfare.recommender.methods import METHODS, Method


def test_every_name_has_one_definition():
    assert tuple(METHODS) == get_args(Method)
    assert tuple(KINDS) == get_args(KindName)


def test_lighter_methods_need_less_memory_in_the_order_listed():
    for method, spec in METHODS.items():
        needs = [
            estimate(model="8B", gpu="H100-SXM", method=each, micro_batch=1, activation_checkpointing=True).memory_gb
            for each in (method, *spec.lighter)
        ]
        assert needs == sorted(set(needs), reverse=True)
