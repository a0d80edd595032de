import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import dendropy_diversification as dd
from dendropy_diversification.fbd._likelihood import Curves
from dendropy_diversification.fbd.augmentation._skyline import Skyline
from dendropy_diversification.fbd.augmentation.grid import cell_ends
from dendropy_diversification.fbd.resolving import range_model
from tests.fbd.helpers import DATA, estimator, marginal_density, plain_clade, record

RATES = {"speciation": 0.6, "extinction": 0.3, "fossil": 0.5}
SKYLINE = {"speciation": (0.7, 0.3), "extinction": (0.4, 0.8), "fossil": (0.5, 1.1)}


def numbers(cell):
    return [float(part) for part in str(cell).split(",") if part != "nan"]


def assert_integrates_to(expected, fossils, top, window, **model):
    density, error = marginal_density(fossils, top, window, **model)
    assert error / density < 0.01
    assert math.log(density) == pytest.approx(expected, abs=0.001 + 4 * error / density)


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
@pytest.mark.parametrize("row", range(6))
def test_integrated_density_matches_the_master_equation(row, sampling, monkeypatch):
    case = pd.read_csv(DATA / "fbd_log_likelihood.tsv", sep="\t").iloc[row]
    if case["rho"] != case["rho_fossil"]:
        # No setting gives 0 < ρ < ρ_fossil, but the density is written for any pair.
        pair = (case["rho"], case["rho_fossil"])
        monkeypatch.setattr("dendropy_diversification.fbd.window.sampling_chances", lambda _: pair)
    assert_integrates_to(
        case[sampling],
        dd.read_fossils(DATA / "fbd_tiny.tsv"),
        case["origin"],
        False,
        **{name: numbers(case[name]) for name in (*RATES, "intervals")},
        sampling=sampling,
        extant_sampling=case["rho"],
    )


@pytest.mark.parametrize("row", [0, 1])
def test_window_matches_the_master_equation(row):
    case = pd.read_csv(DATA / "fbd_window_log_likelihood.tsv", sep="\t").iloc[row]
    assert_integrates_to(
        case["occurrences"],
        dd.read_fossils(DATA / "fbd_tiny.tsv"),
        case["start_age"],
        True,
        **{name: case[name] for name in (*RATES, "kappa")},
        extant_sampling=case["rho"],
    )


@pytest.fixture(scope="module")
def clades():
    """The fossil species of clades that start at age 3, with a change of rates at age 1."""
    rng = random.Random(1)
    everyone = (plain_clade(rng, 3, 1, *SKYLINE.values()) for _ in range(100_000))
    return [[one for one in species if one[0]] for species in everyone]


def assert_frequency(count, clades, fossils, repeats=1, **model):
    density, error = marginal_density(fossils, 3, log2_points=9, intervals=[1], **SKYLINE, **model)
    expected = len(clades) * density / repeats
    assert expected > 200
    assert abs(count - expected) < 4 * math.hypot(expected**0.5, expected * error / density)


@pytest.mark.parametrize("sampling", ["presence", "ranges", "occurrences"])
def test_binned_records_are_as_probable_as_they_are_frequent(clades, sampling):
    def pattern(finds, alive):
        bins = [int(age) for age in finds]
        if sampling == "ranges":
            bins = bins[:1] if alive else [bins[0], bins[-1]]
        return tuple(bins if sampling == "occurrences" else sorted(set(bins))), alive

    counts = Counter(tuple(sorted(pattern(*one) for one in clade)) for clade in clades)
    singles = [key for key, _ in counts.most_common() if len(key) == 1][:7]
    pairs = [key for key, _ in counts.most_common() if len(key) == 2][:3]
    for key in singles + pairs:
        taxa = {f"t{i}": [(low, low + 1) for low in bins] for i, (bins, _) in enumerate(key)}
        living = [name for name, (_, alive) in zip(taxa, key, strict=True) if alive]
        # The density tells identical species apart, and identical fossils.
        alike = [*Counter(key).values(), *(n for bins, _ in key for n in Counter(bins).values())]
        repeats = math.prod(map(math.factorial, alike))
        assert_frequency(counts[key], clades, record(living, sampling, **taxa), repeats)


@pytest.mark.parametrize(
    ("first", "last"), [((1.2, 2.8), (0.5, 2)), ((1.5, 2.5), (0.5, 2.5)), ((0.5, 2.8), (0.5, 2))]
)
def test_first_and_last_appearances_in_overlapping_bins(clades, first, last):
    lone = (clade[0][0] for clade in clades if len(clade) == 1 and not clade[0][1])
    count = sum(first[0] < ages[0] < first[1] and last[0] < ages[-1] < last[1] for ages in lone)
    assert_frequency(count, clades, record([], "ranges", a=[first, last]))


def test_conditioning_divides_by_the_chance_of_any_sample(clades):
    model = {"intervals": [1], "end_age": 0, **SKYLINE}
    plain, conditioned = (
        dd.fbd_range_log_likelihood(record(a=[2]), [3], [1.5], condition=condition, **model)
        for condition in ("none", "sampling")
    )
    assert math.exp(plain - conditioned) == pytest.approx(np.mean([*map(bool, clades)]), abs=0.005)


def test_a_species_without_a_possible_parent_has_no_density():
    def density(attachment):
        fossils = record(a=[4], b=[1])
        return dd.fbd_range_log_likelihood(fossils, [5, attachment], [3, 0.5], end_age=0, **RATES)

    assert density(2.9) == -np.inf
    assert np.isfinite(density(3.1))


def test_a_fossil_on_a_boundary_belongs_to_the_older_interval():
    def density(age):
        model = {"intervals": [1], "end_age": 0, **SKYLINE}
        return dd.fbd_range_log_likelihood(record(a=[2, age]), [3], [0.5], **model)

    assert density(1) == pytest.approx(density(1 + 1e-9))
    assert density(1 - 1e-9) - density(1) == pytest.approx(math.log(1.1 / 0.5))


def test_an_age_zero_row_of_a_species_with_fossils_is_only_its_status():
    with_row, with_status = (
        dd.fbd_range_log_likelihood(fossils, [3], [0], extant_sampling=0.5, **RATES)
        for fossils in (record(a=[2, 0]), record(["a"], a=[2]))
    )
    assert np.isfinite(with_row)
    assert with_row == with_status


def test_histories_that_cannot_hold_the_record_have_no_density():
    fossils = record(["b"], a=[(2, 3)], b=[1])
    attachment = [[4, 2.5], [1.9, 2.5], [4, 3.6], [4, 2.5], [4, 2.5]]
    death = [[2.2, 0], [1, 0], [3.5, 0], [2.2, 0.5], [0, 0]]
    density = dd.fbd_range_log_likelihood(fossils, attachment, death, **RATES)
    assert list(np.isfinite(density)) == [True, False, False, False, False]


def test_ages_are_matched_by_name():
    fossils, model = record(a=[2], b=[1]), {"end_age": 0, **RATES}
    named = pd.Series({"b": 1.8, "a": 3}), pd.Series({"b": 0.2, "a": 1.5})
    in_order = dd.fbd_range_log_likelihood(fossils, [3, 1.8], [1.5, 0.2], **model)
    assert dd.fbd_range_log_likelihood(fossils, *named, **model) == in_order
    with pytest.raises(dd.InputError, match="lacks a"):
        dd.fbd_range_log_likelihood(fossils, named[0][["b"]], named[1], **model)


@pytest.mark.parametrize("rates", [(0.5, 0.5, 0), (0, 0.3, 0.2), (1, 1, 0.5), (9, 2, 30)])
def test_closed_forms_solve_their_equations_even_where_singular(rates):
    birth, death, _ = rates

    def slopes(_, y):
        return [death - sum(rates) * y[0] + birth * y[0] ** 2, 2 * birth * y[0] - sum(rates)]

    solved = solve_ivp(slopes, (0, 20), [0.4, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    curves = Curves(np.array([0.0, 7]), np.repeat(np.array(rates, float)[:, None], 2, 1), 0.6)
    unsampled, sampled, log_q = curves.evaluate(np.array([20.0]))[:, 0]
    np.testing.assert_allclose([unsampled, 1 - sampled, log_q], solved[[0, 0, 1]], rtol=1e-7)


@pytest.mark.parametrize("variation", [0, 1, 2.3])
@pytest.mark.parametrize("rho", [0, 1])
def test_the_samplers_grid_solves_for_the_chance_of_no_sample(variation, rho):
    fossils, _ = dd.simulate_fossils(0.5, 0.4, 0.3, start_age=12, kappa=20, random_state=1)
    model = range_model(fossils, estimator(intervals=[4]).get_params())
    rates = np.array([[0.8, 0.4], [0.3, 0.6], [0.1, 0.5]])
    scores = np.linspace(-7, 7, 141)
    shares = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    multipliers = np.exp(variation * scores - variation**2 / 2)

    def slopes(age, p):
        birth, death, fossil = rates[:, int(age > 4)]
        return death - (birth * (1 - shares @ p) + death + fossil * multipliers) * p

    def error(nodes):
        start = np.full_like(scores, 1.0 - rho)
        exact = solve_ivp(slopes, (0, 12), start, "LSODA", nodes, rtol=1e-8, atol=1e-10).y
        sky = Skyline(nodes, model.pieces, rho, variation > 0)
        return np.abs(sky.unsampled(np.log(rates).ravel(), variation) - shares @ exact).max()

    # Second order in the cells' width, down to the error of the classes.
    assert error(cell_ends(model)) < 2e-3
    assert error(cell_ends(model, 4)) < (2e-3 / 16 if variation < 2 else 2e-4)
