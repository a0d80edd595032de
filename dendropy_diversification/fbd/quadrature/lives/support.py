"""The terms that the sums over lives keep.

A *pair* is a stop of birth and one of death. A *slot* is a pair that some reading may have lived.
The classes of multiplier come in *blocks*, and each pair and slot keeps a range of them.

Most terms are light. Dropping them would bias every sum one way, so an even sample of them is
kept instead, and each stands in for those around it. Not so for the unseen lives: their chances
must never add up to more than 1, or the likelihood has no bound.
"""

from typing import NamedTuple, Self

import numpy as np

from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.patterns import Patterns

_REACH, _UNSEEN_REACH = 9.0, 14.0  # in expected births and deaths of one lineage
_MOST_TERMS = 1e8
_CAUTION = 0.7  # below 1, light terms are kept more often than their weight asks, as it may grow
_FAINT_BLOCK, _FAINT_TERM = 1.5e-3, 1e-5  # of the lightest weight that is always kept
_NEGLIGIBLE = 1e-8
# A term that stood for more than its neighbours would make a false peak where it grows heavy. An
# end at the entry, a pulse or survival has no neighbours. These go by the number of such ends.
_MOST_MULTIPLES, _FAVOURS = np.array([150, 32, 8]), np.array([1, 2, 10])
_UNSEEN_WEIGHT = 0.0004  # unseen lives that count as much as the heaviest slot of a lone taxon
_PAIR_FAVOUR = 10  # a pair's error is shared by all its slots
# Steps of a lattice by cell of birth, cell of death and reading, at which no rows line up.
_LATTICE = 0.7548776662, 0.5698402910, 0.6180339887


class Support(NamedTuple):
    """Pairs are in order of birth, then of death. Pair k has the slots from ``offsets[k]``."""

    birth: np.ndarray
    death: np.ndarray
    blocks: np.ndarray  # by pair, the first and the one after the last
    offsets: np.ndarray
    reading: np.ndarray
    slot_blocks: np.ndarray
    slot_multiples: np.ndarray  # how many each stands for

    @property
    def pair(self) -> np.ndarray:
        """By slot."""
        return np.repeat(np.arange(len(self.birth), dtype=np.intc), np.diff(self.offsets))

    def taken(self, pairs: np.ndarray) -> Self:
        """With these pairs, which may repeat, and their slots."""
        counts = np.diff(self.offsets)[pairs]
        offsets = np.r_[0, np.cumsum(counts)]
        slots = np.repeat(self.offsets[pairs] - offsets[:-1], counts) + np.arange(offsets[-1])
        return type(self)(*[*(a[pairs] for a in self[:3]), offsets, *(a[slots] for a in self[4:])])

    def refined(self, parent: np.ndarray) -> Self:
        """For stops that are parts of the `parent` ones."""
        index = np.full((parent[-1] + 1,) * 2, -1, np.intc)
        index[self.birth, self.death] = np.arange(len(self.birth))
        index = index[np.ix_(parent, parent)]
        birth, death = _pairs(index >= 0)
        return self.taken(index[birth, death])._replace(birth=birth, death=death)

    def n_refined(self, parts: np.ndarray) -> int:
        """The slots that there would be, were each stop in so many parts; or a few more."""
        return int(np.diff(self.offsets) @ (parts[self.birth] * parts[self.death]))

    def with_blocks_split(self) -> Self:
        """For twice as many classes."""
        return self._replace(blocks=2 * self.blocks, slot_blocks=2 * self.slot_blocks)


class Weights:
    """The lives that are expected by block (column): `sampled` by slot, and `unseen` by pair."""

    def __init__(
        self,
        support: Support,
        cells: Cells,
        patterns: Patterns,
        sampled: np.ndarray,
        unseen: np.ndarray,
    ) -> None:
        self._n_points = np.sum(cells.widths[cells.stations[np.array(support[:2])]] == 0, axis=0)
        totals, pair = sampled @ np.ones(sampled.shape[1], np.float32), support.pair
        pattern = patterns.readings.pattern[support.reading]
        units = np.zeros(len(patterns.counts), np.float32)
        np.maximum.at(units, pattern, totals)
        # The errors of a pattern's taxa add up, where those of different patterns cancel.
        units /= np.sqrt(patterns.counts)
        self._slots = np.flatnonzero(totals > _NEGLIGIBLE * units[pattern])
        self._sampled = sampled[self._slots] / units[pattern[self._slots], None]
        self._support, self._pair = support, pair[self._slots]
        self._unseen = unseen / _UNSEEN_WEIGHT
        self._totals = self._sampled.sum(axis=1)
        self._pairs = np.bincount(pair, totals, len(unseen))
        np.maximum.at(self._pairs, self._pair, self._totals.astype(float))
        self._pairs *= _PAIR_FAVOUR
        places = np.cumsum(np.where(cells.widths[cells.stations] > 0, 1, _LATTICE[2]))
        phases = _LATTICE[0] * places[support.birth] + _LATTICE[1] * places[support.death]
        self._phases = (phases[self._pair] + _LATTICE[2] * support.reading[self._slots]) % 1

    def trimmed(self) -> Support:
        """Without the terms that no thinning would keep."""
        support = self._support
        offsets = np.searchsorted(self._slots, support.offsets)
        is_used = (np.diff(offsets) > 0) | (self._unseen > _NEGLIGIBLE).any(axis=1)
        slots = (one[self._slots] for one in support[4:])
        return Support(*support[:3], offsets, *slots).taken(np.flatnonzero(is_used))

    def _chances(self, lightest: float) -> tuple[np.ndarray, np.ndarray]:
        """Of keeping each pair, and each slot."""
        favours, is_used = _FAVOURS[self._n_points], (self._unseen > lightest).any(axis=1)
        of_pairs = np.where(is_used, 1, _chances(self._pairs, lightest, favours))
        of_slots = _chances(self._totals, lightest, favours[self._pair])
        return of_pairs, np.minimum(of_slots, of_pairs[self._pair])

    def n_kept(self, lightest: float) -> float:
        """About how many slots `thinned` would keep."""
        return float(self._chances(lightest)[1].sum())

    def thinned(self, lightest: float) -> Support:
        """Terms of this weight or more are all kept. A pattern's heaviest weighs about 1."""
        support, is_used = self._support, self._unseen > lightest
        of_pairs, chances = self._chances(lightest)
        is_kept = _even_sample(of_pairs)
        given_pair = np.divide(
            chances, of_pairs[self._pair], out=0 * chances, where=is_kept[self._pair]
        )
        kept = np.flatnonzero(self._phases < given_pair)
        pair, sampled, chances = self._pair[kept], self._sampled[kept], chances[kept]
        least = np.minimum(_FAINT_BLOCK * lightest * chances, sampled.max(axis=1))
        has_block = sampled >= least[:, None]
        for block, flags in enumerate(has_block.T):
            is_used[pair[flags], block] = True
        # The kernel's loops are quickest where neighbours keep as many blocks.
        blocks = _ranges(has_block)
        order = np.lexsort((self._slots[kept], np.diff(blocks)[:, 0], pair))
        kept, pair, chances = kept[order], pair[order], chances[order]
        return Support(
            *support[:2],
            _ranges(is_used),
            np.searchsorted(pair, np.arange(len(is_kept) + 1)),
            support.reading[self._slots[kept]],
            blocks[order],
            np.minimum(1 / chances, _MOST_MULTIPLES[self._n_points[pair]]).astype(np.float32),
        ).taken(np.flatnonzero(is_kept & is_used.any(axis=1)))


def _chances(weights: np.ndarray, lightest: float, favours: np.ndarray) -> np.ndarray:
    ratios = np.maximum(weights / lightest, 0).astype(float)
    return (ratios > _FAINT_TERM) * np.minimum(favours * ratios**_CAUTION, 1)


def _even_sample(chances: np.ndarray) -> np.ndarray:
    """Flags, each set with its chance, that are spread as evenly as can be."""
    return (np.diff(np.floor(np.cumsum(chances % 1) + 0.5), prepend=0) > 0) | (chances >= 1)


def _pairs(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns that are flagged, on or above the diagonal."""
    return np.divmod(np.flatnonzero(np.triu(flags)), len(flags))


def _ranges(flags: np.ndarray) -> np.ndarray:
    ends = flags.argmax(axis=1), flags.shape[1] - flags[:, ::-1].argmax(axis=1)
    return np.stack(ends, axis=1).astype(np.uint8)


def check_size(n_terms: int, cells: Cells, patterns: Patterns) -> None:
    if n_terms > _MOST_TERMS:
        raise UnsuitableError(
            f"{len(patterns.counts):,} distinct taxa in {len(cells.edges) - 1:,} cells of time are "
            "too many"
        )


def widest_support(cells: Cells, patterns: Patterns, events: np.ndarray, n_blocks: int) -> Support:
    """Every life that the fossils allow and that is not far too long.

    `events` are low figures for a lineage's births and deaths, by station.
    """
    stops, stations, readings = cells.stops, cells.stations, patterns.readings
    last, (start, end) = stations[-1], cells.edges[[0, -1]]
    old, young = np.clip(stops[:-1], end, start), np.clip(stops[1:], end, start)
    births, deaths = np.cumsum(events, axis=1)
    born, dying = births[stations], (deaths - events[1])[stations]  # at a stop's end and start

    def clock(totals: np.ndarray, ages: np.ndarray) -> np.ndarray:
        return np.interp(-ages, -cells.edges, totals[:-1])

    is_station = cells.widths[stations] == 0
    begins = (stations == 0) | ~is_station
    may_begin = begins[:, None] & ((old[:, None] > readings.born_by) | (stations == 0)[:, None])
    is_last, owner = (stations == last)[:, None], readings.pattern
    may_die = (young[:, None] < readings.alive_until) & ~patterns.is_living[owner]
    may_end = np.where(is_last, patterns.survival[owner] > 0, may_die) & (stations > 0)[:, None]
    # By stop and reading, how far a life that begins or ends there reaches beyond the fossils.
    early = clock(births, readings.oldest) - born[:, None]
    late = dying[:, None] - clock(deaths, readings.youngest)
    early, late = (
        np.where(is_allowed, np.maximum(beyond, 0), np.inf).astype(np.float32)
        for is_allowed, beyond in ((may_begin, early), (may_end, late))
    )
    sizes, found = np.zeros((len(stations),) * 2, int), []
    for b in np.flatnonzero(begins):
        own = np.flatnonzero(early[b] <= _REACH).astype(np.intc)
        is_slot = late[b:, own] <= _REACH - early[b, own]
        sizes[b, b:] = is_slot.sum(axis=1)
        found.append(np.broadcast_to(own, is_slot.shape)[is_slot])
        check_size(sum(map(len, found)) * n_blocks, cells, patterns)
    is_near = dying - deaths[stations, None] <= _UNSEEN_REACH
    birth, death = _pairs((sizes > 0) | begins[:, None] & (stations > 0) & is_near)
    offsets = np.r_[0, np.cumsum(sizes[birth, death])]
    whole = np.array([0, n_blocks], np.uint8)
    blocks, slot_blocks = (np.tile(whole, (n, 1)) for n in (len(birth), offsets[-1]))
    of_slots = np.concatenate(found), slot_blocks, np.ones(offsets[-1], np.float32)
    return Support(birth, death, blocks, offsets, *of_slots)
