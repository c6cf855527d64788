"""A robust fit of positive constants to log errors, quick enough to repeat with each source left out."""

from collections.abc import Callable, Mapping

import numpy as np

from benchmarks.fit.priors import Prior

OUTLIER = 0.12  # a log error beyond this counts by its size, not by its square
_NUDGE = 1e-4
_LARGEST_STEP = 0.7  # in the logarithm of a constant
_FULL_ROUNDS, _PART_ROUNDS, _REWEIGHTINGS = 8, 3, 12

Values = dict[str, float]


class Solver:
    """Gauss-Newton on the constants' logarithms, with a pseudo-Huber loss and a pull towards the priors.

    `errors` gives the same terms every time. A fit leaves a term out by giving it no weight.
    """

    def __init__(self, priors: Mapping[str, Prior], errors: Callable[[Values], np.ndarray], pull: float = 1) -> None:
        self._names, self._errors = list(priors), errors
        self._guesses = np.log([prior.guess for prior in priors.values()])
        self._pulls = np.array([pull * prior.pull for prior in priors.values()]) ** 2
        self._shifts = np.zeros(len(priors))
        self._slopes = np.empty(0)

    def fit(self, weights: np.ndarray) -> Values:
        for _ in range(_FULL_ROUNDS):
            errors = self._errors_at(self._shifts)
            nudged = [self._errors_at(self._shifts + nudge) for nudge in _NUDGE * np.eye(len(self._names))]
            self._slopes = (np.array(nudged) - errors).T / _NUDGE
            self._shifts = self._improved(self._shifts, errors, weights)
        return self._values(self._shifts)

    def refit(self, weights: np.ndarray) -> Values:
        """With other weights. It reuses the model's slopes from `fit`, which are nearly all of the work."""
        shifts = self._shifts
        for _ in range(_PART_ROUNDS):
            shifts = self._improved(shifts, self._errors_at(shifts), weights)
        return self._values(shifts)

    def _improved(self, shifts: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best shifts if the errors were linear in them, by reweighted least squares."""
        step = np.zeros_like(shifts)
        for _ in range(_REWEIGHTINGS):
            weighted = self._slopes.T * (weights * OUTLIER / np.hypot(errors + self._slopes @ step, OUTLIER))
            curvature = weighted @ self._slopes + np.diag(self._pulls)
            step = np.linalg.solve(curvature, -weighted @ errors - self._pulls * shifts)
        return shifts + np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)

    def _errors_at(self, shifts: np.ndarray) -> np.ndarray:
        return self._errors(self._values(shifts))

    def _values(self, shifts: np.ndarray) -> Values:
        return dict(zip(self._names, np.exp(self._guesses + shifts).tolist(), strict=True))
