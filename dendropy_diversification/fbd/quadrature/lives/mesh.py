"""Cells, classes and the terms that are kept, with all that follows from them alone."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dendropy_diversification.fbd.hat import under_hat
from dendropy_diversification.fbd.quadrature.lives._preservation import N_IN_BLOCK
from dendropy_diversification.fbd.quadrature.lives.bins import Bins
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.classes import doubled
from dendropy_diversification.fbd.quadrature.lives.patterns import Patterns
from dendropy_diversification.fbd.quadrature.lives.support import Support

_LIGHT = 0.2  # of the chance of a lone taxon; near the surveyed points no thinned slot adds more
_MOST_SLOTS, _MOST_CELLS = 3e6, 700  # of a refined mesh
_AT_ONCE = 4_000_000  # elements of a table of pairs by readings or by bins


class Locals(NamedTuple):
    """For each pair, the bins that its lives meet, and the features that its slots need.

    Strays add the other bins in which a slot has finds; where finds are counted, those come last.
    A pair's bins fill whole rows. A feature's `first` and `after` are places among them.
    """

    offsets: np.ndarray  # in rows
    n_met: np.ndarray  # as far as the last that is met, or that a span may need
    bin: np.ndarray
    shares: np.ndarray  # by row: flat, what the hat adds, of strays, and whether it is met
    # For most bins, then the last: a share of strays, and how many of it stand for those not met.
    outside: np.ndarray
    feature_offsets: np.ndarray
    features: np.ndarray  # columns: the feature, first, after


class Mesh:
    """It does not change, so threads share it. `scores` are the classes' normal scores."""

    def __init__(
        self, bins: Bins, patterns: Patterns, cells: Cells, scores: np.ndarray, support: Support
    ) -> None:
        self.bins, self.patterns, self.cells = bins, patterns, cells
        self.scores, self.support = scores, support
        self.widths, stations = cells.widths, cells.stations
        #: By pair, the stations.
        self.birth, self.death = stations[support.birth], stations[support.death]
        self.pattern = patterns.readings.pattern[support.reading]
        self._locals: dict[bool, Locals] = {}

    def with_classes_doubled(self) -> "Mesh":
        support = self.support.with_blocks_split()
        return Mesh(self.bins, self.patterns, self.cells, doubled(self.scores), support)

    def can_refine(self, parts: int | np.ndarray) -> bool:
        """Whether the `refined` mesh would be small enough to evaluate a few times."""
        counts = np.where(self.widths > 0, parts, 1)
        n_slots = self.support.n_refined(counts[self.cells.stations])
        return bool(n_slots <= _MOST_SLOTS and counts.sum() <= _MOST_CELLS)

    def refined(self, parts: int | np.ndarray) -> "Mesh":
        """As `Cells.refined`."""
        cells, parent = self.cells.refined(parts)
        support = self.support.refined(parent)
        return Mesh(self.bins, self.patterns, cells, self.scores, support)

    @cached_property
    def chances(self) -> np.ndarray:
        """By slot, its multiple times the chances of the status, and of a life in its cells
        holding the exact ages."""
        patterns, pair, reading = self.patterns, self.support.pair, self.support.reading
        survives = (self.death == len(self.widths) - 1)[pair]
        chances = np.where(survives, patterns.survival.astype(np.float32)[self.pattern], 1)
        chances *= self.support.slot_multiples
        if patterns.n_exact.any():
            birth, death, edges = self.birth[pair], self.death[pair], self.cells.edges
            older = edges[np.maximum(birth - 1, 0)] - patterns.readings.first_exact[reading]
            younger = patterns.readings.last_exact[reading] - edges.take(death, mode="clip")
            with np.errstate(divide="ignore", invalid="ignore"):
                for gap, station in ((older, birth), (younger, death)):
                    chances *= np.clip(np.nan_to_num(gap / self.widths[station], nan=1), 0, 1)
            chances *= 1 + ((birth == death) & np.isfinite(older))
        return chances

    @cached_property
    def by_pattern(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Listed pattern by pattern: the patterns' offsets, the slots, and their pairs."""
        n = len(self.pattern)
        places = self.pattern, np.arange(n + 1, dtype=np.intc)
        table = scipy.sparse.csc_array((self.support.pair, *places), (len(self.patterns.counts), n))
        rows = table.tocsr()
        return rows.indptr.astype(np.intp), rows.indices.astype(np.intc, copy=False), rows.data

    def false_gain(self, chances: np.ndarray) -> float:
        """What the log likelihood owes to slots that were kept as light but have these `chances`.

        Far from the surveyed points such a slot, with all that it stands for, makes a false peak.
        """
        counts = self.patterns.counts
        extra = chances * (1 - 1 / self.support.slot_multiples)
        undue = np.clip(2 * (extra - (_LIGHT / np.sqrt(counts))[self.pattern]), 0, extra)
        return float(-counts @ np.log1p(-np.bincount(self.pattern, undue)))

    def locals(self, has_strays: bool) -> Locals:
        if has_strays not in self._locals:
            n_pairs, step = len(self.birth), max(_AT_ONCE // (len(self.bins.old) + 1), 1)
            parts = [self._some_locals(k, k + step, has_strays) for k in range(0, n_pairs, step)]
            sizes, *tables, n_features, features = map(np.concatenate, zip(*parts, strict=True))
            offsets, feature_offsets = (np.r_[0, np.cumsum(n)] for n in (sizes, n_features))
            self._locals[has_strays] = Locals._make([offsets, *tables, feature_offsets, features])
        return self._locals[has_strays]

    def _some_locals(self, first: int, after: int, has_strays: bool) -> tuple[np.ndarray, ...]:
        bins, support, terms = self.bins, self.support, self.patterns.terms
        birth, death, stops = (
            support.birth[first:after],
            support.death[first:after],
            self.cells.stops,
        )
        offsets = support.offsets[first : after + 1]
        slots = (
            np.ones(offsets[-1] - offsets[0], np.float32),
            support.reading[offsets[0] : offsets[-1]],
        )
        shape = len(birth), terms.shape[0]
        needed = scipy.sparse.csr_array((*slots, offsets - offsets[0]), shape) @ abs(terms)
        needed.sort_indices()
        user = np.repeat(np.arange(len(birth)), np.diff(needed.indptr))
        spans = self.patterns.features[:, needed.indices]

        is_met = (stops[birth, None] > bins.young) & (stops[death + 1, None] < bins.old)
        is_local = is_met.copy()
        if has_strays:
            is_local[user, spans[0]] = True
        leading = is_met if bins.is_counted else is_local
        before = np.c_[np.zeros(len(birth), np.intc), np.cumsum(leading, axis=1, dtype=np.intc)]
        later = before[:, -1:] + np.cumsum(is_local & ~leading, axis=1, dtype=np.intc) - 1
        places = np.where(is_local & ~leading, later, before[:, :-1])
        sizes = np.maximum(later[:, -1], 0) // N_IN_BLOCK + 1
        pair, which = np.nonzero(is_local)
        at = N_IN_BLOCK * (np.cumsum(sizes) - sizes)[pair] + places[pair, which]
        local = np.zeros(N_IN_BLOCK * sizes.sum(), np.intc)
        shares, met = np.zeros((len(local), 4), np.float32), is_met[pair, which]
        own = birth[pair[met]], death[pair[met]], bins.young[which[met]], bins.old[which[met]]
        local[at], shares[at[met], :2], shares[at, 3] = which, _shares(self.cells, *own), met
        shares[:, 1] -= shares[:, 0]
        chances = has_strays * bins.n_finds / bins.n_finds.sum()
        shares[at, 2] = chances[which]
        # As so many bins alike that their silence is right to the second order.
        by_kind = chances[:, None] * np.eye(2)[1 * (np.arange(len(chances)) < bins.n_last)]
        total, squares = ~is_met @ np.array([by_kind, by_kind**2])
        outside = np.stack([squares / (total + 1e-30), total**2 / (squares + 1e-30)], axis=2)
        features = np.c_[needed.indices, places[user, spans[0]], before[user, spans[1]]]
        return (
            sizes,
            before[:, -1],
            local,
            shares.reshape(-1, N_IN_BLOCK, 4).transpose(0, 2, 1).copy(),
            outside.astype(np.float32),
            np.diff(needed.indptr),
            features.astype(np.intc),
        )


def _shares(
    cells: Cells, birth: np.ndarray, death: np.ndarray, young: np.ndarray, old: np.ndarray
) -> np.ndarray:
    """Columns of the mean share of a bin that is lived through: plain, and weighted by the hat."""
    stops, (leans, is_lone) = cells.stops, (one[cells.stations] for one in cells.rules)
    widths = -np.diff(stops)
    # The mean length of a life within one stop, as `_lifetimes.outliving` implies it.
    briefs = widths * np.where(is_lone, 1 / 3, (1 / 12 + leans**2) / (0.5 - leans))

    def time_since(stop: np.ndarray, age: np.ndarray) -> np.ndarray:
        elapsed = np.maximum(stops[stop] - age, 0)
        within = np.minimum(elapsed, widths[stop])
        x = within / np.maximum(widths[stop], 1e-300)
        return within * x * (0.5 - leans[stop] * (3 - 2 * x)) + elapsed - within

    def lived(age: np.ndarray) -> np.ndarray:
        """The mean time alive before an age."""
        x = np.clip((stops[birth] - age) / np.maximum(widths[birth], 1e-300), 0, 1)
        brief = briefs[birth] * x * x * (3 - 2 * x)
        return np.where(birth == death, brief, time_since(birth, age) - time_since(death, age))

    whole = lived(stops[death + 1])
    x = np.clip(np.array([lived(old), lived(young)]) / whole, 0, 1)
    hat = under_hat(x, widths[death] == 0)
    return np.maximum(np.c_[x[1] - x[0], hat[1] - hat[0]], 0) * (whole / (old - young))[:, None]
