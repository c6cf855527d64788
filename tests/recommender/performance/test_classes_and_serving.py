import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.recommender.job import Fit, TooBig
from runfare.recommender.performance.classes import class_names, class_speed
from runfare.recommender.performance.memory import with_headroom
from runfare.recommender.performance.ranges import class_spread
from runfare.recommender.performance.serving import serving_fit
from tests.support.estimates import GPUS, job


def relative(name, gpu, count=1, nodes=1):
    return class_speed(name, GPUS.by_id[gpu], gpus_per_node=count, nodes=nodes)


def served(model, name, count=1, precision="bf16", vram_gb=None, **settings):
    gpu = GPUS.by_id[name]
    return serving_fit(
        job(model, **settings), gpu, vram_gb=vram_gb or gpu.vram_gb, gpu_count=count, precision=precision
    )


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


def test_the_serving_range_holds_the_published_speeds_of_a_6b_model():
    for gpu, precision, published in (("A100-SXM-80GB", "bf16", 3679), ("H100-SXM", "fp8", 10_907)):
        fit = served("6B", gpu, precision=precision)
        assert fit.low < published < fit.high


def test_a_longer_context_leaves_room_for_fewer_sequences():
    short, long = (served("Llama-3.1-8B", "H100-SXM", seq_len=context) for context in (1024, 32_768))
    assert long.launch.micro_batch < short.launch.micro_batch / 10
    assert long.tokens_per_s < short.tokens_per_s / 5


def test_a_model_too_big_for_one_card_is_split_and_a_small_one_is_copied():
    assert served("Llama-3.1-70B", "H100-SXM").needed_gb > 131
    assert served("Llama-3.1-70B", "H100-SXM", 4).launch.tensor_parallel == 4
    assert isinstance(served("Llama-3.1-70B", "H100-NVL", precision="fp8"), Fit)
    assert served("1B", "L40S", 4).tokens_per_s == pytest.approx(4 * served("1B", "L40S").tokens_per_s)


@given(
    st.sampled_from(["1.5B", "Llama-3.1-70B", "Qwen3-30B-A3B", "Qwen2.5-7B"]),
    st.sampled_from(list(GPUS.by_id)),
    st.integers(1, 8),
    st.floats(4, 300),
)
def test_serving_fits_its_memory_and_is_never_slower_with_more(model, gpu, count, vram_gb):
    fit = served(model, gpu, count, vram_gb=vram_gb)
    if isinstance(fit, TooBig):
        assert isinstance(served(model, gpu, count, vram_gb=fit.needed_gb), Fit)
    else:
        assert with_headroom(fit.memory_gb) <= vram_gb
        assert served(model, gpu, count, vram_gb=1.5 * vram_gb).tokens_per_s >= fit.tokens_per_s
