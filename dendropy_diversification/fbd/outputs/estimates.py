"""Draws as the columns of a table."""

import numpy as np
from numpy.typing import ArrayLike

from dendropy_diversification.inference.summaries import describe


def estimates(draws: ArrayLike, name: str) -> dict[str, np.ndarray]:
    """The median and the 95% HPD interval of draws whose first two axes are chain and draw."""
    found = describe(np.asarray(draws))
    return {name: found.median, f"{name}_low": found.hpd_low, f"{name}_high": found.hpd_high}


def one_estimate(draws: ArrayLike, name: str) -> dict[str, float]:
    """`estimates` of a single quantity."""
    return {key: value.item() for key, value in estimates(np.ravel(draws)[None], name).items()}
