"""All the moves under the stand-in."""

import math

import numpy as np

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.fbd.quadrature.plateaus import FELT, redraw
from dendropy_diversification.fbd.quadrature.skylines.moves import SkylineMoves
from dendropy_diversification.fbd.quadrature.skylines.toggles import toggle
from dendropy_diversification.fbd.quadrature.surface import Surface
from dendropy_diversification.inference.samplers.hamiltonian import Hamiltonian
from dendropy_diversification.inference.samplers.quadratics import Point
from dendropy_diversification.inference.samplers.scales import Hyper

_SLOTS_A_NUDGE, _MOST_NUDGES = 10_000, 8  # so that nudges cost less than the evaluation after them


class Mover:
    """Turns move all coordinates at once. Walks reach the pulses, the jumps and the long tails."""

    def __init__(
        self, problem: Problem, plan: Plan, surface: Surface, rng: np.random.Generator
    ) -> None:
        self._layout, self._surface, self._rng = problem.layout, surface, rng
        self._guide = problem.guide(plan)
        tilt = plan.tilts.sum(axis=0) * problem.coordinates.steepness(plan.guess.centre)
        n_slots = len(problem.survey(plan).mesh.pattern)
        n_nudges = min(math.ceil(n_slots / _SLOTS_A_NUDGE), _MOST_NUDGES)
        self._turns = Hamiltonian(surface, self._guide, rng, n_nudges)
        self._walks = SkylineMoves(
            surface, self._layout, plan.sketch, tilt, plan.focus, n_slots, rng
        )

    @property
    def tunings(self) -> np.ndarray:
        """A row for the turns, and one for the walks."""
        return np.array([self._turns.tuning, self._walks.tuning])

    @tunings.setter
    def tunings(self, rows: np.ndarray) -> None:
        self._turns.tuning[:], self._walks.tuning[:] = rows

    def sweep(self, point: Point, hyper: Hyper, is_hurried: bool = False) -> tuple[Point, Hyper]:
        """Reversible, as it is made backwards as often as forwards. What walks move is slowest."""
        if is_hurried:
            return self._redraw(*self._toggle(point, hyper))
        moves = self._walks.sweep, self._toggle, self._redraw, self._turns.sweep, self._walks.sweep
        for move in moves[:: self._rng.choice([1, -1])]:
            point, hyper = move(point, hyper)
        return point, hyper

    def _toggle(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        return toggle(self._surface, self._layout, point, self._rng), hyper

    def _redraw(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        coordinates, centre = self._layout.coordinates, self._guide.quadratic.centre
        name = list(FELT)[self._rng.integers(len(FELT))]
        if name not in coordinates.scalar_places:
            return point, hyper
        normal, n_failures = self._guide.normal(hyper), self._surface.n_failures
        point = redraw(name, self._surface, coordinates, normal, centre, point, self._rng)
        # A blind draw may land anywhere, so its failure is no sign of a hole in the posterior.
        self._surface.n_failures = n_failures
        return point, hyper

    def remember_proposals(self) -> list[np.ndarray]:
        """A list that will fill with the walks' near misses, which show where the sketch errs."""
        self._walks.near_misses = []
        return self._walks.near_misses

    def redrawn(self, point: Point, hyper: Hyper) -> Hyper:
        """Given the point. This needs no likelihood."""
        coordinates = self._layout.coordinates
        deviations = coordinates.deviations(point.x)
        return coordinates.prior.draw_hyperparameters(deviations, hyper, self._rng)
