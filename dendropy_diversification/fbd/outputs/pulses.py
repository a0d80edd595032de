"""Pulses of extinction, and the extinction that goes on between them."""

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.fbd.outputs.estimates import estimates

_FEWEST_SPARED = 1e-12


def pulse_table(posterior: xr.Dataset) -> pd.DataFrame:
    """A row for each age at which the model allows a pulse, oldest first."""
    killed = posterior["killed"]
    ages = killed["pulse"].to_numpy()
    return pd.DataFrame(
        {
            "age": ages,
            "interval": posterior["interval"].to_numpy()[_ended(posterior, ages)],
            **estimates(killed.where(killed > 0), "killed"),
            "probability": (killed > 0).mean(("chain", "draw")).to_numpy(),
        }
    )


def _ended(posterior: xr.Dataset, ages: np.ndarray) -> np.ndarray:
    """The intervals whose rates include these pulses: on a boundary, the older."""
    return np.searchsorted(-posterior["interval_min_age"].to_numpy(), -ages)


def background_extinction(posterior: xr.Dataset) -> np.ndarray:
    """The draws of the extinction rate by interval, less its pulses."""
    total = posterior["extinction_rate"].to_numpy()
    if "killed" not in posterior:
        return total
    intervals = _ended(posterior, posterior["pulse"].to_numpy())
    lengths = (posterior["interval_max_age"] - posterior["interval_min_age"]).to_numpy()
    spared, rest = 1 - posterior["killed"].to_numpy(), total.copy()
    rest[..., intervals] += np.log(np.maximum(spared, _FEWEST_SPARED)) / lengths[intervals]
    # Beside a pulse that kills all, rounding has lost the rest. The interval before stands in.
    before = rest[..., np.maximum(intervals - 1, 0)]
    rest[..., intervals] = np.where(spared > _FEWEST_SPARED, rest[..., intervals], before)
    return np.maximum(rest, 1e-12 * total)
