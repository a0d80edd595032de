"""The general importance sampler, on posteriors known in closed form."""

import math

import numpy as np
import pytest
from scipy import stats

from dendropy_diversification.inference.densities import tabulate
from dendropy_diversification.inference.runtime.journal import Journal
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.importance import ImportanceSampler
from dendropy_diversification.inference.samplers.marginals import Marginal
from dendropy_diversification.inference.samplers.proposals import Frame, Grain, Proposal, cells_for
from dendropy_diversification.inference.samplers.targets import Target

Z = 4.5
SHAPE, N_EVENTS, EXPOSURE = 2.0, 6, 9.0


class PoissonRates(Target):
    """Gamma priors on independent Poisson rates. The logs' posterior is skewed."""

    def __init__(self, size, journal, seed):
        prior = Marginal(table=tabulate(stats.gamma(SHAPE), log=True))
        super().__init__([prior] * size, range(size), np.zeros(size), journal, seed)

    def _parameters(self, coordinates):
        return coordinates

    def _evaluate(self, parameters, log_prior, level, rng):
        logs = np.array(parameters)
        draw = np.array((np.exp(logs),), [("rate", float, (len(logs),))])
        return float(np.sum(N_EVENTS * logs - EXPOSURE * np.exp(logs))), lambda _: draw


class Ridge(Target):
    """Standard normal priors, and one precise observation of the coordinates' sum."""

    def __init__(self, size, journal, seed):
        prior = Marginal(table=tabulate(stats.norm(), log=False))
        super().__init__([prior] * size, range(size), np.zeros(size), journal, seed)

    def _parameters(self, coordinates):
        return coordinates

    def _evaluate(self, parameters, log_prior, level, rng):
        draw = np.array((parameters,), [("x", float, (len(parameters),))])
        miss = (sum(parameters) - 2) / 0.1
        return -0.5 * miss**2 - math.log(0.1 * math.sqrt(2 * math.pi)), lambda _: draw


def sample(kind, size, name, is_dear=False):
    run = Run(seed=size, min_ess=600, max_rhat=1.05)
    journal = Journal(run)
    with run.active():
        target = kind(size, journal, size)
        found = ImportanceSampler(target, None, [name], journal, run, is_dear).sample()
    assert not found.problems
    assert found.figures["effective_size"] > 0.3 * found.figures["n_particles"]
    return found.draws[name].reshape(-1, size), found.figures


def sloped_batches(size, n_batches):
    """Points from a proposal for a standard normal, and their weights, by batch."""
    heights = -0.5 * np.sum(cells_for(size, Grain.USUAL).centres ** 2, axis=1)
    proposal = Proposal(Frame(np.zeros(size), np.eye(size)), heights, 0.01, is_sloped=True)
    rng = np.random.default_rng(size)
    batches = [proposal.sample(rng, 32) for _ in range(n_batches)]
    points, log_proposal = map(np.array, zip(*batches, strict=True))
    return points, np.exp(stats.norm.logpdf(points).sum(axis=2) - log_proposal)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_sloped_cells_draw_from_the_density_that_they_report(size):
    points, weights = sloped_batches(size, 400)
    terms = np.dstack([np.ones_like(weights), points, points**2, np.cos(14 * points)])
    means = (weights[..., None] * terms).mean(axis=1)
    exact = np.r_[1, np.repeat([0, 1, 0], size)]
    assert (np.abs(means.mean(axis=0) - exact) < Z * stats.sem(means)).all()


def test_a_batch_is_spread_evenly_and_thinning_it_leaves_no_gaps():
    points, _ = sloped_batches(3, 400)
    assert points.mean(axis=1).var() < 0.5 / 32
    for step in (2, 4, 8):
        kept = points[:, ::step]
        assert kept.mean(axis=1).var() * kept.shape[1] < 1 + Z * math.sqrt(2 / 1200)


def test_a_dear_target_wastes_fewer_evaluations():
    cheap, dear = (sample(PoissonRates, 3, "rate", is_dear)[1] for is_dear in (False, True))
    shares = [each["effective_size"] / each["n_particles"] for each in (cheap, dear)]
    assert shares[1] - shares[0] > 2 * math.sqrt(2 * 0.8 * 0.2 / dear["n_particles"])


@pytest.mark.parametrize(
    ("size", "is_dear"),
    [(1, False), (3, False), (4, False), (6, False), (1, True), (2, True), (3, True)],
)
def test_a_skewed_posterior_and_its_evidence(size, is_dear):
    rates, figures = sample(PoissonRates, size, "rate", is_dear)
    exact = stats.gamma(SHAPE + N_EVENTS, scale=1 / (1 + EXPOSURE))
    errors = (rates.mean(axis=0) - exact.mean()) / exact.std()
    assert np.abs(errors).max() < Z / math.sqrt(figures["effective_size"])
    each = math.lgamma(SHAPE + N_EVENTS) - math.lgamma(SHAPE)
    each -= (SHAPE + N_EVENTS) * math.log(1 + EXPOSURE)
    assert abs(figures["log_evidence"] - size * each) < Z * figures["log_evidence_error"]


@pytest.mark.parametrize("size", [2, 5, 8])
def test_a_thin_ridge_and_its_evidence(size):
    points, figures = sample(Ridge, size, "x")
    variance = size + 0.1**2
    errors = (points.mean(axis=0) - 2 / variance) / math.sqrt(1 - 1 / variance)
    assert np.abs(errors).max() < Z / math.sqrt(figures["effective_size"])
    exact = stats.norm(0, math.sqrt(variance)).logpdf(2)
    assert abs(figures["log_evidence"] - exact) < Z * figures["log_evidence_error"]
