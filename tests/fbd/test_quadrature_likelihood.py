import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.special

import dendropy_diversification as dd
from dendropy_diversification.fbd.hypotheses import Rival
from dendropy_diversification.fbd.quadrature.clade import _sums, saddle
from dendropy_diversification.fbd.quadrature.lives.cells import make_cells
from dendropy_diversification.fbd.quadrature.lives.faunas import ONE_FAUNA, Faunas
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.support import widest_support
from dendropy_diversification.fbd.quadrature.plan import Problem, particle_filter
from dendropy_diversification.fbd.quadrature.surface import Surface, Tilts
from dendropy_diversification.fbd.quadrature.values import HAT, KAPPA, SCALARS
from tests.fbd import helpers, plain_twin
from tests.fbd.helpers import DATA, marginal_density, record

RATES = ("speciation", "extinction", "fossil")
SKYLINE = {"speciation": (0.7, 0.3), "extinction": (0.4, 0.8), "fossil": (0.5, 1.1)}
BINNED = {"a": [(2, 3), (1, 3), (0.5, 2)], "b": [(1, 2), (1, 2)], "c": [(0, 1)]}
PUBLISHED = dd.FBDPrior(fossil=1)


def resolve(fossils, extant_sampling, start_age, facts=(), **settings):
    facts = {
        "extant_sampling": extant_sampling,
        "start_age": start_age,
        "end_age": 0,
        **dict(facts),
    }
    return helpers.resolve(fossils, facts, **{"condition": "none", "prior": PUBLISHED} | settings)


def likelihood_of(problem, density, scores=None, outer_rates=(0.6, 0.6)):
    """On a mesh with every term."""
    model, bins, patterns = problem.model, problem.bins, problem.patterns
    ones = np.ones(len(model.pieces) - 1)
    cells = make_cells(model, bins, density * ones, ones, np.array(outer_rates))
    scores = np.linspace(-3.9, 3.9, 8) if scores is None else scores
    support = widest_support(cells, patterns, np.zeros((2, len(cells.widths))), len(scores) // 8)
    mesh = Mesh(bins, patterns, cells, scores, support)
    return problem.likelihood(mesh, np.zeros(len(patterns.counts), np.float32))


def blank_values(problem):
    coordinates = problem.coordinates
    flat = coordinates.flat(np.zeros(coordinates.size + len(problem.model.pulse_ages)))
    return coordinates.split(0 * flat)


def corrected(likelihood, values):
    """Good to about 0.005: the grid gives 0.002, and the filter 0.004."""
    found, rng = likelihood.evaluate(values), np.random.default_rng(1)
    ends = np.linspace(0, len(likelihood.mesh.widths), 7).astype(int)[1:]
    particles = particle_filter(likelihood, np.array([ends, np.full(6, 10_000)]))
    corrections = [likelihood.correction(found, particles, rng) for _ in range(6)]
    return found.value + scipy.special.logsumexp(corrections, b=1 / 6)


def log_likelihood(model, rates, kappa=1.0):
    problem, rates = Problem(model), np.reshape(rates, (3, -1))
    values = blank_values(problem)
    values.speciation[:], values.extinction[:] = np.log(rates[:2])
    values.efforts[:] = np.log(problem.bins.overlaps(model.pieces[::-1]) @ rates[2])
    values.scalars[KAPPA] = math.log(kappa)
    return corrected(likelihood_of(problem, 12), values)


def numbers(cell):
    return [float(part) for part in str(cell).split(",") if part != "nan"]


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
@pytest.mark.parametrize("row", range(6))
def test_one_origin_matches_the_master_equation(row, sampling):
    case = pd.read_csv(DATA / "fbd_log_likelihood.tsv", sep="\t").iloc[row]
    fossils, intervals = dd.read_fossils(DATA / "fbd_tiny.tsv"), numbers(case["intervals"])
    model = resolve(fossils, case["rho"], case["origin"], intervals=intervals, sampling=sampling)
    model = replace(model, window=model.window._replace(rho_fossil=case["rho_fossil"]))
    # As κ falls to 0, exactly one lineage enters, with chance κ.
    found = log_likelihood(model, [numbers(case[name]) for name in RATES], 1e-4) - math.log(1e-4)
    assert found == pytest.approx(case[sampling], abs=0.016)


@pytest.mark.parametrize("row", [0, 1])
def test_a_window_matches_the_master_equation(row):
    case = pd.read_csv(DATA / "fbd_window_log_likelihood.tsv", sep="\t").iloc[row]
    fossils = dd.read_fossils(DATA / "fbd_tiny.tsv")
    model = resolve(fossils, case["rho"], case["start_age"], intervals=None)
    found = log_likelihood(model, case[list(RATES)].to_numpy(float), case["kappa"])
    assert found == pytest.approx(case["occurrences"], abs=0.016)


@pytest.mark.parametrize(
    ("fossils", "sampling", "extant_sampling", "condition"),
    [
        (record(**BINNED), "occurrences", 0, "sampling"),
        (record(["c"], unknown=["b"], **BINNED), "occurrences", "with_fossils", "none"),
        (record(a=[(2, 3), (1, 2.5)], b=[(1, 2)], c=[(0, 1), (1, 2)]), "ranges", 0, "sampling"),
        (record(["b"], a=[(2, 3), (0, 1)], b=[(1, 2)]), "presence", 0.5, "none"),
    ],
)
def test_bins_and_statuses_match_the_closed_form(fossils, sampling, extant_sampling, condition):
    settings = {"intervals": [2], "sampling": sampling, "condition": condition}
    density, error = marginal_density(
        fossils, 3.5, True, kappa=1.5, extant_sampling=extant_sampling, **settings, **SKYLINE
    )
    model = resolve(fossils, extant_sampling, 3.5, **settings)
    found = log_likelihood(model, list(SKYLINE.values()), 1.5)
    assert error / density < 0.01
    assert found == pytest.approx(math.log(density), abs=4 * math.hypot(0.004, error / density))


@pytest.mark.parametrize("condition", ["none", "sampling"])
def test_a_free_origin_is_the_mean_over_fixed_ones(condition):
    fossils, rates = record(a=[(1, 2), (0.5, 1)], b=[0.7]), [0.7, 0.4, 0.9]
    named = dict(zip(RATES, rates, strict=True)) | {"condition": condition, "extant_sampling": 0}
    nodes, weights = np.polynomial.legendre.leggauss(5)
    density = sum(
        weight * (old - young) / 8 * marginal_density(fossils, origin, False, 10, **named)[0]
        for young, old in ((1, 2), (2, 4))
        for origin, weight in zip(young + (old - young) * (nodes + 1) / 2, weights, strict=True)
    )
    prior = dd.FBDPrior(fossil=1, max_origin=4)
    model = resolve(fossils, 0, None, intervals=None, condition=condition, prior=prior)
    assert log_likelihood(model, rates) == pytest.approx(math.log(density), abs=0.016)


OLD, MIDDLE, YOUNG, WIDE = (2, 3), (1, 2), (0, 1), (1, 3)
TAXA = [[OLD, OLD, MIDDLE], [MIDDLE, YOUNG, YOUNG], [MIDDLE]]
PLAIN = plain_twin.Truth((3, 2, 0), (0.8, 0.5), (0.5, 0.8), {OLD: 1.2, MIDDLE: 2, YOUNG: 1.4})
REAL = {"fossil_variation": 0.6, "patchiness": 0.8, "hat": 0.7}
TRAITS = {"traits": (-1, 1), "on_extinction": 0.5, "on_fossils": -0.4, "tilt": 0.4}
FAUNAS = {"leans": {WIDE: 2.5, OLD: -1.5, MIDDLE: -2}, "fauna_share": 0.3}
# What differs from PLAIN, the taxa, and the twin's other arguments.
TWINS = {
    "plain": ({}, TAXA, {}),
    "patchiness": ({"patchiness": 1.3, "fossil_variation": 0.8}, TAXA, {}),
    "hat": ({"hat": 1}, TAXA, {}),
    "hat on cut lives": ({"hat": 1}, [[OLD] * 3, [YOUNG] * 3], {"living": [1]}),
    "strays": ({"stray_share": 0.2}, [[OLD] * 4 + [YOUNG], [MIDDLE, YOUNG, YOUNG]], {}),
    "strays beside the rest": (REAL | {"stray_share": 0.1}, TAXA, {}),
    "strays in presences": (
        {"stray_share": 0.2},
        [[OLD, YOUNG], [MIDDLE]],
        {"sampling": "presence"},
    ),
    "overlapping bins": (
        REAL | {"efforts": PLAIN.efforts | {WIDE: 0.9}},
        [[OLD, WIDE, WIDE], [MIDDLE, YOUNG], [WIDE]],
        {},
    ),
    "two faunas": (
        REAL | {"efforts": PLAIN.efforts | {WIDE: 0.9}} | FAUNAS,
        [[WIDE, WIDE, WIDE], [OLD, MIDDLE, MIDDLE], [WIDE, YOUNG]],
        {},
    ),
    "a patchy last bin": ({"patchiness": 0.4, "last_patchiness": 2.5}, TAXA, {}),
    "strays in an even last bin": (
        {"patchiness": 3, "last_patchiness": 0.1, "stray_share": 0.4}
        | {"efforts": {OLD: 12, MIDDLE: 2, YOUNG: 1.4}},
        [[OLD] * 4 + [YOUNG] * 2, [MIDDLE, YOUNG, YOUNG]],
        {},
    ),
    "ranges": ({"hat": 0.8}, [[OLD, YOUNG], [OLD, MIDDLE], [MIDDLE]], {"sampling": "ranges"}),
    "pulse": ({"pulses": {2: 0.7}}, [[OLD, OLD], [OLD], [MIDDLE, YOUNG]], {}),
    "pulse under a hat": ({"pulses": {2: 0.7}, "hat": 1}, [[OLD, OLD], [MIDDLE, YOUNG]], {}),
    "old species die": ({"lifetime_shape": 2.2}, TAXA, {}),
    "young species die": ({"lifetime_shape": 0.6}, TAXA, {}),
    "age under a hat": ({"lifetime_shape": 1.8, "hat": 0.8}, TAXA, {}),
    "traits": (TRAITS | {"fossil_variation": 0.5}, [[OLD, MIDDLE, YOUNG], [MIDDLE]], {}),
    "a missing trait": (
        TRAITS
        | {"traits": (-1, 1, np.nan), "kappa": 3, "efforts": dict.fromkeys(PLAIN.efforts, 0.4)},
        [[OLD], [MIDDLE], [OLD, MIDDLE, YOUNG]],
        {},
    ),
    "a trait and age": (
        {"traits": (-1, 1), "on_extinction": 0.5, "lifetime_shape": 2},
        [[OLD, MIDDLE, YOUNG], [MIDDLE]],
        {},
    ),
    "unlisted": (
        {"fossil_variation": 0.7, "efforts": dict.fromkeys(PLAIN.efforts, 0.5)},
        [[MIDDLE, YOUNG], [OLD], [], []],
        {"living": [0, 2, 3]},
    ),
}


def imposed(has_faunas, n_last):
    """What only larger records would be given."""

    def find_faunas(young, *_):
        return Faunas(np.arange(len(young)), 0 * young, np.zeros(1)) if has_faunas else ONE_FAUNA

    module = "dendropy_diversification.fbd.quadrature.lives.bins"
    return mock.patch.multiple(module, find_faunas=find_faunas, _last_bins=lambda *_: n_last)


def beside_twin(truth, taxa, living=None, sampling="occurrences", **facts):
    """The likelihood of the twin's record, and its values at the truth."""
    named = {f"t{i}": finds for i, finds in enumerate(taxa) if finds}
    fossils = record(living and [f"t{i}" for i in living], sampling, **named)
    if living:
        facts["n_living"] = len(living)
    if truth.traits:
        facts["traits"] = pd.DataFrame({"size": truth.traits}, list(named))
    scalars = [getattr(truth, name) for name in SCALARS]
    given = dict(zip(SCALARS[:-1], scalars[:-1], strict=True))
    prior = dd.FBDPrior(pulse_chance=0.1 * len(truth.pulses), **given)
    settings = {"intervals": [2], "prior": prior, "age_dependence": truth.lifetime_shape != 1}
    model = resolve(fossils, "auto" if living else 0, 3, facts, **settings)
    with imposed(bool(truth.leans), int(bool(truth.last_patchiness))):
        problem = Problem(model)
    values, bins = blank_values(problem), problem.bins
    if truth.leans:
        values.leans[:] = [truth.leans.get(one, 0) for one in zip(*bins[:2], strict=True)]
        values.fauna_odds[:] = scipy.special.logit(truth.fauna_share)
    if truth.last_patchiness:
        values.last_patchiness[:] = math.log(truth.last_patchiness / truth.patchiness)
    values.speciation[:], values.extinction[:] = np.log([PLAIN.speciation, PLAIN.extinction])
    assert len(bins.old) == len(truth.efforts)
    values.efforts[:] = np.log(
        [truth.efforts[one] for one in zip(bins.young, bins.old, strict=True)]
    )
    values.scalars[:] = *scalars[:KAPPA], *np.log(scalars[KAPPA:])
    if truth.pulses:
        values.pulses[:] = math.log1p(-math.log1p(-truth.pulses[2]) / PLAIN.extinction[0])
    if truth.traits:
        values.trait_effects[:] = truth.on_extinction, truth.on_fossils
        values.trait_tilts[:] = truth.tilt
    outer_rates = truth.speciation[0], truth.extinction[-1]
    return likelihood_of(problem, 12, np.linspace(-4.5, 4.5, 32), outer_rates), values


def assert_matches_twin(found, *arguments, **facts):
    expected, error = plain_twin.log_probability(*arguments, **facts)
    assert error < 0.025
    assert found == pytest.approx(expected, abs=3.5 * math.hypot(error, 0.005))


@pytest.mark.parametrize("name", TWINS)
def test_the_full_model_matches_simulated_clades(name):
    changes, taxa, facts = TWINS[name]
    truth = replace(PLAIN, **changes)
    assert_matches_twin(corrected(*beside_twin(truth, taxa, **facts)), truth, taxa, **facts)


def test_strays_of_one_vast_effort_cannot_fill_the_other_bins():
    taxa = [[OLD] * 3 + [MIDDLE] * 3 + [YOUNG] * 3] * 3
    honest, lopsided = (
        corrected(*beside_twin(replace(PLAIN, patchiness=2, stray_share=0.05, efforts=one), taxa))
        for one in (dict.fromkeys(PLAIN.efforts, 3), {OLD: 1e-3, MIDDLE: 180, YOUNG: 1e-3})
    )
    # The margin must outweigh what the evidence gains by leaving those bins' efforts free.
    assert lopsided < honest - 20


def test_a_covariate_matches_simulated_clades():
    likelihood, values = beside_twin(PLAIN, TAXA, covariates={"heat": pd.Series([7, 1], [0, 3])})
    values.curve_effects[:] = 0.5, -0.6
    for rates, effect in zip(values[:2], values.curve_effects, strict=True):
        rates += effect * np.array([-1, 0.5]) / math.sqrt(0.75)  # the two pieces' mean scores
    edges = np.linspace(3, 0, 13)
    # Heat rises evenly through the window, and so has the moments of a uniform distribution.
    scores, era = (1.5 - edges[1:] - 0.125) / math.sqrt(0.75), (edges[1:] < 2) * 1
    speciation = np.take(PLAIN.speciation, era) * np.exp(0.5 * scores)
    extinction = np.take(PLAIN.extinction, era) * np.exp(-0.6 * scores)
    truth = replace(PLAIN, edges=edges, speciation=speciation, extinction=extinction)
    assert_matches_twin(corrected(likelihood, values), truth, TAXA)


def test_the_unseen_ends_of_lives_do_not_follow_a_covariate_into_the_last_cell():
    heat = pd.Series([9, 0, 0, 1], [0, 0.02, 2, 3])
    fossils, prior = record(["b", "c"], **BINNED), dd.FBDPrior(fossil=1, hat=1)
    problem = Problem(resolve(fossils, 1, 3, {"covariates": {"heat": heat}}, prior=prior))
    values = blank_values(problem)
    values.scalars[HAT], values.curve_effects[1] = 1, 0.1
    coarse, fine = (corrected(likelihood_of(problem, n), values) for n in (8, 32))
    assert coarse == pytest.approx(fine, abs=0.03)


@pytest.mark.parametrize("variation", [0.05, 1.0, 2.9])
@pytest.mark.parametrize(
    ("sampling", "counts"), [("occurrences", (2, 1)), ("occurrences", (90, 40)), ("ranges", (1, 1))]
)
def test_the_mean_over_multipliers_matches_a_plain_sum(sampling, counts, variation):
    finds, fossil = [(2, 3)] * counts[0] + [(1, 2)] * counts[1], 0.4 * sum(counts)
    problem = Problem(resolve(record(a=finds), 0, 4, intervals=None, sampling=sampling))
    likelihood, values = likelihood_of(problem, 2, np.linspace(-7, 7, 400)), blank_values(problem)
    values.efforts[:] = np.log(fossil * (problem.bins.old - problem.bins.young))
    values.scalars[SCALARS.index("fossil_variation")] = variation
    found, mesh = likelihood.lives.preservation.tabulate(values), likelihood.mesh

    stops, pair = mesh.cells.stops, mesh.support.pair
    nodes = stops[:-1] + np.diff(stops) * (0.5 + mesh.cells.rules[0][mesh.cells.stations])
    birth, death = (nodes[k[pair], None] for k in mesh.support[:2])
    scores = np.linspace(-9, 9, 4001)
    rate = fossil * np.exp(variation * scores - variation**2 / 2)
    first, last = rate * (np.minimum(birth, 3) - 2), rate * (2 - np.maximum(death, 1))
    logs = -rate * (birth - death) - scores**2 / 2
    if sampling == "ranges":
        logs = logs + first + last + np.log(np.expm1(-first) * np.expm1(-last))
    else:
        logs = logs + counts[0] * np.log(first) + counts[1] * np.log(last)
    expected = scipy.special.logsumexp(logs) - scipy.special.logsumexp(-(scores**2) / 2)
    assert found.level + math.log(found.slots.sum()) == pytest.approx(expected, abs=2e-3)


def test_cells_that_each_hold_a_birth_or_a_death_err_little_on_a_large_record():
    """Midpoints err by 10 here, and so does a rule that takes an heir's birth at the middle."""
    fossils, _ = dd.simulate_fossils(
        1, 1, 0.3, start_age=6, kappa=1500, bins=range(7), extant_sampling=0, random_state=1
    )
    problem = Problem(resolve(fossils, 0, 6, intervals=None))
    values = blank_values(problem)
    values.efforts[:], values.scalars[KAPPA] = math.log(0.3), math.log(1500)
    values.speciation[:] = values.extinction[:] = 0.1
    coarse, fine = (likelihood_of(problem, n) for n in (2, 24))
    assert len(coarse.mesh.widths) < 30
    assert coarse.evaluate(values).value == pytest.approx(fine.evaluate(values).value, abs=0.5)


def test_wide_cells_do_not_overrate_fast_turnover_as_a_clade_dies_out():
    last = {f"last{k}": [(4, 8)] for k in range(6)}
    problem = Problem(resolve(record(a=[(8, 10)] * 2, **last), 0, 10, intervals=[8]))
    values = blank_values(problem)
    values.speciation[:] = values.extinction[:] = np.log([0.3, 5])
    coarse, fine = (corrected(likelihood_of(problem, density), values) for density in (1, 8))
    assert -np.inf < coarse < fine


def test_a_heavy_term_that_stands_for_many_makes_no_false_peak():
    problem = Problem(resolve(record(**{f"t{k}": [(1, 2)] for k in range(8)}), 0, 3))
    values, whole = blank_values(problem), likelihood_of(problem, 3)
    mesh, honest = whole.mesh, whole.evaluate(values)
    multiples = np.where(honest.weights == honest.weights.max(), 40, 1).astype(np.float32)
    support = mesh.support._replace(slot_multiples=multiples)
    mesh = Mesh(mesh.bins, mesh.patterns, mesh.cells, mesh.scores, support)
    planted = problem.likelihood(mesh, np.zeros(1, np.float32))
    assert planted.evaluate(values).value > honest.value + 5
    assert -np.inf < corrected(planted, values) < corrected(whole, values) + 0.1


def untidy_model(sampling, is_binned, start_age, prior, has_hypotheses=False):
    rng, bins = np.random.default_rng(1), range(1, 6) if is_binned else None
    fossils, _ = dd.simulate_fossils(
        0.8, 0.5, 2, start_age=5, bins=bins, min_taxa=20, extant_sampling=0.5, random_state=2
    )
    if is_binned and sampling != "presence":
        rows = fossils.occurrences.copy()
        rows["max_age"] += rows["max_age"].between(1, 4) & (rng.random(len(rows)) < 0.3)
        fossils = dd.FossilRecord(rows, "occurrences")
    settings = {"intervals": [2], "sampling": sampling, "condition": "sampling", "prior": prior}
    if not has_hypotheses:
        return resolve(fossils, 0.5, start_age, **settings)
    names, ages = fossils.occurrences["taxon"].unique(), np.arange(7.0)
    traits = pd.DataFrame(rng.normal(size=(len(names), 2)), names, ["size", "range"])
    traits.iloc[::5, 0] = np.nan
    facts = {"traits": traits, "covariates": {"heat": pd.Series(rng.normal(size=7), ages)}}
    model = resolve(fossils, 0.5, start_age, facts, age_dependence=True, **settings)
    rivals = {"rival": Rival(ages[::-1], rng.normal(size=(20, 7)))}
    return replace(model, hypotheses=replace(model.hypotheses, rivals=rivals))


def assert_right_gradient(model, monkeypatch):
    monkeypatch.setattr(saddle, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(_sums, "SLIGHT", 0)
    problem, rng = Problem(model), np.random.default_rng(1)
    x = np.r_[rng.normal(0, 0.3, problem.coordinates.size), np.full(len(model.pulse_ages), 0.3)]
    likelihood = likelihood_of(problem, 3, np.linspace(-4, 4, 16))
    surface = Surface(likelihood, problem.coordinates, Tilts(x, 0 * x), bare=True)
    # The finds are weighed in single precision, so the steps are long and the rule of high order.
    near, far = (
        np.array(
            [surface(x + step).value - surface(x - step).value for step in size * np.eye(len(x))]
        )
        for size in (0.02, 0.04)
    )
    found = surface.with_gradient(surface(x)).gradient
    np.testing.assert_allclose(found, (8 * near - far) / 0.24, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("start_age", [5, None])
@pytest.mark.parametrize(
    "prior", [dd.FBDPrior(hat=0, patchiness=0, stray_share=0, bin_effort=False), "default"]
)
@pytest.mark.parametrize(
    ("sampling", "is_binned"),
    [(scheme, binned) for scheme in ("occurrences", "ranges") for binned in (False, True)]
    + [("presence", True)],
)
def test_the_gradient_is_that_of_the_value(sampling, is_binned, prior, start_age, monkeypatch):
    assert_right_gradient(untidy_model(sampling, is_binned, start_age, prior), monkeypatch)


@pytest.mark.parametrize(("start_age", "has_hypotheses"), [(None, False), (5, True)])
def test_the_gradient_in_faunas_and_the_last_bins_is_right(start_age, has_hypotheses, monkeypatch):
    model = untidy_model("occurrences", True, start_age, "default", has_hypotheses)
    with imposed(True, 1):
        assert_right_gradient(model, monkeypatch)


def test_the_gradient_includes_the_charge_on_growth(monkeypatch):
    model = untidy_model("occurrences", True, 5, "default")
    problem = Problem(model)
    likelihood, values = likelihood_of(problem, 3), blank_values(problem)
    free = likelihood.evaluate(values).value
    monkeypatch.setattr("dendropy_diversification.fbd.quadrature.likelihood._MOST_GROWTH", -1)
    n_stations = len(likelihood.mesh.widths)
    assert likelihood.evaluate(values).value == pytest.approx(free - n_stations, abs=0.01)
    assert_right_gradient(model, monkeypatch)


def test_the_gradient_holds_over_a_record_of_many_lifetimes(monkeypatch):
    """The weights of its early and late births differ by more digits than a double has."""
    monkeypatch.setattr(saddle, "_TOLERANCE", 1e-5)
    finds = record(**{f"t{k}": [(k // 2, k // 2 + 1)] for k in range(120)})
    problem = Problem(resolve(finds, 0, 60, intervals=None))
    likelihood, values, slopes = (
        likelihood_of(problem, 3),
        blank_values(problem),
        blank_values(problem),
    )
    values.speciation[:] = values.extinction[:] = 0.5
    values.efforts[:] = -0.5
    likelihood.add_gradient(likelihood.evaluate(values), slopes)
    up, down = (
        likelihood.evaluate(values._replace(speciation=values.speciation + step)).value
        for step in (0.005, -0.005)
    )
    assert slopes.speciation[0] == pytest.approx((up - down) / 0.01, rel=0.01, abs=0.05)


def test_the_gradient_in_the_hypotheses_is_that_of_the_value(monkeypatch):
    assert_right_gradient(untidy_model("occurrences", True, 5, "default", True), monkeypatch)


@pytest.mark.parametrize("changes", [{}, {"hat": 1, "pulses": {2: 0.7}, "lifetime_shape": 0.4}])
def test_every_life_ends_somewhere(changes):
    likelihood, values = beside_twin(replace(PLAIN, **changes), TAXA)
    values.extinction[:] = np.log([40, 1e-7])
    rates = likelihood.rates.by_station(values), likelihood.rates.pulses(values)
    lives, birth = likelihood.lives.weigh(values, *rates).lasted.lives, likelihood.mesh.birth
    np.testing.assert_allclose(np.bincount(birth, lives[:, 0])[np.unique(birth)], 1, atol=1e-12)
