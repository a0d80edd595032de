"""A tree's clades, as runs of its tips."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.names import species_key

_LEAST_OVERLAP = 0.5  # of their union, for a clade to be named after a group
_MOST_IN_A_NAME = 3


class Clades:
    """Tips are given by their positions in ``flat.tips``, in ascending order.

    Attributes
    ----------
    first, n_tips : ndarray of int
        By node: its first tip, and how many it has.
    labels : dict of int to str
        The internal nodes that have a name, which a support value is not.
    """

    def __init__(self, flat: FlatTree) -> None:
        self._flat = flat
        is_tip = flat.n_children == 0
        self.first = np.cumsum(is_tip) - is_tip
        self.n_tips = _walks.sum_over_clade(flat.parent, is_tip).astype(int)
        labelled = ((node, flat.labels[node]) for node in np.flatnonzero(~is_tip).tolist())
        self.labels = {
            node: name for node, name in labelled if name and name.strip("0123456789./eE-")
        }

    @cached_property
    def _genera(self) -> list[str]:
        return [species_key(label).partition(" ")[0] for label in self._flat.tip_labels]

    def tips_of(self, node: int) -> np.ndarray:
        return self.first[node] + np.arange(self.n_tips[node])

    def above(self, tips: np.ndarray) -> int:
        """The most recent common ancestor."""
        holds_all = (self.first <= tips[0]) & (tips[-1] < self.first + self.n_tips)
        return int(np.flatnonzero(holds_all)[-1])

    def within(self, tips: np.ndarray) -> np.ndarray:
        """For each node, whether all of its tips are among these."""
        counted = np.r_[0, np.cumsum(np.bincount(tips, minlength=self.n_tips[0]))]
        return counted[self.first + self.n_tips] - counted[self.first] == self.n_tips

    def name(self, node: int, groups: Mapping[str, np.ndarray] | None = None) -> str:
        """Its label, else what it is among `groups`, else its genus or two tips that span it."""
        own = self.tips_of(node)
        ends = [species_key(self._flat.tip_labels[tip]) for tip in own[[0, -1]]]
        if node in self.labels or len(own) == 1:
            return self.labels.get(node, ends[0])
        span = " + ".join(ends)
        shared = {
            name: int(np.diff(np.searchsorted(tips, [own[0], own[-1] + 1]))[0])
            for name, tips in (groups or {}).items()
        }
        if groups and (met := sorted(filter(shared.get, shared), key=lambda name: -shared[name])):
            union = {name: len(own) + len(groups[name]) - shared[name] for name in met}
            best = max(met, key=lambda name: shared[name] / union[name])
            if shared[best] == union[best]:
                return best
            if shared[best] == len(own):
                is_most = len(own) > _LEAST_OVERLAP * union[best]
                return f"most of {best}" if is_most else f"{span}, in {best}"
            if 2 * sum(shared.values()) > len(own):
                others = "" if 1 < len(met) <= _MOST_IN_A_NAME else " and allies"
                return " + ".join(met[:_MOST_IN_A_NAME]) + others
        genus, last_genus = (end.partition(" ")[0] for end in ends)
        if genus != last_genus:
            return span
        genera = self._genera
        is_genus = genera.count(genus) == len(own) == genera[own[0] : own[-1] + 1].count(genus)
        return genus if is_genus else span
