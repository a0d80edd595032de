import pickle

import dendropy
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dendropy_diversification as dd
from dendropy_diversification.fbd.augmentation.chains import RangeChain
from dendropy_diversification.fbd.example import simulate_example
from dendropy_diversification.fbd.outputs.cautions import cautions
from dendropy_diversification.fbd.outputs.classical import classical_rates
from dendropy_diversification.fbd.resolving import range_model
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import flatten
from tests.fbd.helpers import by_chain, record

QUICK = {"min_ess": 60, "max_rhat": 1.1, "n_chains": 2}


@pytest.fixture(scope="module")
def example():
    return simulate_example()


@pytest.fixture(scope="module")
def fit(example):
    return by_chain(intervals="stages", **QUICK).fit(example.record)


def test_default_priors_recover_a_one_stage_mass_extinction(fit):
    rates = fit.rates()
    assert fit.converged_
    assert list(rates.index[[0, -1]]) == ["Ypresian", "Holocene"]
    assert rates["extinction_rate"].idxmax() == "Priabonian"
    truth = pd.Series(np.where(rates.index == "Priabonian", 0.5, 0.1), rates.index)
    covered = truth.between(rates["extinction_rate_low"], rates["extinction_rate_high"])
    assert covered["Priabonian"]
    assert covered.mean() > 0.85
    assert rates.loc["Priabonian", "extinction_rate"] > 2 * rates["extinction_rate"].median()


def test_ages_and_diversity_cover_the_truth(fit, example):
    taxa, history = fit.taxa(), example.history
    for name in ("attachment_age", "extinction_age"):
        truth = history.loc[taxa.index, name]
        assert truth.between(taxa[f"{name}_low"], taxa[f"{name}_high"]).mean() > 0.88
    curve = fit.diversity()
    truth = [
        (history["extinction_age"].le(t) & history["birth_age"].ge(t)).sum() for t in curve.index
    ]
    assert np.mean((curve["n_lineages_low"] <= truth) & (truth <= curve["n_lineages_high"])) > 0.8


def test_summary_flags_intervals_without_information_and_finds_no_misfit(fit):
    notes = fit.summary()["note"]
    assert "repeats the prior" in notes["extinction_rate[Holocene]"]
    assert notes["extinction_rate[Priabonian]"] == notes["check: share of taxa with one find"] == ""
    finds = fit.finds_per_taxon()
    assert finds["observed"].sum() == pytest.approx(1)
    assert finds["observed"].between(finds["low"], finds["high"]).mean() > 0.7


def test_variation_that_presses_on_its_limit_is_noted(fit):
    at_limit = fit.posterior_.assign(fossil_variation=2.99 + 0 * fit.posterior_["fossil_variation"])
    assert cautions(fit._model, fit.posterior_) == []
    assert "at its limit of 3" in cautions(fit._model, at_limit)[0]


def test_a_burst_of_first_appearances_is_named(fit):
    rates = fit.posterior_["speciation_rate"]
    burst = rates.where(rates["interval"] != "Langhian", 30 * rates.median())
    (note,) = cautions(fit._model, fit.posterior_.assign(speciation_rate=burst))
    assert "in Langhian (" in note and "Serravallian" not in note


def test_an_interval_before_the_clade_repeats_an_independent_prior():
    rate = scipy.stats.expon()
    fossils, _ = dd.simulate_fossils(1, 0.3, 2, start_age=4, min_taxa=30, random_state=1)
    fit = by_chain(intervals=[15], prior=dd.FBDPrior(rate, rate, rate, 20), **QUICK)
    flagged = fit.fit(fossils, start_age=None).rates()["repeats_prior"]
    assert flagged.to_dict() == {
        "before 15": "speciation_rate, extinction_rate, fossil_rate",
        "15-0": "",
    }
    assert list(fit.sample_prior(10)) == list(fit.summary(checks=False).index)
    assert fit.sample_prior(10).equals(fit.sample_prior(n=10, random_state=fit.seed_))
    assert not fit.sample_prior(10).equals(fit.sample_prior(10, 2))


def test_variation_among_species_is_estimated_and_ignoring_it_is_exposed():
    fossils, _ = dd.simulate_fossils(
        0.3, 0.3, 1, start_age=15, kappa=120, fossil_variation=1.2, random_state=1
    )
    default = by_chain(intervals=None, **QUICK).fit(fossils).summary()
    assert default.loc["fossil_variation", "hpd_low"] < 1.2
    assert default.loc["fossil_variation", "hpd_high"] > 1.2
    assert "misfit" not in set(default["note"])
    plain = by_chain(intervals=None, prior=dd.FBDPrior(fossil_variation=0), **QUICK).fit(fossils)
    assert plain.summary().loc["check: sd of log finds per taxon", "note"] == "misfit"


@pytest.mark.parametrize("sampling", ["ranges", "presence"])
def test_checks_of_other_schemes_pass_on_their_own_model(sampling):
    fossils, _ = dd.simulate_fossils(
        0.3,
        0.3,
        0.6,
        start_age=16,
        kappa=40,
        bins=range(0, 16, 2),
        sampling=sampling,
        random_state=2,
    )
    fit = by_chain(intervals=None, prior=dd.FBDPrior(fossil_variation=0), **QUICK).fit(fossils)
    checks = fit.predictive_checks().values()
    assert len(checks) == 2
    assert all(0.01 < check.p_value < 0.99 for check in checks)


def test_predict_gives_one_drawn_history_as_a_budding_tree(fit, tmp_path):
    tree, taxa = fit.predict(), fit.taxa()
    assert tree.as_string("newick") == fit.predict().as_string("newick")
    assert tree.as_string("newick") != fit.predict(random_state=5).as_string("newick")
    dd.write_nexus(tree, tmp_path / "ranges.nex")
    flat = flatten(dd.read_tree(tmp_path / "ranges.nex"))
    assert sorted(flat.tip_labels) == sorted(taxa.index)
    ages = node_ages(flat)
    assert ages[0] == pytest.approx(56)
    deaths = pd.Series(ages[flat.tips], flat.tip_labels)[taxa.index].to_numpy()
    assert np.isclose(fit.posterior_["extinction_age"], deaths, atol=1e-4).all(axis=2).any()
    for node in tree.postorder_internal_node_iter(exclude_seed_node=True):
        own, continued, budded = (
            one.annotations.get_value("lineage") for one in (node, *node.child_nodes())
        )
        assert own == continued != budded
    tip = tree.leaf_nodes()[0]
    assert (
        tip.annotations.get_value("attachment_age") == taxa.loc[tip.taxon.label, "attachment_age"]
    )


def test_predict_paints_a_dated_tree(fit):
    tree = dendropy.Tree.get(data="(((a:3,b:35):2,c:37):30,d:2);", schema="newick")
    painted = {tip.taxon.label: tip.annotations for tip in fit.predict(tree).leaf_nodes()}
    rate = fit.posterior_["extinction_rate"]
    mixed = (1.1 * rate.sel(interval="Priabonian") + 1.9 * rate.sel(interval="Rupelian")) / 3
    assert painted["a"].get_value("extinction_rate") == pytest.approx(float(mixed.median()))
    assert painted["d"].get_value("extinction_rate") is None
    assert not len(tree.leaf_nodes()[0].annotations)


def test_a_saved_or_pickled_fit_is_the_same_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for copy in (dd.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.rates(), fit.rates())
        assert copy.predict().as_string("newick") == fit.predict().as_string("newick")
        assert copy.notes_ == fit.notes_


def test_results_depend_on_neither_threads_nor_the_unit_of_time():
    rows = dd.simulate_fossils(1, 0.5, 1, start_age=4, kappa=8, random_state=1)[0].occurrences
    one, two = (by_chain(intervals=None, n_jobs=n, **QUICK).fit(rows) for n in (1, 2))
    xr.testing.assert_identical(one.posterior_, two.posterior_)
    scaled = rows.assign(min_age=1000 * rows["min_age"], max_age=1000 * rows["max_age"])
    other = by_chain(intervals=None, **QUICK).fit(scaled)
    assert other.prior_.typical_rate == pytest.approx(one.prior_.typical_rate / 1000)
    rates = [fit.posterior_["speciation_rate"] for fit in (one, other)]
    assert abs(rates[0].mean() - 1000 * rates[1].mean()) < 0.6 * rates[0].std()


bounds = st.tuples(*[st.sampled_from([0, 0.5, 1, 2, 2, 7, 60, 61])] * 2).map(sorted)


@given(
    taxa=st.lists(st.lists(bounds, min_size=1, max_size=5), min_size=1, max_size=6),
    sampling=st.sampled_from(["occurrences", "ranges"]),
    start_age=st.sampled_from(["auto", None, 61]),
    end_age=st.sampled_from(["auto", 0]),
    extant_sampling=st.sampled_from(["auto", 1, 0.5]),
    variation=st.sampled_from([0, None]),
)
def test_any_record_gets_a_valid_start_and_stays_valid(taxa, sampling, variation, **facts):
    try:
        fossils = record(**{f"t{i}": ages for i, ages in enumerate(taxa)})
        prior = dd.FBDPrior(fossil_variation=variation)
        settings = by_chain(intervals=[1, 2], sampling=sampling, prior=prior).get_params()
        model = range_model(fossils, settings, **facts)
    except dd.InputError:
        return
    chain, draws = RangeChain(model, 1, 0), []
    for n_sweeps in (0, 1, 30, 30):
        chain.sweep(n_sweeps)
        draws.append(chain.observe())
    assert all(np.isfinite(values).all() for draw in draws for values in draw.values())
    density = dd.fbd_range_log_likelihood(
        fossils,
        *([draw[name] for draw in draws] for name in ("attachment_age", "extinction_age")),
        **dict.fromkeys(("speciation", "extinction", "fossil"), 0.5),
        sampling=sampling,
        kappa=None if facts["start_age"] is None else 1,
        **facts,
    )
    assert np.isfinite(density).all()


def test_classical_rates_on_counts_made_by_hand():
    patterns = {"01110": 4, "01100": 2, "00110": 3, "01010": 1, "00100": 5, "11100": 2, "10100": 1}
    patterns |= {"00111": 1, "00101": 3}
    rows = [
        (f"{pattern} {copy}", 8 - 2 * at, 10 - 2 * at, False)
        for pattern, count in patterns.items()
        for copy in range(count)
        for at, found in enumerate(pattern)
        if found == "1"
    ]
    rows = pd.DataFrame(rows, columns=["taxon", "min_age", "max_age", "extant"])
    middle = classical_rates(rows, np.arange(0, 11, 2), False).iloc[2]
    assert middle["per_capita_extinction"] == pytest.approx(np.log(10 / 5) / 2)
    assert middle["per_capita_speciation"] == pytest.approx(np.log(12 / 5) / 2)
    assert middle["three_timer_extinction"] == pytest.approx(np.log(8 / 4 * 1 / 4) / 2)
    assert middle["three_timer_speciation"] == pytest.approx(np.log(8 / 4 * 2 / 3) / 2)
    assert classical_rates(rows, np.arange(0, 11, 2), True)["three_timer_extinction"].isna().all()
