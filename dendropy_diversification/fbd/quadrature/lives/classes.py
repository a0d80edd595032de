"""Classes of species, by the factor on their fossil rate or on their extinction rate.

A factor's logarithm is normal about the sum of the traits' effects. The classes are a trapezoid
rule in its normal score over all species.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.interpolate

from dendropy_diversification.fbd.quadrature.lives._lifetimes import N_MIXED
from dendropy_diversification.fbd.quadrature.lives._preservation import N_IN_BLOCK

TRAIT_SCORES = np.linspace(-3, 3, N_MIXED)  # for extinction
_REACH, _MARGIN, _FARTHEST = 3.9, 1.0, 10.0
_SPACING = 1.2, 1.7  # in sds of the prior, and of what a species' finds say
_DENSEST_BLOCKS = 16
_TRAIT_DENSITY = 2.0
_FLOOR = 0.55  # spacings: a narrower normal would be lumpy
_LEAST_SPREAD = 0.03  # at none, the scores would have no direction
_STEP = 1e-20  # along the imaginary axis, for derivatives


def highest_score(spread: float, excesses: np.ndarray, information: np.ndarray) -> float:
    """That which any taxon may have, if within its range it has `excesses` times the usual finds.

    The prior holds back a taxon of little `information`. A life may be shorter than its range.
    """
    needed = np.log(excesses) / max(spread, _LEAST_SPREAD) + spread / 2
    return min(float(np.minimum(needed, spread * information).max()) + _MARGIN, _FARTHEST)


def fossil_scores(
    spread: float,
    usual_finds: float,
    most_information: float,
    has_traits: bool,
    fineness: float,
    highest: float = 0,
) -> np.ndarray:
    """Whole blocks of scores up to the `highest` or beyond, for log factors of this sd.

    They reach farther up than down because in a sparse record the finds come from the upper tail,
    and lie closer there because many finds place a species' factor closely.
    """
    z = np.linspace(-_REACH, max(_REACH + min(spread, 1.5), highest), 2001)
    finds = 3 * usual_finds * np.exp(spread * (z - spread / 2))
    information = 0.7 + 1 / (1 / finds + 1 / most_information)
    density = np.hypot(
        max(1 / _SPACING[0], has_traits * _TRAIT_DENSITY),
        spread * np.sqrt(information) / _SPACING[1],
    )
    places = np.cumsum(density) * (z[1] - z[0])
    n = N_IN_BLOCK * min(math.ceil(fineness * places[-1] / N_IN_BLOCK - 0.15), _DENSEST_BLOCKS)
    return np.interp(np.linspace(places[0], places[-1], n), places, z)


def _curve(scores: np.ndarray) -> scipy.interpolate.CubicSpline:
    return scipy.interpolate.CubicSpline(np.arange(len(scores)), scores)


def doubled(scores: np.ndarray) -> np.ndarray:
    """Two classes for each one."""
    return _curve(scores)(np.arange(2 * len(scores)) / 2 - 0.25)


def standardised(traits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patterns' traits in sds from the mean of the taxa, and those sds. NaN stays NaN."""
    each = np.repeat(traits, counts, axis=0)
    sds = np.nanstd(each, axis=0)
    return (traits - np.nanmean(each, axis=0)) / sds, sds


class Table(NamedTuple):
    logs: np.ndarray  # of each class's factor
    log_weights: np.ndarray  # by pattern and class; one row serves all where there are no traits
    weights: np.ndarray


class Classes:
    """For these `scores`, and standardised `traits` by pattern. A missing trait is normal."""

    def __init__(self, scores: np.ndarray, traits: np.ndarray) -> None:
        self._scores, self._has_traits = scores, traits.shape[1] > 0
        self._traits, self._is_missing = np.nan_to_num(traits), np.isnan(traits).astype(float)
        # A trait with far outliers needs the scores to reach farther.
        self._reach = np.maximum(np.abs(self._traits).max(axis=0) / 2.5, 1)
        # Plain differences of uneven scores would misstate the factors' spread by a per cent.
        places = np.arange(len(scores))
        spacings = _curve(scores)(places, 1) if len(scores) > 1 else np.ones(1)
        self._log_spacings, self._floor = np.log(spacings), _FLOOR * spacings.max()
        self._plain = self._normalised(-(scores[None] ** 2) / 2)

    def spread(self, variation: complex, effects: np.ndarray) -> np.ndarray:
        """The log factor that a score of 1 stands for."""
        least = self._has_traits * _LEAST_SPREAD
        return np.sqrt(variation**2 + np.sum((effects * self._reach) ** 2) + least**2)

    def _moments(self, variation: complex, effects: np.ndarray) -> tuple[np.ndarray, ...]:
        """The classes' logs, and each pattern's mean and variance of the score."""
        spread = self.spread(variation, effects)
        variance = (variation**2 + self._is_missing @ effects**2) / spread**2
        logs = spread * self._scores - variation**2 / 2
        return logs, self._traits @ effects / spread, np.sqrt(variance**2 + self._floor**4)

    def _normalised(self, exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = np.maximum(exponents + self._log_spacings, -60)
        weights = np.exp(logs)
        totals = weights.sum(axis=1, keepdims=True)
        return logs - np.log(totals), weights / totals

    def tabulate(self, variation: float, effects: np.ndarray) -> Table:
        if not self._has_traits:
            return Table(variation * (self._scores - variation / 2), *self._plain)
        logs, means, variances = self._moments(variation, effects)
        squares = (self._scores - means[:, None]) ** 2
        return Table(logs, *self._normalised(squares * (-0.5 / variances[:, None])))

    def gradient(
        self,
        variation: float,
        effects: np.ndarray,
        table: Table,
        of_logs: np.ndarray,
        of_log_weights: np.ndarray,
    ) -> np.ndarray:
        """In the variation, then in the effects."""
        if not self._has_traits:
            return np.array([of_logs @ (self._scores - variation)])
        _, means, variances = self._moments(variation, effects)
        free = of_log_weights - table.weights * of_log_weights.sum(axis=1, keepdims=True)
        first, second = (free @ np.c_[self._scores, self._scores**2]).T
        slopes = of_logs, first / variances, (second / 2 - means * first) / variances**2
        points = np.r_[variation, effects] + 1j * _STEP * np.eye(1 + len(effects))
        changes = [np.concatenate(self._moments(one[0], one[1:])).imag for one in points]
        return np.array(changes) @ np.concatenate(slopes) / _STEP
