"""Where release 0.1 let the fossilisation rate change within an interval."""

from itertools import pairwise

import numpy as np
import pandas as pd

_LEAST_GAIN = 10.0  # in Poisson log likelihood
_LEAST_CONTRAST = 2.0
_MOST_SPLITS = 7
_MOST_EDGES = 2000


def split_ages(rows: pd.DataFrame, bounds: np.ndarray) -> np.ndarray:
    """Those edges of the record's bins at which the density of finds changes sharply."""
    bins = rows[rows["max_age"] > rows["min_age"]][["min_age", "max_age"]].value_counts()
    if bins.empty:
        return np.empty(0)
    young, old = np.array(bins.index.to_list()).T
    edges = np.unique(np.r_[young[:_MOST_EDGES], old[:_MOST_EDGES], bounds])
    finds = _finds_below(edges, young, old, bins.to_numpy())
    exact = rows["max_age"][(rows["max_age"] == rows["min_age"]) & (rows["max_age"] > 0)]
    finds += np.searchsorted(np.sort(exact), edges)

    chosen = []
    for first, last in pairwise(np.searchsorted(edges, bounds)):
        cuts = [first, last]
        for _ in range(_MOST_SPLITS):
            gain, cut = max(_best_cut(edges, finds, *piece) for piece in pairwise(sorted(cuts)))
            if gain < _LEAST_GAIN:
                break
            cuts.append(cut)
        chosen += cuts[2:]
    return edges[np.array(chosen, int)]


def _finds_below(
    ages: np.ndarray, young: np.ndarray, old: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """How many finds are younger than each age, were each spread evenly over its bin."""
    corners = np.r_[young, old]
    order = np.argsort(corners)
    density = np.cumsum(np.r_[counts / (old - young), -counts / (old - young)][order])
    totals = np.r_[0, np.cumsum(np.maximum(density[:-1], 0) * np.diff(corners[order]))]
    return np.interp(ages, corners[order], totals)


def _best_cut(edges: np.ndarray, finds: np.ndarray, first: int, last: int) -> tuple[float, int]:
    cuts = np.arange(first + 1, last)
    if not len(cuts):
        return 0.0, first
    counts = np.array([finds[cuts] - finds[first], finds[last] - finds[cuts]]) + 1e-9
    density = counts / np.array([edges[cuts] - edges[first], edges[last] - edges[cuts]])
    overall = counts.sum(axis=0) / (edges[last] - edges[first])
    gain = np.sum(counts * np.log(density / overall), axis=0)
    gain[density.max(axis=0) < _LEAST_CONTRAST * density.min(axis=0)] = 0
    return float(gain.max()), int(cuts[gain.argmax()])
