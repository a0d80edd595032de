"""Tables that hold less than their form suggests, and records that stop short of their window."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Rectangle

import dendropy_diversification as dd
from benchmarks import studies
from dendropy_diversification.fbd.quadrature.guessing import first_guess
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fossils.editions import TODAY, editions, own_bases
from dendropy_diversification.report import methods_fbd
from tests.fbd.helpers import resolve

RATE = 0.2
EDGES = [2.6, 5.3, 7.2, 11.6, 13.8, 16, 20.4, 23, 27.8]
BOUNDS = ["first_max_age", "first_min_age", "last_max_age", "last_min_age"]


def simulated(seed=3, fossil=1.2, bins=EDGES, kappa=40):
    record, _ = dd.simulate_fossils(
        RATE, RATE, fossil, start_age=34, kappa=kappa, bins=bins, random_state=seed
    )
    return record.occurrences.query("max_age > 0")


FINDS, RICH = simulated(), simulated(kappa=100)
OLDER = FINDS.query("min_age >= 5.3")


def range_table(finds):
    return finds.groupby("taxon").agg(FAD=("max_age", "max"), LAD=("min_age", "min")).reset_index()


def as_ranges(finds):
    return dd.read_fossils(range_table(finds))


def at_midpoints(finds, factor=1):
    middles = factor * finds.eval("(min_age + max_age) / 2")
    return finds.assign(min_age=middles, max_age=middles)


def test_ranges_from_base_to_top_get_their_bins_back():
    model, right = resolve(as_ranges(OLDER)), resolve(dd.FossilRecord(OLDER))
    pd.testing.assert_frame_equal(model.taxa[BOUNDS].sort_index(), right.taxa[BOUNDS].sort_index())
    assert "only 9 ages" in " ".join(model.notes)


def test_the_same_boundary_on_another_chart_makes_no_sliver():
    other = OLDER["taxon"].str[-1].isin(list("02468"))
    finds = OLDER.mask(other, OLDER.replace({"min_age": {16: 15.97}, "max_age": {16: 15.97}}))
    assert resolve(as_ranges(finds)).rows.eval("max_age - min_age").min() > 1.8


@pytest.mark.parametrize("flaw", ["points", "short tops", "long tops"])
def test_a_few_flaws_do_not_hide_the_bounds(flaw):
    table = range_table(OLDER)
    if flaw == "points":
        table.loc[:5, "LAD"] = table["FAD"]
    else:
        table["LAD"] += 0.01 if flaw == "short tops" else -0.01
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
    exact = simulated(bins=None)
    finds = {
        "exact": exact,
        "rounded": exact.round({"min_age": 1, "max_age": 1}),
        "midpoints": at_midpoints(OLDER, 1.1),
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


def chosen_for(old, young):
    inside = RICH.query(f"min_age >= {young} and max_age <= {old}")
    return dd.FossilRecord(RICH[RICH["taxon"].isin(inside["taxon"])])


def test_taxa_that_were_chosen_for_one_period_have_it_as_their_window():
    ours = resolve(chosen_for(23, 11.6))
    right = resolve(dd.FossilRecord(RICH), {"start_age": 23, "end_age": 11.6})
    assert ours.window == right.window
    assert ours.observations() == right.observations()
    assert "No taxon is last found" not in " ".join(right.notes)


def test_a_window_that_cannot_be_set_for_the_chosen_taxa_is_advised():
    stated = resolve(chosen_for(23, 11.6), {"start_age": 34})
    assert stated.window.start == 34
    assert "give start_age=23 and end_age=11.6." in " ".join(stated.notes)
    assert "give start_age=11.6." in " ".join(resolve(chosen_for(11.6, 0)).notes)
    assert "end_age=11.6." in " ".join(resolve(chosen_for(23, 11.6), {"start_age": 23}).notes)
    assert resolve(dd.FossilRecord(stated.rows, start_age=34)).window.start == 34


def test_first_and_last_finds_are_never_cut():
    by_taxon = chosen_for(23, 11.6).occurrences.sort_values("max_age").groupby("taxon")
    ends = pd.concat([by_taxon.head(1), by_taxon.tail(1)]).groupby(level=0).first()
    model = resolve(dd.FossilRecord(ends))
    assert len(model.rows) == len(ends)
    assert "read only those within it" in " ".join(model.notes)
    with pytest.raises(dd.InputError, match="run out of the window"):
        resolve(dd.FossilRecord(ends), {"start_age": 23, "end_age": 11.6})


def test_two_bins_that_all_taxa_outlast_need_no_singletons():
    finds = pd.DataFrame({"taxon": np.arange(360) // 6, "min_age": [2.0, 3.0] * 180})
    assert len(resolve(dd.FossilRecord(finds.assign(max_age=finds["min_age"] + 1))).taxa) == 60


@pytest.mark.parametrize(("count", "kind"), [("nunique", "one bin"), ("size", "one find")])
def test_a_table_without_its_singletons_is_refused(count, kind):
    kept = RICH[RICH["extant"] | (RICH.groupby("taxon")["max_age"].transform(count) > 1)]
    for record in [dd.FossilRecord(kept)] + [as_ranges(kept)] * (kind == "one bin"):
        with pytest.raises(dd.InputError, match=f"{kind}.*put them back"):
            resolve(record)
        assert resolve(record, method="augmentation").is_published


def by_stages(edition):
    bases = editions()[edition]
    record, _ = dd.simulate_fossils(
        0.1, 0.1, 0.5, start_age=bases["Oxfordian"], end_age=bases["Cenomanian"], kappa=30,
        bins=bases["Kimmeridgian":"Albian"].tolist(), random_state=1,
    )  # fmt: skip
    return record, bases["Oxfordian":"Cenomanian"]


@pytest.mark.parametrize("edition", editions().columns)
@pytest.mark.parametrize("unit", ["Ma", "ka"])
def test_the_stages_are_those_of_the_edition_that_the_table_is_dated_on(edition, unit):
    record, bases = by_stages(edition)
    ages = (record.occurrences[["min_age", "max_age"]] * {"Ma": 1, "ka": 1000}[unit]).round(6)
    model = resolve(
        dd.FossilRecord(record.occurrences.assign(**ages), unit=unit), intervals="stages"
    )
    assert model.intervals.names == list(bases.index[:-1])
    assert model.intervals.boundaries.tolist() == sorted(set(ages["min_age"]))[:0:-1]
    assert ("is dated on" in " ".join(model.notes)) == (edition != TODAY)


def test_a_table_may_mix_editions_but_other_ages_follow_today_s():
    bases = editions()["the ICS chart of 2012"].mask(lambda ages: ages == 235, 237)
    assert own_bases(bases.to_numpy()).equals(bases)
    for round_ages in (np.arange(5.0, 500, 5), np.arange(120.0, 146, 5)):
        assert own_bases(round_ages).equals(editions()[TODAY])
    assert (editions().diff().iloc[1:] < 0).all(axis=None)


@pytest.mark.parametrize("edition", [TODAY, "the ICS chart of 2008"])
def test_midpoints_of_stages_get_their_bounds_back(edition):
    record, bases = by_stages(edition)
    rows = record.occurrences.copy()
    rows.loc[0, ["max_age", "min_age"]] = bases["Tithonian"], bases["Valanginian"]
    rows.loc[1, ["max_age", "min_age"]] = bases["Berriasian"], bases["Cenomanian"]
    model = resolve(dd.FossilRecord(at_midpoints(rows).round({"min_age": 1, "max_age": 1})))
    pd.testing.assert_frame_equal(model.rows, resolve(dd.FossilRecord(rows)).rows)


def test_a_rich_site_at_a_midpoint_stays_exact():
    ages = np.r_[np.linspace(140.05, 199.05, 60), np.full(200, 151.99), 158.15, 163.4]
    finds = pd.DataFrame({"taxon": np.arange(len(ages)) % 150, "min_age": ages, "max_age": ages})
    assert resolve(dd.FossilRecord(finds)).rows.eval("min_age == max_age").all()


def test_figures_and_methods_have_the_table_s_edition():
    record, _ = by_stages(edition := "the ICS chart of 2008")
    fit = studies.rough(intervals="stages", method="augmentation").fit(record)
    assert edition in methods_fbd.fbd(fit, "Myr")
    ax = dd.plot.geological_axis(dd.plot.skyline(fit), ["stages"])
    ax.figure.draw_without_rendering()
    parts = ax.artists[-1].parts(ax.figure.canvas.get_renderer())
    lefts = [(part.get_x(), 0) for part in parts if isinstance(part, Rectangle)]
    drawn = ax.transData.inverted().transform(lefts)[1:, 0]
    assert drawn == pytest.approx(fit.intervals_.boundaries)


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
