"""Traits, clades and shifts: against dense algebra, plain loops, simulation and known answers."""

from pathlib import Path

import dendropy
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import dendropy_diversification as dd
from benchmarks.rate_shifts import with_shift
from benchmarks.trait_simulations import brownian, grow, neutral_traits, quick_fit, switching
from dendropy_diversification.clads.questions._diffusion import Contrasts, sister_variances, smooth
from dendropy_diversification.clads.questions._ratios import tail_of_ratio
from dendropy_diversification.clads.questions.shifts import find_shifts
from dendropy_diversification.clads.questions.splits import FittedTree, Splits
from dendropy_diversification.clads.questions.traits import holm, trait_table
from dendropy_diversification.trees._walks import sum_from_root, sum_over_clade
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.io.traits import trait_columns
from dendropy_diversification.trees.statistics import dr
from tests.inference.cases import QUICK

FORMAT_1 = Path(__file__).parents[1] / "inference" / "format_1"
LABELLED = "(((A_a:1,A_b:1)AA:2,B_a:3)Left:1,((C_a:.5,C_b:.5)95:1.5,(D_a:1,D_b:1):1)Right:2);"


def newick(text):
    return dendropy.Tree.get(data=text, schema="newick", preserve_underscores=True)


def as_fitted(tree, sigma=0.2, alpha=0.95, epsilon=0.0, fraction=1.0):
    ages = np.where(tree.n_children == 0, 0, node_ages(tree))
    return FittedTree(
        tree.parent, ages, np.full(len(ages), fraction), tree.tips, sigma, alpha, epsilon
    )


def scored(tree, traits):
    return trait_table([as_fitted(tree)], trait_columns(traits, tree.tip_labels), False)


def yule(seed, n_tips):
    return grow(np.random.default_rng(seed), n_tips, brownian(0), np.exp)[0]


@pytest.fixture(scope="module")
def small():
    return dd.ClaDSEstimator(model="clads0", **QUICK).fit(newick(LABELLED), 0.7)


@pytest.fixture(scope="module")
def dependent():
    tree, trait = grow(np.random.default_rng(1), 150, brownian(1, 0.5), lambda x: np.exp(0.7 * x))
    return quick_fit(tree, 1, "", None), trait.rename("x")


def test_the_passes_match_dense_algebra():
    tree, rng = yule(1, 12), np.random.default_rng(2)
    n = len(tree.parent)
    variance, precision, evidence = rng.uniform(0.2, 2, (3, n))
    change = np.eye(n)[1:] - np.eye(n)[tree.parent[1:]]
    dense = change.T @ (change / variance[1:, None]) + np.diag(precision)
    assert smooth(tree.parent, variance, precision, evidence) == pytest.approx(
        np.linalg.solve(dense, evidence)
    )

    known = tree.tips[2:]
    values, weights = np.full(n, np.nan), np.zeros(n)
    values[known], weights[known] = rng.normal(size=(2, len(known)))
    weights[known] -= weights[known].mean()
    below = np.array([sum_from_root(tree.parent, row)[known] for row in np.eye(n)])
    differences, rows = np.diff(np.eye(len(known)), axis=0), np.array([variance, precision])
    expected = []
    for row in rows:
        covariance = differences @ (below.T * row) @ below @ differences.T
        observed = differences @ values[known]
        scale = observed @ np.linalg.solve(covariance, observed) / len(observed)
        expected.append(stats.multivariate_normal(cov=scale * covariance).logpdf(observed))
    contrasts = Contrasts(tree.parent, values)
    assert np.diff(contrasts.log_likelihoods(rows)) == pytest.approx(np.diff(expected))
    changes, loadings = contrasts.split(variance, sum_over_clade(tree.parent, weights))
    assert changes @ loadings == pytest.approx(np.nansum(weights * values))
    assert loadings @ loadings == pytest.approx((below @ weights[known]) ** 2 @ variance)


@pytest.mark.parametrize("epsilon", [0, 0.6, 0.95])
def test_expected_splits_follow_the_birth_death_equation(epsilon):
    splits = Splits(as_fitted(yule(3, 30), 0, 1, epsilon, 0.4))
    rate, age = (splits.expected / splits.exposure)[1], splits.tree.age

    def slopes(_, state):
        return rate * state[0] * (1 - epsilon - state[0]), rate * state[0]

    solved = integrate.solve_ivp(
        slopes, (0, age[0]), (0.4, 0), dense_output=True, rtol=1e-9, atol=1e-11
    )
    total = solved.sol(age)[1]
    assert splits.expected == pytest.approx(total[splits.above] - total, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("n", [7, 50, 5000])
@pytest.mark.parametrize("t", [0.5, 2, 12])
def test_with_equal_weights_the_ratio_is_a_t_test(n, t):
    loadings = np.random.default_rng(n).normal(size=n)
    ratio = loadings @ loadings * t**2 / (t**2 + n - 1)
    expected = 2 * stats.t.sf(t, n - 1)
    assert tail_of_ratio(loadings, np.ones(n), ratio) == pytest.approx(expected, rel=1e-4, abs=0)


def test_the_tail_of_the_ratio_matches_simulation():
    rng = np.random.default_rng(1)
    weights, normals = rng.lognormal(0, 2, 30), rng.normal(size=(100_000, 30))
    loadings = rng.normal(size=30) * np.sqrt(weights)
    ratios = (normals @ loadings) ** 2 / (normals**2 @ weights)
    for tail in (0.5, 0.05, 0.005):
        found = tail_of_ratio(loadings, weights, np.quantile(ratios, 1 - tail))
        assert abs(found - tail) < 4 * np.sqrt(tail * (1 - tail) / len(ratios))


def test_sisters_variances_add_along_branches_and_pool_across_them():
    parent, variance = np.array([-1, 0, 1, 1, 0], np.int32), np.array([0, 1, 2, 3, 4.0])
    found = sister_variances(parent, variance, np.array([0, 0, 1, 0.5, 0.25]))
    assert found == pytest.approx([1 + 1 / (1 / 3 + 1 / 5) + 8, 3 + 5, 0, 0, 0])


def test_traits_without_effect_are_rarely_significant():
    tests = []
    for seed in range(40):
        rng = np.random.default_rng([6, seed])
        tree, _ = grow(rng, 80, brownian(0), np.exp, sigma=0.35)
        tests.append(scored(tree, neutral_traits(tree, dr(tree), rng)))
    is_false = pd.concat(tests)["p_value"].dropna() < 0.05
    assert 0.01 < is_false.mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(is_false))
    assert not is_false[["marks the fastest clade", "marks one clade"]].any()
    assert is_false["jumps in the fastest clade"].sum() <= stats.binom.ppf(0.999, 40, 0.05)


def test_traits_that_change_quickly_in_fast_lineages_are_rarely_significant():
    kinds = ["quicker there and on the way", "quicker with the rate", "jumps in the fastest clade"]
    tests = []
    for seed in range(60):
        rng = np.random.default_rng([8, seed])
        tree, _ = grow(rng, 50, brownian(0), np.exp, sigma=0.3)
        traits = [neutral_traits(tree, dr(tree), rng)[kinds] for _ in range(5)]
        tests.append(scored(tree, pd.concat(traits, axis=1, ignore_index=True)))
    is_false = pd.concat(tests)["p_value"] < 0.05
    assert is_false.sum() <= stats.binom.ppf(0.99, len(is_false), 0.05)


@pytest.mark.parametrize("evolve", [brownian(0.25), switching(0.5)], ids=["Brownian", "binary"])
def test_effects_are_recovered_without_the_smoothing(evolve):
    rng = np.random.default_rng(7)
    tests = pd.concat(scored(*grow(rng, 250, evolve, lambda x: np.exp(0.8 * x))) for _ in range(25))
    assert tests["effect"].median() == pytest.approx(0.8, rel=0.2)
    assert ((tests["effect_low"] < 0.8) & (tests["effect_high"] > 0.8)).mean() >= 0.88
    assert (tests["p_value"] < 0.05).mean() > 0.7


def test_units_order_and_spelling_do_not_matter(dependent, tmp_path):
    fit, x = dependent
    plain = fit.trait_test(x).loc["x"]
    assert plain.effect_low < 0.7 < plain.effect_high and plain.p_value < 0.05
    fit.save(tmp_path / "fit.nc")
    other = (5e9 - 1e9 * x).rename(str.upper).sample(frac=1, random_state=1)
    other["not in the tree"] = 0
    changed = dd.load(tmp_path / "fit.nc").trait_test(other).loc["x"]
    assert changed.p_value == pytest.approx(plain.p_value, rel=1e-5)
    assert -1e9 * changed.effect_low == pytest.approx(plain.effect_high, rel=1e-5)


def test_kinds_gaps_and_adjustment(dependent):
    fit, x = dependent
    traits = pd.DataFrame(
        {
            "gaps": x.iloc[::2],
            "high": x > x.median(),
            "reversed": pd.Categorical(x > x.median(), [True, False]),
            "third": pd.qcut(x, 3, ["low", "middle", "high"]).astype(str),
            "coded": pd.qcut(x, 3, False),
            "same": 1.0,
            "rare": x.iloc[:5],
            "id": [f"id{k}" for k in range(len(x))],
        },
        x.index,
    )
    tests = fit.trait_test(traits, discrete="Coded")
    assert list(tests["n_tips"][:2]) == [75, 150] and "missing for 75 tips" in tests.note["gaps"]
    assert list(tests["state"][1:3]) == ["True", "False"]
    assert (
        tests.effect["high"] == pytest.approx(-tests.effect["reversed"])
        and tests.effect["high"] > 0
    )
    assert tests.p_value["third"] == pytest.approx(tests.p_value["coded"])
    assert (
        tests["p_value"][-3:].isna().all() and tests["note"][-3:].str.contains("not tested").all()
    )
    assert tests["p_adjusted"].min() == pytest.approx(5 * tests["p_value"].min())
    states = fit.trait_test(traits["third"], by_state=True).set_index("state")
    assert states.effect["low"] < 0 < states.effect["high"]
    assert tests.p_value["third"] == pytest.approx(3 * states["p_value"].min())
    assert holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx(
        [0.06, np.nan, 0.03, 0.06], nan_ok=True
    )


def test_branches_say_which_they_are(small):
    table = small.branch_rates()
    assert list(table.loc[2, ["parent", "start_age", "end_age", "n_tips"]]) == [1, 3, 1, 2]
    assert list(table["tip"].dropna()) == list(small.tip_rates().index)
    assert (table["tip"].notna() == (table["n_tips"] == 1)).all()


def test_clade_rates_are_means_within_each_draw(small):
    start, end = small.posterior_["branch_rate"], small.posterior_["tip_rate"]
    branches = small.branch_rates()

    def mean_over(nodes):
        lengths = (branches.start_age - branches.end_age)[nodes]
        total = 0
        for node, length in lengths.items():
            rate, tip = start.sel(branch=node).values, branches.tip[node]
            total += length * (rate if pd.isna(tip) else (rate + end.sel(tip=tip).values) / 2)
        return total / lengths.sum()

    table = small.clade_rates({"L": "left", "odd": ["A a", "a_b", "D_a"], "all": 0})
    assert list(table["monophyletic"]) == [True, False, True]
    for name, nodes in {"L": [2, 3, 4, 5], "odd": [3, 4, 11]}.items():
        ratio = mean_over(nodes) / mean_over(branches.index.difference(nodes))
        assert table.rate[name] == pytest.approx(mean_over(nodes).mean(), rel=1e-5)
        assert table.ratio[name] == pytest.approx(ratio.mean(), rel=1e-5)
        assert table.probability_faster[name] == np.mean(ratio > 1)
        is_held = (ratio >= 0.99999 * table.ratio_low[name]) & (
            ratio <= 1.00001 * table.ratio_high[name]
        )
        assert is_held.mean() == pytest.approx(0.95, abs=0.03)
    assert np.isnan(table.ratio["all"])

    curve = small.through_time(clade="Left")
    assert (curve.index[0], curve.index[-1]) == (3, 0)
    assert list(curve["n_reconstructed"].iloc[[0, -1]]) == [2, 3]
    at_ends = start.sel(branch=[2, 5]).mean(), end.sel(tip=["A_a", "A_b", "B_a"]).mean()
    assert list(curve["mean_rate"].iloc[[0, -1]]) == pytest.approx(
        list(map(float, at_ends)), rel=1e-5
    )
    assert table.tip_rate["L"] == pytest.approx(float(at_ends[1]), rel=1e-5)


def test_the_scan_finds_a_true_shift_and_few_false_ones():
    def scan(tree):
        return find_shifts(Splits(as_fitted(tree)), np.arange(1, len(tree.parent)), 0.9)

    assert np.mean([bool(scan(yule([8, seed], 100))) for seed in range(100)]) <= 0.05
    tree, node = with_shift(yule(9, 100), 6, np.random.default_rng(9))
    (found,) = scan(tree)
    assert found.shift.node == node and found.is_faster


@pytest.mark.parametrize(
    ("file", "fraction", "inside", "outside"),
    [
        ("cetaceans.nex", 87 / 89, {"Delphinus", "Globicephala"}, {"Phocoena", "Monodon"}),
        ("primates.nex", 0.635, {"Macaca", "Colobus"}, {"Homo", "Cebus"}),
    ],
)
def test_dolphins_and_old_world_monkeys(shared, file, fraction, inside, outside):
    fit = quick_fit(shared / "data" / "trees" / file, fraction, "", None)
    (shift,) = fit.shifts().itertuples()
    tips = dd.read_clades({"shift": shift.Index}, fit.tree_)["shift"]
    genera = {tip.replace("_", " ").split()[0] for tip in tips}
    assert inside <= genera and not outside & genera and shift.size_low > 0
    assert list(fit.shifts({"Named": tips})["clade"]) == ["Named"]


def test_a_set_uses_each_of_its_trees(tmp_path):
    first, trait = grow(np.random.default_rng(10), 40, brownian(1), np.exp)
    labels = np.array(first.labels, object)
    labels[first.tips] = np.random.default_rng(11).permutation(labels[first.tips])
    second = type(first)(first.parent, first.length, list(labels))
    estimator = dd.ClaDSEstimator(model="yule", **QUICK)
    alone = pd.concat(estimator.fit(tree).trait_test(trait) for tree in (first, second))
    estimator.fit([first, second]).save(tmp_path / "set.nc")
    pooled = dd.load(tmp_path / "set.nc").trait_test(trait).iloc[0]
    assert pooled.effect == pytest.approx(alone["effect"].mean())
    assert pooled.effect_high - pooled.effect > (alone.effect_high - alone.effect).mean()


def test_a_clade_that_some_trees_lack():
    texts = "(((a:1,b:1):1,c:2):2,(d:3,e:3):1);", "(((a:1,c:1):1,b:2):2,(d:3,e:3):1);"
    fit = dd.ClaDSEstimator(model="clads0", **QUICK).fit(list(map(newick, texts)), summary_tree=0)
    table = fit.clade_rates({"ab": ["a", "b"], "abc": ["a", "b", "c"]})
    assert list(table["clade_support"]) == [0.5, 1] and np.isfinite(table.astype(float)).all(
        axis=None
    )
    assert np.isfinite(fit.through_time(["a", "b", "c"])).all(axis=None)
    assert fit.shifts().empty


@pytest.mark.parametrize("name", ["clads", "tree_set"])
def test_fits_of_format_1_answer_too(name):
    fit = dd.load(FORMAT_1 / f"{name}.nc")
    tips = fit.tip_rates()
    pair = list(tips.index[:2])
    assert fit.clade_rates({"pair": pair}).tip_rate.item() == pytest.approx(
        tips["mean"][pair].mean(), rel=1e-5
    )
    assert fit.through_time(pair)["n_reconstructed"].iloc[-1] == 2
    assert fit.trait_test(tips["dr"])["n_tips"].item() == len(tips)
    assert fit.shifts().empty


def test_polytomies_stems_and_zero_lengths():
    text = "((((a:1,b:1,c:1,d:1):1,(e:0,f:0):2):0,(g:1.5):.5):1,(h:2,(i:1,j:1):1):1):2;"
    fit = dd.ClaDSEstimator(model="clads0", **QUICK).fit(newick(f"({text[:-1]});"))
    tests = fit.trait_test(dict(zip("abcdefghij", [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], strict=True)))
    assert np.isfinite(tests[["effect_low", "effect_high", "p_value"]]).all(axis=None)
    assert np.isfinite(fit.clade_rates({"x": list("abcd"), "y": list("efg")})["ratio"]).all()
    assert fit.through_time(list("abcd"))["n_reconstructed"].eq(4).all()
    assert fit.shifts(min_probability=0.5).empty


def test_refusals(small):
    with pytest.raises(dd.InputError, match="min_probability"):
        small.shifts(min_probability=95)
    with pytest.raises(dd.InputError, match="Did you mean 'rank'"):
        small.clade_rates(rnk="genus")
    with pytest.raises(dd.InputError, match="one rate for all"):
        dd.ClaDSEstimator(model="yule", **QUICK).fit(newick(LABELLED)).shifts()


def test_a_shift_at_the_crown_goes_to_the_smaller_side_whatever_the_rounding():
    fast = yule(1, 60)
    parent = np.r_[-1, fast.parent + 1, 0, np.full(2, len(fast.parent) + 1)].astype(np.int32)
    ages = node_ages(fast) / node_ages(fast)[0]
    ages = np.r_[40, np.where(fast.n_children == 0, 0, ages), 39, 0, 0]
    ages[1] = 1.5
    tips = np.setdiff1d(np.arange(len(parent)), parent)
    sides = np.flatnonzero(parent == 0)
    for change in np.arange(10) * 1e-9:
        splits = Splits(FittedTree(parent, ages, np.ones(len(ages)), tips, 0.3 + change, 1, 0))
        assert [found.shift.node for found in find_shifts(splits, sides, 0.5)] == [sides[1]]
