"""A long walk of the skylines under the sketch, accepted or refused as a whole.

The other coordinates are integrated out of the sketch, and follow by the change in their mean.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from dendropy_diversification.fbd.quadrature.skylines._walk import Walk
from dendropy_diversification.fbd.quadrature.skylines.layout import Layout
from dendropy_diversification.fbd.quadrature.skylines.sketch import Sketch, features, state_logs
from dendropy_diversification.inference.samplers.hamiltonian import adapted
from dendropy_diversification.inference.samplers.quadratics import Likelihood, Point
from dendropy_diversification.inference.samplers.scales import Hyper

FIRST_TUNING = 0.5, 0.0
_ACCEPTANCE = 0.28
_NEAR_MISS = 12.0
# The trust in the sketch, and the share of a full walk's moves. Far out the sketch can be much too
# steep, and only loose, short walks get there and back.
_KINDS = (1.0, 1.0), (1.0, 1.0), (0.8, 1.0), (0.8, 1.0), (0.55, 0.3), (0.12, 0.03)
# A full walk's moves a node: as many as take about half the time of an evaluation, within limits.
_SLOTS_A_MOVE, _MOVES = 300, (60, 400)
_NARROWEST = 3  # nodes
# Walks in a sweep: with the widest window, and the most. Narrow ones need more than to cover time.
_N_WALKS = 1.5, 8


class _Rest(NamedTuple):
    """The layout's followers, given their prior."""

    stiffness: np.ndarray
    root: np.ndarray  # of their precision
    coupling: np.ndarray  # with the skylines' features, over that root


class SkylineMoves:
    """`tuning` holds a window's share of the nodes, which adapts less and less, and its count.

    `tilt` is what the likelihood adds to the sketched one, as a slope in the point. `focus` is
    how often each node is walked, in times the usual. `n_slots` are those of the mesh.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        layout: Layout,
        sketch: Sketch,
        tilt: np.ndarray,
        focus: np.ndarray,
        n_slots: int,
        rng: np.random.Generator,
    ) -> None:
        self._likelihood, self._layout, self._sketch, self._rng = likelihood, layout, sketch, rng
        self._walk = Walk(layout.prior, sketch.origin, sketch.powers)
        self._tilt = np.r_[layout.by_piece(tilt).ravel(), tilt[layout.rest]]
        self._n_nodes = len(layout.prior.nodes) - 1
        self._others = sketch.origin.size + layout.followers - layout.rest.start
        rows = sketch.quadratic.information[self._others]
        self._information = rows[:, self._others], rows[:, : sketch.origin.size]
        self._n_moves = np.clip(n_slots / _SLOTS_A_MOVE, *_MOVES)
        self._focus = focus
        self.tuning = np.array(FIRST_TUNING)
        self.near_misses: list[np.ndarray] | None = None

    def sweep(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        """It is reversible."""
        if not self._layout.is_varied:
            return point, hyper
        rest, prior, chances = self._rest(hyper), self._layout.coordinates.prior, []
        level = self._log_density(point, hyper.scales)
        for window in self._windows():
            x, scales, hoped = self._propose(point.x, hyper.scales, window, rest)
            found = self._log_density(moved := self._likelihood(x), scales)
            gain = found - level - hoped if math.isfinite(found - hoped) else -math.inf
            chances.append(math.exp(min(gain, 0)))
            if gain > -self._rng.exponential():
                deviations = self._layout.coordinates.deviations(x)
                hyper = prior.draw_jumps(deviations, hyper._replace(scales=scales), self._rng)
                point, level = moved, found
            elif self.near_misses is not None and gain > -_NEAR_MISS:
                self.near_misses.append(x)
        self.tuning[:] = adapted(self.tuning, sum(chances) / len(chances) - _ACCEPTANCE, 0.02, 1)
        return point, hyper

    def _log_density(self, point: Point, scales: np.ndarray) -> float:
        coordinates = self._layout.coordinates
        deviations = coordinates.deviations(point.x)
        return point.value + coordinates.prior.log_density_of_scales(deviations, scales)

    def _rest(self, hyper: Hyper) -> _Rest:
        stiffness = self._layout.coordinates.prior.stiffness(hyper)[self._layout.followers]
        root = np.linalg.cholesky(self._information[0] + np.diag(stiffness))
        return _Rest(stiffness, root, _solved(root, self._information[1], 0))

    def _windows(self) -> Iterator[tuple[int, int]]:
        n = self._n_nodes
        width = min(max(math.ceil(self.tuning[0] * n), _NARROWEST), n)
        n_walks = min(_N_WALKS[0] * (n / width) ** 1.5, _N_WALKS[1]) * self._focus.mean()
        totals = np.cumsum(self._focus)
        for _ in range(round(n_walks)):
            # Narrow windows free the states in which wide ones fail.
            own = width if width == n or self._rng.random() < 0.6 else max(width // 2, 2)
            centre = int(np.searchsorted(totals, self._rng.random() * totals[-1]))
            first = min(max(centre - int(self._rng.integers(own - 1, own + 1)) // 2, 0), n - own)
            yield first, first + own

    def _propose(
        self, x: np.ndarray, scales: np.ndarray, window: tuple[int, int], rest: _Rest
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The new point and scales, and the gain in log density that the walk saw."""
        layout, (powers, origin, quadratic) = self._layout, self._sketch
        own = slice(*4 * layout.prior.nodes[list(window)])
        old, has_scale = layout.state(x), layout.groups >= 0
        before = features(state_logs(layout, old, x), origin, powers)
        slope = quadratic.at(np.concatenate([before, x[layout.rest]]))[1] + self._tilt
        pull = _solved(rest.root, slope[self._others] - rest.stiffness * x[layout.followers], 0)
        coupling = rest.coupling[:, own]
        trust, share = _KINDS[self._rng.integers(len(_KINDS))]
        state, places, hoped = self._walk.run(
            old,
            layout.coordinates.offsets(x),
            np.append(scales, -1)[layout.groups],
            window,
            trust * (slope[own] - pull @ coupling),
            trust * (quadratic.information[own, own] - coupling.T @ coupling),
            math.ceil(share * self._n_moves * (window[1] - window[0])),
            self._rng,
        )
        x, scales = layout.moved(x, old, state), scales.copy()
        change = (features(state_logs(layout, state, x), origin, powers) - before)[own]
        x[layout.followers] -= _solved(rest.root, coupling @ change, 1)
        scales[layout.groups[has_scale]] = places[has_scale]
        return x, scales, hoped


def _solved(root: np.ndarray, values: np.ndarray, trans: int) -> np.ndarray:
    return scipy.linalg.blas.dtrsm(1, root.T, values, trans_a=1 - trans).reshape(values.shape)
