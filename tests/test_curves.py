import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dendropy_diversification import InputError
from dendropy_diversification.cli import options
from dendropy_diversification.io.curves import curves_from_arrays, curves_to_arrays, read_curves

STAGES = "Stage,Top,Base,Mid age,warmth,CO2 (ppm)\na,0,2,1,14,280\nb,2,6,4,20,NA\nc,6,7,6.5,9,500\n"


def write(tmp_path, text, name="curve.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "Age\tT\n0\t1\n0\t3\n10\t4\n5\tNA\n",
        "Some title\n\nT;Age (Ma)\n4,0;10\n2,0;0\n",
        "0 2\n10 4\n",
        "site,age,T\na,0,2\nb,10,4\nMean,5,9\n",
        '"","time_ka","T"\n"1",0,2\n"2",10000,4\n',
        "ageka,T\n0,2\n10000,4\n",
        "age,min_age,max_age,T\n0,0,8,2\n10,3,12,4\n",
    ],
)
def test_points_as_they_come(tmp_path, text):
    curve = read_curves({"x": write(tmp_path, text)}, "Ma")["x"]
    assert (curve.ages.tolist(), curve.values.tolist()) == ([0, 10], [2, 4])


def test_stages_are_steps_and_a_name_picks_its_column(tmp_path):
    path = write(tmp_path, STAGES)
    assert list(read_curves(path)) == ["warmth", "CO2 (ppm)"]
    assert list(read_curves(pd.read_csv(path))) == ["warmth", "CO2 (ppm)"]
    curve = read_curves({"Warmth": path})["Warmth"]
    assert curve.at([1, 2, 5.9, 30]).tolist() == [14, 20, 20, 9]
    assert curve.averages([7, 4, 2, 2, 0]) == pytest.approx([49 / 3, 20, 20, 14])
    assert read_curves({"co2": path})["co2"].at(4) == 390
    steps = pd.Series([14, 20, 9], pd.IntervalIndex.from_breaks([0, 2, 6, 7]), name="warmth")
    assert read_curves(steps)["warmth"].values.tolist() == curve.values.tolist()


def test_averages_and_moments_match_a_fine_sum():
    rng = np.random.default_rng(1)
    curve = read_curves({"x": pd.Series(rng.normal(size=30), rng.uniform(1, 9, 30))})["x"]
    fine = curve.at((np.arange(100_000) + 0.5) / 10_000)
    means = fine.reshape(5, -1).mean(axis=1)
    assert curve.averages(np.arange(0, 11, 2)) == pytest.approx(means, abs=1e-5)
    assert curve.averages(np.arange(10, -1, -2)) == pytest.approx(means[::-1], abs=1e-5)
    assert curve.mean_and_sd(10, 0) == pytest.approx((fine.mean(), fine.std()), abs=1e-5)


def test_a_short_curve_is_refused_with_both_ranges():
    curve = read_curves({"x": pd.Series([1, 2], [0.01, 23])})["x"]
    curve.check_covers(23.03, 0)
    with pytest.raises(InputError, match=r"from age 23 to 0\.01, but the data run from 66 to 0"):
        curve.check_covers(66, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STAGES, "several columns"),
        ("depth,T\n0,1\n1,2\n", "headed 'age'"),
        ("age,T\n0,1\n,2\n3,4\n", "have an age: see row 3"),
        ("age,T\n0,1\n1,2 C\n3,4\n", "plain numbers"),
        ("top,base,T\n0,5,1\n2,8,2\n", "overlap"),
        ("Age (ka),T\n0,1\n1,2\n", "is in ka"),
        ("age,T\n1,1\n1,2\n", "two ages"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_curves({"x": write(tmp_path, text)})


def test_row_numbers_are_not_taken_for_ages():
    with pytest.raises(InputError, match="only numbers the rows"):
        read_curves({"x": pd.Series([1.0, 2.0, 3.0])})


def test_curves_survive_as_arrays(tmp_path):
    curves = read_curves(write(tmp_path, STAGES))
    again = curves_from_arrays(curves_to_arrays(curves))
    assert list(again) == list(curves)
    assert all(np.array_equal(again[name].ages, curves[name].ages) for name in curves)
    assert all(np.array_equal(again[name].values, curves[name].values) for name in curves)
    assert curves_from_arrays(curves_to_arrays({})) == {}


def test_the_option_takes_named_and_whole_files(tmp_path):
    @click.command()
    @options.covariates
    def command(covariates):
        click.echo(list(read_curves(covariates)))

    stages, points = write(tmp_path, STAGES), write(tmp_path, "age,sea\n0,1\n9,2\n", "a=b.csv")
    given = ["--covariate", f"warmth={stages}", "--covariate", str(points)]
    assert CliRunner().invoke(command, given).output == "['warmth', 'sea']\n"


def test_real_climate_files(shared):
    folder = shared / "data" / "climate"
    stages = read_curves(folder / "phanerozoic_stages.csv", "Ma")
    assert len(stages) == 10
    assert stages["GMST_50"].at(0.005) == pytest.approx(13.993, abs=1e-3)
    noisy = read_curves(folder / "cenozoic_inftemp.tsv", "Ma")["Temperature"]
    eocene, _, pleistocene = noisy.averages([56, 48, 2.58, 0])
    assert eocene > pleistocene + 8
    z_scores = read_curves(folder / "cenozoic_z_scores.txt", "Ma")["Temperature"]
    assert z_scores.mean_and_sd(23.498, 0) == pytest.approx((0, 1), abs=0.05)
