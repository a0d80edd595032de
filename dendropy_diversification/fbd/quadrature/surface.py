"""The stand-in as a function of the coordinates."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from dendropy_diversification.fbd.quadrature.clade._filter import Filter
from dendropy_diversification.fbd.quadrature.coordinates import Coordinates
from dendropy_diversification.fbd.quadrature.likelihood import Evaluation, Likelihood
from dendropy_diversification.inference.samplers.quadratics import Point

_FAINTEST = 1e-6  # a pulse that is off has no terms, and so no derivative


class Tilts(NamedTuple):
    """Slopes that are added to the stand-in. They are in the straightened coordinates: one in a
    score would go on rising where its parameter has met a bound, and make a false mode there."""

    grid: np.ndarray  # takes out the mesh's error, and so is part of the posterior
    steering: np.ndarray  # anticipates the filter, and is taken off its correction again


class Surface:
    """One thread's. It includes the pulses' prior, unless it is `bare`; only then is it smooth in
    their shares. `pause` may raise."""

    def __init__(
        self,
        likelihood: Likelihood,
        coordinates: Coordinates,
        tilts: Tilts,
        bare: bool = False,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self.likelihood, self.coordinates, self.tilts = likelihood, coordinates, tilts
        self._is_bare, self._pause, self._tilt = bare, pause, tilts.grid + tilts.steering
        self.n_failures = 0

    def __call__(self, x: np.ndarray) -> Point:
        self._pause()
        values = self.coordinates.values(x)
        if self._is_bare:
            np.maximum(values.pulses, _FAINTEST, out=values.pulses)
        found = self.likelihood.evaluate(values)
        if found is None:
            self.n_failures += 1
            return Point(x, -np.inf)
        value = found.value + self._tilt @ self.coordinates.straightened(x)
        value += 0 if self._is_bare else self.coordinates.pulse_prior(found.values)
        return Point(x, value, None, found)

    def with_gradient(self, point: Point) -> Point:
        """It stays None where it cannot be worked out."""
        if point.gradient is not None or point.found is None:
            return point
        found = evaluation(point)
        flat = np.zeros(sum(map(len, found.values)))
        out = self.coordinates.split(flat)
        with np.errstate(all="ignore"):
            self.likelihood.add_gradient(found, out)
            found = found._replace(gradient=self.coordinates.split(flat.copy()))
            if not self._is_bare:
                self.coordinates.pulse_prior(found.values, out.extinction)
            gradient = self.coordinates.gradient(point.x, flat)
            gradient += self._tilt * self.coordinates.steepness(point.x)
        is_finite = np.isfinite(gradient).all()
        self.n_failures += not is_finite
        return point._replace(gradient=gradient, found=found) if is_finite else point

    def exact(self, point: Point, particles: Filter, rng: np.random.Generator) -> float:
        """The log of an unbiased estimate of what the point's value stands in for."""
        if point.found is None:
            return -np.inf
        correction = self.likelihood.correction(evaluation(point), particles, rng)
        steering = self.tilts.steering @ self.coordinates.straightened(point.x)
        return point.value - steering + correction


def evaluation(point: Point) -> Evaluation:
    return cast(Evaluation, point.found)
