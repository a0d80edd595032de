import dendropy
import numpy as np
import pytest
import scipy.stats
from scipy.integrate import solve_ivp

import dendropy_diversification as dd
from dendropy_diversification.fbd.likelihood import tree_log_likelihood
from dendropy_diversification.trees.flat import flatten
from tests.fbd.helpers import DATA, by_chain

# Splits at 4 and 1.5, a sampled ancestor at 3, a fossil tip at 2.5 and two living tips.
NEWICK = "(((a:1.5,b:1.5):1.5,s:0):1,f:1.5)"
EXTINCT = DATA / "extinct_clade_tree.tre"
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


def test_a_process_without_living_samples_stops_at_the_youngest_tip():
    model = {"speciation": 0.5, "extinction": 0.4, "fossil": 0.3, "extant_sampling": 0}
    shifted = tree_log_likelihood(tree(NEWICK), end_age=66, origin=71, **model)
    assert shifted == pytest.approx(tree_log_likelihood(tree(NEWICK), origin=5, **model))


def extinct_clade(birth, death, fossil, origin, rho=1):
    """The log density of extinct_clade_tree.tre, ending at 66, by Stadler's (2010) closed forms."""
    c1 = np.sqrt((birth - death - fossil) ** 2 + 4 * birth * fossil)
    c2 = -(birth - death - 2 * birth * rho - fossil) / c1

    def p(t):
        fading = np.exp(-c1 * t) * (1 - c2)
        return (birth + death + fossil + c1 * (fading - 1 - c2) / (fading + 1 + c2)) / (2 * birth)

    def log_q(t):
        return -c1 * t - 2 * np.log(np.exp(-c1 * t) * (1 - c2) + 1 + c2)

    total = log_q(origin) - np.log(1 - p(origin))
    for depth in (0, 3, 5, 7, 1):
        total += np.log(birth) + log_q(77 - depth)
    for depth in (8, 10, 8, 11, 7, 3):
        total += np.log(fossil * p(77 - depth)) - log_q(77 - depth)
    return total


@pytest.mark.parametrize("rho", ["auto", 1, 0.3])
@pytest.mark.parametrize("rates", [(0.5, 0.3, 0.2), (0.02, 0.01, 0.01)])
def test_an_extinct_clade_leaves_no_sample_until_the_present(rates, rho):
    model = dict(zip(RATES, rates, strict=True)) | {"origin": 80, "end_age": 66}
    density = dd.read_tree(EXTINCT).diversification.fbd_log_likelihood(**model, extant_sampling=rho)
    assert density == pytest.approx(extinct_clade(*rates, 80, 1 if rho == "auto" else rho))


def test_an_extinct_clade_has_the_posterior_of_the_closed_form():
    rate, rng = scipy.stats.lognorm(1, scale=0.2), np.random.default_rng(1)
    points = np.vstack([rate.rvs((3, 200_000), random_state=rng), rng.uniform(77, 100, 200_000)])
    weights = np.exp(extinct_clade(*points))
    fit = by_chain(prior=dd.FBDPrior(rate, rate, rate, 100), min_ess=1500).fit(EXTINCT, end_age=66)
    names = (*(f"{name}_rate" for name in RATES), "origin")
    draws = np.dstack([fit.posterior_[name] for name in names])
    error = draws.std(axis=(0, 1)) * np.sqrt(1 / 1500 + np.sum(weights**2) / weights.sum() ** 2)
    difference = draws.mean(axis=(0, 1)) - np.average(points, axis=1, weights=weights)
    np.testing.assert_array_less(np.abs(difference), 3.5 * error)


def test_an_extinct_clade_does_not_grow():
    fit = by_chain(min_ess=200).fit(EXTINCT, end_age=66, extant_sampling=1)
    assert abs(fit.rates()["net_diversification"].item()) < 0.06
    assert fit.posterior_["n_lineages"].sel(age=0).max() == 0
    assert min(node.annotations.get_value("age") for node in fit.predict()) == 66
    by_stage = by_chain(intervals="stages", min_ess=20, max_rhat=1.3).fit(EXTINCT, end_age=66)
    assert by_stage.intervals_.names == ["Campanian", "Maastrichtian", "after 66"]


def test_living_tips_that_end_a_little_short_are_not_taken_for_fossils():
    short = dd.read_tree(DATA / "living_tips_short.tre")
    with pytest.raises(dd.InputError, match="extend_tips"):
        by_chain().fit(short)
    with pytest.raises(dd.InputError, match="extend_tips"):
        short.diversification.fbd_log_likelihood(speciation=1, extinction=1, fossil=1)
    fit = by_chain(min_ess=200).fit(dd.extend_tips(short))
    assert "15 living tips, 0 fossil tips" in fit.notes_[0]
    assert fit.rates()["extinction_rate"].item() < 0.15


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
    fit = by_chain(intervals=[2], prior=dd.FBDPrior(rate, rate, rate, 6), min_ess=2000)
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
    fit = by_chain(intervals=None, min_ess=100, max_rhat=1.05).fit(dated)
    assert fit.converged_
    assert counts in fit.notes_[0]
    assert 0.02 < fit.summary().loc["speciation_rate[all]", "median"] < 0.6
    painted = fit.predict().leaf_nodes()
    assert len(painted) == len(dated.leaf_nodes())
    assert all(tip.annotations.get_value("speciation_rate") > 0 for tip in painted)


def sparse_tree():
    """Sixty fossil tips from a clade of thousands, with a turnover of 1."""
    rng = np.random.default_rng(1)
    tips = [(f"t{k}", age) for k, age in enumerate(np.r_[0, rng.uniform(0, 100, 59)])]
    while len(tips) > 1:
        (a, first), (b, second) = (tips.pop(rng.integers(len(tips))) for _ in range(2))
        age = max(first, second) + rng.exponential(6)
        tips.append((f"({a}:{age - first},{b}:{age - second})", age))
    return tree(tips[0][0])


def test_a_clade_that_is_nearly_all_unseen_has_the_diversity_of_its_equations():
    """Given the tree, the hidden are a birth-death process into which its branches bud."""
    birth, death, fossil, dated = 1.0, 0.95, 1e-5, sparse_tree()
    fit = by_chain(intervals=None, prior=dd.FBDPrior(birth, death, fossil), min_ess=400)
    posterior = fit.fit(dated, end_age=1, extant_sampling=0).posterior_
    events, origins = fit._model.events, posterior["origin"].values.ravel()
    ages, width = np.linspace(origins.max(), 1, 40_001, retstep=True)
    p = solve_ivp(
        lambda _, p: death - (birth + death + fossil) * p + birth * p**2,
        ages[[-1, 0]],
        [1],
        t_eval=ages[::-1],
        rtol=1e-10,
        atol=1e-13,
    ).y[0, ::-1]
    begun, splits, ends = (
        np.r_[0, np.histogram(-one, -ages)[0]]
        for one in (origins, events.splits, events.last_finds)
    )
    sampled = np.cumsum(begun / len(origins) + splits - ends)
    growth = np.exp(np.cumsum((death / p - birth * p) * width))
    hidden = growth * np.cumsum((ends - 2 * birth * p * sampled * width) / growth)
    drawn = posterior["n_lineages"][:, :, 50:]
    expected = np.interp(drawn["age"], ages[::-1], (hidden + sampled)[::-1])
    assert expected.max() > 20_000
    np.testing.assert_allclose(drawn.mean(("chain", "draw")), expected, rtol=0.05)
    np.testing.assert_allclose(drawn.median(("chain", "draw")), expected, rtol=0.05)


def test_a_tree_without_sampled_ancestors_mixes_along_its_ridge():
    fit = by_chain(intervals=20, min_ess=200, max_rhat=1.03)
    assert fit.fit(sparse_tree(), end_age=1, extant_sampling=0).info_["n_sweeps"] < 2000


def test_bounded_priors_on_a_tree_match_importance_sampling():
    """The rates bounce off their bounds, under a mass matrix that couples them."""
    rate, rng = scipy.stats.uniform(0.1, 0.15), np.random.default_rng(1)
    points = np.vstack([rate.rvs((3, 200_000), random_state=rng), rng.uniform(77, 100, 200_000)])
    weights = np.exp(extinct_clade(*points))
    fit = by_chain(prior=dd.FBDPrior(rate, rate, rate, 100), min_ess=3000).fit(EXTINCT, end_age=66)
    draws = np.dstack([fit.posterior_[f"{name}_rate"] for name in RATES])
    error = draws.std(axis=(0, 1)) * np.sqrt(1 / 3000 + np.sum(weights**2) / weights.sum() ** 2)
    difference = draws.mean(axis=(0, 1)) - np.average(points[:3], axis=1, weights=weights)
    np.testing.assert_array_less(np.abs(difference), 3.5 * error)


def test_extinction_fixed_at_next_to_nothing_leaves_the_other_rates_free():
    def speciation(extinction):
        fit = by_chain(intervals=None, prior=dd.FBDPrior(extinction=extinction), min_ess=1000)
        return np.log(fit.fit(tree(NEWICK)).posterior_["speciation_rate"].values)

    small, tiny = speciation(1e-8), speciation(1e-20)
    assert tiny.mean() == pytest.approx(small.mean(), abs=4 * small.std() * np.sqrt(2 / 1000))
    assert tiny.std() == pytest.approx(small.std(), rel=0.15)
