"""Branches below which the rate differs from that of the surrounding tree.

Under ClaDS the rate changes at every split, and the prior spreads any large change over many, so
the draws of one branch's change say little. The evidence is taken from the splits themselves.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dendropy_diversification.clads.questions.splits import Splits
from dendropy_diversification.trees._walks import sum_over_clade

_SHAPE = 2.0  # of a regime's gamma prior: two rates are within a factor of 3 two times in three
_SAME_PLACE = 0.5  # the least ratio of sizes at which nested clades count as one place
_NUDGE = 1e-6


class Shift(NamedTuple):
    """`probability` is of a shift at or near the branch; `here` is that branch's share of it."""

    node: int
    probability: float
    here: float


class Found(NamedTuple):
    """A shift, with the nodes of its own regime and of the one around it."""

    shift: Shift
    inside: np.ndarray
    around: np.ndarray
    is_faster: bool


def _log_evidence(counts: np.ndarray, rate: float) -> np.ndarray:
    """Of the splits seen, given their exposure, if their rate has a prior with mean `rate`."""
    seen, exposure = counts
    scale = _SHAPE / rate
    constant = _SHAPE * np.log(scale) - special.gammaln(_SHAPE)
    return constant + special.gammaln(_SHAPE + seen) - (_SHAPE + seen) * np.log(scale + exposure)


class _Regimes:
    """The tree's branches, divided by shifts into regimes of one rate."""

    def __init__(self, splits: Splits, candidates: np.ndarray) -> None:
        self._splits, self._parent = splits, splits.tree.parent
        self._size = sum_over_clade(self._parent, np.ones(len(self._parent))).astype(int)
        # Before the data, one more shift is as likely as none, and on any branch alike.
        self._log_prior = np.full(len(self._parent), -np.inf)
        self._log_prior[candidates] = -np.log(len(candidates))
        # Both sides of the crown divide the tree alike. Rounding must not choose between them.
        sides = np.flatnonzero(self._parent == 0)
        self._log_prior[sides[np.argmax(self._size[sides])]] -= _NUDGE
        self._known: dict[tuple[object, ...], tuple[float, Shift]] = {}

    def members(self, start: int, others: list[int]) -> np.ndarray:
        """The nodes of the regime that begins at `start`, in preorder."""
        is_in = np.ones(self._size[start], bool)
        for node in others:
            if start < node < start + self._size[start]:
                is_in[node - start : node - start + self._size[node]] = False
        return start + np.flatnonzero(is_in)

    def enclosing(self, node: int, starts: list[int]) -> int:
        return max(start for start in [0, *starts] if start < node < start + self._size[start])

    def best(self, start: int, others: list[int], at: int | None = None) -> tuple[float, Shift]:
        """A further shift in a regime, and its log odds: the best one, or the best near `at`."""
        within = sorted(node for node in others if start < node < start + self._size[start])
        if (key := (start, at, *within)) not in self._known:
            self._known[key] = self._scan(self.members(start, within), at)
        return self._known[key]

    def _scan(self, nodes: np.ndarray, at: int | None) -> tuple[float, Shift]:
        start, first = int(nodes[0]), np.arange(len(nodes))
        n_before = np.cumsum(np.bincount(nodes - start + 1, minlength=self._size[start] + 1))
        stop = n_before[nodes - start + self._size[nodes]]
        sums = np.zeros((2, len(nodes) + 1))
        np.cumsum([self._splits.seen[nodes], self._splits.exposure[nodes]], axis=1, out=sums[:, 1:])
        inside, total = sums[:, stop] - sums[:, first], sums[:, -1:]
        rate = max(total[0, 0], 1) / total[1, 0]
        log_odds = _log_evidence(inside, rate) + _log_evidence(total - inside, rate)
        log_odds += self._log_prior[nodes] - _log_evidence(total, rate)
        log_odds[0] = -np.inf
        if log_odds.max() == -np.inf:
            return -np.inf, Shift(start, 0.0, 0.0)

        def near(place: int) -> np.ndarray:
            size, own = stop - first, stop[place] - place
            is_nested = (first < stop[place]) & (place < stop)
            is_alike = np.minimum(size, own) >= _SAME_PLACE * np.maximum(size, own)
            # A shift up on one side of the crown is a shift down on the other.
            is_rest = ~is_nested & (size + own >= len(nodes) - 1)
            return np.flatnonzero((is_nested & is_alike) | is_rest)

        around = first if at is None else near(int(np.searchsorted(nodes, at)))
        place = int(around[np.argmax(log_odds[around])])
        total_odds = float(np.logaddexp.reduce(log_odds[near(place)]))
        here = float(np.exp(log_odds[place] - total_odds))
        return total_odds, Shift(int(nodes[place]), float(special.expit(total_odds)), here)


def find_shifts(splits: Splits, candidates: np.ndarray, min_probability: float) -> list[Found]:
    """Add shifts among the `candidates` while one is probable enough.

    Each is then judged, and may move, given all the others, and the weakest are dropped.
    """
    regimes, least = _Regimes(splits, candidates), special.logit(min_probability)
    starts: list[int] = []
    offers = {0: regimes.best(0, starts)}
    while (offer := max(offers.values()))[0] >= least:
        node = offer[1].node
        outer = regimes.enclosing(node, starts)
        starts.append(node)
        offers |= {start: regimes.best(start, starts) for start in (outer, node)}

    def judged(node: int) -> tuple[float, Shift]:
        others = [start for start in starts if start != node]
        return regimes.best(regimes.enclosing(node, others), others, node)

    verdicts: list[tuple[float, Shift]] = []
    for _ in range(2 * len(starts) + 2):
        before, verdicts = list(starts), []
        for place in range(len(starts)):
            verdicts.append(judged(starts[place]))
            starts[place] = verdicts[-1][1].node
        if verdicts and min(verdicts)[0] < least:
            starts.remove(min(verdicts)[1].node)
        elif starts == before:
            break
    found = []
    for shift in (shift for log_odds, shift in verdicts if log_odds >= least):
        sides = [
            regimes.members(k, starts) for k in (shift.node, regimes.enclosing(shift.node, starts))
        ]
        own, other = (splits.seen[side].sum() / splits.exposure[side].sum() for side in sides)
        found.append(Found(shift, sides[0], sides[1], own > other))
    return found
