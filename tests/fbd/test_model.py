"""What the settings and a record resolve to, and what is refused."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import dendropy_diversification as dd
from dendropy_diversification.fbd.intervals import is_dated
from dendropy_diversification.fbd.priors import remedies_on
from tests.fbd.helpers import estimator, record, resolve

STAGED = record(a=[(90, 100), (80, 90)], b=[(70, 80), (20, 130)], c=[(66, 72)])


def test_loosely_dated_fossils_do_not_stretch_the_window():
    model = resolve(STAGED)
    assert model.window == (100, 66, 0, 0)
    assert (model.rows["min_age"].min(), model.rows["max_age"].max()) == (66, 100)
    assert any("clipped" in note for note in model.notes)


def test_rates_cannot_change_within_the_youngest_bin_unless_the_end_is_seen():
    finds = record(a=[(18, 22), (14, 18)], b=[(14, 18), (11, 14)], c=[(11, 16)])
    for facts in ({}, {"end_age": 10.9}):
        model = resolve(finds, facts, intervals=[18, 14, 12])
        assert model.fields[1].tied.tolist() == [True, False, False]
        assert not model.fields[2].tied.any()
        assert model.pulse_ages.tolist() == [18, 14]
        assert "surely younger than 14," in model.notes[-1]
    for facts, prior, pulse_ages in (
        ({"end_age": 8.5}, "default", [18, 14, 12]),
        ({}, dd.FBDPrior(bin_effort=False), [18, 14]),  # no bound lies near 12
    ):
        model = resolve(finds, facts, intervals=[18, 14, 12], prior=prior)
        assert not model.fields[1].tied.any()
        assert model.pulse_ages.tolist() == pulse_ages


@pytest.mark.parametrize(("oldest", "n_tied"), [(2.58, 2), (0.774, 1)])
def test_the_late_pleistocene_has_rates_of_its_own_only_in_a_short_record(oldest, n_tied):
    finds = record(a=[(0.129, oldest), (0.0117, 0.129)], b=[(0.129, oldest), (0, 0.0117)])
    model = resolve(finds, intervals="stages")
    assert model.fields[0].tied.sum() == model.fields[1].tied.sum() == n_tied
    assert {0.129, 0.0117} <= set(model.pulse_ages)
    assert f"after the {model.intervals.names[-1 - n_tied]} is too short" in model.notes[-1]


def test_the_files_own_limits_come_before_the_fossils_and_the_users_before_both():
    stated = dd.FossilRecord(STAGED.occurrences, start_age=145, end_age=56)
    assert resolve(stated).window[:2] == (145, 56)
    model = resolve(stated, {"start_age": 90, "end_age": 72})
    assert model.window[:2] == (90, 72)
    assert list(model.taxa["n_finds"]) == [1, 2]


@pytest.mark.parametrize(
    ("extant_sampling", "chances", "taxa"),
    [
        ("auto", (0, 1), "ab"),
        ("with_fossils", (0, 1), "ab"),
        (0.5, (0.5, 0.5), "abc"),
        (0, (0, 0), "ab"),
    ],
)
def test_meanings_of_extant_sampling(extant_sampling, chances, taxa):
    model = resolve(record(["a", "c"], a=[3], b=[5], c=[0]), {"extant_sampling": extant_sampling})
    assert model.window[1:] == (0, *chances)
    assert "".join(model.taxa.index) == taxa
    assert any("without fossils were left out" in note for note in model.notes) == (taxa == "ab")


def test_a_holocene_fossil_is_no_status():
    model = resolve(record(a=[(0, 0.0117)], b=[(2, 3)]))
    assert model.window == (3, 0, 0, 0)
    assert not model.taxa["extant"].any()


def test_intervals_are_clipped_to_the_record_and_named():
    assert resolve(STAGED, intervals="epochs").intervals.names == ["Upper Cretaceous"]
    stages = resolve(STAGED, intervals="stages").intervals.names
    assert (stages[0], len(stages), stages[-1]) == ("Cenomanian", 6, "Maastrichtian")
    assert resolve(STAGED, intervals=[70, 500, 85]).intervals.names == ["100-85", "85-70", "70-66"]
    assert resolve(STAGED, intervals=None).intervals.names == ["all"]


def simulated(kappa, bins, start_age=56):
    return dd.simulate_fossils(
        0.1, 0.1, 0.5, start_age=start_age, kappa=kappa, bins=bins, random_state=3
    )[0]


def with_taxa(fossils, n_taxa):
    rows = fossils.occurrences
    names = rows["taxon"].drop_duplicates().sample(n_taxa, random_state=1)
    return replace(fossils, occurrences=rows[rows["taxon"].isin(names)])


@pytest.mark.parametrize(
    ("bins", "n_taxa", "choice"),
    [
        ("stages", 8, "constant"),
        ("stages", 30, "6 epochs"),
        ("stages", 100, "19 stages"),
        ("epochs", 100, "6 epochs"),
        (None, 8, "constant"),
        (None, 30, "6 intervals of width 10"),
        (None, 200, "22 intervals of width 2.5"),
        (range(57), 200, "own bins, 2 at a time"),
    ],
)
def test_auto_is_as_fine_as_the_dating_and_the_taxa_support(bins, n_taxa, choice):
    notes = resolve(with_taxa(simulated(150, bins), n_taxa)).notes
    assert [note for note in notes if "intervals='auto'" in note and choice in note]


def test_a_number_is_a_width_counted_from_the_present():
    assert resolve(STAGED, intervals=10).intervals.names == ["100-90", "90-80", "80-70", "70-66"]
    fine = resolve(record(a=[0.05, 0.401]), intervals=np.float64(0.1))
    assert fine.intervals.boundaries.tolist() == [0.3, 0.2, 0.1]


@pytest.mark.parametrize(
    ("settings", "on"),
    [
        ({}, "patchiness hat stray_share pulse_chance bin_effort"),
        ({"sampling": "ranges"}, "hat pulse_chance bin_effort"),
        ({"sampling": "presence"}, "hat stray_share pulse_chance bin_effort"),
        ({"prior": dd.FBDPrior(extinction=0.1)}, "patchiness hat stray_share bin_effort"),
        ({"prior": dd.FBDPrior(fossil=1)}, ""),
        ({"prior": dd.FBDPrior(fossil=1, hat=0.5, pulse_chance=0.1)}, "hat pulse_chance"),
        ({"method": "augmentation"}, ""),
    ],
)
def test_remedies_are_on_as_far_as_the_data_and_the_prior_allow(settings, on):
    model = resolve(record(a=[(4, 6), (2, 4)], b=[(0, 2)]), intervals=[2, 4], **settings)
    assert remedies_on(model.prior) == on.split()
    assert model.is_published == (not on)
    assert model.pulse_ages.tolist() == [4, 2] * ("pulse" in on)
    assert ("hat" in model.parameters) == ("hat" in on)


def test_auto_follows_the_bins_of_presence_data():
    fossils, _ = dd.simulate_fossils(
        0.1,
        0.1,
        0.5,
        start_age=40,
        kappa=50,
        bins=[10, 20, 30],
        sampling="presence",
        random_state=1,
    )
    assert list(resolve(fossils).intervals.boundaries) == [30, 20, 10]


PRESENCES = record(None, "presence", a=[(2, 4), (0, 2)])
RANGES = record(["b"], "ranges", a=[9, 3], b=[4])


@pytest.mark.parametrize(
    ("fossils", "settings", "facts", "message"),
    [
        (STAGED, {"intervals": "stage"}, {}, "not one of"),
        (STAGED, {"intervals": [70, -1]}, {}, "boundary"),
        (STAGED, {"intervals": True}, {}, "list of boundary ages"),
        (STAGED, {"intervals": 200}, {}, "is a width"),
        (STAGED, {"intervals": 1e-9}, {}, "more than 1,000 intervals"),
        (STAGED, {"intervals": 0}, {}, "above 0"),
        (STAGED, {"age_dependence": "no"}, {}, "True or False"),
        (STAGED, {"prior": dd.FBDPrior(pulse_chance=0.1)}, {}, "needs a boundary"),
        (STAGED, {"prior": dd.FBDPrior(hat=1), "method": "augmentation"}, {}, "has no hat"),
        (STAGED, {"age_dependence": True, "method": "augmentation"}, {}, "no age_dependence"),
        (RANGES, {"method": "augmentation"}, {"n_living": 4}, "has no n_living"),
        (RANGES, {"prior": dd.FBDPrior(stray_share=0.1)}, {}, "cannot tell a stray"),
        (STAGED, {"sampling": "range"}, {}, "not one of"),
        (STAGED, {"condition": "survival"}, {}, "not one of"),
        (STAGED, {"prior": "flat"}, {}, "not one of"),
        (STAGED, {"sampling": "presence"}, {}, "overlaps"),
        (STAGED, {}, {"extant_sampling": 1.5}, "probability"),
        (STAGED, {}, {"start_age": 50, "end_age": 60}, "no length"),
        (STAGED, {}, {"start_age": 10, "end_age": 0}, "No fossil lies"),
        (STAGED, {"prior": dd.FBDPrior(max_origin=80)}, {"start_age": None}, "max_origin"),
        (record(a=[3]), {}, {}, "no length"),
        (record(a=[(900, 1000)]), {"intervals": "stages"}, {}, "Give ages in Ma"),
        (PRESENCES, {"intervals": [3]}, {}, "inside presence bins"),
        (PRESENCES, {"sampling": "occurrences"}, {}, "holds presence data"),
        (RANGES, {}, {"start_age": 6}, "ranges of a run out"),
        (RANGES, {}, {"extant_sampling": 0}, "ranges of b run out"),
    ],
)
def test_refusals_name_their_cause(fossils, settings, facts, message):
    with pytest.raises(dd.InputError, match=message):
        estimator(**settings).fit(fossils, **facts)


@pytest.mark.parametrize(
    "prior",
    [
        {"speciation": 0},
        {"fossil": scipy.stats.norm()},
        {"extinction": "flat"},
        {"fossil_variation": 4},
        {"hat": 1.5},
        {"stray_share": 0.6},
        {"patchiness": -1},
        {"pulse_chance": 1},
        {"pulse_chance": scipy.stats.beta(1, 9)},
        {"bin_effort": "no"},
    ],
)
def test_unusable_priors_are_refused(prior):
    with pytest.raises(dd.InputError, match=next(iter(prior))):
        dd.FBDPrior(**prior)


def test_simulated_counts_have_their_expected_values():
    fossils, history = dd.simulate_fossils(
        [0.5, 0.1], 0.3, [0, 2], intervals=[2], start_age=4, kappa=5000, random_state=1
    )
    assert (history["extinction_age"] == 0).sum() == pytest.approx(5000, rel=0.08)
    assert len(fossils.occurrences) == pytest.approx(5000 * 2 * np.expm1(0.4) / 0.2, rel=0.06)
    lives = history.loc[fossils.occurrences["taxon"]]
    ages = fossils.occurrences["max_age"].to_numpy()
    assert np.all((lives["extinction_age"] <= ages) & (ages <= lives["birth_age"].clip(upper=2)))


def test_simulation_refuses_what_cannot_finish():
    with pytest.raises(dd.InputError, match="max_species"):
        dd.simulate_fossils(5, 0, 1, start_age=100, max_species=1000, random_state=1)
    with pytest.raises(dd.InputError, match="None of 5 clades"):
        dd.simulate_fossils(0, 1, 0, start_age=1, max_tries=5)


def finer_after_20(n_taxa):
    """Finds in one bin from 40 to 20, and exactly dated ones since."""
    ages = np.random.default_rng(1).uniform(0, 20, (n_taxa, 2))
    return record(**{f"t{k}": [(20, 40), *own] for k, own in enumerate(ages)})


def test_no_pulse_lies_deep_within_a_bin():
    model = resolve(finer_after_20(30), intervals=[35, 30, 20, 10])
    assert model.pulse_ages.tolist() == [20, 10]
    assert "looked for at 35, 30:" in model.notes[-1]


def test_loose_finds_do_not_take_a_pulse_from_the_edge_of_a_bin():
    faunas = {"a": [(66, 72), (66, 66.5)], "b": [(61, 62), (56, 57)]}
    taxa = {f"{name}{k}": own + [(56, 100)] * 25 for name, own in faunas.items() for k in range(20)}
    assert 66 in resolve(record(**taxa), intervals=[72, 66, 61.6]).pulse_ages


def test_auto_puts_no_boundary_deep_within_a_bin():
    boundaries = resolve(finer_after_20(100)).intervals.boundaries
    assert boundaries.max() == 20
    assert len(boundaries) > 3


@pytest.mark.parametrize("seed", range(5))
def test_a_boundary_is_dated_if_it_has_a_bound_near_it_for_every_ten_finds_across_it(seed):
    rng, boundaries = np.random.default_rng(seed), np.arange(38.0, 0, -2)
    young, old = np.sort(rng.uniform(0, 40, (2, 12)), axis=0)
    expected = [
        np.sum(abs(np.r_[young, old] - age) < 1)
        >= 0.1 * np.sum((young < age - 1) & (old > age + 1))
        for age in boundaries
    ]
    span = SimpleNamespace(oldest=40, end=0)
    rows = pd.DataFrame({"taxon": "a", "min_age": young, "max_age": old})
    assert is_dated(boundaries, span, rows).tolist() == expected
    assert 0 < sum(expected) < len(expected)
