"""Bins that collect from different faunas, and last bins that are patchier than the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import dendropy_diversification as dd
from benchmarks import fbd_remedies, studies
from dendropy_diversification.fbd.quadrature.lives.bins import find_bins
from tests.fbd.helpers import record, resolve


@pytest.fixture(scope="module")
def regions():
    return fbd_remedies.simulate("regions", 0)


def test_the_faunas_part_the_two_time_scales(regions):
    bins = find_bins(resolve(regions.record))
    young, old = (ages[bins.faunas.bins] for ages in bins[:2])
    is_abroad, leans = old - young == 4, bins.faunas.leans
    is_shared = (young >= fbd_remedies.ABROAD[0]) & (old <= fbd_remedies.ABROAD[-1])
    assert abs(np.corrcoef(is_abroad[is_shared], np.sign(leans[is_shared]))[0, 1]) > 0.999
    published = resolve(regions.record, prior=dd.FBDPrior(bin_effort=False))
    assert not len(find_bins(published).faunas.bins)


@pytest.mark.parametrize("seed", range(4))
def test_two_time_scales_for_the_same_species_are_one_fauna(seed):
    settings = {"start_age": 20, "kappa": 100, "fossil_variation": 1, "patchiness": seed / 2}
    found, _ = dd.simulate_fossils(0.3, 0.25, 2, extant_sampling=0, random_state=seed, **settings)
    rows = found.occurrences
    widths = np.random.default_rng(seed).choice([2, 5], len(rows))
    young = rows["min_age"] // widths * widths
    found = replace(found, occurrences=rows.assign(min_age=young, max_age=young + widths))
    assert not len(find_bins(resolve(found)).faunas.bins)


def test_regional_bins_leave_the_rates_and_the_survivors_alone(regions):
    found, history = regions
    at_home = found.occurrences.query("max_age - min_age == 2 and min_age == 8")["taxon"].mode()[0]
    mistake = pd.DataFrame({"taxon": [at_home], "min_age": 6.0, "max_age": 10.0})
    rows = pd.concat([found.occurrences, mistake], ignore_index=True)
    fit = studies.rough(intervals=None).fit(replace(found, occurrences=rows))
    for rate in studies.RATES:
        draws = fit.posterior_[f"{rate}_rate"]
        assert abs(draws.mean() - fbd_remedies.CLADE[rate]) < 3 * draws.std()
    survival = fit.taxa()["survival_probability"]
    assert np.mean(survival[history.loc[survival.index, "extinction_age"] == 0] < 0.05) <= 0.05
    chances = fit.strays()["stray_chance"]
    assert chances.iloc[-1] > 10 * chances.median()
    assert "one of two faunas" in " ".join(fit.notes_)
    assert "misfit" not in set(fit.summary()["note"])


@pytest.mark.parametrize(
    ("n_finds", "living", "facts", "patchiness", "n_last"),
    [
        (15, None, {}, None, 2),
        (10, None, {}, None, 0),
        (15, None, {}, 1.0, 0),
        (15, None, {}, scipy.stats.expon(), 2),
        (15, ["b"], {}, None, 0),
        (15, None, {"end_age": 0}, None, 0),
    ],
)
def test_rich_last_bins_have_their_own_patchiness_unless_the_end_is_seen(
    n_finds, living, facts, patchiness, n_last
):
    end = 0 if living else 4
    finds = record(living, a=[(8, 12)] * 30 + [(end, 8)] * n_finds, b=[(end, 6)] * n_finds)
    model = resolve(finds, facts, prior=dd.FBDPrior(patchiness=patchiness))
    assert find_bins(model).n_last == n_last
