"""The splits seen on each branch, against those that a fit expects there.

A lineage of rate λ and age t leaves a visible split at the rate λ·p(λt), where p is the chance of a
sampled descendant. Taking p from the constant-rate process turns ClaDS into a Poisson regression
whose log rates diffuse along the tree. Unlike the draws, that has no Monte Carlo error, and it can
say how much of a given change in the true rates the smoothing would absorb.
"""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.clads.questions._diffusion import sister_variances, smooth
from dendropy_diversification.clads.questions._expected import expected_splits
from dendropy_diversification.trees._walks import sum_from_root

_MOST_STEPS = 50
_CLOSE_ENOUGH = 1e-3  # in log rate
_MOST_TURNOVER = 0.99  # above 1, no constant rate would leave the splits that are seen


class FittedTree(NamedTuple):
    """A bifurcating tree in preorder, from its crown, and its fit's posterior medians.

    `fraction` is each branch's sampling fraction; `tips` has the node of each of the fit's tips.
    """

    parent: np.ndarray
    age: np.ndarray
    fraction: np.ndarray
    tips: np.ndarray
    sigma: float
    alpha: float
    epsilon: float


class Splits:
    """The regression at its mode. Arrays are by node, for the branch above; the crown has none.

    Attributes
    ----------
    log_rate : ndarray
    seen, expected : ndarray
        The number of visible splits.
    exposure : ndarray
        The expected number for each unit of rate.
    response : ndarray
        The change in the log of the expected number, for a unit change in log rate.
    """

    def __init__(self, tree: FittedTree) -> None:
        self.tree = tree
        self.above = np.maximum(tree.parent, 0)
        self.length = tree.age[self.above] - tree.age
        self.seen = np.ones(len(tree.parent))
        self.seen[tree.tips] = self.seen[0] = 0
        log_rate = np.full(len(self.seen), np.log(max(self.seen.sum(), 1) / self.length.sum()))
        self._expect(np.exp(log_rate))
        for step in range(_MOST_STEPS):
            # The rate steps at hidden splits too. Recounting them for ever would run away.
            if step < 3:
                hidden = 2 * np.maximum(np.exp(log_rate) * self.length - self.expected, 0)
                n_steps = 1 + (hidden + hidden[self.above]) / 2
                self._variance = tree.sigma**2 * n_steps
                trend = sum_from_root(tree.parent, np.log(tree.alpha) * n_steps)
            offset = log_rate - trend
            change = self._smooth(self._precision * offset + self.surplus) - offset
            largest = np.abs(change).max()
            log_rate += change / max(largest, 1)
            self._expect(np.exp(log_rate))
            if largest < _CLOSE_ENOUGH:
                break
        self.log_rate = log_rate

    def _expect(self, rate: np.ndarray) -> None:
        tree, net = self.tree, 1 - min(self.tree.epsilon, _MOST_TURNOVER)
        self.expected, self.response = expected_splits(
            rate, tree.age, self.length, tree.fraction, net
        )
        self.exposure = self.expected / rate
        self._precision = self.response**2 * self.expected

    def _smooth(self, evidence: np.ndarray) -> np.ndarray:
        return smooth(self.tree.parent, self._variance, self._precision, evidence)

    @property
    def surplus(self) -> np.ndarray:
        """The log-likelihood's slope in each branch's log rate."""
        return self.response * (self.seen - self.expected)

    def sister_variances(self) -> np.ndarray:
        """By node, the variance of the difference in log rate that its daughters' clades show."""
        return sister_variances(self.tree.parent, self._variance, self._precision)

    def surplus_at_nodes(self, lag: float | np.ndarray) -> np.ndarray:
        """The same for log rates at the nodes, if a branch's lags that share behind its end's."""
        at_start = lag * self.response * self.expected
        return self.surplus + at_start - np.bincount(self.above, at_start, len(at_start))

    def information(self, mean: np.ndarray, rise: np.ndarray) -> float:
        """Fisher's information on the size of a pattern in the true log rates.

        The pattern is given by its `mean` on each branch and its `rise` along it. The part of it
        that the smoothing takes for ClaDS's own changes carries no information.
        """
        left = mean - self._smooth(self._precision * mean)
        return float(np.sum(self._precision * (mean * left + rise**2 / 12)))
