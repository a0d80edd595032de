"""The error of the chains' mesh, against finer ones that are extrapolated to no width.

Nearly all of it is in the stand-in. The rest is in the filter's correction, which has no gradient.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.quadrature.clade._filter import Filter
from dendropy_diversification.fbd.quadrature.extrapolation import DOUBT, USUAL
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.particles import fitted_slope
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, particle_filter, spaced
from dendropy_diversification.fbd.quadrature.rates import Rates
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts, evaluation
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream

_TILTED = 0.6  # the most that a tilt may leave of the error's sd
_TILTED_SD = 0.3  # of a log rate, beyond which its slope counts for less and less
_NOISE = 5  # standard errors, were the draws independent
_N_SLOPED, _POINTS_A_COORDINATE = 120, 4  # to fit the slope of the filter's error
_REACH = 2.5  # posterior sds either side of the mean, between which a slope is measured


def tolerance(run: Run) -> float:
    """The shift that matters, in posterior sds: twice the sampling error, down to 0.05."""
    return max(0.05, 2 / math.sqrt(run.min_ess))


class GridError(NamedTuple):
    """What a few draws show of two errors: from the thinned terms and the classes, and from the
    cells."""

    slope: np.ndarray  # the best tilt
    # The `_spreads` of the two errors under it. That of the cells is at least the shift that is in
    # doubt, over the tolerance.
    spreads: np.ndarray
    by_piece: np.ndarray  # roughly, each piece's part in that of the cells

    @property
    def spread(self) -> float:
        return float(np.hypot(*self.spreads))


def _spreads(logs: np.ndarray) -> np.ndarray:
    """By row, the sd of normal errors that would cost as much to resample.

    A few draws that the mesh overrates cost little, since they are only dropped.
    """
    shares = scipy.special.softmax(logs, axis=1)
    by_weights = np.sqrt(np.log(np.maximum(logs.shape[1] * np.sum(shares**2, axis=1), 1)))
    return np.maximum(by_weights, np.diff(np.quantile(logs, [0.2, 0.8], axis=1), axis=0)[0] / 1.6)


def _best_slope(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From rows of a value and its gradient: as much of the mean gradient as fits the values.

    Where the posterior lies along a curved ridge, that explains little. It is then left out,
    since it would drive the chains into tails where the error does not go on rising.
    """
    slope = rows[:, 1:].mean(axis=0)
    along = (points - points.mean(axis=0)) @ slope
    share = np.clip(along @ rows[:, 0] / (along @ along + 1e-12), 0, 1)
    return share * slope * (np.std(rows[:, 0] - share * along) < _TILTED * np.std(rows[:, 0]))


class FilterError(NamedTuple):
    """What finer cells add to the log of the filter's correction."""

    level: float
    doubt: float
    slope: np.ndarray

    @classmethod
    def of(cls, plan: Plan) -> "FilterError":
        return cls(plan.filter_error[0], plan.filter_error[1], plan.filter_error[2:])

    @property
    def usable_slope(self) -> np.ndarray:
        return np.nan_to_num(self.slope, posinf=0, neginf=0)


class Meshes:
    """A plan's mesh beside finer ones. `pause` may raise, to stop."""

    def __init__(self, problem: Problem, plan: Plan, run: Run, pause: Callable[[], None]) -> None:
        self._problem, self._plan, self._run, self._pause = problem, plan, run, pause
        self._survey = problem.survey(plan, pause)

    def surface(self, mesh: Mesh, plain: bool = True) -> Surface:
        likelihood = self._problem.likelihood(mesh, self._survey.shifts, plain)
        tilts = Tilts(*np.zeros_like(self._plan.tilts))
        return Surface(likelihood, self._problem.coordinates, tilts, True, self._pause)

    def _filtered(self, parts: int) -> tuple[Surface, Filter]:
        """The chains' stand-in and filter, with every cell in so many parts."""
        mesh, (ends, sizes) = self._survey.mesh, self._plan.stretches
        surface = self.surface(mesh.refined(parts) if parts > 1 else mesh, False)
        ends = np.cumsum(np.where(mesh.widths > 0, parts, 1))[ends - 1]
        return surface, particle_filter(surface.likelihood, np.array([ends, sizes]))

    def scores(self, points: np.ndarray) -> np.ndarray:
        """The monitored variables, standardised. One that is fixed becomes 0."""
        rates = Rates(self._problem.model, self._survey.mesh.cells, self._problem.predictors)
        watched = np.array([self._problem.reporter.watched(x, rates) for x in points])
        sds = watched.std(axis=0)
        return (watched - watched.mean(axis=0)) / np.where(sds > 1e-9, sds, np.inf)

    def grid_error(self, draws: np.ndarray, n_points: int) -> GridError | None:
        """The stand-in's, at so many of the `draws`; None if they give too few values."""
        points, n = spaced(draws, n_points), draws.shape[1]
        coordinates = self._problem.coordinates
        logs = np.array([coordinates.values(x)[:2] for x in draws])
        # A tilt in a rate that is hardly known would only drive it far into one of its tails.
        untilted = 1 - _TILTED_SD**2 / np.maximum(logs.var(axis=0), _TILTED_SD**2)

        def evaluate(make_mesh: Callable[[], Mesh]) -> np.ndarray:
            surface = self.surface(make_mesh())
            rows = np.full((len(points), 1 + n + logs[0].size), np.nan)
            for row, x in zip(rows, points, strict=True):
                point = surface.with_gradient(surface(x))
                if point.gradient is not None and (own := evaluation(point).gradient):
                    flat = np.zeros(sum(map(len, own)))
                    flat[: logs[0].size] = np.ravel(untilted * own[:2])
                    gradient = point.gradient - coordinates.gradient(x, flat)
                    gradient /= np.maximum(coordinates.steepness(x), 1e-12)
                    row[:] = np.r_[point.value, gradient, own.speciation, own.extinction]
            return rows

        mesh, whole = self._survey[:2]
        meshes = lambda: whole.refined(2), whole.with_classes_doubled, lambda: whole, lambda: mesh
        halves, wide, plain, base = self._run.map(evaluate, meshes)
        errors = USUAL.factor * np.array([wide - base, halves - plain])
        known = np.isfinite(errors).all(axis=(0, 2))
        if known.sum() < max(0.7 * len(points), 2):
            return None
        points, errors = coordinates.straightened(points[known]), errors[:, known]
        slopes = np.array([_best_slope(points, rows[:, : 1 + n]) for rows in errors])
        spreads = _spreads(errors[..., 0] - slopes @ points.T)
        along = coordinates.straightened(draws) @ slopes[1]
        along -= along.mean()
        # Among few draws, the largest of many shifts is mostly noise.
        shift = np.abs(along @ self.scores(draws)).max() / len(draws)
        shift -= _NOISE * along.std() / math.sqrt(len(draws))
        spreads[1] = max(spreads[1], DOUBT * shift / tolerance(self._run))
        by_rate = errors[1, :, 1 + n :].std(axis=0).reshape(2, -1) * logs.std(axis=0)
        return GridError(slopes.sum(axis=0), spreads, np.hypot(*by_rate))

    def filter_error(self, draws: np.ndarray) -> FilterError:
        """That error grows as the square of the events in a cell. So it moves the posterior along
        the overall pace of births and deaths. Two points far apart measure that, and where there
        are few coordinates the draws show what is left."""
        coordinates, limit = self._problem.coordinates, tolerance(self._run)
        n_repeats = max(math.ceil(0.24 / limit**2), 6)
        paces = np.array([np.mean(coordinates.values(x)[:2]) for x in draws])
        centre, sd = draws.mean(axis=0), paces.std()
        errors, noise = self._filter_errors(centre[None], n_repeats)
        slope = 0 * centre
        if 2 * (abs(errors[0]) + noise) * sd > limit / 2:
            step = _REACH * (paces - paces.mean()) @ (draws - centre) / len(draws) / sd
            step[coordinates.size :] = 0
            errors, noise = self._filter_errors(centre + np.array([-step, step]), 3 * n_repeats)
            of_pace = np.zeros(len(coordinates.flat(centre)))
            for rate in coordinates.split(of_pace)[:2]:
                rate[:] = 1 / (2 * len(rate))
            slope = np.diff(errors) / (2 * _REACH * sd) * coordinates.gradient(centre, of_pace)
            slope /= np.maximum(coordinates.steepness(centre), 1e-12)
            slope[coordinates.size :] = 0
        level = errors.mean()
        if len(points := spaced(draws, _N_SLOPED)) > _POINTS_A_COORDINATE * coordinates.size:
            left = self._filter_errors(points, 2)[0] - coordinates.straightened(points) @ slope
            if (known := np.isfinite(left)).any():
                slope = slope + fitted_slope(self._problem, self._plan, points[known], left[known])
        doubt = np.hypot(noise, DOUBT * level)
        return FilterError(level - slope @ coordinates.straightened(centre), doubt, slope)

    def _filter_errors(self, points: np.ndarray, n_repeats: int) -> tuple[np.ndarray, float]:
        """The correction's error at each point, from the mesh of halves, and its noise."""

        def corrections(parts: int) -> np.ndarray:
            surface, particles = self._filtered(parts)
            plain = self.surface(surface.likelihood.mesh)
            rng = stream(self._run.seed, Stream.FILTER_CHECK, int(self._plan.n_attempts), parts)
            rows = np.full((len(points), n_repeats), np.nan)
            for row, x in zip(rows, points, strict=True):
                point, level = surface(x), plain(x).value
                for k in range(n_repeats):
                    self._pause()
                    row[k] = surface.exact(point, particles, rng) - level
            return rows

        with np.errstate(invalid="ignore"):
            logs = np.array(self._run.map(corrections, (1, 2)))
            means = scipy.special.logsumexp(logs, axis=2, b=1 / n_repeats)
            noise = 2 * np.exp(logs - means[..., None]).var(axis=2, ddof=1).mean() / n_repeats
            return 4 / 3 * (means[1] - means[0]), float(4 / 3 * np.sqrt(noise))
