"""How species are found: one of the two factors of a life's weight."""

import math
from collections.abc import Iterable
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives._preservation import Finds
from dendropy_diversification.fbd.quadrature.lives.classes import Classes, Table
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.stray_limit import stray_factor
from dendropy_diversification.fbd.quadrature.values import (
    HAT,
    PATCHINESS,
    STRAYS,
    VARIATION,
    Values,
)

_SAFE = 1e-14, 1e20  # for a pattern's largest weight in single precision
_POISSON = 1e-6  # a patchiness below which it is 0


class Settings(NamedTuple):
    """What the kernel reads for one fauna, in single precision."""

    efforts: np.ndarray
    multipliers: np.ndarray  # rows of the classes' factors and of their inverses
    classes: np.ndarray
    spreads: np.ndarray  # the patchiness squared: in most bins, and in the last
    hat: float
    strays: float
    shifts: np.ndarray
    is_idle: np.ndarray  # by pair: it ends in a pulse that is off


class _Fauna(NamedTuple):
    settings: Settings
    unseen: np.ndarray  # its part of `Found.unseen`
    logs: np.ndarray  # the kernel's own


class Found(NamedTuple):
    """The sampled species' chances are the slots' weights times exp(`level`) in all."""

    slots: np.ndarray
    unseen: np.ndarray  # by pair and class
    level: float
    classes: Table
    faunas: list[_Fauna]


def _spreads(values: Values) -> np.ndarray:
    patchiness = values.scalars[PATCHINESS]
    return (patchiness > _POISSON) * (patchiness * np.exp([0, values.last_patchiness.sum()])) ** 2


class Preservation:
    """One thread's. `shifts` are, by pattern, the logs of weights that are usual for it, less
    their `_drift`."""

    def __init__(
        self, model: RangeModel, mesh: Mesh, traits: np.ndarray, shifts: np.ndarray
    ) -> None:
        patterns = self._patterns = mesh.patterns
        self.classes, self._n_traits = Classes(mesh.scores, traits), traits.shape[1]
        self._n_exact, rows = np.unique(patterns.n_exact, return_inverse=True)
        if self._n_traits:
            self._n_exact, rows = patterns.n_exact, np.arange(len(rows))
        self._owner, self._shifts = patterns.readings.pattern, shifts
        self._first_readings = np.searchsorted(self._owner, np.arange(len(rows)))
        self._log_lengths, self._faunas = np.log(mesh.bins.old - mesh.bins.young), mesh.bins.faunas
        self._bins = mesh.bins
        pulse = np.full(len(mesh.widths), -1)
        pulse[mesh.cells.pulses] = np.arange(len(mesh.cells.pulses))
        self._pulse = pulse[mesh.death]
        has_strays, is_presence = model.prior.stray_share != 0, model.sampling != "occurrences"
        terms = patterns.terms[self._first_readings]
        counts = terms.data.astype(int) * mesh.bins.is_counted
        # As `repeats`, but of the counts themselves, and by pattern.
        self._counts = np.arange(patterns.repeats.shape[1])
        column = counts + len(self._counts) * (terms.indices < mesh.bins.n_last)
        shape = len(rows), patterns.repeats.size
        self._finds = scipy.sparse.csr_array((1.0 * counts, column, terms.indptr), shape)
        self._kernel = Finds(mesh, rows[self._owner], has_strays, is_presence)

    def _steps(self, values: Values) -> np.ndarray:
        """Each spread (row) times each count."""
        return np.outer(_spreads(values), self._counts)

    def _drift(self, values: Values) -> np.ndarray:
        """What the patchiness adds to each pattern's log weight, were every count as expected.
        For a rich taxon that spans more than single precision does."""
        return self._finds @ -np.log1p(self._steps(values)).ravel()

    def _table(self, values: Values) -> Table:
        effects = values.trait_effects[self._n_traits :]
        return self.classes.tabulate(values.scalars[VARIATION], effects)

    def _settings(self, values: Values, table: Table, shifts: np.ndarray) -> list[Settings]:
        classes = table.log_weights + self._n_exact[:, None] * table.logs
        efforts = np.exp(values.efforts)
        strays = values.scalars[STRAYS] * stray_factor(self._bins, efforts)[0]
        return [
            Settings(
                (efforts * factors).astype(np.float32),
                np.exp([table.logs, -table.logs]).astype(np.float32),
                (classes + math.log(share)).astype(np.float32),
                _spreads(values),
                values.scalars[HAT],
                strays,
                shifts[self._owner],
                np.append(values.pulses == 0, False)[self._pulse].view(np.uint8),
            )
            for share, factors in zip(*self._faunas.mixture(values), strict=True)
        ]

    def _largest(self, peaks: Iterable[np.ndarray]) -> np.ndarray:
        """By pattern, from those of each fauna by reading."""
        return np.maximum.reduceat(reduce(np.maximum, peaks), self._first_readings)

    def _log_peaks(self, settings: list[Settings]) -> np.ndarray:
        return self._largest(self._kernel.log_peaks(one) + one.shifts for one in settings)

    def usual_shifts(self, values: Values) -> np.ndarray:
        settings = self._settings(values, self._table(values), self._shifts)
        return self._log_peaks(settings) - self._drift(values)

    def tabulate(self, values: Values) -> Found:
        shifts, table = (self._shifts + self._drift(values)).astype(np.float32), self._table(values)
        settings = self._settings(values, table, shifts)
        slots, peaks, unseen = zip(*map(self._kernel.weigh, settings), strict=True)
        largest = self._largest(peaks)
        if not _SAFE[0] < largest.min() <= largest.max() < _SAFE[1]:
            shifts = self._log_peaks(settings)
            settings = self._settings(values, table, shifts)
            slots, _, unseen = zip(*map(self._kernel.weigh, settings), strict=True)
        for share, own in zip(self._faunas.mixture(values)[0].tolist(), unseen, strict=True):
            own[0] *= share
        faunas = [_Fauna(one, *own) for one, own in zip(settings, unseen, strict=True)]
        patterns = self._patterns
        level = patterns.counts @ shifts.astype(float)
        level += patterns.exact_finds @ (values.efforts - self._log_lengths)
        level += np.vdot(patterns.repeats, np.log1p(self._steps(values)))
        mixed = reduce(np.add, (one.unseen for one in faunas))
        return Found(reduce(iadd, slots), mixed, level, table, faunas)

    def by_block(self, found: Found) -> np.ndarray:
        """The slots' weights, with a column for each block of classes."""
        return reduce(iadd, (self._kernel.weigh_blocks(one.settings) for one in found.faunas))

    def add_gradient(
        self,
        values: Values,
        found: Found,
        of_slots: np.ndarray,
        unseen_lives: np.ndarray,
        of_log_weights: np.ndarray,
        out: Values,
    ) -> None:
        """`unseen_lives` are those expected by pair and class."""
        patterns, scalars, lives = self._patterns, values.scalars, [unseen_lives]
        if is_mixed := len(found.faunas) > 1:
            lives = [unseen_lives * (one.unseen / (found.unseen + 1e-38)) for one in found.faunas]
        by_row = bool(self._n_traits or self._n_exact.any() or is_mixed)
        parts = [
            self._kernel.gradient(one.settings, one.logs, of_slots, own, by_row)
            for one, own in zip(found.faunas, lives, strict=True)
        ]
        efforts, logs, classes, spreads, hat, strays = map(sum, zip(*parts, strict=True))
        if is_mixed:
            species = [
                part[2].sum(dtype=float) + own.sum(dtype=float)
                for part, own in zip(parts, lives, strict=True)
            ]
            self._faunas.add_gradient(values, np.array([part[0] for part in parts]), species, out)
        out.efforts[:] += efforts + patterns.exact_finds
        if scalars[PATCHINESS] > _POISSON:
            steps = self._steps(values)
            spreads += np.sum(patterns.repeats * steps / (1 + steps), axis=1)
            out.scalars[PATCHINESS] += 2 * spreads.sum() / scalars[PATCHINESS]
            out.last_patchiness[:] += 2 * spreads[1]
        out.scalars[HAT] += hat
        factor, of_efforts = stray_factor(self._bins, np.exp(values.efforts))
        out.scalars[STRAYS] += strays * factor
        out.efforts[:] += strays * scalars[STRAYS] * of_efforts
        slopes = self.classes.gradient(
            scalars[VARIATION],
            values.trait_effects[self._n_traits :],
            found.classes,
            logs + self._n_exact @ classes,
            classes + of_log_weights,
        )
        out.scalars[VARIATION] += slopes[0]
        out.trait_effects[self._n_traits :] += slopes[1:]
