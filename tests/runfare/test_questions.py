import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runfare.catalog.errors import InputError
from tests.support.estimates import estimate

H100 = "H100-SXM"


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"seq_len": 0}, "seq_len: expected a whole number"),
        ({"seq_len": "NaN"}, "seq_len: 'NaN' is not a number"),
        ({"micro_batch": 1.5}, "micro_batch: expected a whole number"),
        ({"method": "qlore"}, "did you mean 'qlora'"),
        ({"precision": "int4"}, "not one of bf16, fp16, fp8"),
        ({"gpu_count": 8, "nodes": 3}, "do not divide among 3 nodes"),
        ({"gpu_count": 4, "parallelism": "tp8"}, "multiple of 8 GPUs"),
        ({"gpu_count": 8, "parallelism": "ep8"}, "needs that many experts"),
        ({"parallelism": "fsbp"}, "did you mean 'fsdp'"),
        ({"parallelism": "tp0"}, "unknown parallelism"),
        ({"params_b": 7, "active_params_b": 8}, "active parameters"),
    ],
)
def test_a_bad_cell_is_named(cells, cause):
    with pytest.raises(InputError, match=cause):
        estimate("7B", H100, **cells)


def test_a_precision_that_the_card_lacks_is_refused_and_a_blank_one_is_the_cards_own():
    with pytest.raises(InputError, match="T4 has no BF16; use fp16"):
        estimate("1B", "T4", precision="bf16")
    assert estimate("1B", "T4", precision=" ").precision == "fp16"


@pytest.mark.parametrize(
    ("written", "read"),
    [("FSDP + TP=4", "fsdp+tp4"), ("ZeRO-3", "fsdp"), ("zero_2,dp8", "zero2"), ("tp8", "tp8"), ("ddp+pp2", "ddp+pp2")],
)
def test_parallelism_is_read_as_people_write_it(written, read):
    assert estimate("1B", H100, gpu_count=8, parallelism=written).parallelism == read


def test_a_comma_in_a_parameter_count_is_the_decimal_mark():
    assert estimate("ours", H100, params_b="4,022") == estimate("ours", H100, params_b="4.022")


def test_plain_zero_shards_the_weights_only_when_they_do_not_fit():
    cells = {"method": "lora", "gpu_count": 4, "parallelism": "zero", "micro_batch": 1}
    assert estimate("7B", H100, **cells).parallelism != "fsdp"
    assert estimate("70B", H100, **cells).parallelism == "fsdp"


@pytest.mark.parametrize(
    ("cells", "assumed"),
    [
        ({"method": "lora"}, "full"),
        ({}, "selective"),
        ({"framework": "megatron"}, "none"),
        ({"seq_len": 2**16}, "full"),
    ],
)
def test_blank_checkpointing_is_what_such_a_run_usually_has(cells, assumed):
    assert estimate("1.5B", H100, micro_batch=1, **cells).checkpointing == assumed


@pytest.mark.parametrize(("count", "nodes"), [(6, 1), (12, 2), (64, 8)])
def test_gpus_are_put_in_as_few_equal_nodes_as_hold_them(count, nodes):
    report = estimate("1B", H100, gpu_count=count)
    assert (report.gpu_count, report.nodes) == (count, nodes)


numbers = st.sampled_from(["", "", "1", "2", "3", "8", "64", "4096", "1e8", "0.001"])
numeric = "params_b active_params_b layers hidden seq_len micro_batch gpu_count nodes lora_rank gradient_accumulation"
rows = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(numeric.split(), numbers)
    | {
        "method": st.sampled_from(["full", "lora", "qlora"]),
        "offload": st.sampled_from(["TRUE", "no"]),
        "parallelism": st.sampled_from(["ddp", "zero", "fsdp+tp2", "pp2+ep2", "cp8"]),
    },
)


@settings(max_examples=400)
@given(st.sampled_from(["ours", "Mixtral-8x7B", "1B"]), rows)
def test_any_row_gives_a_finite_estimate_below_the_peak_or_bad_input(model, cells):
    with suppress(InputError):
        report = estimate(model, H100, **cells)
        assert 0 < report.low <= report.tokens_per_s_per_gpu <= report.high < math.inf
        assert 0 < report.memory_gb < math.inf
        assert min(*report.memory_parts_gb.values(), *report.step_seconds.values()) >= 0
        assert report.share_of_peak <= 1
