"""A quadratic in place of a costly log likelihood, and the normal posterior that it gives.

A point holds the prior's coordinates, and then its *shares*. A share f takes one of some levels,
of which the first is 0, and moves the prior's mean by −log(1 − f) along a direction of its own.
"""

from typing import NamedTuple, Protocol

import numpy as np
import scipy.linalg
import scipy.optimize

from dendropy_diversification.inference.samplers.scales import Hyper, Scales

_LARGEST_SHIFT = 7.0
_SHARE_COST, _LEAST_SHARE = 4.0, 0.25  # keep the shares that a search turns on few
_STEP, _SHARE_STEP = 0.7, 0.4
_STEPS_WORTH = 1.0  # in draws, of each step


class Point(NamedTuple):
    """A log likelihood, or minus infinity where there is none. `found` is the likelihood's own."""

    x: np.ndarray
    value: float
    gradient: np.ndarray | None = None
    found: object = None


class Likelihood(Protocol):
    def __call__(self, x: np.ndarray) -> Point:
        """Perhaps without the gradient."""

    def with_gradient(self, point: Point) -> Point: ...


class Shares(NamedTuple):
    levels: np.ndarray
    directions: np.ndarray  # a column for each share

    def mean(self, f: np.ndarray) -> np.ndarray:
        return self.directions @ -np.log1p(-f)

    def places(self, f: np.ndarray) -> np.ndarray:
        """Of the nearest levels."""
        return np.abs(self.levels - f[..., None]).argmin(axis=-1)


class Quadratic(NamedTuple):
    """The log likelihood as ``slope · d − d · information · d / 2``, with d = x − `centre`."""

    centre: np.ndarray
    slope: np.ndarray
    information: np.ndarray

    def at(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Its value and gradient."""
        away = x - self.centre
        pull = self.information @ away
        return (self.slope - pull / 2) @ away, self.slope - pull


class Normal:
    """The posterior given the hyperparameters and the shares, were the likelihood quadratic."""

    def __init__(self, prior: Scales, shares: Shares, quadratic: Quadratic, hyper: Hyper) -> None:
        n = self.size = prior.size
        self.hyper, self.stiffness = hyper, prior.stiffness(hyper)
        self._prior, self._shares, self._quadratic = prior, shares, quadratic
        precision = quadratic.information[:n, :n].copy()
        precision.flat[:: n + 1] += self.stiffness
        self._root = scipy.linalg.lapack.dpotrf(precision.T, lower=1, overwrite_a=1)[0]
        self._known: tuple[bytes | None, np.ndarray] = None, np.empty(0)

    def spread(self, z: np.ndarray) -> np.ndarray:
        """Standard normal values as distances from the mean."""
        return scipy.linalg.lapack.dtrtrs(self._root, z, lower=1, trans=1)[0]

    def gather(self, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""
        return scipy.linalg.lapack.dtrtrs(self._root, gradient[: self.size], lower=1)[0]

    def _pulls(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prior's mean from the quadratic's centre, and the slope there, gathered."""
        n, (centre, slope, information) = self.size, self._quadratic
        away = self._shares.mean(f) - centre[:n]
        if self._known[0] != (key := f.tobytes()):
            pull = slope[:n] - information[:n, n:] @ (f - centre[n:]) + self.stiffness * away
            self._known = key, self.gather(pull)
        return away, self._known[1]

    def standardise(self, x: np.ndarray) -> np.ndarray:
        away = (x - self._quadratic.centre)[: self.size]
        return (
            scipy.linalg.blas.dtrmv(self._root, away, lower=1, trans=1)
            - self._pulls(x[self.size :])[1]
        )

    def place(self, z: np.ndarray, f: np.ndarray) -> np.ndarray:
        """The inverse of `standardise`."""
        away = self.spread(z + self._pulls(f)[1])
        return np.concatenate([self._quadratic.centre[: self.size] + away, f])

    def log_density(self, x: np.ndarray) -> float:
        z = self.standardise(x)
        return float(np.log(self._root.diagonal()).sum() - (z @ z + len(z) * np.log(2 * np.pi)) / 2)

    def log_marginal(self, f: np.ndarray) -> float:
        """Of the hyperparameters, but for a term in the shares alone."""
        away, pull = self._pulls(f)
        value = (pull @ pull - self.stiffness @ away**2 + np.log(self.stiffness).sum()) / 2
        return value - np.log(self._root.diagonal()).sum() + self._prior.log_chance(self.hyper)


def find_peak(
    likelihood: Likelihood, normal: Normal, shares: Shares, start: Point, n_steps: int
) -> np.ndarray:
    """Climb the posterior under the hyperparameters of `normal`, which sets the steps' scale."""
    n, best = normal.size, (np.inf, start.x)
    unit = 0.3  # of a shift, that is about as well known as a standardised coordinate

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        f = -np.expm1(-unit * z[n:])
        point = likelihood.with_gradient(likelihood(np.r_[start.x[:n] + normal.spread(z[:n]), f]))
        if point.gradient is None:
            return first + 1, 0 * z
        away = point.x[:n] - shares.mean(f)
        pull = normal.stiffness * away
        loss = pull @ away / 2 + _SHARE_COST * f.sum() - point.value
        best = min(best, (loss, point.x), key=lambda one: one[0])
        of_shifts = (_SHARE_COST - point.gradient[n:]) * (1 - f) - pull @ shares.directions
        return loss, np.r_[normal.gather(pull - point.gradient[:n]), unit * of_shifts]

    z, first = np.r_[np.zeros(n), -np.log1p(-start.x[n:]) / unit], np.inf
    first, bounds = (
        objective(z)[0],
        [(None, None)] * n + [(0, _LARGEST_SHIFT / unit)] * (len(z) - n),
    )
    options = {"maxfun": n_steps, "maxcor": 30, "gtol": 0.05, "ftol": 0.01 / (1 + abs(first))}
    scipy.optimize.minimize(
        objective, z, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    f = best[1][n:]
    return np.r_[best[1][:n], shares.levels[shares.places(f * (f > _LEAST_SHARE))]]


def steps_around(centre: np.ndarray, normal: Normal) -> np.ndarray:
    """The centre, and a step from it along each of the normal's axes and in each share."""
    n, steps = normal.size, np.diag(np.where(centre < _SHARE_STEP, 1, -1) * _SHARE_STEP)
    # Alternate signs keep the third derivatives from all erring one way.
    steps[:n, :n] = normal.spread(np.diag(_STEP * (-1.0) ** np.arange(n))).T
    return np.vstack([centre, centre + steps])


def fit_quadratic(
    points: np.ndarray, gradients: np.ndarray, n_steps: int, units: np.ndarray | float = 1.0
) -> Quadratic:
    """From the gradients, NaN where there is none, at `steps_around` and then at any draws.

    The steps give the curvature at the centre, and the draws move it toward its mean among them.
    Directions that no step reaches have none; `units` say which are nearest to those that do.
    """
    away, slopes = (points - points[0]) * units, gradients / units
    steps, falls = away[1 : 1 + n_steps], np.nan_to_num(slopes[0] - slopes[1 : 1 + n_steps])
    # On the steps as axes, the posterior is about as wide in every direction.
    axes, information = np.linalg.pinv(steps), _symmetric(falls @ steps.T)
    drawn = np.r_[0, 1 + n_steps + np.flatnonzero(np.isfinite(slopes[1 + n_steps :, 0]))]
    places = away[drawn] @ axes
    misses, places = slopes[drawn] @ steps.T + places @ information, places - places.mean(axis=0)
    spread = places.T @ places + _STEPS_WORTH * n_steps * np.eye(n_steps) / _STEP**2
    root = np.linalg.inv(np.linalg.cholesky(spread))
    information -= root.T @ _symmetric(root @ places.T @ misses @ np.linalg.inv(root)) @ root
    values, vectors = np.linalg.eigh(information)
    vectors = axes @ vectors * np.reshape(units, (-1, 1))
    information = vectors * np.maximum(values, 0) @ vectors.T
    slope = np.mean(gradients[drawn] + (points[drawn] - points[0]) @ information, axis=0)
    return Quadratic(points[0], slope, information)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2
