"""A taxon is living, extinct or of unknown status."""

import numpy as np
import pandas as pd
import pytest

import dendropy_diversification as dd
from dendropy_diversification.fbd.outputs.classical import classical_rates
from dendropy_diversification.report import methods_fbd
from tests.fbd.helpers import DATA, by_chain, record, weighted_histories
from tests.fbd.test_sampler import assert_same_means, features, run

RATES = {"speciation": 0.7, "extinction": 0.5, "fossil": 0.4}
QUICK = {"min_ess": 100, "max_rhat": 1.1, "n_chains": 2}
FINDS = {"a": [3, 1], "b": [2.5], "c": [(0.5, 1.5)]}


@pytest.mark.parametrize("extant_sampling", ["auto", 1, 0.6])
@pytest.mark.parametrize("death", [0, 0.4])
def test_an_unknown_status_is_the_sum_over_both_known_ones(extant_sampling, death):
    living, extinct, unknown = np.exp(
        [
            dd.fbd_range_log_likelihood(
                fossils, [4, 2.8, 2], [death, 2, 0], extant_sampling=extant_sampling, **RATES
            )
            for fossils in (
                record(["a", "c"], **FINDS),
                record(["c"], **FINDS),
                record(["c"], unknown=["a"], **FINDS),
            )
        ]
    )
    assert unknown > 0
    assert unknown == pytest.approx(living + extinct, rel=1e-12)


@pytest.mark.parametrize("extant_sampling", ["auto", 0.8])
def test_the_chain_matches_the_closed_form(extant_sampling):
    """The last finds are close, so that the known and the unknown often swap their deaths."""
    fossils = record(["d"], unknown=["a", "c"], a=[3, 1], b=[1.1], c=[(0.5, 1.5)], d=[2])
    facts = {"extant_sampling": extant_sampling}
    draws = run(fossils, dd.FBDPrior(**RATES, kappa=1.5), start_age=4, **facts)
    histories = weighted_histories(fossils, 4, True, 12, **RATES, kappa=1.5, **facts)
    means = [
        np.average(features(attachment, death), axis=0, weights=weight)
        for attachment, death, weight in zip(*histories, strict=True)
    ]
    assert_same_means(
        features(draws["attachment_age"], draws["extinction_age"]),
        np.mean(means, axis=0),
        np.std(means, axis=0, ddof=1) / np.sqrt(7),
    )


def test_the_chain_matches_rejection_sampling():
    """Windows with an extinct species of one fossil, and a species of two that may be alive."""
    n_windows, kappa = 100_000, 1.2
    _, species = dd.simulate_fossils(**RATES, start_age=2, kappa=kappa * n_windows, random_state=1)
    parent = species.index.get_indexer(species["parent"])
    window = np.random.default_rng(1).integers(n_windows, size=len(species))
    while np.any(window != (inherited := np.where(parent < 0, window, window[parent]))):
        window = inherited
    found = species.assign(window=window)[species["sampled"]].sort_values(["window", "n_fossils"])
    finds = found.groupby("window")["n_fossils"]
    found = found[(finds.transform("size") == 2) & (finds.transform("sum") == 3)]
    truth = features(
        *(found[f"{n}_age"].to_numpy().reshape(-1, 2) for n in ("attachment", "extinction"))
    )
    truth = truth[truth[:, 2] > 0]
    assert len(truth) > 700

    fossils = record([], unknown=["b"], a=[(0, 2)], b=[(0, 2)] * 2)
    draws = run(fossils, dd.FBDPrior(**RATES, kappa=kappa), start_age=2)
    ours = features(draws["attachment_age"], draws["extinction_age"])
    assert_same_means(ours, truth.mean(axis=0), truth.std(axis=0) / np.sqrt(len(truth)))


def test_one_living_taxon_says_nothing_of_the_others():
    fit = by_chain(intervals=None, **QUICK).fit(DATA / "one_zero_row.csv")
    rates = fit.rates().iloc[0]
    assert rates["extinction_rate_low"] < 0.10 < rates["extinction_rate_high"] < 0.3
    taxa = fit.taxa()
    assert taxa["extant"].isna().sum() == len(fit.open_status_) >= len(taxa) - 1
    assert (taxa.loc[fit.open_status_, "survival_probability"] > 0.5).any()
    assert "unknown status could be living" in methods_fbd.fbd(fit, "Myr")


def test_extant_sampling_applies_to_a_record_that_only_lists_the_living():
    listed, marked = (
        by_chain(**QUICK).fit(fossils, extant_sampling=1)
        for fossils in (record(a=[3, 1], b=[2, 0]), record(["b"], a=[3, 1], b=[2]))
    )
    assert listed.posterior_.identical(marked.posterior_)
    assert listed.taxa()["extant"].tolist() == [pd.NA, True]


@pytest.mark.parametrize(
    ("fossils", "facts", "status"),
    [
        (record(**FINDS), {}, [pd.NA] * 3),
        (record(["a"], unknown=["c"], **FINDS), {}, [True, False, pd.NA]),
        (record(["a"], unknown=["c"], **FINDS), {"end_age": 0.7}, [True, False, pd.NA]),
    ],
)
def test_taxa_show_the_status_as_it_was_given(fossils, facts, status):
    assert by_chain(**QUICK).fit(fossils, **facts).taxa()["extant"].tolist() == status


def test_the_check_of_ranges_allows_for_the_living_among_the_unknown():
    fossils, _ = dd.simulate_fossils(0.2, 0.05, 0.5, start_age=12, kappa=60, random_state=1)
    rows = fossils.occurrences
    first_living = rows["taxon"][rows["extant"]].iloc[0]
    rows = rows.assign(extant=rows["extant"].where(rows["taxon"] == first_living))
    prior = dd.FBDPrior(fossil_variation=0)
    fit = by_chain(intervals=None, sampling="ranges", prior=prior, **QUICK)
    rates = fit.fit(dd.FossilRecord(rows)).rates().iloc[0]
    assert rates["extinction_rate_low"] < 0.05 < rates["extinction_rate_high"] < 0.15
    assert all(0.01 < check.p_value < 0.99 for check in fit.predictive_checks().values())


def test_classical_rates_that_would_count_the_unknown_as_dead_are_undefined():
    everywhere = [0.5, 1.5, 2.5, 3.5]
    rows = record(["a"], a=everywhere, b=everywhere, c=[3.5]).occurrences.astype({"extant": bool})
    known, old, young = (
        classical_rates(rows, np.arange(5.0), False, unknown)["per_capita_extinction"]
        for unknown in ([], ["c"], ["b"])
    )
    assert known.iloc[-1] == old.iloc[-1] == pytest.approx(np.log(2))
    assert np.isnan(young.iloc[-1])
    assert young.iloc[-2] == known.iloc[-2] == 0
