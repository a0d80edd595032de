"""Quick cases of the benchmarks: the defaults on faulty records, and on records with causes."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dendropy_diversification as dd
from benchmarks import fbd_remedies, studies
from dendropy_diversification.cli import main


def test_a_record_with_all_four_faults_gives_its_rates_pulse_and_diversity():
    scores = studies.with_errors(pd.DataFrame(fbd_remedies.measure("all", 0)))
    judged = scores.dropna(subset="width")
    assert (judged["error"].abs() < judged["width"]).all()  # four standard deviations
    pulses = scores.groupby("kind")["estimate"].sum()
    assert pulses[["true pulse", "false pulse"]].tolist() == [1, 0]


def test_misdated_fossils_are_named_and_leave_the_rates_alone():
    record, _ = dd.simulate_fossils(
        0.5, 0.5, 3, start_age=16, kappa=15, bins=range(16), random_state=1
    )
    oldest = record.occurrences.groupby("taxon")["min_age"].agg(["min", "size"])
    oldest = oldest.query("min >= 13 and size >= 4").index[:2]
    mistakes = pd.DataFrame({"taxon": oldest, "min_age": 2.0, "max_age": 3.0, "extant": False})
    rows = pd.concat([record.occurrences, mistakes], ignore_index=True)
    fit = studies.rough(intervals=None).fit(rows)
    assert fit.strays().query("stray_chance > 0.5").index.tolist() == rows.index[-2:].tolist()
    assert all(f"{name} at 3 to 2" in " ".join(fit.notes_) for name in oldest)
    assert fit.rates().eval("extinction_rate_low < 0.5 < extinction_rate_high").all()
    assert "misfit" not in set(fit.summary()["note"])


# The tutorial's test does this for a covariate and a trait.
@pytest.mark.parametrize(
    ("setting", "truth", "effects"),
    [
        ("age_dependence", {"speciation": 0.35, "kappa": 40, "lifetime_shape": 2}, [1]),
        (
            "diversity_dependence",
            {"speciation": 1.8, "kappa": 4, "speciation_effects": {"diversity": -0.7}},
            [-0.7, 0],
        ),
    ],
)
def test_an_effect_is_recovered_and_no_other_is_invented(setting, truth, effects):
    record, _ = dd.simulate_fossils(
        extinction=0.3, fossil=3, start_age=8, bins=range(8), random_state=1, **truth
    )
    table = studies.rough(intervals=None, **{setting: True}).fit(record).effects()
    widths = table["effect_high"] - table["effect_low"]
    assert ((table["effect"] - effects).abs() < 0.75 * widths).all()  # three standard deviations
    assert (table["bayes_factor"] > 3).tolist() == [effect != 0 for effect in effects]


def test_the_command_writes_each_answer(tmp_path):
    sea = pd.Series(np.tile([0.0, 2], 3), pd.Index(range(0, 11, 2), name="age"), name="sea")
    record, _ = dd.simulate_fossils(0.3, 0.2, 1, start_age=10, kappa=8, bins=[7, 3], random_state=1)
    sea.to_csv(tmp_path / "sea.csv")
    record.occurrences.to_csv(tmp_path / "finds.csv", index=False)
    files = [tmp_path / "finds.csv", "--covariate", tmp_path / "sea.csv", "--out", tmp_path]
    quick = "--intervals 7,3 --min-ess 20 --max-rhat 1.3 --chains 2 --seed 1 --jobs 1"
    result = CliRunner().invoke(main, ["fbd", *map(str, files), *quick.split()])
    assert result.exit_code == 0, result.output
    tables = {path.stem: pd.read_csv(path) for path in tmp_path.glob("*.csv")}
    assert tables["effects"]["rate"].tolist() == ["speciation", "extinction", "fossil"]
    assert tables["pulses"]["age"].tolist() == [7, 3]
    assert tables["strays"]["stray_chance"].count() == len(record.occurrences)
    assert {"age", "size", "probability"} <= set(tables["shifts"])
    loaded = dd.load(tmp_path / "fit.nc").effects()
    assert loaded["effect"].tolist() == pytest.approx(tables["effects"]["effect"].tolist())
