"""Summary statistics of a tree's shape and node ages."""

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import FlatTree


def dr(flat: FlatTree) -> NDArray[np.float64]:
    """Return the DR statistic of each tip, in the order of ``flat.tips``.

    DR is one over the tip's equal-splits distinctness: each branch from the crown down is shared
    equally among the lineages it splits into. Zero-length branches count as part of a polytomy,
    so that an arbitrary resolution does not change the result.
    """
    ages = node_ages(flat)
    length = ages[flat.parent] - ages
    length[: flat.crown + 1] = 0
    keep = (length > 0) | (flat.n_children == 0) | (flat.parent < 0)
    index = np.cumsum(keep) - 1
    above = _walks.nearest_marked(flat.parent, keep)[flat.parent[keep][1:]]
    parent = np.r_[-1, index[above]].astype(np.int32)
    n_children = np.bincount(parent[1:], minlength=len(parent)).astype(np.float64)
    with np.errstate(divide="ignore"):
        return 1 / _walks.equal_splits(parent, length[keep], n_children)[index[flat.tips]]


def colless(binary: BinaryTree) -> float:
    """Return Colless's imbalance: the difference in tips between sisters, summed over splits."""
    n_tips = _walks.sum_over_clade(binary.parent, binary.left < 0)
    # In preorder the left clade fills the places up to the right daughter. A tip adds nothing.
    twice_on_left = np.abs(binary.right - binary.left) + 1
    return float(np.abs(twice_on_left - n_tips).sum())


def gamma(binary: BinaryTree) -> float:
    """Return Pybus and Harvey's γ, which is standard normal under pure birth; NaN for two tips."""
    return gamma_of(binary.age.compress(binary.left >= 0))


def gamma_of(split_ages: NDArray[np.float64]) -> float:
    """Return `gamma` for a tree of living species that has these splits."""
    ages = np.sort(split_ages)[::-1]
    n_tips = len(ages) + 1
    if n_tips < 3:
        return float("nan")
    lineage_time = np.cumsum(np.arange(2, n_tips + 1) * -np.diff(ages, append=0))
    return float((lineage_time[:-1].mean() / lineage_time[-1] - 0.5) * np.sqrt(12 * (n_tips - 2)))
