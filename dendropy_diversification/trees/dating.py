"""Node ages from branch lengths, and the checks that a dated tree must pass."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.building import build_tree
from dendropy_diversification.trees.flat import FlatTree, describe_nodes, flatten, is_skbio_tree

# All three are shares of the crown age.
ZERO_LENGTH = 1e-7
_ROUNDING = 1e-4
_COARSEST_ROUNDING = 2e-3


def check_tip_labels(flat: FlatTree) -> None:
    """Refuse missing and repeated tip labels."""
    counts = Counter(flat.tip_labels)
    if "" in counts:
        places = [place for place, label in enumerate(flat.tip_labels, 1) if not label]
        raise InputError(
            f"Tips without a label, counted from the left: {name_some(places)}. "
            "Give every tip a name."
        )
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise InputError(
            f"Tip labels that occur more than once: {name_some(repeated)}. "
            "Keep one tip for each species, or rename them."
        )


def _checked_lengths(flat: FlatTree) -> NDArray[np.float64]:
    """Branch lengths with the stem set to zero."""
    check_tip_labels(flat)
    length = flat.length.copy()
    length[: flat.crown + 1] = 0
    missing = np.flatnonzero(~np.isfinite(length))
    if 0 < len(missing) == len(length) - flat.crown - 1:
        raise InputError(
            "The tree has no branch lengths, so it is not dated. Use a tree with lengths in "
            "units of time, such as one from BEAST, treePL or MCMCTree."
        )
    if len(missing):
        raise InputError(
            f"Branch lengths are missing or not finite above "
            f"{name_some(describe_nodes(flat, missing))}. Give every branch its duration."
        )
    height = _walks.sum_from_root(flat.parent, np.abs(length)).max()
    negative = np.flatnonzero(length < -ZERO_LENGTH * height)
    if len(negative):
        raise InputError(
            f"Branch lengths are negative above {name_some(describe_nodes(flat, negative))}. "
            "Summary trees with mean or median node heights can have these: summarise again "
            "with common-ancestor heights (TreeAnnotator's -heights ca)."
        )
    if height and not 1e-100 < height < 1e100:
        raise InputError(f"The tree's height is {height:g}. Rescale it to a usual unit of time.")
    return np.maximum(length, 0)


def _reaches_present(flat: FlatTree, length: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the tips that fall short of the youngest by no more than rounding."""
    depth = _walks.sum_from_root(flat.parent, length)
    height = depth.max()
    tolerance = np.full(len(depth), _ROUNDING * height)
    for unit in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        if np.allclose(length / unit, np.round(length / unit), rtol=0, atol=1e-6):
            # Lengths written with few decimals: errors add up along both paths, to five sd.
            steps = _walks.sum_from_root(flat.parent, length > 0)
            steps += steps[np.argmax(depth)]
            written = unit * np.minimum(steps / 2, 1.5 * np.sqrt(steps))
            tolerance = np.maximum(tolerance, np.minimum(written, _COARSEST_ROUNDING * height))
            break
    return (flat.n_children == 0) & (height - depth <= tolerance)


def _ages(flat: FlatTree) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Node ages, and the ages that the lengths give before any repair."""
    length = _checked_lengths(flat)
    depth = _walks.sum_from_root(flat.parent, length)
    raw = depth.max() - depth
    living = _reaches_present(flat, length)
    if living[flat.tips].all():
        # Measuring from the tips keeps errors made near the root out of young nodes.
        ages = _walks.longest_path_to_tip(flat.parent, length)
        has_length = (length > ZERO_LENGTH * ages[0]) | (flat.parent < 0)
        ages = ages[_walks.nearest_marked(flat.parent, has_length)]
    else:
        ages = raw.copy()
    ages[living] = 0
    stem = np.nan_to_num(flat.length[flat.crown : 0 : -1], posinf=0).clip(min=0)
    ages[: flat.crown] += np.cumsum(stem)[::-1]
    return ages, raw


def node_ages(flat: FlatTree) -> NDArray[np.float64]:
    """Return each node's age, counted back from the youngest tip.

    Fossil tips are allowed. Tips within rounding of the youngest get age 0.

    Raises
    ------
    InputError
        If a length is missing or negative, or a tip label is missing or repeated.
    """
    return _ages(flat)[0]


def ultrametric_ages(flat: FlatTree) -> tuple[NDArray[np.float64], list[str]]:
    """Return the node ages of a dated tree of living species, and notes on what was repaired.

    Raises
    ------
    InputError
        As `node_ages`, and if the tree is undated or has fossil tips or only one tip.
    """
    if len(flat.tips) < 2:
        raise InputError("The tree has only one tip. Rates need at least two.")
    ages, raw = _ages(flat)
    height = ages[flat.crown]
    if height == 0:
        raise InputError("Every branch has length 0, so the tree is not dated. Date it first.")
    early = flat.tips[ages[flat.tips] > 0]
    if len(early):
        raise InputError(_not_ultrametric(flat, early[np.argsort(-ages[early])], ages))
    notes = []
    spread = raw[flat.tips].max()
    if spread > 1e-12 * height:
        notes.append(
            f"Tip depths differed by up to {spread:.2g} ({spread / height:.1g} of the crown age). "
            "This was taken for rounding, and every tip was set to the present."
        )
    if flat.length[0] > 0 or flat.crown:
        notes.append("The branch above the crown was ignored.")
    if n_single := np.count_nonzero(flat.n_children[flat.crown :] == 1):
        notes.append(f"Nodes with one child ({n_single:,}) were not counted as speciations.")
    return ages, notes


def _not_ultrametric(flat: FlatTree, early: NDArray[np.intp], ages: NDArray[np.float64]) -> str:
    share = ages[early[0]] / ages[flat.crown]
    tips = name_some(f"{flat.labels[tip]} (by {ages[tip]:.3g})" for tip in early)
    message = (
        f"The tree is not ultrametric: {len(early):,} of {len(flat.tips):,} tips end before the "
        f"present, by up to {100 * share:.2g}% of the crown age: {tips}. "
    )
    if share < 0.02:
        message += (
            "That is more than rounding. If all are living species, the node heights were "
            "summarised or edited inconsistently: summarise again with common-ancestor heights, "
            "or extend the tips (extend_tips(tree)). "
        )
    else:
        message += (
            "If the lengths are substitutions, the tree is not dated: date it first, "
            "for example with BEAST, treePL or MCMCTree. "
        )
    return message + "If these tips are fossils, remove them with prune_fossils(tree)."


def _like(tree: Any, flat: FlatTree) -> Any:
    if isinstance(tree, FlatTree):
        return flat
    return build_tree(flat, output="skbio" if is_skbio_tree(tree) else "dendropy")


def prune_fossils(tree: Any) -> Any:
    """Return a new tree of the tips that reach the present.

    Nodes left with one child are removed, and the root becomes the living species' crown.
    The remaining nodes keep their ages, labels and annotations.

    Parameters
    ----------
    tree : dendropy.Tree, skbio.TreeNode or path
        A dated tree whose youngest tip is at the present. It is not changed.

    Returns
    -------
    dendropy.Tree or skbio.TreeNode
        A TreeNode if one was given.
    """
    flat = flatten(tree)
    ages = node_ages(flat)
    living = (flat.n_children == 0) & (ages == 0)
    if living.sum() < 2:
        raise InputError(
            f"Only {flat.labels[int(np.argmax(living))]} reaches the present, so no tree is left "
            "without the other tips. If they are not all fossils, the tree is not dated: "
            "date it first."
        )
    survives = _walks.sum_over_clade(flat.parent, living) > 0
    n_surviving = np.bincount(flat.parent[1:][survives[1:]], minlength=len(ages))
    keep = living | (n_surviving > 1)
    kept = np.flatnonzero(keep)
    above = _walks.nearest_marked(flat.parent, keep)[flat.parent[kept[1:]]]
    index = np.cumsum(keep) - 1
    pruned = FlatTree(
        np.r_[-1, index[above]],
        np.r_[np.nan, ages[above] - ages[kept[1:]]],
        [flat.labels[node] for node in kept.tolist()],
        {int(index[node]): found for node, found in flat.annotations.items() if keep[node]},
        flat.tree_annotations,
        flat.name,
    )
    return _like(tree, pruned)


def extend_tips(tree: Any) -> Any:
    """Return a new tree whose terminal branches all reach the youngest tip's age.

    Use it only when every tip is a living species and the tree is dated.

    Parameters
    ----------
    tree : dendropy.Tree, skbio.TreeNode or path
        It is not changed.

    Returns
    -------
    dendropy.Tree or skbio.TreeNode
        A TreeNode if one was given.
    """
    flat = flatten(tree)
    length = flat.length.copy()
    length[flat.tips] += _ages(flat)[1][flat.tips]
    return _like(tree, replace(flat, length=length))
