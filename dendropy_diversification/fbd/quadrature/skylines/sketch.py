"""A quadratic in *features* of the skylines, and in the other coordinates.

The record fixes sums of rates, such as the clade's growth, far better than their terms. Those sums
are curved in the logarithms, so λ and each piece's whole toll enter as a power instead.
"""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.quadrature.skylines.layout import FOSSIL, LEVEL, Layout
from dendropy_diversification.fbd.quadrature.surface import Surface, evaluation
from dendropy_diversification.inference.samplers.quadratics import Quadratic, information_along

_POWERS = 0.35, 0.5, 0.65, 0.8, 1.0
_GUARD = 0.3  # the share of a Poisson count's curvature that any rising slope is given


class Sketch(NamedTuple):
    power: float
    origin: np.ndarray  # the `logs` at which each power is 1
    quadratic: Quadratic


def logs(layout: Layout, x: np.ndarray) -> np.ndarray:
    """By piece: the logs of λ, of the toll and of ψ, and the pulse's share of the toll."""
    out, f = layout.state(x), x[layout.coordinates.size :]
    out[layout.pulsed, 1] -= np.log1p(-f)
    out[layout.pulsed, LEVEL] = f
    return out


def features(own: np.ndarray, origin: np.ndarray, power: float) -> np.ndarray:
    """From `logs`, of one point or many. `_walk` has the same."""
    out, powers = own.copy(), np.exp(power * (own - origin)[..., :FOSSIL])
    out[..., :FOSSIL], out[..., LEVEL] = powers / power, own[..., LEVEL] * powers[..., 1]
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
    slopes, is_known = rows[:, 1 + n :].reshape(own.shape), np.isfinite(rows[:, 0])
    drawn = np.r_[0, 1 + n_steps + np.flatnonzero(is_known[1 + n_steps :])]
    # Tied pieces have more features than steps to measure them by. The longer ones count.
    lengths, nodes = layout.prior.lengths, layout.prior.nodes
    weights = np.ones(own.shape[1:])
    weights[:, 1] = lengths / np.repeat(np.add.reduceat(lengths, nodes[:-1]), np.diff(nodes))
    weights = np.r_[weights.ravel(), np.ones(layout.rest.stop - layout.rest.start)]

    def fitted(power: float) -> tuple[float, Sketch]:
        powers, ups = np.ones_like(own), slopes.copy()
        powers[..., :FOSSIL] = np.exp(power * (own - own[0])[..., :FOSSIL])
        powers[..., LEVEL] = powers[..., 1]
        ups[..., 1] -= power * own[..., LEVEL] * slopes[..., LEVEL]
        z = np.c_[features(own, own[0], power), points[:, layout.rest]]
        gradients = np.c_[(ups / powers).reshape(len(z), -1), rows[:, 1:][:, layout.rest]]
        away, steps = z - z[0], slice(1, 1 + n_steps)
        changes = np.nan_to_num(gradients[0] - gradients[steps]) / weights
        information = information_along(away[steps] * weights, changes) * np.outer(weights, weights)
        pulls = away[drawn] @ information
        # Where a rate is low, its slope in the feature is large and tells little.
        trust = np.ones_like(pulls)
        trust[:, : own[0].size] = powers[drawn].reshape(len(drawn), -1) ** 2
        slope = np.average(gradients[drawn] + pulls, axis=0, weights=trust)
        misses = rows[drawn, 0] - ((slope - pulls / 2) * away[drawn]).sum(axis=1)
        guard = np.zeros(own.shape[1:])
        guard[:, :FOSSIL] = np.maximum(slope[: guard.size].reshape(guard.shape)[:, :FOSSIL], 0)
        information[np.diag_indices(guard.size)] += _GUARD * power * guard.ravel()
        spread = np.abs(misses - np.median(misses)).mean()
        return spread, Sketch(power, own[0], Quadratic(z[0], slope, information))

    return min(map(fitted, _POWERS), key=lambda pair: pair[0])[1]
