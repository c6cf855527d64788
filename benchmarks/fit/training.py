"""Fitting the language-model constants, always through the product's own model."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares

from benchmarks.fit.measurements import Measured, pairs_of
from benchmarks.fit.priors import MEMORY, PRIORS, SPEED, Prior
from benchmarks.fit.scores import Outcome, by_source, outcome_of, quantile, ratio_misses
from runfare.catalog.tables import Constants
from runfare.recommender.performance.estimate import estimate_request
from runfare.recommender.performance.memory import memory_of
from runfare.recommender.performance.speed import scenario_of, step_time, step_tokens

OUTLIER = 0.12  # a log error beyond this counts by its size, not by its square
SOURCE_BIAS_DISCOUNT = 0.3  # an error common to a source's runs reflects its software more than the hardware
# An 80% range is set to hold this much, because the model's form was chosen with the held-out errors in view.
COVERAGE = 0.85


def fit(runs: list[Measured], pull: float = 1) -> Constants:
    """Memory first, because it decides which setup a run that leaves some settings out is taken to have used."""
    guesses = Constants(**{name: prior.guess for name, prior in PRIORS.items()})
    sized = _solve(guesses, MEMORY, _memory_errors([run for run in runs if run.peak_gb], guesses), pull)
    return _solve(sized, SPEED, _speed_errors(runs, sized), pull)


def hold_out_each_source(runs: list[Measured], pull: float = 1) -> tuple[Constants, list[Outcome]]:
    """The constants fitted on everything, and each run's estimate by constants that did not see its source.

    `pull` scales how firmly the constants are held to their priors.
    """
    sources = sorted({run.source for run in runs})
    folds = {source: fit([run for run in runs if run.source != source], pull) for source in sources}
    named = [outcome_of(run, folds[run.source]) for run in runs]
    anonymous = [outcome_of(run, folds[run.source], anonymous=True) for run in runs]
    for source, constants in folds.items():
        others = ([outcome for outcome in both if outcome.run.source != source] for both in (named, anonymous))
        folds[source] = _with_ranges(constants, *others)
    return _with_ranges(fit(runs, pull), named, anonymous), [outcome_of(run, folds[run.source]) for run in runs]


def _with_ranges(constants: Constants, named: Sequence[Outcome], anonymous: Sequence[Outcome]) -> Constants:
    def speed_spread(outcomes: Sequence[Outcome]) -> float:
        weights = by_source([outcome.run.source for outcome in outcomes])
        return math.exp(quantile([abs(outcome.miss) / outcome.uncertainty for outcome in outcomes], weights, COVERAGE))

    misses, weights, sources = ratio_misses(named)
    return replace(
        constants,
        speed_spread=speed_spread(named),
        unknown_framework_spread=speed_spread(anonymous),
        ratio_spread=math.exp(quantile(misses, by_source(sources, weights), COVERAGE)),
    )


def _solve(
    start: Constants, priors: dict[str, Prior], errors: Callable[[Constants], np.ndarray], pull: float
) -> Constants:
    """Works on logarithms, which keeps every constant positive."""
    guesses = np.log([prior.guess for prior in priors.values()])
    pulls = pull * np.array([prior.pull for prior in priors.values()])

    def constants(shifts: np.ndarray) -> Constants:
        return replace(start, **dict(zip(priors, np.exp(guesses + shifts).tolist(), strict=True)))

    def residuals(shifts: np.ndarray) -> np.ndarray:
        return np.concatenate([errors(constants(shifts)), pulls * shifts])

    return constants(least_squares(residuals, np.zeros(len(priors)), ftol=1e-4).x)


def _speed_errors(runs: list[Measured], start: Constants) -> Callable[[Constants], np.ndarray]:
    """Errors in speed, and in the speed ratio of two GPUs."""
    setups = [estimate_request(run.request, start)[1].setup for run in runs]
    sources = [run.source for run in runs]
    _, source_of = np.unique(sources, return_inverse=True)
    pairs = pairs_of(runs)
    first, second = [pair.first for pair in pairs], [pair.second for pair in pairs]
    weights = by_source(sources) + by_source([sources[place] for place in first], [pair.weight for pair in pairs])
    measured = np.array([run.tokens_per_s_per_gpu for run in runs])

    def errors(constants: Constants) -> np.ndarray:
        scenarios = (scenario_of(run.request.job, run.request.cluster, constants) for run in runs)
        speeds = [step_tokens(*both) / step_time(*both).total for both in zip(scenarios, setups, strict=True)]
        misses = np.log(speeds / measured)
        shared = (np.bincount(source_of, misses) / np.bincount(source_of))[source_of]
        return _robust(np.append(misses - SOURCE_BIAS_DISCOUNT * shared, misses[first] - misses[second]), weights)

    return errors


def _memory_errors(runs: list[Measured], start: Constants) -> Callable[[Constants], np.ndarray]:
    """The table has no optimizer column, so each run is explained by 32-bit or 16-bit AdamW, whichever is nearer."""
    setups = [estimate_request(run.request, start)[1].setup for run in runs]
    weights = by_source([run.source for run in runs])

    def miss(place: int, optimizer: str, constants: Constants) -> float:
        run, setup = runs[place], setups[place]
        job = replace(run.request.job, optimizer=optimizer)
        memory = memory_of(job, run.request.cluster.size, setup.layout, setup.recompute, constants)
        return math.log((memory.tensors if run.tensors_only else memory.total)(setup.micro_batch) / run.peak_gb)

    def errors(constants: Constants) -> np.ndarray:
        misses = [
            min(miss(place, "adamw", constants), miss(place, "adamw-bf16", constants), key=abs)
            for place in range(len(runs))
        ]
        return _robust(np.array(misses), weights)

    return errors


def _robust(misses: np.ndarray, weights: list[float]) -> np.ndarray:
    """Residuals whose squares add up to a weighted pseudo-Huber loss."""
    return np.sign(misses) * np.sqrt(np.array(weights) * 2 * OUTLIER * (np.hypot(misses, OUTLIER) - OUTLIER))
