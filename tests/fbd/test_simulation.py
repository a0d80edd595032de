"""The simulator against closed forms. Tolerances are four standard errors."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import dendropy_diversification as dd


def simulate(speciation, extinction, fossil, **settings):
    settings = {"start_age": 10, "kappa": 4000, "random_state": 1} | settings
    record, history = dd.simulate_fossils(speciation, extinction, fossil, **settings)
    return record.occurrences, history


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) < 4 * values.std() / math.sqrt(len(values))


def assert_count(count, expected):
    assert abs(count - expected) < 4 * math.sqrt(expected)


def counts_by_bin(rows, history):
    return pd.crosstab(rows["taxon"], rows["min_age"]).reindex(history.index, fill_value=0)


def test_effort_multiplies_each_bins_finds():
    rows, history = simulate(0, 0, 0.2, bins=[6, 2], effort=[3, 0, 1])
    assert set(rows["min_age"]) == {0, 6}
    assert_count((rows["min_age"] == 6).sum(), len(history) * 0.2 * 4 * 3)
    assert_count((rows["min_age"] == 0).sum(), len(history) * 0.2 * 2)
    rows, _ = simulate(0, 0, 0.2, effort=pd.Series([0, 2], [0, 10]))
    assert_mean(rows["min_age"], 20 / 3)


@pytest.mark.parametrize("dating", [{"bins": [5]}, {"patch_length": 5}])
def test_patchy_counts_are_independent_negative_binomials(dating):
    rows, history = simulate(0, 0, [0.2, 0.6, 0.4], intervals=[7.5, 5], patchiness=1.5, **dating)
    counts = counts_by_bin(rows.assign(min_age=rows["min_age"] // 5), history)
    empty = (1 + 2 * 1.5**2) ** -(1.5**-2)
    for column in counts:
        assert_mean(counts[column], 2)
        assert_mean(counts[column] == 0, empty)
    assert_mean(counts.sum(axis=1) == 0, empty**2)


def test_the_hat_shapes_whole_lives_and_keeps_their_finds():
    rows, history = simulate(0.5, 0.5, 1, hat=0.7, kappa=600)
    whole = history.query("birth_age < 10 and extinction_age > 0")
    assert_count(whole["n_fossils"].sum(), (whole["birth_age"] - whole["extinction_age"]).sum())
    finds = rows.join(whole, "taxon", how="inner")
    place = (finds["birth_age"] - finds["min_age"]) / (finds["birth_age"] - finds["extinction_age"])
    assert stats.kstest(place, lambda x: 0.3 * x + 0.7 * stats.beta.cdf(x, 3, 3)).pvalue > 0.001


@pytest.mark.parametrize("crowding", [0, 1e-9])
def test_a_pulse_kills_its_victims_two_thirds_through_the_hat(crowding):
    effects = {"speciation_effects": {"diversity": crowding}}
    rows, history = simulate(0.3, 0.1, 2, hat=1, kappa=300, pulses={4: 0.9}, **effects)
    victims = history.query("birth_age < 10 and extinction_age == 4")
    hat, lengths = stats.beta(3, 3), 1.5 * (victims["birth_age"] - 4)
    assert_count(victims["n_fossils"].sum(), 2 * lengths.sum() * hat.cdf(2 / 3))
    finds = rows.join(victims.assign(length=lengths), "taxon", how="inner")
    place = (finds["birth_age"] - finds["min_age"]) / finds["length"]
    assert stats.kstest(place, lambda x: hat.cdf(x) / hat.cdf(2 / 3)).pvalue > 0.001


@pytest.mark.parametrize("crowding", [0, 1e-9])
def test_lives_cut_by_the_window_have_unseen_ends(crowding):
    """In a short window a species' age is Exponential(λ), and its future Exponential(μ)."""
    effects = {"speciation_effects": {"diversity": crowding}}
    _, history = simulate(0.6, 0.1, 1000, hat=1, start_age=0.002, kappa=10_000, **effects)
    mean, _ = integrate.quad(lambda x: stats.beta.pdf(x, 3, 3) * 6 / (1 + 5 * x) ** 2, 0, 1)
    assert_mean(history["n_fossils"], 2 * mean)


def test_strays_fall_where_the_finds_are_alive_or_not():
    rows, history = simulate(0, 0, [0.6, 0.4], intervals=[5], pulses={5: 0.5}, stray_share=0.2)
    dead = history.index[history["extinction_age"] == 5]
    late_share = 2 * (len(history) - len(dead)) / (5 * len(history) - 2 * len(dead))
    too_late = rows["taxon"].isin(dead) & (rows["min_age"] < 5)
    assert_count(too_late.sum(), 0.2 * late_share * 3 * len(dead))
    assert_count(history["n_strays"].sum(), 0.2 * len(rows))


@pytest.mark.parametrize("crowding", [0, 1e-9])
def test_pulses_kill_their_share_of_those_alive(crowding):
    effects = {"extinction_effects": {"diversity": crowding}}
    _, history = simulate(0.1, 0.05, 0.1, pulses={7: 0.6, 2: 0.25}, kappa=2000, **effects)
    for age, killed in {7: 0.6, 2: 0.25}.items():
        alive = history.query(f"birth_age > {age} >= extinction_age")
        assert_mean(alive["extinction_age"] == age, killed)
    assert (history["birth_age"] > history["extinction_age"]).all()


@pytest.mark.parametrize(("shape", "crowding"), [(0.6, 0), (2.5, 0), (2.5, 1e-9)])
def test_lives_are_weibull_with_the_mean_that_extinction_gives(shape, crowding):
    effects = {"extinction_effects": {"diversity": crowding}}
    _, history = simulate(0.5, 0.5, 0.1, lifetime_shape=shape, kappa=600, **effects)
    early = history.query("4 < birth_age < 10")
    life = stats.weibull_min(shape, scale=2 / math.gamma(1 + 1 / shape))
    for length in (0.5, 2, 3.5):
        assert_mean(early["birth_age"] - early["extinction_age"] > length, life.sf(length))


def test_an_entering_species_has_spent_part_of_its_weibull_life():
    _, history = simulate(0.4, 0.5, 0.1, lifetime_shape=2, start_age=1)
    life = stats.weibull_min(2, scale=2 / math.gamma(1.5))
    surviving, _ = integrate.quad(
        lambda age: 0.4 * np.exp(life.logsf(age + 1) - life.logsf(age) - 0.4 * age), 0, 50
    )
    assert_mean(history.query("birth_age == 1")["extinction_age"] == 0, surviving)


def test_a_covariate_acts_on_each_rate_about_its_mean():
    warmth = pd.DataFrame({"top": [0, 5], "bottom": [5, 10], "warmth": [10, 14]})
    effects = {"speciation": 0.2, "extinction": -0.3, "fossil": 0.1}
    given = {f"{rate}_effects": {"warmth": effect} for rate, effect in effects.items()}
    rows, history = simulate(0.1, 0.1, 0.1, covariates=warmth, **given)
    events = history["birth_age"], history["extinction_age"], rows["min_age"]
    for young, excess in ((0, -2), (5, 2)):
        birth, death = (ages.clip(young, young + 5) for ages in events[:2])
        for ages, effect in zip(events, effects.values(), strict=True):
            expected = 0.1 * math.exp(effect * excess) * (birth - death).sum()
            assert_count(ages.between(young, young + 5, "neither").sum(), expected)


def test_a_trait_acts_on_extinction_and_fossilisation():
    effects = {"extinction_effects": {"large": 0.7}, "fossil_effects": {"large": -0.5}}
    _, history = simulate(0.1, 0.1, 0.3, traits={"large": stats.bernoulli(0.3)}, **effects)
    assert_mean(history["large"], 0.3)
    for large, species in history.groupby("large"):
        time = (species["birth_age"] - species["extinction_age"]).sum()
        assert_count((species["extinction_age"] > 0).sum(), 0.1 * math.exp(0.7 * large) * time)
        assert_count(species["n_fossils"].sum(), 0.3 * math.exp(-0.5 * large) * time)


def test_diversity_settles_to_its_stationary_distribution():
    effects = {"speciation_effects": {"diversity": -1}, "extinction_effects": {"diversity": 0.5}}
    _, history = simulate(2, 1, 0.01, kappa=10, start_age=300, **effects)
    n = np.arange(1, 100)
    weights = np.cumprod(np.r_[1, 2 * n * 11 / (1 + n) / ((n + 1) * np.sqrt((2 + n) / 11))])
    ages = np.arange(1, 290, 2)[:, None]  # several times the time to forget
    birth, death = history["birth_age"].to_numpy(), history["extinction_age"].to_numpy()
    assert_mean(((birth > ages) & (death < ages)).sum(1), np.average(np.r_[n, 100], None, weights))
    children = history.join(history.add_suffix("_of_parent"), "parent", how="inner")
    assert children.eval("birth_age_of_parent > birth_age > extinction_age_of_parent").all()
    assert history.query("sampled").eval("attachment_age >= birth_age").all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hat": 1.5}, "between 0 and 1"),
        ({"pulses": {12: 0.5}}, "between 10 and 0"),
        ({"pulses": {5: 50}}, "is a share"),
        ({"effort": [1, 2], "bins": [6, 3]}, "3 bins"),
        ({"patch_length": 2}, "patch_length is for"),
        ({"extinction_effects": {"diversty": 1}}, "Did you mean 'diversity'"),
        ({"fossil_effects": {"diversity": 1}}, "diversity on speciation"),
        ({"covariates": {"sea": pd.Series([1, 2], [0, 10])}}, "No rate has an effect of 'sea'"),
        ({"traits": {"mass": 3}}, "frozen SciPy"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(dd.InputError, match=message):
        simulate(0.1, 0.1, 1, **settings)
