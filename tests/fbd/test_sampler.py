import numpy as np
import pandas as pd
import pytest
import scipy.stats

import dendropy_diversification as dd
from benchmarks import fbd_calibration
from benchmarks.ranks import is_calibrated
from dendropy_diversification.fbd.augmentation.chains import RangeChain
from dendropy_diversification.fbd.augmentation.layout import lay_out
from dendropy_diversification.fbd.resolving import range_model
from dendropy_diversification.inference.diagnostics import bulk_ess
from tests.fbd.helpers import DATA, by_chain, record, weighted_histories


def run(fossils, prior, n_draws=4000, intervals=None, condition="none", **facts):
    settings = by_chain(intervals=intervals, prior=prior, condition=condition).get_params()
    chain = RangeChain(range_model(fossils, settings, **{"end_age": 0} | facts), 1, 0)
    chain.sweep(200)
    draws = []
    for _ in range(n_draws):
        chain.sweep(4)
        draws.append(chain.observe())
    return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


def assert_same_means(draws, expected, expected_error):
    """Column by column, within four standard errors."""
    draws = draws.astype(float)
    sizes = [bulk_ess(column[None]) if column.std() else np.inf for column in draws.T]
    error = np.hypot(draws.std(axis=0) / np.sqrt(sizes), expected_error)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), 4 * error + 1e-9)


def features(attachment, death):
    founder = attachment == attachment.max(axis=1, keepdims=True)
    return np.hstack([attachment, death, founder, death == 0])


@pytest.mark.parametrize("method", ["augmentation", "quadrature"])
@pytest.mark.parametrize("case", range(5))
def test_posterior_matches_the_reference(case, method):
    table = pd.read_csv(DATA / "fbd_posterior.tsv", sep="\t", keep_default_na=False)
    (sampling, extant, boundary), rows = list(table.groupby(list(table.columns[:3])))[case]
    rate = scipy.stats.expon()
    fit = by_chain(
        intervals=[float(boundary)] if boundary else None,
        sampling=sampling,
        prior=dd.FBDPrior(rate, rate, rate, max_origin=12),
        method=method,
        min_ess=1500,
    ).fit(
        DATA / "fbd_small.tsv",
        extant_sampling=extant if extant == "with_fossils" else float(extant),
        start_age=None,
    )
    for row in rows.itertuples():
        draws = fit.posterior_[row.parameter][..., row.interval]
        error = row.sd * np.sqrt(1 / row.effective_draws + 1 / 1500)
        assert float(draws.mean()) == pytest.approx(row.mean, abs=3.5 * error)
        assert float(draws.std()) == pytest.approx(row.sd, abs=5 * error)


def test_a_thin_record_matches_the_reference(shared):
    rate, fossil, variation = (
        scipy.stats.lognorm(sd, scale=median) for median, sd in ((0.3, 1), (0.3, 1.5), (1, 0.4))
    )
    prior = dd.FBDPrior(rate, rate, fossil, fossil_variation=variation)
    fit = by_chain(intervals=None, condition="none", prior=prior, min_ess=100, max_rhat=1.05)
    fit.fit(shared / "data/fossils/truth/pterosaurs_227_66.csv", 0, start_age=227, end_age=66)
    for row in pd.read_csv(DATA / "fbd_thin_posterior.tsv", sep="\t").itertuples():
        error = row.log_sd * np.hypot(0.05, 1 / np.sqrt(100))
        found = float(np.log(fit.posterior_[row.parameter]).mean())
        assert found == pytest.approx(row.log_mean, abs=3.5 * error)


def plain_sampler(first, last, birth, death, fossil, top, n_chains=3000):
    """Independent Metropolis chains on equation 3, with γ counted directly and ρ = 0."""
    rng = np.random.default_rng(1)
    c1 = np.sqrt((birth - death - fossil) ** 2 + 4 * birth * fossil)
    c2 = (fossil + death - birth) / c1

    def q(t):
        return 4 * np.exp(-c1 * t) / (np.exp(-c1 * t) * (1 - c2) + 1 + c2) ** 2

    def density(b, d):
        gamma = ((b[:, None] > b[..., None]) & (b[..., None] > d[:, None])).sum(axis=2)
        gamma += b == b.max(axis=1, keepdims=True)
        q_tilde = np.sqrt(q(d) * np.exp(-(birth + death + fossil) * d))
        # A negative death, uniform on (-1, 0), stands for being alive.
        return np.prod(gamma * q(b) * np.where(d < 0, 1, death / q_tilde), axis=1)

    ages = [rng.uniform(first.max(), top, (n_chains, len(first))), np.zeros((n_chains, len(first)))]
    current = density(*ages)
    for step in range(150 * len(first)):
        side, i = divmod(step % (2 * len(first)), len(first))
        trial = [ages[0].copy(), ages[1].copy()]
        trial[side][:, i] = rng.uniform(*[(first[i], top), (-1, last[i])][side], n_chains)
        proposed = density(*trial)
        moved = rng.random(n_chains) * current < proposed
        ages[side][moved], current[moved] = trial[side][moved], proposed[moved]
    return ages[0], np.maximum(ages[1], 0)


def test_founder_and_ages_match_a_plain_sampler():
    first, last = np.array([4, 3.8, 3.3, 1.2, 1]), np.array([3.5, 3.8, 3, 0.4, 1])
    fossils = record(**{f"t{i}": {*ages} for i, ages in enumerate(zip(first, last, strict=True))})
    draws = run(fossils, dd.FBDPrior(0.7, 0.5, 0.4, max_origin=7), start_age=None)
    plain = features(*plain_sampler(first, last, 0.7, 0.5, 0.4, 7))
    assert np.sum(plain[:, 10:15].mean(axis=0) > 0.05) >= 3
    assert_same_means(
        features(draws["attachment_age"], draws["extinction_age"]),
        plain.mean(axis=0),
        (plain.std(axis=0) + 0.05) / np.sqrt(len(plain)),
    )


@pytest.mark.parametrize(
    "fossils",
    [
        record(["c"], a=[(2, 4)] * 6, b=[(0.5, 3.5)], c=[(1, 3), 0.5]),
        record(None, "ranges", a=[(2, 4), (1, 3)], b=[(0.5, 3.5)], c=[2.5, (1, 2.5)]),
        record(None, "ranges", a=[(1, 3), 1], b=[(3, 4), (0.5, 1)]),
        record([], "presence", a=[(3, 4), (1, 2)], b=[(1, 2)], c=[(0, 1), (1, 2)]),
    ],
    ids=["occurrences", "overlapping ranges", "half-exact ranges", "presence"],
)
def test_binned_ages_in_a_window_match_the_closed_form(fossils):
    draws = run(fossils, dd.FBDPrior(0.7, 0.9, 0.8, kappa=1.5), start_age=4)
    model = {"speciation": 0.7, "extinction": 0.9, "fossil": 0.8, "kappa": 1.5}
    means = [
        np.average(features(attachment, death), axis=0, weights=weight)
        for attachment, death, weight in zip(
            *weighted_histories(fossils, 4, True, 11, **model), strict=True
        )
    ]
    assert_same_means(
        features(draws["attachment_age"], draws["extinction_age"]),
        np.mean(means, axis=0),
        np.std(means, axis=0, ddof=1) / np.sqrt(7),
    )


@pytest.mark.parametrize("sampling", ["occurrences", "ranges"])
def test_speciation_across_a_gap_matches_the_closed_form(sampling):
    """Either a death or a stem of unsampled ancestors may bridge it, and bins hide the births."""
    fossils = record([], sampling, a=[(5, 6), (4, 6)], b=[(0.5, 2.5), (0.5, 1)])
    prior = dd.FBDPrior(scipy.stats.uniform(0.2, 2), 0.9, 0.4, kappa=0.5)
    draws = run(fossils, prior, start_age=6)
    points, widths = np.polynomial.legendre.leggauss(6)
    totals = moments = 0
    for rate, width in zip(1.2 + points, widths, strict=True):
        attachment, death, weight = weighted_histories(
            fossils, 6, True, 11, speciation=rate, extinction=0.9, fossil=0.4, kappa=0.5
        )
        values = np.dstack([attachment, death, np.full_like(weight, rate)])
        moments += width * np.einsum("sp,spv->sv", weight, values)
        totals += width * weight.sum(axis=1, keepdims=True)
    assert_same_means(
        np.hstack(
            [draws[name] for name in ("attachment_age", "extinction_age", "speciation_rate")]
        ),
        np.mean(moments / totals, axis=0),
        np.std(moments / totals, axis=0, ddof=1) / np.sqrt(7),
    )


def test_gaps_in_a_record_do_not_slow_the_rates():
    ages = np.repeat([2, 20, 45, 60, 90], 6) + np.tile(np.arange(6) / 3, 5)
    fossils = record([], **{f"t{i}": [age] for i, age in enumerate(ages)})
    rate = scipy.stats.expon(scale=0.2)
    draws = run(fossils, dd.FBDPrior(rate, rate, rate, max_origin=200), 1000, start_age=None)
    assert bulk_ess(draws["extinction_rate"].T) > 250


def test_varying_fossil_rates_match_rejection_sampling():
    """Among many simulated windows, those with the same record are draws from its posterior."""
    n_windows, kappa = 150_000, 1.2
    _, species = dd.simulate_fossils(
        0.9,
        1.0,
        0.8,
        start_age=2,
        kappa=kappa * n_windows,
        fossil_variation=1.6,
        extant_sampling=0,
        random_state=1,
    )
    parent = species.index.get_indexer(species["parent"])
    window = np.random.default_rng(1).integers(n_windows, size=len(species))
    while np.any(window != (inherited := np.where(parent < 0, window, window[parent]))):
        window = inherited
    species["window"] = window
    found = species[species["sampled"]].sort_values(["window", "n_fossils"])
    finds = found.groupby("window")["n_fossils"]
    alike = found[(finds.transform("size") == 2) & (finds.transform("min") == 1)]
    alike = alike[alike.groupby("window")["n_fossils"].transform("max") == 4]
    midway = species[(species["birth_age"] > 1) & (species["extinction_age"] < 1)]
    truth = np.column_stack(
        [
            features(
                *(alike[f"{n}_age"].to_numpy().reshape(-1, 2) for n in ("attachment", "extinction"))
            ),
            np.bincount(midway["window"], minlength=n_windows)[alike["window"][::2]],
        ]
    )
    assert len(truth) > 700

    prior = dd.FBDPrior(0.9, 1.0, 0.8, kappa=kappa, fossil_variation=1.6)
    draws = run(record(a=[(0, 2)], b=[(0, 2)] * 4), prior, start_age=2)
    ours = features(draws["attachment_age"], draws["extinction_age"])
    assert_same_means(
        np.column_stack([ours, draws["n_lineages"][:, 50]]),
        truth.mean(axis=0),
        truth.std(axis=0) / np.sqrt(len(truth)),
    )


def test_ranks_are_uniform_and_a_wrong_model_is_caught():
    study = fbd_calibration.STUDIES["occurrences, binned, defaults"]
    assert is_calibrated(fbd_calibration.calibrate(study, 50, 1, n_draws=29))
    wrong = fbd_calibration.PLANTED
    assert not is_calibrated(fbd_calibration.calibrate(wrong, 40, 1, n_draws=19, thin=10))


@pytest.mark.parametrize("variation", [None, 0])
def test_extra_rounds_for_poor_intervals_leave_the_posterior_alone(variation, monkeypatch):
    fossils, _ = dd.simulate_fossils(
        0.9, 0.5, 1, start_age=5, bins=range(7), fossil_variation=1, min_taxa=30, random_state=4
    )
    settings = by_chain(
        intervals=[1, 2, 3], prior=dd.FBDPrior(fossil_variation=variation)
    ).get_params()
    results = []
    for fewest in (10**6, 1):
        monkeypatch.setattr(
            "dendropy_diversification.fbd.augmentation.layout._FEWEST_TO_FOCUS", fewest
        )
        monkeypatch.setattr("dendropy_diversification.fbd.augmentation.layout._FOCUS_SHARE", 0.5)
        model = range_model(fossils, settings, start_age=None)
        assert (lay_out(model).n_focus > 0) == (fewest == 1)
        chain, draws = RangeChain(model, 1, 0), []
        for _ in range(1000):
            chain.sweep(2 if fewest == 1 else 6)
            draws.append(np.log(np.hstack([*chain.observe_parameters().values()])))
        results.append(np.array(draws[100:]))
    plain, focused = results
    errors = [column.std() / np.sqrt(bulk_ess(column[None])) for column in plain.T]
    assert_same_means(focused, plain.mean(axis=0), errors)


@pytest.mark.parametrize("start_age", ["auto", None])
def test_a_chain_resumes_bit_for_bit_however_its_sweeps_are_split(start_age):
    fossils, _ = dd.simulate_fossils(1, 0.8, 0.5, start_age=6, kappa=6, bins=[2, 4], random_state=1)
    model = range_model(fossils, by_chain(intervals=[3]).get_params(), start_age=start_age)
    whole, paused, resumed = (RangeChain(model, seed, 0) for seed in (1, 1, 2))
    whole.sweep(60)
    for n_sweeps in (1, 22):
        paused.sweep(n_sweeps)
    resumed.sweep(3)
    resumed.set_state(paused.get_state())
    resumed.sweep(37)
    np.testing.assert_equal(resumed.observe(), whole.observe())
    np.testing.assert_equal(resumed.get_state(), whole.get_state())
