"""Error ranges for the estimates, from the model's errors on sources held out of its fit."""

import math

from runfare.catalog.tables import fitted_constants, workload_classes
from runfare.recommender.performance.speed import Scenario, StepTime, peak_speed


def speed_range(scenario: Scenario, step: StepTime, tokens_per_s_per_gpu: float) -> tuple[float, float]:
    """An 80% range for one GPU's speed, which is wider when the fit has no run of the framework."""
    spread = (
        scenario.constants.speed_spread if scenario.software.measured else scenario.constants.unknown_framework_spread
    )
    factor = math.pow(spread, uncertainty(scenario, step))
    peak = peak_speed(scenario.job, scenario.cluster.gpu, scenario.cluster.precision)
    return tokens_per_s_per_gpu / factor, min(tokens_per_s_per_gpu * factor, peak)


def uncertainty(scenario: Scenario, step: StepTime) -> float:
    """From 1 to 3. Dense matrix multiplications run alike everywhere; the rest of a step depends on the software.

    Mixtures of experts and AMD cards have few measurements, which disagree.
    """
    return 3 if scenario.job.model.experts or scenario.cluster.gpu.needs_rocm else 3 - 2 * step.matmul / step.total


def ratio_spread() -> float:
    """The factor, such as 1.3, that bounds 80% of the errors in the speed ratio of two GPUs."""
    return fitted_constants().ratio_spread


def close_call_spread() -> float:
    """The factor that bounds half of those errors, whose tail is about exponential. A smaller gap is a close call."""
    return math.pow(ratio_spread(), math.log(1 - 0.5) / math.log(1 - 0.8))


def class_spread(name: str) -> float:
    """The factor that bounds 80% of the speed-ratio errors for a workload class."""
    return workload_classes()[name].spread
