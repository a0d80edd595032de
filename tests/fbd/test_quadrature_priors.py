"""With no likelihood, the quadrature's moves must give back the prior that the docs describe."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

import dendropy_diversification as dd
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.quadrature.lives.cells import make_cells
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.rates import Rates
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.inference.diagnostics import mean_ess
from dendropy_diversification.inference.samplers.hamiltonian import Guide, Hamiltonian
from dendropy_diversification.inference.samplers.quadratics import Quadratic
from tests.fbd.helpers import record, resolve

FLAT = SimpleNamespace(
    evaluate=lambda values: SimpleNamespace(value=0.0, values=values), add_gradient=lambda *_: None
)
LEVELS = np.array([0.1, 0.5, 0.9])


def draws_of_prior(model, n_sweeps):
    problem, rng, ones = Problem(model), np.random.default_rng(1), np.ones(len(model.pieces) - 1)
    coordinates = problem.coordinates
    prior, x = coordinates.prior, np.zeros(coordinates.size + len(model.pulse_ages))
    blank = Quadratic(x, x, np.zeros((len(x), len(x))))
    shares = np.outer(coordinates.shares.levels[20:66], np.ones(len(model.pulse_ages)))
    points = np.array([np.r_[coordinates.shares.mean(f), f] for f in shares])
    guide = Guide(prior, coordinates.shares, blank, coordinates.pulse_chances(points))
    surface = Surface(FLAT, coordinates, Tilts(x, x))
    rates = Rates(model, make_cells(model, problem.bins, ones, ones, ones[:2]), problem.predictors)
    mover, point, hyper, rows = Hamiltonian(surface, guide, rng), surface(x), prior.loose(), []
    for _ in range(n_sweeps):
        point, hyper = mover.sweep(point, hyper)
        hyper = prior.draw_hyperparameters(guide.deviations(point.x), hyper, rng)
        rows.append(problem.reporter.draws(point.x, rates))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def assert_chances(flags, expected):
    for one, chance in zip(flags.T * 1.0, expected, strict=True):
        size = mean_ess(one[None])
        assert size > 100
        assert one.mean() == pytest.approx(chance, abs=4 * np.sqrt(chance * (1 - chance) / size))


@pytest.mark.parametrize("extinction", [None, scipy.stats.gamma(3, scale=0.1), 0.02])
def test_pulses_come_with_their_chance_and_kill_a_uniform_share(extinction):
    fossils = record(a=[(4, 6), (2, 4)], b=[(2, 4), (0, 2)])
    prior = dd.FBDPrior(extinction=extinction, pulse_chance=0.4, spread=1)
    model = resolve(fossils, {"start_age": 6, "end_age": 0}, intervals=[4, 2], prior=prior)
    draws = draws_of_prior(model, 1500)
    for killed in draws["killed"].T:
        assert_chances(killed[:, None] > [0, *LEVELS], 0.4 * (1 - np.r_[0, LEVELS]))

    # An interval's rate includes its pulse, and the rest has the prior it would have without one.
    background = draws["extinction_rate"][:, :2] + np.log1p(-draws["killed"]) / 2
    rng, tied = np.random.default_rng(2), np.zeros(2, bool)
    plain = priors.draw_rates(model.prior, model.smoothing, "extinction", 100_000, tied, rng)
    if extinction == 0.02:
        np.testing.assert_allclose(background, 0.02, rtol=1e-6)
        return
    for weights in ([1, 0], [0, 1], [1, -1]):
        quantiles = np.quantile(np.log(plain[:, :2]) @ weights, LEVELS)
        assert_chances(np.log(background) @ np.c_[weights] < quantiles, LEVELS)
    for name in ("patchiness", "hat", "stray_share", "fossil_variation", "kappa"):
        assert_chances(draws[name][:, None] < getattr(model.prior, name).ppf(LEVELS), LEVELS)
