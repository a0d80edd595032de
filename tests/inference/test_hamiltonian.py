import math

import numpy as np
import pytest
import scipy.stats

from dendropy_diversification.inference.diagnostics import mean_ess
from dendropy_diversification.inference.samplers.bridge import bridge
from dendropy_diversification.inference.samplers.hamiltonian import Guide, Hamiltonian
from dendropy_diversification.inference.samplers.quadratics import (
    Point,
    Quadratic,
    Shares,
    fit_quadratic,
    steps_around,
)
from dendropy_diversification.inference.samplers.scales import Group, Scales

PRIOR = Scales(4, [Group(np.array([1, 2]), -1.2, 0.7, 0.2, 1.5), Group(np.array([3]), -0.5, 0.5)])
SHARES = Shares(np.linspace(0, 0.8, 9), np.array([[0.5, 0], [-0.4, 0.3], [0, 0.6], [0, 0]]))
CHANCES = np.r_[0.4, np.arange(1, 9) / 60]  # of a share's levels
COUNTS = np.array([0, 2, 7, 1])
# From the coordinates and the two shares to the counts' log means.
DESIGN = np.array(
    [[1, -1, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [1, 0, 1, 0, -0.5, 0], [0, 0, 0.5, 1, 0, 1]]
)


def poisson(x):
    logs = x @ DESIGN.T
    return logs @ COUNTS - np.exp(logs).sum(axis=-1), (COUNTS - np.exp(logs)) @ DESIGN


class Counts:
    def __call__(self, x):
        return Point(x, poisson(x)[0] + np.log(CHANCES[SHARES.places(x[4:])]).sum())

    def with_gradient(self, point):
        return point._replace(gradient=poisson(point.x)[1])


def summaries(x, jumps, stiffness):
    return np.c_[x, x**2, x[:, :4] * x[:, 4:5], x[:, 4:] == 0, jumps, np.log(stiffness)]


@pytest.fixture(scope="module")
def exact():
    """The summaries' means and the log evidence, from weighted draws of the prior as described."""
    rng, n = np.random.default_rng(1), 500_000
    jumps, f = rng.random((n, 2)) < 0.2, rng.choice(SHARES.levels, (n, 2), p=CHANCES)
    sds = np.where(jumps, 1.5, rng.lognormal(-1.2, 0.7, (n, 1)))
    sds = np.c_[np.ones(n), sds, rng.lognormal(-0.5, 0.5, n)]
    x = np.c_[rng.normal(-np.log1p(-f) @ SHARES.directions.T, sds), f]
    weights = np.exp(poisson(x)[0])
    means = weights @ summaries(x, jumps, sds[:, 1:] ** -2) / weights.sum()
    return means, math.log(weights.mean())


@pytest.fixture(scope="module")
def guide():
    """Its quadratic is off the peak, so that much is left to correct."""
    rough = Guide(PRIOR, SHARES, Quadratic(np.zeros(6), np.zeros(6), np.eye(6)))
    points = steps_around(np.array([0.2, 0.2, 0.6, 0, 0.2, 0.2]), rough.normal(PRIOR.loose()))
    return rough._replace(quadratic=fit_quadratic(points, poisson(points)[1], 6))


def deviations_of(x):
    return x[:4] - SHARES.mean(x[4:])


def with_other_shares(point, hyper, rng):
    """Plain Metropolis, since the moves under test leave the shares alone."""
    moved = Counts()(np.r_[point.x[:4], rng.choice(SHARES.levels, 2, p=CHANCES)])
    old, new = (
        poisson(one.x)[0] + PRIOR.log_density(deviations_of(one.x), hyper) for one in (point, moved)
    )
    return moved if new - old > -rng.exponential() else point


def walk(guide, n_sweeps, redraws):
    rng = np.random.default_rng(2)
    mover, point, hyper = Hamiltonian(Counts(), guide, rng), Counts()(np.zeros(6)), PRIOR.loose()
    for _ in range(n_sweeps):
        point, hyper = mover.sweep(with_other_shares(point, hyper, rng), hyper)
        draw = PRIOR.draw_hyperparameters if redraws else PRIOR.draw_jumps
        hyper = draw(deviations_of(point.x), hyper, rng)
        yield point.x, hyper


@pytest.mark.parametrize("redraws", [False, True])
def test_the_moves_match_weighted_draws_of_the_prior(exact, guide, redraws):
    states = walk(guide, 6000 if redraws else 4500, redraws)
    rows = [(x, hyper.jumps[1:3], PRIOR.stiffness(hyper)[1:]) for x, hyper in states][100:]
    found = summaries(*map(np.array, zip(*rows, strict=True)))
    sizes = np.array([mean_ess(one[None]) for one in found.T])
    scores = (found.mean(axis=0) - exact[0]) / found.std(axis=0) * np.sqrt(sizes)
    assert sizes.min() > 150
    assert np.abs(scores).max() < 4


def test_the_bridge_gives_the_priors_mean_of_the_likelihood(exact, guide):
    rng, states = np.random.default_rng(3), list(walk(guide, 5000, True))
    deviations = np.array([deviations_of(x) for x, _ in states[:300]])
    hypers = PRIOR.fit_hyperparameters(deviations, [hyper for _, hyper in states[:300]])

    def log_ratio(x, hyper):
        proposed = hypers.log_chance(hyper) + guide.normal(hyper).log_density(x)
        proposed += np.log(CHANCES[SHARES.places(x[4:])]).sum()
        return Counts()(x).value + PRIOR.log_density(deviations_of(x), hyper) - proposed

    def propose():
        hyper, f = hypers.draw(rng), rng.choice(SHARES.levels, 2, p=CHANCES)
        return guide.normal(hyper).place(rng.normal(size=4), f), hyper

    evidence, error = bridge(
        np.array([[log_ratio(*state) for state in states[300:]]]),
        np.array([log_ratio(*propose()) for _ in range(3000)]),
    )
    assert error < 0.03
    assert evidence == pytest.approx(exact[1], abs=4 * math.hypot(error, 0.005))


def test_the_bridges_error_is_its_spread():
    rng, proposal = np.random.default_rng(3), scipy.stats.norm(1.5, 0.8)

    def log_ratio(x):
        return 7 + scipy.stats.norm.logpdf(x) - proposal.logpdf(x)

    found = np.array(
        [
            bridge(log_ratio(rng.normal(size=(2, 100))), log_ratio(proposal.rvs(100, rng)))
            for _ in range(150)
        ]
    )
    scores = (found[:, 0] - 7) / found[:, 1]
    assert abs(scores.mean()) < 0.3 and 0.8 < scores.std() < 1.2
