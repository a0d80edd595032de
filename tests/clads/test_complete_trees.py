"""Complete trees: drawn by either engine against brute force, and scored by hand."""

import math
import random
from functools import cache

import numpy as np
import pytest
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.clads import fixed
from dendropy_diversification.clads.augmentation.engine import start_chain
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.complete_trees import complete_tree_of
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.priors import prepare_prior
from tests.clads.helpers import (
    SIX_TIPS,
    THREE_TIP_MODEL,
    THREE_TIPS,
    assert_agree,
    batch_mean,
    force_crossing,
    independent_mean,
    newick,
)
from tests.clads.twins import Lineage, grow

MODELS = {
    "varying": THREE_TIP_MODEL,
    "constant": THREE_TIP_MODEL | {"sigma": 0, "alpha": 1, "epsilon": 0.7},
    "more deaths than births": THREE_TIP_MODEL | {"epsilon": 1.2, "sampling_fraction": 1},
}
N_TREES = 1200


@cache
def brute_force(name):
    """Crown lineages that happen to look like each side of the three-tip tree."""
    rng, sides = random.Random(1), ([], [])
    while len(sides[1]) < 500:
        lineage = grow(rng, 4, **MODELS[name], most_sampled=2)
        n_sampled = lineage.count("sampled") if lineage else 0
        if n_sampled == 1 or (n_sampled == 2 and abs(lineage.first_seen_split() - 2.5) < 0.25):
            sides[n_sampled - 1].append(lineage.statistics())
    return [independent_mean(side) for side in sides]


def by_quadrature(data, lambda0, sigma, alpha, epsilon):
    parameters = Parameters.checked(lambda0, sigma, alpha, epsilon)
    return fixed.augment(data, [parameters] * N_TREES, 1, "dendropy")


def by_augmentation(data, lambda0, sigma, alpha, epsilon):
    held = dd.ClaDSPrior(
        sigma2=sigma**2, log_alpha=math.log(alpha), epsilon=epsilon, lambda0=lambda0
    )
    prior, tree = prepare_prior(held, "clads2", "none", data), data.resolved(0)
    chain = start_chain(tree, prior, True, np.random.default_rng(1))
    for _ in range(N_TREES):
        chain.sweep(40)
        yield complete_tree_of(
            chain.lineages(),
            data,
            tree,
            Parameters.checked(lambda0, sigma, alpha, epsilon),
            "dendropy",
        )


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, way) for name in MODELS for way in ("steps", "augmentation")),
        ("varying", "implicit steps"),
        ("varying", "propagators"),
        ("more deaths than births", "propagators"),
    ],
)
def test_drawn_trees_match_forward_simulation(name, way, monkeypatch):
    engine = by_augmentation if way == "augmentation" else by_quadrature
    if engine is by_quadrature:
        force_crossing(monkeypatch, way)
    *parameters, fraction = MODELS[name].values()
    trees = engine(TreeData.checked(newick(THREE_TIPS), fraction), *parameters)
    sides = [
        sorted(Lineage.of(side).statistics() for side in tree.seed_node.child_nodes())
        for tree in trees
    ]
    for ours, expected in zip(np.swapaxes(sides, 0, 1), brute_force(name), strict=True):
        assert_agree(batch_mean(ours), expected)


def test_augment_adds_only_hidden_lineages():
    tree = newick(SIX_TIPS)
    model = THREE_TIP_MODEL | {"lambda0": 2, "sampling_fraction": 0.3}
    complete = tree.diversification.augment(**model, random_state=1)
    again = tree.diversification.augment(**model, random_state=1)
    assert complete.as_string("newick") == again.as_string("newick")
    assert complete.seed_node.annotations.get_value("rate") == pytest.approx(2)

    def status(node):
        return node.annotations.get_value("status")

    assert set(map(status, complete.leaf_nodes())) == {"sampled", "unsampled", "extinct"}
    for node in complete:
        seen = any(status(tip) == "sampled" for tip in node.leaf_iter())
        assert node.annotations.get_value("hidden") == (not seen)
        assert len(node.child_nodes()) in (0, 2)
    for tip in complete.leaf_nodes():
        assert (tip.distance_from_root() < 3 - 1e-9) == (status(tip) == "extinct")
    complete.retain_taxa_with_labels(list("ABCDEF"))

    def clades(tree):
        return {
            "".join(sorted(tip.taxon.label for tip in node.leaf_iter())): node.edge.length or 0
            for node in tree
        }

    assert clades(complete) == pytest.approx(clades(tree))


def test_nothing_hides_without_extinction_or_missing_species():
    complete = newick(SIX_TIPS).diversification.augment(lambda0=3, sigma=0.5, alpha=0.9)
    assert len(complete.leaf_nodes()) == 6


def test_hidden_tips_never_take_a_users_label():
    tree = newick("(unsampled_1:2,extinct_1:2);")
    model = THREE_TIP_MODEL | {"lambda0": 3, "sampling_fraction": 0.05}
    tips = tree.diversification.augment(**model, random_state=1).leaf_nodes()
    status = {tip.taxon.label: tip.annotations.get_value("status") for tip in tips}
    assert len(status) == len(tips) > 2
    assert status["unsampled_1"] == status["extinct_1"] == "sampled"


BY_HAND = "(A[&rate=0.5]:3,(B[&rate=0.2]:2,X[&rate=0.9{}]:0.5)[&rate=0.7]:1);"


def complete_log_likelihood(text, **changes):
    model = {"lambda0": 0.6, "sigma": 0.4, "alpha": 0.9, "epsilon": 0.3}
    return newick(text).diversification.complete_log_likelihood(**model | changes)


@pytest.mark.parametrize("status", ["", ",status=extinct", ",status=Extinct"])
def test_the_complete_likelihood_by_hand(status):
    inherited = stats.lognorm.pdf([0.5, 0.7, 0.2, 0.9], 0.4, scale=0.9 * np.r_[0.6, 0.6, 0.7, 0.7])
    waiting = math.exp(-1.3 * (0.5 * 3 + 0.7 * 1 + 0.2 * 2 + 0.9 * 0.5))
    expected = math.log(inherited.prod() * waiting * 0.7 * (0.3 * 0.9))
    assert complete_log_likelihood(BY_HAND.format(status)) == pytest.approx(expected)


def test_impossible_complete_trees_have_no_density():
    assert complete_log_likelihood(BY_HAND.format(""), epsilon=0) == -math.inf
    assert complete_log_likelihood(BY_HAND.format(""), sigma=0) == -math.inf
    certain = complete_log_likelihood("(A[&rate=0.54]:1,B[&rate=0.54]:1);", sigma=0)
    assert certain == pytest.approx(-1.3 * 0.54 * 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(A[&rate=1]:1,B:1);", "rate.*above B"),
        ("(A[&rate=1]:1,B[&rate=-1]:1);", "rate.*above B"),
        ("(A[&rate=1]:1,B[&rate=1]:1,C[&rate=1]:1);", "bifurcate"),
        (BY_HAND.format(",status=dead"), "status.*X"),
    ],
)
def test_a_tree_that_is_not_complete_is_refused(text, message):
    with pytest.raises(dd.InputError, match=message):
        complete_log_likelihood(text)
