"""How species are found: one of the two factors of a life's weight."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives._preservation import Finds
from dendropy_diversification.fbd.quadrature.lives.classes import Classes, Table
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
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
    """What the kernel reads, in single precision."""

    efforts: np.ndarray
    multipliers: np.ndarray  # rows of the classes' factors and of their inverses
    classes: np.ndarray
    spread: float
    hat: float
    strays: float
    shifts: np.ndarray
    is_idle: np.ndarray  # by pair: it ends in a pulse that is off


class Found(NamedTuple):
    """The sampled species' chances are the slots' weights times exp(`level`) in all."""

    slots: np.ndarray
    unseen: np.ndarray  # by pair and class
    log_unseen: np.ndarray
    level: float
    classes: Table
    settings: Settings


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
        self._log_lengths = np.log(mesh.bins.old - mesh.bins.young)
        pulse = np.full(len(mesh.widths), -1)
        pulse[mesh.cells.pulses] = np.arange(len(mesh.cells.pulses))
        self._pulse = pulse[mesh.death]
        has_strays, is_presence = model.prior.stray_share != 0, model.sampling != "occurrences"
        terms = patterns.terms[self._first_readings]
        counts = terms.data.astype(float) * mesh.bins.is_counted
        self._counts, column = np.unique(counts, return_inverse=True)
        shape = len(rows), len(self._counts)
        self._finds = scipy.sparse.csr_array((counts, column, terms.indptr), shape)
        self._kernel = Finds(mesh, rows[self._owner], has_strays, is_presence)

    def _drift(self, values: Values) -> np.ndarray:
        """What the patchiness adds to each pattern's log weight, were every count as expected.
        For a rich taxon that spans more than single precision does."""
        return self._finds @ -np.log1p(values.scalars[PATCHINESS] ** 2 * self._counts)

    def _settings(self, values: Values, shifts: np.ndarray) -> tuple[Table, Settings]:
        scalars = values.scalars
        table = self.classes.tabulate(scalars[VARIATION], values.trait_effects[self._n_traits :])
        return table, Settings(
            np.exp(values.efforts).astype(np.float32),
            np.exp([table.logs, -table.logs]).astype(np.float32),
            (table.log_weights + self._n_exact[:, None] * table.logs).astype(np.float32),
            scalars[PATCHINESS] ** 2 * (scalars[PATCHINESS] > _POISSON),
            scalars[HAT],
            scalars[STRAYS],
            shifts[self._owner],
            np.append(values.pulses == 0, False)[self._pulse].view(np.uint8),
        )

    def _log_peaks(self, settings: Settings) -> np.ndarray:
        peaks = self._kernel.log_peaks(settings) + settings.shifts
        return np.maximum.reduceat(peaks, self._first_readings)

    def usual_shifts(self, values: Values) -> np.ndarray:
        return self._log_peaks(self._settings(values, self._shifts)[1]) - self._drift(values)

    def tabulate(self, values: Values) -> Found:
        shifts = (self._shifts + self._drift(values)).astype(np.float32)
        table, settings = self._settings(values, shifts)
        slots, peaks, unseen = self._kernel.weigh(settings)
        peaks = np.maximum.reduceat(peaks, self._first_readings)
        if not _SAFE[0] < peaks.min() <= peaks.max() < _SAFE[1]:
            shifts = self._log_peaks(settings)
            settings = settings._replace(shifts=shifts[self._owner])
            slots, _, unseen = self._kernel.weigh(settings)
        patterns = self._patterns
        level = patterns.counts @ shifts.astype(float)
        level += patterns.exact_finds @ (values.efforts - self._log_lengths)
        level += patterns.repeats @ np.log1p(settings.spread * np.arange(len(patterns.repeats)))
        return Found(slots, unseen[0], unseen[1], level, table, settings)

    def by_block(self, found: Found) -> np.ndarray:
        """The slots' weights, with a column for each block of classes."""
        return self._kernel.weigh_blocks(found.settings)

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
        patterns, scalars = self._patterns, values.scalars
        by_row = bool(self._n_traits or self._n_exact.any())
        efforts, logs, classes, (spread, hat, strays) = self._kernel.gradient(
            found.settings, found.log_unseen, of_slots, unseen_lives, by_row
        )
        out.efforts[:] += efforts + patterns.exact_finds
        steps = found.settings.spread * np.arange(len(patterns.repeats))
        spread += patterns.repeats @ (steps / (1 + steps))
        out.scalars[PATCHINESS] += 2 * spread / scalars[PATCHINESS] if found.settings.spread else 0
        out.scalars[HAT] += hat
        out.scalars[STRAYS] += strays
        slopes = self.classes.gradient(
            scalars[VARIATION],
            values.trait_effects[self._n_traits :],
            found.classes,
            logs + self._n_exact @ classes,
            classes + of_log_weights,
        )
        out.scalars[VARIATION] += slopes[0]
        out.trait_effects[self._n_traits :] += slopes[1:]
