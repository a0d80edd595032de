"""The posterior predictive check: does the model give taxa the finds that they have?

A replicate keeps a draw's rates and diversity curve, and gives new species new lives and fossils.
Starting the whole clade afresh would mostly test how widely its size can vary.
"""

from collections.abc import Callable, Iterator
from typing import SupportsFloat

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.parameters import RATE_NAMES
from dendropy_diversification.fbd.piecewise import Clock
from dendropy_diversification.fbd.simulation.finds import draw_multipliers
from dendropy_diversification.inference.estimator import PredictiveCheck

_N_REPLICATES = 200
_MOST_BINS = 500


def predictive_checks(
    model: RangeModel, posterior: xr.Dataset, rng: np.random.Generator
) -> dict[str, PredictiveCheck]:
    """Statistics of the finds per taxon or, where only ranges are known, of their lengths."""
    taxa = model.taxa[model.taxa["n_finds"] > 0]
    statistics: dict[str, Callable[[np.ndarray], SupportsFloat]]
    if model.sampling == "ranges":
        taxa = taxa[~taxa["extant"]]
        values = (taxa["first_min_age"] - taxa["last_max_age"]).clip(lower=0).to_numpy()
        statistics = {
            "share of taxa without a range": lambda lengths: np.mean(lengths == 0),
            "sd of range lengths": np.std,
        }
    else:
        values = taxa["n_finds"].to_numpy()
        statistics = {
            "share of taxa with one find": lambda finds: np.mean(finds == 1),
            "sd of log finds per taxon": lambda finds: np.std(np.log(finds)),
        }
    replicates = [one for one in replicate(model, posterior, rng) if len(one)]
    if not replicates or not len(values):
        return {}
    return {
        name: PredictiveCheck(float(find(values)), np.array([find(one) for one in replicates]))
        for name, find in statistics.items()
    }


def finds_table(model: RangeModel, posterior: xr.Dataset, rng: np.random.Generator) -> pd.DataFrame:
    """The share of taxa with 1, 2, 3 to 4, 5 to 8, ... finds: observed, and over replicates."""
    finds = model.taxa["n_finds"][model.taxa["n_finds"] > 0].to_numpy()
    least = np.r_[1, 1 + 2 ** np.arange(int(np.log2(finds.max())) + 2)]

    def shares(counts: np.ndarray) -> np.ndarray:
        classes = np.searchsorted(least, counts, side="right") - 1
        return np.bincount(classes, minlength=len(least)) / max(len(counts), 1)

    replicated = [shares(one) for one in replicate(model, posterior, rng)]
    low, median, high = np.quantile(replicated, [0.025, 0.5, 0.975], axis=0)
    columns = {"observed": shares(finds), "median": median, "low": low, "high": high}
    return pd.DataFrame(columns, pd.Index(least, name="least_finds"))


def replicate(
    model: RangeModel, posterior: xr.Dataset, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """For each replicate, the finds of each fossil taxon or the range of each extinct one."""
    fossils = model.rows[model.rows["max_age"] > 0]
    bins = fossils[["min_age", "max_age"]].value_counts()
    dating = _Dating(bins) if model.sampling == "ranges" else None
    edges = np.unique(bins.index.to_list())
    for _ in range(_N_REPLICATES):
        draw = posterior.isel(
            {dim: rng.integers(posterior.sizes[dim]) for dim in ("chain", "draw")}
        )
        speciation, extinction, fossil = (draw[name].to_numpy()[::-1] for name in RATE_NAMES)
        birth = _births(model, speciation, draw["n_lineages"], rng)
        fossil = draw["fossil_rate_detail"].to_numpy()[::-1] if len(model.splits) else fossil
        deaths, finds = Clock(model.bounds, extinction), Clock(model.pieces, fossil)
        death = deaths.age_at(deaths(birth) - rng.standard_exponential(len(birth)))
        multiplier = draw_multipliers(float(draw.get("fossil_variation", 0)), len(birth), rng)
        young, old = finds(death), finds(birth)
        if model.sampling == "occurrences":
            counts = rng.poisson(np.clip(multiplier * (old - young), 0, 1e12))
            yield counts[counts > 0]
        elif dating is None:
            yield _count_presences(young, old, multiplier, finds(edges), rng)
        else:
            first = old - rng.standard_exponential(len(old)) / multiplier
            last = np.minimum(young + rng.standard_exponential(len(old)) / multiplier, first)
            living = (death == 0) & (rng.random(len(old)) < _listed_share(model, draw))
            kept = (first > young) & ~living
            lengths = dating.bounds(finds.age_at(first[kept]), rng)[0]
            lengths -= dating.bounds(finds.age_at(last[kept]), rng)[1]
            yield np.where((first > last)[kept], np.maximum(lengths, 0), 0)


def _listed_share(model: RangeModel, draw: xr.Dataset) -> float:
    """The chance that a living species with fossils is listed as alive, given unknown statuses."""
    alive = (draw["extinction_age"].to_numpy() == 0) & (model.taxa["n_finds"].to_numpy() > 0)
    unknown = model.unknown[alive] if alive.any() else model.unknown
    return model.window.rho_fossil * float(1 - unknown.mean())


def _births(
    model: RangeModel, speciation: np.ndarray, curve: xr.DataArray, rng: np.random.Generator
) -> np.ndarray:
    """Those alive at the oldest age, then births in proportion to diversity."""
    ages, diversity = curve["age"].to_numpy()[::-1], curve.to_numpy()[::-1]
    edges = np.union1d(ages, model.bounds[model.bounds < model.oldest])
    middles = (edges[1:] + edges[:-1]) / 2
    rates = speciation[np.searchsorted(model.bounds[1:-1], middles)]
    expected = rates * np.diff(edges) * np.interp(middles, ages, diversity)
    kept = min(1, (100 * len(model.taxa) + 10_000) / (expected.sum() + diversity[-1] + 1))
    cell = np.repeat(np.arange(len(middles)), rng.poisson(kept * expected))
    entering = np.full(round(kept * diversity[-1]), model.oldest)
    return np.r_[entering, rng.uniform(edges[cell], edges[cell + 1])]


def _count_presences(
    young: np.ndarray,
    old: np.ndarray,
    multiplier: np.ndarray,
    edges: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """On the fossil clock: wait for a fossil, skip the rest of its bin, and wait again."""
    counts, who = np.zeros(len(old), int), np.arange(len(old))
    edges = np.r_[0, edges]
    while len(who):
        find = old - rng.standard_exponential(len(who)) / multiplier[who]
        lived = find > young[who]
        who, old = who[lived], edges[np.searchsorted(edges, find[lived]) - 1]
        counts[who] += 1
    return counts[counts > 0]


class _Dating:
    """Gives exact ages bounds like the record's: a bin that holds the age, by how common it is."""

    def __init__(self, bins: pd.Series) -> None:
        young, old = np.array(bins.index.to_list()).T
        wide = np.flatnonzero(old > young)[:_MOST_BINS]
        self._binned_share = bins.to_numpy()[old > young].sum() / bins.sum()
        self._young, self._old = young[wide], old[wide]
        self._edges = np.unique(np.r_[self._young, self._old])
        starts = np.r_[-np.inf, self._edges][:, None]
        holds = (self._young <= starts) & (starts < self._old)
        self._covered = holds.any(axis=1)
        weights = np.cumsum(holds * bins.to_numpy()[wide] / (self._old - self._young), axis=1)
        # Row r rises from r to r + 1, so that one search serves all rows.
        rising = weights / np.where(self._covered[:, None], weights[:, -1:], 1)
        self._ladder = (rising + np.arange(len(starts))[:, None]).ravel()

    def bounds(self, ages: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        row = np.searchsorted(self._edges, ages, side="right")
        binned = self._covered[row] & (rng.random(len(ages)) < self._binned_share)
        place = np.searchsorted(self._ladder, row[binned] + rng.random(binned.sum()), side="right")
        young, old = ages.copy(), ages.copy()
        which = place - row[binned] * len(self._young)
        young[binned], old[binned] = self._young[which], self._old[which]
        return young, old
