"""Both engines against posteriors known by other means, and against each other."""

import math
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import dendropy_diversification as dd
from dendropy_diversification.clads.augmentation import engine as augmentation
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.parameters import CORE, Parameters
from dendropy_diversification.clads.priors import prepare_prior
from dendropy_diversification.clads.quadrature import engine, funnel
from dendropy_diversification.clads.quadrature.grids import Accuracy
from dendropy_diversification.clads.quadrature.likelihood import Likelihood
from dendropy_diversification.inference.samplers import importance
from dendropy_diversification.inference.samplers.proposals import Frame
from dendropy_diversification.trees.building import build_tree
from tests.awkward_trees import ladder
from tests.clads.helpers import (
    QUICK,
    SIX_TIPS,
    TWELVE_TIPS,
    assert_agree,
    fit,
    force_crossing,
    independent_mean,
    newick,
    posterior_mean,
)
from tests.clads.twins import TwinLikelihood, constant_rate_log_likelihood

METHODS = ("quadrature", "augmentation")
HELD = {"sigma2": 0.16, "log_alpha": math.log(0.9), "epsilon": 0.3}
# Small trees say little, and under wider priors a chain spends long among exploding rates.
MILD = {
    "sigma2": stats.uniform(0.02, 0.3),
    "log_alpha": stats.norm(-0.15, 0.1),
    "epsilon": stats.uniform(0, 0.8),
    "lambda0": stats.lognorm(0.8, scale=0.7),
}
BY_CLADE = dict.fromkeys("ABCDEFGH", 0.9) | {"I": 0.6} | dict.fromkeys("JKL", 0.25)


def assert_evidence(clads, expected):
    if clads.method_ == "quadrature":
        assert clads.log_evidence_error_ < 0.03
        # The grid's own error is measured, and so known only roughly.
        error = math.hypot(clads.log_evidence_error_, 0.002)
        assert_agree((clads.log_evidence_, error), (expected, 0), "evidence")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("condition", ["none", "survival"])
@pytest.mark.parametrize("sigma2", [0, 0.006**2])
def test_constant_rates_give_the_closed_forms_posterior(method, condition, sigma2):
    quantiles = (np.arange(300) + 0.5) / 300
    rate, epsilon = np.meshgrid(MILD["lambda0"].ppf(quantiles), MILD["epsilon"].ppf(quantiles))
    exact = constant_rate_log_likelihood(newick(SIX_TIPS), rate, epsilon, 0.6, condition)
    prior = dd.ClaDSPrior(**MILD | {"sigma2": sigma2, "log_alpha": 0})
    clads = fit(SIX_TIPS, 0.6, method=method, condition=condition, prior=prior, min_ess=800)
    for name, values in (("lambda0", rate), ("epsilon", epsilon)):
        for power in (1, 2):
            expected = np.sum(softmax(exact) * values**power)
            assert_agree(posterior_mean(clads.posterior_[name] ** power), (expected, 0), name)
    assert_evidence(clads, logsumexp(exact) - math.log(exact.size))


def test_a_funnels_coordinates_leave_the_posterior_as_it_is(monkeypatch):
    prior = dd.ClaDSPrior(**MILD | {"epsilon": stats.lognorm(0.3, scale=0.5)})
    plain = fit(SIX_TIPS, 0.6, prior=prior)
    monkeypatch.setattr(engine, "funnel_at", lambda peak, prior, _: funnel.Funnel(peak, prior))
    monkeypatch.setattr(funnel, "_TIP", 0.2)
    opened = fit(SIX_TIPS, 0.6, prior=prior)
    assert opened.log_evidence_ != plain.log_evidence_
    assert_agree(*((each.log_evidence_, each.log_evidence_error_) for each in (plain, opened)))
    for name in ("alpha", "epsilon"):
        assert_agree(*(posterior_mean(each.posterior_[name]) for each in (plain, opened)), name)


@pytest.mark.parametrize(
    ("epsilon", "cliff", "changes", "is_funnel"),
    [
        (0.99, 20, {}, True),
        (0.99, 0, {}, False),
        (0.5, 20, {}, False),
        (0.99, 20, {"epsilon": stats.uniform()}, False),
    ],
)
def test_only_a_peak_at_the_edge_of_the_critical_point_opens_a_funnel(
    epsilon, cliff, changes, is_funnel
):
    data = TreeData.checked(newick(SIX_TIPS), 0.01)
    prior = prepare_prior(dd.ClaDSPrior(**changes), "clads2", "survival", data, False)
    near, tip = (prior.marginals["epsilon"].to_score(math.log(at)) for at in (epsilon, 1))
    peak = Frame(np.array([-2, 0.9, near]), np.diag([0.5, 0.05, 0.01]))

    def log_density(point):
        return -0.5 * np.sum(peak.whiten(point) ** 2) - cliff * (point[2] > tip)

    assert (funnel.funnel_at(peak, prior, log_density) is not None) == is_funnel


@pytest.mark.parametrize("text", ["(A:2,B:2);", SIX_TIPS])
def test_varying_rates_give_the_twins_posterior(text):
    nodes, node_weights = np.polynomial.legendre.leggauss(5)
    variances, rates = 0.3 + 0.25 * nodes, MILD["lambda0"].ppf((np.arange(400) + 0.5) / 400)
    twins = [TwinLikelihood(newick(text), math.sqrt(v), 0.9, 0.3, 0.6) for v in variances]
    mass = np.exp([twin(rates) for twin in twins]) * node_weights[:, None] / (2 * len(rates))
    prior = dd.ClaDSPrior(**MILD | HELD | {"sigma2": stats.uniform(0.05, 0.5)})
    for method in METHODS:
        clads = fit(text, 0.6, method=method, prior=prior, min_ess=1500)
        for draws, expected in (
            (clads.posterior_["sigma"] ** 2, np.average(variances, weights=mass.sum(axis=1))),
            (np.log(clads.posterior_["lambda0"]), np.average(np.log(rates), weights=mass.sum(0))),
        ):
            assert_agree(posterior_mean(draws), (expected, 0), method)
        assert_evidence(clads, math.log(mass.sum()))


@pytest.mark.parametrize(
    ("text", "fraction", "changes", "settings"),
    [
        pytest.param(TWELVE_TIPS, 0.7, {}, {}, id="usual"),
        pytest.param(TWELVE_TIPS, BY_CLADE, {}, {"condition": "none"}, id="by clade"),
        pytest.param(SIX_TIPS, 0.1, {}, {}, id="a tenth sampled"),
        pytest.param(TWELVE_TIPS, 1, {}, {"model": "clads0"}, id="nothing hidden"),
        pytest.param(SIX_TIPS, 1, {"lambda0": 0.8}, {}, id="fixed lambda0"),
        pytest.param(
            SIX_TIPS,
            0.8,
            {"epsilon": stats.uniform(1, 0.4), "lambda0": stats.uniform(0.2, 1)},
            {},
            id="more deaths than births",
        ),
        pytest.param(
            TWELVE_TIPS,
            0.8,
            {"log_alpha": stats.norm(-0.5, 0.5), "scale_log_alpha_by_sigma": True},
            {},
            id="trend scaled by sigma",
        ),
        pytest.param("((A:1,B:1,C:1):1,(D:1.5,E:1.5):0.5);", 0.7, {}, {}, id="polytomy"),
    ],
)
def test_the_engines_agree_on_parameters_rates_and_curves(text, fraction, changes, settings):
    settings = settings | {"prior": dd.ClaDSPrior(**MILD | changes), "n_time_slices": 7}
    fits = [fit(text, fraction, method=method, min_ess=600, **settings) for method in METHODS]
    assert all(clads.converged_ for clads in fits)
    for name in (*CORE, "branch_rate", "tip_rate", "n_lineages", "mean_rate"):
        draws = [clads.posterior_[name].values.astype(float) for clads in fits]
        if name != "epsilon":
            draws = [np.log(values) for values in draws]
        assert_agree(*map(posterior_mean, draws), name)
        spreads = [np.abs(values - draws[0].mean(axis=(0, 1))) for values in draws]
        assert_agree(*map(posterior_mean, spreads), f"spread of {name}")


def test_resolutions_give_the_same_posterior_without_a_proposal_tilted_for_each(monkeypatch):
    text, fits = "((A:1,B:1,C:1):1,(D:1.5,E:1.5):0.5);", []
    for harmless in (0, math.inf):
        monkeypatch.setattr(engine, "_HARMLESS_TILT", harmless)
        fits.append(fit(text, 0.7, prior=dd.ClaDSPrior(**MILD), min_ess=600))
    assert not fits[0].posterior_.equals(fits[1].posterior_)
    for name in CORE:
        assert_agree(*(posterior_mean(clads.posterior_[name]) for clads in fits), name)
    assert_agree(*((clads.log_evidence_, clads.log_evidence_error_) for clads in fits))


def test_steps_and_propagators_draw_alike_at_high_turnover(monkeypatch):
    likelihood = Likelihood(TreeData.checked(newick(TWELVE_TIPS), BY_CLADE).resolved(0), True)
    parameters, rng, means = Parameters.checked(3, 0.4, 0.9, 0.9), np.random.default_rng(1), []
    for way in ("steps", "propagators"):
        force_crossing(monkeypatch, way)
        sampler = likelihood.evaluate(parameters, Accuracy(), rng)[1]
        rows = [np.c_[sampler.rates(), sampler.curves(7)] for _ in range(5000) if sampler.draw()]
        assert len(rows) == 5000
        means.append(independent_mean(np.log(rows)))
        monkeypatch.undo()
    assert_agree(*means)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("text", [SIX_TIPS, "((A:1,B:1,C:1):1,D:2);"])
def test_one_seed_gives_one_result_whatever_the_threads(method, text):
    settings = QUICK | {"method": method, "prior": dd.ClaDSPrior(**MILD)}
    one, three = (fit(text, 0.7, n_jobs=n_jobs, **settings) for n_jobs in (1, 3))
    xr.testing.assert_identical(one.posterior_, three.posterior_)
    np.testing.assert_equal(one.log_evidence_, three.log_evidence_)
    assert not one.posterior_.equals(fit(text, 0.7, random_state=2, **settings).posterior_)


def test_a_prior_that_reaches_down_to_no_variation_asks_for_no_impossible_grid():
    prior = dd.ClaDSPrior(**HELD | {"sigma2": stats.expon(scale=0.05)})
    prepared = prepare_prior(prior, "clads2", "none", TreeData.checked(newick(SIX_TIPS), 1))
    for score, least, most in ((-9, 0.002, 0.003), (-3, 0.0082, 0.0083)):
        log_variance = prepared.marginals["sigma"].from_score(score)
        assert least <= prepared.parameters([log_variance, 0, 0, 0]).sigma <= most
    fits = [fit(SIX_TIPS, 0.7, prior=prior, method=method, min_ess=1000) for method in METHODS]
    assert_agree(*(posterior_mean(clads.posterior_["sigma"]) for clads in fits))


def test_the_evidence_varies_between_seeds_as_its_error_says():
    fits = [fit(SIX_TIPS, 0.7, model="birth_death", random_state=i, **QUICK) for i in range(30)]
    values = np.array([clads.log_evidence_ for clads in fits])
    errors = np.array([clads.log_evidence_error_ for clads in fits])
    assert 0.4 < values.std(ddof=1) / np.sqrt(np.mean(errors**2)) < 1.8


def test_duplicated_draws_do_not_count_towards_the_effective_size(monkeypatch):
    monkeypatch.setattr(importance, "_YIELD", 3.0)
    clads = fit(SIX_TIPS, 0.7, prior=dd.ClaDSPrior(**MILD), min_ess=150, max_rhat=1.2)
    sigma = clads.posterior_["sigma"].values
    n_distinct = len(np.unique(sigma))
    assert clads.converged_ and 150 <= n_distinct < sigma.size / 2
    assert (clads.summary(checks=False)["ess"] <= n_distinct + 1).all()


def test_draws_are_not_confined_to_a_grid():
    clads = fit(SIX_TIPS, 0.3, prior=dd.ClaDSPrior(**HELD))
    posterior = np.log(clads.posterior_[["lambda0", "branch_rate", "tip_rate"]].astype(float))
    steps = [
        math.log(node.annotations.get_value("rate") / parent.annotations.get_value("rate"))
        for tree in clads.sample_trees(200)
        for node in tree
        if (parent := node.parent_node) and node.is_internal()
    ]
    rates = posterior["branch_rate"].values.reshape(-1, 10)
    for values in (
        posterior["lambda0"].values.ravel(),
        posterior["tip_rate"].values[..., 0].ravel(),
        rates[:, 0],
        rates[:, 1] - rates[:, 0],
        np.array(steps),
    ):
        # Values on a lattice would share their phase at its frequency.
        phases = np.outer(values, 2 * np.pi / np.geomspace(0.02, 0.6, 3000))
        power = np.abs(np.exp(1j * phases).sum(axis=0)) ** 2 / len(values)
        assert power.max() < 30


def test_a_coarse_grid_is_not_called_converged(monkeypatch):
    evaluate = Likelihood.evaluate

    def inexact(self, parameters, accuracy, rng):
        value, sampler = evaluate(self, parameters, accuracy, rng)
        return value + rng.uniform(-0.4, 0.4), sampler

    monkeypatch.setattr(Likelihood, "evaluate", inexact)
    monkeypatch.setattr(engine, "FINEST", 1)
    with pytest.warns(dd.ConvergenceWarning, match="grid's error"):
        assert not fit(SIX_TIPS, prior=dd.ClaDSPrior(**HELD)).converged_


def test_heavy_tailed_weights_are_not_called_converged(monkeypatch):
    monkeypatch.setattr(importance, "pareto_shape", lambda _: 0.9)
    monkeypatch.setattr(importance, "_HARMLESS_WEIGHT", 1)
    with pytest.warns(dd.ConvergenceWarning, match="heavy tail"):
        assert not fit(SIX_TIPS, model="yule", **QUICK).converged_


def test_a_branch_may_hide_hundreds_of_lineages(monkeypatch):
    """Given one sample, a Yule clade's size is negative binomial. No cap may cut it short."""
    growth, f = math.exp(6), 0.002
    missed = (1 - f) * (1 - 1 / growth)
    expected = 2 * (1 + missed) / (1 - missed)
    settings = {"model": "yule", "prior": dd.ClaDSPrior(lambda0=6), "n_time_slices": 1}
    for method in METHODS:
        clads = fit("(A:1,B:1);", f, method=method, **settings)
        living = clads.posterior_["n_lineages"].sel(age=0)
        assert_agree(posterior_mean(living), (expected, 0), method)

    monkeypatch.setattr(augmentation, "MOST_HIDDEN", 1000)
    with pytest.warns(dd.ConvergenceWarning, match="near the cap"):
        fit("(A:1,B:1);", f, method="augmentation", **settings | QUICK)


def test_a_fit_whose_draws_pass_the_cap_on_hidden_lineages_is_refused_at_once():
    prior = dd.ClaDSPrior(lambda0=1e7, epsilon=1.0)
    with pytest.raises(dd.InputError, match="too many hidden lineages"):
        fit("(A:1,B:1);", model="birth_death", prior=prior, condition="none")


def test_a_long_ladder_is_refused_rather_than_fitted_at_its_lesser_peak():
    tree = build_tree(ladder(1000))
    at = partial(tree.diversification.log_likelihood, epsilon=0, tolerance=5)
    assert at(lambda0=0.05, sigma=2, alpha=0.14) > at(lambda0=0.001, sigma=0.05, alpha=1) + 1000
    with pytest.raises(dd.InputError, match="too lopsided"):
        fit(tree)
    assert fit(tree, model="birth_death", **QUICK).converged_


def test_the_sampler_of_large_trees_stops_soon_after_its_target(monkeypatch):
    monkeypatch.setattr(engine, "_DEAR_TIPS", 0)
    prior = dd.ClaDSPrior(sigma2=stats.lognorm(0.6, scale=0.2), epsilon=stats.uniform(0, 0.6))
    fits = [fit(TWELVE_TIPS, 0.7, prior=prior, random_state=seed) for seed in range(5)]
    sizes = [each.info_["effective_size"] for each in fits]
    assert min(sizes) >= 400
    assert np.median(sizes) < 410


def test_the_sampler_of_large_trees_agrees_with_that_of_small_ones(monkeypatch):
    def logs():
        clads = fit(TWELVE_TIPS, 0.7, prior=prior, min_ess=3000)
        names = ("sigma", "alpha", "epsilon", "lambda0")
        values = np.log(np.dstack([clads.posterior_[name] for name in names]))
        evidence = np.array([clads.log_evidence_, clads.log_evidence_error_])
        return posterior_mean(np.dstack([values, values**2])), evidence, clads.info_["n_particles"]

    prior = dd.ClaDSPrior(sigma2=stats.lognorm(0.6, scale=0.2), epsilon=stats.uniform(0, 0.6))
    small = logs()
    monkeypatch.setattr(engine, "_DEAR_TIPS", 0)
    large = logs()
    assert_agree(large[0], small[0], "moments")
    assert_agree(large[1], small[1], "evidence")
    assert large[2] < small[2]
