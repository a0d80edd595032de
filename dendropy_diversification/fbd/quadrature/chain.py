"""A Markov chain on the parameters that is exact, though it steers by the stand-in.

A sweep makes reversible moves under the stand-in, and accepts where they end by the filter's
correction there, over the correction that was drawn for where they began. The estimate being
unbiased, the parameters and the filter's chosen history are then joint draws from the posterior.
"""

import numpy as np

from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.histories import Sharpening
from dendropy_diversification.fbd.quadrature.likelihood import Likelihood
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, particle_filter
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts, evaluation
from dendropy_diversification.fbd.quadrature.sweeps import Mover
from dendropy_diversification.inference.runtime.checkpoints import State, nest, unnest
from dendropy_diversification.inference.runtime.streams import (
    generator_state,
    restore_generator,
    stream,
)
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.inference.samplers.quadratics import Point
from dendropy_diversification.inference.samplers.scales import Hyper

_MOST_FIRST_TRIES = 100


class QuadratureChain:
    """See the module's docstring. It starts where the plan's pilot of the same `index` ended."""

    def __init__(
        self, problem: Problem, plan: Plan, sharpening: Sharpening, seed: int, index: int
    ) -> None:
        self._problem, self._sharpening = problem, sharpening
        self._rng = stream(seed, index, int(plan.n_attempts))
        self._steer_by(plan, problem.surface(plan).likelihood, plan.tunings[index])
        self._particles = particle_filter(self._surface.likelihood, plan.stretches)
        self._point, self._hyper = problem.start(self._surface, plan, index), plan.hyper(index)
        self._exact = -np.inf
        self._history: Draws = {}
        self._counts = np.zeros(3)
        #: Whether time has run out, so that a sweep should cost as little as it can.
        self.is_hurried = False

    def _steer_by(self, plan: Plan, likelihood: Likelihood, tunings: np.ndarray) -> None:
        self._surface = Surface(likelihood, self._problem.coordinates, Tilts(*plan.tilts))
        self._mover = Mover(self._problem, plan, self._surface, self._rng)
        self._mover.tunings = tunings

    def adopt(self, plan: Plan) -> None:
        """Go on under the tilts and guides of a plan that has the same mesh."""
        x, value, gradient, _ = self._surface.with_gradient(self._point)
        changes, coordinates = plan.tilts - self._surface.tilts, self._problem.coordinates
        self._steer_by(plan, self._surface.likelihood, self._mover.tunings * [1, 0.25])
        rises, slopes = changes @ coordinates.straightened(x), changes * coordinates.steepness(x)
        gradient = None if gradient is None else gradient + slopes.sum(axis=0)
        self._point, self._exact = Point(x, value + rises.sum(), gradient), self._exact + rises[0]

    def sweep(self, n_sweeps: int) -> None:
        for _ in range(n_sweeps):
            self._step()
            while not self._history:
                if self._counts[0] >= _MOST_FIRST_TRIES:
                    raise UnsuitableError("the filter finds no history that gives the record")
                self._step()

    def _step(self) -> None:
        surface, rng, failures = self._surface, self._rng, self._surface.n_failures
        point, hyper = self._mover.sweep(self._point, self._hyper, self.is_hurried)
        is_accepted = True
        if point.x is not self._point.x or not self._history:
            exact = surface.exact(point, self._particles, rng)
            gain = (
                (exact - point.value) - (self._exact - self._point.value)
                if exact > -np.inf
                else exact
            )
            if is_accepted := gain > -rng.exponential():
                self._point, self._hyper, self._exact = point, hyper, exact
                cells, stations = surface.likelihood.mesh.cells, self._particles.chosen()
                self._history = self._problem.histories.draw(
                    evaluation(point), cells, self._sharpening, stations, rng
                )
        self._hyper = self._mover.redrawn(self._point, self._hyper)
        self._counts += 1, is_accepted, surface.n_failures > failures

    @property
    def shares(self) -> np.ndarray:
        """Of the sweeps, those that the filter accepted, and those that met a failed evaluation."""
        return self._counts[1:] / max(self._counts[0], 1)

    def observe(self) -> Draws:
        x, rates = self._point.x, self._surface.likelihood.rates
        (tilt, steering), straight = self._surface.tilts, self._problem.coordinates.straightened(x)
        inner = self._hyper._asdict() | {
            "x": x,
            "tilt": tilt,
            "untilted": np.array(self._exact - tilt @ straight),
            "correction": np.array(self._exact - self._point.value + steering @ straight),
        }
        draws = self._problem.reporter.draws(x, rates)
        return draws | self._history | nest("inner", inner)

    def get_state(self) -> State:
        saddle = self._surface.likelihood.saddle
        if not self._history:
            return {}
        gradient = self._surface.with_gradient(self._point).gradient
        return (
            nest("history", self._history)
            | self._hyper._asdict()
            | {
                "rng": generator_state(self._rng),
                "x": self._point.x,
                "gradient": np.empty(0) if gradient is None else gradient,
                "values": np.array([self._point.value, self._exact]),
                "tuning": self._mover.tunings,
                "counts": self._counts.copy(),
                "start": saddle.start,
                "inverse": saddle.inverse,
            }
        )

    def set_state(self, state: State) -> None:
        if not state:
            return
        saddle = self._surface.likelihood.saddle
        restore_generator(self._rng, state["rng"])
        gradient = state["gradient"] if len(state["gradient"]) else None
        self._point = Point(state["x"], state["values"][0], gradient)
        self._exact, self._hyper = state["values"][1], Hyper(state["scales"], state["jumps"])
        self._mover.tunings, self._counts[:] = state["tuning"], state["counts"]
        saddle.start, saddle.inverse = state["start"], state["inverse"]
        self._history = unnest("history", state)
