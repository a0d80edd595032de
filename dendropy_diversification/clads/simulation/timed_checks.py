"""Predictive checks where time has a scale of its own: under constant extinction, or with fossils.

Such trees cannot be grown to a given size and then rescaled. So clades of the data's age are
simulated, and those of about its size are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation.timed import TimedRun, TimedRuns
from dendropy_diversification.clads.timeline import Timeline
from dendropy_diversification.inference.estimator import PredictiveCheck
from dendropy_diversification.trees._walks import sum_over_clade
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.statistics import colless, gamma_of

_SIZE_FACTOR = 1.4  # a replicate has within this factor of the data's tips
_IMBALANCE_POWER = 4 / 3  # how Colless's index grows with the tips, across so narrow a range
_N_WANTED, _FEWEST = 200, 40
_RUNS_PER_DRAW, _MOST_DRAWS = 10, 1500
_LINEAGES_PER_TIP, _LEAST_CAP = 60, 20_000  # in one run
_MOST_LINEAGES = 20_000_000  # in all of them


class Shape(NamedTuple):
    """What the statistics need of a tree. Its tips are those that end a lineage."""

    n_tips: int
    n_living: int
    imbalance: float
    split_ages: np.ndarray
    fossil_ages: np.ndarray

    @classmethod
    def of_tree(cls, tree: BinaryTree) -> Self:
        ends = tree.age[tree.left < 0]
        fossils = np.r_[ends[ends > 0], tree.ancestor_age]
        n_living = int(np.count_nonzero(ends == 0))
        return cls(len(ends), n_living, colless(tree), tree.age[tree.left >= 0], fossils)

    @classmethod
    def of_run(cls, run: TimedRun) -> Self:
        parent, living = run.lineages["parent"], run.lineages["fate"] == Fate.SAMPLED
        n_fossils = np.bincount(run.hosts, minlength=len(parent))
        is_last = (n_fossils > 0) & (sum_over_clade(parent, n_fossils + living) == n_fossils)
        n_tips = sum_over_clade(parent, is_last | living)
        left, right = n_tips[1::2], n_tips[2::2]  # sisters are born side by side
        is_seen = (left > 0) & (right > 0)
        splits = run.lineages["start"][1::2][is_seen]
        imbalance = np.abs(left - right)[is_seen].sum()
        return cls(int(n_tips[0]), int(living.sum()), imbalance, splits, run.ages)

    def statistics(self, n_tips: int, has_fossils: bool) -> dict[str, float]:
        """As they would be in a tree of `n_tips`."""
        found = {"imbalance": self.imbalance * (n_tips / self.n_tips) ** _IMBALANCE_POWER}
        if not has_fossils:
            return found | {"gamma": gamma_of(self.split_ages)}
        n_fossils = len(self.fossil_ages)
        n_ancestors = n_fossils - (self.n_tips - self.n_living)
        return found | {
            "living share of tips": self.n_living / self.n_tips,
            "ancestors' share of fossils": n_ancestors / max(n_fossils, 1),
            "age of fossils": self.fossil_ages.sum() / max(n_fossils, 1),
        }


def check_timed(
    observed: Sequence[BinaryTree],
    draws: Sequence[Parameters],
    fraction: float,
    timeline: Timeline,
    rng: np.random.Generator,
) -> dict[str, PredictiveCheck]:
    """The checks of resolutions of one tree, or none if too few runs are of its size."""
    shapes, has_fossils = list(map(Shape.of_tree, observed)), timeline.circumstances.fossil_tips
    n_tips = shapes[0].n_tips
    cap = max(int(_LINEAGES_PER_TIP * n_tips / fraction), _LEAST_CAP)
    replicated: list[dict[str, float]] = []
    n_lineages = 0
    for index in rng.integers(len(draws), size=_MOST_DRAWS):
        runs = TimedRuns(draws[index], fraction, timeline, rng)
        made = (runs.run(cap) for _ in range(_RUNS_PER_DRAW))
        for shape in (Shape.of_run(run) for run in made if run):
            if 1 / _SIZE_FACTOR <= shape.n_tips / n_tips <= _SIZE_FACTOR:
                replicated.append(shape.statistics(n_tips, has_fossils))
        n_lineages += runs.n_lineages
        if len(replicated) >= _N_WANTED or n_lineages > _MOST_LINEAGES:
            break
    if len(replicated) < _FEWEST:
        return {}
    seen = [shape.statistics(n_tips, has_fossils) for shape in shapes]
    return {
        name: PredictiveCheck(
            float(np.mean([each[name] for each in seen])),
            np.array([each[name] for each in replicated]),
        )
        for name in seen[0]
    }
