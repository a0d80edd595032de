"""Learns a proposal for a smooth posterior in a few dimensions from few evaluations.

Points are normal scores of the prior, so they are unbounded and the prior is standard normal.
Newton steps find the peak. Then a smooth surface through the evaluated points is tabulated on a
grid of cells, sampled, and refitted until it predicts its own draws. The surface only ever
proposes: importance weights come from the true density.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from dendropy_diversification.inference.samplers.proposals import Frame, Grain, Proposal, cells_for

LogDensity = Callable[[np.ndarray], np.ndarray]
Features = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # see Target.features

_DEPTH = 8.0  # below the peak, past which the posterior hardly matters
_RIDGE_DEPTH = 6.0
_GOOD_MISS = 0.25
_MOST_ROUNDS = 5


class Margins(NamedTuple):
    """How closely a proposal follows its surface. Wider margins waste more evaluations.

    `hope` and `more_caution` are for each unit by which the surface missed its last points.
    `n_points`, for each axis, are evaluated in the first round of learning.
    """

    is_sloped: bool
    hope: float
    caution: float
    more_caution: float
    n_points: int


WIDE = Margins(is_sloped=False, hope=3, caution=0.05, more_caution=0.25, n_points=12)
NARROW = Margins(is_sloped=True, hope=1, caution=0.03, more_caution=0.125, n_points=8)


def find_peak(log_density: LogDensity, start: np.ndarray, scale: float | np.ndarray = 0.1) -> Frame:
    """Newton's method, with differences taken at the scale that the last step found."""
    size = len(start)
    pairs = list(itertools.combinations(range(size), 2))
    axes = np.eye(size)
    stencil = np.vstack([np.zeros(size), axes, -axes, *(axes[i] + axes[j] for i, j in pairs)])
    frame = Frame(start, scale * axes)
    for _ in range(25 if size else 0):
        values = log_density(frame.place(stencil))
        if not np.isfinite(values).all():
            best = frame.place(stencil[np.argmax(values)])
            frame = Frame(best if np.isfinite(values).any() else best / 2, frame.root / 2)
            continue
        centre, up, down, corners = np.split(values, [1, 1 + size, 1 + 2 * size])
        curvature = np.diag(2 * centre - up - down)
        for (i, j), corner in zip(pairs, corners, strict=True):
            curvature[i, j] = curvature[j, i] = up[i] + up[j] - corner - centre[0]
        inverse = np.linalg.inv(frame.root)
        precisions, directions = np.linalg.eigh(inverse.T @ curvature @ inverse)
        root = directions / np.sqrt(np.maximum(np.abs(precisions), 1))
        white_step = root.T @ inverse.T @ (up - down) / 2
        step = root @ white_step
        step /= max(1, np.linalg.norm(step) / 1.5)
        # Differences that span many standard deviations cannot be trusted to say "close enough".
        is_resolved = np.diag(curvature).max() < 9
        if np.linalg.norm(white_step) < 0.7 and is_resolved:
            return Frame(frame.centre + step, root)
        for _ in range(6):
            if log_density((frame.centre + step)[None])[0] > centre[0]:
                break
            step /= 2
        else:
            if is_resolved:
                return Frame(frame.centre, root)
            step *= 0
        frame = Frame(frame.centre + step, root)
    return frame


def quadratic_terms(white: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(white.shape[1])
    return np.column_stack([np.ones(len(white)), white, white[:, rows] * white[:, columns]])


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = first @ (-2 * second.T)
    squares += np.sum(first**2, axis=1)[:, None]
    squares += np.sum(second**2, axis=1)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _covariance(distances: np.ndarray) -> np.ndarray:
    """Matérn's, of order 3/2, with a standard deviation of 4 and a range of 3."""
    scaled = distances * distances.dtype.type(-math.sqrt(3) / 3)
    return 16 * (1 - scaled) * np.exp(scaled)


class _Surface:
    """The log prior, a quadratic in the features and a Gaussian process through what is left."""

    def __init__(
        self, frame: Frame, features: Features, points: np.ndarray, values: np.ndarray
    ) -> None:
        self._frame, self._features, self._peak = frame, features, values.max()
        # Points far below the peak only need to be low. Fitting them closely would cause ripples.
        depths = np.minimum(self._peak - values, 1e3)
        self._depths = np.minimum(depths, _DEPTH * (1 + np.log(np.maximum(depths / _DEPTH, 1))))
        noise = 0.05 + 0.02 * self._depths**2
        # Points lie further apart in more dimensions, where distances are shrunk to match.
        self._shrink = min(math.sqrt(3 / max(points.shape[1], 1)), 1)
        self._knots = self._shrink * frame.whiten(points)
        at_knots = features(points)[0]
        self._centre, self._spread = at_knots.mean(axis=0), at_knots.std(axis=0) + 1e-9
        terms, log_prior = self._terms(points)
        n_terms = terms.shape[1]
        kernel = _covariance(_distances(self._knots, self._knots)) + np.diag(noise**2)
        system = np.block([[kernel, terms], [terms.T, -1e-3 * np.eye(n_terms)]])
        solution = np.linalg.solve(system, np.r_[-self._depths - log_prior, np.zeros(n_terms)])
        self._weights, self._coefficients = np.split(solution, [len(points)])

    def _terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, log_prior = self._features(points)
        return quadratic_terms((features - self._centre) / self._spread), log_prior

    def __call__(self, white: np.ndarray, hope: float = 0) -> np.ndarray:
        """`hope` raises the estimate between the knots: too low costs more than too high."""
        terms, log_prior = self._terms(self._frame.place(white))
        values = terms @ self._coefficients + log_prior
        white = self._shrink * white
        white, knots, weights = (a.astype(np.float32) for a in (white, self._knots, self._weights))
        for first in range(0, len(white), 512):
            block = slice(first, first + 512)
            distances = _distances(white[block], knots)
            nearest = distances.argmin(axis=1)
            gap, depth = distances[np.arange(len(nearest)), nearest], self._depths[nearest]
            values[block] += _covariance(distances) @ weights + hope * np.minimum(gap, 1.5) ** 2
            # Where it extrapolates, the surface is trusted only a little above what is known.
            ceiling = np.minimum(0.5 - depth + gap * (1 + np.sqrt(2 * depth)), 0.5)
            values[block] = np.minimum(values[block], ceiling) - 0.5 * np.maximum(gap - 2, 0) ** 2
        return self._peak + values


class Learner:
    """Evaluated points of a log posterior, and the proposal that they suggest."""

    def __init__(
        self, log_density: LogDensity, features: Features, frame: Frame, margins: Margins = WIDE
    ) -> None:
        self._features, self._margins = features, margins
        self.frame = frame
        self._log_density = log_density
        self._points = np.empty((0, len(frame.centre)))
        self._values = np.empty(0)

    def remember(self, points: np.ndarray, values: np.ndarray) -> None:
        self._points = np.vstack([self._points, points])
        self._values = np.r_[self._values, values]

    def _evaluate(self, points: np.ndarray) -> np.ndarray:
        values = self._log_density(points)
        self.remember(points, values)
        return values

    def follow_ridge(self, levels: np.ndarray) -> None:
        """Raise the last coordinate through `levels`, finding the peak in the others each time.

        A thin ridge can hold much of the posterior yet be missed by points drawn at random.
        """
        *start, last = self.frame.centre
        spread = np.linalg.norm(self.frame.root[-1])
        if not start or not np.any(levels > last) or levels[levels > last][0] > last + 6 * spread:
            return
        peak = self._evaluate(self.frame.centre[None])[0]
        for level in levels[levels > last]:
            first = len(self._values)
            start = find_peak(partial(self._evaluate_at, level), np.array(start)).centre.tolist()
            # Of each search, only the best point is worth the surface's time.
            best = first + np.argmax(self._values[first:])
            kept = [*range(first), best]
            self._points, self._values = self._points[kept], self._values[kept]
            if not self._values[-1] > peak - _RIDGE_DEPTH:
                break
        if self._values.max() > peak + 1:  # the first search stopped short, or at a lesser peak
            self.frame = find_peak(self._log_density, self._points[np.argmax(self._values)], 0.03)

    def _evaluate_at(self, level: float, points: np.ndarray) -> np.ndarray:
        return self._evaluate(np.column_stack([points, np.full(len(points), level)]))

    def learn(self, rng: np.random.Generator) -> Proposal | None:
        """A proposal that predicts the posterior well, or None if that is nowhere above 0."""
        size, each = len(self.frame.centre), self._margins.n_points
        white = np.vstack([np.zeros(size), 1.5 * rng.standard_normal(((each + 1) * size, size))])
        self._evaluate(self.frame.place(white))
        if not np.isfinite(self._values).any():
            return None
        self._reframe(self.frame)
        miss = 0.0
        for round_ in range(_MOST_ROUNDS if size else 0):
            surface = _Surface(self.frame, self._features, self._points, self._values)
            heights = surface(cells_for(size, Grain.ROUGH).centres, hope=1)
            proposal = Proposal(self.frame, heights, caution=0.4)
            points, log_proposal = proposal.sample(rng, (each + 4 * round_) * size, tail=False)
            values, predicted = self._evaluate(points), surface(self.frame.whiten(points))
            relevance = np.maximum(values, predicted) - log_proposal
            misses = np.minimum(np.abs(values - predicted), 3)
            miss = math.sqrt(np.exp(relevance - logsumexp(relevance)) @ misses**2)
            self._reframe(proposal.moments())
            if miss < _GOOD_MISS:
                break
        surface = _Surface(self.frame, self._features, self._points, self._values)
        is_sloped, hope, caution, more_caution, _ = self._margins if miss < _GOOD_MISS else WIDE
        heights = surface(cells_for(size, Grain.USUAL).centres, hope=min(hope * miss, 1))
        return Proposal(self.frame, heights, min(caution + more_caution * miss, 0.3), is_sloped)

    def _reframe(self, estimated: Frame) -> None:
        """Follow the estimate, but never so far that points known to be good fall off the grid."""
        good = self._points[self._values > self._values.max() - 4]
        centre = 0.7 * estimated.centre + 0.3 * good.mean(axis=0)
        drift, offsets = estimated.centre - centre, good - centre
        covariance = 0.7 * (estimated.root @ estimated.root.T + np.outer(drift, drift))
        covariance += 0.3 * offsets.T @ offsets / len(good)
        self.frame = Frame(centre, np.linalg.cholesky(covariance))
