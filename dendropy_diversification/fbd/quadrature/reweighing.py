"""What the grid's error does to the chains' draws, and taking it out by resampling them.

A finer mesh for the chains would cost far more than to evaluate one at each draw that they keep.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.quadrature.accuracy import FilterError, Meshes, tolerance
from dendropy_diversification.fbd.quadrature.extrapolation import DOUBT
from dendropy_diversification.fbd.quadrature.gauging import Gauge
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.inference.runtime.run import Run

_POWERS = np.linspace(0, 1, 11)  # of the weights. A higher one mends more, and loses more draws
_LEAST_SHARE = 0.45  # of the draws, as which the weights must count
_NOISE, _MOST_NOISE = 0.25, 0.7  # of the tolerance, in a harm: that aimed at, and that allowed
# A harm whose mendable part is above this share of the tolerance is worked out at every draw, and
# mended as far as leaves the weights counting as this share of the draws.
_SLIGHT, _CHEAP_SHARE = 0.6, 0.95
_FEWEST_POINTS, _POINTS = 24, 0.8  # the second over the square of the tolerance
_ALL = 10**9


class Weighed(NamedTuple):
    """A *harm* is the largest change in a variable's mean or sd, in its standard deviations."""

    harm: float
    picks: np.ndarray | None  # by chain, the draws to keep, in order and with repeats
    mended: float  # the harm that those leave
    level: float  # to add to the log evidence
    level_error: float


class Weigher:
    """For one mesh."""

    def __init__(self, problem: Problem, plan: Plan, run: Run, pause: Callable[[], None]) -> None:
        self._run, self._aim, self._of_filter = run, tolerance(run), FilterError.of(plan)
        self._straightened = problem.coordinates.straightened
        self._meshes = Meshes(problem, plan, run, pause)
        self._gauge = Gauge(self._meshes, problem.survey(plan, pause), plan.surveyed[0], run)
        #: Those to begin with. It never falls, or a later sample might miss a rare large error.
        self.n_points = max(_FEWEST_POINTS, math.ceil(_POINTS / self._aim**2))

    def weigh(self, points: np.ndarray, tilts: np.ndarray) -> Weighed | None:
        """`points` and the `tilts` that they were drawn under are by chain and draw. The level is
        for the last tilt. None if too many have no value."""
        flat, tilts = np.concatenate(points), np.concatenate(tilts) - self._of_filter.slope
        straight, scores, n = self._straightened(flat), self._meshes.scores(flat), self.n_points
        tilted = np.sum(tilts * (straight - straight.mean(axis=0)), axis=1)
        if (chosen := self._gauge.choose(spaced(flat, len(flat)))) is None:
            return None
        parts, beyond = chosen
        while True:
            some = np.sort(spaced(np.arange(len(flat)), n))
            if (found := self._gauge.errors(flat[some], parts)) is None:
                return None
            errors, cut_off = beyond.factor * found[0], found[1]
            logs = errors - tilted[some]
            doubtful = beyond.doubt * found[0] + DOUBT * straight[some] @ self._of_filter.slope
            harm_under = _Harm(scores[some], logs, [doubtful, cut_off], beyond.unforeseen)
            harm, needed = harm_under(np.ones(len(some))), (logs.std() / _NOISE / self._aim) ** 2
            is_slight = harm <= self._aim and harm_under.mendable <= _SLIGHT * self._aim
            if len(some) == len(flat) or (needed <= n and is_slight):
                break
            n = min(math.ceil(1.2 * needed), 4 * n) if needed > n else 2 * n
        self.n_points = n if len(some) < len(flat) else _ALL
        left = errors - straight[some] @ tilts[-1]
        level = scipy.special.logsumexp(left, b=1 / len(left)) + self._of_filter.level + beyond.gap
        doubts = left.std() / len(left) ** 0.5, beyond.gap_doubt, self._of_filter.doubt
        picks, mended = None, harm
        if not is_slight:
            picks, mended = self._resampled(logs.reshape(points.shape[:2]), harm_under, harm)
        return Weighed(harm, picks, mended, float(level), math.hypot(*doubts, cut_off.mean()))

    def _resampled(
        self, logs: np.ndarray, harm_under: "_Harm", harm: float
    ) -> tuple[np.ndarray | None, float]:
        found: tuple[np.ndarray | None, float] = None, harm
        # Were a few draws to hold all the weight, any harm would be lost in their noise.
        if np.linalg.norm(harm_under.right - 1 / logs.size) > _MOST_NOISE * self._aim:
            return found
        for power in _POWERS:
            weights = scipy.special.softmax(power * logs, axis=1) / len(logs)
            share = 1 / (np.sum(weights**2) * weights.size)
            if share < (_CHEAP_SHARE if found[1] <= self._aim else _LEAST_SHARE):
                break
            if (left := harm_under(weights.ravel())) <= self._aim:
                found = np.array(list(map(_picks, weights))), left
        return found


class _Harm:
    """For draws with these standard `scores`, whose right weights have these `logs`, give or take
    each `doubtful` part, and an `unforeseen` shift."""

    def __init__(
        self, scores: np.ndarray, logs: np.ndarray, doubtful: list[np.ndarray], unforeseen: float
    ) -> None:
        self._moments = np.array([scores, (scores**2 - 1) / 2])
        self.right = scipy.special.softmax(logs)
        doubts = [self._shifts((one - one.mean()) / len(logs)) for one in doubtful]
        self._doubts = np.hypot(np.linalg.norm(doubts, axis=0), unforeseen)
        # Among very uneven weights the shifts are all noise, and the logs' slope shows more.
        self._is_uneven = np.sum(self.right**2) * len(logs) > 1 / _LEAST_SHARE
        self._linear = (logs - logs.mean()) / len(logs)

    def _shifts(self, gaps: np.ndarray) -> np.ndarray:
        squares = (gaps @ self._moments) ** 2 - gaps**2 @ self._moments**2  # less their noise
        return np.sqrt(np.maximum(squares.max(axis=0), 0))

    def _left(self, weights: np.ndarray) -> np.ndarray:
        shifts = self._shifts(self.right - weights / weights.sum())
        if self._is_uneven and not np.ptp(weights):
            return np.maximum(shifts, self._shifts(self._linear))
        return shifts

    @property
    def mendable(self) -> float:
        """Without the doubts, which no weights take out."""
        return float(self._left(np.ones(len(self.right))).max())

    def __call__(self, weights: np.ndarray) -> float:
        """That which is left if the draws are given these weights instead."""
        return float(np.hypot(self._left(weights), self._doubts).max())


def _picks(weights: np.ndarray) -> np.ndarray:
    """Systematic, so that the chain keeps its order and even weights change nothing."""
    n = len(weights)
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(n) + 0.5) / n)
