import dendropy
import numpy as np
import pytest
import scipy.stats
from scipy.integrate import solve_ivp

import dendropy_diversification as dd
from dendropy_diversification.fbd.likelihood import tree_log_likelihood
from dendropy_diversification.trees.flat import flatten
from tests.fbd.helpers import estimator

# Splits at 4 and 1.5, a sampled ancestor at 3, a fossil tip at 2.5 and two living tips.
NEWICK = "(((a:1.5,b:1.5):1.5,s:0):1,f:1.5)"
RATES = {"speciation": (0.7, 0.3), "extinction": (0.4, 0.8), "fossil": (0.5, 1.1)}


def tree(newick):
    return dendropy.Tree.get(data=f"{newick};", schema="newick")


def by_integration(rho):
    """p and log q at each age, from their equations, with a change of rates at age 2."""

    def slopes(age, y):
        birth, death, fossil = (rate[int(age < 2)] for rate in RATES.values())
        total = birth + death + fossil
        return [death - total * y[0] + birth * y[0] ** 2, 2 * birth * y[0] - total]

    return solve_ivp(slopes, (0, 6), [1 - rho, 0], dense_output=True, rtol=1e-10, atol=1e-12).sol


def test_likelihood_multiplies_branches_and_events():
    curves = by_integration(0.6)
    p, q = (lambda age: curves(age)[0]), (lambda age: np.exp(curves(age)[1]))
    left = q(4) / q(1.5) * 0.5 * 0.3 * (0.6 * q(1.5)) ** 2
    right = q(4) / q(2.5) * 0.5 * p(2.5)

    def density(newick, **options):
        model = {**RATES, "intervals": [2], "extant_sampling": 0.6, **options}
        return np.exp(tree(newick).diversification.fbd_log_likelihood(**model))

    from_origin = q(5) / q(4) * 0.7 * left * right
    assert density(NEWICK, origin=5, condition="none") == pytest.approx(from_origin, rel=1e-6)
    assert density(f"{NEWICK}:1") == pytest.approx(from_origin / (1 - p(5)), rel=1e-6)
    assert density(NEWICK) == pytest.approx(left * right / (1 - p(4)) ** 2, rel=1e-6)
    assert density("(((a:1.5,b:1.5):1.5)s:1,f:1.5)") == density(NEWICK)
    with pytest.raises(dd.InputError, match="origin"):
        density(NEWICK, origin=3)


def test_an_extinct_clade_is_dated_by_its_youngest_tip():
    model = {"speciation": 0.5, "extinction": 0.4, "fossil": 0.3}
    shifted = tree_log_likelihood(tree(NEWICK), end_age=66, origin=71, **model)
    assert shifted == pytest.approx(
        tree_log_likelihood(tree(NEWICK), extant_sampling=0, origin=5, **model)
    )


def test_posterior_matches_importance_sampling_of_the_likelihood():
    rate, rng, flat = (
        scipy.stats.gamma(4, scale=0.15),
        np.random.default_rng(1),
        flatten(tree(NEWICK)),
    )
    points = np.column_stack([rate.rvs((2000, 6), random_state=rng), rng.uniform(4, 6, 2000)])
    weights = np.exp(
        [
            tree_log_likelihood(
                flat,
                **dict(zip(RATES, point[:6].reshape(3, 2), strict=True)),
                origin=point[6],
                intervals=[2],
                extant_sampling=0.6,
            )
            for point in points
        ]
    )
    fit = estimator(intervals=[2], prior=dd.FBDPrior(rate, rate, rate, 6), min_ess=2000)
    posterior = fit.fit(tree(NEWICK), extant_sampling=0.6).posterior_
    draws = np.dstack([posterior[name] for name in (*(f"{n}_rate" for n in RATES), "origin")])
    error = draws.std(axis=(0, 1)) * np.sqrt(1 / 2000 + np.sum(weights**2) / weights.sum() ** 2)
    difference = draws.mean(axis=(0, 1)) - np.average(points, axis=0, weights=weights)
    np.testing.assert_array_less(np.abs(difference), 3.5 * error)
    assert posterior["n_lineages"].sel(age=0).min() == 2


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("revbayes_bears.mcc.tre", "8 living tips, 7 fossil tips and 5 sampled"),
        ("revbayes_crocs_T1.tre", "15 living tips, 127 fossil tips and 0 sampled"),
        ("beast2_penguins_fossiltips_MCC.t", "19 living tips"),
    ],
)
def test_published_trees_with_fossils_are_fitted_and_painted(shared, name, counts):
    dated = dd.read_tree(shared / "data/trees/formats" / name)
    fit = estimator(intervals=None, min_ess=100, max_rhat=1.05).fit(dated)
    assert fit.converged_
    assert counts in fit.notes_[0]
    assert 0.02 < fit.summary().loc["speciation_rate[all]", "median"] < 0.6
    painted = fit.predict().leaf_nodes()
    assert len(painted) == len(dated.leaf_nodes())
    assert all(tip.annotations.get_value("speciation_rate") > 0 for tip in painted)
