"""A record's taxa, grouped by what is known of them. Those that are alike share every sum.

A pattern has one *reading*, or two (see `terms`). A reading's log weight is a sum of *features*,
each a function of the finds expected in some bins.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives.bins import Bins, tile_at
from dendropy_diversification.fbd.terms import EXACT, UNWATCHED

_Term = tuple[int, float, float, int]  # as the columns of `terms.Terms`


class Readings(NamedTuple):
    """The ages that bound each reading's life."""

    pattern: np.ndarray
    born_by: np.ndarray  # the youngest birth, were its oldest few finds strays
    alive_until: np.ndarray  # likewise the oldest death
    oldest: np.ndarray  # that any find may be
    youngest: np.ndarray
    first_exact: np.ndarray  # the oldest exact age, or minus infinity
    last_exact: np.ndarray  # the youngest, or infinity


class Patterns(NamedTuple):
    """The first `n_curved` features are logarithms. The rest are the finds expected themselves."""

    counts: np.ndarray
    is_living: np.ndarray
    survival: np.ndarray  # the chance of the status, for a species alive at the end
    n_exact: np.ndarray
    traits: np.ndarray  # NaN where missing
    readings: Readings
    terms: scipy.sparse.csr_array  # each feature's (column's) multiple in each reading
    features: np.ndarray  # rows of the first bin, and of the one after the last
    n_curved: int
    exact_finds: np.ndarray  # by bin
    repeats: np.ndarray  # how many counts are above 0, 1, ...: in most bins, and in the last
    place: np.ndarray  # of each taxon, when the species are listed pattern by pattern

    @property
    def of_species(self) -> np.ndarray:
        """Each one's pattern, in that list."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def find_patterns(model: RangeModel, bins: Bins) -> Patterns:
    """Group the taxa whose terms, status and traits are the same."""
    rows = list(zip(*(column.tolist() for column in bins.terms[1:]), strict=True))
    offsets, n_taxa = bins.terms.offsets.tolist(), len(model.taxa)
    traits = model.hypotheses.traits if model.hypotheses.trait_names else np.empty((n_taxa, 0))
    known = model.taxa["extant"].tolist(), model.survival_factors.tolist(), map(bytes, traits)
    members: dict[tuple, list[int]] = {}
    for taxon, facts in enumerate(zip(*known, strict=True)):
        first, second, after = offsets[2 * taxon : 2 * taxon + 3]
        key = (tuple(rows[first:second]), tuple(rows[second:after]), *facts)
        members.setdefault(key, []).append(taxon)
    unlisted = (), (), True, model.window.rho, bytes(np.full(traits.shape[1], np.nan))
    for taxon in range(n_taxa, n_taxa + model.n_unlisted):
        members.setdefault(unlisted, []).append(taxon)

    # The kernel's loops are quickest where neighbours have as many terms.
    keys = sorted(members, key=lambda key: (len(key[0]), key))
    read = [(i, one) for i, key in enumerate(keys) for one in (key[0], *filter(None, key[1:2]))]
    has_strays, end = model.prior.stray_share != 0, model.window.end
    limits = np.array([_limits(one, keys[i][2], has_strays, end) for i, one in read]).T
    is_exact, counts = bins.terms.kind == EXACT, bins.terms.n_fossils
    exact_bins = tile_at(bins, bins.terms.old[is_exact]) if is_exact.any() else np.empty(0, int)
    return Patterns(
        np.array([len(members[key]) for key in keys]),
        np.array([key[2] for key in keys]),
        np.array([key[3] for key in keys]),
        np.array([sum(term[3] for term in key[0] if term[0] == EXACT) for key in keys]),
        np.array([np.frombuffer(key[4]) for key in keys]),
        Readings(np.array([i for i, _ in read], np.intc), *limits),
        *_features([one for _, one in read], bins),
        np.bincount(exact_bins, counts[is_exact], len(bins.old)),
        _repeats(bins),
        np.argsort(np.concatenate([members[key] for key in keys]))[:n_taxa],
    )


def _repeats(bins: Bins) -> np.ndarray:
    counts = bins.terms.n_fossils * bins.is_counted
    is_last = (bins.terms.young <= bins.young[0]) & (bins.n_last > 0)
    size = counts.max() + 2
    tallies = np.bincount(counts + size * is_last, minlength=2 * size).reshape(2, size)
    return np.cumsum(tallies[:, :0:-1], axis=1)[:, ::-1]


def _limits(terms: tuple[_Term, ...], is_living: bool, has_strays: bool, end: float) -> list[float]:
    found = [term for term in terms if term[0] != UNWATCHED]
    exact = [term[1] for term in found if term[0] == EXACT]
    youngs = sorted(young for _, young, _, n in found for _ in range(n)) or [end]
    olds = sorted(old for _, _, old, n in found for _ in range(n)) or [end]
    n_strays = has_strays * min((len(olds) + is_living) // 2, 3 + len(olds) // 10)
    return [
        [end, *youngs][-1 - n_strays],
        end if is_living else olds[n_strays],
        olds[-1],
        end if is_living else youngs[0],
        max(exact, default=-np.inf),
        min(exact, default=np.inf),
    ]


def _features(
    readings: list[tuple[_Term, ...]], bins: Bins
) -> tuple[scipy.sparse.csr_array, np.ndarray, int]:
    own = {pair: j for j, pair in enumerate(zip(bins.young, bins.old, strict=True))}
    edge = {age: j for j, age in enumerate([*bins.old, bins.young[-1]])}
    cells: list[tuple[int, bool, int, int, int]] = []
    for i, terms in enumerate(readings):
        for kind, young, old, n in terms:
            if kind == UNWATCHED:  # as a difference of running totals, which readings share
                cells += [(i, True, 0, edge[young], 1), (i, True, 0, edge[old], -1)]
            elif bins.is_counted:
                cells.append((i, False, own[young, old], own[young, old] + 1, n))
            elif kind != EXACT:
                cells.append((i, False, edge[old], edge[young], n))
    table = np.array(cells, int).reshape(-1, 5)
    features, column = np.unique(table[:, 1:4], axis=0, return_inverse=True)
    places, shape = (table[:, 0], column.ravel()), (len(readings), len(features))
    terms_matrix = scipy.sparse.csr_array((table[:, 4].astype(np.float32), places), shape)
    return terms_matrix, features[:, 1:].T, int(np.sum(features[:, 0] == 0))
