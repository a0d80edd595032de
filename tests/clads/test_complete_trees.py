"""Complete trees: drawn by either engine against brute force, and scored by hand."""

import math
import random
from functools import cache

import numpy as np
import pytest
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.clads import _doomed, fixed
from dendropy_diversification.clads.augmentation import start_chain
from dendropy_diversification.clads.complete_trees import complete_tree_of
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.grids import Accuracy
from dendropy_diversification.clads.likelihood import Likelihood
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
    prior, tree = prepare_prior(held, "clads2", "none", 3, 1), data.resolved(0)
    chain = start_chain(tree, prior, True, 0, np.random.default_rng(1))
    for _ in range(N_TREES):
        chain.sweep(40)
        yield complete_tree_of(chain.lineages(), data, tree, "dendropy")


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


@pytest.mark.parametrize("avx2", [True, False])
def test_doomed_lineages_inherit_and_wait_as_the_model_says(avx2):
    """Where hardly any species is sampled, being doomed says nothing about a lineage."""
    model = {"lambda0": 1, "sigma": 0.2, "alpha": 0.9, "epsilon": 0.5}
    tree = TreeData.checked(newick("(A:8,B:8);"), 1e-9).resolved(0)
    sampler = Likelihood(tree, False).evaluate(
        Parameters.checked(**model), Accuracy(), np.random.default_rng(1)
    )[1]
    steps, waits = [], []
    try:
        _doomed.allow_avx2(avx2)
        while sum(map(len, steps)) < 200_000:
            lineages = fixed.drawn(sampler).lineages()
            x, start, end, rate = (lineages[name] for name in ("log_rate", "start", "end", "rate"))
            np.testing.assert_allclose(rate, np.exp(x), rtol=1e-11)
            hidden = lineages["observed"] == 0
            steps.append((x - x[lineages["parent"]])[hidden])
            # The quantile of each wait, among those that end before the present.
            ended = hidden & (end > 0)
            waits.append(
                (np.expm1(1.5 * rate * (end - start)) / np.expm1(-1.5 * rate * start - 1e-300))[
                    ended
                ]
            )
    finally:
        _doomed.allow_avx2(True)
    assert stats.kstest(np.concatenate(steps), stats.norm(math.log(0.9), 0.2).cdf).pvalue > 1e-3
    assert stats.kstest(np.concatenate(waits), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("way", ["implicit steps", "propagators"])
def test_cascades_from_a_very_fast_root_have_the_length_that_the_likelihood_implies(
    way, monkeypatch
):
    """The slope of the log likelihood in log alpha is the mean score of the complete trees."""
    force_crossing(monkeypatch, way)
    model = Parameters.checked(lambda0=1e4, sigma=0.3, alpha=0.85, epsilon=0.93)
    ours = Likelihood(TreeData.checked(newick(SIX_TIPS), 0.8).resolved(0), False)
    rng, scores = np.random.default_rng(1), []
    below, above = (
        ours.evaluate(model._replace(drift=model.drift + step), Accuracy(2, 1), rng)[0]
        for step in (-0.01, 0.01)
    )
    sampler = ours.evaluate(model, Accuracy(0, 1), rng)[1]
    for _ in range(1500):
        lineages = fixed.drawn(sampler).lineages()
        x, on_path = lineages["log_rate"], lineages["observed"][1:] == 1
        steps = (x - x[lineages["parent"]])[1:] - model.drift
        scores.append([steps.sum() / model.sigma**2, on_path.sum()])
    (score, n_on_paths), (error, _) = independent_mean(scores)
    assert n_on_paths > 100
    assert_agree((score, error), ((above - below) / 0.02, 0))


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
