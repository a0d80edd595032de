"""Posterior geometric means of the rates, with most of the draws' Monte Carlo error taken out.

A drawn log rate is a sum of choices from the root down, and quadrature knows the mean of each. A
choice's luck, what was drawn less that mean, averages 0, so it is a control variate. Luck fades on
the way down, as far as the tree below holds the rates in place.
"""

import math
from collections.abc import Container, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.inference.samplers.chains import Draws

LUCK = "luck"  # a field of a draw: the sums down to the root, each branch's start and each tip
_BLOCK_VALUES = 2**16  # few enough to stay in the cache


def rate_names(variables: Container[Hashable]) -> tuple[str, str, str]:
    """Those that have an estimate. Under covariates, the root's rate is not lambda0."""
    return "crown_rate" if "crown_rate" in variables else "lambda0", "branch_rate", "tip_rate"


class Estimates(NamedTuple):
    """exp(E[log rate]): at the root, at each branch's start, and at each tip."""

    root: float
    branch: np.ndarray
    tip: np.ndarray

    def added_to(self, posterior: xr.Dataset) -> xr.Dataset:
        """They are not draws, so they are coordinates, and an attribute of the root's rate."""
        root = rate_names(posterior)[0]
        return posterior.assign_coords(
            branch_geometric_mean=("branch", self.branch), tip_geometric_mean=("tip", self.tip)
        ).assign({root: posterior[root].assign_attrs(geometric_mean=self.root)})


def stored_estimates(posterior: xr.Dataset) -> Estimates | None:
    """None for a fit of saved format 1, whose estimates are the modes."""
    if "branch_geometric_mean" not in posterior.coords:
        return None
    return Estimates(
        float(posterior[rate_names(posterior)[0]].attrs["geometric_mean"]),
        posterior["branch_geometric_mean"].values,
        posterior["tip_geometric_mean"].values,
    )


def estimate(
    draws: Draws,
    data: TreeData,
    luck: Sequence[np.ndarray] = (),
    weights: np.ndarray | None = None,
    root: float | None = None,
) -> Estimates:
    """From draws with their luck or without.

    Parameters
    ----------
    luck
        Of each draw, in order, if the sampler gave it.
    weights
        Of the draws, summing to 1, where these give better means than equal ones.
    root
        The estimate at the root, if it is known already.
    """
    n_draws = draws["lambda0"].size
    weights = np.full(n_draws, 1 / n_draws) if weights is None else weights
    crown = data.flat.crown
    mothers = np.r_[crown, data.flat.parent[data.branches], data.flat.tips] - crown
    means, slopes, own_errors = _regress(draws, luck[:n_draws], mothers, weights)
    errors = own_errors.tolist()
    if root is not None:
        errors[0] = means[0] - math.log(root)
    for place, (mother, slope) in enumerate(zip(mothers.tolist(), slopes.tolist(), strict=True)):
        if place:
            errors[place] += slope * errors[mother]
    rates = np.exp(means - errors)
    return Estimates(float(rates[0]), *np.split(rates[1:], [len(data.branches)]))


def _regress(
    draws: Draws, luck_of: Sequence[np.ndarray], mothers: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each log rate's mean, its slope on its mother's, and what the luck since her added to it.

    Luck is uncorrelated with all that came before it, so the two regressions are separate. A wrong
    slope only takes out less of the error.
    """
    n_draws = len(weights)
    parts = [draws[name].reshape(n_draws, -1) for name in rate_names(draws)]
    # Centred on one draw, the sums need only single precision.
    centre = np.log(np.hstack([part[0] for part in parts], dtype=np.float32))
    means, squares, products, luck, luck_squares, luck_products = np.zeros((6, len(mothers)))
    size = max(_BLOCK_VALUES // len(mothers), 8)
    for first in range(0, n_draws, size):
        rows = slice(first, first + size)
        total = partial(np.einsum, "i,ij->j", weights[rows].astype(np.float32))
        x = np.log(np.hstack([part[rows] for part in parts], dtype=np.float32)) - centre
        before = x.take(mothers, axis=1)
        means += total(x)
        squares += total(x * x)
        products += total(x * before)
        if luck_of:
            sums = np.array(luck_of[rows], dtype=np.float32)
            since = sums - sums.take(mothers, axis=1)
            since[:, 0] = sums[:, 0]
            luck += total(since)
            luck_squares += total(since * since)
            luck_products += total(since * (x - before))
    slopes = _slope(products - means * means[mothers], (squares - means**2)[mothers])
    # After many hidden splits, little of the early ones' luck is left.
    lasting = _slope(luck_products - luck * (means - means[mothers]), luck_squares - luck**2)
    luck[1:] *= lasting[1:]
    means += centre
    means[0] = np.sum(weights * np.log(parts[0][:, 0]))
    return means, slopes, luck


def _slope(covariances: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.clip(covariances / np.maximum(variances, 1e-12), 0, 1)
