"""All the moves under the stand-in."""

import numpy as np

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.fbd.quadrature.skylines.bends import Bends
from dendropy_diversification.fbd.quadrature.skylines.moves import SkylineMoves
from dendropy_diversification.fbd.quadrature.surface import Surface
from dendropy_diversification.inference.samplers.hamiltonian import Hamiltonian
from dendropy_diversification.inference.samplers.quadratics import Point
from dendropy_diversification.inference.samplers.scales import Hyper


class Mover:
    """Turns move all coordinates at once. Walks reach the pulses, the jumps and the long tails."""

    def __init__(
        self, problem: Problem, plan: Plan, surface: Surface, rng: np.random.Generator
    ) -> None:
        self._coordinates, self._rng = problem.coordinates, rng
        bends, tilt = Bends.from_array(plan.bends), plan.tilts.sum(axis=0)
        self._kinds = (
            Hamiltonian(surface, problem.guide(plan), rng),
            SkylineMoves(surface, problem.layout, plan.sketch, bends, tilt, rng),
        )

    @property
    def tunings(self) -> np.ndarray:
        """A row for each kind of move."""
        return np.array([kind.tuning for kind in self._kinds])

    @tunings.setter
    def tunings(self, rows: np.ndarray) -> None:
        self._kinds[0].tuning[:], self._kinds[1].tuning[:] = rows

    def sweep(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        """Both kinds, in either order. So the whole is reversible."""
        for kind in self._kinds[:: (1, -1)[self._rng.integers(2)]]:
            point, hyper = kind.sweep(point, hyper)
        return point, hyper

    def redrawn(self, point: Point, hyper: Hyper) -> Hyper:
        """Given the point. This needs no likelihood."""
        deviations = self._coordinates.deviations(point.x)
        return self._coordinates.prior.draw_hyperparameters(deviations, hyper, self._rng)
