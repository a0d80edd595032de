"""What the ``fbd`` command takes from the range model."""

import pandas as pd
from click.testing import CliRunner

import dendropy_diversification as dd
from dendropy_diversification.cli import main
from tests.fbd.helpers import DATA


def test_a_tree_needs_no_flag_and_takes_a_unit_and_priors(tmp_path):
    quick = ["--min-ess", "20", "--max-rhat", "1.3", "--seed", "1", "--jobs", "1"]
    priors = ["--prior-extinction", "0.125", "--prior-fossil", "expon(scale=0.2)"]
    arguments = ["fbd", str(DATA / "fossil_tips.tre"), "--time-unit", "ka", "--out", str(tmp_path)]
    result = CliRunner().invoke(main, [*arguments, *quick, *priors])
    assert result.exit_code == 0, result.output
    rates = pd.read_csv(tmp_path / "rates.csv").iloc[0]
    assert (round(rates["extinction_rate"], 6), rates["unit"]) == (0.125, "ka")
    assert dd.load(tmp_path / "fit.nc").prior_.fossil.mean() == 0.2
    assert len(dd.read_tree(tmp_path / "rates.nex").leaf_nodes()) == 6


def test_simulate_takes_the_faults_and_the_causes(tmp_path):
    (tmp_path / "sea.csv").write_text("age,sea\n0,1\n10,3\n")
    line = (
        "simulate fbd --start-age 10 --kappa 20 --hat 1 --stray-share 0.1 --pulses 6=0.5,2=0.1 "
        "--trait mass --extinction-effects mass=0.5,sea=-0.2 --seed 1"
    )
    places = ["--covariate", str(tmp_path / "sea.csv"), "--out", str(tmp_path)]
    result = CliRunner().invoke(main, [*line.split(), *places])
    assert result.exit_code == 0, result.output
    history, traits = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("history", "traits"))
    assert (history["extinction_age"] == 6).sum() > 3
    assert history["n_strays"].any()
    assert traits.columns.tolist() == ["taxon", "mass"]
    assert len(traits) == history["sampled"].sum()
