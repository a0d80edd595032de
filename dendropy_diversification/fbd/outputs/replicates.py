"""Records replicated from a posterior.

A replicate keeps a draw's rates and diversity curve, and gives new species new lives and fossils.
Starting the whole clade afresh would mostly test how widely its size can vary.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.outputs.posterior import fauna_efforts
from dendropy_diversification.fbd.outputs.pulses import background_extinction
from dendropy_diversification.fbd.parameters import RATE_NAMES
from dendropy_diversification.fbd.piecewise import Clock
from dendropy_diversification.fbd.simulation.finds import draw_multipliers, exposures, hat_density
from dendropy_diversification.fbd.simulation.lives import Lives, Mortality, ages_on_entry

_N_REPLICATES = 200
_MOST_BINS = 500
_HAT_PEAK = 1.875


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
        if not model.is_published:
            yield _with_remedies(model, draw, birth, dating, rng)
            continue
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
            yield dating.ranges(finds.age_at(first[kept]), finds.age_at(last[kept]), rng)


def _with_remedies(
    model: RangeModel,
    draw: xr.Dataset,
    birth: np.ndarray,
    dating: "_Dating | None",
    rng: np.random.Generator,
) -> np.ndarray:
    frailty, multiplier = _trait_factors(model, draw, len(birth), rng)
    multiplier *= draw_multipliers(float(draw.get("fossil_variation", 0)), len(birth), rng)
    before = ages_on_entry(float(draw["speciation_rate"][0]), len(birth), rng)
    before *= birth == model.window.start
    killed = draw["killed"].to_series() if "killed" in draw else pd.Series()
    mortality = Mortality(
        model.bounds,
        background_extinction(draw)[::-1],
        killed[killed > 0].to_dict(),
        float(draw.get("lifetime_shape", 1)),
    )
    lives = mortality.lives(birth, before, frailty, rng)
    most, last = 10 * len(model.rows) + 1000, model.extent[0]
    clusters = draw_clusters(draw, lives, multiplier, most, rng, last)
    if model.sampling == "occurrences":
        counts = np.bincount(clusters.owner, clusters.size)
    elif dating is None:
        n_bins = draw.sizes["bin"]
        counts = np.bincount(np.unique(clusters.owner * n_bins + clusters.bin) // n_bins)
    else:
        living = (lives.death == 0) & (rng.random(len(birth)) < _listed_share(model, draw))
        ages = pd.Series(clusters.age, clusters.owner)[~living[clusters.owner]].groupby(level=0)
        return dating.ranges(ages.max().to_numpy(), ages.min().to_numpy(), rng)
    return counts[counts > 0]


def _trait_factors(
    model: RangeModel, draw: xr.Dataset, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of factors on extinction and fossilisation, from the traits of the record's taxa."""
    names, traits = model.hypotheses.trait_names, model.hypotheses.traits
    if not names:
        return np.ones((2, size))
    effects = [draw[f"{rate}_effect"].sel(predictor=names) for rate in ("extinction", "fossil")]
    factors = np.exp(np.array(effects) @ np.nan_to_num(traits - np.nanmean(traits, axis=0)).T)
    return factors[:, rng.integers(len(traits), size=size)]


class Clusters(NamedTuple):
    """Groups of finds of one species in one bin."""

    owner: np.ndarray
    bin: np.ndarray
    age: np.ndarray
    size: np.ndarray


def draw_clusters(
    draw: xr.Dataset,
    lives: Lives,
    multiplier: np.ndarray,
    most: int,
    rng: np.random.Generator,
    last: float = 0.0,
) -> Clusters:
    """The finds of these lives, at a cost that follows their number, not species times bins.

    No species expects more than `most`. The last bins are those that reach the age `last`.
    """
    shares, efforts = fauna_efforts(draw)
    faunas = rng.choice(len(shares), len(multiplier), p=shares)
    parts = [
        _clusters(draw, own, lives, multiplier * (faunas == k), most, rng, last)
        for k, own in enumerate(efforts)
    ]
    return Clusters(*map(np.concatenate, zip(*parts, strict=True)))


def _clusters(
    draw: xr.Dataset,
    efforts: np.ndarray,
    lives: Lives,
    multiplier: np.ndarray,
    most: int,
    rng: np.random.Generator,
    last: float,
) -> Clusters:
    """A negative binomial count is a Poisson number of clusters of logarithmic size, and the
    clusters are a thinning of the Poisson finds of the same mean."""
    hat, stray_share, patchiness = (
        float(draw.get(name, 0)) for name in ("hat", "stray_share", "patchiness")
    )
    young, old = draw["bin_min_age"].to_numpy(), draw["bin_max_age"].to_numpy()
    rates = efforts / (old - young)
    bins = _Bins(young, old, rates)
    clock = Clock(bins.edges, bins.totals[1:-1])
    low, high = clock(lives.death), clock(lives.birth)
    ceiling = 1 + hat * (_HAT_PEAK - 1)
    candidates = rng.poisson(ceiling * np.clip(multiplier * (high - low), 0, most))
    owner = np.repeat(np.arange(len(low)), candidates)
    age = clock.age_at(rng.uniform(low[owner], high[owner]))
    kept = ceiling * rng.random(len(age)) < 1 - hat + hat * hat_density(lives.of(owner), age)
    kept &= bins.totals[bins.row(age)] > 0
    owner, age = owner[kept], age[kept]
    which = bins.choose(bins.row(age), rng)

    shares = np.bincount(which, minlength=len(rates)) / max(len(which), 1)
    stray = np.flatnonzero(rng.random(len(age)) < stray_share)
    other = rng.integers(max(len(age), 1), size=len(stray))
    which[stray], age[stray] = which[other], age[other]
    if not patchiness:
        return Clusters(owner, which, age, np.ones(len(age), int))
    flat, hatted = exposures(lives.of(owner), young[which], old[which])
    mean = (1 - stray_share) * rates[which] * ((1 - hat) * flat + hat * hatted)
    mean += stray_share * shares[which] * (high - low)[owner]
    is_last = young <= max(last, young.min())
    by_bin = np.where(is_last, draw.get("last_patchiness", patchiness), patchiness)
    odds = np.clip(multiplier[owner] * mean * by_bin[which] ** 2, 1e-12, 1e12)
    kept = rng.random(len(age)) * odds < np.log1p(odds)
    return Clusters(owner[kept], which[kept], age[kept], rng.logseries((odds / (1 + odds))[kept]))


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


class _Bins:
    """Bins that may overlap, each with a density. A row is the time between two of their edges."""

    def __init__(self, young: np.ndarray, old: np.ndarray, densities: np.ndarray) -> None:
        self.young, self.old = young, old
        self.edges = np.unique(np.r_[young, old])
        starts = np.r_[-np.inf, self.edges][:, None]
        weights = ((young <= starts) & (starts < old)) * densities
        self.totals = weights.sum(axis=1)
        # Row r rises from r to r + 1, so that one search serves all rows.
        rising = np.cumsum(weights, axis=1) / np.where(self.totals > 0, self.totals, 1)[:, None]
        self._ladder = (rising.clip(max=1) + np.arange(len(starts))[:, None]).ravel()

    def row(self, ages: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, ages, side="right")

    def choose(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of these rows, a bin that covers it, in proportion to density."""
        place = np.searchsorted(self._ladder, rows + rng.random(len(rows)), side="right")
        return np.minimum(place - rows * len(self.young), len(self.young) - 1)


class _Dating:
    """Gives exact ages bounds like the record's: a bin that holds the age, by how common it is."""

    def __init__(self, bins: pd.Series) -> None:
        young, old = np.array(bins.index.to_list()).T
        wide = np.flatnonzero(old > young)[:_MOST_BINS]
        self._binned_share = bins.to_numpy()[old > young].sum() / bins.sum()
        self._bins = _Bins(young[wide], old[wide], bins.to_numpy()[wide] / (old - young)[wide])

    def ranges(self, first: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The lengths that are certain, once first and last fossils have bounds."""
        lengths = self._bounds(first, rng)[0] - self._bounds(last, rng)[1]
        return np.where(first > last, np.maximum(lengths, 0), 0)

    def _bounds(self, ages: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        bins, row = self._bins, self._bins.row(ages)
        binned = (bins.totals[row] > 0) & (rng.random(len(ages)) < self._binned_share)
        young, old, which = ages.copy(), ages.copy(), bins.choose(row[binned], rng)
        young[binned], old[binned] = bins.young[which], bins.old[which]
        return young, old
