"""Taking out the grid's error that a tilt leaves, by resampling the chains' draws.

A finer mesh for the chains would cost far more than to evaluate one at each draw that they keep.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.quadrature.accuracy import (
    GridError,
    Meshes,
    extrapolated,
    standardised,
)
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.inference.runtime.run import Run

# The powers of the weights that are tried. The least that will do loses the fewest draws.
_POWERS = np.linspace(0, 1, 11)
_LEAST_SHARE = 0.45  # of the draws, as which the weights must count
_MOST_NOISE = 0.7  # of the aim, in a harm that the weights show
_MOST_UNKNOWN = 0.02  # the share of draws that may have no value on the finer meshes


class Resampling(NamedTuple):
    picks: np.ndarray  # by chain, the draws that are kept, in order and with repeats
    harm: float  # that is left, as `GridError.harm` gives it


class Weigher:
    """For one mesh. It remembers its values, since it is asked again as the chains run on."""

    def __init__(self, problem: Problem, plan: Plan, run: Run, pause: Callable[[], None]) -> None:
        self._problem, self._run, self._centre = problem, run, plan.surveyed[0]
        self._meshes = Meshes(problem, plan, run, pause)
        self._known: dict[bytes, float] = {}

    def resampling(
        self, points: np.ndarray, tilts: np.ndarray, error: GridError, doubt: np.ndarray, aim: float
    ) -> Resampling | None:
        """One that leaves no harm above `aim`; None if the weights are too uneven for that.

        `points` and the `tilts` that they were drawn under are by chain and draw. `doubt` is, by
        variable, the harm that the finer meshes may themselves do.
        """
        flat = np.concatenate(points)
        logs = self._errors(flat) + flat @ error.further
        logs -= np.sum(np.concatenate(tilts) * (flat - flat.mean(axis=0)), axis=1)
        if np.mean(is_unknown := ~np.isfinite(logs)) > _MOST_UNKNOWN:
            return None
        logs[is_unknown] = np.median(logs[~is_unknown])
        watched, logs = self._meshes.watched(flat), logs.reshape(points.shape[:2])
        scores = standardised(watched, watched)
        moments = np.array([scores, (scores**2 - 1) / 2])
        right = scipy.special.softmax(logs.ravel())
        # Were a few draws to hold all the weight, any harm would be lost in their noise.
        if np.linalg.norm(right - 1 / len(right)) > _MOST_NOISE * aim:
            return None
        for power in _POWERS:
            weights = scipy.special.softmax(power * logs, axis=1) / len(logs)
            if np.sum(weights**2) * weights.size > 1 / _LEAST_SHARE:
                break
            gaps = right - weights.ravel()
            squares = (gaps @ moments) ** 2 - gaps**2 @ moments**2  # less their noise
            harm = np.hypot(np.sqrt(np.maximum(squares.max(axis=0), 0)), doubt).max()
            if harm <= aim:
                return Resampling(np.array(list(map(_picks, weights))), float(harm))
        return None

    def _errors(self, points: np.ndarray) -> np.ndarray:
        new = {key: x for x in points if (key := x.tobytes()) not in self._known}

        def values(parts: int) -> list[float]:
            surface = self._meshes.finer(parts)
            surface(self._centre)
            # Each search starts alike, so that a value does not depend on those asked for before.
            saddle, found = surface.likelihood.saddle, []
            start = saddle.start, saddle.inverse
            for x in new.values():
                saddle.start, saddle.inverse = start
                found.append(surface(x).value)
            return found

        halves, wide, base = np.array(self._run.map(values, (2, 0, 1)))
        with np.errstate(invalid="ignore"):
            errors = (wide - base) + (extrapolated(base, halves) - base)
        self._known.update(zip(new, errors, strict=True))
        return np.array([self._known[x.tobytes()] for x in points])


def _picks(weights: np.ndarray) -> np.ndarray:
    """Systematic, so that the chain keeps its order and even weights change nothing."""
    n = len(weights)
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(n) + 0.5) / n)
