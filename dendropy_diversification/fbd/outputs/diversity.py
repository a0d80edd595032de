"""The number of species alive through time: all of them, and those that were sampled."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fbd.outputs.estimates import estimates

MOST_AGES = 10_000


def diversity_table(posterior: xr.Dataset, ages: ArrayLike | None = None) -> pd.DataFrame:
    grid, total = posterior["age"].to_numpy(), posterior["n_lineages"].to_numpy()
    wanted = grid if ages is None else _checked(ages, grid[0], grid[-1])
    has_lives = "origination_age" in posterior  # trees, and fits of the first format, have none
    sampled = _count_sampled(posterior, grid) if has_lives else 0
    if ages is not None:
        # Only the unsampled are interpolated: the lives of the others are known at any age.
        unsampled = np.maximum(total - sampled, 0)[..., ::-1]
        sampled = _count_sampled(posterior, wanted) if has_lives else 0
        total = sampled + make_interp_spline(grid[::-1], unsampled, k=1, axis=-1)(wanted)
    columns = estimates(total, "n_lineages")
    if has_lives:
        columns |= estimates(np.minimum(sampled, total), "n_sampled")
    return pd.DataFrame(columns, pd.Index(wanted, name="age"))


def _checked(ages: ArrayLike, old: float, young: float) -> np.ndarray:
    try:
        wanted = np.array(ages, float, ndmin=1)
    except (TypeError, ValueError):
        wanted = np.empty(0)
    if wanted.ndim > 1 or not 0 < len(wanted) <= MOST_AGES:
        raise InputError(f"ages must be a number, or a list of at most {MOST_AGES:,} numbers.")
    if len(outside := wanted[~((young <= wanted) & (wanted <= old))]):
        raise InputError(
            f"The fit covers the ages from {old:g} to {young:g}, which leaves out "
            f"{name_some(f'{age:g}' for age in outside)}."
        )
    return wanted


def _count_sampled(posterior: xr.Dataset, ages: np.ndarray) -> np.ndarray:
    """A taxon counts at both ends of its life, and so at the window's ends too."""
    births, deaths = (posterior[name].to_numpy() for name in ("origination_age", "extinction_age"))
    ages = ages.astype(deaths.dtype)
    counts = np.empty((*deaths.shape[:2], len(ages)))
    for draw in np.ndindex(deaths.shape[:2]):
        not_yet_born = np.searchsorted(np.sort(births[draw]), ages)
        counts[draw] = np.searchsorted(np.sort(deaths[draw]), ages, side="right") - not_yet_born
    return counts
