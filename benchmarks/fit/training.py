"""Fitting the language-model constants, always through the product's own model."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from benchmarks.fit.measurements import Measured, pairs_of
from benchmarks.fit.priors import MEMORY, PRIORS, SPEED, Prior
from benchmarks.fit.scores import Outcome, by_source, outcome_of, quantile, ratio_misses
from benchmarks.fit.solver import Solver, Values
from runfare.catalog.tables import Constants
from runfare.recommender.performance.estimate import estimate_request
from runfare.recommender.performance.memory import memory_of
from runfare.recommender.performance.speed import scenario_of, step_time, step_tokens

SOURCE_BIAS_DISCOUNT = 0.3  # an error common to a source's runs reflects its software more than the hardware
# An 80% range is set to hold this much, because the model's form was chosen with the held-out errors in view.
COVERAGE = 0.87

GUESSES = Constants(**{name: prior.guess for name, prior in PRIORS.items()})

# The errors under some constants, and each error's source and weight.
Terms = tuple[Callable[[Values], np.ndarray], list[str], list[float]]


def hold_out_each_source(runs: list[Measured], pull: float = 1) -> tuple[Constants, list[Outcome]]:
    """The constants fitted on everything, and each run's estimate by constants that did not see its source.

    A run that leaves settings out is fitted with the setup that the priors choose, so no measurement affects that.
    `pull` scales how firmly the constants are held to their priors.
    """
    sources = sorted({run.source for run in runs})
    memory = _solve(MEMORY, _memory_terms([run for run in runs if run.peak_gb]), sources, pull)
    speed = _solve(SPEED, _speed_terms(runs), sources, pull)
    fitted, *others = (replace(GUESSES, **one, **other) for one, other in zip(memory, speed, strict=True))
    folds = dict(zip(sources, others, strict=True))
    named = [outcome_of(run, folds[run.source]) for run in runs]
    anonymous = [outcome_of(run, folds[run.source], anonymous=True) for run in runs]
    for source, constants in folds.items():
        seen = ([outcome for outcome in both if outcome.run.source != source] for both in (named, anonymous))
        folds[source] = _with_ranges(constants, *seen)
    return _with_ranges(fitted, named, anonymous), [outcome_of(run, folds[run.source]) for run in runs]


def _solve(priors: dict[str, Prior], terms: Terms, left_out: Sequence[str], pull: float) -> list[Values]:
    """The fit to every term, and then one without each source."""
    errors, sources, weights = terms
    solver, weighted = Solver(priors, errors, pull), np.array(by_source(sources, weights))
    return [solver.fit(weighted), *(solver.refit(weighted * (np.array(sources) != source)) for source in left_out)]


def _with_ranges(constants: Constants, named: Sequence[Outcome], anonymous: Sequence[Outcome]) -> Constants:
    """An unnamed framework is taken to be an everyday one, so runs of the benchmarked stacks do not size its range."""

    def spread(outcomes: Sequence[Outcome], coverage: float) -> float:
        weights = by_source([outcome.run.source for outcome in outcomes])
        return math.exp(quantile([abs(outcome.miss) / outcome.uncertainty for outcome in outcomes], weights, coverage))

    everyday = [place for place, outcome in enumerate(named) if not outcome.benchmarked]
    misses, weights, sources = ratio_misses(named)
    return replace(
        constants,
        speed_spread=spread([outcome for outcome in named if outcome.benchmarked], 0.8),
        everyday_spread=spread([named[place] for place in everyday], COVERAGE),
        unknown_framework_spread=spread([anonymous[place] for place in everyday], COVERAGE),
        ratio_spread=math.exp(quantile(misses, by_source(sources, weights), COVERAGE)),
    )


def _speed_terms(runs: list[Measured]) -> Terms:
    """Errors in speed, and in the speed ratio of two GPUs."""
    setups = [estimate_request(run.request, GUESSES)[1].setup for run in runs]
    sources = [run.source for run in runs]
    _, source_of = np.unique(sources, return_inverse=True)
    pairs = pairs_of(runs)
    first, second = [pair.first for pair in pairs], [pair.second for pair in pairs]
    measured = np.array([run.tokens_per_s_per_gpu for run in runs])

    def errors(values: Values) -> np.ndarray:
        constants = replace(GUESSES, **values)
        scenarios = (scenario_of(run.request.job, run.request.cluster, constants) for run in runs)
        speeds = [step_tokens(*both) / step_time(*both).total for both in zip(scenarios, setups, strict=True)]
        misses = np.log(speeds / measured)
        shared = (np.bincount(source_of, misses) / np.bincount(source_of))[source_of]
        return np.append(misses - SOURCE_BIAS_DISCOUNT * shared, misses[first] - misses[second])

    return errors, sources + [sources[place] for place in first], [1.0] * len(runs) + [pair.weight for pair in pairs]


def _memory_terms(runs: list[Measured]) -> Terms:
    """AdamW keeps its state in the weights' type, which few runs state, so 32 or 16 bits are taken, as is nearer."""
    setups = [estimate_request(run.request, GUESSES)[1].setup for run in runs]
    stated = [run.request.job for run in runs]
    jobs = [[job, replace(job, optimizer="adamw-bf16")] if job.optimizer == "adamw" else [job] for job in stated]

    def errors(values: Values) -> np.ndarray:
        constants, misses = replace(GUESSES, **values), []
        for run, setup, candidates in zip(runs, setups, jobs, strict=True):
            gpus = run.request.cluster.size
            memories = (memory_of(job, gpus, setup.layout, setup.recompute, constants) for job in candidates)
            peaks = ((one.tensors if run.tensors_only else one.total)(setup.micro_batch) for one in memories)
            misses.append(min((math.log(peak / run.peak_gb) for peak in peaks), key=abs))
        return np.array(misses)

    return errors, [run.source for run in runs], [1.0] * len(runs)
