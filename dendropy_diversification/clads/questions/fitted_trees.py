"""The trees that a question is put to: a set's, or several resolutions of a tree's polytomies."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.questions.splits import FittedTree
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.runtime.checkpoints import nest, unnest

_MOST_TREES = 100  # of a set; more would hardly change the spread among them
_N_RESOLUTIONS = 10
_PREFIX = "set_trees"
_SHAPE = FittedTree._fields[:4]


def _shape(data: TreeData, seed: int, index: int, tips: Sequence[str]) -> list[np.ndarray]:
    tree = data.resolved(seed, index)
    node_of = dict(zip(data.flat.tip_labels, tree.node_of[data.flat.tips], strict=True))
    return [tree.parent, tree.age, tree.fraction, np.array([node_of[tip] for tip in tips])]


def _medians(posterior: xr.Dataset, draws: np.ndarray | slice = slice(None)) -> list[float]:
    values = [posterior.variables[name].values[:, draws] for name in FittedTree._fields[4:]]
    ordered = np.sort(np.reshape(values, (len(values), -1)))  # thrice as quick as np.median
    return ((ordered + ordered[:, ::-1])[:, ordered.shape[1] // 2] / 2).tolist()


def pack_trees(
    read: Callable[[int], TreeData], indices: Sequence[int], tips: Sequence[str], seed: int
) -> dict[str, np.ndarray]:
    """Evenly spaced trees of a set, as arrays to be saved with their fit."""
    kept = np.array(indices)[np.unique(np.linspace(0, len(indices) - 1, _MOST_TREES).astype(int))]
    shapes = zip(*(_shape(read(index), seed, index, tips) for index in kept.tolist()), strict=True)
    return nest(_PREFIX, {"index": kept} | dict(zip(_SHAPE, map(np.array, shapes), strict=True)))


def _check_living(data: TreeData) -> None:
    if data.circumstances.fossil_tips:
        raise InputError(
            "Trait tests and shifts() count the splits that a tree of living species shows, so "
            "they do not apply to a fit with fossil tips. Use clade_rates(), fit with jumps=True, "
            "or fit the tree that prune_fossils(tree) gives."
        )


def as_plain(tree: FittedTree, data: TreeData, posterior: xr.Dataset) -> FittedTree:
    """The tree in the warped time of its covariates, with the turnover that mu amounts to."""
    if "effect" in posterior:
        clock = data.timeline.new_clock()
        clock.set(np.median(posterior["effect"].values, axis=(0, 1)).tolist(), 0, ())
        tree = tree._replace(age=clock.warped(tree.age))
    if "mu" in posterior:
        rate = np.median(posterior["branch_geometric_mean"].values)
        tree = tree._replace(epsilon=float(np.median(posterior["mu"].values) / rate))
    return tree


def own_tree(data: TreeData, posterior: xr.Dataset, seed: int, index: int = 0) -> FittedTree:
    """The fitted tree or a set's summary tree, in its `index`-th resolution."""
    _check_living(data)
    return FittedTree._make(
        [*_shape(data, seed, index, data.flat.tip_labels), *_medians(posterior)]
    )


def all_trees(
    data: TreeData, saved: dict[str, np.ndarray], posterior: xr.Dataset, seed: int
) -> Iterator[FittedTree]:
    """A set that was saved in format 1 has only its summary tree."""
    _check_living(data)
    if packed := unnest(_PREFIX, saved):
        for place, index in enumerate(packed["index"]):
            medians = _medians(posterior, posterior["tree"].values == index)
            yield FittedTree._make([*(packed[name][place] for name in _SHAPE), *medians])
    else:
        for index in range(_N_RESOLUTIONS if data.has_polytomies else 1):
            yield own_tree(data, posterior, seed, index)
