import pytest

from runfare.recommender.performance.classes import class_names, class_speed
from runfare.recommender.performance.ranges import class_spread
from tests.support.estimates import GPUS


def relative(name, gpu, count=1, nodes=1):
    return class_speed(name, GPUS.by_id[gpu], gpus_per_node=count, nodes=nodes)


def test_the_general_class_comes_first():
    assert class_names()[0] == "general"
    assert {"vision", "diffusion", "speech", "text"} <= set(class_names())


@pytest.mark.parametrize("name", class_names())
def test_a_class_orders_gpus_and_scales_below_linearly(name):
    assert relative(name, "A100-SXM-80GB") == pytest.approx(1)
    assert relative(name, "T4") < relative(name, "A10") < 1 < relative(name, "H100-SXM") < relative(name, "B200")
    assert relative(name, "A100-PCIE-80GB", 8) / relative(name, "A100-PCIE-80GB") < relative(name, "A100-SXM-80GB", 8)
    assert 7.2 < relative(name, "A100-SXM-80GB", 8, 4) / 4 < relative(name, "A100-SXM-80GB", 8) < 8
    assert all(0 < relative(name, gpu) < 4 for gpu in GPUS.by_id)
    assert class_spread(name) >= class_spread("general") > 1.2
