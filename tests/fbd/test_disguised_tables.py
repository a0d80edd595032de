"""Tables that hold less than their form suggests, and records that stop short of their window."""

import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from benchmarks import studies
from dendropy_diversification.fbd.quadrature.guessing import first_guess
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.report import methods_fbd
from tests.fbd.helpers import resolve

RATE = 0.2
EDGES = [2.6, 5.3, 7.2, 11.6, 13.8, 16, 20.4, 23, 27.8]
BOUNDS = ["first_max_age", "first_min_age", "last_max_age", "last_min_age"]


def simulated(seed=3, fossil=1.2, bins=EDGES):
    record, _ = dd.simulate_fossils(
        RATE, RATE, fossil, start_age=34, kappa=40, bins=bins, random_state=seed
    )
    return record.occurrences.query("max_age > 0")


FINDS = simulated()
OLDER = FINDS.query("min_age >= 5.3")


def range_table(finds):
    return finds.groupby("taxon").agg(FAD=("max_age", "max"), LAD=("min_age", "min")).reset_index()


def as_ranges(finds):
    return dd.read_fossils(range_table(finds))


def test_ranges_from_base_to_top_get_their_bins_back():
    model, right = resolve(as_ranges(OLDER)), resolve(dd.FossilRecord(OLDER))
    pd.testing.assert_frame_equal(model.taxa[BOUNDS].sort_index(), right.taxa[BOUNDS].sort_index())
    assert "only 9 ages" in " ".join(model.notes)


def test_the_same_boundary_on_another_chart_makes_no_sliver():
    other = OLDER["taxon"].str[-1].isin(list("02468"))
    finds = OLDER.mask(other, OLDER.replace({"min_age": {16: 15.97}, "max_age": {16: 15.97}}))
    assert resolve(as_ranges(finds)).rows.eval("max_age - min_age").min() > 1.8


@pytest.mark.parametrize("flaw", ["points", "short tops"])
def test_a_few_flaws_do_not_hide_the_bounds(flaw):
    table = range_table(OLDER)
    if flaw == "points":
        table.loc[:5, "LAD"] = table["FAD"]
    else:
        table["LAD"] += 0.01
    assert resolve(dd.read_fossils(table)).rows.eval("max_age - min_age > 1.8").mean() > 0.98


@pytest.mark.parametrize("by_list", [False, True])
def test_an_extinct_taxon_whose_range_ends_at_0_was_last_found_in_the_last_bin(by_list):
    table, status = range_table(FINDS), FINDS.groupby("taxon")["extant"].first()
    if by_list:
        record = dd.read_fossils(table, extant=status.index[status])
    else:
        record = dd.read_fossils(table.assign(extant=status.to_numpy(bool)))
    ours, right = (
        resolve(one).taxa.query("not extant").sort_index()
        for one in (record, dd.FossilRecord(FINDS))
    )
    pd.testing.assert_frame_equal(ours[BOUNDS], right[BOUNDS])


def test_a_living_taxon_keeps_only_its_first_appearance():
    taxa = resolve(as_ranges(FINDS)).taxa.query("extant")
    assert (taxa["n_finds"] == 1).all()
    assert (taxa["first_max_age"] - taxa["first_min_age"]).between(1.8, 6.3).all()


@pytest.mark.parametrize("kind", ["exact", "rounded", "midpoints", "published"])
def test_other_ranges_keep_their_ages(kind):
    exact, middles = simulated(bins=None), OLDER.eval("(min_age + max_age) / 2")
    finds = {
        "exact": exact,
        "rounded": exact.round({"min_age": 1, "max_age": 1}),
        "midpoints": OLDER.assign(min_age=middles, max_age=middles),
        "published": OLDER,
    }[kind]
    method = "augmentation" if kind == "published" else "auto"
    model = resolve(as_ranges(finds), method=method)
    assert model.rows.eval("min_age == max_age").all()
    for each in (model, resolve(dd.FossilRecord(finds), method=method)):
        assert ("midpoints" in " ".join(each.notes)) == (kind == "midpoints")


def test_one_row_for_a_taxon_and_bin_is_no_count():
    listed = dd.FossilRecord(FINDS.drop_duplicates())
    loose = dd.FossilRecord(pd.concat([listed.occurrences, FINDS.head(1).assign(min_age=0.0)]))
    assert resolve(listed).sampling == resolve(listed, intervals=None).sampling == "presence"
    assert resolve(listed, intervals=[10]).sampling == resolve(loose).sampling == "ranges"
    assert resolve(listed, sampling="occurrences").sampling == "occurrences"


def test_first_and_last_finds_alone_are_ranges():
    by_taxon = FINDS.sort_values("max_age").groupby("taxon")
    ends = FINDS.loc[by_taxon.head(1).index.union(by_taxon.tail(1).index)]
    assert resolve(dd.FossilRecord(ends)).sampling == "ranges"


def test_a_loose_find_does_not_blur_the_end_of_a_range():
    loose = OLDER.query("max_age <= 23").head(40).assign(min_age=5.3, max_age=23.0)
    ours, right = (
        resolve(dd.FossilRecord(finds), sampling="ranges").taxa[BOUNDS]
        for finds in (pd.concat([OLDER, loose]), OLDER)
    )
    pd.testing.assert_frame_equal(ours, right)


def test_taxa_that_were_chosen_for_one_interval_are_noted():
    chosen = FINDS["taxon"].isin(FINDS.query("min_age >= 11.6 and max_age <= 23")["taxon"])
    notes = resolve(dd.FossilRecord(FINDS[chosen])).notes
    assert "give start_age=23 and end_age=11.6" in " ".join(notes)


def test_finds_of_one_exact_age_can_be_fitted():
    finds = pd.DataFrame({"taxon": list("ABC"), "min_age": 20.0, "max_age": 20.0})
    problem = Problem(resolve(dd.FossilRecord(finds), {"start_age": 20, "end_age": 10}))
    assert np.isfinite(first_guess(problem).centre).all()


@pytest.mark.parametrize("fossil", [0.05, 0.15, 1])
def test_counts_are_not_taken_for_a_list_however_sparse(fossil):
    models = [resolve(dd.FossilRecord(simulated(seed, fossil))) for seed in range(8)]
    assert {model.sampling for model in models} == {"occurrences"}
    assert not any("No taxon is last found" in " ".join(model.notes) for model in models)


@pytest.mark.parametrize(
    ("finds", "facts"),
    [
        (OLDER, {}),
        (OLDER.query("max_age <= 23").drop(columns="extant"), {"start_age": 24, "end_age": 5}),
    ],
    ids=["living", "rounded"],
)
def test_time_that_was_not_searched_makes_no_burst_or_mass_extinction(finds, facts):
    fit = studies.rough(intervals=[20.4, 13.8, 7.2]).fit(finds, **facts)
    rates = fit.rates()[["speciation_rate", "extinction_rate"]]
    assert np.abs(np.log(rates / RATE)).max(axis=None) < 0.5  # some three standard deviations
    assert fit.pulses().empty
    assert "after 5.3 was taken as not searched" in methods_fbd.fbd(fit, "Myr")
