"""Tables, figures and reports, from posteriors whose right answers are known."""

import copy
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.fbd.hypotheses import Hypotheses
from dendropy_diversification.fbd.outputs.cautions import cautions
from dendropy_diversification.fbd.outputs.effects import log_bayes_factor
from dendropy_diversification.fbd.outputs.replicates import draw_clusters
from dendropy_diversification.fbd.outputs.shifts import shift_table
from dendropy_diversification.fbd.simulation.finds import Preservation
from dendropy_diversification.fbd.simulation.lives import Lives
from dendropy_diversification.io.curves import read_curves
from tests.fbd.helpers import estimator, record
from tests.test_plot import HOSTILE, labelled
from tests.test_report import Page

QUICK = {"min_ess": 60, "max_rhat": 1.1, "n_chains": 2}
EDGES = [10, 8, 6, 4, 2]
DRAWS = ("chain", "draw")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fit_published():
    rates = [0.5, 0.5, 0.5, 0.1, 0.1, 0.1], 0.2, 1
    found, _ = dd.simulate_fossils(
        *rates, intervals=EDGES, bins=EDGES, start_age=12, kappa=15, random_state=1
    )
    return estimator(intervals=EDGES, method="augmentation", **QUICK).fit(found)


def dress(published):
    """The same fit, as if it had every remedy and hypothesis."""
    fit, rng = copy.copy(published), np.random.default_rng(1)
    shape = published.posterior_["kappa"].shape
    killed = np.zeros((*shape, len(EDGES)))
    killed[:, ::4, 0] = 0.02
    killed[..., 3] = rng.normal(0.6, 0.02, shape)
    extinction = rng.lognormal(np.log(0.2), 0.05, (*shape, 6))
    extinction[..., :5] -= np.log1p(-killed) / 2
    rows = fit._model.rows.index

    def effects(*means):
        draws = rng.normal(means, [0.05, 0.1], (*shape, 2))
        return (*DRAWS, "predictor"), np.where(np.isnan(means), 0, draws)

    fit.posterior_ = published.posterior_.assign(
        extinction_rate=((*DRAWS, "interval"), extinction),
        killed=((*DRAWS, "pulse"), killed),
        bin_effort=((*DRAWS, "bin"), np.full((*shape, 6), 2.0)),
        patchiness=(DRAWS, rng.exponential(0.05, shape)),
        hat=(DRAWS, rng.random(shape)),
        stray_share=(DRAWS, rng.beta(2, 600, shape)),
        lifetime_shape=(DRAWS, rng.lognormal(0.1, 0.1, shape)),
        speciation_effect=effects(0, np.nan),
        extinction_effect=effects(-0.2, 0.15),
        fossil_effect=effects(0.02, 0),
        stray_chance=("row", np.where(rows == 7, 0.9, 0.001)),
    ).assign_coords(
        pulse=np.array(EDGES, float),
        bin_min_age=("bin", [*EDGES, 0.0]),
        bin_max_age=("bin", [12.0, *EDGES]),
        predictor=["warmth", HOSTILE[0]],
        predictor_sd=("predictor", [2.0, 1.0]),
        row=rows,
    )
    asked = Hypotheses(
        curves=read_curves({"warmth": pd.Series([0, 7], [0, 12])}),
        trait_names=[HOSTILE[0]],
        traits=rng.normal(size=(len(fit._model.taxa), 1)),
        age_dependence=True,
    )
    remedies = {"patchiness": stats.expon(), "hat": stats.uniform(), "bin_effort": True}
    fit.prior_ = replace(fit.prior_, stray_share=stats.beta(1, 60), pulse_chance=0.05, **remedies)
    fit._model = replace(fit._model, prior=fit.prior_, hypotheses=asked)
    fit._checks = None
    return fit


@pytest.fixture(scope="module")
def published():
    return fit_published()


@pytest.fixture(scope="module")
def fit(published):
    return dress(published)


def test_a_pulse_is_sized_by_the_draws_that_have_it(fit):
    assert fit.pulses()[["age", "interval", "probability"]].values.tolist() == [[4, "6-4", 1]]
    every = fit.pulses(0).set_index("age")
    assert every.loc[10, ["killed", "probability"]].tolist() == pytest.approx([0.02, 0.25], 0.05)
    assert every.loc[8, "probability"] == 0
    assert np.isnan(every.loc[8, "killed"])


def test_notes_name_strays_and_pulses(fit):
    rows = fit.strays()
    assert rows.drop(columns="stray_chance").equals(fit.record_.occurrences)
    assert rows["stray_chance"].idxmax() == 7
    strays, pulses = cautions(fit._model, fit.posterior_)
    assert "(1): {taxon} at {max_age:g} to {min_age:g}.".format(**rows.loc[7]) in strays
    assert "at age 4 (60% killed)." in pulses


@pytest.mark.parametrize("question", ["pulses", "strays", "effects"])
def test_a_model_without_an_answer_says_so(published, question):
    with pytest.raises(dd.InputError, match="This fit"):
        getattr(published, question)()


def test_a_fall_in_speciation_is_a_shift_and_a_pulse_is_none(fit):
    (shift,) = fit.shifts().itertuples()
    assert (shift.rate, shift.age) == ("speciation", 6)
    assert shift.size_low < np.log(0.2) < shift.size_high


def shifts_of(extinction):
    """For these factors on a steady rate, by draw and each of ten intervals."""
    steady = np.random.default_rng(1).lognormal(0, 0.1, (2, 1, 2000, 10))
    posterior = xr.Dataset(
        {
            "speciation_rate": ((*DRAWS, "interval"), steady[0]),
            "extinction_rate": ((*DRAWS, "interval"), steady[1] * extinction),
        },
        {"interval_min_age": ("interval", np.arange(9.0, -1, -1))},
    )
    return shift_table(posterior, 0.95, 1.2)


def test_a_change_of_uncertain_age_is_one_shift():
    first_after = np.random.default_rng(2).choice([4, 5, 6], (2000, 1), p=[0.3, 0.4, 0.3])
    (shift,) = shifts_of(3 ** (range(10) >= first_after)).itertuples()
    assert (shift.rate, shift.age_high, shift.age, shift.age_low) == ("extinction", 6, 5, 4)
    assert shift.size == pytest.approx(np.log(3), abs=0.02)


def test_a_steady_rise_is_one_shift_and_sharp_steps_are_several():
    (shift,) = shifts_of(1.3 ** np.arange(10)).itertuples()
    assert shift.size > 7 * np.log(1.3) and shift.probability == 1
    assert shifts_of(3.0 ** np.clip(np.arange(10) - 4, 0, 2))["age"].tolist() == [5, 4]


def test_effects_are_given_per_unit_and_per_sd_for_the_rates_that_have_them(fit):
    table = fit.effects().set_index(["predictor", "rate"])
    assert len(table) == 6
    assert (HOSTILE[0], "speciation") not in table.index
    cold = table.loc["warmth", "extinction"]
    assert cold[["effect", "effect_per_sd"]].tolist() == pytest.approx([-0.2, -0.4], rel=0.1)
    assert cold["bayes_factor"] > 30
    assert table.loc[("warmth", "speciation"), "bayes_factor"] == pytest.approx(0.2, rel=0.2)
    age = table.loc[("species age", "extinction"), "effect"]
    assert age == pytest.approx(float(fit.posterior_["lifetime_shape"].median()) - 1)


@pytest.mark.parametrize("observed", [0, 0.3, 0.9])
def test_the_bayes_factor_is_that_of_a_normal_observation(observed):
    error, prior_sd = 0.2, 0.5
    variance = 1 / (error**-2 + prior_sd**-2)
    draws = np.random.default_rng(1).normal(observed * variance / error**2, variance**0.5, 40_000)
    with_effect, without = stats.norm.logpdf(observed, 0, [np.hypot(error, prior_sd), error])
    assert log_bayes_factor(draws, prior_sd) == pytest.approx(with_effect - without, 0.1, 0.1)


def test_a_second_peak_at_no_effect_is_not_overlooked():
    rng = np.random.default_rng(1)
    draws = np.r_[rng.normal(0, 0.1, 200), rng.normal(1, 0.1, 3800)]
    exact = stats.norm.pdf(0, 0, 0.5) / (0.05 * stats.norm.pdf(0, 0, 0.1))
    assert np.exp(log_bayes_factor(draws, 0.5)) == pytest.approx(exact, rel=0.3)


def test_diversity_at_any_age_counts_the_sampled_lives(published):
    draws, whole = published.posterior_, published.diversity()
    alive = (draws["origination_age"] > 5.05) & (draws["extinction_age"] < 5.05)
    table = published.diversity([5.05, 12, 0])
    assert table.loc[5.05, "n_sampled"] == alive.sum("taxon").median()
    assert table.loc[0, "n_sampled"] == published.taxa()["extant"].sum()
    pd.testing.assert_frame_equal(table.iloc[1:], whole.iloc[[0, -1]])
    with pytest.raises(dd.InputError, match="from 12 to 0, which leaves out 13"):
        published.diversity([3, 13])


def test_the_observed_diversity_is_never_above_the_total():
    """At the midpoint of their one long bin all these short lives would overlap."""
    ranges = {f"sp{n}": [(0, 20)] for n in range(30)}
    prior = dd.FBDPrior(speciation=1, extinction=1, fossil=5)
    fit = estimator(intervals=None, prior=prior, **QUICK).fit(record(**ranges, a=[20], b=[1]))
    ax = dd.plot.diversity_through_time(fit)
    names = "Observed ranges", "Sampled taxa", "Posterior median"
    assert np.diff([labelled(ax, name).get_ydata() for name in names], axis=0).min() >= 0


def test_one_fossil_informs_no_rate():
    fit = estimator(min_ess=100, max_rhat=1.1, n_chains=2).fit(record(a=[(10, 12)]))
    assert fit.rates()["repeats_prior"].item() == "speciation_rate, extinction_rate, fossil_rate"


@pytest.mark.parametrize("log", [False, True])
def test_a_rate_that_repeats_the_prior_does_not_set_the_axis(published, monkeypatch, log):
    table = published.rates()
    table.loc["12-10", ["fossil_rate_high", "repeats_prior"]] = 1000, "fossil_rate"
    monkeypatch.setattr(published, "rates", lambda: table)
    _, top = dd.plot.skyline(published, "fossil_rate", log=log).get_ylim()
    assert 1 < top / table["fossil_rate_high"].iloc[1:].max() < 1.3


def test_replicates_draw_finds_as_the_simulator_does():
    rng, n, edges = np.random.default_rng(1), 40_000, np.array([0.0, 2, 3, 6])
    death = rng.uniform(0, 5, n)
    lives = Lives(np.minimum(death + rng.exponential(2, n), 6), death, *rng.random((2, n)))
    rates, multiplier = np.array([1, 3, 0.5]), rng.lognormal(0, 0.5, n)
    faults = {"hat": 0.8, "stray_share": 0.2, "patchiness": 1.3}
    draw = xr.Dataset(
        faults | {"bin_effort": ("bin", rates * np.diff(edges))},
        {"bin_min_age": ("bin", edges[:-1]), "bin_max_age": ("bin", edges[1:])},
    )
    clusters = draw_clusters(draw, lives, multiplier, 1000, rng)
    ours = np.bincount(3 * clusters.owner + clusters.bin, clusters.size, 3 * n).reshape(n, 3)
    _, finds = Preservation(edges, rates, **faults, patch_edges=edges).count(lives, multiplier, rng)
    theirs = np.histogram2d(finds.owner, finds.age, (np.arange(n + 1), edges))[0]
    for statistic in (lambda x: x, lambda x: x == 0, lambda x: x == 1, lambda x: x > 5):
        gaps = 1.0 * statistic(ours) - statistic(theirs)
        assert np.all(np.abs(gaps.mean(axis=0)) < 4 * stats.sem(gaps))


@pytest.mark.parametrize("last", [0, 0.1])
def test_replicates_have_faunas_and_the_last_bins_patchiness(last):
    """A `last` above 0 leaves a sliver that was not searched."""
    rng, n, of_finds = np.random.default_rng(1), 20_000, np.array([0.9, 0.05])
    draw = xr.Dataset(
        {"patchiness": 0.5, "last_patchiness": 2, "fauna_share": 0.25}
        | {"bin_effort": ("bin", [1.0, 1, 0]), "bin_fauna_share": ("bin", [*of_finds, 0.5])},
        {"bin_min_age": ("bin", [last, 1, 0]), "bin_max_age": ("bin", [2, 2, 0.1])},
    )
    lives = Lives(np.full(n, 2.0), *np.zeros((3, n)))
    clusters = draw_clusters(draw, lives, np.ones(n), 99, rng, last)
    counts = np.bincount(2 * clusters.owner + clusters.bin, clusters.size, 2 * n).reshape(n, 2)
    shares, shapes = np.array([0.75, 0.25]), np.array([0.25, 4])
    means = np.array([1 - of_finds, of_finds]) / shares[:, None]
    found = stats.nbinom(shapes, shapes / (shapes + means)).sf(0)
    for drawn, expected in (
        (counts, 1),
        (counts > 0, shares @ found),
        (counts.all(axis=1), shares @ found.prod(axis=1)),
    ):
        assert np.all(np.abs(drawn.mean(axis=0) - expected) < 4 * stats.sem(drawn))


def test_the_prior_and_the_summary_have_the_new_parameters(fit):
    prior, notes = fit.sample_prior(2000), fit.summary(checks=False)["note"]
    assert prior["patchiness"].max() <= 5
    assert np.log(prior["lifetime_shape"]).std() == pytest.approx(0.5, rel=0.1)
    assert notes[["hat", "patchiness"]].tolist() == ["repeats the prior", ""]


def test_the_report_gives_each_answer_and_says_what_was_assumed(fit, published, tmp_path):
    pages = []
    for each in (fit, published):
        dd.write_report(each, tmp_path / "report.html")
        pages.append(Page((tmp_path / "report.html").read_text(encoding="utf-8")))
    assert pages[0].row("4")[0] == "6-4"
    assert pages[0].row("species age")[2] == "–"
    assert any("Bayes factor" in text and "warmth" in text for text in pages[0].pictures)
    assert "A change need not have been abrupt" in pages[0].text
    for words in (
        "binomial",
        "Beta(3, 3)",
        "wrong name",
        "pulse",
        "own effort",
        "Weibull",
    ):
        assert [words in page.text.rpartition("Methods")[2] for page in pages] == [True, False]
