"""The free parameters, in coordinates whose prior is independent and normal given its scales.

A smoothed log rate is its level and its steps. A parameter with a prior of any other kind is the
quantile of a standard normal coordinate, which also keeps it within that prior's bounds.

A pulse is the share of its interval's toll that it takes. It moves the coordinates too, so that
they describe the whole toll: the data know that far better than its parts.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.hypotheses import EFFECT_SD, LIFETIME_SHAPE_SD
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.parameters import PRIOR_SETTINGS
from dendropy_diversification.fbd.quadrature.lives.bins import Bins, neighbours, usual_efforts
from dendropy_diversification.fbd.quadrature.rates import Predictors, piece_lengths, pulse_pieces
from dendropy_diversification.fbd.quadrature.values import SCALARS, Values
from dendropy_diversification.inference.densities import cell_masses, tabulate
from dendropy_diversification.inference.distributions import is_distribution
from dendropy_diversification.inference.samplers.quadratics import Shares
from dendropy_diversification.inference.samplers.scales import Group, Scales

EFFORT_SCALE = math.log(0.4), 1.0  # lognormal: the sd of the bins' log efforts about the skyline
_TILT_SD = 1.0
_LEAN_SD, _FAUNA_ODDS_SD, _LAST_PATCHINESS_SD = 3.0, 1.0, 1.0
_SCORES = np.linspace(-26, 26, 5201)  # as deep as a table of densities goes
PULSE_STEP = 0.2
_PULSE_LOGS = np.arange(-8, 9, PULSE_STEP)  # of a pulse's hazard over that of its interval


def _quantiles(table: np.ndarray) -> np.ndarray:
    """At `_SCORES`, for a table from `densities.tabulate`. Each tail is summed from its own end."""
    knots, masses = np.linspace(table[0], table[1], len(table) - 3), cell_masses(table)
    tail = scipy.special.ndtr(-np.abs(_SCORES))
    lower = np.interp(tail, np.r_[0, np.cumsum(masses)], knots)
    upper = np.interp(tail, np.r_[0, np.cumsum(masses[::-1])], knots[::-1])
    return np.where(_SCORES < 0, lower, upper)


class _Linear(NamedTuple):
    """Values as a matrix on the first so many coordinates, once transformed, plus constants."""

    matrix: np.ndarray
    constants: np.ndarray

    def widened(self, size: int) -> np.ndarray:
        """With the constants as one more column."""
        padding = np.zeros((len(self.constants), size - self.matrix.shape[1]))
        return np.c_[self.matrix, padding, self.constants]


class Coordinates:
    """Turns a point, which is `size` coordinates and then the pulses' shares, into `Values`."""

    def __init__(self, model: RangeModel, bins: Bins, predictors: Predictors) -> None:
        self.size, self._groups, self._model = 0, [], model
        self._curves: list[tuple[slice, np.ndarray, np.ndarray]] = []
        #: The coordinate of each scalar that has a distribution for its prior.
        self.scalar_places: dict[str, int] = {}
        hypotheses, n_traits = model.hypotheses, len(model.hypotheses.trait_names)
        rates = self.rates = [self._rate(field) for field in model.fields]
        scalars = [self._scalar(name) for name in SCALARS[:-1]]
        scalars.append(self._normal(1, LIFETIME_SHAPE_SD * hypotheses.age_dependence))
        #: The coordinates of the curves' effects on speciation and extinction.
        self.effect_places = self.size + np.arange(2 * len(predictors.curves))
        rest = [
            self._normal(len(self.effect_places), EFFECT_SD),
            self._normal(len(predictors.components), 1),
            self._normal(2 * n_traits, EFFECT_SD),
            self._normal(n_traits, _TILT_SD),
        ]
        on_fossils, first = self._normal(len(hypotheses.curves), EFFECT_SD), self.size
        departures = self._normal(len(bins.old), float(bool(model.prior.bin_effort)))
        self._groups.append(Group(np.arange(first, self.size), *EFFORT_SCALE))
        unevenness = [
            self._normal(len(bins.faunas.leans), _LEAN_SD),
            self._normal(len(bins.faunas.odds), _FAUNA_ODDS_SD),
            self._normal(min(bins.n_last, 1), _LAST_PATCHINESS_SD),
        ]
        n = self.size = max(self.size, 1)  # if all are fixed, one that nothing depends on

        self._on_fossils = on_fossils.widened(n)[:, :-1]
        efforts = _efforts(
            model, bins, predictors, *(one.widened(n) for one in (rates[2], on_fossils, departures))
        )
        # As for `offsets`. With those in the rates, pulses and walks are about what the data know.
        self._offsets = np.kron(np.eye(2), predictors.by_piece.T) @ rest[0].widened(n)
        skylines = [one.widened(n) for one in rates[:2]]
        blocks = [*(skylines + np.reshape(self._offsets, (2, -1, n + 1))), efforts]
        blocks += [one.widened(n) for one in unevenness]
        blocks += [np.vstack([one.widened(n) for one in scalars])]
        blocks += [one.widened(n) for one in rest]
        ends = np.cumsum([0, *map(len, blocks), len(model.pulse_ages)])
        self._slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        whole = np.vstack(blocks)
        self._matrix, self._constants = whole[:, :-1].copy(), whole[:, -1].copy()
        self.prior, self._pulsed = Scales(n, self._groups), pulse_pieces(model)
        self._log_lengths = np.log(piece_lengths(model))[self._pulsed]
        levels = np.r_[0, scipy.special.expit(_PULSE_LOGS)]
        extinction = skylines[1][:, :-1] * self._steepness(np.zeros(n))
        # Pieces that share a rate move as one.
        sharing = np.all(extinction[:, None] == extinction[self._pulsed], axis=2)
        self.shares = Shares(levels, np.linalg.pinv(extinction) @ sharing)

    def _take(self, matrix: np.ndarray, constants: np.ndarray | float) -> _Linear:
        """Values that rest on new coordinates, one for each column."""
        whole = np.c_[np.zeros((len(matrix), self.size)), matrix]
        self.size += matrix.shape[1]
        return _Linear(whole, np.broadcast_to(constants, len(matrix)))

    def _normal(self, n: int, sd: float) -> _Linear:
        return self._take(sd * np.eye(n, n if sd else 0), 0.0)

    def _tabulated(self, n: int, table: np.ndarray | None, fixed: float) -> _Linear:
        if table is None:
            return self._take(np.empty((n, 0)), fixed)
        curve = _quantiles(table)
        self._curves.append((slice(self.size, self.size + n), curve, np.gradient(curve, _SCORES)))
        return self._take(np.eye(n), 0.0)

    def _scalar(self, name: str) -> _Linear:
        setting, given = PRIOR_SETTINGS[name], getattr(self._model.prior, name)
        if name not in self._model.parameters:
            return self._normal(1, 0)
        if is_distribution(given):
            self.scalar_places[name] = self.size
            return self._tabulated(1, tabulate(given, log=setting.is_log, high=setting.high), 0)
        return self._tabulated(1, None, math.log(given) if setting.is_log else given)

    def _rate(self, field: priors.Field) -> _Linear:
        if field.kind != "smoothed":
            return self._tabulated(len(field.tied) + 1, field.table, field.centre)
        free, smoothing = np.flatnonzero(~field.tied[::-1]), self._model.smoothing
        walk = np.arange(len(field.tied) + 1)[:, None] > free
        places = self.size + 1 + np.arange(len(free))
        scale = smoothing.scale_centre, smoothing.scale_spread
        self._groups.append(Group(places, *scale, smoothing.jump_chance, smoothing.jump_sd))
        return self._take(
            np.c_[np.full(len(walk), field.spread), walk - walk.mean(axis=0)], field.centre
        )

    def deviations(self, x: np.ndarray) -> np.ndarray:
        """Of the coordinates from the prior's mean, for one point or many."""
        return x[..., : self.size] - self.shares.mean(x[..., self.size :].T).T

    def _curved(self, own: np.ndarray) -> np.ndarray:
        """Deviations, with each that is a quantile's score as that quantile."""
        out = own.copy()
        for places, curve, _ in self._curves:
            out[..., places] = np.interp(own[..., places], _SCORES, curve)
        return out

    def _steepness(self, own: np.ndarray) -> np.ndarray:
        slopes = np.ones_like(own)
        for places, _, steepness in self._curves:
            slopes[..., places] = np.interp(own[..., places], _SCORES, steepness)
        return slopes

    def straightened(self, x: np.ndarray) -> np.ndarray:
        """One point or many, in coordinates in which the values are linear."""
        out, own = x.copy(), self.deviations(x)
        out[..., : self.size] += self._curved(own) - own
        return out

    def steepness(self, x: np.ndarray) -> np.ndarray:
        """The derivative of each `straightened` coordinate in its own."""
        out = np.ones_like(x)
        out[..., : self.size] = self._steepness(self.deviations(x))
        return out

    def flat(self, x: np.ndarray) -> np.ndarray:
        """The values, end to end."""
        own = self._curved(self.deviations(x))
        return np.concatenate([self._matrix @ own + self._constants, -np.log1p(-x[self.size :])])

    def split(self, flat: np.ndarray) -> Values:
        """Views of it."""
        return Values(*(flat[own] for own in self._slices))

    def values(self, x: np.ndarray) -> Values:
        return self.split(self.flat(x))

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """Of `flat`, without the pulses."""
        return self._matrix * self._steepness(self.deviations(x))

    def gradient(self, x: np.ndarray, of_flat: np.ndarray) -> np.ndarray:
        n = len(self._matrix)
        slopes = of_flat[:n] @ self._matrix * self._steepness(self.deviations(x))
        of_pulses = of_flat[n:] - slopes @ self.shares.directions
        return np.concatenate([slopes, of_pulses / (1 - x[self.size :])])

    def offsets(self, x: np.ndarray) -> np.ndarray:
        """What the curves add to the log speciation and extinction (columns) of each piece."""
        return (self._offsets[:, self.effect_places] @ x[self.effect_places]).reshape(2, -1).T

    def through_offsets(self, of_offsets: np.ndarray) -> np.ndarray:
        """Slopes in those, as slopes in the effects' coordinates."""
        return of_offsets.T.ravel() @ self._offsets[:, self.effect_places]

    def fossil_effects(self, x: np.ndarray) -> np.ndarray:
        """Those of the curves, which are already within the efforts."""
        return self._on_fossils @ self.deviations(x)

    def pulse_prior(self, values: Values, of_extinction: np.ndarray | None = None) -> float:
        """The log chance of the pulses' levels. Its gradient is added to `of_extinction`.

        The share that a pulse kills is uniform, so its hazard is exponential.
        """
        chance, on = float(self._model.prior.pulse_chance or 0), np.flatnonzero(values.pulses)
        total = (len(values.pulses) - len(on)) * math.log1p(-chance)
        if not len(on):
            return total
        logs = values.extinction[self._pulsed[on]] + self._log_lengths[on]
        logs += np.log(np.expm1(values.pulses[on]))
        if of_extinction is not None:
            of_extinction[self._pulsed[on]] += 1 - np.exp(logs)
        return total + float(np.sum(logs - np.exp(logs) + math.log(chance * PULSE_STEP)))

    def pulse_chances(self, points: np.ndarray) -> np.ndarray:
        """`pulse_prior` by pulse and level, averaged over the whole tolls of these points."""
        if not (chance := self._model.prior.pulse_chance) or not len(self._pulsed):
            return np.empty((0, len(self.shares.levels)))
        tolls = [one.extinction[self._pulsed] + one.pulses for one in map(self.values, points)]
        logs = (tolls + self._log_lengths)[..., None] + np.log(self.shares.levels[1:])
        logs = scipy.special.logsumexp(
            logs - np.exp(logs), axis=0, b=chance * PULSE_STEP / len(logs)
        )
        return np.c_[np.full(len(logs), math.log1p(-chance)), np.maximum(logs, -1e3)]


def _efforts(
    model: RangeModel,
    bins: Bins,
    predictors: Predictors,
    rates: np.ndarray,
    effects: np.ndarray,
    departures: np.ndarray,
) -> np.ndarray:
    """The bins' log efforts. The arrays, like the result, are as `_Linear.widened` gives them."""
    lengths, usual = bins.old - bins.young, usual_efforts(model, bins)
    edges = np.unique([bins.young, bins.old])[::-1]
    curves = [one.averages(edges) for one in predictors.curves[: len(effects)]]
    totals = bins.overlaps(model.pieces[::-1]) @ rates
    totals += bins.overlaps(edges) @ np.reshape(curves, (-1, len(edges) - 1)).T @ effects
    efforts = totals / lengths[:, None] + departures
    efforts[:, -1] += usual
    if model.prior.bin_effort:
        # Time beyond the finds, if searched, was searched as hard as that beside it, find for find.
        for beyond, shares, density in neighbours(bins, model.is_searched):
            per_find = shares @ efforts
            per_find[-1] -= shares @ np.log(np.maximum(bins.n_finds, 1e-300))
            efforts[beyond] = per_find
            efforts[beyond, -1] += np.log(density * lengths[beyond])
            if model.effort is not None:
                offsets = usual - usual_efforts(model, bins, with_offset=False)
                efforts[beyond, -1] += offsets[beyond] - shares @ offsets
    return efforts
