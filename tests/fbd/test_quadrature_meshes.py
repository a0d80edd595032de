"""The classes and terms that a mesh keeps, and the placing of ages within its cells."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

import dendropy_diversification as dd
from dendropy_diversification.fbd.quadrature import surveying
from dendropy_diversification.fbd.quadrature.extrapolation import measured
from dendropy_diversification.fbd.quadrature.histories import Sharpening
from dendropy_diversification.fbd.quadrature.lives.cells import Cells, make_cells
from dendropy_diversification.fbd.quadrature.lives.classes import Classes, fossil_scores
from dendropy_diversification.fbd.quadrature.lives.preservation import Preservation
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.planning import Planner
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.fbd.quadrature.values import PATCHINESS
from dendropy_diversification.inference.runtime.run import Run
from tests.fbd.helpers import record, resolve


def surveyed(fossils, **settings):
    """The likelihood on the mesh that is chosen at the prior's centre, and the values there."""
    problem = Problem(resolve(fossils, **settings))
    model, coordinates = problem.model, problem.coordinates
    values = coordinates.values(np.zeros(coordinates.size + len(model.pulse_ages)))
    ones = np.ones(len(model.pieces) - 1)
    cells = make_cells(model, problem.bins, 2 * ones, ones, np.array([0.3, 0.3]))
    own = model, problem.bins, problem.patterns, problem.predictors
    surveyor = surveying.Surveyor(*own, np.linspace(-3.9, 3.9, 8), [values], lambda: None)
    survey = surveyor.survey(cells, 1e-3)
    return problem.likelihood(survey.mesh, survey.shifts), values


def test_uneven_classes_have_the_moments_of_a_normal():
    scores = fossil_scores(1.5, 10, 300, False, 1)
    weights = Classes(scores, np.empty((1, 0))).tabulate(1.5, np.empty(0)).weights[0]
    assert np.ptp(np.diff(scores)) > 0.5
    assert [weights @ scores, weights @ scores**2] == pytest.approx([0, 1], abs=2e-3)


@pytest.mark.parametrize("loose", [[], [(5, 15)], [(0, 20)]])
def test_the_classes_reach_a_taxon_that_is_far_richer_than_the_rest(loose):
    rest = {f"t{k}": [(k % 20, k % 20 + 1)] for k in range(60)}
    rest["rich"] = [(9, 10)] * 50 + loose
    prior = dd.FBDPrior(0.5, 0.5, 0.1, fossil_variation=1.0)
    problem = Problem(resolve(record(**rest), intervals=None, prior=prior))
    plan = Planner(problem, Run(1, n_chains=2, min_ess=50)).first_plan()
    ours, wide = (
        problem.surface(replace(plan, scores=scores))(plan.draws[0]).value
        for scores in (plan.scores, np.linspace(-4, 10, 160))
    )
    assert ours == pytest.approx(wide, abs=0.05)


def test_an_origin_that_may_be_very_old_adds_no_cells_beyond_its_reach():
    finds, prior = record(a=[(2, 3), (1, 2)], b=[(0, 1)]), dd.FBDPrior(1.0, 0.9, 0.5)
    values = []
    for top in (30, 5000):
        own = replace(prior, max_origin=top)
        problem = Problem(resolve(finds, {"start_age": None}, intervals=None, prior=own))
        plan = Planner(problem, Run(1, n_chains=2, min_ess=50)).first_plan()
        values.append(problem.surface(plan)(plan.draws[0]).value + np.log(top))
    assert values[0] == pytest.approx(values[1], abs=0.05)


def test_ruling_out_terms_on_whole_spans_loses_none_that_matter(monkeypatch):
    fossils = dd.simulate_fossils(
        0.3, 0.25, 1, start_age=20, kappa=15, bins=range(0, 21, 2), random_state=1
    ).record
    trim, calls = surveying.Weights.trimmed, []
    whole, values = surveyed(fossils, intervals=4)
    monkeypatch.setattr(surveying, "_MANY_SLOTS", 0)
    monkeypatch.setattr(surveying.Weights, "trimmed", lambda w: calls.append(1) or trim(w))
    trimmed, _ = surveyed(fossils, intervals=4)
    assert calls == [1]
    assert trimmed.evaluate(values).value == pytest.approx(whole.evaluate(values).value, abs=0.02)


def test_a_pulse_that_every_surveyed_point_has_can_go_off():
    """This victim is commonest at its end, so that under a hat its other deaths weigh nothing."""
    victim = [(3, 4)] * 100 + [(2.2, 3)] * 400 + [(2, 2.2)] * 100
    finds = record(a=victim, b=[(3, 4), (1, 2), (0, 1)] * 400)
    prior = dd.FBDPrior(hat=1, patchiness=0, stray_share=0)
    problem = Problem(resolve(finds, intervals=[2], prior=prior))
    plan = Planner(problem, Run(1, n_chains=2, min_ess=50)).first_plan()
    off = plan.surveyed[0]
    on = np.r_[off[:-1], 0.9]
    assert np.isfinite(problem.surface(replace(plan, surveyed=np.tile(on, (16, 1))))(off).value)


def test_a_rich_taxon_is_weighed_once_whatever_the_patchiness(monkeypatch):
    finds = record(a=[(2, 3)] * 300 + [(1, 2)] * 300, b=[(0, 1), (1, 2)])
    likelihood, values = surveyed(finds, intervals=None)
    values.efforts[:] = 5
    values.scalars[PATCHINESS] = 1
    preservation = likelihood.lives.preservation
    preservation._shifts[:] = preservation.usual_shifts(values)
    monkeypatch.setattr(Preservation, "_log_peaks", None)
    values.scalars[PATCHINESS] = 2
    assert 0 < preservation.tabulate(values).slots.max() < np.inf


def test_quarters_show_how_much_of_the_error_halves_do():
    halves, noise = np.random.default_rng(1).normal(size=(2, 16))
    found = measured(halves, 0.6 * halves + 2 + 0.1 * noise)
    assert (found.factor, found.gap) == pytest.approx((0.6, 2), abs=3 * 0.1 / 4)
    assert 0.02 < found.unforeseen < 0.1 and found.gap_doubt > 0.9
    assert measured(halves, noise).unforeseen > 0.25
    assert measured(halves, np.full(16, -np.inf)) is None
    assert measured(np.full(16, 0.01), np.full(16, 0.9)).gap == pytest.approx(0.89)


def test_a_slope_in_a_bounded_rate_is_the_same_beside_a_pulse():
    prior = dd.FBDPrior(extinction=scipy.stats.uniform(0, 0.5), pulse_chance=0.1)
    problem = Problem(resolve(record(a=[(2, 3), (1, 2)], b=[(0, 1)]), intervals=[2], prior=prior))
    coordinates, shares = problem.coordinates, np.full(len(problem.model.pulse_ages), 0.9)
    x = np.r_[coordinates.shares.mean(shares), shares]
    of_values = np.zeros(len(coordinates.flat(x)))
    coordinates.split(of_values).extinction[:] = 1
    slopes = (coordinates.gradient(x, of_values) / coordinates.steepness(x))[: coordinates.size]
    assert len(shares) and slopes[slopes != 0] == pytest.approx(1)


def test_a_tilt_in_the_hat_levels_off_with_it():
    likelihood, _ = surveyed(fossils := record(a=[(2, 3), (1, 2)], b=[(0, 1), (1, 2)]))
    coordinates = Problem(resolve(fossils)).coordinates
    size = coordinates.size + len(likelihood.model.pulse_ages)
    hat = np.eye(size)[coordinates.scalar_places["hat"]]
    plain, tilted = (Surface(likelihood, coordinates, Tilts(k * hat, 0 * hat)) for k in (0, 3))
    rises = [tilted(score * hat).value - plain(score * hat).value for score in (0, 3, 6)]
    assert rises == pytest.approx([1.5, 3, 3], abs=0.01)


def test_ends_fall_evenly_on_the_quantiles_though_brief_lives_are_ordered():
    """Of the lives that begin in the first cell, 70% end there too."""
    cells = Cells(np.array([2.0, 1, 0]), np.ones(2, int), np.zeros(2), np.zeros(2))
    quantiles = np.array([[[0, 1, 1, 1]], [[1, 1.7, 2, 2]]])
    briefs = np.array([[[0, 0.7, 0, 0]], [[0, 1, 0, 0]]])
    same = np.array([0, -1, -1, 3])
    sharpening, n = Sharpening(cells, quantiles, quantiles, briefs, same, np.ones(1)), 20_000
    stations = np.array([np.ones(n, int), 1 + (np.arange(n) >= 0.7 * n)])
    moved, shares = sharpening.moved(np.zeros(n, int), stations, np.random.default_rng(1))
    assert (moved == stations).all()
    for own in (shares[0], shares[1, stations[1] == 1], shares[1, stations[1] == 2]):
        assert scipy.stats.kstest(own, "uniform").pvalue > 0.001
