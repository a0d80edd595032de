"""Each fossil's chance of being a stray, from draws of the lives and the efforts."""

import numpy as np
import pandas as pd
import scipy.special

from dendropy_diversification.fbd.hat import under_hat
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.outputs.posterior import fauna_efforts
from dendropy_diversification.fbd.quadrature.lives.bins import Bins
from dendropy_diversification.fbd.quadrature.lives.stray_limit import stray_factor
from dendropy_diversification.inference.samplers.chains import Draws

_MOST_DRAWS = 400


def stray_chances(model: RangeModel, bins: Bins, draws: Draws) -> np.ndarray:
    """By row. It is 1 outside the life, and within it the strays' part of the finds expected."""
    own = {pair: j for j, pair in enumerate(zip(bins.young, bins.old, strict=True))}
    pairs = zip(bins.rows["min_age"], bins.rows["max_age"], strict=True)
    ages = model.rows[["min_age", "max_age"]].to_numpy()
    keys = np.c_[pd.factorize(model.rows["taxon"])[0], [own.get(pair, -1) for pair in pairs], ages]
    keys, place = np.unique(keys, axis=0, return_inverse=True)
    (taxon, which), (young, old) = keys[:, :2].T.astype(int), keys[:, 2:].T
    edges, below = bins.shares_below()
    lengths = bins.old - bins.young
    n_chains, n_draws = draws["stray_share"].shape
    total, chosen = (
        np.zeros(len(keys)),
        range(0, n_chains * n_draws, n_chains * n_draws // _MOST_DRAWS + 1),
    )
    for at in (divmod(k, n_draws) for k in chosen):
        draw = {name: values[at] for name, values in draws.items()}
        birth, death = draw["origination_age"][taxon], draw["extinction_age"][taxon]
        strays = draw["stray_share"] * stray_factor(bins, draw["bin_effort"])[0]
        shares, efforts = fauna_efforts(draw)
        clocks = efforts @ below.T
        ends = np.array([np.interp([birth, death], edges, clock) for clock in clocks])
        expected = ends[:, 0] - ends[:, 1] + 1e-300
        span = np.maximum(birth - death, 1e-300, dtype=float)
        x = np.clip((birth - np.array([bins.old[which], bins.young[which]])) / span, 0, 1)
        # The draws do not say where a life that the window cuts began or ended.
        hat = ((birth < model.top) & (death > model.window.end)) * draw.get("hat", 0)
        is_victim = np.isin(death, model.pulse_ages.astype(death.dtype))
        lived = np.diff(x + hat * (under_hat(x, is_victim) - x), axis=0)[0] * span
        stray = strays * expected * bins.n_finds[which] / bins.n_finds.sum() + 1e-300
        means = stray + (1 - strays) * efforts[:, which] * lived / lengths[which]
        # A taxon's fauna is judged by the bins that it is found in.
        logs = [np.bincount(taxon, own * (which >= 0)) for own in np.log(means / expected)]
        faunas = scipy.special.softmax(logs + np.log(shares)[:, None], axis=0)
        chance = np.sum(faunas[:, taxon] * stray / means, axis=0)
        margin = 1e-6 * old  # ages may be kept in single precision
        total += np.where((birth + margin < young) | (death - margin > old), 1, chance)
    return (total * (which >= 0) / len(chosen))[place.ravel()]
