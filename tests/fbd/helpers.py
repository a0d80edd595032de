"""Records written briefly, and slow independent ways to the model's probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import dendropy_diversification as dd
from dendropy_diversification.fbd.predictors import Predictors
from dendropy_diversification.fbd.resolving import range_model

DATA = Path(__file__).parent / "data"


def record(living=None, sampling="occurrences", unknown=(), **taxa):
    """Each taxon's fossils, as exact ages or (young, old) bounds."""
    rows = [(name, *np.broadcast_to(age, 2)) for name, ages in taxa.items() for age in ages]
    table = pd.DataFrame(rows, columns=["taxon", "min_age", "max_age"])
    if living is not None:
        status = table["taxon"].isin(living).astype("boolean")
        table["extant"] = status.mask(table["taxon"].isin(unknown))
    return dd.FossilRecord(table, sampling)


def estimator(**settings):
    return dd.FBDRangeEstimator(**{"random_state": 1, "n_jobs": 1, "progress": False} | settings)


def by_chain(**settings):
    """The published model, which is quick on small records."""
    return estimator(**{"method": "augmentation"} | settings)


def resolve(fossils, facts=None, **settings):
    """The model that `fit` would sample, given these `facts`."""
    facts = dict(facts or {})
    given = {name: facts.pop(name, None) for name in ("covariates", "traits", "effort")}
    arrays = Predictors.read(fossils, **given).to_arrays()
    predictors = Predictors.from_arrays(arrays, fossils)
    return range_model(fossils, estimator(**settings).get_params(), **facts, predictors=predictors)


def weighted_histories(fossils, top, window, log2_points, **model):
    """Quasi-random histories, and weights whose mean is the record's marginal density.

    `top` is the window's start if `window`, and otherwise the origin. The first axis of each
    result runs over eight independent scramblings.
    """
    taxa = fossils.occurrences.groupby("taxon", sort=False)
    least, most = taxa["min_age"].max().to_numpy(), taxa["max_age"].min().to_numpy()
    n = len(least)
    points = np.vstack([qmc.Sobol(2 * n + 1, seed=s).random_base2(log2_points) for s in range(8)])
    up, down = points[:, :n], points[:, n:-1]
    if window:
        founder, weight = up > 0.8, np.where(up > 0.8, 1 / 0.2, 1 / 0.8).prod(axis=1)
        up = up / 0.8
    else:
        chances = np.exp(3 * least) / np.exp(3 * least).sum() * 0.9 + 0.1 / n
        chosen = np.searchsorted(np.cumsum(chances[:-1]), points[:, -1])
        founder, weight = np.arange(n) == chosen[:, None], 1 / chances[chosen]
    # Squaring crowds the ages toward the fossils, where the density is.
    attachment = np.where(founder, top, least + (top - least) * up * (1 + 5 * up) / 6)
    weight *= np.where(founder, 1, (top - least) * (1 + 10 * up) / 6).prod(axis=1)
    living = taxa["extant"].any().to_numpy(bool) if "extant" in fossils.occurrences else most == 0
    alive = np.where(living, 1, 0.125)
    down = np.maximum(down - alive, 0) / 0.875
    death = most * down * (3 - down) / 2
    weight *= np.where(death == 0, 1 / alive, most * (1.5 - down) / 0.875).prod(axis=1)
    log_density = dd.fbd_range_log_likelihood(
        fossils,
        attachment,
        death,
        start_age=top if window else None,
        **{"end_age": 0, "condition": "none"} | model,
    )
    results = (attachment, death, weight * np.exp(log_density))
    return [values.reshape(8, -1, *values.shape[1:]) for values in results]


def marginal_density(fossils, top, window=False, log2_points=13, **model):
    """The estimate and its standard error, from eight scramblings."""
    means = weighted_histories(fossils, top, window, log2_points, **model)[2].mean(axis=1)
    return np.mean(means), np.std(means, ddof=1) / np.sqrt(8)


def plain_clade(rng, origin, boundary, speciation, extinction, fossil):
    """Each species' fossil ages, oldest first, and whether it is alive: one event at a time.

    The rates are pairs: before and after `boundary`. `rng` is a ``random.Random``.
    """
    species, waiting = [], [origin]
    while waiting:
        age, finds, alive = waiting.pop(), [], True
        while alive and age > 0:
            era, floor = (0, boundary) if age > boundary else (1, 0)
            total = speciation[era] + extinction[era] + fossil[era]
            age -= rng.expovariate(total)
            event = rng.random() * total
            if age <= floor:
                age = floor
            elif event < speciation[era]:
                waiting.append(age)
            elif event < speciation[era] + extinction[era]:
                alive = False
            else:
                finds.append(age)
        species.append((finds, alive))
    return species
