"""Trees of a given size from the model, also where nearly every run explodes before that size.

A run counts by its time at that size: one stopped on first reaching it is far too unbalanced, with
its splits far too young. The few runs that count are found by sequential Monte Carlo. A population
grows in stages, and after each those that are exploding give way to copies of the others. The last
weights undo that guidance, so it affects the variance and not the target.
"""

import numpy as np

from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation._sampling import Sampling
from dendropy_diversification.clads.simulation._shapes import Chances, ShapeRun
from dendropy_diversification.clads.simulation.forward import fewest_alive_for, most_alive_for
from dendropy_diversification.trees.binary import BinaryTree

# Stages are shorter where few lineages die, since a run's promise is then less a matter of luck.
_EPSILONS, _GROWTHS = (0, 0.6), (1.2, 1.4)  # in the number alive, from one stage to the next
_SHARES_OF_RUNS = (0.7, 1)  # that do equally well
_FIRST_STAGE = 4
_WARINESS = 0.743  # a fast run is worth less with each e-fold in which it may yet explode
_EVEN_ENOUGH = 0.7  # effective share of the runs, below which they are resampled


def _systematic(weights: np.ndarray, n_chosen: int, rng: np.random.Generator) -> np.ndarray:
    total = np.cumsum(weights)
    return np.searchsorted(total, total[-1] * (np.arange(n_chosen) + 1 - rng.random()) / n_chosen)


def share_of_runs(epsilon: float) -> float:
    """How many runs are needed at this turnover, for each one that is needed at a high one."""
    return float(np.interp(epsilon, _EPSILONS, _SHARES_OF_RUNS))


class Population:
    """`n_runs` runs toward trees of `n_tips`, whose memory serves one model after another."""

    def __init__(self, n_tips: int, fraction: float, n_runs: int, most_lineages: int) -> None:
        self._n_tips, self._fraction = n_tips, fraction
        sampling = Sampling(n_tips, fraction)
        self._runs = [ShapeRun(sampling, most_lineages) for _ in range(n_runs)]

    def replicates(
        self, parameters: Parameters, n_trees: int, rng: np.random.Generator
    ) -> list[BinaryTree]:
        """`n_trees` trees, or none if all runs die or pass `most_lineages`.

        The crown age has a prior flat in its logarithm, so lambda0 plays no part.
        """
        runs, chances = self._runs, Chances(parameters.process, rng)
        for run in runs:
            run.start(chances)
        weights = self._grow(float(np.interp(parameters.epsilon, _EPSILONS, _GROWTHS)), rng)
        most_alive = most_alive_for(self._n_tips, self._fraction, parameters.epsilon)
        for index in np.flatnonzero(weights).tolist():
            weights[index] *= runs[index].pass_size(most_alive)
        if not weights.any():
            return []
        nodes = np.arange(2 * self._n_tips - 1, dtype=np.int32)
        fractions = np.full(len(nodes), self._fraction)
        shapes = (runs[int(index)].held_tree() for index in _systematic(weights, n_trees, rng))
        return [BinaryTree(*shape, fractions, nodes) for shape in shapes]

    def _grow(self, growth: float, rng: np.random.Generator) -> np.ndarray:
        """Up to the least size that counts. Return the runs' weights, with the guidance undone."""
        runs, n_runs = self._runs, len(self._runs)
        weights, promise = np.ones((2, n_runs))
        last_stage = fewest_alive_for(self._n_tips, self._fraction)
        n_stages = max(int(np.log(last_stage / _FIRST_STAGE) / np.log(growth)), 0)
        for stage in range(n_stages, -1, -1):
            size, live = max(int(last_stage / growth**stage), 2), np.flatnonzero(weights)
            now = np.array([runs[index].grow_to(size) for index in live.tolist()])
            now **= 1 + _WARINESS * np.log(growth) * stage
            weights[live] *= now / promise[live]
            promise[live] = np.where(now > 0, now, 1)
            if not weights.any():
                return weights
            weights /= weights.max()
            if weights.sum() ** 2 < _EVEN_ENOUGH * n_runs * (weights @ weights):
                counts = np.bincount(_systematic(weights, n_runs, rng), minlength=n_runs)
                copies = np.flatnonzero(counts == 0)
                originals = np.repeat(np.arange(n_runs), np.maximum(counts - 1, 0))
                for copy, original in zip(copies.tolist(), originals.tolist(), strict=True):
                    runs[copy].become(runs[original])
                promise[copies], weights[:] = promise[originals], 1
        return weights / promise
