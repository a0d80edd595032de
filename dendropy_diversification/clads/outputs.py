"""Tables and annotations made from ``posterior_``."""

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.draws import JUMPED
from dendropy_diversification.clads.histories.estimates import rate_names, stored_estimates
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.trees.clades import Clades
from dendropy_diversification.trees.dating import FOSSIL
from dendropy_diversification.trees.fossil_tips import tree_of_tips
from dendropy_diversification.trees.statistics import dr


def _describe(posterior: xr.Dataset, name: str) -> dict[str, np.ndarray]:
    """The point estimate of the root's rate, branch_rate or tip_rate, then its other summaries."""
    described = describe(posterior[name].values, log_mode=True)
    point = described.mode
    if (stored := stored_estimates(posterior)) is not None:
        point = np.array(stored[rate_names(posterior).index(name)], ndmin=1)
    return {"estimate": point, **described._asdict()}


def branch_table(posterior: xr.Dataset, data: TreeData) -> pd.DataFrame:
    table = pd.DataFrame(_describe(posterior, "branch_rate"), index=posterior.get_index("branch"))
    flat, nodes = data.flat, data.branches
    if JUMPED in posterior.coords:
        table["jump_probability"] = posterior[JUMPED].values
    return table.rename(columns={"estimate": "rate"}).assign(
        parent=flat.parent[nodes],
        start_age=data.ages[flat.parent[nodes]],
        end_age=data.ages[nodes],
        n_tips=Clades(flat).n_tips[nodes],
        tip=[None if flat.n_children[node] else flat.labels[node] for node in nodes.tolist()],
    )


def living_dr(data: TreeData) -> np.ndarray:
    """By tip, the DR statistic in the tree of the living; NaN for a fossil."""
    flat, living = data.flat, data.is_living
    if living.all():
        return dr(flat)
    values = np.full(len(living), np.nan)
    if living.sum() > 1:
        values[living] = dr(
            tree_of_tips(flat, data.ages, (flat.n_children == 0) & (data.ages == 0))
        )
    return values


def tip_table(posterior: xr.Dataset, data: TreeData) -> pd.DataFrame:
    table = pd.DataFrame(_describe(posterior, "tip_rate"), index=posterior.get_index("tip"))
    table = table.rename(columns={"estimate": "tip_rate"}).assign(dr=living_dr(data))
    return table.assign(age=data.ages[data.flat.tips]) if data.circumstances.fossil_tips else table


def curve_table(posterior: xr.Dataset, data: TreeData) -> pd.DataFrame:
    """Both curves' means and 95% HPD intervals, beside the reconstructed tree's own lineages."""
    ages = posterior["age"].values
    births, ends = np.sort(data.split_ages), np.sort(data.end_ages)
    n_ended = len(ends) - np.searchsorted(ends, ages, side="right")
    columns = {"n_reconstructed": 1 + len(births) - np.searchsorted(births, ages) - n_ended}
    for name in ("n_lineages", "mean_rate"):
        described = describe(posterior[name].values)
        columns[name] = described.mean
        columns[f"{name}_hpd_low"] = described.hpd_low
        columns[f"{name}_hpd_high"] = described.hpd_high
    return pd.DataFrame(columns, index=pd.Index(ages, name="age"))


def node_annotations(posterior: xr.Dataset, data: TreeData) -> dict[str, np.ndarray]:
    """Values for every node of the user's tree. The crown and any stem get the root's rate."""
    n_nodes = len(data.flat.parent)
    root, branches, tips = (_describe(posterior, name) for name in rate_names(posterior))
    rates = {key: np.r_[np.repeat(root[key], data.branches[0]), branches[key]] for key in root}
    on_tips = dict(zip(tips, np.full((len(tips), n_nodes), np.nan), strict=True))
    for key, values in tips.items():
        on_tips[key][data.flat.tips] = values
    mu = np.median(posterior["mu"].values) if "mu" in posterior else 0
    annotations = {
        "rate": rates["estimate"],
        "rate_mean": rates["mean"],
        "rate_median": rates["median"],
        "rate_mode": rates["mode"],
        "rate_95%_HPD": np.column_stack([rates["hpd_low"], rates["hpd_high"]]),
        "extinction_rate": rates["estimate"] * np.median(posterior["epsilon"].values) + mu,
        "tip_rate": on_tips["estimate"],
        "tip_rate_mode": on_tips["mode"],
        "tip_rate_95%_HPD": np.column_stack([on_tips["hpd_low"], on_tips["hpd_high"]]),
        "branch": np.arange(n_nodes),
    }
    if JUMPED in posterior.coords:
        above = np.full(data.branches[0], np.nan)
        annotations["jump_probability"] = np.r_[above, posterior[JUMPED].values]
    if data.circumstances.fossil_tips:
        annotations[FOSSIL] = np.full(n_nodes, None)
        annotations[FOSSIL][data.flat.tips] = (~data.is_living).astype(int).tolist()
    if data.circumstances.end_age:  # which the lengths cannot show
        annotations["age"] = data.ages
    return annotations
