"""Trees whose speciation depends on a trait, and traits that have no effect on a given tree."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd
from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.flat import FlatTree, preorder

Evolve = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
STEP = 0.02  # the mean chance of a split in one step


def quick_fit(tree: object, fraction: float, name: str, cache: Path | None) -> dd.ClaDSEstimator:
    """The default model, with fewer draws. A `cache` folder keeps it for the next run."""
    path = cache and cache / f"{name}.nc"
    if path and path.exists():
        return dd.load(path)
    settings = {"min_ess": 100, "max_rhat": 1.05, "random_state": 1, "n_jobs": 1, "progress": False}
    fit = dd.ClaDSEstimator(**settings).fit(tree, fraction)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        fit.save(path)
    return fit


def brownian(variance: float, pull: float = 0.0) -> Evolve:
    def evolve(values, time, rng):
        return values * np.exp(-pull * time) + rng.normal(0, np.sqrt(variance * time), len(values))

    return evolve


def switching(rate: float, n_states: int = 2) -> Evolve:
    def evolve(values, time, rng):
        moves = rng.random(len(values)) < rate * time
        return (values + moves * rng.integers(1, n_states, len(values))) % n_states

    return evolve


def grow(
    rng: np.random.Generator,
    n_tips: int,
    evolve: Evolve,
    rate_of: Callable[[np.ndarray], np.ndarray],
    *,
    sigma: float = 0.0,
    epsilon: float = 0.0,
    fraction: float = 1.0,
) -> tuple[FlatTree, pd.Series]:
    """A reconstructed tree and its trait. Each rate is `rate_of` its trait, times ClaDS's drift."""
    while True:
        parent, end, time = [-1, 0, 0], [0.0, 0.0, 0.0], 0.0
        alive, values, drift = np.array([1, 2]), np.zeros(2), np.zeros(2)
        while 0 < len(alive) < n_tips / fraction:
            rates = rate_of(values) * np.exp(drift)
            step = STEP / max(rates.mean(), rates.max() / 8, 1e-3)
            values, chance = evolve(values, step, rng), rng.random(len(alive)) / step
            splits = np.flatnonzero(chance < rates)
            stays = np.flatnonzero(chance >= rates * (1 + epsilon))
            for node in alive[splits]:
                end[node] = time + step * rng.random()
            time += step
            if len(stays) < len(alive):
                born = np.repeat(splits, 2)
                nodes = len(parent) + np.arange(len(born))
                parent += alive[born].tolist()
                end += [time] * len(born)
                alive, values = np.r_[alive[stays], nodes], np.r_[values[stays], values[born]]
                drift = np.r_[drift[stays], drift[born] + rng.normal(-(sigma**2), sigma, len(born))]
        if len(alive):
            step = rng.exponential(1 / np.sum(rate_of(values) * np.exp(drift)))
            ends = np.array(end)
            ends[alive] = time + step
            sampled = rng.permutation(len(alive))[:n_tips]
            trait = pd.Series(evolve(values, step, rng)[sampled], [f"t{k}" for k in alive[sampled]])
            return _reconstructed(np.array(parent, np.int32), ends, alive[sampled]), trait


def _reconstructed(parent: np.ndarray, end: np.ndarray, tips: np.ndarray) -> FlatTree:
    n_below = _walks.sum_over_clade(parent, np.isin(np.arange(len(parent)), tips))
    n_sampled_children = np.bincount(parent[1:], n_below[1:] > 0, len(parent))
    kept = (n_below > 0) & (n_sampled_children != 1)
    above = np.r_[-1, _walks.nearest_marked(parent, kept)[parent[1:]]]
    children: dict[int, list[int]] = {}
    for node in np.flatnonzero(kept):
        children.setdefault(above[node], []).append(node)
    nodes, parents = preorder(children[-1][0], lambda node: children.get(node, []))
    lengths = np.r_[0, (end[nodes] - end[above[nodes]])[1:]]
    return FlatTree(np.array(parents), lengths, [None if k in children else f"t{k}" for k in nodes])


def neutral_traits(tree: FlatTree, rates: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """One trait of each kind. `rates`, by tip, says which clades are fast."""
    parent, tips, n_nodes = tree.parent, tree.tips, len(tree.parent)
    length = np.r_[0, tree.length[1:]]
    length /= _walks.sum_from_root(parent, length).max()
    on_tips = np.zeros((2, n_nodes))
    on_tips[:, tips] = np.ones(len(tips)), np.log(rates) - np.log(rates).mean()
    size, lead = (_walks.sum_over_clade(parent, values) for values in on_tips)
    clades = np.flatnonzero((size >= 0.05 * len(tips)) & (size <= 0.6 * len(tips)) & (size > 2))

    def summed(changes: np.ndarray) -> np.ndarray:
        return _walks.sum_from_root(parent, changes)[tips]

    def diffused(variance: np.ndarray) -> np.ndarray:
        return summed(rng.normal(size=n_nodes) * np.sqrt(variance))

    def switched(rate: float, n_states: int) -> np.ndarray:
        n_moves = rng.poisson(rate * length) > 0
        last = _walks.nearest_marked(parent, n_moves | (parent < 0))
        return rng.integers(n_states, size=n_nodes)[last[tips]]

    anywhere = summed(np.arange(n_nodes) == rng.choice(clades))
    is_fastest = np.arange(n_nodes) == clades[np.argmax((lead / np.sqrt(size))[clades])]
    fastest, in_fastest = summed(is_fastest), _walks.sum_from_root(parent, is_fastest)
    from_root = np.maximum(in_fastest, _walks.max_over_clade(parent, is_fastest))
    traits = {
        "Brownian": diffused(length),
        "with noise": diffused(length) + rng.normal(0, 0.5, len(tips)),
        "noise alone": rng.normal(size=len(tips)),
        "skewed": np.exp(1.5 * diffused(length)),
        "changes at splits": diffused(np.ones(n_nodes)),
        "quicker in the fastest clade": diffused(length * (1 + 9 * in_fastest)),
        "quicker there and on the way": diffused(length * (1 + 9 * from_root)),
        "many jumps": diffused(length + rng.poisson(10 * length / length.sum())),
        "jumps in one clade": diffused(length) + 3 * anywhere,
        "jumps in the fastest clade": diffused(length) + 5 * fastest,
        "marks one clade": anywhere,
        "marks the fastest clade": fastest,
        "two states, slow": switched(1, 2),
        "two states, quick": switched(8, 2),
        "a rare state": switched(4, 8) == 0,
        "four states": np.array(list("abcd"))[switched(3, 4)],
        "quicker with the rate": diffused(length * np.exp(lead / size / np.log(rates).std())),
    }
    return pd.DataFrame(traits, tree.tip_labels)
