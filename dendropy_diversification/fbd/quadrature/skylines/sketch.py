"""A quadratic in *features* of the skylines, and in the other coordinates.

The record fixes sums of rates, such as the clade's growth, far better than their terms. Those sums
are curved in the logarithms, so λ and each piece's whole toll enter as a power instead.
"""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.quadrature.skylines.layout import FOSSIL, LEVEL, Layout
from dendropy_diversification.fbd.quadrature.surface import Surface, evaluation
from dendropy_diversification.inference.samplers.quadratics import Quadratic, fit_quadratic

_POWERS = 0.6, 0.35, 0.8, 0.95  # the first serves until there are draws to choose by
_FEW_EVENTS = 4.0
_GUARD = 0.3  # the share of a Poisson count's curvature that any rising slope is given


class Sketch(NamedTuple):
    powers: np.ndarray  # by piece, of λ and of the toll
    origin: np.ndarray  # the `logs` at which each power is 1
    quadratic: Quadratic


def logs(layout: Layout, x: np.ndarray) -> np.ndarray:
    """By piece, with the curves' effects: log λ, toll and ψ, and the pulse's share of the toll."""
    return state_logs(layout, layout.state(x), x)


def state_logs(layout: Layout, state: np.ndarray, x: np.ndarray) -> np.ndarray:
    """As `logs`, where the point's state is at hand."""
    out, f = state.copy(), x[layout.coordinates.size :]
    out[:, :FOSSIL] += layout.coordinates.offsets(x)
    out[layout.pulsed, 1] -= np.log1p(-f)
    out[layout.pulsed, LEVEL] = f
    return out


def features(own: np.ndarray, origin: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """From `logs`, of one point or many. `_walk` has the same."""
    out, raised = own.copy(), np.exp(powers * (own - origin)[..., :FOSSIL])
    out[..., :FOSSIL], out[..., LEVEL] = raised / powers, own[..., LEVEL] * raised[..., 1]
    return out.reshape(*own.shape[:-2], -1)


def measure(layout: Layout, surface: Surface, x: np.ndarray) -> np.ndarray:
    """A row for `fit_sketch`: the value, the gradient, and the slopes in `logs`; or else NaN.

    The surface must be bare and have no tilt.
    """
    point = surface.with_gradient(surface(x))
    if point.gradient is None:
        return np.full(1 + len(x) + 4 * len(layout.prior.lengths), np.nan)
    slopes, of_values = layout.by_piece(point.gradient), evaluation(point).gradient
    assert of_values is not None
    slopes[:, :FOSSIL] = np.transpose(of_values[:FOSSIL])
    of_shifts = of_values.pulses - of_values.extinction[layout.pulsed]
    slopes[layout.pulsed, LEVEL] = of_shifts / (1 - x[layout.coordinates.size :])
    return np.r_[point.value, point.gradient, slopes.ravel()]


def fit_sketch(layout: Layout, points: np.ndarray, rows: np.ndarray, n_steps: int) -> Sketch:
    """From a centre, `n_steps` steps away from it, and then some draws, with their `measure`."""
    own, n = np.array([logs(layout, x) for x in points]), points.shape[1]
    slopes = rows[:, 1 + n :].reshape(own.shape)
    drawn = np.r_[0, 1 + n_steps + np.flatnonzero(np.isfinite(rows[1 + n_steps :, 0]))]
    coordinates, of_rest = layout.coordinates, rows[:, 1 : 1 + n].copy()
    of_rest[:, coordinates.effect_places] -= [
        coordinates.through_offsets(one[:, :FOSSIL]) for one in slopes
    ]
    # Tied pieces have more features than steps to measure them by. The longer ones count.
    lengths, nodes = layout.prior.lengths, layout.prior.nodes
    weights = np.ones(own.shape[1:])
    weights[:, 1] = lengths / np.repeat(np.add.reduceat(lengths, nodes[:-1]), np.diff(nodes))
    weights = np.r_[weights.ravel(), np.ones(layout.rest.stop - layout.rest.start)]

    def fitted(powers: np.ndarray) -> tuple[float, Sketch]:
        steepness, ups = np.ones_like(own), slopes.copy()
        steepness[..., :FOSSIL] = np.exp(powers * (own - own[0])[..., :FOSSIL])
        steepness[..., LEVEL] = steepness[..., 1]
        ups[..., 1] -= powers[:, 1] * own[..., LEVEL] * slopes[..., LEVEL]
        z = np.c_[features(own, own[0], powers), points[:, layout.rest]]
        gradients = np.c_[(ups / steepness).reshape(len(z), -1), of_rest[:, layout.rest]]
        found = fit_quadratic(z, gradients, n_steps, weights)
        misses = rows[drawn, 0] - [found.at(one)[0] for one in z[drawn]]
        # About the draws' middle: the centre lies off their ridge, where slopes are steep.
        middle = z[drawn].mean(axis=0)
        found = Quadratic(middle, found.at(middle)[1], found.information)
        found.information[rates, rates] += _GUARD * powers * np.maximum(found.slope[rates], 0)
        return np.abs(misses - np.median(misses)).mean(), Sketch(powers, own[0], found)

    rates = np.arange(own[0].size).reshape(-1, 4)[:, :FOSSIL]
    information = fitted(np.full(rates.shape, _POWERS[0]))[1].quadratic.information
    by_node = [
        information[one[:, None], one].sum(axis=(0, 1)) for one in np.split(rates, nodes[1:-1])
    ]
    n_events = np.repeat(by_node, np.diff(nodes), axis=0)
    # A node that holds few events only adds to its neighbours' sums.
    found = (fitted(1 - (1 - power) * n_events / (n_events + _FEW_EVENTS)) for power in _POWERS)
    return min(found, key=lambda pair: pair[0])[1]
