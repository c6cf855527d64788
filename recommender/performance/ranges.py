"""Error ranges for the estimates, from the model's errors on sources held out of its fit."""

import math
from typing import Literal

from runfare.catalog.gpu import Gpu
from runfare.catalog.tables import fitted_constants, workload_classes
from runfare.recommender.performance.frameworks import assumes_chunked_loss
from runfare.recommender.performance.speed import Scenario, StepTime, peak_speed

Kinship = Literal["card", "generation", "vendor", "none"]  # the most that two GPUs have in common

# The ratio's spread is raised to these. The less two GPUs share, the less of their software is the same.
_TRANSFER_POWERS: dict[Kinship, float] = {"card": 0.5, "generation": 1, "vendor": 1.1, "none": 2}
_CHUNKED_LOSS = "sequences this long are taken to use a fused loss, such as Liger's, and may not fit without one"
_LOOPED_EXPERTS = (
    "the experts are taken to run one by one, which takes most of the time; grouped kernels, as in Transformers 5 or "
    "Unsloth, can be several times as fast"
)


def speed_range(scenario: Scenario, step: StepTime, tokens_per_s_per_gpu: float) -> tuple[float, float]:
    """An 80% range for one GPU's speed, which is the wider the less the framework's name says."""
    constants, software = scenario.constants, scenario.software
    spread = constants.everyday_spread if software.named else constants.unknown_framework_spread
    spread = constants.speed_spread if software.benchmarked else spread
    factor = math.pow(spread, uncertainty(scenario, step))
    peak = peak_speed(scenario.job, scenario.cluster.gpu, scenario.cluster.precision)
    high = tokens_per_s_per_gpu * factor
    if waits_for_experts(scenario, step):
        high = max(high, tokens_per_s_per_gpu * step.total / (step.total - step.host))
    return tokens_per_s_per_gpu / factor, min(high, peak)


def waits_for_experts(scenario: Scenario, step: StepTime) -> bool:
    """Whether most of the step goes to a loop over the experts, which newer software does without."""
    return bool(scenario.job.model.experts and scenario.software.eager_share) and step.host > step.total / 2


def software_warnings(scenario: Scenario, step: StepTime) -> list[str]:
    """What the estimate takes for granted, where that changes it severalfold."""
    warnings = [_CHUNKED_LOSS] if assumes_chunked_loss(scenario.job) else []
    return [*warnings, _LOOPED_EXPERTS] if waits_for_experts(scenario, step) else warnings


def uncertainty(scenario: Scenario, step: StepTime) -> float:
    """From 1 to 3. Dense matrix multiplications run alike everywhere; the rest of a step depends on the software.

    Mixtures of experts, AMD cards and most people's networks have few measurements, which disagree.
    """
    cluster = scenario.cluster
    networked = cluster.nodes > 1 and not scenario.software.benchmarked
    if scenario.job.model.experts or cluster.gpu.needs_rocm or networked:
        return 3
    return 3 - 2 * step.matmul / step.total


def ratio_spread() -> float:
    """The factor, such as 1.3, that bounds 80% of the errors in the speed ratio of two GPUs."""
    return fitted_constants().ratio_spread


def kinship(one: Gpu, other: Gpu) -> Kinship:
    if one.gpu == other.gpu:
        return "card"
    if one.vendor.casefold() != other.vendor.casefold():
        return "none"
    generations = {gpu.architecture.removesuffix(" Ultra") for gpu in (one, other)}
    return "generation" if len(generations) == 1 and one.architecture else "vendor"


def transfer_spread(shared: Kinship, between_cards: float, uncalibrated: float, scaling: float = 1) -> float:
    """The 80% range factor of a measurement that is carried to another GPU.

    `uncalibrated` is the model's own factor there. A measurement on another vendor's GPU does not narrow it.
    """
    spread = math.pow(between_cards, _TRANSFER_POWERS[shared]) * scaling
    return max(spread, uncalibrated) if shared == "none" else min(spread, uncalibrated)


def close_call_spread() -> float:
    """The factor that bounds half of those errors, whose tail is about exponential. A smaller gap is a close call."""
    return math.pow(ratio_spread(), math.log(1 - 0.5) / math.log(1 - 0.8))


def class_spread(name: str) -> float:
    """The factor that bounds 80% of the speed-ratio errors for a workload class."""
    return workload_classes()[name].spread
