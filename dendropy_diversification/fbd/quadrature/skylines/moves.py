"""A long walk of the skylines under the sketch, accepted or refused as a whole.

The other coordinates are integrated out of the sketch, and follow by the change in their mean.
"""

import math

import numpy as np
import scipy.linalg

from dendropy_diversification.fbd.quadrature.skylines._walk import Walk
from dendropy_diversification.fbd.quadrature.skylines.layout import Layout
from dendropy_diversification.fbd.quadrature.skylines.sketch import Sketch, features, logs
from dendropy_diversification.inference.samplers.hamiltonian import adapted
from dendropy_diversification.inference.samplers.quadratics import Likelihood, Point
from dendropy_diversification.inference.samplers.scales import Hyper

FIRST_TUNING = 0.5, 0.0
_ACCEPTANCE = 0.3
_NEAR_MISS = 12.0
# The trust in the sketch, and the moves a node. Far out the sketch can be much too steep, and only
# loose, short walks get there and back.
_KINDS = (1.0, 150), (1.0, 150), (0.7, 100), (0.7, 100), (0.4, 12), (0.12, 3)
_NARROWEST = 3  # nodes
_COVERS, _MOST_WALKS = 3, 12  # the times that a sweep's windows cover the whole time


class SkylineMoves:
    """`tuning` holds a window's share of the nodes, which adapts less and less, and its count.

    `tilt` is what the likelihood adds to the sketched one, as a slope in the point.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        layout: Layout,
        sketch: Sketch,
        tilt: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._likelihood, self._layout, self._sketch, self._rng = likelihood, layout, sketch, rng
        self._walk = Walk(layout.prior, sketch.origin, sketch.powers)
        self._tilt = np.r_[layout.by_piece(tilt).ravel(), tilt[layout.rest]]
        self._n_nodes, self._rest = len(layout.prior.nodes) - 1, slice(sketch.origin.size, None)
        self.tuning = np.array(FIRST_TUNING)
        self.refused: list[np.ndarray] | None = None

    def sweep(self, point: Point, hyper: Hyper) -> tuple[Point, Hyper]:
        """It is reversible."""
        if not self._layout.is_varied:
            return point, hyper
        stiffness = self._layout.coordinates.prior.stiffness(hyper)[self._layout.rest]
        information, rest = self._sketch.quadratic.information, self._rest
        root = np.linalg.cholesky(information[rest, rest] + np.diag(stiffness))
        coupling = scipy.linalg.solve_triangular(
            root, information[rest, : rest.start], lower=True, check_finite=False
        )
        width = min(max(math.ceil(self.tuning[0] * self._n_nodes), _NARROWEST), self._n_nodes)
        n_walks, chances = min(round(_COVERS * self._n_nodes / width), _MOST_WALKS), 0.0
        for _ in range(n_walks):
            # A window may overhang, or the ends of time would seldom be in one.
            drawn = self._rng.integers(-(width // 2), self._n_nodes - width + width // 2 + 1)
            first = min(max(int(drawn), 0), self._n_nodes - width)
            window = first, first + width
            moved, new, gain = self._propose(point, hyper, window, root, coupling, stiffness)
            chances += math.exp(min(gain, 0)) / n_walks
            if gain > -self._rng.exponential():
                point, hyper = moved, new
            elif self.refused is not None and gain > -_NEAR_MISS:
                self.refused.append(moved.x)
        self.tuning[:] = adapted(self.tuning, chances - _ACCEPTANCE, 0.02, 1)
        return point, hyper

    def _propose(
        self,
        point: Point,
        hyper: Hyper,
        window: tuple[int, int],
        root: np.ndarray,
        coupling: np.ndarray,
        stiffness: np.ndarray,
    ) -> tuple[Point, Hyper, float]:
        layout, (powers, origin, quadratic) = self._layout, self._sketch
        own, x = slice(*4 * layout.prior.nodes[list(window)]), point.x
        before = features(logs(layout, x), origin, powers)
        slope = quadratic.at(np.r_[before, x[layout.rest]])[1] + self._tilt
        pull = _solved(root, slope[self._rest] - stiffness * x[layout.rest], 0)
        coupling = coupling[:, own]
        old, has_scale = layout.state(x), layout.groups >= 0
        trust, n_moves = _KINDS[self._rng.integers(len(_KINDS))]
        state, places, hoped = self._walk.run(
            old,
            np.append(hyper.scales, -1)[layout.groups],
            window,
            trust * (slope[own] - pull @ coupling),
            trust * (quadratic.information[own, own] - coupling.T @ coupling),
            n_moves * (window[1] - window[0]),
            self._rng,
        )
        x, scales = layout.moved(x, old, state), hyper.scales.copy()
        change = (features(logs(layout, x), origin, powers) - before)[own]
        x[layout.rest] -= _solved(root, coupling @ change, 1)
        scales[layout.groups[has_scale]] = places[has_scale]
        moved, prior = self._likelihood(x), layout.coordinates.prior
        deviations = [layout.coordinates.deviations(one.x) for one in (point, moved)]
        gain = moved.value + prior.log_density_of_scales(deviations[1], scales) - hoped
        gain -= point.value + prior.log_density_of_scales(deviations[0], hyper.scales)
        new = prior.draw_jumps(deviations[1], hyper._replace(scales=scales), self._rng)
        return moved, new, gain if math.isfinite(gain) else -math.inf


def _solved(root: np.ndarray, values: np.ndarray, trans: int) -> np.ndarray:
    return scipy.linalg.solve_triangular(root, values, trans, lower=True, check_finite=False)
