"""A proposal density that follows any smooth surface, tabulated on a grid of cells."""

import math
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc


class Grain(Enum):
    """Cells along each axis, by dimension."""

    ROUGH = (1, 100, 24, 12, 8, 6, 5, 4, 3)  # enough to choose where to evaluate next
    USUAL = (1, 200, 48, 22, 12, 8, 6, 5, 4)


# Up to three dimensions, cells are small enough to be flat. In more they must be wide, and the
# density within each has the shape of a normal.
MOST_FLAT_AXES = 3
MOST_AXES = len(Grain.USUAL.value) - 1
_HALF_WIDTH = 7.0  # of the grid, in posterior standard deviations
_SHAPE_SD = 1.2  # a little wider than the posterior, so that weights stay bounded
_STEEPEST = 4.0  # rise of the log density across one cell
_TAIL_DEGREES = 4
_FARTHEST_TERM = 4.0  # standard deviations: no stray point may steer a regression


class Frame(NamedTuple):
    """A centre and a matrix square root of a covariance."""

    centre: np.ndarray
    root: np.ndarray

    def place(self, white: np.ndarray) -> np.ndarray:
        return self.centre + white @ self.root.T

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ np.linalg.inv(self.root).T


class Cells:
    """Cells in whitened coordinates, finer near the middle.

    Within a cell the proposal is uniform in `_measure` along each axis. `log_volumes` turn a log
    density at each cell's centre into the cell's mass.
    """

    def __init__(self, size: int, n_cells: int) -> None:
        self._is_flat = size <= MOST_FLAT_AXES
        if self._is_flat:
            self._edges = (
                _HALF_WIDTH * np.sinh(np.linspace(-1.6, 1.6, n_cells + 1)) / math.sinh(1.6)
            )
        else:
            inner = (1 + 0.2 * n_cells) * np.linspace(-1, 1, n_cells)
            self._edges = np.r_[-_HALF_WIDTH, (inner[1:] + inner[:-1]) / 2, _HALF_WIDTH]
        self._ends = ends = self._measure(self._edges)
        self._places = np.indices((n_cells,) * size).reshape(size, n_cells**size).T
        self._log_measures = np.log(np.diff(ends)[self._places]).sum(axis=1)
        self.centres = self._position((ends[self._places] + ends[self._places + 1]) / 2)
        self.log_volumes = self._log_measures - self._log_shape(self.centres)

    def _measure(self, white: np.ndarray) -> np.ndarray:
        return white if self._is_flat else ndtr(white / _SHAPE_SD)

    def _position(self, measure: np.ndarray) -> np.ndarray:
        return measure if self._is_flat else _SHAPE_SD * ndtri(measure)

    def _log_shape(self, white: np.ndarray) -> np.ndarray | float:
        if self._is_flat:
            return 0.0
        return -0.5 * np.sum(
            (white / _SHAPE_SD) ** 2 + math.log(2 * math.pi * _SHAPE_SD**2), axis=1
        )

    def scatter(self, cumulative: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """`n` points, in cells that are chosen by their `cumulative` masses."""
        cells = np.searchsorted(cumulative[:-1], rng.random(n))
        return self._within(cells, rng.random(self._places[cells].shape))

    def _within(self, cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
        places, ends = self._places[cells], self._ends
        return self._position(ends[places] + shares * np.diff(ends)[places])

    def locate(self, white: np.ndarray) -> np.ndarray:
        """The cell that holds each point, or is nearest to it."""
        n_cells, size = len(self._edges) - 1, white.shape[1]
        place = np.clip(np.searchsorted(self._edges, white) - 1, 0, n_cells - 1)
        return place @ n_cells ** np.arange(size)[::-1]

    def density(self, white: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Of points scattered in cells that are chosen by their `masses`."""
        cell = self.locate(white)
        inside = np.all(np.abs(white) < _HALF_WIDTH, axis=1)
        return inside * masses[cell] * np.exp(self._log_shape(white) - self._log_measures[cell])


class SlopedCells(Cells):
    """Cells for a posterior that is dear to evaluate, so that few of their points go to waste.

    The log density in each has the slope of `heights`. Each point of a batch has that density, and
    together they cover it evenly.
    """

    def __init__(self, size: int, n_cells: int, heights: np.ndarray) -> None:
        super().__init__(size, n_cells)
        middles, table = (
            (self._edges[1:] + self._edges[:-1]) / 2,
            heights.reshape((n_cells,) * size),
        )
        slopes = np.column_stack([np.gradient(table, middles, axis=k).ravel() for k in range(size)])
        self._widths = np.diff(self._edges)[self._places]
        rises = np.clip(np.nan_to_num(slopes * self._widths), -_STEEPEST, _STEEPEST)
        self._rises = np.where(np.abs(rises) < 1e-6, 1e-6, rises)
        self._log_gains = np.log(2 * np.sinh(self._rises / 2) / self._rises).sum(axis=1)
        self.log_volumes = self.log_volumes + self._log_gains

    def scatter(self, cumulative: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        before, cells, stride = np.r_[0, cumulative], np.zeros(n, int), len(cumulative)
        for shares in even_shares(n, self._places.shape[1], rng).T:  # an axis, given those before
            low, high = before[cells], before[cells + stride]
            found = np.searchsorted(cumulative, low + shares * (high - low))
            found, stride = (
                np.clip(found, cells, cells + stride - 1),
                stride // (len(self._edges) - 1),
            )
            cells = found - found % stride
        rises = self._rises[cells]
        return self._within(cells, np.log1p(rng.random(rises.shape) * np.expm1(rises)) / rises)

    def density(self, white: np.ndarray, masses: np.ndarray) -> np.ndarray:
        cell = self.locate(white)
        offsets = np.clip((white - self.centres[cell]) / self._widths[cell], -0.5, 0.5)
        lift = np.sum(offsets * self._rises[cell], axis=1) - self._log_gains[cell]
        return super().density(white, masses) * np.exp(lift)


def even_shares(n: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Scrambled Sobol' points, whose pairs lie in opposite halves of every axis.

    The pairs are shuffled, and each within itself, or thinning the draws would leave gaps.
    """
    power = max(n - 1, 1).bit_length()
    points = qmc.Sobol(size, rng=int(rng.integers(2**62))).random_base2(power)
    order = rng.permuted(rng.permutation(np.arange(2**power).reshape(-1, 2)), axis=1)
    return points[order.ravel()[:n]]


@cache
def cells_for(size: int, grain: Grain) -> Cells:
    if size > MOST_AXES:
        raise ValueError(f"A grid of cells serves up to {MOST_AXES} dimensions, not {size}.")
    return Cells(size, grain.value[size])


class Proposal:
    """A density with a given height in each cell, mixed with a heavy-tailed one that covers all.

    Parameters
    ----------
    heights
        The estimated log posterior at each cell's centre.
    caution
        The share of draws from a flattened copy of the heights. A quarter as many come from a
        Student t.
    is_sloped
        Whether to use `SlopedCells`, which serve from 1 to `MOST_FLAT_AXES` dimensions.

    Attributes
    ----------
    log_normaliser : float
        The log of the heights' integral.
    """

    def __init__(
        self, frame: Frame, heights: np.ndarray, caution: float, is_sloped: bool = False
    ) -> None:
        self.frame = frame
        self._heights = heights
        self._caution, self._is_sloped = caution, is_sloped
        size = len(frame.centre)
        grain = next(each for each in Grain if each.value[size] ** size == len(heights))
        self._cells = (
            SlopedCells(size, grain.value[size], heights) if is_sloped else cells_for(size, grain)
        )
        self._log_scale = np.linalg.slogdet(frame.root)[1]
        sharp, flat = (
            np.exp((heights - heights.max()) / temperature + self._cells.log_volumes)
            for temperature in (1, 3)
        )
        self.log_normaliser = float(heights.max() + np.log(sharp.sum()) + self._log_scale)
        self._sharp = sharp / sharp.sum()
        self._masses = (1 - caution) * self._sharp + caution * flat / flat.sum()
        self._cumulative = np.cumsum(self._masses)

    def more_cautious(self, factor: float) -> "Proposal":
        return Proposal(
            self.frame, self._heights, min(self._caution * factor, 0.7), self._is_sloped
        )

    def tilted(self, offset: float, slope: np.ndarray) -> "Proposal":
        """The proposal for a log posterior that differs by a linear function of whitened points."""
        heights = self._heights + offset + self._cells.centres @ slope
        return Proposal(self.frame, heights, self._caution, self._is_sloped)

    def moments(self) -> Frame:
        """The mean and spread of the estimated posterior."""
        mean = self._sharp @ self._cells.centres
        offsets = self._cells.centres - mean
        covariance = (offsets.T * self._sharp) @ offsets + 0.02 * np.eye(len(mean))
        return Frame(self.frame.place(mean), self.frame.root @ np.linalg.cholesky(covariance))

    def estimated_density(self, points: np.ndarray) -> np.ndarray:
        """That of the estimated posterior alone, without the flatter parts of the mixture."""
        white = self.frame.whiten(points)
        return self._cells.density(white, self._sharp) / math.exp(self._log_scale)

    def polynomials(self, points: np.ndarray) -> np.ndarray:
        """Terms of degree 1 and 2, each with a mean of exactly 0 under the estimated posterior."""
        centres = np.clip(self._cells.centres, -_FARTHEST_TERM, _FARTHEST_TERM)
        rows, columns = np.triu_indices(centres.shape[1])
        white = centres[self._cells.locate(self.frame.whiten(points))]
        products = (centres.T * self._sharp) @ centres
        squares = white[:, rows] * white[:, columns] - products[rows, columns]
        return np.hstack([white - self._sharp @ centres, squares])

    def sample(
        self, rng: np.random.Generator, n_points: int, tail: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the proposal's log density at each. Without `tail`, all are on the grid."""
        size, tail_share, spread = len(self.frame.centre), tail * self._caution / 4, 1.4
        white = self._cells.scatter(self._cumulative, n_points, rng)
        scale = spread / np.sqrt(rng.chisquare(_TAIL_DEGREES, (n_points, 1)) / _TAIL_DEGREES)
        from_tail = rng.random((n_points, 1)) < tail_share
        white = np.where(from_tail, scale * rng.standard_normal((n_points, size)), white)

        on_grid = self._cells.density(white, self._masses)
        power = (_TAIL_DEGREES + size) / 2
        in_tail = (1 + np.sum(white**2, axis=1) / (_TAIL_DEGREES * spread**2)) ** -power
        in_tail *= math.gamma(power) / math.gamma(_TAIL_DEGREES / 2)
        in_tail /= (math.pi * _TAIL_DEGREES * spread**2) ** (size / 2)
        density = (1 - tail_share) * on_grid + tail_share * in_tail
        return self.frame.place(white), np.log(density) - self._log_scale
