"""A large tree that is put to a fit gets a pass for only some of the draws."""

import numpy as np
import pytest
from scipy import special, stats

import dendropy_diversification as dd
from dendropy_diversification.clads import other_trees
from dendropy_diversification.clads.other_trees import log_mean_exp, representatives
from tests.clads.helpers import fit

POINTS = np.random.default_rng(1).standard_normal((600, 4))
X, Y = POINTS.T[:2]
NOISE = np.random.default_rng(2).standard_normal(600)


@pytest.fixture(scope="module")
def clads():
    return fit(dd.datasets.load_tree(), 0.8)


def test_representatives_are_nearer_the_whole_than_a_random_choice():
    chosen = representatives(POINTS, 80)
    assert len(set(chosen)) == 80
    # A random choice would miss by about 0.1, 0.08 and 0.09.
    assert np.abs(POINTS[chosen].mean(axis=0) - POINTS.mean(axis=0)).max() < 0.04
    assert np.abs(POINTS[chosen].std(axis=0) - POINTS.std(axis=0)).max() < 0.06
    assert stats.ks_2samp(POINTS[chosen], POINTS).statistic.max() < 0.06


@pytest.mark.parametrize("points", [np.empty((50, 0)), POINTS[:5].repeat(600, axis=0)])
def test_representatives_of_equal_points_are_distinct(points):
    assert len(set(representatives(points, 20))) == 20


@pytest.mark.parametrize(
    ("values", "most_calls"),
    [
        (-0.5 * (POINTS**2).sum(axis=1) + 0.02 * NOISE, 60),
        (80 * X - 5 * Y**2 + np.sin(3 * Y), 60),
        (3 * np.sin(2 * X) * Y, 600),
        (4 * NOISE, 600),
        (np.where(X > 0, -np.inf, Y), 600),
        (np.full(600, -np.inf), 600),
    ],
    ids=["smooth", "one draw counts", "wavy", "noise", "partly impossible", "impossible"],
)
def test_few_calls_give_the_log_mean_or_more_are_made(values, most_calls):
    for seed in range(5):
        calls = []

        def function(index, calls=calls):
            calls.append(index)
            return values[index]

        found = log_mean_exp(function, POINTS, 0, np.random.default_rng(seed))
        assert found == pytest.approx(special.logsumexp(values) - np.log(600), abs=0.06)
        assert len(set(calls)) == len(calls) <= most_calls


def test_some_passes_give_the_score_and_rates_of_all(clads, monkeypatch):
    def results():
        tree = clads.predict(dd.datasets.load_tree(), 0.5, output="flat")
        rows = [[at["rate"], *at["rate_95%_HPD"]] for at in tree.annotations.values()]
        return clads.score(dd.datasets.load_tree(), 0.5), np.log(rows)

    score, rates = results()
    monkeypatch.setattr(clads, "seed_", 2)
    again = results()[1]
    monkeypatch.setattr(other_trees, "_CHEAP", 0)
    quick_score, quick = results()
    assert quick_score == pytest.approx(score, abs=0.06)
    np.testing.assert_array_equal(quick[0], rates[0])
    # Another seed shows the Monte Carlo error of a pass for every draw.
    assert np.all(np.linalg.norm(quick - rates, axis=0) < 2 * np.linalg.norm(again - rates, axis=0))
