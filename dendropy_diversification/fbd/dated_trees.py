"""A dated tree with fossil tips and sampled ancestors, as the ages of its events."""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.fbd.window import Age, Window, is_auto, sampling_chances
from dendropy_diversification.trees.dating import ZERO_LENGTH, node_ages
from dendropy_diversification.trees.flat import FlatTree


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


def tree_events(
    tree: FlatTree, extant_sampling: float | str, end_age: Age
) -> tuple[Events, Window, list[str]]:
    """Read a tree whose youngest tip is at `end_age`.

    A sampled ancestor is a fossil tip on a branch of no length, or a labelled node with one child.
    """
    end = 0.0 if is_auto(end_age) else check_number("end_age", end_age)
    rho, rho_fossil = sampling_chances(1.0 if is_auto(extant_sampling) else extant_sampling)
    if rho != rho_fossil:
        raise InputError("For a tree, extant_sampling is the share of living species in it.")
    if end > 0:
        rho = 0.0
    ages = node_ages(tree) + end
    tips = tree.n_children == 0
    living = tips & (ages == 0) & (rho > 0)
    lengths = ages[tree.parent] - ages
    on_lineage = tips & ~living & (tree.parent >= 0) & (lengths <= ZERO_LENGTH * (ages[0] - end))
    branches = tree.n_children - np.bincount(tree.parent[on_lineage], minlength=len(ages))
    labelled = np.array([bool(label) for label in tree.labels])
    fossils = (tips & ~living) | ((tree.n_children == 1) & labelled)
    last_finds = (branches == 0) & ~living & ~on_lineage
    splits = np.repeat(ages, np.maximum(branches - 1, 0))
    root = float(np.concatenate([splits, ages[fossils], [end]]).max())
    stem = float(ages[0] - root + np.nan_to_num(tree.length[0]))
    events = Events(splits, ages[fossils], ages[last_finds], int(living.sum()), root, stem)

    notes = [
        f"The tree has {events.n_living:,} living tips, {len(events.last_finds):,} fossil tips "
        f"and {len(events.fossils) - len(events.last_finds):,} sampled ancestors."
    ]
    if is_auto(end_age) and events.n_living == 1:
        notes.append(
            "The one youngest tip was taken to be alive. For a fossil, give its age as end_age."
        )
    if is_auto(extant_sampling) and rho:
        notes.append("Every living species was taken to be in the tree (extant_sampling=1).")
    if n_polytomies := int((branches > 2).sum()):
        notes.append(f"Polytomies ({n_polytomies:,}) were counted as splits at one instant.")
    return events, Window(None, end, rho, rho), notes
