"""Markov moves for a costly, nearly quadratic log likelihood.

The moves follow the quadratic's normal posterior exactly, so only what it misses costs evaluations
and counts against them. They leave the shares as they are. See `quadratics` for the terms.
"""

import math
from typing import NamedTuple

import numpy as np

from dendropy_diversification.inference.samplers.quadratics import (
    Likelihood,
    Normal,
    Point,
    Quadratic,
    Shares,
)
from dendropy_diversification.inference.samplers.scales import Hyper, Scales

FIRST_TUNING = 0.4, 0.0
_TURN = 2.0  # radians: a quarter turn would do, were no tail longer than the normal's
_BOLD = 0.75  # the share of the scales' moves that go far
_MOST_LEAPS = 30
_ACCEPTANCE = 0.75
_DIVERGED = 50.0  # an error in the energy from which a trajectory does not come back


class Guide(NamedTuple):
    """What the moves steer by."""

    prior: Scales
    shares: Shares
    quadratic: Quadratic

    def normal(self, hyper: Hyper) -> Normal:
        return Normal(self.prior, self.shares, self.quadratic, hyper)


def adapted(tuning: np.ndarray, excess: float, low: float, high: float) -> tuple[float, float]:
    """A size and its count of changes, after an `excess` of acceptance. Its changes dwindle."""
    size, count = tuning
    return min(max(size * math.exp(excess / 2 * (1.1 + count / 10) ** -0.75), low), high), count + 1


class Hamiltonian:
    """`tuning` holds the step in radians and its count, as for `adapted`. A move of the scales
    gives each up to `n_nudges` under the quadratic."""

    def __init__(
        self, likelihood: Likelihood, guide: Guide, rng: np.random.Generator, n_nudges: int = 1
    ) -> None:
        self._likelihood, self._guide, self._rng, self._n = likelihood, guide, rng, guide.prior.size
        self._n_nudges, self.tuning = n_nudges, np.array(FIRST_TUNING)

    def sweep(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        """It is made backwards as often as forwards, and so is reversible."""
        normal = self._guide.normal(hyper)
        for move in (self._move_scales, self._turn)[:: self._rng.choice([1, -1])]:
            point, normal = move(point, normal)
        return point, normal.hyper

    def _miss(self, point: Point) -> float:
        return point.value - self._guide.quadratic.at(point.x)[0]

    def _force(self, point: Point, normal: Normal) -> tuple[float, np.ndarray]:
        """What the quadratic misses of the value and of the gradient, gathered."""
        if point.gradient is None:
            return math.nan, np.zeros(self._n)
        value, gradient = self._guide.quadratic.at(point.x)
        return point.value - value, normal.gather(point.gradient - gradient)

    def _move_scales(self, point: Point, normal: Normal) -> tuple[Point, Normal]:
        """Where the data say little, coordinates and their scale can only move together."""
        prior, rng, f = self._guide.prior, self._rng, point.x[self._n :]
        new, level = normal, normal.log_marginal(f)
        n_rounds = self._n_nudges if rng.random() < _BOLD else 1
        for group in rng.permutation(np.tile(np.arange(len(prior.groups)), n_rounds)):
            if (hyper := prior.nudged(new.hyper, group, rng)) is not None:
                trial = self._guide.normal(hyper)
                if (found := trial.log_marginal(f)) - level > -rng.exponential():
                    new, level = trial, found
        if new is normal:
            return point, normal
        moved = self._likelihood(new.place(normal.standardise(point.x), f))
        is_accepted = self._miss(moved) - self._miss(point) > -rng.exponential()
        return (moved, new) if is_accepted else (point, normal)

    def _turn(self, start: Point, normal: Normal) -> tuple[Point, Normal]:
        """Turn in the normal's own flow, between kicks from what it misses."""
        rng, f = self._rng, start.x[self._n :]
        point = start = self._likelihood.with_gradient(start)
        turn = _TURN * rng.uniform(0.8, 1.2)
        # Now and then a shorter step frees a chain that stands against a steep wall.
        n_leaps = math.ceil(turn / (self.tuning[0] * rng.uniform(0.7, 1.3)))
        step = turn / n_leaps
        cos, sin = math.cos(step), math.sin(step)
        z, momentum = normal.standardise(start.x), rng.standard_normal(self._n)
        miss, force = self._force(start, normal)
        energy = (z @ z + momentum @ momentum) / 2 - miss
        for _ in range(n_leaps):
            momentum += step / 2 * force
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            point = self._likelihood.with_gradient(self._likelihood(normal.place(z, f)))
            miss, force = self._force(point, normal)
            momentum += step / 2 * force
            log_ratio = energy - (z @ z + momentum @ momentum) / 2 + miss
            if not abs(log_ratio) < _DIVERGED:
                log_ratio = -math.inf
                break
        excess = math.exp(min(log_ratio, 0)) - _ACCEPTANCE
        self.tuning[:] = adapted(self.tuning, excess, _TURN / _MOST_LEAPS, _TURN)
        return point if log_ratio > -rng.exponential() else start, normal
