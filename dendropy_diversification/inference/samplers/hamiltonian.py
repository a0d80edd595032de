"""Markov moves for a costly, nearly quadratic log likelihood.

The moves follow the quadratic's normal posterior exactly, so only what it misses costs evaluations
and counts against them. See `quadratics` for the terms.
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
_TURN = 2.1  # radians: a quarter turn would do, were no tail longer than the normal's
_MOST_LEAPS = 30
_ACCEPTANCE = 0.75
_DIVERGED = 50.0  # an error in the energy from which a trajectory does not come back
_SHARES_A_MOVE, _JUMPS_A_MOVE, _MOST_MOVES = 16, 8, 4
_NEAR_SHARE, _NEAR_LEVELS = 0.35, 6


class Guide(NamedTuple):
    """What the moves steer by. `chances` is near the shares' prior, which is in the likelihood."""

    prior: Scales
    shares: Shares
    quadratic: Quadratic
    chances: np.ndarray  # logarithms, by share and level

    def normal(self, hyper: Hyper) -> Normal:
        return Normal(self.prior, self.shares, self.quadratic, hyper)

    def deviations(self, x: np.ndarray) -> np.ndarray:
        """Of the coordinates from the prior's mean."""
        return x[: self.prior.size] - self.shares.mean(x[self.prior.size :])


class Hamiltonian:
    """`tuning` holds the step in radians, which adapts less and less, and the number of sweeps."""

    def __init__(self, likelihood: Likelihood, guide: Guide, rng: np.random.Generator) -> None:
        self._likelihood, self._guide, self._rng, self._n = likelihood, guide, rng, guide.prior.size
        self.tuning = np.array(FIRST_TUNING)

    def sweep(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        """Moves of each kind, in an order as likely as its reverse. So the whole is reversible."""
        sizes = (len(point.x) - self._n) / _SHARES_A_MOVE, self._guide.prior.n_jumps / _JUMPS_A_MOVE
        of_shares, of_jumps = (min(math.ceil(size), _MOST_MOVES) for size in sizes)
        moves = [self._turn, *[self._move_shares] * of_shares, *[self._move_jumps] * of_jumps]
        moves += [self._move_scales] * bool(self._guide.prior.groups)
        normal = self._guide.normal(hyper)
        for move in moves[:: (1, -1)[self._rng.integers(2)]]:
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

    def _carried(
        self, point: Point, normal: Normal, new: Normal, f: np.ndarray, gain: float = 0
    ) -> tuple[Point, Normal]:
        """Propose the place under `new` and f that the point has under `normal`."""
        moved = self._likelihood(new.place(normal.standardise(point.x), f))
        gain += self._miss(moved) - self._miss(point)
        return (moved, new) if gain > -self._rng.exponential() else (point, normal)

    def _move_scales(self, point: Point, normal: Normal) -> tuple[Point, Normal]:
        """Where the data say little, coordinates and their scale can only move together."""
        prior, rng, f = self._guide.prior, self._rng, point.x[self._n :]
        new, level = normal, normal.log_marginal(f)
        for group in rng.permutation(len(prior.groups)):
            if (hyper := prior.nudged(new.hyper, group, rng)) is not None:
                trial = self._guide.normal(hyper)
                if (found := trial.log_marginal(f)) - level > -rng.exponential():
                    new, level = trial, found
        return (point, normal) if new is normal else self._carried(point, normal, new, f)

    def _move_jumps(self, point: Point, normal: Normal) -> tuple[Point, Normal]:
        """A jump that the data call for can only shift if its neighbours move with it."""
        prior, f = self._guide.prior, point.x[self._n :]
        some = prior.window(_JUMPS_A_MOVE, self._rng)
        hyper = prior.flip_jumps(normal.hyper, some, *normal.moments(f, some), self._rng)
        if np.array_equal(hyper.jumps, normal.hyper.jumps):
            return point, normal
        return self._carried(point, normal, self._guide.normal(hyper), f)

    def _move_shares(self, point: Point, normal: Normal) -> tuple[Point, Normal]:
        """Redraw some in turn, with the coordinates integrated out of the quadratic."""
        shares, rng, f = self._guide.shares, self._rng, point.x[self._n :].copy()
        some, n_levels = rng.permutation(len(f))[:_SHARES_A_MOVE], len(shares.levels)
        slope, curvature = normal.of_shares(f, some)
        terms, gain = np.array([-np.log1p(-shares.levels), shares.levels]), 0.0
        noise, places = rng.gumbel(size=(len(some), n_levels)), shares.places(f[some])
        # Far from its centre the quadratic is no guide, so some moves only go to nearby levels.
        if rng.random() < _NEAR_SHARE:
            blocks = (np.arange(n_levels) + rng.integers(_NEAR_LEVELS)) // _NEAR_LEVELS
            blocks[0] = -1
            noise[blocks != blocks[places, None]] = -np.inf
        for k, (share, old) in enumerate(zip(some, places, strict=True)):
            own, steps = slice(k, None, len(some)), terms - terms[:, old, None]
            logs = ((slope[own, None] + curvature[own, own] @ steps / 2) * steps).sum(axis=0)
            chances = self._guide.chances[share]
            new = np.argmax(logs + chances + noise[k])
            slope += curvature[:, own] @ steps[:, new]
            f[share], gain = shares.levels[new], gain + chances[old] - chances[new]
        if np.array_equal(f, point.x[self._n :]):
            return point, normal
        return self._carried(point, normal, normal, f, gain)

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
        self.tuning[1] += 1
        gain = 0.5 * (1 + self.tuning[1] / 10) ** -0.75
        factor = math.exp(gain * (math.exp(min(log_ratio, 0)) - _ACCEPTANCE))
        self.tuning[0] = min(max(self.tuning[0] * factor, _TURN / _MOST_LEAPS), _TURN)
        return point if log_ratio > -rng.exponential() else start, normal
