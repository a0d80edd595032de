"""Node ages from branch lengths, and the checks that a dated tree must pass."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.flat import FlatTree, describe_nodes
from dendropy_diversification.trees.units import unit_notes

# All of these are shares of the crown age.
ZERO_LENGTH = 1e-7
_ROUNDING = 1e-4
_COARSEST_ROUNDING = 2e-3
# Summarising or editing a tree leaves living tips this far short, so such a tip may be either.
_DOUBTFUL = 0.02
# The same, where no tip is shorter: a clade's only fossils are rarely all so young.
_DOUBTFUL_WITHOUT_FOSSILS = 0.05

_UNDATED = "Every branch has length 0, so the tree is not dated. Date it first."

# The annotation by which `mark_fossils` settles a doubt.
FOSSIL = "fossil"
# Where BEAST, RevBayes and MrBayes give the interval of a tip's age.
_AGE_INTERVALS = ("height_95%_HPD", "age_95%_HPD", "age_95%HPD", "height_95%HPD")


def check_tip_labels(flat: FlatTree) -> None:
    """Refuse missing and repeated tip labels, and name any faulty lengths along with them."""
    if faults := _label_faults(flat):
        _refuse(faults + _length_faults(flat))


def _refuse(faults: list[str]) -> None:
    if len(faults) == 1:
        raise InputError(faults[0])
    if faults:
        raise InputError("\n- ".join([f"The tree has {len(faults)} faults:", *faults]))


def _label_faults(flat: FlatTree) -> list[str]:
    counts = Counter(flat.tip_labels)
    faults = []
    if counts.pop("", 0):
        places = [place for place, label in enumerate(flat.tip_labels, 1) if not label]
        faults.append(
            f"Tips without a label, counted from the left: {name_some(places)}. "
            "Give every tip a name."
        )
    if repeated := [label for label, count in counts.items() if count > 1]:
        faults.append(
            f"Tip labels that occur more than once: {name_some(repeated)}. "
            "Keep one tip for each species, or rename them."
        )
    return faults


def _without_stem(flat: FlatTree) -> NDArray[np.float64]:
    length = flat.length.copy()
    length[: flat.crown + 1] = 0
    return length


def _length_faults(flat: FlatTree) -> list[str]:
    length = _without_stem(flat)
    missing = np.flatnonzero(~np.isfinite(length))
    if 0 < len(missing) == len(length) - flat.crown - 1:
        return [
            "The tree has no branch lengths, so it is not dated. Use a tree with lengths in "
            "units of time, such as one from BEAST, treePL or MCMCTree."
        ]
    faults = []
    if len(missing):
        faults.append(
            f"Branch lengths are missing or not finite above "
            f"{name_some(describe_nodes(flat, missing))}. Give every branch its duration."
        )
    length[missing] = 0
    height = _walks.sum_from_root(flat.parent, np.abs(length)).max()
    if len(negative := np.flatnonzero(length < -ZERO_LENGTH * height)):
        faults.append(
            f"Branch lengths are negative above {name_some(describe_nodes(flat, negative))}. "
            "Summary trees with mean or median node heights can have these: summarise again "
            "with common-ancestor heights (TreeAnnotator's -heights ca)."
        )
    if height and not 1e-100 < height < 1e100:
        faults.append(f"The tree's height is {height:g}. Rescale it to a usual unit of time.")
    return faults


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


def measured_ages(flat: FlatTree) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Node ages, and the ages that the lengths give before any repair.

    Faulty lengths are refused. Faulty labels alone are left to the caller, who may find more.
    """
    if faults := _length_faults(flat):
        _refuse(_label_faults(flat) + faults)
    length = np.maximum(_without_stem(flat), 0)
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

    Fossil tips are allowed. Tips within rounding of the youngest get age 0. This only measures:
    to decide which tips are alive, use `tip_status`. Saved fits of format 1 rest on these numbers.

    Raises
    ------
    InputError
        If a length is missing or negative, or a tip label is missing or repeated.
    """
    check_tip_labels(flat)
    return measured_ages(flat)[0]


def tip_status(flat: FlatTree) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each node's age, and mark the tips that are alive. Both models use this one rule.

    A tip is alive if it falls short of the youngest by no more than rounding. It is a fossil if it
    falls far short, is a sampled ancestor, has an age interval that excludes the present, or was
    marked by `mark_fossils`. Any other tip may be either, and the tree is refused.

    Call it on a user's tree whose youngest tip is at the present, and save the ages with the fit.
    The ages are those of `node_ages`, which never refuses for this reason: call that instead when
    the youngest tip is itself a fossil, and to load a fit of format 1.

    Raises
    ------
    InputError
        As `node_ages`, and if a tip may be either alive or a fossil.
    """
    ages, faults = measured_ages(flat)[0], _label_faults(flat)
    if len(doubtful := _doubtful_tips(flat, ages)):
        faults.append(_neither_alive_nor_fossil(flat, doubtful, ages))
    _refuse(faults)
    return ages, (flat.n_children == 0) & (ages == 0)


def _doubtful_tips(flat: FlatTree, ages: NDArray[np.float64]) -> NDArray[np.intp]:
    height = ages[flat.crown]
    short = flat.tips[ages[flat.tips] > 0]
    if np.any(ages[short] >= _DOUBTFUL_WITHOUT_FOSSILS * height):
        short = short[ages[short] < _DOUBTFUL * height]
    above = flat.parent[short]
    youngest_below = -_walks.max_over_clade(flat.parent, -ages)
    is_ancestor = (ages[above] - ages[short] <= ZERO_LENGTH * height) & (
        ages[short] - youngest_below[above] > _ROUNDING * height
    )

    def is_declared(tip: int) -> bool:
        found = flat.annotations.get(tip, {})
        return found.get(FOSSIL) in (True, "true", "True") or any(
            isinstance(ends := found.get(name), list)
            and all(isinstance(end, int | float) and end > _ROUNDING * height for end in ends)
            for name in _AGE_INTERVALS
        )

    return np.array([tip for tip in short[~is_ancestor].tolist() if not is_declared(tip)], np.intp)


def _shortfalls(flat: FlatTree, early: NDArray[np.intp], ages: NDArray[np.float64]) -> str:
    early = early[np.argsort(-ages[early], kind="stable")]
    share = ages[early[0]] / ages[flat.crown]
    tips = name_some(f"{flat.labels[tip]} (by {ages[tip]:.3g})" for tip in early)
    return (
        f"The tree is not ultrametric: {len(early):,} of {len(flat.tips):,} tips end before the "
        f"present, by up to {100 * share:.2g}% of the crown age: {tips}. "
    )


def _neither_alive_nor_fossil(
    flat: FlatTree, doubtful: NDArray[np.intp], ages: NDArray[np.float64]
) -> str:
    remedy = "extend_tips(tree)"
    if np.count_nonzero(ages[flat.tips]) > len(doubtful):
        remedy = f"mark_fossils(tree, min_age={1.01 * ages[doubtful].max():.3g})"
    return _shortfalls(flat, doubtful, ages) + (
        "That is more than rounding, but too little to show that they are fossils. If they are "
        "living species, the node heights were summarised or edited inconsistently: summarise "
        f"again with common-ancestor heights, or extend these tips ({remedy}). "
        "If they are fossils, say so with mark_fossils(tree)."
    )


def ages_with_fossils(flat: FlatTree, end_age: float) -> tuple[NDArray[np.float64], list[str]]:
    """Return the node ages of a tree whose youngest tip is at `end_age`, and notes on its unit.

    Above 0, every tip is a fossil. Otherwise `tip_status` decides.
    """
    ages = node_ages(flat) if end_age else tip_status(flat)[0]
    if len(flat.tips) > 1 and ages[flat.crown] == 0:
        raise InputError(_UNDATED)
    notes = unit_notes(flat.name, flat.tree_annotations, flat.annotations.get(0, {}))
    return ages + end_age, notes


def ultrametric_ages(flat: FlatTree) -> tuple[NDArray[np.float64], list[str]]:
    """Return the node ages of a dated tree of living species, and notes on what was repaired.

    Raises
    ------
    InputError
        As `node_ages`, and if the tree is undated or has fossil tips or only one tip.
    """
    if len(flat.tips) < 2:
        raise InputError("The tree has only one tip. Rates need at least two.")
    ages, raw = measured_ages(flat)
    height, faults = ages[flat.crown], _label_faults(flat)
    if height == 0:
        faults.append(_UNDATED)
    if ages[flat.tips].any():
        faults.append(_not_ultrametric(flat, ages))
    _refuse(faults)
    notes = unit_notes(flat.name, flat.tree_annotations, flat.annotations.get(0, {}))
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


def _not_ultrametric(flat: FlatTree, ages: NDArray[np.float64]) -> str:
    early = flat.tips[ages[flat.tips] > 0]
    if len(_doubtful_tips(flat, ages)) == len(early):
        return _neither_alive_nor_fossil(flat, early, ages) + (
            " Then fit them with fossil_tips=True, or remove them with prune_fossils(tree)."
        )
    return _shortfalls(flat, early, ages) + (
        "If the lengths are substitutions, the tree is not dated: date it first, for example with "
        "BEAST, treePL or MCMCTree. If these tips are fossils, fit them with fossil_tips=True, or "
        "remove them with prune_fossils(tree)."
    )
