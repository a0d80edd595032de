"""Posterior predictive checks of a tree's balance and of the timing of its splits."""

from collections.abc import Sequence

import numpy as np

from dendropy_diversification.clads.complete_trees import daughters
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation import observed_nodes, simulate_to_size
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.estimator import PredictiveCheck
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.statistics import colless, gamma

_FEWEST_TIPS = 5
_N_RESOLUTIONS = 5  # of a tree with polytomies, whose statistics are averaged


def _replicate(
    parameters: Parameters, n_tips: int, fraction: float, rng: np.random.Generator
) -> BinaryTree | None:
    """A tree of the observed size. On large ones, weighing several runs would change little."""
    n_living = n_tips / fraction
    try:
        lineages = simulate_to_size(
            parameters, fraction, n_tips, rng, max(500 / n_living, 1), int(1e5 + 50 * n_living)
        )
    except InputError:
        return None
    if lineages is None:
        return None
    last, parent = observed_nodes(lineages)
    fractions = np.full(len(last), fraction)
    return BinaryTree(*daughters(parent), parent, lineages["end"][last], fractions, last)


def check_tree_shape(
    data: TreeData, draws: Sequence[Parameters], seed: int, rng: np.random.Generator
) -> dict[str, PredictiveCheck]:
    """Colless's imbalance and Pybus and Harvey's gamma, in trees with as many tips as the data."""
    n_tips = len(data.flat.tips)
    if n_tips < _FEWEST_TIPS:
        return {}
    observed = [data.resolved(seed, i) for i in range(_N_RESOLUTIONS if data.has_polytomies else 1)]
    fraction = n_tips / np.sum(1 / data.fractions.tips)
    n_replicates = 200 if n_tips < 2000 else 80
    statistics = []
    for index in rng.integers(len(draws), size=n_replicates):
        if (tree := _replicate(draws[index], n_tips, min(fraction, 1), rng)) is not None:
            statistics.append((colless(tree), gamma(tree)))
    if len(statistics) < n_replicates / 2:
        return {}
    imbalances, gammas = np.array(statistics).T
    return {
        "imbalance": PredictiveCheck(float(np.mean(list(map(colless, observed)))), imbalances),
        "gamma": PredictiveCheck(float(np.mean(list(map(gamma, observed)))), gammas),
    }
