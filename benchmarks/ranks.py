"""Rank tests for simulation-based calibration.

If data are simulated from the prior and the sampler is right, the rank of each true value among
its posterior draws is uniform.
"""

import numpy as np
import pandas as pd
import scipy.stats

FAMILY_LEVEL = 0.01


def fractional_rank(truth, draws, rng):
    """The truth's place among the draws, on (0, 1), with ties broken at random."""
    draws = np.ravel(draws)
    below, tied = np.sum(draws < truth), np.sum(draws == truth)
    return (below + rng.uniform() * (tied + 1)) / (draws.size + 1)


def rank_table(ranks):
    """For each column of ranks: the central 95% coverage and a p-value for uniformity.

    Neyman's smooth test on four Legendre terms sees bias, wrong spread, skew and wrong tails.
    """
    rows = {}
    for name, column in pd.DataFrame(ranks).items():
        centred = 2 * column.dropna().to_numpy() - 1
        terms = np.polynomial.legendre.legvander(centred, 4)[:, 1:] * np.sqrt([3, 5, 7, 9])
        statistic = len(centred) * np.sum(terms.mean(axis=0) ** 2)
        rows[name] = {
            "replicates": len(centred),
            "coverage": np.mean(np.abs(centred) < 0.95),
            "p_value": scipy.stats.chi2.sf(statistic, 4),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def is_calibrated(table):
    """The verdict on a `rank_table`, at the 1% level after Bonferroni's correction."""
    return bool(table["p_value"].min() > FAMILY_LEVEL / len(table))
