"""Tables and annotations made from ``posterior_``."""

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.trees.statistics import dr


def rate_table(rates: xr.DataArray, name: str) -> pd.DataFrame:
    """The point estimate under `name`, then the other summaries, for each branch or tip."""
    described = describe(rates.values, log_mode=True)._asdict()
    index = rates.get_index(rates.dims[2])
    return pd.DataFrame({name: described.pop("mode"), **described}, index=index)


def tip_table(posterior: xr.Dataset, data: TreeData) -> pd.DataFrame:
    return rate_table(posterior["tip_rate"], "tip_rate").assign(dr=dr(data.flat))


def curve_table(posterior: xr.Dataset, data: TreeData) -> pd.DataFrame:
    """Both curves' means and 95% HPD intervals, beside the reconstructed tree's own lineages."""
    ages = posterior["age"].values
    splits = data.flat.n_children > 1
    births = np.sort(np.repeat(data.ages[splits], data.flat.n_children[splits] - 1))
    columns = {"n_reconstructed": 1 + len(births) - np.searchsorted(births, ages)}
    for name in ("n_lineages", "mean_rate"):
        described = describe(posterior[name].values)
        columns[name] = described.mean
        columns[f"{name}_hpd_low"] = described.hpd_low
        columns[f"{name}_hpd_high"] = described.hpd_high
    return pd.DataFrame(columns, index=pd.Index(ages, name="age"))


def node_annotations(posterior: xr.Dataset, data: TreeData) -> dict[str, np.ndarray]:
    """Values for every node of the user's tree. The crown and any stem get lambda0."""
    n_nodes, tips = len(data.flat.parent), data.flat.tips
    rates = describe(posterior["branch_rate"].values, log_mode=True)
    root = describe(posterior["lambda0"].values, log_mode=True)
    mean, median, mode, low, high = (
        np.r_[np.repeat(at_root, data.branches[0]), below]
        for at_root, below in zip(root, rates, strict=True)
    )
    at_tips = describe(posterior["tip_rate"].values, log_mode=True)
    on_tips = np.full((n_nodes, 3), np.nan)
    on_tips[tips] = np.column_stack([at_tips.mode, at_tips.hpd_low, at_tips.hpd_high])
    return {
        "rate": mode,
        "rate_mean": mean,
        "rate_median": median,
        "rate_95%_HPD": np.column_stack([low, high]),
        "extinction_rate": mode * np.median(posterior["epsilon"].values),
        "tip_rate": on_tips[:, 0],
        "tip_rate_95%_HPD": on_tips[:, 1:],
        "branch": np.arange(n_nodes),
    }
