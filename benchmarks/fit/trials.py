"""How far a trial helps: each job is calibrated on one of its GPUs, and its other GPUs are predicted."""

import math
from collections.abc import Sequence

from msgspec import Struct

from benchmarks.fit.measurements import pairs_of
from benchmarks.fit.scores import Outcome, quantile
from runfare.recommender.performance.ranges import Kinship, kinship, transfer_spread


class Trial(Struct, frozen=True):
    job_id: str
    table: str
    shared: Kinship
    weight: float  # a job's trials weigh 1 together
    error_before: float
    error_after: float
    in_range: bool


class TrialScores(Struct, frozen=True):
    jobs: int
    before: float  # median errors of the predicted speed
    after: float
    in_range: float


def trials_of(outcomes: Sequence[Outcome]) -> list[Trial]:
    return [
        _trial(outcomes[measured], outcomes[predicted], pair.weight / 2)
        for pair in pairs_of([outcome.run for outcome in outcomes])
        for measured, predicted in ((pair.first, pair.second), (pair.second, pair.first))
    ]


def trial_scores(trials: Sequence[Trial]) -> TrialScores:
    weights = [trial.weight for trial in trials]
    return TrialScores(
        len({trial.job_id for trial in trials}),
        quantile([trial.error_before for trial in trials], weights, 0.5),
        quantile([trial.error_after for trial in trials], weights, 0.5),
        sum(trial.weight for trial in trials if trial.in_range) / sum(weights),
    )


def _trial(measured: Outcome, predicted: Outcome, weight: float) -> Trial:
    run, miss = predicted.run, predicted.miss - measured.miss
    shared = kinship(measured.run.request.cluster.gpu, run.request.cluster.gpu)
    spread = transfer_spread(shared, predicted.constants.ratio_spread, predicted.speed / predicted.low)
    errors = abs(math.expm1(predicted.miss)), abs(math.expm1(miss))
    return Trial(run.job_id, run.table, shared, weight, *errors, abs(miss) <= math.log(spread))
