"""Real trees against values computed elsewhere. The benchmark of the same name has the rest."""

from functools import cache

import numpy as np
import pytest

import dendropy_diversification as dd
from benchmarks.clads_references import (
    evidence_misses,
    fit_row,
    posterior_misses,
    read_reference,
    z_score,
)
from tests.clads.helpers import Z

SETTINGS = {"quadrature": {}, "augmentation": {"min_ess": 80, "max_rhat": 1.1}}
WITH_TIP_RATES = [(name, method) for name in ("alcedinidae", "primates") for method in SETTINGS]


@cache
def fitted(shared, name, prior, method):
    table = read_reference(shared, "clads_posterior")
    row = table[table["tree"].str.contains(name) & (table["prior"] == prior)].iloc[0]
    return fit_row(shared, row, method=method, n_jobs=1, **SETTINGS[method]), row


@pytest.mark.parametrize("condition", ["none", "survival"])
def test_likelihoods(shared, condition):
    table = read_reference(shared, "clads_log_likelihood")
    assert len(table) == 13
    for name, rows in table.groupby("tree"):
        tree = dd.read_tree(shared / "data" / name)
        for _, row in rows.iterrows():
            model = row[["sampling_fraction", "lambda0", "sigma", "alpha", "epsilon"]]
            ours = tree.diversification.log_likelihood(**model, condition=condition)
            assert ours == pytest.approx(row[condition], abs=0.02), dict(row)


@pytest.mark.parametrize(
    ("name", "method", "prior"),
    [
        *((*case, "default") for case in WITH_TIP_RATES),
        *(("alcedinidae", method, "maliet2020") for method in SETTINGS),
        ("cetaceans", "quadrature", "default"),
    ],
)
def test_posteriors(shared, name, method, prior):
    clads, row = fitted(shared, name, prior, method)
    misses = posterior_misses(clads, row)
    assert clads.converged_
    assert (misses.abs() < Z).all(), misses
    assert np.isnan(clads.log_evidence_) == (method == "augmentation" or prior == "maliet2020")


def test_quadrature_follows_the_cetacean_ridge(shared):
    clads, row = fitted(shared, "cetaceans", "default", "quadrature")
    for name in ("sigma", "epsilon"):
        squares = (clads.posterior_[name].values - row[f"{name}_mean"]) ** 2
        assert abs(z_score(clads, squares, row[f"{name}_sd"] ** 2, squares.std(), np.inf)) < Z


@pytest.mark.parametrize(("name", "method"), WITH_TIP_RATES)
def test_tip_rates(shared, name, method):
    clads, row = fitted(shared, name, "default", method)
    table = read_reference(shared, "clads_tip_rates").query("tree == @row.tree")
    tips = clads.predict().leaf_nodes()
    branch_of = {tip.taxon.label: tip.annotations.get_value("branch") for tip in tips}
    assert set(table["taxon"]) == set(branch_of)
    for _, tip in table.iterrows():
        for kind, rates in (
            ("tip", clads.posterior_["tip_rate"].sel(tip=tip["taxon"])),
            ("branch", clads.posterior_["branch_rate"].sel(branch=branch_of[tip["taxon"]])),
        ):
            expected = tip[f"log_{kind}_rate_mean"], tip[f"log_{kind}_rate_sd"]
            z = z_score(clads, np.log(rates.values), *expected, row["effective_draws"])
            assert abs(z) < Z, (tip["taxon"], kind)


@pytest.mark.parametrize("name", ["alcedinidae", "cc4", "p10"])
def test_the_published_evidence_of_four_models(shared, name):
    table = read_reference(shared, "ronquist2021_log_evidence").set_index("tree", drop=False)
    misses = evidence_misses(shared, table.loc[f"trees/clades/{name}.nex"], n_jobs=1)
    assert len(misses) == 4 and misses["passes"].all(), misses
