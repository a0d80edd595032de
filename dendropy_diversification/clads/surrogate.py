"""Learns a proposal for a smooth posterior of up to three dimensions from few evaluations.

Points are normal scores of the prior, so they are unbounded and the prior is standard normal.
Newton steps find the peak. Then a spline through the evaluated points is tabulated on a grid of
cells, sampled, and refitted until it predicts its own draws. The spline only ever proposes:
importance weights come from the true density.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

LogDensity = Callable[[np.ndarray], np.ndarray]

_CELLS_PER_AXIS = (1, 200, 48, 22)
_ROUGH_CELLS_PER_AXIS = (1, 100, 24, 12)  # enough to choose where to evaluate next
_HALF_WIDTH = 7.0  # of the grid, in posterior standard deviations
_DEPTH = 20.0  # points this far below the peak tell the spline nothing useful
_TAIL_DEGREES = 4
_MOST_ROUNDS = 10


class Frame(NamedTuple):
    """A centre and a matrix square root of a covariance."""

    centre: np.ndarray
    root: np.ndarray

    def place(self, white: np.ndarray) -> np.ndarray:
        return self.centre + white @ self.root.T

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ np.linalg.inv(self.root).T


def find_peak(log_density: LogDensity, start: np.ndarray) -> Frame:
    """Newton's method, with differences taken at the scale that the last step found."""
    size = len(start)
    pairs = list(itertools.combinations(range(size), 2))
    axes = np.eye(size)
    stencil = np.vstack([np.zeros(size), axes, -axes, *(axes[i] + axes[j] for i, j in pairs)])
    frame = Frame(start, 0.1 * axes)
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
        if np.linalg.norm(white_step) < 0.7:
            return Frame(frame.centre + step, root)
        for _ in range(6):
            if log_density((frame.centre + step)[None])[0] > centre[0]:
                break
            step /= 2
        else:
            return Frame(frame.centre, root)
        frame = Frame(frame.centre + step, root)
    return frame


class _Cells(NamedTuple):
    edges: np.ndarray
    index: np.ndarray
    centres: np.ndarray
    log_volumes: np.ndarray


@cache
def _cells(size: int, rough: bool) -> _Cells:
    """Cells in whitened coordinates, finer near the middle."""
    n_cells = (_ROUGH_CELLS_PER_AXIS if rough else _CELLS_PER_AXIS)[size]
    edges = _HALF_WIDTH * np.sinh(np.linspace(-1.6, 1.6, n_cells + 1)) / math.sinh(1.6)
    index = np.indices((n_cells,) * size).reshape(size, n_cells**size).T
    centres = (edges[index] + edges[index + 1]) / 2
    return _Cells(edges, index, centres, np.log(np.diff(edges)[index]).sum(axis=1))


class Proposal:
    """A density that is constant on each cell, mixed with a heavy-tailed one that covers all.

    Parameters
    ----------
    heights
        The estimated log posterior at each cell's centre.
    caution
        The share of draws from a flattened copy of the heights. A quarter as many come from a
        Student t.

    Attributes
    ----------
    log_normaliser : float
        The log of the heights' integral.
    """

    def __init__(self, frame: Frame, heights: np.ndarray, caution: float) -> None:
        self.frame = frame
        self._heights = heights
        self._caution = caution
        size = len(frame.centre)
        self._cells = _cells(size, rough=len(heights) < _CELLS_PER_AXIS[size] ** size)
        self._log_scale = np.linalg.slogdet(frame.root)[1]
        sharp, flat = (
            np.exp((heights - heights.max()) / temperature + self._cells.log_volumes)
            for temperature in (1, 3)
        )
        self.log_normaliser = float(heights.max() + np.log(sharp.sum()) + self._log_scale)
        self._sharp = sharp / sharp.sum()
        self._masses = (1 - caution) * self._sharp + caution * flat / flat.sum()
        self._cumulative = np.cumsum(self._masses)

    def with_caution(self, caution: float) -> "Proposal":
        return Proposal(self.frame, self._heights, caution)

    def tilted(self, offset: float, slope: np.ndarray) -> "Proposal":
        """The proposal for a log posterior that differs by a linear function of whitened points."""
        return Proposal(
            self.frame, self._heights + offset + self._cells.centres @ slope, self._caution
        )

    def moments(self) -> Frame:
        """The mean and spread of the estimated posterior."""
        mean = self._sharp @ self._cells.centres
        offsets = self._cells.centres - mean
        covariance = (offsets.T * self._sharp) @ offsets + 0.02 * np.eye(len(mean))
        return Frame(self.frame.place(mean), self.frame.root @ np.linalg.cholesky(covariance))

    def sample(self, rng: np.random.Generator, n_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the proposal's log density at each."""
        edges, index, _, log_volumes = self._cells
        size, tail_share, spread = index.shape[1], self._caution / 4, 2.0
        chosen = index[np.searchsorted(self._cumulative[:-1], rng.random(n_points))]
        white = edges[chosen] + rng.random((n_points, size)) * np.diff(edges)[chosen]
        scale = spread / np.sqrt(rng.chisquare(_TAIL_DEGREES, (n_points, 1)) / _TAIL_DEGREES)
        from_tail = rng.random((n_points, 1)) < tail_share
        white = np.where(from_tail, scale * rng.standard_normal((n_points, size)), white)

        n_cells = len(edges) - 1
        place = np.clip(np.searchsorted(edges, white) - 1, 0, n_cells - 1)
        cell = place @ n_cells ** np.arange(size)[::-1]
        inside = np.all(np.abs(white) < _HALF_WIDTH, axis=1)
        on_grid = inside * self._masses[cell] * np.exp(-log_volumes[cell])
        power = (_TAIL_DEGREES + size) / 2
        in_tail = (1 + np.sum(white**2, axis=1) / (_TAIL_DEGREES * spread**2)) ** -power
        in_tail *= math.gamma(power) / math.gamma(_TAIL_DEGREES / 2)
        in_tail /= (math.pi * _TAIL_DEGREES * spread**2) ** (size / 2)
        density = (1 - tail_share) * on_grid + tail_share * in_tail
        return self.frame.place(white), np.log(density) - self._log_scale


def _quadratic_terms(white: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(white.shape[1])
    return np.column_stack([np.ones(len(white)), white, white[:, rows] * white[:, columns]])


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = first @ (-2 * second.T)
    squares += np.sum(first**2, axis=1)[:, None]
    squares += np.sum(second**2, axis=1)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


class _Spline:
    """A cubic polyharmonic spline, held down where it extrapolates."""

    def __init__(self, white: np.ndarray, values: np.ndarray) -> None:
        self._peak = values.max()
        terms = _quadratic_terms(white)
        n_terms = terms.shape[1]
        order = np.argsort(-values)
        useful = max(np.count_nonzero(values > self._peak - _DEPTH), 2 * n_terms)
        kept = order[: min(useful, np.count_nonzero(np.isfinite(values)))]
        self._knots, terms = white[kept], terms[kept]
        self._hopeless = white[order[len(kept) :]]
        kernel = _distances(self._knots, self._knots) ** 3 + 0.01 * np.eye(len(kept))
        system = np.block([[kernel, terms], [terms.T, -1e-9 * np.eye(n_terms)]])
        solution = np.linalg.solve(system, np.r_[values[kept] - self._peak, np.zeros(n_terms)])
        self._weights, self._coefficients = np.split(solution, [len(kept)])

    def __call__(self, white: np.ndarray) -> np.ndarray:
        values = _quadratic_terms(white) @ self._coefficients
        for first in range(0, len(white), 512):
            block = slice(first, first + 512)
            distances = _distances(self._knots, white[block])
            nearest = distances.min(axis=0)
            values[block] += self._weights @ (distances * distances * distances)
            ceiling = np.ones_like(nearest)
            if len(self._hopeless):
                ceiling[_distances(self._hopeless, white[block]).min(axis=0) < nearest / 2] = -10
            values[block] = np.minimum(values[block], ceiling) - np.maximum(nearest - 1.5, 0) ** 2
        return self._peak + values


class Learner:
    """Evaluated points of a log posterior, and the proposal that they suggest."""

    def __init__(self, log_density: LogDensity, frame: Frame) -> None:
        self.frame = frame
        self._log_density = log_density
        self._points = np.empty((0, len(frame.centre)))
        self._values = np.empty(0)

    def remember(self, points: np.ndarray, values: np.ndarray) -> None:
        self._points = np.vstack([self._points, points])
        self._values = np.r_[self._values, values]

    def learn(self, rng: np.random.Generator) -> Proposal | None:
        """A proposal that predicts the posterior well, or None if that is nowhere above 0."""
        size = len(self.frame.centre)
        white = np.vstack([np.zeros(size), 1.6 * rng.standard_normal((13 * size, size))])
        points = self.frame.place(white)
        self.remember(points, self._log_density(points))
        if not np.isfinite(self._values).any():
            return None
        is_good = size == 0
        for n_rounds in itertools.count():
            spline = _Spline(self.frame.whiten(self._points), self._values)
            is_last = is_good or n_rounds == _MOST_ROUNDS
            proposal = Proposal(self.frame, spline(_cells(size, not is_last).centres), caution=0.6)
            if is_last:
                break
            points, log_proposal = proposal.sample(rng, 12 * size)
            values, predicted = self._log_density(points), spline(self.frame.whiten(points))
            self.remember(points, values)
            relevance = np.maximum(values, predicted) - log_proposal
            misses = np.minimum(np.abs(values - predicted), 3)
            is_good = np.exp(relevance - logsumexp(relevance)) @ misses**2 < 0.3**2
            self.frame = proposal.moments()
        return proposal
