import json
import pickle
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import dendropy_diversification as dd
from dendropy_diversification.trees.building import build_tree
from dendropy_diversification.trees.flat import flatten
from tests.awkward_trees import ladder
from tests.inference.cases import CASES, ONE_OF_EACH, assert_same_fit, reference

KEPT = Path(__file__).parent / "format_1"
ESTIMATORS = (dd.ClaDSEstimator, dd.FBDRangeEstimator)


def text_of(tree):
    flat = flatten(tree)
    return repr((flat.labels, flat.length.tolist(), flat.annotations, flat.tree_annotations))


@pytest.fixture
def saved(tmp_path):
    reference("quadrature").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", CASES)
def test_loaded_and_unpickled_fits_behave_as_the_original(name, tmp_path):
    fit = reference(name)
    fit.save(tmp_path / "fit.nc")
    dd.load(tmp_path / "fit.nc").save(tmp_path / "fit.nc")
    for copy in (dd.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_same_fit(copy, fit)
        assert text_of(copy.predict()) == text_of(fit.predict())
        pd.testing.assert_frame_equal(copy.summary(checks=False), fit.summary(checks=False))
        if name != "ranges":
            assert text_of(copy.sample_trees(1)[0]) == text_of(fit.sample_trees(1)[0])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_file_holds_what_repeats_an_unseeded_fit_but_no_path(name, tmp_path):
    case = CASES[name]
    case.fit(random_state=None, checkpoint=tmp_path / "private").save(tmp_path / "fit.nc")
    loaded = dd.load(tmp_path / "fit.nc")
    assert_same_fit(clone(loaded).fit(case.data), loaded)
    assert b"private" not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "variable"), [("quadrature", "sigma"), ("ranges", "kappa")])
def test_arviz_opens_the_file(name, variable, tmp_path):
    arviz = pytest.importorskip("arviz")
    reference(name).save(tmp_path / "fit.nc")
    opened = arviz.from_netcdf(tmp_path / "fit.nc")
    theirs = arviz.summary(opened, var_names=[variable], round_to="none").loc[variable]
    ours = reference(name).summary(checks=False).loc[variable]
    assert [theirs["mean"], theirs["r_hat"]] == pytest.approx([ours["mean"], ours["r_hat"]])


@pytest.mark.parametrize(
    ("name", "variable", "n_tips"),
    [("clads", "tip_rate", 8), ("tree_set", "tip_rate", 8), ("fbd", "speciation_rate", 6)],
)
def test_files_of_the_first_format_still_open(name, variable, n_tips):
    """Users hold files like these. Never write them again to make this pass."""
    fit = dd.load(KEPT / f"{name}.nc")
    with h5py.File(KEPT / f"{name}.nc") as file:
        assert file.attrs["format_version"] == 1
        assert set(fit.posterior_.variables) == set(file["posterior"])
        draws = file["posterior"][variable][:]
    assert fit.converged_
    assert np.isfinite(fit.summary()["median"]).all()
    assert len(fit.predict().leaf_nodes()) == n_tips
    table = fit.rates()[variable] if name == "fbd" else fit.tip_rates()["median"]
    np.testing.assert_allclose(table, np.median(draws, axis=(0, 1)), rtol=1e-6)
    if name == "clads":
        assert len(fit.sample_trees(1)[0].leaf_nodes()) >= n_tips
    if name == "tree_set":
        assert list(fit.trees_.index) == [0, 1, 2]


def test_rounded_rates_take_under_half_their_size(tmp_path):
    fit = dd.ClaDSEstimator(random_state=1, n_jobs=1).fit(dd.datasets.load_tree(), 0.8)
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc") as file:
        stored = file["posterior/branch_rate"].id.get_storage_size()
    assert stored < fit.posterior_["branch_rate"].nbytes / 2


def test_truncated_and_damaged_files_are_refused(saved):
    whole = saved.read_bytes()
    with h5py.File(saved) as file:
        chunk = file["posterior/sigma"].id.get_chunk_info(0)
    at = chunk.byte_offset + chunk.size // 2
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for contents in (b"", b"#NEXUS", whole[:500], whole[:-1], flipped):
        saved.write_bytes(contents)
        with pytest.raises(dd.InputError, match="truncated, damaged or of another kind"):
            dd.load(saved)


def test_foreign_files_are_refused(tmp_path):
    xr.Dataset({"x": ("y", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["x"] = np.ones(3)
    for name in ("other.nc", "plain.h5"):
        with pytest.raises(dd.InputError, match="not one written by"):
            dd.load(tmp_path / name)
    with pytest.raises(dd.InputError, match="no file"):
        dd.load(tmp_path / "missing.nc")


@pytest.mark.parametrize(
    ("name", "value"),
    [("format_version", 3), ("estimator", "load"), ("settings", json.dumps({"novelty": 1}))],
)
def test_newer_files_are_refused(saved, name, value):
    with h5py.File(saved, "r+") as file:
        file.attrs[name] = value
    with pytest.raises(dd.InputError, match="newer release"):
        dd.load(saved)


def test_saving_follows_a_link_and_refuses_a_folder(saved, tmp_path):
    (tmp_path / "link.nc").symlink_to(saved)
    reference("ranges").save(tmp_path / "link.nc")
    assert isinstance(dd.load(saved), dd.FBDRangeEstimator)
    with pytest.raises(dd.InputError, match="not a regular file"):
        reference("ranges").save(tmp_path)


def test_a_fit_to_a_deep_ladder_pickles_and_saves(tmp_path):
    deep = build_tree(ladder(20_000))
    with warnings.catch_warnings(action="ignore", category=dd.ConvergenceWarning):
        fit = dd.ClaDSEstimator(model="yule", min_ess=10, max_time=0.1, n_chains=2).fit(deep)
    fit.save(tmp_path / "fit.nc")
    for copy in (pickle.loads(pickle.dumps(fit)), dd.load(tmp_path / "fit.nc")):
        assert_same_fit(copy, fit)
    assert len(copy.tip_rates()) == 20_000


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_do_not_raise_errors_in_init_or_set_params",
    ],
)
def test_scikit_learn_conventions(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_unfitted_estimator_says_so(kind, tmp_path):
    for call in (kind().predict, kind().summary, lambda: kind().save(tmp_path / "fit.nc")):
        with pytest.raises(NotFittedError):
            call()


def test_changing_a_setting_does_not_change_a_finished_fit(tmp_path):
    fit = pickle.loads(pickle.dumps(reference("quadrature"))).set_params(model="yule")
    fit.save(tmp_path / "fit.nc")
    assert dd.load(tmp_path / "fit.nc").model == "clads2"


@pytest.mark.parametrize(
    "setting",
    [
        {"min_ess": 0},
        {"max_rhat": 1},
        {"max_time": -1},
        {"n_chains": 1},
        {"n_jobs": 0},
        {"n_jobs": 1.5},
        {"random_state": -1},
        {"progress": "yes"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(dd.InputError, match=f"{next(iter(setting))}="):
        CASES["ranges"].fit(**setting)


def test_a_setting_that_can_be_read_only_once_is_refused():
    with pytest.raises(dd.InputError, match="only once"):
        CASES["ranges"].fit(intervals=iter([5.0]))


@pytest.mark.filterwarnings("ignore:The tree at index")
def test_a_saved_fit_names_its_input_files_without_their_folder(tmp_path):
    folder = tmp_path / "private"
    folder.mkdir()
    (folder / "set.tre").write_text("((a:1,b:1):1,c:2);\n" * 2 + "((a:1,b:1:1,c:2);\n")
    (folder / "f.csv").write_text("tip,fraction\na,0.5\nb,0.5\nc,1\n")
    fit = CASES["quadrature"].estimator(model="yule")
    fit.fit(folder / "set.tre", folder / "f.csv", burn_in=0).save(tmp_path / "fit.nc")
    saved = (tmp_path / "fit.nc").read_bytes()
    assert b"set.tre" in saved and b"f.csv" in saved and b"private" not in saved
