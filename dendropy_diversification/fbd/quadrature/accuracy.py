"""The error of the chains' mesh, against finer ones that are extrapolated to no width.

Nearly all of it is in the stand-in, whose gradient then says how far each parameter moves. The
rest is in the filter's correction, which has no gradient.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.quadrature.clade._filter import Filter
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.particles import fitted_slope
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, particle_filter, spaced
from dendropy_diversification.fbd.quadrature.rates import Rates
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream

_NOISE = 0.35  # of the tolerance: the standard error to which a shift is measured
_N_SLOPED, _POINTS_A_COORDINATE = 120, 4  # to fit the slope of the filter's error
_REACH = 2.5  # posterior sds either side of the mean, between which a slope is measured


def tolerance(run: Run) -> float:
    """The shift that matters, in posterior sds: 0.1, or twice the sampling error of a rough fit."""
    return max(0.1, 2 / math.sqrt(run.min_ess))


def extrapolated(coarse: np.ndarray, fine: np.ndarray, ratio: float = 2) -> np.ndarray:
    """Richardson's limit for an error of second order, from cells of widths in this ratio."""
    return fine + (fine - coarse) / (ratio**2 - 1)


def standardised(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """By column. One that is fixed becomes 0."""
    sds = among.std(axis=0)
    return (values - among.mean(axis=0)) / np.where(sds > 1e-9, sds, np.inf)


def _n_finest(n_points: int) -> int:
    """Those at which the finest mesh, which is the costly one, is evaluated too."""
    return min(n_points, max(3, n_points // 10))


class GridError(NamedTuple):
    """What finer meshes add to the log likelihood. Each row is a value, then its gradient.

    A small slope added to the log posterior moves the monitored variables by its product with
    `reach`, in their standard deviations.
    """

    points: np.ndarray
    of_terms: np.ndarray  # from the terms that are thinned, and from the classes
    of_cells: np.ndarray
    finest: np.ndarray  # one row: the part of `of_cells` that only the finest mesh shows
    reach: np.ndarray
    scores: np.ndarray  # of the monitored variables, by point

    @property
    def slope(self) -> np.ndarray:
        return (self.of_terms + self.of_cells)[:, 1:].mean(axis=0)

    @property
    def scatter(self) -> np.ndarray:
        """By variable, the sd among the points of its shift."""
        return ((self.of_terms + self.of_cells)[:, 1:] @ self.reach).std(axis=0, ddof=1)

    @property
    def further(self) -> np.ndarray:
        return self.finest[1:]

    @property
    def doubts(self) -> np.ndarray:
        """By variable, the error of its shift: half of what the finest mesh adds."""
        return np.abs(self.further @ self.reach) / 2

    @property
    def spreads(self) -> np.ndarray:
        """The sds of the terms' and the cells' errors, under their best tilts."""
        parts = self.of_terms, self.of_cells
        return np.array([np.std(e[:, 0] - self.points @ e[:, 1:].mean(axis=0)) for e in parts])

    def harm(self, tilt: np.ndarray) -> np.ndarray:
        """How far the error left by `tilt` changes each variable's mean or sd, in sds.

        A shift that varies with the variable itself changes its sd by half their covariance. The
        noise in both estimates is taken off their squares.
        """
        shifts = ((self.of_terms + self.of_cells)[:, 1:] - tilt) @ self.reach
        changes = np.array([shifts, (shifts - shifts.mean(axis=0)) * self.scores / 2])
        squares = changes.mean(axis=1) ** 2 - changes.var(axis=1, ddof=1) / len(shifts)
        return np.hypot(np.sqrt(np.maximum(squares.max(axis=0), 0)), self.doubts)

    def risks(self) -> list[np.ndarray]:
        """The harm that the terms and the cells may each do under their best tilts."""
        parts = (
            self._replace(of_cells=0 * self.of_cells, finest=0 * self.finest),
            self._replace(of_terms=0 * self.of_terms),
        )
        return [np.maximum(one.harm(one.slope), one.scatter / 5) for one in parts]

    def level(self, tilt: np.ndarray) -> tuple[float, float]:
        """What to add to the log evidence, and its standard error."""
        left = (self.of_terms + self.of_cells)[:, 0] - self.points @ tilt
        error = np.hypot(left.std() / np.sqrt(len(left) - 1), self.finest[0] / 2)
        return float(left.mean() + left.var() / 2), float(error)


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

    def _surface(self, mesh: Mesh, plain: bool) -> Surface:
        likelihood = self._problem.likelihood(mesh, self._survey.shifts, plain)
        tilts = Tilts(*np.zeros_like(self._plan.tilts))
        return Surface(likelihood, self._problem.coordinates, tilts, True, self._pause)

    def refined(self, parts: int) -> Mesh:
        """With every cell in so many parts, or for 0 with more terms and classes."""
        mesh, whole = self._survey[:2]
        if not parts:
            return whole.with_classes_doubled()
        return mesh.refined(parts) if parts > 1 else mesh

    def finer(self, parts: int) -> Surface:
        """The plain stand-in on that mesh."""
        return self._surface(self.refined(parts), True)

    def filtered(self, mesh: Mesh, parts: int, more: int = 1) -> tuple[Surface, Filter]:
        """The chains' stand-in and filter on a `refined` mesh, with `more` times the particles."""
        surface, (ends, sizes) = self._surface(mesh, False), self._plan.stretches
        ends = np.cumsum(np.where(self._survey.mesh.widths > 0, parts, 1))[ends - 1]
        return surface, particle_filter(surface.likelihood, np.array([ends, more * sizes]))

    def watched(self, points: np.ndarray) -> np.ndarray:
        rates = Rates(self._problem.model, self._survey.mesh.cells, self._problem.predictors)
        return np.array([self._problem.reporter.watched(x, rates) for x in points])

    def grid_error(
        self, draws: np.ndarray, others: np.ndarray, fewest: int = 8, most: int = 240
    ) -> GridError | None:
        """The stand-in's, at as many of the `draws` as it takes; None if they give too few values.

        `others` are many points, from which the covariances are taken.
        """
        surfaces, draws = self._run.map(self.finer, range(4)), spaced(draws, most)
        watched = self.watched(others)
        reach = (others - others.mean(axis=0)).T @ standardised(watched, watched) / len(others)
        scores = standardised(self.watched(draws), watched)
        rows = np.full((4, len(draws), 1 + draws.shape[1]), np.nan)

        def evaluate(parts: int) -> None:
            for k in range(*(n if parts < 3 else _n_finest(n) for n in (done, wanted))):
                point = surfaces[parts].with_gradient(surfaces[parts](draws[k]))
                rows[parts, k] = (
                    np.nan if point.gradient is None else np.r_[point.value, point.gradient]
                )

        done, wanted = 0, min(fewest, len(draws))
        while True:
            self._run.map(evaluate, (2, 3, 0, 1))
            wide, base, halves, thirds = rows
            limits = extrapolated(base, halves)
            further = extrapolated(halves, thirds, 1.5) - limits
            has_thirds, known = np.isfinite(further[:, 0]), np.isfinite(limits[:, 0] + wide[:, 0])
            if not has_thirds.any() or known.sum() < max(0.7 * wanted, 2):
                return None
            further = further[has_thirds].mean(axis=0)
            errors = (wide - base)[known], (limits + further - base)[known]
            error = GridError(draws[known], *errors, further, reach, scores[known])
            needed = min((error.scatter.max() / (_NOISE * tolerance(self._run))) ** 2, len(draws))
            if needed <= wanted:
                return error
            done, wanted = wanted, min(math.ceil(1.2 * needed), 3 * wanted, len(draws))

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
            slope[coordinates.size :] = 0
        level = errors.mean()
        if len(points := spaced(draws, _N_SLOPED)) > _POINTS_A_COORDINATE * coordinates.size:
            left = self._filter_errors(points, 2)[0] - points @ slope
            if (known := np.isfinite(left)).any():
                slope = slope + fitted_slope(self._problem, self._plan, points[known], left[known])
        return FilterError(level - slope @ centre, np.hypot(noise, level / 4), slope)

    def _filter_errors(self, points: np.ndarray, n_repeats: int) -> tuple[np.ndarray, float]:
        """The correction's error at each point, from the mesh of halves, and its noise."""

        def corrections(parts: int) -> np.ndarray:
            surface, particles = self.filtered(self.refined(parts), parts)
            plain = self._surface(surface.likelihood.mesh, True)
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
