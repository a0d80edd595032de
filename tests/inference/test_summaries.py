"""Summaries, diagnostics and density tables against SciPy and ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.inference import diagnostics, summaries
from dendropy_diversification.inference.densities import cell_masses, look_up, tabulate
from dendropy_diversification.inference.distributions import check_distribution
from dendropy_diversification.inference.summaries import describe


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_mean_median_and_interval(rng, monkeypatch):
    monkeypatch.setattr(summaries, "_BLOCK_VALUES", 1000)
    draws = rng.gamma([1, 2, 5, 50, 0.3], size=(3, 111, 5))
    found, pooled = describe(draws), draws.reshape(-1, 5)
    np.testing.assert_allclose(found.mean, pooled.mean(axis=0))
    np.testing.assert_allclose(found.median, np.median(pooled, axis=0))
    expected = array_stats.hdi(pooled.T, 0.95, method="nearest")
    np.testing.assert_allclose(np.c_[found.hpd_low, found.hpd_high], expected)


@pytest.mark.parametrize("log_mode", [False, True])
def test_the_mode_is_the_peak_of_scipys_density_estimate(rng, log_mode):
    draws = rng.lognormal(1, 0.5, size=(4, 1000))
    values = np.log(draws.ravel()) if log_mode else draws.ravel()
    spread = min(values.std(), stats.iqr(values) / 1.34)
    density = stats.gaussian_kde(values, 0.9 * spread / values.std() * values.size**-0.2)
    grid = np.linspace(*np.quantile(values, [0.02, 0.9]), 500)
    mode = describe(draws, log_mode=log_mode).mode
    assert density(np.log(mode) if log_mode else mode) > 0.998 * density(grid).max()


def test_constant_and_missing_draws(rng):
    draws = rng.gamma(3, size=(2, 50, 4))
    draws[:, :, 0], draws[0, :, 1], draws[:, :, 2] = 7, np.nan, np.nan
    found = np.array(describe(draws, log_mode=True))
    np.testing.assert_allclose(found[:, 0], 7)
    np.testing.assert_allclose(found[:, 1], np.ravel(describe(draws[1:, :, 1], log_mode=True)))
    assert np.isnan(found[:, 2]).all()
    np.testing.assert_allclose(found[:, 3], np.ravel(describe(draws[:, :, 3], log_mode=True)))


def test_branch_rhat_is_arvizs_split_rhat_of_the_logarithms(rng, monkeypatch):
    monkeypatch.setattr(diagnostics, "_BLOCK", 2)
    logs = rng.normal(size=(4, 100, 5))
    logs[0, 50:, 4] += 1
    expected = max(array_stats.rhat(logs[:, :, index], method="split") for index in range(5))
    assert diagnostics.largest_log_rhat(np.exp(logs)) == pytest.approx(expected)


def test_the_worst_variable_decides(rng):
    good, targets = rng.normal(size=(4, 500)), diagnostics.Mixing(400, 1.01)

    def problems(other):
        return diagnostics.worst_mixing([good, other], lambda: False).short_of(targets)

    assert not problems(np.ones((4, 500, 2)))
    assert len(problems(good + np.arange(4)[:, None])) == 2
    assert problems(np.repeat(np.arange(4.0), 500).reshape(4, 500))
    assert problems(np.where(good > 3, np.nan, good))


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_shape(rng, shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=rng)
    error = (1 + shape) / np.sqrt(3 * np.sqrt(len(weights)))
    assert diagnostics.pareto_shape(np.log(weights)) == pytest.approx(shape, abs=4 * error)


@pytest.mark.parametrize(
    ("distribution", "log"),
    [
        (stats.expon(scale=0.1), True),
        (stats.invgamma(0.5, scale=0.05), True),
        (stats.uniform(0, 2), True),
        (stats.beta(0.5, 2), True),
        (stats.lognorm(1e-4, scale=3), True),
        (stats.halfcauchy(scale=1e-6), True),
        (stats.norm(-0.05, 0.1), False),
        (stats.t(3, 0.1, 0.001), False),
        (stats.cauchy(0, 0.01), False),
    ],
)
def test_tables_hold_the_density(distribution, log):
    values = distribution.ppf(np.linspace(0.01, 0.99, 99))
    expected = distribution.logpdf(values) + (np.log(values) if log else 0)
    found = look_up(tabulate(distribution, log=log), np.log(values) if log else values)
    np.testing.assert_allclose(found, expected, atol=3e-3)


def test_a_table_ends_with_the_support():
    table = tabulate(stats.uniform(1, 1), log=False)
    np.testing.assert_array_equal(look_up(table, np.array([0.9, 1.5, 2.1])), [-np.inf, 0, -np.inf])
    with pytest.raises(dd.InputError, match="usable range"):
        tabulate(stats.norm(1000, 1), log=False)


@pytest.mark.parametrize("prior", [stats.norm(), stats.poisson(2), stats.expon, stats.gamma(-1)])
def test_unusable_priors_are_refused(prior):
    with pytest.raises(dd.InputError, match="prior of rate"):
        check_distribution("rate", prior)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("prior", [stats.beta(0.5, 0.5), stats.gamma(0.3), stats.beta(0.8, 30)])
def test_a_density_that_is_infinite_at_an_end_keeps_its_mass(prior, log):
    table = tabulate(prior, log=log)
    knots = np.linspace(*table[:2], len(table) - 3)[1:]
    expected = prior.cdf(np.exp(knots) if log else knots)
    np.testing.assert_allclose(np.cumsum(cell_masses(table)), expected, atol=0.004)
