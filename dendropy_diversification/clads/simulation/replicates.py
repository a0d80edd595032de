"""Trees of a given size from the model, also where nearly every run explodes before that size.

A run counts by its time at that size: one stopped on first reaching it is far too unbalanced, with
its splits far too young. The few runs that count are found by sequential Monte Carlo. A population
grows in stages, and after each those that are exploding give way to copies of the others. The last
weights undo that guidance, so it affects the variance and not the target.
"""

import numpy as np

from dendropy_diversification.clads.histories.complete_trees import daughters
from dendropy_diversification.clads.histories.real_time import Lineages
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation._simulate import Simulator
from dendropy_diversification.clads.simulation.forward import (
    fewest_alive_for,
    most_alive_for,
    observed_nodes,
    sampled_at,
)
from dendropy_diversification.trees.binary import BinaryTree

_GROWTH = 1.4  # in the number alive, from one stage to the next
_FIRST_STAGE = 4
_WARINESS = 0.25  # a fast run is worth less with each stage in which it may yet explode
_EVEN_ENOUGH = 0.7  # effective share of the runs, below which they are resampled


def _systematic(weights: np.ndarray, n_chosen: int, rng: np.random.Generator) -> np.ndarray:
    total = np.cumsum(weights)
    return np.searchsorted(total, total[-1] * (np.arange(n_chosen) + 1 - rng.random()) / n_chosen)


def _reconstructed(lineages: Lineages, fraction: float) -> BinaryTree:
    last, parent = observed_nodes(lineages)
    fractions = np.full(len(last), fraction)
    return BinaryTree(*daughters(parent), parent, lineages["end"][last], fractions, last)


def replicates(
    parameters: Parameters,
    n_tips: int,
    fraction: float,
    *,
    n_runs: int,
    n_trees: int,
    most_lineages: int,
    rng: np.random.Generator,
) -> list[BinaryTree]:
    """`n_trees` trees from a population of `n_runs`, or none if all die or pass `most_lineages`.

    The crown age has a prior flat in its logarithm, so lambda0 plays no part.
    """
    runs = [Simulator(0.0, parameters.process, rng) for _ in range(n_runs)]
    weights, promise = np.ones((2, n_runs))
    last_stage = fewest_alive_for(n_tips, fraction)
    n_stages = max(int(np.log(last_stage / _FIRST_STAGE) / np.log(_GROWTH)), 0)
    for stage in range(n_stages, -1, -1):
        size = max(int(last_stage / _GROWTH**stage), 2)
        for index in np.flatnonzero(weights).tolist():
            now = runs[index].grow_to(size, most_lineages) ** (1 + _WARINESS * stage)
            weights[index], promise[index] = weights[index] * now / promise[index], now
        if not weights.any():
            return []
        weights /= weights.max()
        if weights.sum() ** 2 < _EVEN_ENOUGH * n_runs * (weights @ weights):
            counts = np.bincount(_systematic(weights, n_runs, rng), minlength=n_runs)
            originals = np.repeat(np.arange(n_runs), np.maximum(counts - 1, 0))
            for index, original in zip(
                np.flatnonzero(counts == 0).tolist(), originals, strict=True
            ):
                runs[index].become(runs[original])
                promise[index] = promise[original]
            weights[:] = 1

    most_alive = most_alive_for(n_tips, fraction, parameters.epsilon)
    moments = np.empty(n_runs)
    for index in np.flatnonzero(weights).tolist():
        duration, moments[index] = runs[index].pass_size(
            n_tips, fraction, most_alive, most_lineages, 0
        )
        weights[index] *= duration / moments[index] / promise[index]
    if not weights.any():
        return []
    return [
        _reconstructed(sampled_at(runs[at].held_lineages(), moments[at], n_tips, rng), fraction)
        for at in _systematic(weights, n_trees, rng).tolist()
    ]
