"""What a record says of the time that was searched, and of the present."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from dendropy_diversification.fbd.extent import edges
from dendropy_diversification.fbd.quadrature.guessing import first_guess
from dendropy_diversification.fbd.quadrature.plan import Problem
from tests.fbd.helpers import DATA, record, resolve

CLEAN = dd.read_fossils(DATA / "one_misdated.csv").occurrences.query("max_age < 100")
OLD = CLEAN.assign(min_age=CLEAN["min_age"] + 100, max_age=CLEAN["max_age"] + 100)
WIPED = dd.read_fossils(DATA / "wiped_out_clade.csv")


def with_finds(rows, *bounds):
    more = pd.DataFrame(bounds, columns=["min_age", "max_age"]).assign(taxon="odd")
    return dd.FossilRecord(pd.concat([rows, more], ignore_index=True))


def test_a_misdated_find_is_left_out_and_named():
    model = resolve(dd.read_fossils(DATA / "one_misdated.csv"))
    assert model.window[:2] == (20, 0)
    assert any("sp8 at 152 to 150" in note for note in model.notes)


@pytest.mark.parametrize(
    ("bounds", "n_left_out"),
    [
        ([(124, 124)], 1),
        ([(96, 97)], 1),
        ([(0, 0.01)], 1),
        ([(300, 301), (150, 151), (10, 12)], 3),
        ([(300, 301), (300, 301)], 2),
        ([(110, 400)], 0),
        ([(0, 110)], 0),
        ([(0, 500), (200, 201)], 1),
    ],
)
def test_stray_and_loose_dates_move_neither_end(bounds, n_left_out):
    model = resolve(with_finds(OLD, *bounds))
    assert model.window[:2] == (120, 100)
    assert len(model.rows) == len(OLD) + len(bounds) - n_left_out
    assert any("odd at" in note for note in model.notes) == (n_left_out > 0)


def test_a_loose_date_just_beyond_the_others_is_kept_and_clipped():
    model = resolve(with_finds(OLD, (120.2, 160), (60, 99.9)))
    assert model.window[:2] == pytest.approx((120.7, 99.4))
    assert model.taxa.loc["odd", "n_finds"] == 2


def test_the_first_finds_are_not_packed_against_the_start():
    bins = [(213, 217)] * 6 + [(208, 227)] * 3 + [(201, 213)] * 8 + [(100, 300)] * 2
    assert resolve(record(a=bins)).window.start == 227


def test_a_record_that_opens_with_few_taxa_expects_few_to_enter():
    growing = record(a=[46, 30], **{f"t{at}": [at] for at in range(1, 41)})
    assert resolve(growing).prior.kappa.median() == pytest.approx(2)
    for model in (resolve(growing, {"start_age": 46}), resolve(dd.FossilRecord(OLD))):
        assert model.prior.kappa.median() == pytest.approx(10)


def test_finds_at_random_are_seldom_taken_for_strays():
    rng, n_trimmed = np.random.default_rng(1), 0
    for _ in range(300):
        ages = rng.uniform(10, 30, rng.integers(3, 200))
        n_trimmed += sum(len(edge.strays) > 0 for edge in edges(ages, ages))
    assert n_trimmed <= 4


def test_a_range_with_a_stray_end_enters_the_window():
    ranges = {f"t{at}": [at + 2.0, at + 1.0] for at in range(20)}
    model = resolve(record(None, "ranges", **ranges, odd=[150, 12]))
    assert model.window.start == 21
    assert model.taxa.loc["odd", ["first_max_age", "last_min_age"]].tolist() == [21, 12]


def test_a_search_that_began_far_too_early_is_shortened():
    assert resolve(dd.FossilRecord(OLD, start_age=140)).window.start == 140
    assert 121 < resolve(dd.FossilRecord(OLD, start_age=538.8)).window.start < 140


def test_an_extinct_clade_dies_out_after_its_last_find():
    model = resolve(WIPED)
    assert 52 < model.window.end < 63
    assert not model.survival_factors.any()
    assert (model.intervals.names[-1], model.pulse_ages[-1]) == ("after 66", 66)
    assert resolve(WIPED, intervals=None).pulse_ages.tolist() == [66]
    assert resolve(WIPED, intervals=[70, 64, 62]).pulse_ages.tolist() == [70, 66, 62]


@pytest.mark.parametrize(
    ("fossils", "facts"),
    [
        (replace(WIPED, end_age=66), {}),
        (WIPED, {"end_age": 66}),
        (dd.FossilRecord(WIPED.occurrences.drop(columns="extant")), {}),
        (dd.FossilRecord(WIPED.occurrences.assign(extant=lambda r: r["extant"].iloc[:1])), {}),
    ],
)
def test_a_record_that_was_cut_gets_no_mass_extinction(fossils, facts):
    model = resolve(fossils, facts)
    assert (model.window.end, model.pulse_ages.min()) == (66, 67)
    assert model.survival_factors.all()


def test_searched_time_without_finds_may_begin_with_a_pulse():
    model = resolve(dd.FossilRecord(OLD), {"end_age": 90}, intervals=[110])
    assert model.pulse_ages.tolist() == [110, 100]


def searched(fossils, sampling):
    """The ages of pulses; and after the finds and before them, the effort over that of the rest."""
    facts = {"start_age": 150, "end_age": 90}
    problem = Problem(resolve(fossils, facts, intervals=[110], sampling=sampling))
    efforts = np.exp(problem.coordinates.values(first_guess(problem).centre).efforts)
    spans = problem.bins.overlaps(np.array([150, 120, 100, 90]))
    before, during, after = efforts / (problem.bins.old - problem.bins.young) @ spans
    return problem.model.pulse_ages.tolist(), [after / during, before / during]


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
@pytest.mark.parametrize("bounds", [(85, 105), (91, 92), (115, 160), (147, 148)])
def test_a_loose_or_stray_date_does_not_undo_the_search_beyond_the_finds(bounds, sampling):
    pulses, efforts = searched(with_finds(OLD, bounds), sampling)
    clean = searched(dd.FossilRecord(OLD), sampling)
    assert (pulses, efforts) == (clean[0], pytest.approx(clean[1], rel=0.2))


def test_time_after_a_download_is_not_searched_because_some_taxa_live():
    rows = CLEAN.query("min_age >= 5").assign(extant=lambda rows: rows["max_age"] < 0)
    rows.loc[rows["taxon"] == rows["taxon"].iloc[-1], "extant"] = True
    assert resolve(dd.FossilRecord(rows, end_age=5)).window[1:] == (5, 0, 0)
    model = resolve(dd.FossilRecord(rows))
    assert (model.window[1:], model.is_searched) == ((0, 0, 1), (False, True))
    assert "taken as not searched" in " ".join(model.notes)
    said = resolve(dd.FossilRecord(rows), {"end_age": 0})
    assert said.is_searched == (True, True)
    assert said.observations() != model.observations()


def test_a_clade_with_unlisted_living_species_has_not_died_out():
    model = resolve(WIPED, {"n_living": 5})
    assert (model.window.end, model.n_unlisted, model.is_searched) == (0, 5, (False, True))


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
@pytest.mark.parametrize(("gap", "is_searched"), [(0, True), (0.3, False), (3, True)])
def test_a_rounded_limit_is_no_search(gap, is_searched, sampling):
    model = resolve(dd.FossilRecord(OLD, sampling), {"start_age": 120 + gap, "end_age": 100 - gap})
    assert model.is_searched == (is_searched, is_searched)
    assert sum("clade was absent" in note for note in model.notes) == 2 * (gap == 3)
    assert sum("So short a time" in note for note in model.notes) == 2 * (gap == 0.3)


@pytest.mark.parametrize(("unit", "factor"), [("Ma", 1), ("ka", 1e3), ("years", 1e6)])
def test_late_pleistocene_finds_reach_the_present_with_no_empty_time(unit, factor):
    def model(*bins):
        finds = record(a=[np.multiply(bounds, factor) for bounds in bins])
        return resolve(replace(finds, unit=unit))

    recent = model((2.58, 3.6), (0.0117, 0.129))
    assert (recent.window.end, recent.rows["min_age"].min()) == (0, 0)
    assert model((2.58, 3.6), (0.129, 0.774)).window.end == pytest.approx(0.129 * factor)
    assert model((0.04, 0.05), (0.02, 0.03)).window.end == pytest.approx(0.02 * factor)


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
def test_revbayes_marks_the_living_by_a_minimum_of_0(sampling, tmp_path):
    (tmp_path / "taxa.tsv").write_text("taxon\tmin\tmax\nAus\t0.0\t1.2\nBus\t0.02\t2\nCus\t5\t9\n")
    model = resolve(dd.read_fossils(tmp_path / "taxa.tsv", sampling=sampling))
    assert model.taxa["extant"].tolist() == [True, False, False]
    assert model.survival_factors.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "fossils", [record(["a", "c"], a=[3], b=[5], c=[0]), record(a=[3, 0], b=[5], c=[0])]
)
def test_n_living_counts_the_species_that_are_not_listed(fossils):
    model = resolve(fossils, {"n_living": 7})
    assert (model.window[1:], model.n_unlisted) == ((0, 1, 1), 5)
    assert model.survival_factors.tolist() == [1, 0, 1]
    assert model.observations() != resolve(fossils, {"n_living": 8}).observations()


def test_no_living_species_means_an_extinct_clade():
    model = resolve(dd.FossilRecord(OLD), {"n_living": 0})
    assert (model.pulse_ages[-1], model.window[2:]) == (100, (1, 1))


@pytest.mark.parametrize(
    ("fossils", "facts", "message"),
    [
        (record(["a", "b"], a=[3], b=[2]), {"n_living": 1}, "marks 2 taxa as living"),
        (record(a=[3], b=[2]), {"n_living": 1}, "status of 2 is unknown"),
        (record(["a"], unknown=["c"], a=[3], b=[2], c=[1]), {"n_living": 5}, "unknown: c"),
        (record(["a"], a=[3]), {"n_living": 2.5}, "whole number"),
        (record(["a"], a=[3]), {"n_living": 2, "end_age": 1}, "speaks of the present"),
        (record(["a"], a=[3]), {"n_living": 2, "extant_sampling": 1}, "extant_sampling out"),
    ],
)
def test_a_count_of_the_living_that_cannot_be_used_is_refused(fossils, facts, message):
    with pytest.raises(dd.InputError, match=message):
        resolve(fossils, facts)


def test_real_records_open_at_their_first_sound_dates(shared):
    canids = resolve(dd.read_fossils(shared / "data/fossils/pbdb/canidae.csv"))
    assert (round(canids.window.start), canids.window.end) == (41, 0)
    pterosaurs = dd.read_fossils(shared / "data/fossils/pbdb/pterosauria_preamble.csv")
    assert resolve(pterosaurs).window[:2] == (227, 66)
    corals = resolve(dd.read_fossils(shared / "data/fossils/truth/corals_triassic_jurassic.tsv"))
    assert (corals.window[:2], len(corals.intervals.names)) == ((246.7, 143.1), 16)
