"""Posterior predictive checks of a tree's balance and of the timing of its splits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.complete_trees import daughters
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation.replicates import Population, share_of_runs
from dendropy_diversification.clads.simulation.timed_checks import check_timed
from dendropy_diversification.clads.timeline import Timeline
from dendropy_diversification.inference.estimator import PredictiveCheck
from dendropy_diversification.trees._walks import sum_over_clade
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.statistics import colless, gamma

_FEWEST_TIPS = 5
_N_RESOLUTIONS = 5  # of a tree with polytomies, whose statistics are averaged
_N_DRAWS, _TREES_PER_DRAW = 40, 5
_FEWEST_RUNS, _MOST_RUNS = 16, 64  # under one draw of the parameters
_LINEAGES_PER_DRAW = 300_000  # which sets the number of runs
_LARGEST_RUN = 150_000  # lineages. The checks then take a few seconds
_LONGEST_RUN = 20  # times the lineages expected
_MOST_TIMED_SPECIES = 1500  # larger clades of a given age vary too widely in size to be matched

_ADVICE = {
    ("imbalance", True): "The tree is more lopsided than the model makes it. Differences between "
    "clades are probably understated: large shifts get smoothed into their neighbours, and a "
    "thinly sampled clade passes for a slow one. Give sampling fractions by clade, let rates vary "
    "if you have not, and fit the most unusual clades on their own.",
    (
        "imbalance",
        False,
    ): "The tree is more even than the model makes it. Fast lineages do not "
    "keep their lead as the model assumes, so rates within the fastest clades may be too high, and "
    "trees simulated from the parameters will be unlike yours. Check that the tips were not chosen "
    "to represent groups, such as one a genus, and compare fits of the main clades on their own.",
    (
        "gamma",
        True,
    ): "The tree has more young splits than the model makes. Tip rates and extinction "
    "may be too high. Check for populations or duplicates among the tips and for a sampling "
    "fraction that is too low, and use a model with extinction if you have not.",
    ("gamma", False): "The tree has fewer young splits than the model makes. If speciation slowed, "
    "as when fast clades fill up, the highest tip rates are too high. If young species are "
    "missing, tip rates and extinction are too low. Fit again with a lower sampling fraction, and "
    "the main clades on their own, and trust what the fits share.",
    ("living", True): "More of the tips are alive than the model makes, so the clade grew of late "
    "or its young fossils are missing. Try fossil_intervals, or trend=True.",
    ("living", False): "Fewer of the tips are alive than the model makes, so the clade declined, "
    "perhaps in mass extinctions, which the model lacks. Try trend=True or a covariate, and check "
    "the sampling fraction.",
    ("ancestors'", True): "More fossils are sampled ancestors than the model makes. Check that "
    "fossils of unknown position were not placed on branches, and that no species is in the tree "
    "twice. Extinction may be too low.",
    (
        "ancestors'",
        False,
    ): "Fewer fossils are sampled ancestors than the model makes. If the dating "
    "method allowed none, extinction is too high and the fossil rate too low: date the tree with "
    "sampled ancestors.",
    ("age", True): "The fossils are older than the model makes them. Try fossil_intervals, or "
    "trend=True if the clade slowed down.",
    ("age", False): "The fossils are younger than the model makes them, as when young rocks are "
    "better sampled. Try fossil_intervals.",
}


def advice_on(check: str, is_above: bool) -> str:
    """What a misfit means for the rates, and what to try."""
    return _ADVICE[check.split()[0], is_above]


def _run_size(n_alive: np.ndarray | float, epsilon: float) -> np.ndarray:
    """About how many lineages, dead ones too, a run makes before so many are alive."""
    return 2 * n_alive / np.maximum(1 - epsilon, 1 / np.asarray(n_alive))


def _fraction(tree: BinaryTree) -> float:
    at_tips = tree.fraction[tree.left < 0]
    return min(1 / float(np.mean(1 / at_tips)), 1.0)


def _check(
    observed: list[BinaryTree],
    draws: Sequence[Parameters],
    epsilon: float,
    timeline: Timeline,
    rng: np.random.Generator,
) -> dict[str, PredictiveCheck]:
    """Both checks, or neither if more than a few draws give no replicates."""
    n_tips, fraction = int(np.sum(observed[0].left < 0)), _fraction(observed[0])
    if n_tips < _FEWEST_TIPS:
        return {}
    if draws[0].has_background:
        return check_timed(observed, draws, fraction, timeline, rng)
    size = _run_size(n_tips / fraction, epsilon)
    n_runs = share_of_runs(epsilon) * max(_LINEAGES_PER_DRAW / size, _FEWEST_RUNS)
    population = Population(
        n_tips,
        fraction,
        n_runs=int(min(n_runs, _MOST_RUNS)),
        most_lineages=int(max(_LONGEST_RUN * size, _LARGEST_RUN)),
    )
    statistics: list[tuple[float, float]] = []
    n_failed = 0
    for n_tried, index in enumerate(rng.integers(len(draws), size=_N_DRAWS), 1):
        trees = population.replicates(draws[index], _TREES_PER_DRAW, rng)
        if draws[index].effects:  # plain ClaDS in warped time
            clock = timeline.clock_for(draws[index])
            crown = clock.warped(observed[0].age[:1])
            trees = [replace(t, age=clock.unwarped(t.age * crown / t.age[0])) for t in trees]
        statistics += [(colless(tree), gamma(tree)) for tree in trees]
        n_failed += not trees
        if n_failed > 2 + n_tried / 5:
            return {}
    imbalances, gammas = np.array(statistics).T
    return {
        "imbalance": PredictiveCheck(float(np.mean(list(map(colless, observed)))), imbalances),
        "gamma": PredictiveCheck(float(np.mean(list(map(gamma, observed)))), gammas),
    }


def _clade(tree: BinaryTree, first: int, n_tips: int) -> BinaryTree:
    nodes = np.arange(first, first + 2 * n_tips - 1, dtype=np.int32)
    parent = np.r_[-1, tree.parent[nodes[1:]] - first].astype(np.int32)
    clade = BinaryTree(*daughters(parent), parent, tree.age[nodes], tree.fraction[nodes], nodes)
    inside = np.isin(tree.ancestor_branch, nodes[1:])
    return replace(clade, ancestor_age=tree.ancestor_age[inside])


def _from_clade(
    draws: Sequence[Parameters], rates: np.ndarray, timeline: Timeline
) -> list[Parameters]:
    """The draws for a clade whose crown has these rates, and this timeline."""
    at_crown = timeline.at(np.array([timeline.crown_age]))[:, 0]
    return [
        draw._replace(log_lambda0=math.log(rate) - at_crown @ draw.effects)
        for draw, rate in zip(draws, rates.ravel().tolist(), strict=True)
        if rate > 0  # NaN where a tree of a set lacks the clade
    ]


def check_tree_shape(
    data: TreeData,
    draws: Sequence[Parameters],
    seed: int,
    rng: np.random.Generator,
    branch_rates: np.ndarray | None = None,
) -> dict[str, PredictiveCheck]:
    """Colless's imbalance and Pybus and Harvey's gamma, in trees with as many tips as the data.

    With fossils, three statistics of theirs take gamma's place. Where one such tree is too large
    to simulate hundreds of times, the largest clade that is not stands in for it. Under a
    background that clade needs a rate to start from: the draws' `branch_rates`.
    """
    timeline = data.timeline
    observed = [data.resolved(seed, i) for i in range(_N_RESOLUTIONS if data.has_polytomies else 1)]
    tree, epsilon = observed[0], float(np.median([draw.epsilon for draw in draws]))
    n_tips = sum_over_clade(tree.parent, tree.left < 0).astype(int)
    is_affordable = _run_size(n_tips / tree.fraction, epsilon) <= _LARGEST_RUN
    if draws[0].has_background:
        is_affordable = n_tips / tree.fraction <= _MOST_TIMED_SPECIES
        is_affordable[1:] &= np.isin(np.arange(1, len(n_tips)), tree.node_of)
    if is_affordable[0]:
        return _check(observed, draws, epsilon, timeline, rng)
    first = int(np.argmax(n_tips * is_affordable))
    if not is_affordable[first] or n_tips[first] < _FEWEST_TIPS:
        return {}
    if draws[0].has_background:
        assert branch_rates is not None
        timeline = Timeline(data.circumstances, float(tree.age[first]))
        branch = np.flatnonzero(tree.node_of[data.branches] == first)[0]
        if not (draws := _from_clade(draws, branch_rates[..., branch], timeline)):
            return {}
    checks = _check([_clade(tree, first, n_tips[first])], draws, epsilon, timeline, rng)
    return {f"{name} in a clade of {n_tips[first]:,} tips": each for name, each in checks.items()}
