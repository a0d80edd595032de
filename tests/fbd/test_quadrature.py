import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

import dendropy_diversification as dd
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.quadrature import (
    appraising,
    engine,
    meshing,
    pilots,
    planning,
    reweighing,
    sharpening,
)
from dendropy_diversification.fbd.quadrature.gauging import Gauge
from dendropy_diversification.fbd.quadrature.likelihood import Likelihood
from dendropy_diversification.fbd.quadrature.lives import cells
from dendropy_diversification.fbd.quadrature.sweeps import Mover
from dendropy_diversification.inference.diagnostics import mean_ess
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.report import methods
from tests.fbd.helpers import DATA, estimator, marginal_density, record

QUICK = {"method": "quadrature", "intervals": [2.5], "min_ess": 40, "max_rhat": 1.2, "n_chains": 2}
PUBLISHED = priors.without_remedies(dd.FBDPrior())
ONE_RATE = QUICK | {"intervals": None, "prior": dd.FBDPrior(None, 0.6, 1.5, kappa=4)}


@pytest.fixture(scope="module")
def fossils():
    return dd.simulate_fossils(
        0.7, 0.6, 1.5, start_age=5, kappa=4, bins=range(6), fossil_variation=0.8, min_taxa=15,
        extant_sampling="with_fossils", random_state=4,
    )[0]  # fmt: skip


@pytest.fixture(scope="module")
def fit(fossils):
    return estimator(**QUICK).fit(fossils)


def stop_after(monkeypatch, n_looks):
    """Time runs out at a known step of the work, whatever the clock says."""
    looks = iter(range(n_looks))
    monkeypatch.setattr(Run, "must_stop", property(lambda _: next(looks, None) is None))


@pytest.mark.parametrize("start_age", [5, None])
def test_histories_and_rates_agree_with_the_chain(fossils, start_age):
    ours, chain = (
        estimator(method=method, intervals=[2.5], prior=PUBLISHED, min_ess=1000, max_rhat=1.05)
        .fit(fossils, start_age=start_age)
        .posterior_
        for method in ("quadrature", "augmentation")
    )
    assert set(ours.variables) > set(chain.variables)
    scores = []
    for name in chain.data_vars:
        pair = [
            np.log1p(abs(one[name].values)).reshape(4, one.sizes["draw"], -1)
            for one in (ours, chain)
        ]
        for a, b in zip(
            *(one.transpose(2, 0, 1)[:: 1 + one.shape[2] // 30] for one in pair), strict=True
        ):
            if min(a.std(), b.std()) > 0.02:
                error = math.sqrt(a.var() / mean_ess(a) + b.var() / mean_ess(b))
                scores.append((a.mean() - b.mean()) / error)
    assert len(scores) > 50
    assert np.abs(scores).max() < 4.2
    assert np.std(scores) < 1.4


def test_every_history_holds_its_fossils_and_gives_each_taxon_a_parent(fossils):
    fit = estimator(**QUICK, prior=dd.FBDPrior(stray_share=0)).fit(fossils)
    taxa, draws = fit.taxa(), fit.posterior_
    attachment, birth, death = (
        draws[f"{name}_age"].values for name in ("attachment", "origination", "extinction")
    )
    assert np.all((attachment >= birth) & (birth > death))
    assert np.all((birth > taxa["first_min_age"].values) & (death < taxa["last_max_age"].values))
    assert np.all((death == 0) == taxa["extant"].to_numpy(bool))
    at = attachment[..., None]
    has_parent = ((attachment[..., None, :] > at) & (death[..., None, :] < at)).any(axis=-1)
    assert np.all(has_parent | (attachment == fit.window_.start))
    ages = draws["age"].values[:, None, None, None]
    sampled = ((birth >= ages) & (death <= ages)).sum(axis=-1).transpose(1, 2, 0)
    assert np.all(draws["n_lineages"].values >= sampled)
    assert len(fit.predict().leaf_nodes()) == len(taxa)


@pytest.mark.parametrize("row", [0, 1])
def test_with_all_fixed_the_evidence_is_the_master_equations_likelihood(row):
    case = pd.read_csv(DATA / "fbd_window_log_likelihood.tsv", sep="\t").iloc[row]
    prior = dd.FBDPrior(*case[["speciation", "extinction", "fossil"]], kappa=case["kappa"])
    fit = estimator(method="quadrature", intervals=None, condition="none", prior=prior)
    fit.fit(DATA / "fbd_tiny.tsv", case["rho"], case["start_age"])
    assert fit.log_evidence_error_ < 0.06
    assert fit.log_evidence_ == pytest.approx(
        case["occurrences"], abs=3.5 * fit.log_evidence_error_
    )


@pytest.mark.parametrize("given", [scipy.stats.uniform(0.2, 1.5), None])
def test_the_evidence_is_the_priors_mean_of_the_closed_form(given):
    finds, nodes = record(a=[(2, 3), (0.5, 2)], b=[1.5]), np.polynomial.legendre.leggauss(10)
    prior = dd.FBDPrior(given, 0.4, 0.8, kappa=1.5, typical_rate=None if given else 0.5)
    fit = estimator(method="quadrature", intervals=None, prior=prior).fit(finds, 0, 3.5, 0)
    known = {"extinction": 0.4, "fossil": 0.8, "kappa": 1.5, "condition": "sampling"}
    rates = (given or scipy.stats.lognorm(1.5, scale=0.5)).ppf((nodes[0] + 1) / 2)
    densities = [marginal_density(finds, 3.5, True, 11, speciation=x, **known)[0] for x in rates]
    expected = math.log(nodes[1] @ densities / 2)
    assert fit.log_evidence_error_ < 0.06
    assert fit.log_evidence_ == pytest.approx(expected, abs=3.5 * fit.log_evidence_error_)


def test_compare_finds_a_shift_and_refuses_other_data(fit):
    fossils, _ = dd.simulate_fossils(
        0.4, 0.4, [0.4, 3], intervals=[2.5], start_age=5, kappa=25, bins=range(6), random_state=1
    )
    settings = QUICK | {"prior": priors.without_variation(PUBLISHED)}
    shuffled = fossils.occurrences.sample(frac=1, random_state=1)
    fits = {
        "constant": estimator(**settings | {"intervals": None}).fit(shuffled),
        "shift": estimator(**settings).fit(fossils),
    }
    table = dd.compare(fits)
    assert table.index[0] == "shift" and table["log_bayes_factor"].iloc[1] < -10
    assert "bridge sampling" in methods.comparison(table)
    ranges = estimator(**settings, sampling="ranges").fit(fossils)
    pooled = estimator(**QUICK).fit(fossils)
    for other in (fit, ranges, pooled):
        with pytest.raises(dd.InputError, match="other data"):
            dd.compare(fits["shift"], other)
    chain = estimator(**settings | {"method": "augmentation"}).fit(fossils)
    with pytest.raises(dd.InputError, match="no evidence"):
        dd.compare(fits["shift"], chain)


def test_threads_and_saving_change_nothing(fossils, fit, tmp_path):
    estimator(**QUICK, n_jobs=3).fit(fossils).save(tmp_path / "fit.nc")
    loaded = dd.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.posterior_, fit.posterior_)
    assert (loaded.method_, loaded.log_evidence_) == ("quadrature", fit.log_evidence_)
    assert fit.converged_ and fit.info_["grid_error"] < 0.1


@pytest.mark.parametrize("n_looks", [0, 300, -20, "chains"])
def test_a_run_stopped_at_any_stage_resumes_to_the_same_fit(
    fossils, fit, n_looks, tmp_path, monkeypatch
):
    path = tmp_path / "checkpoint"
    with monkeypatch.context() as patch:
        if n_looks == "chains":
            sweeps, sweep = iter(range(40)), engine.QuadratureChain.sweep

            def counted(chain, n):
                sweep(chain, n)
                if next(sweeps, None) is None:
                    stop_after(patch, 0)

            patch.setattr(engine.QuadratureChain, "sweep", counted)
            patch.setattr("dendropy_diversification.inference.samplers.chains._SLICE_SECONDS", 0.01)
        elif n_looks < 0:
            patch.setattr(appraising, "log_evidence", lambda *_: stop_after(patch, 0) or _[-1]())
        else:
            stop_after(patch, n_looks)
        with pytest.warns(dd.ConvergenceWarning, match="max_time"):
            early = estimator(**QUICK, checkpoint=path, max_time=1000).fit(fossils)
    assert not early.converged_ and np.isnan(early.log_evidence_) and len(early.rates()) == 2
    resumed = estimator(**QUICK, checkpoint=path).fit(fossils)
    xr.testing.assert_equal(resumed.posterior_, fit.posterior_)
    assert resumed.log_evidence_ == fit.log_evidence_


def test_a_run_resumes_to_the_same_fit_after_its_plan_was_revised(fossils, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_FIRST_ROUND", 6)
    whole, adopt = estimator(**QUICK).fit(fossils), engine.QuadratureChain.adopt
    settings = QUICK | {"checkpoint": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch:
        patch.setattr(engine.QuadratureChain, "adopt", lambda *_: adopt(*_) or stop_after(patch, 3))
        with pytest.warns(dd.ConvergenceWarning, match="max_time"):
            estimator(**settings, max_time=1000).fit(fossils)
    xr.testing.assert_equal(estimator(**settings).fit(fossils).posterior_, whole.posterior_)


def test_a_grid_error_that_matters_is_refined_away_or_else_not_called_converged(monkeypatch):
    fossils, _ = dd.simulate_fossils(1, 1, 2, start_age=4, kappa=200, bins=range(5), random_state=1)
    settings = QUICK | {"intervals": None, "prior": dd.FBDPrior(fossil_variation=0)}
    retilted = planning._retilted

    def at_first_untilted(problem, plan, which, slope):
        return retilted(problem, plan, which, slope * bool(which or plan.n_attempts))

    monkeypatch.setattr(planning, "_retilted", at_first_untilted)
    monkeypatch.setattr(planning, "_SAFE_SPREAD", np.inf)
    monkeypatch.setattr(cells, "_CROWDING", 0)
    monkeypatch.setattr(cells, "_HIGHEST_ORDER", 1)
    monkeypatch.setattr(meshing, "_FEWEST_CELLS", 1)
    monkeypatch.setattr(meshing, "_STEADY_FINENESS", 1)
    monkeypatch.setattr(meshing, "_STEADY_EVENTS", np.inf)
    monkeypatch.setattr(reweighing, "_MOST_NOISE", 0)
    refined = estimator(**settings).fit(fossils)
    monkeypatch.setattr(planning, "_MOST_REPEATS", 0)
    with pytest.warns(dd.ConvergenceWarning, match="the grid's error may move"):
        coarse = estimator(**settings).fit(fossils)
    assert refined.converged_
    assert refined.info_["grid_error"] < 2 / math.sqrt(40) < coarse.info_["grid_error"]
    assert np.isnan(coarse.log_evidence_)


def test_resampling_mends_a_planted_error_or_else_it_is_not_called_converged(fossils, monkeypatch):
    settings, shift = QUICK | {"intervals": None, "prior": PUBLISHED, "min_ess": 250}, 0.7
    right, retilted = estimator(**settings).fit(fossils), planning._retilted
    logs = np.log(right.posterior_["speciation_rate"].values)

    def with_error(problem, plan, which, slope):
        """The first coordinate is log λ, in its prior's standard deviations."""
        error = shift * PUBLISHED.spread / logs.std() * (np.arange(len(slope)) == 0)
        return retilted(problem, plan, which, slope if which else error)

    monkeypatch.setattr(planning, "_retilted", with_error)
    monkeypatch.setattr(planning, "_MOST_REPEATS", 0)
    mended = estimator(**settings).fit(fossils)
    left = np.log(mended.posterior_["speciation_rate"].values).mean() - logs.mean()
    # What may be left, and three times the sampling error of the two fits.
    assert mended.converged_ and abs(left) / logs.std() < (2 + 3 * math.sqrt(2)) / math.sqrt(250)
    errors = (one.info_["log_evidence_error"] for one in (right, mended))
    assert abs(mended.log_evidence_ - right.log_evidence_) < 3 * math.hypot(*errors)
    shift = 3
    with pytest.warns(dd.ConvergenceWarning, match="the grid's error may move"):
        estimator(**settings | {"min_ess": 60}).fit(fossils)


def test_a_cut_off_that_bites_into_the_posterior_is_not_called_converged(fossils, monkeypatch):
    def cut_off(_, last):
        return 4 * last.values.speciation[0]

    monkeypatch.setattr(Likelihood, "cut_off", cut_off)
    monkeypatch.setattr(planning, "_MOST_REPEATS", 0)
    with pytest.warns(dd.ConvergenceWarning, match="the grid's error may move"):
        estimator(**ONE_RATE).fit(fossils)


def test_the_evidence_is_right_though_halved_cells_mislead(fossils, monkeypatch):
    right, errors = estimator(**ONE_RATE).fit(fossils), Gauge.errors
    monkeypatch.setattr(Gauge, "errors", lambda *given: errors(*given) * [[40], [1]] - [[5], [0]])
    misled = estimator(**ONE_RATE).fit(fossils)
    assert misled.log_evidence_ == pytest.approx(right.log_evidence_, abs=0.01)
    assert right.log_evidence_error_ < 0.5 < 2 < misled.log_evidence_error_


def test_what_quadrature_cannot_take_is_refused(fossils):
    with pytest.raises(dd.InputError, match="method='quadratic'"):
        estimator(method="quadratic").fit(fossils)
    with pytest.raises(dd.InputError, match="A tree has no lives"):
        estimator(method="quadrature").fit(DATA / "fossil_tips.tre")
    with pytest.raises(dd.InputError, match=r"lifetimes\. Check the unit"):
        estimator(**QUICK, prior=dd.FBDPrior(100, 100)).fit(fossils)
    auto = estimator(**QUICK | {"method": "auto"}, prior=PUBLISHED)
    assert auto.fit(fossils).method_ == "augmentation"


def test_a_likelihood_full_of_holes_is_refused_after_the_first_pilots(fossils, monkeypatch):
    evaluate, sweep, rng = Likelihood.evaluate, Mover.sweep, np.random.default_rng(1)

    def with_holes(self, *state):
        with monkeypatch.context() as patch:
            patch.setattr(
                Likelihood, "evaluate", lambda *at: evaluate(*at) if rng.random() < 0.5 else None
            )
            return sweep(self, *state)

    monkeypatch.setattr(Mover, "sweep", with_holes)
    with pytest.raises(dd.InputError, match="pilot runs can hardly move"):
        estimator(**QUICK | {"n_jobs": 1}).fit(fossils)


def test_too_much_work_is_refused_after_the_first_pilots(fossils, monkeypatch):
    monkeypatch.setattr(pilots, "_MOST_WORK", 10)
    with pytest.raises(dd.InputError, match="too slowly for so large"):
        estimator(**QUICK).fit(fossils)


@pytest.mark.parametrize("start_age", [5, None])
def test_one_taxon_whose_fossils_reach_the_oldest_age_is_fitted(start_age):
    prior = dd.FBDPrior(max_origin=None if start_age else 5)
    finds = record(a=[(4, 5), (2, 3), (0.5, 1)])
    assert estimator(**QUICK, prior=prior).fit(finds, start_age=start_age).converged_


def test_the_diversity_of_a_rich_record_is_the_chains_or_else_not_called_converged(monkeypatch):
    """It is known to 3%, and the chains' own cells are as wide as two of a life's finds."""
    rich, _ = dd.simulate_fossils(
        0.3, 0.3, 3, start_age=30, kappa=130, bins=range(0, 31, 3), sampling="presence",
        random_state=1,
    )  # fmt: skip
    settings = QUICK | {"intervals": None, "prior": dd.FBDPrior(0.3, 0.3, 3.0)}
    ours, chain = (
        estimator(**settings | {"method": method}).fit(rich).diversity().mean()
        for method in ("quadrature", "augmentation")
    )
    # A fit of this length may leave a third of a posterior sd, which is 1% here.
    for name in ("n_lineages", "n_sampled"):
        assert ours[name] == pytest.approx(chain[name], rel=0.015)
    monkeypatch.setattr(sharpening, "_MOST_PARTS", 2)
    monkeypatch.setattr(sharpening, "_SLIGHT_SHARE", 0)
    monkeypatch.setattr(sharpening, "_SLIGHT_COUNT", 1e-3)
    monkeypatch.setattr(sharpening, "tolerance", lambda _: 1e-3)
    with pytest.warns(dd.ConvergenceWarning, match="error in the diversity"):
        assert not estimator(**settings).fit(rich).converged_


def test_the_ages_of_a_taxon_with_hundreds_of_finds_are_the_closed_forms(monkeypatch):
    """Its birth is known to a thirtieth of a cell. With one lineage and next to no speciation,
    the time that it lives in its oldest bin is gamma."""
    n, fossil = 4, 60.0
    finds = record(a=[(2, 3)] * n + [(1, 2)] * 60 + [(0, 1)] * 60)
    settings = QUICK | {"intervals": None, "min_ess": 400, "condition": "none"}
    settings["prior"] = dd.FBDPrior(1e-6, 0.1, fossil, max_origin=3)
    monkeypatch.setattr(meshing, "_FEWEST_CELLS", 2)
    fit = estimator(**settings).fit(finds, start_age=None)
    lived, truth = fit.posterior_["origination_age"].values - 2, scipy.stats.gamma(n + 1)
    assert fit.info_["history_parts"] > 2
    assert truth.mean() == pytest.approx(lived.mean() * (fossil + 0.1), abs=0.2 * truth.std())
    assert truth.std() == pytest.approx(lived.std() * (fossil + 0.1), rel=0.15)
    monkeypatch.setattr(sharpening, "_MOST_PARTS", 2)
    rough = estimator(**settings).fit(finds, start_age=None)
    assert "too coarse" in rough.notes_[-1] and not any("coarse" in note for note in fit.notes_)


def test_intervals_far_older_than_a_brief_record_do_not_count_as_its_span():
    finds, prior = record(a=[(0.02, 0.05)], b=[(0, 0.02)]), dd.FBDPrior(0.5, 0.4, 1, max_origin=5)
    assert estimator(**QUICK, prior=prior).fit(finds, start_age=None).converged_
