"""Priors: SciPy's newer classes, conflicts with the data, and those of earlier releases."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.inference.distributions import Quantiles
from dendropy_diversification.inference.runtime.journal import Journal
from tests.clads.helpers import QUICK, TWELVE_TIPS, assert_agree, batch_mean, fit, posterior_mean
from tests.inference.cases import CASES, assert_same_fit, fossils

KEPT = Path(__file__).parents[1] / "inference" / "format_1"
GAMMA = stats.make_distribution(stats.gamma)


@pytest.mark.parametrize(
    ("newer", "frozen"),
    [
        (stats.Normal(mu=-0.1, sigma=0.2), stats.norm(-0.1, 0.2)),
        (stats.Uniform(a=0, b=0.9), stats.uniform(0, 0.9)),
        (stats.exp(stats.Normal(mu=0, sigma=2)), stats.lognorm(2)),
        (0.1 * GAMMA(a=0.5), stats.gamma(0.5, scale=0.1)),
        (stats.truncate(stats.Normal(), lb=0), stats.halfnorm()),
    ],
    ids=["normal", "uniform", "lognormal", "gamma", "truncated"],
)
def test_a_newer_distribution_keeps_its_density_and_quantiles(newer, frozen):
    ours, shares = Quantiles.of(newer), stats.norm.cdf(np.linspace(-5, 5, 77))
    x = frozen.ppf(shares)
    assert ours.support() == frozen.support()
    np.testing.assert_allclose(ours.logpdf(x), frozen.logpdf(x), atol=0.005)
    np.testing.assert_allclose(ours.cdf(x), shares, rtol=0.02)
    np.testing.assert_allclose(frozen.cdf(ours.ppf(shares)), shares, rtol=0.02)


def test_a_mixture_has_no_mass_between_its_parts():
    parts = [stats.Uniform(a=0, b=0.1), stats.Uniform(a=0.8, b=0.9)]
    x = np.linspace(0, 0.9, 9001)
    density = np.exp(Quantiles.of(stats.Mixture(parts, weights=[0.3, 0.7])).logpdf(x))
    masses = np.add.reduceat(density, [0, 1000, 8000]) * 1e-4
    np.testing.assert_allclose(masses, [0.3, 0, 0.7], atol=0.02)


def test_newer_distributions_fit_save_and_report_as_frozen_ones(tmp_path):
    newer = dd.ClaDSPrior(
        log_alpha=stats.Normal(mu=-0.1, sigma=0.2), epsilon=stats.Uniform(a=0, b=1)
    )
    frozen = dd.ClaDSPrior(log_alpha=stats.norm(-0.1, 0.2), epsilon=stats.uniform())
    ours, theirs = fit(TWELVE_TIPS, prior=newer), fit(TWELVE_TIPS, prior=frozen, random_state=2)
    for name in ("alpha", "epsilon"):
        assert_agree(*(posterior_mean(each.posterior_[name]) for each in (ours, theirs)), name)
    assert_agree(*((each.log_evidence_, each.log_evidence_error_) for each in (ours, theirs)))
    ours.save(tmp_path / "fit.nc")
    loaded = dd.load(tmp_path / "fit.nc")
    assert loaded.prior == newer
    assert_same_fit(fit(TWELVE_TIPS, prior=loaded.prior), ours)

    ranges = CASES["ranges"].estimator(prior=dd.FBDPrior(speciation=stats.Uniform(a=2, b=3)))
    rates = ranges.fit(fossils()).posterior_["speciation_rate"]
    assert 2 <= rates.min() < rates.max() <= 3


@pytest.mark.parametrize("bad", [stats.Normal(mu=[0, 1], sigma=1), stats.Normal(), stats.Normal])
def test_an_unusable_newer_distribution_is_refused(bad):
    with pytest.raises(dd.InputError, match="prior"):
        fit(TWELVE_TIPS, prior=dd.ClaDSPrior(epsilon=bad))


@pytest.mark.parametrize(
    ("changes", "flagged", "side"),
    [
        ({}, [], ""),
        ({"log_alpha": stats.norm(0.3, 0.05)}, ["alpha"], "lower"),
        (
            {"lambda0": stats.lognorm(0.3, scale=0.01), "log_alpha": 0, "sigma2": 0},
            ["lambda0"],
            "higher",
        ),
    ],
)
def test_a_prior_that_fights_the_data_is_named(changes, flagged, side):
    clads = fit(dd.datasets.load_tree(), 0.8, prior=dd.ClaDSPrior(**changes), min_ess=150)
    notes = clads.summary(checks=False)["note"]
    assert set(flagged) <= set(notes.index[notes == "prior conflict"])
    said = [note for note in clads.notes_ if "conflicts with the data" in note]
    assert bool(said) == bool(flagged)
    assert all(any(f"of {name} " in note and side in note for note in said) for name in flagged)


def test_extinction_near_zero_is_no_conflict():
    tree = dd.simulate_clads(lambda0=1, sigma=0, alpha=1, n_tips=2000, random_state=1).reconstructed
    prior = dd.ClaDSPrior(epsilon=stats.expon(scale=30))
    clads = fit(tree, model="birth_death", prior=prior, **QUICK)
    assert stats.expon(scale=30).cdf(clads.posterior_["epsilon"].median()) < 0.003
    assert not any("conflicts" in note for note in clads.notes_)


@pytest.mark.parametrize("name", ["clads.nc", "clads_default_prior.nc"])
def test_a_fit_of_the_first_format_keeps_its_prior(name, tmp_path):
    dd.load(KEPT / name).save(tmp_path / "again.nc")
    for loaded in (dd.load(KEPT / name), dd.load(tmp_path / "again.nc")):
        trend = np.log(loaded.sample_prior()["alpha"])
        assert stats.kstest(trend, stats.norm(-0.05, 0.1).cdf).pvalue > 1e-4
        assert loaded.prior.log_alpha.args == (-0.05, 0.1)


@pytest.mark.parametrize("prior", ["default", dd.ClaDSPrior(log_alpha=stats.norm(-0.05, 0.1))])
def test_a_checkpoint_of_the_first_format_goes_on_under_its_prior(prior, tmp_path, monkeypatch):
    """Another processor rounds differently, so it asks for only some of the kept results."""
    path = shutil.copy(KEPT / "checkpoints" / "default_prior", tmp_path)
    released = dd.load(KEPT / "clads_default_prior.nc").posterior_
    kept, reused, complete = {}, [], Journal.complete

    def watched(journal, tasks):
        kept.update({} if kept else journal.results)
        results = complete(journal, tasks)
        reused.extend(found is kept.get(key) for key, found in zip(tasks, results, strict=True))
        return results

    monkeypatch.setattr(Journal, "complete", watched)
    for _ in range(2):
        resumed = CASES["quadrature"].fit(prior=prior, checkpoint=path, random_state=None)
        assert resumed.settings_["prior"].log_alpha.args == (-0.05, 0.1)
        for name in ("alpha", "sigma", "lambda0"):
            draws = resumed.posterior_[name], released[name]
            assert_agree(*(batch_mean(np.ravel(each), 16) for each in draws), name)
    assert any(reused)
    drawn = np.concatenate([result["draws"] for result in kept.values() if "draws" in result])
    assert np.isin(released["lambda0"], drawn["lambda0"]).all()
