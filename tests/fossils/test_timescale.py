import pandas as pd
import pytest

from dendropy_diversification import InputError, ics_intervals, read_intervals
from dendropy_diversification.fossils.timescale import interval_bounds


def test_units_meet_and_nest():
    finer = None
    for rank in ("stages", "epochs", "periods"):
        units = ics_intervals(rank)
        assert list(units["min_age"]) == [*units["max_age"][1:], 0]
        assert (units["max_age"] > units["min_age"]).all()
        bases = set(units.query("max_age < 539")["max_age"])
        assert finer is None or bases < finer
        finer = bases


def test_against_the_published_chart(shared):
    chart = pd.read_csv(shared / "data/fossils/other/ics_intervals.tsv", sep="\t")
    chart = chart[chart["rank"].str.contains("Age|Epoch|Period")]
    differing = {
        row.name
        for row in chart.itertuples()
        if interval_bounds(row.name) != (row.max_ma, row.min_ma)
    }
    # There, these two contradict their neighbours.
    assert differing == {"Aquitanian", "Ludlow"}


def test_names():
    assert interval_bounds("late_cretaceous") == interval_bounds("UpperCretaceous") == (100.5, 66)
    assert interval_bounds("Palaeocene") == (66, 56)
    assert interval_bounds("Late Miocene") == (11.63, 5.333)
    assert interval_bounds("Late_Cre") is None


@pytest.mark.parametrize(
    "text",
    [
        "2.58\n5.333\n23",
        "2,58\r\n5,333\r\n\r\n23\r\n",
        "Epochs\n23\n2.58\n5.333\n",
        "2.58 5.333 23",
        "2.58, 5.333, 23",
        "name,max_ma,min_ma\nx,23,5.333\ny,5.333,2.58",
    ],
)
def test_boundary_files(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_intervals(tmp_path / "a") == [23, 5.333, 2.58]


@pytest.mark.parametrize("text", ["min,max", "1\n-2", "1 2\n3 4", "1\ntwo\n3", "min,max\n0,2\n1,3"])
def test_faulty_boundary_files(tmp_path, text):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError):
        read_intervals(tmp_path / "a")
