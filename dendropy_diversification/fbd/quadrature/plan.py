"""All that is settled before the chains start, and the objects that are built from it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dendropy_diversification.fbd.hypotheses import Rival
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.clade._filter import Filter
from dendropy_diversification.fbd.quadrature.coordinates import Coordinates
from dendropy_diversification.fbd.quadrature.errors import NO_VALUE, UnsuitableError
from dendropy_diversification.fbd.quadrature.histories import Histories
from dendropy_diversification.fbd.quadrature.likelihood import Likelihood
from dendropy_diversification.fbd.quadrature.lives.bins import find_bins
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.classes import standardised
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.patterns import find_patterns
from dendropy_diversification.fbd.quadrature.rates import find_predictors
from dendropy_diversification.fbd.quadrature.reporting import Reporter
from dendropy_diversification.fbd.quadrature.skylines.layout import Layout
from dendropy_diversification.fbd.quadrature.skylines.sketch import Sketch
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.fbd.quadrature.surveying import Survey, Surveyor
from dendropy_diversification.inference.runtime.checkpoints import State
from dendropy_diversification.inference.samplers.hamiltonian import Guide
from dendropy_diversification.inference.samplers.quadratics import Point, Quadratic
from dendropy_diversification.inference.samplers.scales import Hyper

_SURVEYED_PULSE, _SURVEYED_HAZARD = 0.3, 0.3
_BRIEF = 0.25  # of the pieces' median length


@dataclass(frozen=True)
class Plan:
    """Arrays only, so that a checkpoint can hold it. Any stage's plan can start the chains."""

    n_stages: np.ndarray  # that are done
    n_attempts: np.ndarray  # runs of the chains that were set aside for the mesh's error
    revised_at: np.ndarray  # the chains' sweeps when it was last fitted to their draws
    cell_fineness: np.ndarray  # by piece: 1, or more if the error asked for it
    class_fineness: np.ndarray
    lightest: np.ndarray  # as for `support.Weights.thinned`
    edges: np.ndarray
    orders: np.ndarray
    before: np.ndarray
    after: np.ndarray
    scores: np.ndarray
    surveyed: np.ndarray  # the points at which the terms are weighed
    stretches: np.ndarray  # rows of the filter's ends and numbers of particles
    quadratic: np.ndarray  # rows of the centre, the slope, then the information
    sketched: np.ndarray  # the sketch's quadratic, in the same form
    origin: np.ndarray
    powers: np.ndarray
    focus: np.ndarray  # as for `moves.SkylineMoves`
    draws: np.ndarray  # points, roughly from the posterior
    near_misses: np.ndarray  # points that the pilots nearly went to
    starts: np.ndarray  # by chain, as are the next three
    scales: np.ndarray
    jumps: np.ndarray
    tunings: np.ndarray
    tilts: np.ndarray  # rows as in `Tilts`
    filter_error: np.ndarray  # as `accuracy.FilterError`, end to end

    def get_state(self) -> State:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)

    @property
    def guess(self) -> Quadratic:
        return Quadratic(self.quadratic[0], self.quadratic[1], self.quadratic[2:])

    @property
    def sketch(self) -> Sketch:
        quadratic = Quadratic(self.sketched[0], self.sketched[1], self.sketched[2:])
        return Sketch(self.powers, self.origin, quadratic)

    def hyper(self, chain: int) -> Hyper:
        return Hyper(self.scales[chain], self.jumps[chain])

    @property
    def usual_hyper(self) -> Hyper:
        return Hyper(np.median(self.scales, axis=0).astype(int), self.jumps.mean(axis=0) > 0.6)


class Problem:
    """A model as the quadrature sees it. Threads share it. `own` is as for `find_predictors`."""

    def __init__(self, model: RangeModel, own: Rival | None = None) -> None:
        self.model, self.bins = model, find_bins(model)
        patterns = self.patterns = find_patterns(model, self.bins)
        self.predictors = find_predictors(model, own)
        self.coordinates = Coordinates(model, self.bins, self.predictors)
        self.layout = Layout(model, self.coordinates)
        self.traits, sds = standardised(patterns.traits, patterns.counts)
        self.reporter = Reporter(
            model, self.bins, self.coordinates, np.r_[self.predictors.sds, sds]
        )
        self.histories = Histories(model, self.bins, patterns)
        self._surveyed: tuple[tuple[bytes, ...], Survey] | None = None
        self._lock = threading.Lock()

    def survey(self, plan: Plan, pause: Callable[[], None] = lambda: None) -> Survey:
        """The plan's meshes. The last are kept."""
        key = tuple(
            one.tobytes() for one in (plan.edges, plan.scores, plan.surveyed, plan.lightest)
        )
        with self._lock:
            if self._surveyed is None or self._surveyed[0] != key:
                self._surveyed = key, self._survey(plan, pause)
            return self._surveyed[1]

    def _survey(self, plan: Plan, pause: Callable[[], None]) -> Survey:
        cells = Cells(plan.edges, plan.orders, plan.before, plan.after)
        # Any pulse may come on or go off, so the terms of both states must be there.
        n, points = self.coordinates.size, plan.surveyed.copy()
        points[::2, n:], points[3::8, n:] = np.maximum(points[::2, n:], _SURVEYED_PULSE), 0
        values, pulsed = list(map(self.coordinates.values, points)), self.layout.pulsed
        # In a brief piece one may dwarf the usual toll.
        lengths = self.layout.prior.lengths
        is_brief = (lengths < _BRIEF * np.median(lengths))[pulsed]
        for one in values[1::4]:
            tolls = (np.exp(one.extinction) * lengths)[pulsed]
            np.maximum(one.pulses, is_brief * np.log1p(_SURVEYED_HAZARD / tolls), out=one.pulses)
        own = self.model, self.bins, self.patterns, self.predictors
        return Surveyor(*own, plan.scores, values, pause).survey(cells, float(plan.lightest))

    def likelihood(self, mesh: Mesh, shifts: np.ndarray, plain: bool = False) -> Likelihood:
        return Likelihood(self.model, mesh, self.predictors, shifts, plain)

    def surface(
        self, plan: Plan, bare: bool = False, pause: Callable[[], None] = lambda: None
    ) -> Surface:
        survey = self.survey(plan, pause)
        likelihood = self.likelihood(survey.mesh, survey.shifts)
        return Surface(likelihood, self.coordinates, Tilts(*plan.tilts), bare, pause)

    def guide(self, plan: Plan) -> Guide:
        return Guide(self.coordinates.prior, self.coordinates.shares, plan.guess)

    def start(self, surface: Surface, plan: Plan, chain: int) -> Point:
        """The chain's own, or else any point that has a value."""
        for x in (plan.starts[chain], *plan.surveyed):
            if (point := surface.with_gradient(surface(x))).gradient is not None:
                return point
        raise UnsuitableError(NO_VALUE)


def particle_filter(likelihood: Likelihood, stretches: np.ndarray) -> Filter:
    ends, sizes = (np.array(row, np.intp) for row in stretches)
    return Filter(likelihood.mesh, ends, sizes, likelihood.is_inhabited)


def spaced(draws: np.ndarray, n: int) -> np.ndarray:
    """At most n of the draws, in an order whose every beginning is spread evenly through them."""
    return draws[np.argsort(np.arange(len(draws)) * (5**0.5 - 1) / 2 % 1)[:n]]
