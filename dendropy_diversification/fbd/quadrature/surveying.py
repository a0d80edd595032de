"""Weighing every life that the fossils allow, to choose the terms of a mesh."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.errors import NO_VALUE, UnsuitableError
from dendropy_diversification.fbd.quadrature.likelihood import Likelihood
from dendropy_diversification.fbd.quadrature.lives._preservation import N_IN_BLOCK
from dendropy_diversification.fbd.quadrature.lives.bins import Bins
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.patterns import Patterns
from dendropy_diversification.fbd.quadrature.lives.support import (
    Support,
    Weights,
    check_size,
    widest_support,
)
from dendropy_diversification.fbd.quadrature.rates import Predictors, Rates
from dendropy_diversification.fbd.quadrature.values import Values

_FAINTER = 15  # the mesh that measures the error keeps terms so many times lighter
_CHEAP_SLOTS, _FAINTEST = 12_000, 1e-6  # so few terms cost little, and are not thinned further
_MANY_SLOTS = 500_000  # on whole spans, from which those first rule out most terms
_WORK, _FEWEST_POINTS = 300_000_000, 5  # terms over all points, and points
# The quantile of the rates that says how long lives may be, and the most that a pulse counts for.
_LOW, _MOST_HAZARD = 0.15, 2.0


class Survey(NamedTuple):
    """The chains' mesh, one with fainter terms too, and what the surveyed points have in common."""

    mesh: Mesh
    whole: Mesh
    shifts: np.ndarray
    pulls: np.ndarray  # by station


class Surveyor(NamedTuple):
    """For the classes of these `scores`, at these `points`. `pause` may raise, to stop."""

    model: RangeModel
    bins: Bins
    patterns: Patterns
    predictors: Predictors
    scores: np.ndarray
    points: list[Values]
    pause: Callable[[], None]

    def survey(self, cells: Cells, lightest: float) -> Survey:
        weights, shifts, pulls = self._weighed(cells, self._candidates(cells))
        while lightest > _FAINTEST and weights.n_kept(lightest / 4) < _CHEAP_SLOTS:
            lightest /= 4
        kept, whole = (self._mesh(cells, weights.thinned(lightest / k)) for k in (1, _FAINTER))
        return Survey(kept, whole, shifts, pulls)

    def _mesh(self, cells: Cells, support: Support) -> Mesh:
        return Mesh(self.bins, self.patterns, cells, self.scores, support)

    def _candidates(self, cells: Cells) -> Support:
        spans, parent = cells.merged()
        if len((support := self._widest(spans)).reading) < _MANY_SLOTS:
            return self._widest(cells)
        try:
            support = self._weighed(spans, support)[0].trimmed()
        except UnsuitableError:  # a whole span may hold too many births
            return self._widest(cells)
        n_slots = support.n_refined(np.bincount(parent))
        check_size(n_slots * len(self.scores) // N_IN_BLOCK, cells, self.patterns)
        return support.refined(parent)

    def _widest(self, cells: Cells) -> Support:
        rates, hypotheses = Rates(self.model, cells, self.predictors), self.model.hypotheses
        low = np.quantile(list(map(rates.by_station, self.points)), _LOW, axis=0) * cells.widths
        hazards = np.quantile(list(map(rates.pulses, self.points)), _LOW, axis=0)
        low[1, cells.pulses] = np.minimum(hazards, _MOST_HAZARD)
        if hypotheses.age_dependence or hypotheses.trait_names:
            low /= 2
        return widest_support(cells, self.patterns, low, len(self.scores) // N_IN_BLOCK)

    def _weighed(self, cells: Cells, support: Support) -> tuple[Weights, np.ndarray, np.ndarray]:
        """With the shifts, and the mean pulls."""
        shifts, pulls, *expected = self._expected(self._mesh(cells, support))
        return Weights(support, cells, self.patterns, *expected), shifts, pulls

    def _expected(self, mesh: Mesh) -> tuple[np.ndarray, ...]:
        """The shifts; and over the points, the mean pulls and `Likelihood.expected`."""
        shifts = np.zeros(len(self.patterns.counts), np.float32)
        likelihood, n = Likelihood(self.model, mesh, self.predictors, shifts), 0
        totals: list[np.ndarray] = []
        shifts[:] = likelihood.lives.preservation.usual_shifts(self.points[0])
        n_affordable = _WORK // (len(mesh.pattern) * len(mesh.scores))

        def weighed(one: Values) -> list[np.ndarray]:
            found = likelihood.evaluate(one)
            return [] if found is None else [found.saddle.pull, *likelihood.expected(found)]

        # These arrays are the largest of a fit, so they are added in place and let go at once.
        for one in self.points[: max(n_affordable, _FEWEST_POINTS)]:
            self.pause()
            if parts := weighed(one):
                totals, n = list(map(operator.iadd, totals, parts)) or parts, n + 1
            del parts
        if not n:
            raise UnsuitableError(NO_VALUE)
        return shifts, *(operator.itruediv(total, n) for total in totals)
