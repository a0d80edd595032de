"""How species die: one of the two factors of a life's weight."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives._lifetimes import Deaths
from dendropy_diversification.fbd.quadrature.lives.classes import TRAIT_SCORES, Classes, Table
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.values import SHAPE, Values

_STEP = 1e-6  # in the log shape, for a derivative


class Lasted(NamedTuple):
    lives: np.ndarray  # the chance of each pair's death given its birth, by class of trait
    classes: Table
    deaths: Deaths
    ageing: np.ndarray | None
    arrivals: np.ndarray  # the chance that an entering species was born before each cut


class Lifetimes:
    """A life is exponential, or Weibull with a mean of one over the extinction rate.

    Outside the window, the extinction rate is that of its last station. An entering species' age
    is exponential at the speciation rate of its first.
    """

    def __init__(self, model: RangeModel, mesh: Mesh, traits: np.ndarray) -> None:
        cells, self._support, self._n_traits = mesh.cells, mesh.support, traits.shape[1]
        self._classes = Classes(TRAIT_SCORES if self._n_traits else np.zeros(1), traits)
        self._is_aged, self._stops = model.hypotheses.age_dependence, cells.stops
        self._stations, self._before = cells.stations, cells.before[-2::-1]
        self._leans, self._is_lone = (one[self._stations] for one in cells.rules)
        self._lengths = np.where(self._stations > 0, -np.diff(self._stops), 0)
        self._pulses = cells.pulses + len(self._before) - 1
        self._n_entering = np.searchsorted(mesh.birth, 1)  # pairs

    def tabulate(self, values: Values, rates: np.ndarray, pulses: np.ndarray) -> Lasted:
        """`rates` has rows of speciation and extinction by station, and `pulses` are hazards."""
        shape, extinction = math.exp(values.scalars[SHAPE]), rates[1, self._stations]
        hazards = self._lengths * (extinction * math.gamma(1 + 1 / shape)) ** shape
        hazards[self._pulses] = pulses
        table = self._classes.tabulate(0, values.trait_effects[: self._n_traits])
        ageing = self._ageing(shape) if self._is_aged else None
        by_class = hazards[:, None] * np.exp(np.outer(self._powers(shape), table.logs))
        deaths = Deaths(*self._support[:2], self._leans, self._is_lone, by_class, ageing)
        arrivals, entering = (
            np.exp(-rates[0, 0] * self._before),
            self._support.birth[: self._n_entering],
        )
        lives = deaths.table
        lives[: self._n_entering] *= np.diff(arrivals, prepend=0)[entering, None]
        return Lasted(lives, table, deaths, ageing, arrivals)

    def _powers(self, shape: float) -> np.ndarray:
        """By stop, the power of a trait's factor in the hazard: it divides the mean life."""
        powers = np.full(len(self._lengths), shape)
        powers[self._pulses] = 1
        return powers

    def _ageing(self, shape: float) -> np.ndarray:
        """The mean of shape × age^(shape − 1), by stop of birth and stop lived through."""
        stops, widths = self._stops, -np.diff(self._stops)
        powers = np.maximum(stops[:, None] - stops, 0) ** (shape + 1) / (shape + 1)
        # A life that begins in a stop is given half of its hazard there, so that is doubled.
        totals = np.diff(-np.diff(powers, axis=0), axis=1) * (1 + np.eye(len(widths)))
        areas = np.outer(widths, widths)
        return np.divide(totals, areas, out=np.ones_like(areas), where=(areas > 0) & (totals > 0))

    def add_gradient(
        self,
        values: Values,
        rates: np.ndarray,
        lasted: Lasted,
        expected: np.ndarray,
        of_log_weights: np.ndarray,
        out: Values,
        of_rates: np.ndarray,
    ) -> np.ndarray:
        """From the lives expected by pair and class. Returns the derivative in the log pulses."""
        shape, of_ageing = math.exp(values.scalars[SHAPE]), expected
        if lasted.ageing is not None:
            of_ageing = np.log(self._ageing(shape * math.exp(_STEP)) / lasted.ageing) / _STEP
        by_class, aged = lasted.deaths.gradient(expected, of_ageing)
        hazards = by_class.sum(axis=1)
        pulses, hazards[self._pulses] = hazards[self._pulses], 0
        by_station = np.bincount(self._stations, hazards)
        of_rates[1] += shape * by_station
        if self._is_aged:
            logs = np.log(rates[1] * math.gamma(1 + 1 / shape))
            slopes = shape * logs - scipy.special.digamma(1 + 1 / shape)
            aged += shape * np.delete(by_class @ lasted.classes.logs, self._pulses).sum()
            out.scalars[SHAPE] += aged + by_station @ slopes
        if len(self._before) > 1:
            arrivals, n = lasted.arrivals, self._n_entering
            born = np.bincount(self._support.birth[:n], expected[:n].sum(axis=1), len(arrivals))
            chances, changes = np.diff([arrivals, arrivals * self._before], prepend=0)
            of_rates[0, 0] -= rates[0, 0] * born @ (changes / np.maximum(chances, 1e-300))
        if self._n_traits:
            effects = values.trait_effects[: self._n_traits]
            out.trait_effects[: self._n_traits] += self._classes.gradient(
                0, effects, lasted.classes, self._powers(shape) @ by_class, of_log_weights
            )[1:]
        return pulses
