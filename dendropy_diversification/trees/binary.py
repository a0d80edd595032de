"""The strictly bifurcating tree that the models see."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.dating import ZERO_LENGTH
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.fractions import SamplingFractions
from dendropy_diversification.trees.polytomies import PolytomySampler


@dataclass(frozen=True, eq=False)
class BinaryTree:
    """A bifurcating dated tree in preorder, whose node 0 is the crown.

    Attributes
    ----------
    left, right, parent : ndarray of int32
        Each node's neighbours; -1 for none.
    age : ndarray of float64
        Each node's age; 0 at the living tips.
    fraction : ndarray of float64
        The sampling fraction of the branch above each node.
    node_of : ndarray of int32
        For each node of the user's tree, the node here whose branch stands for the branch above
        it. A zero-length branch gets the branch that leads into its polytomy; the stem gets 0.
    ancestor_node, ancestor_branch, ancestor_age : ndarray
        Each sampled ancestor's node in the user's tree, and its place here, in order of branch.
    """

    left: NDArray[np.int32]
    right: NDArray[np.int32]
    parent: NDArray[np.int32]
    age: NDArray[np.float64]
    fraction: NDArray[np.float64]
    node_of: NDArray[np.int32]
    ancestor_node: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    ancestor_branch: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    ancestor_age: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))


def branch_fractions(
    parent: NDArray[np.int32], tips: NDArray[np.integer], fractions: SamplingFractions
) -> NDArray[np.float64]:
    """For each branch, the sampled share of the species that its living `tips` stand for.

    A branch with only fossils below it has its parent's.
    """
    if fractions.backbone == 1 and np.ptp(fractions.tips) == 0:
        return np.full(len(parent), fractions.tips[0])

    def on_tips(values: NDArray[np.floating] | float, elsewhere: float) -> NDArray[np.float64]:
        spread = np.full(len(parent), elsewhere, dtype=np.float64)
        spread[tips] = values
        return spread

    def uniform(values: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        most = _walks.max_over_clade(parent, on_tips(values, -np.inf))
        return most == -_walks.max_over_clade(parent, on_tips(-values, -np.inf)), most

    n_sampled = _walks.sum_over_clade(parent, on_tips(1, 0))
    n_species = _walks.sum_over_clade(parent, on_tips(1 / fractions.tips, 0))
    # Within a clade of one fraction, keep that very number: callers group branches by it.
    result = np.where(*uniform(fractions.tips), n_sampled / np.maximum(n_species, 1))
    if fractions.backbone < 1:
        clades = np.arange(len(tips)) if fractions.clades is None else fractions.clades
        result[~uniform(clades.astype(np.float64))[0]] *= fractions.backbone
    return result[_walks.nearest_marked(parent, n_sampled > 0)]


class Resolver:
    """Turns the user's tree into bifurcating ones.

    Parameters
    ----------
    flat : FlatTree
    ages : ndarray
        From `ultrametric_ages`.
    fractions : SamplingFractions
        From `tip_fractions`, for the tips of age 0.
    joins : ndarray, optional
        By node, an age on its branch below which no resolved split may fall.

    Attributes
    ----------
    n_polytomies : int
        The number of nodes that `draw` resolves at random.
    notes : list of str
        What was done, for the record of a fit.
    """

    def __init__(
        self,
        flat: FlatTree,
        ages: NDArray[np.float64],
        fractions: SamplingFractions,
        joins: NDArray[np.float64] | None = None,
    ) -> None:
        self._fractions = fractions
        nodes = np.arange(len(ages))
        zero = ZERO_LENGTH * ages[flat.crown]
        splits = flat.n_children > 1
        split_above = _walks.nearest_marked(flat.parent, splits)[flat.parent]
        collapsed = splits & (nodes > flat.crown) & (ages[split_above] - ages <= zero)
        keep = (flat.n_children != 1) & ~collapsed
        kept = np.flatnonzero(keep)
        standing_for = (np.cumsum(keep) - 1)[_walks.nearest_marked(flat.parent, keep)]
        # In preorder, a chain of one-child nodes runs straight on to the node at its end.
        ends = np.flatnonzero(flat.n_children != 1)
        self._node_of = standing_for[ends[np.searchsorted(ends, nodes)]]
        self._parent = np.r_[-1, standing_for[flat.parent[kept[1:]]]].astype(np.int32)
        self._tips = self._node_of[flat.tips[ages[flat.tips] == 0]]
        age = np.where(ages[kept] > zero, ages[kept], 0)
        degree = np.bincount(self._parent[1:], minlength=len(kept))
        n_undated = int(np.count_nonzero((degree > 0) & (age == 0)))
        n_wide = int(np.count_nonzero((degree > 2) & (age > 0)))
        self.n_polytomies = n_wide + n_undated
        self.notes = _notes(n_wide, int(collapsed.sum()), n_undated)
        if self.n_polytomies:
            fraction = branch_fractions(self._parent, self._tips, fractions)
            from_age = age.copy()
            if joins is not None:
                below_parent = age[self._parent[self._node_of]] - zero
                np.maximum.at(from_age, self._node_of, np.minimum(joins, below_parent))
            self._sampler = PolytomySampler(self._parent, age, fraction, from_age)
            if np.isfinite(limit := self._sampler.limit):
                self.notes.append(
                    "The tree has too few short internal branches, so the unresolved ones were "
                    f"taken to be shorter than about {limit:.3g}."
                )
            return
        children = np.argsort(self._parent[1:], kind="stable") + 1
        left, right = np.full((2, len(kept)), -1, dtype=np.int32)
        left[degree == 2], right[degree == 2] = children[::2], children[1::2]
        self._fixed = self._in_preorder(left, right, age)

    def draw(self, rng: np.random.Generator) -> BinaryTree:
        """Return a bifurcating tree: always the same one if there are no polytomies."""
        return self._in_preorder(*self._sampler.draw(rng)) if self.n_polytomies else self._fixed

    def _in_preorder(
        self, left: NDArray[np.int32], right: NDArray[np.int32], age: NDArray[np.float64]
    ) -> BinaryTree:
        order = _walks.binary_preorder(left, right)
        # The extra last entry sends "none" to itself.
        position = np.full(len(order) + 1, -1, dtype=np.int32)
        position[order] = np.arange(len(order))
        left, right = position[left[order]], position[right[order]]
        parent = np.full(len(order), -1, dtype=np.int32)
        splits = np.flatnonzero(left >= 0)
        parent[left[splits]] = parent[right[splits]] = splits
        fraction = branch_fractions(parent, position[self._tips], self._fractions)
        return BinaryTree(left, right, parent, age[order], fraction, position[self._node_of])


def _notes(n_wide: int, n_collapsed: int, n_undated: int) -> list[str]:
    notes = []
    if n_collapsed:
        notes.append(f"Zero-length internal branches ({n_collapsed:,}) were read as unresolved.")
    if n_wide:
        notes.append(
            f"Polytomies ({n_wide:,}) were averaged over birth-death resolutions of the order and "
            "ages of their splits."
        )
    if n_undated:
        notes.append(
            f"Clades of tips joined by zero-length branches ({n_undated:,}) were read as undated "
            "and averaged over birth-death ages. If such tips are one species, keep only one."
        )
    return notes
