"""Turning one pulse on or off, with all else left as it is.

In a brief piece a pulse dwarfs the usual toll, far beyond where the sketch holds. Walks would
seldom turn it on, and then seldom off again.
"""

import math

import numpy as np

from dendropy_diversification.fbd.quadrature.skylines.layout import Layout
from dendropy_diversification.inference.samplers.quadratics import Likelihood, Point

_BRIEF = 0.1  # the toll below which all pieces are tried about as often


def toggle(likelihood: Likelihood, layout: Layout, point: Point, rng: np.random.Generator) -> Point:
    """A reversible move. The likelihood must include the pulses' prior."""
    coordinates, pulsed = layout.coordinates, layout.pulsed
    n, shares = coordinates.size, coordinates.shares
    old, is_birth = point.x[n:], rng.random() < 0.5
    if not layout.prior.pulse_odds or not (is_open := (old == 0) == is_birth).any():
        return point
    tolls = (np.exp(coordinates.values(point.x).extinction) * layout.prior.lengths)[pulsed]
    weights = 1 / (tolls + _BRIEF)
    site = _drawn(weights * is_open, rng)
    # Smaller than the prior's, as the record rules out most of those.
    hazards = tolls[site] * shares.levels[1:] / (1 - shares.levels[1:])
    chances = np.sqrt(hazards) * np.exp(hazards[0] - hazards)
    level = _drawn(chances, rng) if is_birth else int(shares.places(old[site])) - 1
    new = old.copy()
    new[site] = shares.levels[1 + level] * is_birth
    on, off = (new, old) if is_birth else (old, new)
    birth = chances[level] / chances.sum() / (weights @ (off == 0))
    odds = math.log(max(birth * (weights @ (on > 0)), 1e-300))  # of the birth, over the death
    moved = likelihood(np.concatenate([point.x[:n] + shares.mean(new) - shares.mean(old), new]))
    gain = moved.value - point.value + (-odds if is_birth else odds)
    return moved if gain > -rng.exponential() else point


def _drawn(weights: np.ndarray, rng: np.random.Generator) -> int:
    totals = np.cumsum(weights)
    return int(np.searchsorted(totals, rng.random() * totals[-1], "right"))
