"""A dated tree with fossil tips and sampled ancestors, as the ages of its events."""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.fbd.limits import Age, is_auto
from dendropy_diversification.fbd.window import Window, sampling_chances
from dendropy_diversification.trees.dating import ZERO_LENGTH, node_ages, tip_status
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.fossil_tips import fossil_nodes


class Events(NamedTuple):
    """Ages of splits, of all fossils, and of the fossils that have no sampled descendants.

    `root` is the age of the oldest event, and `stem` the length of any branch above it.
    """

    splits: np.ndarray
    fossils: np.ndarray
    last_finds: np.ndarray
    n_living: int
    root: float
    stem: float
    n_polytomies: int


class DatedTree(NamedTuple):
    """Each node's age before the present, what those ages come to, and what was assumed."""

    ages: np.ndarray
    events: Events
    window: Window
    notes: list[str]


def date_tree(tree: FlatTree, extant_sampling: float | str, end_age: Age) -> DatedTree:
    """Read a tree whose youngest tip is at `end_age`.

    The process runs on to the present, where a tree without living tips has left no sample. Only
    if nothing was sampled there does it stop at the youngest tip.
    """
    youngest = 0.0 if is_auto(end_age) else check_number("end_age", end_age)
    rho, rho_fossil = sampling_chances(1.0 if is_auto(extant_sampling) else extant_sampling)
    if rho != rho_fossil:
        raise InputError("For a tree, extant_sampling is the share of living species in it.")
    has_living = rho > 0 and youngest == 0
    ages = (tip_status(tree)[0] if has_living else node_ages(tree)) + youngest
    events = find_events(tree, ages, has_living, ZERO_LENGTH)

    notes = [describe_tips(events)]
    if is_auto(end_age) and events.n_living == 1:
        notes.append(
            "The one youngest tip was taken to be alive. For a fossil, give its age as end_age."
        )
    if rho and youngest:
        notes.append(
            f"The time after {youngest:g} counts as searched without a find"
            + (", and the clade as extinct. " if rho == 1 else ", of fossils or living species. ")
            + "If the tree only stops there, give extant_sampling=0."
        )
    elif is_auto(extant_sampling):
        notes.append("Every living species was taken to be in the tree (extant_sampling=1).")
    if events.n_polytomies:
        notes.append(f"Polytomies ({events.n_polytomies:,}) were counted as splits at one instant.")
    return DatedTree(ages, events, Window(None, 0.0 if rho else youngest, rho, rho), notes)


def find_events(tree: FlatTree, ages: np.ndarray, has_living: bool, zero_length: float) -> Events:
    """With `has_living`, the tips of age 0 are alive.

    A sampled ancestor is a labelled node with one child, or a fossil tip on a branch no longer than
    the share `zero_length` of the tree's height.
    """
    living = (tree.n_children == 0) & (ages == 0) & has_living
    fossils, on_lineage = fossil_nodes(tree, ages, living, zero_length)
    branches = tree.n_children - np.bincount(tree.parent[on_lineage], minlength=len(ages))
    last_finds = (branches == 0) & ~living & ~on_lineage
    splits = np.repeat(ages, np.maximum(branches - 1, 0))
    root = float(np.concatenate([splits, ages[fossils], [ages.min()]]).max())
    stem = float(ages[0] - root + np.nan_to_num(tree.length[0]))
    n_living, n_polytomies = int(living.sum()), int((branches > 2).sum())
    return Events(splits, ages[fossils], ages[last_finds], n_living, root, stem, n_polytomies)


def describe_tips(events: Events) -> str:
    return (
        f"The tree has {events.n_living:,} living tips, {len(events.last_finds):,} fossil tips "
        f"and {len(events.fossils) - len(events.last_finds):,} sampled ancestors."
    )
