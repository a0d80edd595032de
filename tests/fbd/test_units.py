"""Ages in Ma, ka or years."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dendropy_diversification as dd
from dendropy_diversification.fbd.resolving import range_model
from dendropy_diversification.plot.timescale import _Strip
from dendropy_diversification.report import fossils as report
from tests.fbd.helpers import DATA, by_chain

QUICK = {"min_ess": 100, "max_rhat": 1.1, "n_chains": 2}
AGES = ["min_age", "max_age"]


def rescaled(rows, factor):
    return rows.assign(**(rows[AGES] * factor).round(9))


@pytest.fixture(scope="module")
def in_ka():
    return by_chain(intervals="stages", **QUICK).fit(DATA / "ages_0_to_50_ka.csv", time_unit="ka")


@pytest.mark.parametrize("intervals", ["auto", "stages", "epochs"])
@pytest.mark.parametrize("name", ["ages_in_ka.csv", "ages_0_to_50_ka.csv"])
def test_the_model_is_the_same_in_every_unit(name, intervals):
    rows, settings = pd.read_csv(DATA / name), by_chain(intervals=intervals).get_params()
    ka = range_model(dd.FossilRecord(rows, unit="ka"), settings)
    for unit, factor in (("Ma", 0.001), ("years", 1000)):
        other = range_model(dd.FossilRecord(rescaled(rows, factor), unit=unit), settings)
        assert (other.unit, other.intervals.from_chart) == (unit, ka.intervals.from_chart)
        np.testing.assert_allclose(other.pieces, factor * ka.pieces)
        np.testing.assert_equal(other.fields[0].tied, ka.fields[0].tied)
        assert other.prior.typical_rate == pytest.approx(ka.prior.typical_rate / factor)


def test_the_same_record_gives_the_same_rates_rescaled(in_ka):
    in_ma = by_chain(intervals="stages", **QUICK).fit(
        rescaled(pd.read_csv(DATA / "ages_0_to_50_ka.csv"), 0.001)
    )
    assert list(in_ka.rates().index) == list(in_ma.rates().index)
    assert in_ka.rates().index[0] == "Upper Pleistocene"
    for name in ("speciation_rate", "extinction_rate", "fossil_rate"):
        ka, ma = (fit.posterior_[name].stack(all=("chain", "draw")) for fit in (in_ka, in_ma))
        error = ka.std("all") * np.sqrt(2 / QUICK["min_ess"])
        np.testing.assert_array_less(abs(ka.mean("all") - ma.mean("all") / 1000), 4 * error)


def test_results_state_their_unit(in_ka, tmp_path):
    in_ka.save(tmp_path / "fit.nc")
    fit = dd.load(tmp_path / "fit.nc")
    results = fit.rates(), fit.taxa(), fit.diversity(), fit.summary(), fit.posterior_
    assert {fit.unit_, *(one.attrs["unit"] for one in results)} == {"ka"}
    dd.write_nexus(fit.predict(), tmp_path / "ranges.nex")
    assert dd.read_tree(tmp_path / "ranges.nex").annotations.get_value("time_unit") == "ka"
    page = " ".join(report.fit_sections(fit, dd.plot.style.unit_of(fit, None)))
    assert "Ages are taken to be in ka" in page
    assert "per lineage and per kyr, and are posterior medians" in page


def test_figures_never_take_ka_for_ma(in_ka):
    for draw, subject in (
        (dd.plot.skyline, in_ka),
        (dd.plot.diversity_through_time, in_ka),
        (dd.plot.ranges, in_ka.record_),
        (dd.plot.tree, in_ka),
    ):
        ax = draw(subject, ax=Figure().add_subplot())
        assert (ax.get_xlabel(), ax.findobj(_Strip)) == ("Age (ka)", [])
    with pytest.raises(dd.InputError, match="ages are in ka"):
        dd.plot.skyline(in_ka, ax=Figure().add_subplot(), time_unit="Myr")


def test_a_time_scale_that_is_asked_for_is_converted():
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    ax = Figure().add_subplot(xlim=(50, 0), xlabel="Age (ka)")
    (strip,) = dd.plot.geological_axis(ax, "epochs").findobj(_Strip)
    parts = strip.parts(FigureCanvasAgg(ax.figure).get_renderer())
    assert [part.get_text() for part in parts[1::2]] == ["Pleistocene", "Holocene"]
    assert parts[2].get_width() / ax.bbox.width == pytest.approx(11.7 / 50)


def test_a_unit_is_never_invented():
    assert by_chain(**QUICK).fit(DATA / "thousands.csv").unit_ is None
    tree = DATA / "fossil_tips.tre"
    assert by_chain(**QUICK).fit(tree).unit_ is None
    fit = by_chain(intervals="epochs", **QUICK).fit(tree, time_unit="ka")
    assert (fit.unit_, fit.intervals_.names) == ("ka", ["Holocene"])
    with pytest.raises(dd.InputError, match="ages are in Ma"):
        by_chain().fit(dd.datasets.load_fossils(), time_unit="ka")


def test_a_users_intervals_win_over_the_chart():
    table = pd.DataFrame({"name": ["Eocene", "Late"], "max_age": [4, 2], "min_age": [2, 0]})
    for intervals in (table, {"Late": (2, 0), "Eocene": (4, 2)}):
        rates = by_chain(intervals=intervals, **QUICK).fit(DATA / "no_status.csv").rates()
        assert rates["min_age"].to_dict() == {"5-4": 4, "Eocene": 2, "Late": 0}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": (3, 1), "b": (2, 0)}, "overlap"),
        ({"a": 3}, "two ages"),
        ({"a": ("3", "1")}, "finite number"),
        (pd.DataFrame({"base": [3, 1], "top": [1, 0]}), "needs the columns"),
    ],
)
def test_faulty_tables_of_intervals_are_refused(table, message):
    with pytest.raises(dd.InputError, match=message):
        by_chain(intervals=table).fit(DATA / "no_status.csv")
