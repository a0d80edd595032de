"""The quadrature's moves, against plain draws of the prior that the docs describe."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

import dendropy_diversification as dd
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.hypotheses import EFFECT_SD
from dendropy_diversification.fbd.quadrature.coordinates import PULSE_STEP
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.planning import Planner
from dendropy_diversification.fbd.quadrature.rates import Rates
from dendropy_diversification.fbd.quadrature.skylines.toggles import toggle
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.fbd.quadrature.sweeps import Mover
from dendropy_diversification.inference.diagnostics import mean_ess
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.quadratics import Point
from tests.fbd.helpers import record, resolve

LEVELS = np.array([0.1, 0.5, 0.9])
SCALARS = "fossil_variation", "patchiness", "hat", "stray_share", "kappa"
BINS = [(age, age + 2) for age in range(0, 10, 2)]
BIRTHS, DEATHS, FINDS = np.array([[2, 0, 1, 0, 0], [0, 0, 2, 1, 0], [1, 1, 2, 0, 1]])


class Toy(NamedTuple):
    """A likelihood that ties the rates to each other and to two scalars, and is no quadratic."""

    value: float = 0.0
    values: object = None
    gradient: object = None

    @staticmethod
    def log_weight(births, tolls, efforts, scalars):
        pairs = (BIRTHS, 2 * births), (DEATHS, 2 * tolls), (FINDS, efforts * (1 + scalars))
        poisson = sum(np.log(means) @ counts - means.sum(axis=-1) for counts, means in pairs)
        return poisson - (births - tolls).sum(axis=-1) ** 2

    def evaluate(self, values):
        births, tolls = np.exp([values.speciation, values.extinction + np.r_[values.pulses, 0]])
        efforts = np.exp(values.efforts[::-1])
        return Toy(self.log_weight(births, tolls, efforts, values.scalars[[0, 2]] @ [1, 3]), values)

    def add_gradient(self, found, out):
        values = found.values
        births, tolls = np.exp([values.speciation, values.extinction + np.r_[values.pulses, 0]])
        growth, factor = 2 * np.sum(births - tolls), 1 + values.scalars[[0, 2]] @ [1, 3]
        out.speciation[:] += BIRTHS - births * (2 + growth)
        out.extinction[:] += (slopes := DEATHS - tolls * (2 - growth))
        out.pulses[:] += slopes[:-1]
        out.efforts[:] += (slopes := FINDS[::-1] - np.exp(values.efforts) * factor)
        out.scalars[[0, 2]] += slopes.sum() / factor * np.array([1, 3])


class ToyProblem(Problem):
    def surface(self, plan, bare=False, pause=None):
        return Surface(Toy(), self.coordinates, Tilts(*plan.tilts), bare)


def moved(model, n_sweeps):
    problem, rng, run = ToyProblem(model), np.random.default_rng(1), Run(1, n_chains=2, min_ess=50)
    planner = Planner(problem, run)
    with run.active():
        plan = planner.first_plan()
        for _ in range(3):
            plan = planner.advance(plan)
        plan = planner._with_guides(plan)
    assert np.abs(plan.sketch.quadratic.information).max() > 0.5
    surface, cells = problem.surface(plan), Cells(plan.edges, plan.orders, plan.before, plan.after)
    rates, mover = Rates(model, cells, problem.predictors), Mover(problem, plan, surface, rng)
    point, hyper, rows = problem.start(surface, plan, 0), plan.hyper(0), []
    for _ in range(n_sweeps):
        point, hyper = mover.sweep(point, hyper)
        hyper = mover.redrawn(point, hyper)
        rows.append(problem.reporter.draws(point.x, rates))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def weighted(model, n, heat):
    rng, prior, tied = np.random.default_rng(2), model.prior, np.zeros(4, bool)
    births, deaths, fossil = (
        priors.draw_rates(prior, model.smoothing, name, n, tied, rng)
        for name in ("speciation", "extinction", "fossil")
    )
    if heat is not None:
        scores, effects = (heat - heat.mean()) / heat.std(), rng.normal(0, EFFECT_SD, (3, n, 1))
        births, deaths, fossil = np.exp(effects * scores) * [births, deaths, fossil]
    # The share killed is uniform, on levels that lie evenly in the log of the hazard.
    levels = np.round(np.log(rng.exponential(size=(n, 4)) / (2 * deaths[:, :4])) / PULSE_STEP)
    hazards = 2 * deaths[:, :4] * np.exp(levels * PULSE_STEP)
    killed = -np.expm1(-hazards * (is_on := rng.random((n, 4)) < prior.pulse_chance))
    deaths[:, :4] += is_on * hazards / 2
    fossil *= rng.lognormal(0, rng.lognormal(np.log(0.4), 1, (n, 1)), (n, 5))
    draws = {name: priors.draw_bounded(prior, name, n, rng) for name in SCALARS[:-1]}
    draws["kappa"] = prior.kappa.rvs(n, random_state=rng)
    scalars = draws["fossil_variation"] + 3 * draws["hat"]
    logs = Toy.log_weight(births, deaths, 2 * fossil, scalars[:, None])
    rates = {"speciation_rate": births, "extinction_rate": deaths, "fossil_rate": fossil}
    return draws | rates | {"killed": killed}, scipy.special.softmax(logs)


def quantities(draws):
    logs = np.log([draws[f"{name}_rate"] for name in ("speciation", "extinction", "fossil")])
    growth = (draws["speciation_rate"] - draws["extinction_rate"]).sum(axis=1)
    scalars = [draws[name] for name in SCALARS]
    return np.c_[*logs, *np.abs(np.diff(logs)), draws["killed"], growth, *scalars].round(6).T


def scores_of_moves(extinction, n_sweeps, n_plain, heat):
    prior = dd.FBDPrior(extinction=extinction, pulse_chance=0.3, spread=1, typical_fossil_rate=0.4)
    ages = np.ravel(BINS[::-1]) + np.tile([1e-6, -1e-6], 5)
    facts = {} if heat is None else {"covariates": {"heat": pd.Series(np.repeat(heat, 2), ages)}}
    model = resolve(record(a=BINS[:3], b=BINS[2:]), facts, intervals=[8, 6, 4, 2], prior=prior)
    found, (plain, weights) = moved(model, n_sweeps), weighted(model, n_plain, heat)
    picks = np.random.default_rng(3).choice(n_plain, 1000, p=weights)
    for ours, theirs in zip(quantities(found), quantities(plain), strict=True):
        for limit in np.unique(np.quantile(theirs[picks], LEVELS)):
            is_below, flags = theirs <= limit, (ours <= limit)[None] * 1.0
            if (chance := weights @ is_below) < 0.99:
                size, doubt = mean_ess(flags), weights**2 @ (is_below - chance) ** 2
                yield (flags.mean() - chance) / np.sqrt(chance * (1 - chance) / size + doubt), size


@pytest.mark.parametrize(
    ("extinction", "n_sweeps", "heat"),
    [
        (None, 2400, None),
        (None, 1200, np.array([0.0, 1, 3, 2, 6])),
        (scipy.stats.gamma(3, scale=0.1), 1200, None),
        (0.2, 5000, None),
    ],
)
def test_the_moves_match_weighted_draws_of_the_prior(extinction, n_sweeps, heat):
    """With extinction fixed, a tenth of the mass lies at pulses that the sketch rules out."""
    scores, sizes = np.transpose(list(scores_of_moves(extinction, n_sweeps, 300_000, heat)))
    assert len(scores) > 80 and sizes.min() > 100
    assert np.abs(scores).max() < 4.2 and np.sqrt(np.mean(scores**2)) < 1.35


def test_toggles_alone_give_pulses_their_prior():
    prior = dd.FBDPrior(extinction=0.2, pulse_chance=0.3, bin_effort=False)
    finds = record(a=[(0, 0.1), *BINS[:3]], b=BINS[2:])
    problem = Problem(resolve(finds, intervals=[8, 2, 0.1], prior=prior))
    coordinates, rng = problem.coordinates, np.random.default_rng(1)

    def flat(x):
        return Point(x, coordinates.pulse_prior(coordinates.values(x)))

    point, tolls, rows = flat(np.zeros(coordinates.size + 3)), 0.2 * np.array([2, 6, 1.9]), []
    for _ in range(50_000):
        point = toggle(flat, problem.layout, point, rng)
        rows.append(-np.expm1(-tolls * np.expm1(coordinates.values(point.x).pulses)))
    for killed in np.transpose(rows):
        # On with the prior's chance, and then the share killed is uniform.
        for values, mean in ((killed > 0) * 1.0, 0.3), (killed, 0.15), (killed**2, 0.1):
            error = values.std() / np.sqrt(mean_ess(values[None]))
            assert abs(values.mean() - mean) < 3.5 * error < 0.2 * mean
