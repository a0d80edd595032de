"""The likelihood of a reconstructed tree, against a plain twin and closed forms."""

import math

import dendropy
import numpy as np
import pytest
import scipy.stats

import dendropy_diversification as dd
from dendropy_diversification.clads.augmentation._proposals import weigh_branches
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.quadrature import grids, likelihood
from dendropy_diversification.inference.densities import tabulate, tabulate_flat
from tests.clads.helpers import (
    SIX_TIPS,
    THREE_TIP_LOG_LIKELIHOOD,
    THREE_TIP_MODEL,
    THREE_TIPS,
    TWELVE_TIPS,
    WAYS,
    assert_agree,
    force_crossing,
    independent_mean,
    newick,
    portable_loops,
)
from tests.clads.twins import (
    TwinLikelihood,
    constant_rate_log_likelihood,
    pure_birth_log_likelihood,
)

USUAL = {"lambda0": 0.5, "sigma": 0.4, "alpha": 0.9, "epsilon": 0.3}
BY_TIP = {"A": 0.2, "B": 0.5, "C": 1.0, "D": 0.9, "E": 0.9, "F": 0.35}


def log_likelihood(text, **changes):
    return newick(text).diversification.log_likelihood(**USUAL | changes)


@pytest.mark.parametrize(
    ("text", "sigma", "alpha", "epsilon", "fraction"),
    [
        ("(A:2,B:2);", 0.4, 0.9, 0.3, 0.7),
        (SIX_TIPS, 0.4, 0.9, 0.0, 1.0),
        (SIX_TIPS, 0.15, 1.1, 0.5, 1.0),
        (SIX_TIPS, 0.8, 0.6, 0.0, 0.1),
        (SIX_TIPS, 0.3, 0.9, 1.0, 0.5),
        (SIX_TIPS, 0.4, 0.8, 1.6, 0.8),
        (SIX_TIPS, 0.4, 0.9, 0.3, BY_TIP),
    ],
)
@pytest.mark.parametrize("way", WAYS)
def test_it_matches_the_plain_twin(text, sigma, alpha, epsilon, fraction, way, monkeypatch):
    force_crossing(monkeypatch, way)
    model = {"sigma": sigma, "alpha": alpha, "epsilon": epsilon, "sampling_fraction": fraction}
    twin = TwinLikelihood(newick(text), *model.values())
    for condition in ("none", "survival"):
        for lambda0, tolerance in ((0.2, 0.01), (1.0, 0.001)):
            ours = log_likelihood(
                text, **model, lambda0=lambda0, condition=condition, tolerance=tolerance
            )
            assert ours == pytest.approx(twin(lambda0, condition), abs=tolerance)


@pytest.mark.parametrize("epsilon", [0.3, 0.97])
def test_all_ways_of_crossing_agree_on_a_larger_tree(epsilon, monkeypatch):
    tree = dd.simulate_clads(n_tips=100, random_state=1, **USUAL).reconstructed
    ours = likelihood.Likelihood(TreeData.checked(tree, 0.4).resolved(0), survival=True)
    parameters, values = Parameters.checked(**USUAL | {"epsilon": epsilon}), []
    for way in WAYS:
        force_crossing(monkeypatch, way)
        value, accuracy = ours.refine(parameters, 0.005)
        kernel = ours.integrate(parameters, accuracy, np.random.default_rng(1))[1]
        assert kernel.uses_propagators == (way == "propagators")
        assert kernel.uses_stiff_steps == (way == "stiff steps")
        values.append(value)
        monkeypatch.undo()
    assert np.ptp(values) < 0.01


@pytest.mark.parametrize("epsilon", [0, 0.97])
def test_cherries_that_share_a_table_give_what_each_gives_alone(epsilon, monkeypatch):
    """A second sampling fraction, however close to the first, ends the sharing."""
    force_crossing(monkeypatch, "propagators")
    parameters = Parameters(0.5, math.log(0.8), epsilon, None)
    tree, alike = newick(TWELVE_TIPS), dict.fromkeys("ABCDEFGHIJKL", 0.5)
    shared, alone = (
        averaged_over_the_root(tree, fractions, monkeypatch, parameters)[0]
        for fractions in (alike, alike | {"L": 0.5 + 1e-12})
    )
    assert 1e-10 < abs(shared - alone) < 1e-4


def test_a_very_fast_root_near_critical_is_not_overstated_on_the_first_grid():
    """Both crown lineages must slow down through a hundred hidden splits, which steps lag."""
    ours = likelihood.Likelihood(TreeData.checked(newick(TWELVE_TIPS), 0.9).resolved(0), False)
    parameters = Parameters.checked(lambda0=1e5, sigma=0.2, alpha=0.9, epsilon=0.96)
    first, finer = (
        ours.integrate(parameters, grids.Accuracy(level, level), np.random.default_rng(1))[0]
        for level in (0, 1)
    )
    assert first == pytest.approx(finer, abs=0.05)


@pytest.mark.parametrize(
    ("text", "lambda0", "sigma", "alpha", "epsilon"),
    [
        (TWELVE_TIPS, 1e3, 0.05, 0.97, 0.9),
        (SIX_TIPS, 100, 0.1, 0.85, 0.97),
        (SIX_TIPS, 100, 0.2, 0.9, 0.97),
    ],
    ids=["far root", "near root", "near root, wider steps"],
)
def test_the_tolerance_holds_where_a_cascade_runs_through_the_whole_tree(
    text, lambda0, sigma, alpha, epsilon, monkeypatch
):
    """Explicit steps lag there by the same amount on the first two grids."""
    model = {"lambda0": lambda0, "sigma": sigma, "alpha": alpha, "epsilon": epsilon}
    ours = log_likelihood(text, **model)
    force_crossing(monkeypatch, "propagators")
    assert ours == pytest.approx(log_likelihood(text, **model, tolerance=0.002), abs=0.01)


@pytest.mark.parametrize(
    ("text", "lambda0", "sigma", "alpha"),
    [
        (SIX_TIPS, 30, 0.1, 1.05),
        (SIX_TIPS, 50, 0.05, 0.95),
        (TWELVE_TIPS, 10, 0.05, 0.95),
        (TWELVE_TIPS, 30, 0.4, 0.95),
    ],
    ids=["rising", "falling", "narrow kernel", "wide kernel"],
)
def test_the_tolerance_holds_where_the_root_is_far_too_fast_for_the_tree(
    text, lambda0, sigma, alpha
):
    model = {"lambda0": lambda0, "sigma": sigma, "alpha": alpha}
    exact = pure_birth_log_likelihood(newick(text), **model)
    assert log_likelihood(text, **model, epsilon=0) == pytest.approx(exact, abs=0.01)


def test_the_tolerance_holds_where_the_root_is_far_too_slow_for_the_tree():
    """Rates must climb through the kernel's tail, which two grids can cut off alike."""
    model = {"lambda0": 1e-8, "sigma": 0.6, "alpha": 1, "epsilon": 0.9, "sampling_fraction": 0.5}
    ours, finer = (log_likelihood(TWELVE_TIPS, **model, tolerance=limit) for limit in (0.01, 1e-5))
    assert ours == pytest.approx(finer, abs=0.01)


@pytest.mark.parametrize("lambda0", [100, 300])
def test_a_likelihood_too_small_for_the_tables_is_refused(lambda0):
    with pytest.raises(dd.InputError, match="unit of time"):
        log_likelihood("(A:4,B:4);", lambda0=lambda0, sigma=0.02, alpha=1, epsilon=0)


def test_propagators_keep_the_far_tails_of_a_message(monkeypatch):
    """Here the root holds the rates where D is below 1e-40 of its peak: past single precision."""
    force_crossing(monkeypatch, "propagators")
    tree = dd.simulate_clads(n_tips=60, random_state=1, **USUAL).reconstructed
    model = {"lambda0": 0.02, "sigma": 0.03, "alpha": 1}
    ours = tree.diversification.log_likelihood(**model)
    assert ours == pytest.approx(pure_birth_log_likelihood(tree, **model), abs=0.01)


def test_leaving_idle_cells_out_of_the_propagators_changes_nothing(monkeypatch):
    parameters, forced = Parameters(0.5, math.log(0.8), 0.95, None), {"patience": 0}
    forced["stiff_cost"] = np.inf
    ours, whole = (
        averaged_over_the_root(newick(TWELVE_TIPS), 0.5, monkeypatch, parameters, **changes)[0]
        for changes in (forced, forced | {"idle_below": -np.inf})
    )
    assert 0 < abs(ours - whole) < 1e-4


def averaged_over_the_root(tree, fraction, monkeypatch, parameters, **forced):
    """The first grid's log likelihood and kernel, with some of the grid's settings forced."""
    plan = grids.GridPlanner.grid
    ours = likelihood.Likelihood(
        TreeData.checked(tree, fraction).resolved(0), False, tabulate_flat(log=False)
    )
    with monkeypatch.context() as patch:
        patch.setattr(grids.GridPlanner, "grid", lambda *given: plan(*given) | forced)
        return ours.integrate(parameters, grids.Accuracy(), np.random.default_rng(1))


@pytest.mark.parametrize("epsilon", [0.1, 0.9])
def test_a_window_for_each_branch_saves_cells_and_loses_nothing(epsilon, monkeypatch):
    """A slow clade beside a far faster radiation."""
    slow, fast = (
        dd.simulate_clads(n_tips=100, random_state=1, **USUAL | {"lambda0": rate}).reconstructed
        for rate in (1e-5, 1)
    )
    stems = [
        1.2 * slow.max_distance_from_root() - side.max_distance_from_root() for side in (slow, fast)
    ]
    tree = dendropy.Tree()
    for name, side, stem in zip("SF", (slow, fast), stems, strict=True):
        tree.seed_node.add_child(side.seed_node).edge.length = stem
        for taxon in side.taxon_namespace:
            taxon.label = name + taxon.label
    parameters = Parameters(0.5, math.log(0.9), epsilon, None)
    narrow, kernel = averaged_over_the_root(tree, 1, monkeypatch, parameters)
    whole, whole_kernel = averaged_over_the_root(tree, 1, monkeypatch, parameters, narrowing=0)
    assert kernel.n_cells < whole_kernel.n_cells
    assert narrow == pytest.approx(whole, abs=0.02)


def test_a_near_critical_tree_is_not_overstated_on_the_first_grid(monkeypatch):
    model = {"lambda0": 0.5, "sigma": 0.25, "alpha": 0.85, "epsilon": 0.6}
    tree = dd.simulate_clads(n_tips=150, random_state=1, **model).reconstructed
    parameters = Parameters(0.25, math.log(0.93), 0.92, None)
    first, stepped, implicit = (
        averaged_over_the_root(tree, 1, monkeypatch, parameters, **forced)[0]
        for forced in ({}, {"patience": np.inf}, {"implicit_beyond": -np.inf})
    )
    assert abs(first - implicit) < 0.05 < stepped - implicit


@pytest.mark.parametrize(("alpha", "epsilon"), [(0.997, 1), (0.995, 0.99), (1, 1.003)])
def test_the_first_grids_are_right_at_the_critical_point(alpha, epsilon):
    """A faint background takes E from a table in rate and age, and so by other means."""
    data = TreeData.checked(newick(TWELVE_TIPS), 0.01)
    root = tabulate(scipy.stats.lognorm(1, scale=20), log=True)
    ours = likelihood.Likelihood(data.resolved(0), True, root, (-0.5, 6.5), data.timeline)
    plain, rng = Parameters(0.1, math.log(alpha), epsilon, None), np.random.default_rng(1)
    expected = ours.integrate(plain._replace(mu=1e-9), grids.Accuracy(2, 2), rng)[0]
    for level, within in enumerate((0.1, 0.02)):
        value = ours.integrate(plain, grids.Accuracy(level, level), rng)[0]
        assert value == pytest.approx(expected, abs=within)


def test_the_three_tip_value():
    ours = log_likelihood(THREE_TIPS, **THREE_TIP_MODEL, condition="none", tolerance=1e-4)
    assert ours == pytest.approx(THREE_TIP_LOG_LIKELIHOOD, abs=2e-4)


def test_augmentation_weights_count_the_lineages_that_could_continue_a_branch():
    """The mean of the weights in the acceptance ratio is the likelihood only with that count."""
    lambda0, sigma, alpha, epsilon, f = THREE_TIP_MODEL.values()
    process = Parameters(sigma, math.log(alpha), epsilon, None).process
    rng = np.random.default_rng(1)

    def branch(parent_x, start, end):
        x = rng.normal(parent_x + process["drift"], sigma)
        return weigh_branches(x, start, end, f, process, rng)

    root = np.full(300_000, math.log(lambda0))
    inner, x = branch(root, 4, 1.5)
    tips = branch(root, 4, 0)[0] + branch(x, 1.5, 0)[0] + branch(x, 1.5, 0)[0]
    estimate = independent_mean(f**3 * np.exp(inner + x + tips))
    assert estimate[1] < 0.01 * estimate[0]
    assert_agree(estimate, (math.exp(THREE_TIP_LOG_LIKELIHOOD), 0))


@pytest.mark.parametrize("condition", ["none", "survival"])
@pytest.mark.parametrize(("epsilon", "f"), [(0, 1), (0.6, 0.4), (1.5, 0.9)])
def test_it_tends_to_the_constant_rate_closed_form(epsilon, f, condition):
    exact = constant_rate_log_likelihood(newick(TWELVE_TIPS), 0.5, epsilon, f, condition)
    model = {"alpha": 1, "epsilon": epsilon, "sampling_fraction": f, "condition": condition}
    wide, narrow, none = (
        abs(log_likelihood(TWELVE_TIPS, **model, sigma=sigma, tolerance=1e-3) - exact)
        for sigma in (0.2, 0.002, 0)
    )
    assert none < 1e-9 and narrow < 2e-3 < wide


def test_constant_rates_are_continuous_through_a_turnover_of_one():
    below, at, above = (
        log_likelihood(SIX_TIPS, sigma=0, alpha=1, epsilon=epsilon, sampling_fraction=0.5)
        for epsilon in (1 - 1e-4, 1, 1 + 1e-4)
    )
    assert at == pytest.approx((below + above) / 2, abs=1e-7)


def test_the_unit_of_time_only_rescales_the_density():
    tree = newick(SIX_TIPS)
    tree.scale_edges(1e6)
    rescaled = tree.diversification.log_likelihood(**USUAL | {"lambda0": 0.5e-6})
    assert rescaled + 4 * math.log(1e6) == pytest.approx(log_likelihood(SIX_TIPS), abs=0.01)


def test_a_root_edge_and_the_order_of_sisters_change_nothing():
    turned = log_likelihood("((C:1.5,B:1.5):2.5,A:4):7;")
    assert turned == pytest.approx(log_likelihood(THREE_TIPS), abs=0.01)


@pytest.mark.parametrize("way", WAYS)
def test_the_portable_loops_give_what_avx2_gives(way, monkeypatch):
    force_crossing(monkeypatch, way)
    quick = log_likelihood(TWELVE_TIPS, sampling_fraction=0.5)
    with portable_loops():
        portable = log_likelihood(TWELVE_TIPS, sampling_fraction=0.5)
    assert portable == pytest.approx(quick, abs=1e-6)


def test_many_fractions_are_interpolated_from_few_tables(monkeypatch):
    tree = dd.simulate_clads(n_tips=150, random_state=1, **USUAL).reconstructed
    labels = [tip.taxon.label for tip in tree.leaf_node_iter()]
    fractions = dict(zip(labels, np.geomspace(0.15, 1, len(labels)), strict=True))
    binary = TreeData.checked(tree, fractions).resolved(0)
    assert len(grids.mix_fractions(binary, 0).fractions) < 20
    interpolated = tree.diversification.log_likelihood(**USUAL, sampling_fraction=fractions)

    distinct, table_of = np.unique(binary.fraction, return_inverse=True)
    assert len(distinct) > 250
    weights = np.tile([1.0, 0, 0, 0], (len(table_of), 1))
    one_each = grids.Mixture(distinct, table_of.astype(np.intc), weights, 1)
    monkeypatch.setattr(likelihood, "mix_fractions", lambda *_: one_each)
    exact = tree.diversification.log_likelihood(**USUAL, sampling_fraction=fractions)
    assert 0 < abs(interpolated - exact) < 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lambda0": 0}, "lambda0"),
        ({"sigma": -0.1}, "sigma"),
        ({"sigma": 50}, "sigma.*limit"),
        ({"sigma": 0}, "needs alpha=1"),
        ({"lambda0": 1e4, "sigma": 1e-4, "alpha": 0.5, "epsilon": 0.9}, "too small"),
        ({"alpha": 0}, "alpha"),
        ({"epsilon": math.nan}, "epsilon"),
        ({"condition": "Survive"}, "condition"),
        ({"tolerance": 0}, "tolerance"),
        ({"sampling_fraction": 1.2}, "fraction"),
    ],
)
def test_bad_values_are_named(changes, message):
    with pytest.raises(dd.InputError, match=message):
        log_likelihood(THREE_TIPS, **changes)


def test_a_polytomy_has_no_single_likelihood():
    with pytest.raises(dd.InputError, match="polytomies"):
        log_likelihood("(A:1,B:1,C:1);")
