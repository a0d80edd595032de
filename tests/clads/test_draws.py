"""The lineages that quadrature draws, against the model's own laws and the likelihood's slopes."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.clads import fixed
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.draws import rounded
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.priors import prepare_prior
from dendropy_diversification.clads.quadrature.grids import Accuracy, GridPlanner
from dendropy_diversification.clads.quadrature.likelihood import Likelihood
from tests.clads.helpers import (
    SIX_TIPS,
    TWELVE_TIPS,
    assert_agree,
    force_crossing,
    independent_mean,
    newick,
    portable_loops,
)

EITHER_LOOPS = pytest.mark.parametrize("loops", [nullcontext, portable_loops])


def sampler_for(text, fraction, *model):
    likelihood = Likelihood(TreeData.checked(newick(text), fraction).resolved(0), False)
    return likelihood.evaluate(Parameters.checked(*model), Accuracy(), np.random.default_rng(1))[1]


@EITHER_LOOPS
def test_doomed_lineages_inherit_and_wait_as_the_model_says(loops):
    """Where hardly any species is sampled, being doomed says nothing about a lineage."""
    sampler = sampler_for("(A:8,B:8);", 1e-9, 1, 0.2, 0.9, 0.5)
    steps, waits = [], []
    with loops():
        while sum(map(len, steps)) < 200_000:
            lineages = fixed.drawn(sampler).lineages()
            x, start, end, rate = (lineages[name] for name in ("log_rate", "start", "end", "rate"))
            np.testing.assert_allclose(rate, np.exp(x), rtol=1e-11)
            hidden = lineages["observed"] == 0
            steps.append((x - x[lineages["parent"]])[hidden])
            # The quantile of each wait, among those that end before the present.
            quantile = np.expm1(1.5 * rate * (end - start)) / np.expm1(-1.5 * rate * start)
            waits.append(quantile[hidden & (end > 0)])
    assert stats.kstest(np.concatenate(steps), stats.norm(math.log(0.9), 0.2).cdf).pvalue > 1e-3
    assert stats.kstest(np.concatenate(waits), "uniform").pvalue > 1e-3


def test_a_seed_gives_the_same_doomed_clades_with_avx512_as_without():
    def curves():
        sampler = sampler_for("(A:8,B:8);", 1e-4, 2, 0.2, 0.95, 0.7)
        assert sampler.draw(20)
        return sampler.curves(20)

    with portable_loops(without="dd_use_avx512"):
        narrow = curves()
    assert narrow[0].max() > 100
    np.testing.assert_array_equal(curves(), narrow)


def scores(lineages, model):
    """The slopes of a complete tree's log density in sigma, log alpha and epsilon."""
    x = lineages["log_rate"]
    surprise = ((x - x[lineages["parent"]])[1:] - model.drift) / model.sigma
    exposure = lineages["rate"] @ (lineages["start"] - lineages["end"])
    n_extinct = np.sum(lineages["fate"] == Fate.EXTINCT)
    return (
        np.sum(surprise**2 - 1) / model.sigma,
        surprise.sum() / model.sigma,
        n_extinct / model.epsilon - exposure,
    )


def slopes(likelihood, model):
    def at(name, step):
        moved = model._replace(**{name: getattr(model, name) + step})
        return likelihood.evaluate(moved, Accuracy(2, 1), np.random.default_rng(1))[0]

    return np.array([(at(name, 0.005) - at(name, -0.005)) / 0.01 for name in model._fields[:3]])


@pytest.mark.parametrize(
    ("way", "fractions", "sigma", "loops"),
    [
        ("steps", [0.3], 0.4, nullcontext),
        ("stiff steps", [0.3], 0.4, nullcontext),
        ("propagators", [1.0], 0.4, nullcontext),
        ("propagators", [0.3], 0.4, portable_loops),
        ("propagators", [0.3], 0.9, nullcontext),
        ("propagators", np.geomspace(0.2, 1, 150), 0.4, nullcontext),
    ],
    ids=["steps", "stiff steps", "all sampled", "portable", "wide kernel", "mixed tables"],
)
def test_the_mean_score_of_drawn_trees_is_the_slope_of_the_likelihood(
    way, fractions, sigma, loops, monkeypatch
):
    """The tree has more branches than are walked at once."""
    force_crossing(monkeypatch, way)
    known = {"lambda0": 0.5, "sigma": 0.3, "alpha": 0.9, "epsilon": 0.6}
    tree = dd.simulate_clads(n_tips=150, random_state=1, **known).reconstructed
    labels = [tip.taxon.label for tip in tree.leaf_node_iter()]
    by_tip = dict(zip(labels, np.broadcast_to(fractions, 150), strict=True))
    ours = Likelihood(TreeData.checked(tree, by_tip).resolved(0), False)
    model = Parameters.checked(lambda0=1, sigma=sigma, alpha=0.85, epsilon=0.8)
    expected = slopes(ours, model)
    with loops():
        sampler = ours.evaluate(model, Accuracy(), np.random.default_rng(1))[1]
        drawn = [scores(fixed.drawn(sampler).lineages(), model) for _ in range(1000)]
    assert_agree(independent_mean(drawn), (expected, 0))


@pytest.mark.parametrize("way", ["implicit steps", "stiff steps", "propagators"])
def test_cascades_from_a_very_fast_root_have_the_length_that_the_likelihood_implies(
    way, monkeypatch
):
    force_crossing(monkeypatch, way)
    model = Parameters.checked(lambda0=1e4, sigma=0.3, alpha=0.85, epsilon=0.93)
    ours = Likelihood(TreeData.checked(newick(SIX_TIPS), 0.8).resolved(0), False)
    expected = slopes(ours, model)
    sampler = ours.evaluate(model, Accuracy(0, 1), np.random.default_rng(1))[1]
    drawn = [fixed.drawn(sampler).lineages() for _ in range(1500)]
    assert np.mean([lineages["observed"].sum() for lineages in drawn]) > 100
    assert_agree(independent_mean([scores(lineages, model) for lineages in drawn]), (expected, 0))


def early_burst(monkeypatch, way, accuracy, epsilon):
    """Below splits so near the crown, D rises with the rate, but only for an instant."""
    text = "(A:4,((B:3.39,C:3.39):0.601,(D:3.975,(E:3.83,(F:3.8,(G:3.7,H:3.7):0.1):0.03):0.145)"
    data = TreeData.checked(newick(text + ":0.016):0.009);"), 0.6)
    prior = dd.ClaDSPrior(lambda0=stats.lognorm(0.5))
    root = prepare_prior(prior, "clads2", "survival", data, False).marginals["lambda0"].table
    likelihood = Likelihood(data.resolved(0), True, root, (-1.75, 1.75))
    model = Parameters(2.4, -1.5, epsilon, None)
    with monkeypatch.context() as patch:
        force_crossing(patch, way)
        return likelihood.evaluate(model, accuracy, np.random.default_rng(1))


@pytest.mark.parametrize("epsilon", [0.5, 1.8])
def test_stiff_steps_damp_what_lies_at_the_fastest_rates(epsilon, monkeypatch):
    ours = early_burst(monkeypatch, "stiff steps", Accuracy(), epsilon)[0]
    exact = early_burst(monkeypatch, "implicit steps", Accuracy(2, 2), epsilon)[0]
    assert ours == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("epsilon", [0.5, 1.8])
def test_no_path_is_lured_to_the_fastest_rates_within_a_long_step(epsilon, monkeypatch):
    def paths(way, accuracy):
        sampler = early_burst(monkeypatch, way, accuracy, epsilon)[1]
        for _ in range(600):
            assert sampler.draw()
            lineages = sampler.lineages()
            log_rates = lineages["log_rate"][lineages["observed"] > 0]
            yield len(log_rates), log_rates.max()

    ours = independent_mean(list(paths("stiff steps", Accuracy())))
    assert_agree(ours, independent_mean(list(paths("implicit steps", Accuracy(1, 1)))))


@pytest.mark.parametrize("way", ["steps", "propagators", "constant rates"])
@pytest.mark.parametrize(
    "fraction",
    [0.3, dict.fromkeys("ABCDEFGH", 0.9) | dict.fromkeys("IJKL", 0.1)],
    ids=["one fraction", "by clade"],
)
def test_lineages_that_are_only_counted_give_the_curves_of_those_that_are_kept(
    way, fraction, monkeypatch
):
    force_crossing(monkeypatch, way)
    sigma, alpha = (0, 1) if way == "constant rates" else (0.4, 0.9)
    sampler, means = sampler_for(TWELVE_TIPS, fraction, 2, sigma, alpha, 0.8), []
    for n_slices in (7, None):
        rows = [
            np.c_[sampler.rates(), sampler.curves(7)] for _ in range(4000) if sampler.draw(n_slices)
        ]
        assert len(rows) == 4000
        mean, error = independent_mean(np.log(rows))
        means.append((mean, error + 1e-7))  # counted rates are in single precision
    assert_agree(*means)


def test_a_cherry_may_split_at_a_rate_beyond_its_window(monkeypatch):
    """The likelihood counts such rates, so a finer grid would not show that draws lack them."""

    def log_rates(**forced):
        force_crossing(monkeypatch, "propagators")
        plan = GridPlanner.grid
        monkeypatch.setattr(GridPlanner, "grid", lambda *given: plan(*given) | forced)
        sampler = sampler_for("(((A:0.02,B:0.02):3.5,C:3.52):0.48,D:4);", 0.1, 0.3, 0.5, 1, 0.5)
        sampler.leave_out_doomed_clades()
        monkeypatch.undo()
        return independent_mean(
            [np.log(sampler.rates()[1, 2]) for _ in range(4000) if sampler.draw(1)]
        )

    assert_agree(log_rates(usual_low=-3.0, usual_high=0.5, headroom=-9.0), log_rates())


def test_a_cascade_just_below_the_crown_is_not_counted_at_the_crown():
    """Its splits are closer to the crown than single precision can tell."""
    sampler = sampler_for(SIX_TIPS, 0.8, 1e8, 0.5, 0.7, 0.9)
    for _ in range(50):
        assert sampler.draw(50)
        assert sampler.curves(50)[0, 0] == 2


def test_a_walk_that_explodes_is_not_passed_off_as_a_draw():
    assert not sampler_for("(A:4,B:4);", 0.5, 406, 0.1, 2, 3).draw(4)


@pytest.mark.parametrize(("sigma", "error"), [(5, 0.002), (0.3, 0.0015), (1e-3, 5e-6), (0, 0)])
def test_rounding_of_rates_is_slight_and_unbiased(sigma, error):
    rates = np.exp(np.random.default_rng(1).uniform(-85, 85, 10_000)).astype(np.float32)
    changes = rounded(rates, sigma).astype(float) / rates - 1
    assert error / 4 <= np.abs(changes).max() <= error
    assert abs(changes.mean()) <= error / 30
