"""Fits of ClaDS1, fossil tips, covariates and jumps, through every door."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from click.testing import CliRunner

import dendropy_diversification as dd
from benchmarks.clads_extensions_calibration import STUDIES, replicate
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.timeline import Circumstances
from dendropy_diversification.cli import main
from tests.clads.helpers import QUICK, SIX_TIPS, TWELVE_TIPS, Z, newick
from tests.clads.test_extended_model import CURVE, EXTINCT, FOSSILS

TRUTH = {"lambda0": 0.9, "sigma": 0.2, "alpha": 0.9, "mu": 0.25, "fossil_rate": 0.3}
SETTINGS = {"model": "clads1", "jumps": True, "fossil_intervals": [2]}
FACTS = {"fossil_tips": True, "covariates": {"x": CURVE}}


def fit(tree, sampling_fraction=1.0, facts=FACTS, **settings):
    tree = newick(tree) if isinstance(tree, str) else tree
    estimator = dd.ClaDSEstimator(**{"random_state": 1, "n_jobs": 1} | QUICK | settings)
    return estimator.fit(tree, sampling_fraction, **facts)


@cache
def simulated():
    pace = {"covariates": {"x": CURVE}, "effects": {"x": 0.8}}
    return dd.simulate_clads(**TRUTH, **pace, age=5, random_state=4).reconstructed


@pytest.fixture(scope="module")
def whole():
    return fit(simulated(), **SETTINGS)


def test_a_fit_of_everything_has_its_parameters_and_holds_the_truth(whole):
    table = whole.summary(checks=False)
    assert whole.converged_
    assert list(table.index[5:]) == [
        *("mu", "fossil_rate[before 2]", "fossil_rate[after 2]", "effect[x]"),
        *("jump_probability", "jump_sigma", "crown_rate"),
    ]
    assert list(whole.sample_prior(5)) == list(table.index)
    for label, value in {"mu": 0.25, "effect[x]": 0.8, "fossil_rate[after 2]": 0.3}.items():
        low, high = table.loc[label, ["hpd_low", "hpd_high"]]
        assert abs(table.loc[label, "mean"] - value) < high - low
    draws = whole.posterior_
    at_crown = draws["lambda0"] * np.exp(draws["effect"].sel(predictor="x") * 0.25)
    np.testing.assert_allclose(draws["crown_rate"], at_crown, rtol=1e-9)


def test_tables_and_annotations_know_the_fossils(whole, tmp_path):
    tips, curves = whole.tip_rates(), whole.through_time()
    assert (tips["dr"].isna() == (tips["age"] > 0)).all()
    assert tips["tip_rate"].gt(0).all()
    assert curves["n_reconstructed"].iloc[[0, -1]].tolist() == [2, (tips["age"] == 0).sum()]
    assert (curves["n_lineages_hpd_low"] >= curves["n_reconstructed"]).all()
    assert whole.branch_rates()["jump_probability"].between(0, 1).all()
    dd.write_nexus(whole.predict(), tmp_path / "rates.nex")
    for tip in dd.read_tree(tmp_path / "rates.nex").leaf_node_iter():
        found = tip.annotations.values_as_dict()
        assert found["fossil"] == (tips.loc[tip.taxon.label, "age"] > 0)
        assert found["extinction_rate"] == pytest.approx(
            float(whole.posterior_["mu"].median()), 1e-4
        )
    complete = whole.sample_trees(1)[0]
    assert set(tips.index) <= {tip.taxon.label for tip in complete.leaf_node_iter()}
    with pytest.raises(dd.InputError, match="fossil tips"):
        whole.shifts()


def test_it_is_saved_whole(whole, tmp_path):
    whole.save(tmp_path / "fit.nc")
    again = dd.load(tmp_path / "fit.nc")
    assert again.posterior_.identical(whole.posterior_)
    assert again.effects().equals(whole.effects())
    assert again.branch_rates().equals(whole.branch_rates())
    assert again.why_incomparable(whole) == ""


def test_the_report_has_the_new_sections_and_checks(whole, tmp_path):
    dd.write_report(whole, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ("<h2>Effects", "<h2>Jumps", "sampled ancestors", "age of fossils", "ClaDS1"):
        assert words in page
    assert all(0.002 < check.p_value < 0.998 for check in whole.predictive_checks().values())


def test_another_tree_is_read_under_the_fits_circumstances():
    fitted = fit(FOSSILS, trend=True, model="birth_death")
    other = newick(FOSSILS.replace("f:0.9", "f:0.5"))
    rates = [node.annotations.get_value("rate") for node in fitted.predict(other)]
    assert np.isfinite(rates).all()
    names = ("lambda0", "epsilon", "fossil_rate")
    draws = fitted.posterior_.stack(each=("chain", "draw"))
    values = [
        other.diversification.log_likelihood(
            **{name: float(draws[name][at]) for name in names},
            sigma=0,
            alpha=1,
            covariates={"x": CURVE},
            effects=draws["effect"][:, at].to_series(),
        )
        for at in range(draws.sizes["each"])
    ]
    assert fitted.score(other) == pytest.approx(np.logaddexp.reduce(values) - math.log(len(values)))


def test_the_evidence_is_the_likelihoods_mean_over_the_prior():
    """With only the effect and lambda0 free, and the covariate far from 0."""
    tree, known = newick(TWELVE_TIPS), {"sigma": 0.3, "alpha": 0.9, "mu": 0.2}
    curve, root, effect = CURVE + 2, scipy.stats.lognorm(0.5, scale=0.4), scipy.stats.norm(0, 0.3)
    prior = dd.ClaDSPrior(sigma2=0.09, log_alpha=math.log(0.9), mu=0.2, lambda0=root, effect=effect)
    ours = fit(tree, facts={"covariates": {"x": curve}}, model="clads1", prior=prior, min_ess=400)
    scores, weights = np.polynomial.hermite_e.hermegauss(13)
    values = [
        tree.diversification.log_likelihood(
            **known,
            lambda0=0.4 * math.exp(0.5 * a),
            covariates={"x": curve},
            effects={"x": 0.3 * b},
            tolerance=0.05,
        )
        for a in scores[2:-2]
        for b in scores[2:-2]
    ]
    shares = np.outer(weights[2:-2], weights[2:-2]).ravel() / math.tau
    expected = math.log(shares @ np.exp(values))
    assert ours.log_evidence_ == pytest.approx(expected, abs=0.03 + Z * ours.log_evidence_error_)


def test_the_default_prior_does_not_depend_on_the_covariates_unit_or_origin():
    fits = [
        fit(TWELVE_TIPS, facts={"covariates": {"x": curve}}, min_ess=300)
        for curve in (CURVE, 280 + 1.8 * CURVE)
    ]
    first, second = (each.effects().loc["x"] for each in fits)
    assert fits[0].log_evidence_ == pytest.approx(fits[1].log_evidence_, abs=0.1)
    assert first["effect"] == pytest.approx(1.8 * second["effect"], abs=0.12)
    plain = fit(TWELVE_TIPS, facts={}, min_ess=300)
    table = dd.compare(plain, fits[0])["log_evidence"]
    exact = table["clads2+covariates"] - table["clads2"]
    assert math.log(first["bayes_factor"]) == pytest.approx(exact, abs=0.3)


def test_the_clads1_evidence_matches_a_published_one(shared):
    table = pd.read_csv(shared / "reference" / "ronquist2021_log_evidence.tsv", sep="\t")
    row = table.set_index("tree").loc["trees/clades/s6.nex"]
    settings = {"model": "clads1", "prior": "ronquist2021", "min_ess": 200}
    ours = fit(shared / "data" / row.name, row["sampling_fraction"], {}, **settings)
    assert (ours.posterior_["mu"] < ours.posterior_["lambda0"]).all()
    labelled = ours.log_evidence_ + row["log_labelling_constant"]
    assert labelled == pytest.approx(row["clads1"], abs=0.3 + 3 * row["clads1_se"])


def test_a_large_jump_is_found_on_its_branch():
    model = {"sigma": 0.02, "alpha": 1, "random_state": 1}
    slow = dd.simulate_clads(lambda0=0.1, n_tips=40, **model).reconstructed
    fast = dd.simulate_clads(lambda0=3, n_tips=40, **model).reconstructed
    host, height = (
        max(slow.leaf_nodes(), key=lambda tip: tip.edge.length),
        fast.max_distance_from_root(),
    )
    for taxon in fast.taxon_namespace:
        taxon.label = f"fast_{taxon.label}"
    name, host.taxon = host.taxon.label, None
    host.edge.length -= height + 0.1
    host.add_child(fast.seed_node).edge.length = 0.1
    host.new_child(edge_length=height + 0.1, taxon=slow.taxon_namespace.get_taxon(name))
    text = slow.as_string("newick", suppress_annotations=True, suppress_rooting=True)
    branches = fit(text, facts={}, jumps=True, model="clads0").branch_rates()
    best = branches.nlargest(2, "jump_probability")
    assert best["n_tips"].iloc[0] in (40, 41)
    assert best["jump_probability"].sum() > 0.8


def test_an_extinct_clade_has_no_lineages_at_the_present(tmp_path):
    extinct = fit(EXTINCT, facts={"fossil_tips": True, "end_age": 5})
    curves = extinct.through_time()
    assert curves.index[0] == pytest.approx(6.7)
    assert curves["n_lineages"].iloc[-1] == 0
    assert np.isnan(curves["mean_rate"].iloc[-1])
    assert dd.plot.tree(extinct).get_xlim()[1] == pytest.approx(5)


def test_resolved_splits_stay_above_sampled_ancestors():
    text = "(((A:2.5,s:0):0.5,B:3,f:1,(C:0.2,t:0):2.8):1,D:4);"
    data = TreeData.checked(newick(text), 1, Circumstances(True))
    for index in range(30):
        tree = data.resolved(1, index)
        assert sorted(tree.ancestor_age) == pytest.approx([0.2, 2.5])
        assert (tree.age[tree.parent[1:]] > tree.age[1:]).all()
    assert fit(text, facts={"fossil_tips": True}, model="birth_death").has_polytomies_


def test_only_living_tips_need_a_sampling_fraction():
    data = TreeData.checked(newick(FOSSILS), {"A": 0.5, "B": 1}, Circumstances(True))
    tree = data.resolved(0)
    by_tip = dict(
        zip(data.flat.tip_labels, tree.fraction[tree.node_of[data.flat.tips]], strict=True)
    )
    assert by_tip == {"A": 0.5, "s": 0.5, "f": 0.5, "t": 0.5, "B": 1, "g": 1, "u": 1}


def test_a_set_of_trees_pools_every_parameter():
    other = "(((A:1.6,f:0.9):0.4)t:1,(B:2.2,((g:0.2,s:0.7):0.1)u:0.8):0.8);"
    trees = [newick(FOSSILS), newick(other)]
    pooled = fit(trees, jumps=True, model="clads1", min_ess=20)
    assert len(pooled.trees_) == 2
    assert {"mu", "fossil_rate", "effect[x]"} <= set(pooled.trees_)
    assert pooled.summary(checks=False).loc["effect[x]", "between_tree_sd"] > 0
    assert pooled.branch_rates()["jump_probability"].between(0, 1).all()
    assert pooled.predict().seed_node.annotations.get_value("rate") > 0


def test_threads_do_not_change_the_result():
    one, two = (fit(FOSSILS, n_jobs=n_jobs, min_ess=20) for n_jobs in (1, 2))
    assert one.posterior_.identical(two.posterior_)


def test_compare_sets_a_covariate_against_a_trend():
    settings = {"covariates": {"x": CURVE}, "random_state": 1, "n_jobs": 1} | QUICK
    table = dd.compare(newick(SIX_TIPS), **settings)
    assert set(table.index) == {
        "clads2" + a + b for a in ("", "+trend") for b in ("", "+covariates")
    }
    with pytest.raises(dd.InputError, match="No model uses the covariates"):
        dd.compare(newick(SIX_TIPS), models=["yule"], **settings)


def test_the_command_simulates_and_fits(tmp_path):
    CURVE.rename_axis("age").rename("x").to_csv(curve := tmp_path / "curve.csv")
    shared = ["--covariate", f"x={curve}", "--fossil-intervals", "2", "--seed", "1"]
    model = "--lambda0 0.8 --age 4 --fossil-rate 0.2,0.4 --effects x=0.5"
    simulation = ["simulate", "clads", *model.split(), "--out", str(tmp_path / "sim"), *shared]
    assert (result := CliRunner().invoke(main, simulation)).exit_code == 0, result.output
    quick = ["--model", "birth_death", "--min-ess", "40", "--max-rhat", "1.5", "-j", "1"]
    command = ["clads", str(tmp_path / "sim/tree.nex"), "--out", str(tmp_path / "fit"), *quick]
    assert "--fossil-tips" in CliRunner().invoke(main, command).output
    result = CliRunner().invoke(main, [*command, *shared, "--fossil-tips"])
    assert result.exit_code == 0, result.output
    assert pd.read_csv(tmp_path / "fit/effects.csv")["predictor"].tolist() == ["x"]


@pytest.mark.parametrize("study", ["covariate and trend", "fossil tips"])
def test_a_replicate_of_the_rank_test_runs(study):
    row = replicate(STUDIES[study], seed=0)
    assert row["converged"]
    assert all(0 < rank < 1 for rank in row["ranks"].values())


@pytest.mark.parametrize(
    ("text", "facts", "settings", "message"),
    [
        (FOSSILS, {}, {}, "fossil_tips=True"),
        (FOSSILS, FACTS, {"method": "augmentation"}, "lacks ClaDS1"),
        (SIX_TIPS, {}, {"method": "augmentation", "jumps": True}, "lacks ClaDS1"),
        (FOSSILS, FACTS, {"model": "clads0"}, "no extinction"),
        (FOSSILS, FACTS, {"fossil_intervals": [66]}, "starts at 3"),
        (FOSSILS, FACTS, {"fossil_intervals": "stages"}, "the ages at which"),
        (FOSSILS, FACTS, {"fossil_intervals": [0.5, 1, 1.5, 2]}, "past the limit of 8"),
        (SIX_TIPS, {"end_age": 1}, {}, "fossil_tips=True"),
        (SIX_TIPS, {}, {"fossil_intervals": [1]}, "fossil_tips=True"),
        (SIX_TIPS, {}, {"jumps": True, "model": "yule"}, "rates vary"),
        (SIX_TIPS, {}, {"jumps": "yes"}, "True or False"),
        (SIX_TIPS, {"covariates": {"x": CURVE * 0 + 3}}, {}, "does not vary"),
        (SIX_TIPS, {"covariates": {"x": CURVE.iloc[:3]}}, {}, "from 3 to 0"),
        (SIX_TIPS, {"covariates": {"time": CURVE}}, {"trend": True}, "another name"),
        ("((A:1,s:0):1,t:0);", FACTS, {}, "no split"),
    ],
)
def test_what_cannot_be_fitted_is_refused(text, facts, settings, message):
    with pytest.raises(dd.InputError, match=message):
        fit(text, facts=facts, **settings)
