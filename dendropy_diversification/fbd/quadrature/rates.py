"""Speciation and extinction by station: the skyline, its predictors through time, and pulses."""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.hypotheses import Rival
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.values import Values
from dendropy_diversification.io.curves import Curve

N_COMPONENTS = 6  # the principal ways in which a rival's curve may depart from its mean


class Predictors(NamedTuple):
    """Curves in sds from their means over the window. The rivals' come last."""

    curves: list[Curve]
    components: list[Curve]
    sds: np.ndarray
    by_piece: np.ndarray  # the curves' means


def find_predictors(model: RangeModel, own: Rival | None) -> Predictors:
    """`own` is the clade's diversity, if the rates depend on it."""
    raw, parts = list(model.hypotheses.curves.values()), []
    for ages, draws in [*model.hypotheses.rivals.values(), *([own] if own else [])]:
        mean = draws.mean(axis=0)
        raw.append(Curve("", ages[::-1], mean[::-1]))
        inside = (model.window.end <= ages) & (ages <= model.oldest)
        away = (draws - mean) / np.sqrt(len(draws))
        directions = np.linalg.svd(away * inside, full_matrices=False)[0].T
        found = np.zeros((N_COMPONENTS, len(ages)))
        found[: len(directions)] = directions[:N_COMPONENTS] @ away
        parts += [(len(raw) - 1, ages, one) for one in found]
    moments = [one.mean_and_sd(model.oldest, model.window.end) for one in raw]
    means, sds = np.reshape(moments, (-1, 2)).T
    sds = np.where(sds > 0, sds, 1)
    curves = [Curve("", one.ages, (one.values - means[i]) / sds[i]) for i, one in enumerate(raw)]
    edges = piece_edges(model)
    return Predictors(
        curves,
        [Curve("", ages[::-1], one[::-1] / sds[i]) for i, ages, one in parts],
        sds,
        np.reshape([one.averages(edges) for one in curves], (-1, len(edges) - 1)),
    )


def pulse_pieces(model: RangeModel) -> np.ndarray:
    """The piece, from the oldest, that each pulse belongs to."""
    return np.searchsorted(-model.pieces[-2::-1], -model.pulse_ages)


def piece_lengths(model: RangeModel) -> np.ndarray:
    """From the oldest, which counts only as far back as the fossils, if it has any."""
    lengths = np.diff(model.pieces)[::-1]
    if model.pieces[-2] < model.oldest:
        lengths[0] = model.oldest - model.pieces[-2]
    return lengths


def piece_edges(model: RangeModel) -> np.ndarray:
    """Likewise."""
    return np.r_[model.pieces[-2] + piece_lengths(model)[0], model.pieces[-2::-1]]


class Rates:
    """The entry has the curves' means over the first piece, and survival those over the last. The
    end cells' would depend on the grid, and so would the unseen ends of all lives that it cuts.

    The values hold what the curves do to whole pieces, so only the rest is added here.
    """

    def __init__(self, model: RangeModel, cells: Cells, predictors: Predictors) -> None:
        edges, self._lengths = cells.edges, piece_lengths(model)
        cell = np.clip(np.arange(len(edges) + 1) - 1, 0, len(edges) - 2)
        self._piece = np.searchsorted(-model.pieces[-2::-1], -edges[1:])[cell]
        self._pulsed = pulse_pieces(model)

        def by_station(curve: Curve) -> np.ndarray:
            means = curve.averages(piece_edges(model))
            return np.r_[means[0], curve.averages(edges), means[-1]]

        self._curves, self._components = (
            np.reshape(list(map(by_station, group)), (-1, len(cell)))
            for group in (predictors.curves, predictors.components)
        )
        self._curves -= predictors.by_piece[:, self._piece]
        self._n_rivals = len(self._components) // N_COMPONENTS
        is_counted = np.r_[edges[1:], 0][cell] < max(model.oldest, model.pieces[-2] * (1 + 1e-9))
        weights = (self._piece == np.arange(len(self._lengths))[:, None]) * cells.widths
        weights[0] *= is_counted if is_counted[self._piece == 0].any() else 1
        self._averaging = weights / weights.sum(axis=1, keepdims=True)

    def _predictors(self, values: Values) -> np.ndarray:
        curves = self._curves.copy()
        if self._n_rivals:
            parts = values.rival_scores[:, None] * self._components
            curves[-self._n_rivals :] += parts.reshape(self._n_rivals, N_COMPONENTS, -1).sum(axis=1)
        return curves

    def _factors(self, values: Values) -> np.ndarray:
        return np.exp(values.curve_effects.reshape(2, -1) @ self._predictors(values))

    def by_station(self, values: Values) -> np.ndarray:
        """Rows of speciation and extinction."""
        rates = np.exp(values[:2]).take(self._piece, axis=1)
        return rates * self._factors(values) if len(self._curves) else rates

    def pulses(self, values: Values) -> np.ndarray:
        """Their hazards."""
        tolls = (np.exp(values.extinction) * self._lengths)[self._pulsed]
        return tolls * np.expm1(values.pulses)

    def by_piece(self, values: Values) -> np.ndarray:
        """The mean rates, with the pulses."""
        rates = np.exp(values[:2])
        pulses = rates[1, self._pulsed] * np.expm1(values.pulses)
        if len(self._curves):
            rates *= self._factors(values) @ self._averaging.T
        rates[1, self._pulsed] += pulses
        return rates

    def add_gradient(
        self, values: Values, of_rates: np.ndarray, of_pulses: np.ndarray, out: Values
    ) -> None:
        """From the derivatives in the logs of `by_station` and `pulses`."""
        for total, slopes in zip(out[:2], of_rates, strict=True):
            total += np.bincount(self._piece, slopes, len(total))
        out.extinction[self._pulsed] += of_pulses
        out.pulses[:] -= of_pulses / np.expm1(-np.maximum(values.pulses, 1e-300))
        if len(self._curves):
            out.curve_effects[:] += (of_rates @ self._predictors(values).T).ravel()
        if self._n_rivals:
            of_curves = values.curve_effects.reshape(2, -1)[:, -self._n_rivals :].T @ of_rates
            of_parts = np.repeat(of_curves, N_COMPONENTS, axis=0) * self._components
            out.rival_scores[:] += of_parts.sum(axis=1)
