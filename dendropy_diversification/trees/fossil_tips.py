"""Trees with fossil tips and sampled ancestors."""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.errors import InputError
from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.belongings import WHOLE_TREE
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.dating import ZERO_LENGTH
from dendropy_diversification.trees.flat import FlatTree

Marks = NDArray[np.bool_]


def fossil_nodes(
    flat: FlatTree, ages: NDArray[np.float64], living: Marks, zero_length: float = ZERO_LENGTH
) -> tuple[Marks, Marks]:
    """Mark all fossils, and those of them that are tips on a branch of no length.

    A fossil is a tip that is not `living`, or a labelled node with one child. `zero_length` is a
    share of the tree's height.
    """
    tips = (flat.n_children == 0) & ~living
    is_short = (flat.parent >= 0) & (ages[flat.parent] - ages <= zero_length * np.ptp(ages))
    labelled = np.array([bool(label) for label in flat.labels])
    return tips | ((flat.n_children == 1) & labelled), tips & is_short


def sampled_ancestors(flat: FlatTree, ages: NDArray[np.float64]) -> Marks:
    """Mark the fossils that lie along a branch rather than end it. Tips of age 0 are alive."""
    fossils, on_lineage = fossil_nodes(flat, ages, (flat.n_children == 0) & (ages == 0))
    going_on = flat.n_children - np.bincount(flat.parent[on_lineage], minlength=len(ages))
    # Where nothing else goes on from a node, the first of its fossils ends the branch.
    on_lineage[1 + np.flatnonzero((going_on == 0) & (flat.n_children > 0))] = False
    return on_lineage | (fossils & (flat.n_children == 1))


def ancestors_as_tips(flat: FlatTree) -> FlatTree:
    """The tree with each labelled one-child node's name on a tip of no length below it."""
    is_named = (flat.n_children == 1) & np.array([bool(label) for label in flat.labels])
    if not is_named.any():
        return flat
    source = np.repeat(np.arange(len(is_named)), 1 + is_named)
    index = np.searchsorted(source, np.arange(len(is_named)))
    is_new = np.r_[False, np.diff(source) == 0]
    parent = np.where(is_new, index[source], index[flat.parent[source]])
    labels = [flat.labels[node] for node in source.tolist()]
    for node in index[is_named].tolist():
        labels[node] = None
    return replace(
        flat,
        parent=np.r_[-1, parent[1:]],
        length=np.where(is_new, 0, flat.length[source]),
        labels=labels,
        annotations={int(index[node]): found for node, found in flat.annotations.items()},
        remarks={},
    )


def tree_of_tips(flat: FlatTree, ages: NDArray[np.float64], tips: Marks) -> FlatTree:
    """The tree that joins some tips, without one-child nodes. Nodes keep all that they carry."""
    survives = _walks.sum_over_clade(flat.parent, tips) > 0
    n_surviving = np.bincount(flat.parent[1:][survives[1:]], minlength=len(ages))
    keep = tips | (n_surviving > 1)
    kept = np.flatnonzero(keep)
    above = _walks.nearest_marked(flat.parent, keep)[flat.parent[kept[1:]]]
    index = np.cumsum(keep) - 1
    return FlatTree(
        np.r_[-1, index[above]],
        np.r_[np.nan, ages[above] - ages[kept[1:]]],
        [flat.labels[node] for node in kept.tolist()],
        {int(index[node]): found for node, found in flat.annotations.items() if keep[node]},
        flat.tree_annotations,
        flat.name,
        {
            node if node == WHOLE_TREE else int(index[node]): found
            for node, found in flat.remarks.items()
            if node == WHOLE_TREE or keep[node]
        },
        flat.taxa,
    )


class Skeleton:
    """A tree without the tips that are sampled ancestors, so that every split is a speciation.

    Attributes
    ----------
    flat : FlatTree
    kept : ndarray
        The user's nodes that it has.
    node_of : ndarray
        For each of the user's nodes, the same node here; for a tip that was left out, its parent.
    ancestors : ndarray
        The user's nodes that are sampled ancestors. Those at or above the crown are left out.
    """

    def __init__(self, flat: FlatTree, ages: NDArray[np.float64], is_ancestor: Marks) -> None:
        keep = ~(is_ancestor & (flat.n_children == 0))
        self.kept = np.flatnonzero(keep)
        self.node_of = (np.cumsum(keep) - 1)[_walks.nearest_marked(flat.parent, keep)]
        parent = np.r_[-1, self.node_of[flat.parent[self.kept[1:]]]]
        self.flat = FlatTree(parent, flat.length[keep], list(compress(flat.labels, keep)))
        if len(self.flat.tips) < 2:
            raise InputError(
                "The tree has no split: its fossils are all sampled ancestors of one lineage."
            )
        crown_age = ages[self.kept[self.flat.crown]]
        self.ancestors = np.flatnonzero(is_ancestor & (ages < (1 - ZERO_LENGTH) * crown_age))

    def with_ancestors(self, tree: BinaryTree, ages: NDArray[np.float64]) -> BinaryTree:
        """A resolution of the skeleton, in terms of the user's nodes, which have these ages."""
        node_of = tree.node_of[self.node_of]
        nodes = self.ancestors[np.argsort(node_of[self.ancestors], kind="stable")]
        branches = node_of[nodes]
        along = np.clip(ages[nodes], tree.age[branches], tree.age[tree.parent[branches]])
        return replace(
            tree, node_of=node_of, ancestor_node=nodes, ancestor_branch=branches, ancestor_age=along
        )
