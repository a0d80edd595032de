"""ES-sim (Harvey and Rabosky 2018), to set `trait_test` beside on the same trees."""

import numpy as np
import pandas as pd

from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.statistics import dr


def p_value(
    tree: FlatTree, trait: pd.Series, rng: np.random.Generator, n_sims: int = 1000
) -> float:
    """Two-sided: the trait's correlation with log DR, among those of Brownian traits."""
    steps = rng.normal(size=(n_sims, len(tree.parent))) * np.sqrt(np.r_[0, tree.length[1:]])
    simulated = (_walks.sum_from_root(tree.parent, each)[tree.tips] for each in steps)
    traits = np.array([trait[tree.tip_labels], *simulated])
    traits -= traits.mean(axis=1, keepdims=True)
    correlations = traits @ np.log(dr(tree)) / np.linalg.norm(traits, axis=1)  # up to a factor
    observed = correlations[0]
    return 2 * min(np.mean(correlations >= observed), np.mean(correlations <= observed))
