"""Coordinates for a posterior that narrows to the critical point, where epsilon and alpha are 1.

A sparsely sampled tree may be explained by ever faster rates whose changes cancel ever more nearly.
Its posterior is then a funnel, with a tip far finer than its mouth, which no one grid of cells can
follow. Here the distance from the tip is on a log scale, and the width is in its own units.
"""

import math
from collections.abc import Callable

import numpy as np

from dendropy_diversification.clads.priors import Prior
from dendropy_diversification.inference.samplers.proposals import Frame

_AXES = ("alpha", "epsilon")
_TIP = 0.003  # in epsilon: nearer 1 than this, the scale is even
_WIDEST = 8  # tips: a peak with a larger standard deviation needs no help
_CLIFF = 6.0  # in log density: the least fall from the peak to a standard deviation past the tip
_NEAR = 0.1  # in log alpha: the furthest that a funnel's peak is from its tip
_REACH = 6.0  # standard deviations: a posterior further from the tip does not feel it
_FLARE = 0.5  # the width grows as this power of the distance
_LONGEST = 40.0  # e-folds of distance, far past any prior
_OTHER_SCALE = 0.3  # in scores, of the coordinates that the funnel leaves alone


class Funnel:
    """A map from a sampler's points to the prior's normal scores, for a `peak` in those.

    Attributes
    ----------
    start : Frame
        Where to search for the peak anew. Its axes are those of the coordinates.
    """

    def __init__(self, peak: Frame, prior: Prior) -> None:
        self._alpha, self._epsilon = map(prior.sampled.index, _AXES)
        alpha, epsilon = (prior.marginals[name] for name in _AXES)
        self._axis, self._tip = alpha.to_score(0), epsilon.to_score(0)
        self._unit = self._tip - epsilon.to_score(-_TIP)
        self.start = self._frame_near(peak)

    def scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the log of the map's Jacobian."""
        along = np.clip(points[:, self._epsilon] / self._unit, -_LONGEST, _LONGEST)
        stretch, scores = np.cosh(along), points.copy()
        scores[:, self._epsilon] = self._tip + self._unit * np.sinh(along)
        scores[:, self._alpha] = self._axis + points[:, self._alpha] * stretch**_FLARE
        return scores, (1 + _FLARE) * np.log(stretch)

    def _frame_near(self, peak: Frame) -> Frame:
        along = math.asinh((peak.centre[self._epsilon] - self._tip) / self._unit)
        width = math.cosh(along) ** _FLARE
        centre, scales = peak.centre.copy(), np.full(len(peak.centre), _OTHER_SCALE)
        centre[self._epsilon], scales[self._epsilon] = self._unit * along, self._unit / 2
        centre[self._alpha] = (peak.centre[self._alpha] - self._axis) / width
        scales[self._alpha] = 1 / np.linalg.norm(np.linalg.inv(peak.root)[:, self._alpha]) / width
        return Frame(centre, np.diag(scales))


def funnel_at(
    peak: Frame, prior: Prior, log_density: Callable[[np.ndarray], float]
) -> Funnel | None:
    """None unless the peak is at the tip of one."""
    has_other_scale = {"mu", "fossil_rate", "jump_probability"} & set(prior.names)
    if has_other_scale or not set(_AXES) <= set(prior.sampled):
        return None
    alpha, epsilon = (prior.marginals[name] for name in _AXES)
    below, tip, above = (epsilon.to_score(at) for at in (-_TIP, 0, _TIP))
    # A prior that ends at 1 has spread the tip out already.
    if not (0 < above - tip < 2 * (tip - below) < _NEAR and abs(alpha.to_score(0)) < _REACH):
        return None
    scores = dict(zip(prior.sampled, peak.centre.tolist(), strict=True))
    drift = float(alpha.from_score(scores["alpha"]))
    drift *= prior.sigma_at(scores.get("sigma", 0)) if prior.trend_scales_with_sigma else 1
    loadings = peak.root[prior.sampled.index("epsilon")]
    spread = float(np.linalg.norm(loadings))
    distance = (tip - scores["epsilon"]) / spread
    if not (abs(drift) < _NEAR and 0 < distance < _REACH and spread < _WIDEST * (tip - below)):
        return None
    # The new coordinates would cut a posterior that spans the tip in two, and half could be missed.
    beyond = peak.place((distance + 1) * loadings / spread)
    return Funnel(peak, prior) if log_density(beyond) < log_density(peak.centre) - _CLIFF else None
