"""An engine's draws as ``posterior_``."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dendropy_diversification.fbd.model import Model, RangeModel
from dendropy_diversification.fbd.parameters import VARIABLES, with_derived


def as_posterior(
    model: Model,
    draws: Mapping[str, np.ndarray],
    means: Mapping[str, np.ndarray] | None = None,
    labels: Mapping[str, tuple[str, np.ndarray]] | None = None,
) -> xr.Dataset:
    """`draws` have the shapes (chain, draw, ...) of the table of variables, oldest first.

    `means` lack the first two dimensions. `labels` are coordinates for further dimensions.
    """
    bounds = model.bounds[::-1]
    oldest = model.oldest if model.oldest > bounds[1] else bounds[0]
    coordinates = {
        "interval": model.intervals.names,
        "interval_max_age": ("interval", np.r_[oldest, bounds[1:-1]]),
        "interval_min_age": ("interval", bounds[1:]),
        "age": model.ages,
    }
    if len(model.splits):
        coordinates["subinterval_min_age"] = ("subinterval", model.pieces[-2::-1])
    if isinstance(model, RangeModel):
        coordinates["taxon"] = model.taxa.index.to_numpy(object)
    variables = {
        name: (("chain", "draw", *VARIABLES[name].dims), values) for name, values in draws.items()
    }
    variables |= {name: (VARIABLES[name].dims, values) for name, values in (means or {}).items()}
    used = {dim for dims, _ in variables.values() for dim in dims}
    coordinates |= {name: label for name, label in (labels or {}).items() if label[0] in used}
    return with_unit(with_derived(xr.Dataset(variables, coordinates)), model.unit)


def fauna_efforts(draw: Mapping) -> tuple[np.ndarray, np.ndarray]:
    """In one draw: the faunas' shares of the species, and each one's (row's) efforts by bin."""
    efforts = np.asarray(draw["bin_effort"])
    if "fauna_share" not in draw:
        return np.ones(1), efforts[None]
    share, of_finds = float(draw["fauna_share"]), np.asarray(draw["bin_fauna_share"])
    shares = np.array([1 - share, share])
    return shares, efforts * [1 - of_finds, of_finds] / shares[:, None]


def with_unit(posterior: xr.Dataset, unit: str | None) -> xr.Dataset:
    """State the unit of time, if it is known, in the attribute ``unit``."""
    return posterior if unit is None else posterior.assign_attrs(unit=unit)
