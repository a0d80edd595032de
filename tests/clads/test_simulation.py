"""The simulator and the predictive checks that rest on it."""

import math
import random

import numpy as np
import pytest

import dendropy_diversification as dd
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation import forward as simulation
from dendropy_diversification.clads.simulation._sampling import Sampling
from dendropy_diversification.clads.simulation._simulate import Simulator
from dendropy_diversification.clads.simulation.checks import check_tree_shape
from dendropy_diversification.clads.simulation.replicates import Population
from dendropy_diversification.trees.statistics import colless, gamma
from tests.awkward_trees import ladder
from tests.clads.helpers import QUICK, assert_agree, fit, independent_mean
from tests.clads.twins import Lineage, grow

MODEL = {"lambda0": 1.0, "sigma": 0.3, "alpha": 0.95, "epsilon": 0.4, "sampling_fraction": 0.6}


def crown_of(simulated):
    return [Lineage.of(side) for side in simulated.complete.seed_node.child_nodes()]


def statistics(sides):
    return np.sum([side.statistics() for side in sides], axis=0)


def test_trees_of_a_given_age_match_the_plain_twin():
    model = MODEL | {"alpha": 0.75}  # low enough that no run explodes
    rng, sides = random.Random(1), []
    while len(sides) < 8000:
        if (side := grow(rng, 2.5, **model)).count("sampled"):
            sides.append(side)
    ours = [
        side.statistics()
        for seed in range(700)
        for side in crown_of(dd.simulate_clads(**model, age=2.5, random_state=seed))
    ]
    assert_agree(independent_mean(ours), independent_mean([side.statistics() for side in sides]))


def test_trees_of_a_given_size_match_the_plain_twin_with_a_flat_prior_on_age():
    oldest, rng, expected, ours = 3, random.Random(1), [], []
    while len(expected) < 1500:
        age = rng.uniform(0, oldest)
        sides = [grow(rng, age, **MODEL, most_sampled=3) for _ in range(2)]
        counts = [side.count("sampled") if side else 0 for side in sides]
        if min(counts) > 0 and sum(counts) == 4:
            expected.append([age, min(counts), *statistics(sides)])
    for seed in range(500):
        simulated = dd.simulate_clads(**MODEL, n_tips=4, random_state=seed)
        if (age := simulated.reconstructed.max_distance_from_root()) < oldest:
            sides = crown_of(simulated)
            ours.append([age, min(side.count("sampled") for side in sides), *statistics(sides)])
    assert_agree(independent_mean(ours), independent_mean(expected))


def test_under_yule_the_youngest_node_is_as_old_as_a_whole_wait():
    """One tree from each run, unweighted, would make it half as old."""
    youngest = []
    for seed in range(400):
        simulated = dd.simulate_clads(lambda0=2, sigma=0, alpha=1, n_tips=8, random_state=seed)
        youngest.append(min(tip.edge.length for tip in simulated.reconstructed.leaf_nodes()))
    assert_agree(independent_mean(youngest), (1 / (8 * 2), 0))


def test_the_reconstructed_tree_carries_the_complete_trees_rates():
    complete, reconstructed = dd.simulate_clads(**MODEL, n_tips=25, random_state=1)
    assert len(reconstructed.leaf_nodes()) == 25 < len(complete.leaf_nodes())
    for tip in reconstructed.leaf_nodes():
        lineage = complete.find_node_with_taxon_label(tip.taxon.label)
        assert tip.annotations.get_value("true_tip_rate") == lineage.annotations.get_value("rate")
        length = lineage.edge.length
        while lineage.sibling_nodes()[0].annotations.get_value("hidden"):
            lineage = lineage.parent_node
            length += lineage.edge.length
        assert tip.annotations.get_value("true_rate") == lineage.annotations.get_value("rate")
        assert tip.edge.length == pytest.approx(length)


def test_one_seed_gives_one_tree_of_either_kind():
    first, second = (dd.simulate_clads(**MODEL, n_tips=9, random_state=4) for _ in range(2))
    assert first.complete.as_string("newick") == second.complete.as_string("newick")
    node = dd.simulate_clads(**MODEL, n_tips=9, random_state=4, output="skbio").reconstructed
    assert sum(each.length for each in node.traverse(include_self=False)) == pytest.approx(
        first.reconstructed.length()
    )


def test_no_lineage_is_lost_when_exploding_rates_leave_no_time_between_events():
    rng, n_crowded = np.random.default_rng(1), 0
    simulator = Simulator(0, Parameters.checked(1, 0.6, 1, 0).process, rng)
    for _ in range(400):
        weight, moment = simulator.run_past_size(Sampling(300, 1), 300, 10_000, 0)
        if weight > 0:
            n_crowded += weight < 4 * math.ulp(moment)
            lineages = simulation.sampled_at(simulator.held_lineages(), moment, 300, rng)
            assert np.count_nonzero(lineages["fate"] != Fate.SPLIT) == 300
    assert n_crowded > 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "either age or n_tips"),
        ({"age": 1, "n_tips": 5}, "either age or n_tips"),
        ({"n_tips": 1}, "n_tips"),
        ({"n_tips": 10**8}, "grew past"),
        ({"age": -1}, "age"),
        ({"age": 1, "sampling_fraction": 0}, "sampling_fraction"),
        ({"age": 1, "sampling_fraction": 1.5}, "sampling_fraction"),
        ({"age": 1, "output": "ete"}, "output"),
        ({"age": 50, "alpha": 2, "epsilon": 0}, "exploding"),
        ({"n_tips": 200, "epsilon": 5}, "No run gave"),
        ({"n_tips": 200, "sigma": 0.7, "alpha": 1}, "Too few runs"),
    ],
)
def test_what_cannot_be_simulated_is_refused(changes, message, monkeypatch):
    monkeypatch.setattr(simulation, "_MOST_RUNS", 300)
    with pytest.raises(dd.InputError, match=message):
        dd.simulate_clads(**MODEL | changes, random_state=1)


def test_a_predictive_check_flags_a_ladder():
    summary = fit(ladder(40), model="yule", **QUICK).summary()
    assert summary.loc["check: imbalance", "note"] == "misfit"
    assert summary.loc["check: imbalance", "observed"] == 38 * 39 / 2
    assert "more lopsided" in summary.loc["check: imbalance", "advice"]
    assert summary["advice"].ne("").equals(summary["note"] == "misfit")


@pytest.mark.parametrize(
    ("model", "n_tips", "fraction"),
    [
        ({"sigma": 0.3, "alpha": 0.9, "epsilon": 0.1}, 500, 1),
        ({"sigma": 0.49, "alpha": 0.72, "epsilon": 0.05}, 200, 0.7),
        ({"sigma": 0.2, "alpha": 0.9, "epsilon": 0.6}, 20, 0.5),
    ],
    ids=["mild", "exploding", "high turnover"],
)
def test_replicates_resemble_trees_chosen_among_independent_runs(model, n_tips, fraction):
    """Unweighted runs of these sizes would have about twice the gamma."""
    parameters, rng, shapes = Parameters.checked(1, **model), np.random.default_rng(1), []
    for _ in range(40):
        lineages = simulation.simulate_to_size(parameters, fraction, n_tips, rng)
        run = simulation.in_preorder(lineages)
        data = TreeData.checked(simulation.reconstruct(run)[0], fraction)
        # The simulator's prior is flat in the crown age, and the check's in its logarithm.
        shapes.append([colless(data.resolved(0)), gamma(data.resolved(0)), 1 / data.crown_age])
    values, weights = np.array(shapes)[:, :2], np.array(shapes)[:, 2]
    mean = np.average(values, axis=0, weights=weights)
    error = np.sqrt(weights**2 @ (values - mean) ** 2) / weights.sum()
    checks = check_tree_shape(data, [parameters], 1, rng)
    by_draw = [checks[name].replicated.reshape(-1, 5).mean(axis=1) for name in checks]
    assert list(checks) == ["imbalance", "gamma"]
    assert_agree(independent_mean(np.transpose(by_draw)), (mean, error))


def test_replicates_follow_rates_that_fall_by_thirty_orders():
    """Each generation of lineages has split before the next begins to, so the tree is even."""
    slowing, rng = Parameters.checked(1, 0.01, 1e-6, 0), np.random.default_rng(1)
    trees = Population(64, 1, 16, 10_000).replicates(slowing, 5, rng)
    assert [colless(tree) for tree in trees] == [0] * 5
    assert all((tree.age[tree.parent[1:]] >= tree.age[1:]).all() for tree in trees)


def test_the_whole_tree_is_checked_where_nearly_every_run_explodes():
    exploding = Parameters.checked(1, 0.485, 0.724, 0.05)
    data = TreeData.checked(ladder(1000), 0.7)
    checks = check_tree_shape(data, [exploding], 1, np.random.default_rng(1))
    assert checks["imbalance"].observed == 998 * 999 / 2
    assert len(checks["gamma"].replicated) == 200


def test_a_clade_stands_in_for_a_tree_too_large_to_simulate(monkeypatch):
    monkeypatch.setattr("dendropy_diversification.clads.simulation.checks._LARGEST_RUN", 401)
    data = TreeData.checked(ladder(800), 0.5)
    checks = check_tree_shape(data, [Parameters.checked(1, 0, 1, 0)], 1, np.random.default_rng(1))
    assert list(checks) == ["imbalance in a clade of 100 tips", "gamma in a clade of 100 tips"]
    assert checks["imbalance in a clade of 100 tips"].observed == 98 * 99 / 2
