"""Random resolutions of polytomies under birth–death rates that vary across the tree."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.errors import InputError
from dendropy_diversification.trees import _resolving

# A polytomy's children times their distinct ages: the size of its table of sums.
MAX_CELLS = 4_000_000

_SPACING = 0.25
_LOG_RATES = np.arange(-3.5, 8, _SPACING)  # relative to the tree's pure-birth rate
_ROOT_SD = 2.0
_TURNOVERS = (0.0, 0.4, 0.7, 0.9)
_STEP_SDS = (0.03, 0.1, 0.2, 0.35, 0.6)
# Candidates for the longest unresolved branch, as quantiles of the resolved internal ones.
_LIMIT_QUANTILES = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.7)
_EVIDENCE_FOR_LIMIT = 2.0
_MOST_REFITS = 3
# Rates need hundreds of likelihoods, so for them a vast polytomy's children are binned by age.
_MOST_CELLS_FOR_RATES = 3000
_N_AGE_BINS = 10


class _RateFit(NamedTuple):
    log_evidence: float
    limit: float
    turnover: float
    posterior: NDArray[np.float64]


def _depth_factor(degree: int) -> float:
    """How far below a polytomy its splits reach, in units of the longest unresolved branch.

    A bound on each branch would not factorise. This one on the splits' ages leaves the same volume
    of resolutions, and is the same bound for three children.
    """
    log_shapes = math.lgamma(2 * degree - 1) - math.lgamma(degree)
    log_histories = math.lgamma(degree + 1) + math.lgamma(degree)
    # Both counts lack the same factor, 2^(1 - degree).
    return math.exp((log_shapes + math.lgamma(degree - 1) - log_histories) / (degree - 2))


def _random_walk(sd: float) -> NDArray[np.float64]:
    """Transition matrix of the log rate from one node to the next."""
    size, substeps = len(_LOG_RATES), 64
    flow = np.eye(size, k=1) + np.eye(size, k=-1)
    flow -= np.diag(flow.sum(axis=1))
    substep = np.eye(size) + flow * (sd / _SPACING) ** 2 / (2 * substeps)
    # A rare jump to any rate lets one odd clade differ without dragging its neighbours along.
    jump = 1e-6
    return (1 - jump) * np.linalg.matrix_power(substep, substeps) + jump / size


class PolytomySampler:
    """Draws the order and ages of the splits that a tree leaves open.

    The speciation rate takes a random walk from node to node. Its step size and the turnover are
    chosen by marginal likelihood, with every polytomy's resolutions summed out, and each draw
    takes a polytomy's rate from its posterior.

    Nodes are often unresolved because their branches are short. So a branch is taken to be
    unresolved with some probability if it is shorter than `limit`, and never otherwise. A tree
    that lacks short internal branches reveals that limit; otherwise it is infinite.

    Parameters
    ----------
    parent, age, fraction : ndarray
        A tree in preorder without one-child nodes or zero-length internal branches. An internal
        node at age 0 is a clade whose splits are undated.
    joins : ndarray, optional
        The age from which each node can join its sisters, where that is not its own.
    """

    def __init__(
        self,
        parent: NDArray[np.int32],
        age: NDArray[np.float64],
        fraction: NDArray[np.float64],
        joins: NDArray[np.float64] | None = None,
    ) -> None:
        self._joins = joins = age if joins is None else joins
        degree = np.bincount(parent[1:], minlength=len(parent))
        self._parent, self._age = parent, age
        self._splits = np.flatnonzero(degree).astype(np.int32)
        self.nodes = np.flatnonzero((degree > 2) | ((degree > 0) & (age == 0))).astype(np.int32)
        self._n_uniforms = 4 * int(degree[self.nodes].sum())
        self._n_tips = len(parent) - len(self._splits)

        children = (np.lexsort((joins[1:], parent[1:])) + 1).astype(np.int32)
        first_child = np.r_[0, np.cumsum(degree)].astype(np.int32)
        is_new = np.r_[True, (np.diff(parent[children]) != 0) | (np.diff(joins[children]) != 0)]
        n_ages = np.bincount(parent[children[is_new]], minlength=len(parent))
        cells = n_ages * (degree + 1)
        if cells.max() > MAX_CELLS:
            worst = np.argmax(cells)
            raise InputError(
                f"A polytomy at age {age[worst]:g} has {degree[worst]:,} children of "
                f"{n_ages[worst]:,} different ages, and their product is past the limit of "
                f"{MAX_CELLS:,}. Resolve it in part, or analyse its clades separately."
            )
        self._arrays = (parent, first_child, children, age, fraction, int(cells.max()))

        self._binned_age = joins.copy()
        for node in np.flatnonzero((cells > _MOST_CELLS_FOR_RATES) & (n_ages > _N_AGE_BINS)):
            own = children[first_child[node] : first_child[node + 1]]
            for group in np.array_split(own[joins[own] > 0], _N_AGE_BINS):
                self._binned_age[group] = joins[group].mean()

        self._left, self._right = np.full((2, 2 * self._n_tips - 1), -1, dtype=np.int32)
        self._left[self._splits] = children[first_child[self._splits]]
        self._right[self._splits] = children[first_child[self._splits] + 1]
        pure_birth = max(self._n_tips - 2, 1) / (age[parent[1:]] - age[1:]).sum()
        self.rates = pure_birth * np.exp(_LOG_RATES)

        self._wide = np.flatnonzero((degree > 2) & (age > 0))
        self._depths = np.array([_depth_factor(n) for n in degree[self._wide].tolist()])
        self._n_unresolved = int((degree[self._wide] - 2).sum())
        dated = self._splits[age[self._splits] > 0][1:]
        self._resolved_lengths = np.sort(age[parent[dated]] - age[dated])
        _, self.limit, self.turnover, self.rate_posterior = self._fit()

    def kernel(self, limit: float, binned: bool = False) -> _resolving.Polytomies:
        """The tree, with no unresolved branch longer than `limit`."""
        youngest = np.zeros(len(self._age))
        youngest[self._wide] = self._age[self._wide] - limit * self._depths
        entry = np.maximum(self._binned_age if binned else self._joins, youngest[self._parent])
        return _resolving.Polytomies(*self._arrays, entry)

    def _log_chance_of_gaps(self, limit: float) -> float:
        """How likely it is that, of the branches below `limit`, just these are unresolved."""
        counts = (self._n_unresolved, int(np.searchsorted(self._resolved_lengths, limit)))
        log_chance = sum(n * math.log(n / sum(counts)) for n in counts if n)
        return log_chance - _EVIDENCE_FOR_LIMIT * (limit < math.inf)

    def _fit(self) -> _RateFit:
        """Choose the rates given the limit, and the limit given the rates, in turn."""
        best = self._fit_rates(math.inf)
        if not (self._n_unresolved and len(self._resolved_lengths)):
            return best
        limits = np.unique(np.quantile(self._resolved_lengths, _LIMIT_QUANTILES, method="lower"))
        tried = {math.inf}
        for _ in range(_MOST_REFITS):
            limit = max(limits.tolist(), key=self._scorer(best))
            if limit in tried:
                break
            tried.add(limit)
            fit = self._fit_rates(limit)
            if fit.log_evidence <= best.log_evidence:
                break
            best = fit
        return best

    def _scorer(self, fit: _RateFit) -> Callable[[float], float]:
        """The log evidence for a limit, up to a constant, with other nodes' rates as in `fit`."""

        def log_likelihoods(limit: float) -> NDArray[np.float64]:
            return self.kernel(limit, binned=True).log_likelihoods(
                self.nodes, self.rates, fit.turnover
            )

        with np.errstate(divide="ignore"):
            from_neighbours = np.log(fit.posterior) - log_likelihoods(fit.limit)

        def score(limit: float) -> float:
            by_node = np.logaddexp.reduce(from_neighbours + log_likelihoods(limit), axis=1)
            return float(by_node.sum()) + self._log_chance_of_gaps(limit)

        return score

    def _fit_rates(self, limit: float) -> _RateFit:
        kernel = self.kernel(limit, binned=True)
        row_of = np.searchsorted(self._splits, np.arange(len(self._parent))).astype(np.int32)
        above = row_of[self._parent[self._splits]]
        walks = [_random_walk(sd) for sd in _STEP_SDS]
        best_evidence = -np.inf
        for turnover in _TURNOVERS:
            likelihood = kernel.log_likelihoods(self._splits, self.rates, turnover)
            likelihood[0] -= 0.5 * (_LOG_RATES / _ROOT_SD) ** 2
            peaks = likelihood.max(axis=1, keepdims=True)
            likelihood -= peaks
            np.exp(likelihood, out=likelihood)
            for walk in walks:
                belief = likelihood.copy()
                evidence = peaks.sum() + _resolving.pass_up(above, belief, walk)
                evidence += np.log(belief[0].sum())
                if evidence > best_evidence:
                    belief[0] /= belief[0].sum()
                    _resolving.pass_down(above, belief, walk)
                    best_evidence, best = evidence, (turnover, belief[row_of[self.nodes]])
        return _RateFit(best_evidence + self._log_chance_of_gaps(limit), limit, *best)

    def draw(
        self, rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
        """Return each node's left child, right child and age. New splits follow the old nodes."""
        below = self.rate_posterior[:, :-1].cumsum(axis=1) < rng.random((len(self.nodes), 1))
        left, right = self._left.copy(), self._right.copy()
        age = np.r_[self._age, np.zeros(len(left) - len(self._age))]
        self.kernel(self.limit).resolve(
            self.nodes,
            self.rates[below.sum(axis=1)],
            self.turnover,
            rng.random(self._n_uniforms),
            left,
            right,
            age,
        )
        return left, right, age
