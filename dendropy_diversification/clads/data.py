"""A user's tree and sampling fractions, checked and ready for either engine."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from dendropy_diversification.clads.timeline import Circumstances, Timeline
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.runtime.checkpoints import KEPT, nest, unnest
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.trees._walks import max_over_clade
from dendropy_diversification.trees.binary import BinaryTree, Resolver
from dendropy_diversification.trees.dating import (
    ZERO_LENGTH,
    ages_with_fossils,
    node_ages,
    ultrametric_ages,
)
from dendropy_diversification.trees.flat import REMARKS, FlatTree
from dendropy_diversification.trees.floors import without_floors
from dendropy_diversification.trees.fossil_tips import Skeleton, sampled_ancestors, tree_of_tips
from dendropy_diversification.trees.fractions import SamplingFractions
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat
from dendropy_diversification.trees.io.sampling_tables import FractionsGiven, tip_fractions

# With fewer dated splits than one for this many tips, fits were seen not to converge.
_TIPS_FOR_EACH_DATED_SPLIT = 10
_SMALLEST_STAR = 6  # tips; a smaller tree says little however it is resolved
PLAIN = Circumstances()


class TreeData:
    """What ClaDS is fitted to. `checked` applies the rules; `from_arrays` never does.

    Attributes
    ----------
    ages : ndarray
        Each node's age, as the likelihood takes it.
    branches : ndarray
        The nodes of the user's tree, by preorder index, that have a branch below the crown.
    fractions : SamplingFractions
        By tip. A fossil's is a filler.
    circumstances : Circumstances
    is_ancestor : ndarray or None
        By node, for a tree that may have fossils.
    """

    def __init__(
        self,
        flat: FlatTree,
        fractions: SamplingFractions,
        ages: np.ndarray,
        notes: Sequence[str] = (),
        circumstances: Circumstances = PLAIN,
        is_ancestor: np.ndarray | None = None,
    ) -> None:
        self.flat = flat
        self.fractions = fractions
        self.ages = ages
        self._notes = notes
        self.circumstances = circumstances
        self.is_ancestor = is_ancestor
        self.branches = np.arange(flat.crown + 1, len(flat.parent))

    @classmethod
    def checked(
        cls,
        tree: TreeOrPath,
        sampling_fraction: FractionsGiven,
        circumstances: Circumstances = PLAIN,
        *,
        keep_floors: bool = False,
    ) -> Self:
        """Check a user's input. With `keep_floors`, even the shortest branches stay as given."""
        flat, is_ancestor = as_flat(tree), None
        if circumstances.fossil_tips:
            ages, notes = ages_with_fossils(flat, circumstances.end_age)
            is_ancestor = sampled_ancestors(flat, ages)
            skeleton = Skeleton(flat, ages, is_ancestor)
            notes += _fossil_notes(flat, ages, is_ancestor, skeleton)
            if not keep_floors:
                settled, on_floors = without_floors(skeleton.flat, ages[skeleton.kept])
                is_last = (flat.n_children == 0) & ~is_ancestor
                if on_floors:
                    ages = np.where(is_last, ages, settled[skeleton.node_of])
                    ages, notes = max_over_clade(flat.parent, ages), notes + on_floors
            fractions = _living_fractions(sampling_fraction, flat, ages)
        else:
            ages, notes = ultrametric_ages(flat)
            if not keep_floors:
                ages, on_floors = without_floors(flat, ages)
                notes += on_floors
            fractions = tip_fractions(sampling_fraction, flat)
        notes += [*fractions.notes, *fractions.cautions()]
        data = cls(flat, fractions, ages, notes, circumstances, is_ancestor)
        notes += data.timeline.notes
        return data

    def check_informative(self) -> None:
        """Refuse a star, on which a fit would run long and return little but its prior."""
        flat, ages = self._splits
        n_tips, inner = len(flat.tips), np.flatnonzero(flat.n_children > 1)[1:]
        zero = ZERO_LENGTH * self.crown_age
        n_dated = np.count_nonzero(
            (ages[inner] > zero) & (ages[flat.parent[inner]] > ages[inner] + zero)
        )
        if n_tips >= _SMALLEST_STAR + _TIPS_FOR_EACH_DATED_SPLIT * n_dated:
            raise InputError(
                "The tree holds next to no information on rates: it is a star or nearly so, and "
                f"dates {n_dated:,} of the {n_tips - 2:,} splits below its crown. Use a resolved "
                "tree, whose internal branches have lengths. Only model='yule', which needs little "
                "more than the crown age and the number of species, can be fitted to this one."
            )

    def share_taxa_of(self, given: "TreeData") -> None:
        """Build trees in the namespace of the user's tree, which the arrays do not carry."""
        self.flat = self.flat.with_taxa_of(given.flat)

    def to_arrays(self) -> dict[str, np.ndarray]:
        tree = self.flat.to_arrays()
        arrays = {REMARKS: tree.pop(REMARKS)} if REMARKS in tree else {}
        arrays |= nest("tree", tree)
        # Ages that merely follow from the lengths stay out of a checkpoint's digest.
        is_as_measured = np.array_equal(self.ages, node_ages(self.flat))
        arrays[f"{KEPT}.ages" if is_as_measured else "ages"] = self.ages
        arrays[f"{KEPT}.notes"] = np.frombuffer(json.dumps(self._notes).encode(), np.uint8)
        arrays["fraction.tips"] = self.fractions.tips
        arrays["fraction.backbone"] = np.array([self.fractions.backbone])
        if self.fractions.clades is not None:
            arrays["fraction.clades"] = self.fractions.clades.astype(np.int64)
        if self.is_ancestor is not None:
            arrays["fossil.ancestors"] = self.is_ancestor.astype(np.int8)
        return arrays | self.circumstances.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        fractions = SamplingFractions(
            arrays["fraction.tips"],
            float(arrays["fraction.backbone"][0]),
            clades=arrays.get("fraction.clades"),
        )
        flat = FlatTree.from_arrays(arrays | unnest("tree", arrays))
        kept = unnest(KEPT, arrays) | arrays
        if "ages" not in kept:  # format 1 used the ages as measured, and saved none
            return cls(flat, fractions, node_ages(flat))
        notes, circumstances = (
            json.loads(kept["notes"].tobytes()),
            Circumstances.from_arrays(arrays),
        )
        is_ancestor = arrays["fossil.ancestors"] > 0 if circumstances.fossil_tips else None
        return cls(flat, fractions, kept["ages"], notes, circumstances, is_ancestor)

    def is_same_as(self, other: "TreeData") -> bool:
        """Whether both have the same likelihood, whatever their annotations and order of tips."""

        def content(data: TreeData) -> np.ndarray:
            by_name = np.argsort(data.flat.tip_labels)
            sister_ages = data.ages[data.flat.parent[data.flat.tips]]
            return np.r_[np.sort(data.ages), sister_ages[by_name], data.fractions.tips[by_name]]

        ours, theirs = content(self), content(other)
        return (
            ours.shape == theirs.shape
            and np.allclose(ours, theirs, rtol=1e-6, atol=1e-9 * self.crown_age)
            and self.fractions.backbone == other.fractions.backbone
            # With fossil_tips, even having found no fossil is part of the data.
            and self.circumstances.fossil_tips == other.circumstances.fossil_tips
        )

    @cached_property
    def _resolver(self) -> Resolver:
        if (skeleton := self._skeleton) is None:
            return Resolver(self.flat, self.ages, self.fractions)
        fractions, joins = self.fractions, np.zeros(len(skeleton.kept))
        joins[skeleton.node_of[skeleton.ancestors]] = self.ages[skeleton.ancestors]
        if (living := self.is_living).any():
            clades = None if fractions.clades is None else fractions.clades[living]
            fractions = replace(fractions, tips=fractions.tips[living], clades=clades)
        return Resolver(*self._splits, fractions, joins)

    @cached_property
    def _skeleton(self) -> Skeleton | None:
        if self.is_ancestor is None:
            return None
        return Skeleton(self.flat, self.ages, self.is_ancestor)

    @property
    def _splits(self) -> tuple[FlatTree, np.ndarray]:
        """The tree in which every split is a speciation, and its ages."""
        if self._skeleton is None:
            return self.flat, self.ages
        return self._skeleton.flat, self.ages[self._skeleton.kept]

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.circumstances, self.crown_age)

    @property
    def is_living(self) -> np.ndarray:
        """By tip."""
        return self.ages[self.flat.tips] == 0

    @property
    def fossils(self) -> np.ndarray:
        """The nodes of those that count: fossil tips, and sampled ancestors below the crown."""
        if (skeleton := self._skeleton) is None:
            return np.empty(0, np.intp)
        ends = skeleton.kept[skeleton.flat.tips]
        return np.union1d(ends[self.ages[ends] > 0], skeleton.ancestors)

    @property
    def split_ages(self) -> np.ndarray:
        """One for each speciation in the tree."""
        flat, ages = self._splits
        return np.repeat(ages, np.maximum(flat.n_children - 1, 0))

    @property
    def end_ages(self) -> np.ndarray:
        """Of the tips that end a lineage."""
        flat, ages = self._splits
        return ages[flat.tips]

    @property
    def has_polytomies(self) -> bool:
        return self._resolver.n_polytomies > 0

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._resolver.notes]

    @property
    def crown_age(self) -> float:
        flat, ages = self._splits
        return float(ages[flat.crown])

    @cached_property
    def _length(self) -> float:
        flat, ages = self._splits
        return math.fsum((ages[flat.parent] - ages)[flat.crown + 1 :])

    @property
    def yule_rate(self) -> float:
        return max(len(self._splits[0].tips) - 2, 1) / self._length

    @property
    def fossil_density(self) -> float:
        """Fossils for each unit of branch length; of one fossil, if there are none."""
        return max(len(self.fossils), 1) / self._length

    def resolved(self, seed: int, index: int = 0) -> BinaryTree:
        """The bifurcating tree; with polytomies, their `index`-th resolution under `seed`."""
        tree = self._resolver.draw(stream(seed, Stream.RESOLUTION, index))
        return tree if self._skeleton is None else self._skeleton.with_ancestors(tree, self.ages)


def _living_fractions(given: FractionsGiven, flat: FlatTree, ages: np.ndarray) -> SamplingFractions:
    """Only living tips need a fraction. Fossils are given the whole clade's."""
    is_living = ages[flat.tips] == 0
    if isinstance(given, Real | SamplingFractions) or is_living.all():
        return tip_fractions(given, flat)
    if not is_living.any():
        raise InputError("The tree has no living tip, so sampling_fraction must be one number.")
    living = tip_fractions(given, tree_of_tips(flat, ages, (flat.n_children == 0) & (ages == 0)))
    overall = living.tips[0] if np.ptp(living.tips) == 0 else 1 / np.mean(1 / living.tips)
    tips, clades = np.full(len(is_living), overall), None
    tips[is_living] = living.tips
    if living.clades is not None:
        clades = np.full(len(is_living), -1)
        clades[is_living] = living.clades
    return replace(living, tips=tips, clades=clades)


def _fossil_notes(
    flat: FlatTree, ages: np.ndarray, is_ancestor: np.ndarray, skeleton: Skeleton
) -> list[str]:
    n_living, n_ancestors = np.count_nonzero(ages[flat.tips] == 0), int(is_ancestor.sum())
    n_ends = len(skeleton.flat.tips) - n_living
    notes = [
        f"The tree has {n_living:,} living tips, {n_ends:,} fossil tips and {n_ancestors:,} "
        "sampled ancestors. Fossils were taken to be found at random along lineages, and all to "
        "be in the tree."
    ]
    if n_living == 1:
        notes.append(
            "The one youngest tip was taken to be alive. For a fossil, give its age as end_age."
        )
    if n_living == 0:
        notes.append(
            f"The time after {ages.min():g} counts as searched without a find, of fossils or of "
            "living species."
        )
    if n_ignored := n_ancestors - len(skeleton.ancestors):
        notes.append(f"Sampled ancestors at or above the first split ({n_ignored:,}) were ignored.")
    elif flat.length[0] > 0 or flat.crown:
        notes.append("The branch above the crown was ignored.")
    return notes
