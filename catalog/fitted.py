"""The constants that `python -m benchmarks.fit` learns from published measurements."""

from functools import cache

from msgspec import Struct

from runfare.catalog.tables import read_rows


class Constants(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Every fitted number of the language-model estimate. data/fitted.csv says what each one means."""

    matmul_efficiency: float
    power_exponent: float
    attention_cost: float
    traffic_eager: float
    traffic_fused: float
    traffic_tuned: float
    host_ms_eager: float
    host_ms_fused: float
    dequantise_bytes: float
    fp8_cast_bytes: float
    activation_scale: float
    logit_bytes_eager: float
    runtime_gb: float
    speed_spread: float
    ratio_spread: float
    close_call_spread: float


class Constant(Struct, frozen=True):
    name: str
    value: float
    meaning: str


class WorkloadClass(Struct, frozen=True, kw_only=True):
    """How a kind of job that is not a language model spends its time, as shares of one step on the reference GPU."""

    name: str
    compute_share: float  # the rest is memory traffic
    exchange_share: float  # added by exchanging gradients over the reference GPU's link
    spread: float  # the factor that bounds 80% of held-out errors in the speed ratio of two GPUs


@cache
def fitted_constants() -> Constants:
    return Constants(**{row.name: row.value for row in read_rows("fitted.csv", Constant)})


@cache
def workload_classes() -> dict[str, WorkloadClass]:
    return {row.name: row for row in read_rows("workload_classes.csv", WorkloadClass)}
