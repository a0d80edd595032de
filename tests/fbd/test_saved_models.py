"""Saved fits keep their model, whichever release wrote them."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from dendropy_diversification.fbd import resolving
from dendropy_diversification.fbd.augmentation.chains import _Chain
from dendropy_diversification.fbd.saving import pack_model
from dendropy_diversification.inference.diagnostics import mean_ess
from tests.fbd import kept_fits
from tests.fbd.helpers import by_chain
from tests.fbd.kept_fits import CASES, CHECKPOINTED, FOLDER

RELEASED = json.loads(gzip.decompress((FOLDER / "results.json.gz").read_bytes()))
NEW_MEANING = (
    "age_zero_rows",
    "clumps_and_holocene",
    "unused_arguments",
    "tree_short_tips",
    "tree_extinct",
)
UNCHANGED = [case for case in CASES if case not in NEW_MEANING]
RULES = (
    "choose_window",
    "cut",
    "choose_intervals",
    "date_tree",
    "unknown_status",
    "unit_if_known",
    "priors.rough_rates",
    "priors.complete",
)


def assert_holds(ours, theirs, where=""):
    """Everything in `theirs` is in `ours`, which may have further keys."""
    if isinstance(theirs, dict):
        for key in theirs:
            assert_holds(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, list):
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_holds(*pair, f"{where}/{at}")
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-12, nan_ok=True), where
    else:
        assert ours == theirs, where


def assert_same_posterior(fit, released_means):
    """A chain's path depends on the processor's rounding, so both runs have Monte Carlo error."""
    for name, mean in released_means.items():
        draws = fit.posterior_[name].values
        draws = draws.reshape(*draws.shape[:2], -1).mean(axis=2)
        error = draws.std() * np.sqrt(2 / mean_ess(draws)) if np.ptp(draws) else 0
        assert draws.mean() == pytest.approx(mean, rel=1e-9, abs=4.5 * error), name


def forbid_rules(monkeypatch):
    for name in RULES:
        monkeypatch.setattr(f"{resolving.__name__}.{name}", lambda *_, name=name: pytest.fail(name))
    monkeypatch.setattr(resolving.priors, "SMOOTHING", None)


@pytest.mark.parametrize("case", CASES)
def test_released_files_open_with_their_numbers_and_run_no_rule(case, monkeypatch, tmp_path):
    forbid_rules(monkeypatch)
    dd.load(FOLDER / f"{case}.nc").save(tmp_path / "again.nc")
    released = RELEASED[case]["loaded"]
    del released["prior"]["fossil_clumps"]
    assert_holds(kept_fits.results(dd.load(tmp_path / "again.nc")), released)


@pytest.mark.parametrize("case", UNCHANGED)
def test_a_new_fit_has_the_released_posterior_and_the_migrated_model(case):
    """Given the engine, the window and the intervals that the release chose."""
    migrated = dd.load(FOLDER / f"{case}.nc")
    settings, data, facts = CASES[case]
    if "intervals" not in settings:
        chosen = migrated.intervals_
        settings = settings | {"intervals": "epochs" if chosen.from_chart else chosen.boundaries}
    facts = {"start_age": migrated.window_.start, "end_age": migrated.window_.end} | facts
    fit = by_chain(**kept_fits.QUICK | settings).fit(kept_fits.read(data), **facts)
    assert_same_posterior(fit, RELEASED[case]["means"])
    ours, theirs = pack_model(fit._model), pack_model(migrated._model)
    texts = [json.loads(one.pop("kept.model.text").tobytes()) for one in (ours, theirs)]
    np.testing.assert_equal(ours, theirs)
    assert_holds(*(text | {"notes": []} for text in texts))


@pytest.mark.parametrize("case", ["cut_window", "age_zero_rows", "tree_extinct"])
def test_loading_a_new_fit_runs_no_rule(case, monkeypatch, tmp_path):
    fit = kept_fits.fit(case, method="augmentation")
    fit.save(tmp_path / "fit.nc")
    expected = kept_fits.results(fit)
    forbid_rules(monkeypatch)
    loaded = dd.load(tmp_path / "fit.nc")
    assert_holds(kept_fits.results(loaded), expected)
    assert loaded.open_status_ == fit.open_status_


def test_the_saved_rows_are_those_that_were_fitted():
    settings, data, facts = CASES["cut_window"]
    fit = kept_fits.fit("cut_window", method="augmentation")
    resolved = resolving.range_model(kept_fits.read(data), fit.get_params() | settings, **facts)
    pd.testing.assert_frame_equal(fit._model.rows, resolved.rows, check_index_type=False)
    pd.testing.assert_frame_equal(fit._model.taxa, resolved.taxa)


@pytest.mark.parametrize("case", CHECKPOINTED)
def test_released_checkpoints_resume_to_the_same_model(case, tmp_path, monkeypatch):
    restored, set_state = [], _Chain.set_state
    monkeypatch.setattr(_Chain, "set_state", lambda *given: restored.append(set_state(*given)))
    checkpoint = shutil.copy(FOLDER / f"{case}.checkpoint", tmp_path)
    fit = kept_fits.fit(case, checkpoint=checkpoint, min_ess=150)
    assert restored
    assert_same_posterior(fit, RELEASED[case]["longer"])
    is_outdated = case in ("tree_short_tips", "tree_extinct")
    assert any("begun by release 0.1" in note for note in fit.notes_) == is_outdated
