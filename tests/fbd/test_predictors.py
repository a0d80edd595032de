"""Curves, rival clades, traits and effort, from the user's input to the model and its file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dendropy_diversification as dd
from dendropy_diversification.cli import main
from dendropy_diversification.fbd import engines
from dendropy_diversification.fbd.predictors import Predictors
from dendropy_diversification.fbd.saving import pack_model, unpack_model
from dendropy_diversification.inference.runtime.checkpoints import digest
from tests.fbd.helpers import DATA, by_chain, record, resolve

FOSSILS = record(["A a"], **{"A a": [20, 3], "B b": [15, 9], "C c": [12], "D d": [4], "E e": [2]})
WARMTH = pd.Series([1.0, 3.0], pd.Index([0, 20], name="age"))
TRAITS = "species,mass,diet\na_a,1.5,meat\nB b,NA,Grass\nC_c,3,grass\nD d,2,fruit\nZ z,1,meat\n"
QUICK = {"intervals": None, "min_ess": 20, "max_rhat": 1.3, "n_chains": 2}


@pytest.fixture
def traits(tmp_path):
    (tmp_path / "traits.csv").write_text(TRAITS)
    return tmp_path / "traits.csv"


@pytest.fixture(scope="module")
def young_rival():
    """It arises at about 8."""
    finds = record(["b", "c"], a=[8, 7, 6, 5], b=[6, 4, 3, 1], c=[3, 2, 1])
    return by_chain(prior=dd.FBDPrior(fossil=1), **QUICK).fit(finds, start_age=None)


@pytest.fixture(scope="module")
def cut_rival():
    """It is diverse from 14 to 6."""
    finds = record(**{f"t{at}": [14, 12, 10, 8, 6] for at in range(12)})
    return by_chain(prior=dd.FBDPrior(fossil=0.6), **QUICK).fit(finds)


def test_traits_are_matched_coded_and_reported(traits):
    model = resolve(FOSSILS, {"traits": traits, "covariates": {"warmth": WARMTH}})
    assert model.hypotheses.predictors == ["warmth", "mass", "diet: fruit", "diet: meat"]
    nan = np.nan
    expected = [[1.5, 0, 1], [nan, 0, 0], [3, 0, 0], [2, 1, 0], [nan, nan, nan]]
    np.testing.assert_equal(model.hypotheses.traits, expected)
    notes = " ".join(model.notes)
    assert "match no taxon (1): Z z" in notes and "values unknown: E e" in notes


def test_traits_follow_the_taxa_that_the_window_keeps(traits):
    model = resolve(FOSSILS, {"traits": traits, "start_age": 16, "end_age": 3.5})
    assert model.hypotheses.trait_names == ["mass", "diet: fruit"]
    np.testing.assert_equal(model.hypotheses.traits, [[np.nan, 0], [3, 0], [2, 1]])


def test_a_rival_is_absent_before_its_origin_and_takes_the_records_unit(young_rival):
    rival = resolve(FOSSILS, {"covariates": {"cats": young_rival}}).hypotheses.rivals["cats"]
    assert (rival.ages[0], rival.ages[-1]) == (20, 0) and (np.diff(rival.ages) < 0).all()
    assert not rival.log_diversity[:, rival.ages > 8].any()
    drawn = young_rival.posterior_["n_lineages"].isel(chain=0, draw=0)
    np.testing.assert_allclose(rival.log_diversity[0, rival.ages <= 8], np.log1p(drawn))
    assert 1 < len(rival.log_diversity) <= 200
    in_ka = Predictors.read(replace(FOSSILS, unit="ka"), [young_rival]).rivals["rival"]
    np.testing.assert_allclose(in_ka.ages, 1000 * rival.ages[1:])


def test_a_rival_that_was_cut_is_not_taken_for_absent(cut_rival):
    facts = {"covariates": {"cats": cut_rival}}
    with pytest.raises(dd.InputError, match=r"14 to 6, but .* from 20 to 0.*start_age=20"):
        resolve(FOSSILS, facts)
    with pytest.raises(dd.InputError, match="end_age=0"):
        resolve(FOSSILS, facts | {"start_age": 14})
    assert resolve(FOSSILS, facts | {"start_age": 14, "end_age": 6}).hypotheses.rivals


def test_no_curve_need_cover_the_time_after_an_extinct_clade():
    curve = pd.Series([1.0, 3.0], [66, 80])
    model = resolve(
        dd.read_fossils(DATA / "wiped_out_clade.csv"), {"effort": curve, "covariates": curve}
    )
    assert model.effort.at([80, 66, model.window.end]).tolist() == [1.5, 0.5, 0.5]


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"covariates": {"x": pd.Series([1, 2], [5, 30])}}, "from age 30 to 5.*from 20 to 0"),
        ({"covariates": {"x": pd.Series([1, 1, 2], [0, 25, 30])}}, "does not vary"),
        ({"covariates": {"diversity": WARMTH}}, "Two predictors are called 'diversity'"),
        ({"covariates": {"cats": dd.FBDRangeEstimator()}}, "must be a fitted"),
        ({"covariates": {f"x{at}": WARMTH for at in range(30)}}, "the limit is 30"),
        ({"traits": {"Z z": 1, "Y y": 2}}, "none of the record's taxa"),
        ({"traits": {"A a": 1, "B b": 1}}, "No trait varies"),
        ({"traits": {"A a": "1", "B b": "2", "C c": "3 kg"}}, "3 kg.*column is categorical"),
        ({"effort": WARMTH - 2}, "falls to -1"),
        ({"effort": pd.Series([0, 0, 1], [0, 5, 20])}, "0 where fossils were found"),
        ({"effort": pd.Series([1, 2], [0, 10])}, "from age 10 to 0"),
    ],
)
def test_what_cannot_be_used_is_refused(facts, message):
    with pytest.raises(dd.InputError, match=message):
        resolve(FOSSILS, facts, diversity_dependence=True)


def test_a_clade_is_not_its_own_rival(young_rival):
    with pytest.raises(dd.InputError, match="diversity_dependence=True"):
        resolve(young_rival.record_, {"covariates": young_rival})


def test_hypotheses_are_saved_identify_a_checkpoint_and_leave_the_data_alone(traits, young_rival):
    given = {
        "covariates": {"warmth": WARMTH, "cats": young_rival},
        "traits": traits,
        "effort": WARMTH,
    }
    settings = {"age_dependence": True, "diversity_dependence": True, "intervals": 5}
    model = resolve(FOSSILS, given | {"n_living": 4}, **settings)
    assert model.hypotheses.predictors[:4] == ["warmth", "cats", "diversity", "mass"]
    assert "lifetime_shape" in model.parameters
    again = unpack_model(pack_model(model), FOSSILS)
    np.testing.assert_equal(pack_model(again), pack_model(model))
    assert (again.n_unlisted, again.hypotheses.predictors) == (3, model.hypotheses.predictors)
    np.testing.assert_equal(again.hypotheses.traits, model.hypotheses.traits)
    assert model.observations() == resolve(FOSSILS, {"n_living": 4}).observations()
    changes = [
        {},
        {"effort": WARMTH + 1},
        {"traits": {"A a": 1}},
        {"covariates": {"warmth": WARMTH}},
    ]
    digests = {digest(Predictors.read(FOSSILS, **given | one).to_arrays()) for one in changes}
    assert len(digests) == len(changes)


def test_the_command_passes_every_flag_to_the_model(traits, young_rival, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(engines, "sample", lambda model, *_: models.append(model))
    monkeypatch.chdir(tmp_path)
    FOSSILS.occurrences.to_csv("finds.csv", index=False)
    WARMTH.to_csv("warmth.csv")
    young_rival.save("cats.nc")
    result = CliRunner().invoke(
        main,
        "fbd finds.csv --out out --intervals width=5 --n-living 4 --effort warmth.csv "
        "--covariate warmth=warmth.csv --rival cats=cats.nc --traits traits.csv --trait Mass "
        "--discrete mass --age-dependence --diversity-dependence --prior-hat 0.5 "
        "--prior-patchiness 0 --prior-stray-share beta(1,9) --prior-pulse-chance 0.2 "
        "--no-prior-bin-effort",
    )
    assert models, result.output
    model, prior = models[0], models[0].prior
    assert model.hypotheses.predictors == ["warmth", "cats", "diversity", "mass: 2", "mass: 3"]
    assert (model.pulse_ages.tolist(), model.n_unlisted) == ([15, 10, 5], 3)
    assert model.hypotheses.age_dependence and model.effort.at(20) == 1.5
    assert (prior.hat, prior.patchiness, prior.pulse_chance, prior.bin_effort) == (
        0.5,
        0,
        0.2,
        False,
    )
    assert prior.stray_share.mean() == 0.1
    assert any("Z z" in note for note in model.notes)
