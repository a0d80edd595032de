"""A record's probability under the full range model, by simulating whole clades.

Only the lives are drawn. Given them, the probability is summed exactly over all the ways in which
species can be the record's taxa. As in the package, the factorials of counts are left out.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import scipy.special


@dataclass(frozen=True)
class Truth:
    """`edges` descend to 0, and the rates hold between them. `efforts` are by (young, old) bin.

    `pulses` are the shares killed, by edge. `traits` are by taxon, in sds, and NaN if missing.
    `leans` are by bin: the log of its effort among the `fauna_share` of species over the rest.
    """

    edges: tuple
    speciation: tuple
    extinction: tuple
    efforts: dict
    kappa: float = 1.5
    fossil_variation: float = 0
    patchiness: float = 0
    hat: float = 0
    stray_share: float = 0
    lifetime_shape: float = 1
    last_patchiness: float | None = None
    leans: dict = field(default_factory=dict)
    fauna_share: float = 0
    pulses: dict = field(default_factory=dict)
    traits: tuple = ()
    on_extinction: float = 0
    on_fossils: float = 0
    tilt: float = 0


def _deaths(truth, birth, frailty, rng):
    """A birth may precede the window, whose start is then reached alive, and a death follow it."""
    shape, left = truth.lifetime_shape, rng.standard_exponential(len(birth))
    death = np.full(len(birth), np.nan)
    ends = *truth.edges[1:-1], -np.inf
    for old, young, rate in zip(truth.edges[:-1], ends, truth.extinction, strict=True):
        at = np.flatnonzero(np.isnan(death) & (birth > young))
        pace = rate * frailty[at] * math.gamma(1 + 1 / shape)
        reached = (pace * np.maximum(birth[at] - old, 0)) ** shape + left[at]
        left[at] = reached - (pace * (birth[at] - young)) ** shape
        death[at] = np.where(left[at] < 0, birth[at] - reached ** (1 / shape) / pace, np.nan)
        spared = (1 - truth.pulses.get(young, 0)) ** frailty[at]
        death[at[(left[at] >= 0) & (rng.random(len(at)) > spared)]] = young
    return death


def _species(truth, n_clades, rng):
    """Rows of the clade, birth, death, trait, and the taxon whose trait it is.

    A trait that is missing is drawn twice, as the model has it: for dying, and for being found.
    """
    edges, traits = np.array(truth.edges, float), np.array(truth.traits or [0.0])
    clock = np.r_[0, np.cumsum(truth.speciation * -np.diff(edges))]
    shares = scipy.special.softmax(truth.tilt * np.nan_to_num(traits))
    clade = np.repeat(np.arange(n_clades), rng.poisson(truth.kappa, n_clades))
    birth, rows = edges[0] + rng.standard_exponential(len(clade)) / truth.speciation[0], []
    while len(clade):
        kind = rng.choice(len(traits), len(clade), p=shares)
        trait = np.where(np.isnan(traits[kind]), rng.normal(size=(2, len(kind))), traits[kind])
        death = _deaths(truth, birth, np.exp(truth.on_extinction * trait[0]), rng)
        rows.append([clade, birth, death, trait[1], kind])
        first, last = np.interp([-birth, -death], -edges, clock)
        parent = np.repeat(np.arange(len(clade)), rng.poisson(last - first))
        clade, birth = (
            clade[parent],
            np.interp(rng.uniform(first[parent], last[parent]), clock, edges),
        )
    return np.hstack(rows)


def _stray_share(truth, taxa):
    """Less than that given, as far as the efforts would share out the finds otherwise."""
    expected, found = [], []
    for (young, old), effort in truth.efforts.items():
        lived = [min(old, np.max(one)) - max(young, np.min(one)) for one in taxa if one]
        expected.append(effort * max(np.maximum(lived, 0).sum() / (old - young), 1))
        found.append(sum(one.count((young, old)) for one in taxa))
    excess = sum(expected) * np.sum((np.array(found) / sum(found)) ** 2 / expected)
    return truth.stray_share * math.tanh(3 / excess)


def _means(truth, taxa, birth, death, multiplier, is_second):
    """By bin (row) and species: the finds expected, and whether the life meets the bin."""
    (young, old), efforts = np.array(list(truth.efforts)).T[..., None], truth.efforts.values()
    length = (birth - death) * np.where(np.isin(death, list(truth.pulses)), 1.5, 1)
    x = (birth - np.clip(np.array([old, young]), death, birth)) / length
    below = (1 - truth.hat) * x + truth.hat * x**3 * (10 - 15 * x + 6 * x * x)
    own = np.c_[list(efforts)] * np.maximum(below[1] - below[0], 0) * length / (old - young)
    ratios = np.exp(np.c_[[truth.leans.get(pair, 0) for pair in truth.efforts]])
    own *= ratios**is_second / (1 + truth.fauna_share * (ratios - 1))
    finds = np.c_[[sum(one.count(pair) for one in taxa) for pair in truth.efforts]]
    strays = finds / finds.sum() * own.sum(axis=0)
    return multiplier * (own + _stray_share(truth, taxa) * (strays - own)), x[1] > x[0]


def log_probability(truth, taxa, living=None, sampling="occurrences", n_clades=200_000):
    """With its standard error. `taxa` lists each one's bins, from the oldest find.

    `living`, if given, holds the places of all the taxa that are alive, with fossils or none.
    """
    rng = np.random.default_rng(1)
    species = _species(truth, n_clades, rng)
    clade, birth, death, trait, kind = species[:, np.argsort(species[0], kind="stable")]
    sd, clade = truth.fossil_variation, clade.astype(int)
    multiplier = rng.lognormal(truth.on_fossils * trait - sd**2 / 2, sd)
    is_second = rng.random(len(birth)) < truth.fauna_share
    means, is_met = _means(truth, taxa, birth, death, multiplier, is_second)
    last = truth.last_patchiness or truth.patchiness
    spreads = np.c_[[(truth.patchiness if young else last) ** 2 for young, _ in truth.efforts]]
    empty = (1 + spreads * means) ** (-1 / spreads) if truth.patchiness else np.exp(-means)

    def chance(i, finds):
        total = np.ones(len(birth)) if living is None else 1.0 * ((death < 0) == (i in living))
        if truth.traits:  # given that the record has the traits it has
            total *= (kind == i) * len(taxa)
        for pair, mean, none, spread in zip(truth.efforts, means, empty, spreads, strict=True):
            if sampling == "occurrences":
                ways = math.prod(1 + spread * k for k in range(finds.count(pair)))
                total *= none * ways * (mean / (1 + spread * mean)) ** finds.count(pair)
            elif pair in finds:
                total *= 1 - none
            elif sampling == "presence" or not finds[-1] < pair < finds[0]:
                total *= none
        # The model allows at most half of a taxon's finds on either side of its life.
        young, old = np.reshape(finds, (-1, 2)).T[..., None]
        total *= 2 * np.maximum(np.sum(young > birth, axis=0), np.sum(old < death, axis=0)) <= len(
            finds
        )
        # With strays alone it is unseen.
        return total * is_met[[pair in finds for pair in truth.efforts]].any(axis=0) ** bool(finds)

    unseen = np.where(is_met, empty, 1).prod(axis=0) * (living is None or death >= 0)
    chances = np.array([chance(*one) for one in enumerate(taxa)])
    # By the set of taxa, as bits, that a clade's species so far have accounted for.
    sums, rank = np.zeros((2 ** len(taxa), n_clades)), np.arange(len(clade))
    sums[0], rank = 1, rank - np.searchsorted(clade, clade)
    for at in (np.flatnonzero(rank == k) for k in range(rank.max() + 1)):
        before = sums[:, clade[at]]
        after = before * unseen[at]
        for i, own in enumerate(chances[:, at]):
            lacking = np.flatnonzero(np.arange(len(sums)) & 2**i == 0)
            after[lacking + 2**i] += before[lacking] * own
        sums[:, clade[at]] = after
    return math.log(sums[-1].mean()), sums[-1].std() / sums[-1].mean() / math.sqrt(n_clades)
