"""Fits of many trees, joined into one posterior on a summary tree."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.draws import JUMPED, names_in, to_posterior
from dendropy_diversification.clads.histories.estimates import (
    Estimates,
    rate_names,
    stored_estimates,
)
from dendropy_diversification.clads.outputs import living_dr
from dendropy_diversification.clads.parameters import PARAMETERS
from dendropy_diversification.clads.tree_sets.selection import clade_keys, positions
from dendropy_diversification.inference.diagnostics import worst_mixing
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.checkpoints import State, as_array, from_array
from dendropy_diversification.inference.summaries import scalars


class Layout(NamedTuple):
    """What every tree's fit is reduced to: the summary tree's clades and ages, and a few draws."""

    branches: np.ndarray
    tips: np.ndarray
    ages: np.ndarray
    n_draws: int  # a chain

    @classmethod
    def of(cls, summary: TreeData, n_time_slices: int, n_draws: int) -> Self:
        keys = clade_keys(summary.flat)
        ages = np.linspace(summary.crown_age, 0, n_time_slices + 1)
        return cls(keys[summary.branches], keys[summary.flat.tips], ages, n_draws)


def _evenly(n_available: int, n_wanted: int) -> np.ndarray:
    return (2 * np.arange(n_wanted) + 1) * n_available // (2 * n_wanted)


def _at_ages(curve: xr.DataArray, ages: np.ndarray, before_crown: np.ndarray) -> np.ndarray:
    own = curve["age"].values[::-1]
    rows = curve.values.reshape(-1, len(own))
    values = [
        np.interp(ages, own, row[::-1], right=before)
        for row, before in zip(rows, before_crown.ravel(), strict=True)
    ]
    return np.reshape(values, (*curve.shape[:2], len(ages)))


def contribution(fitted: Fitted, data: TreeData, layout: Layout) -> State:
    """One tree's share of the pool. A clade that the tree lacks has NaN for its rate."""
    posterior, keys = fitted.posterior, clade_keys(data.flat)
    branches = positions(layout.branches, keys[data.branches])
    tips = positions(layout.tips, keys[data.flat.tips])
    n_draws = posterior.sizes["draw"]
    kept = posterior.isel(draw=_evenly(n_draws, min(n_draws, layout.n_draws)))
    names, root = names_in(posterior), rate_names(posterior)[0]
    state = {name: kept[name].values for name in names}
    # Before its own crown, a tree is one lineage with the root's rate.
    ages = np.where(np.isclose(layout.ages, data.crown_age, 1e-4, 0), data.crown_age, layout.ages)
    lineages = _at_ages(kept["n_lineages"], ages, np.ones_like(state["lambda0"]))
    state["n_lineages"] = np.rint(lineages).astype(np.int32)
    state["mean_rate"] = _at_ages(kept["mean_rate"], ages, state[root])
    for name, at in (("branch_rate", branches), ("tip_rate", tips)):
        means = posterior[name].values.mean(axis=(0, 1), dtype=float).astype(np.float32)
        state[name] = np.where(at < 0, np.nan, kept[name].values[:, :, at])
        state[f"mean_{name}"] = np.where(at < 0, np.nan, means[at])
    estimates = stored_estimates(posterior)
    assert estimates is not None
    state[f"log_{root}"] = np.log([estimates.root])
    state["log_branch_rate"] = np.where(branches < 0, np.nan, np.log(estimates.branch)[branches])
    state["log_tip_rate"] = np.where(tips < 0, np.nan, np.log(estimates.tip)[tips])
    state["dr"] = living_dr(data)[tips].astype(np.float32)
    if JUMPED in posterior.coords:
        state[JUMPED] = np.where(branches < 0, np.nan, posterior[JUMPED].values[branches])

    values = {label: draws for _, label, draws in scalars(posterior, names)}
    row: dict[str, Any] = {label: float(draws.mean()) for label, draws in values.items()}
    row |= {"crown_age": data.crown_age, "log_evidence": fitted.info.get("log_evidence", np.nan)}
    mixing = {label: worst_mixing([draws], lambda: False) for label, draws in values.items()}
    most_ess = fitted.info.get("effective_size", np.inf)
    report = {
        "row": row,
        "ess": {name: min(ess, most_ess) for name, (ess, _) in mixing.items()},
        "r_hat": {name: rhat for name, (_, rhat) in mixing.items()},
        "method": fitted.info["method"],
        "problems": fitted.problems,
        "notes": fitted.notes,
    }
    return state | {"report": as_array(report)}


def _mean_and_sd(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the trees that have a value: their number, their mean and their standard deviation."""
    count = sum(~np.isnan(row) for row in rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = sum(np.nan_to_num(row).astype(float) for row in rows) / np.asarray(count)
        squares = sum(np.nan_to_num(row - mean) ** 2 for row in rows)
        return np.asarray(count), mean, np.sqrt(squares / np.maximum(count - 1, 0))


def _geometric_mean(states: list[State], name: str) -> np.ndarray:
    """Over the trees that have a value. A share from a checkpoint of format 1 has only draws."""
    logs = [
        state[f"log_{name}"] if f"log_{name}" in state else np.log(state[name]).mean(axis=(0, 1))
        for state in states
    ]
    return np.exp(_mean_and_sd(logs)[1])


def pool(shares: Mapping[int, State], summary: TreeData) -> tuple[xr.Dataset, dict[int, Any]]:
    """The same number of draws from each tree, in order of index, and each tree's report."""
    indices = sorted(shares)
    states = [shares[index] for index in indices]
    reports = {index: from_array(shares[index]["report"]) for index in indices}
    # A tree that stopped short repeats its draws, rather than cut those of all the others.
    sound = [shares[index] for index in indices if not reports[index]["problems"]]
    n_draws = min(state["sigma"].shape[1] for state in sound or states)
    root, branch, tip = (_geometric_mean(states, name) for name in rate_names(states[0]))
    draws = {}
    names = [name for name in PARAMETERS if name in states[0]]
    for name in (*names, "branch_rate", "tip_rate", "n_lineages", "mean_rate"):
        parts = [state.pop(name) for state in states]
        for place, part in enumerate(parts):
            if part.shape[1] != n_draws:
                parts[place] = part[:, _evenly(part.shape[1], n_draws)]
        draws[name] = np.concatenate(parts, axis=1)
    n_with_clade, _, branch_sd = _mean_and_sd([state["mean_branch_rate"] for state in states])
    posterior = to_posterior(draws, summary, Estimates(root.item(), branch, tip)).assign_coords(
        tree=("draw", np.repeat(indices, n_draws)),
        clade_support=("branch", n_with_clade / len(states)),
        branch_between_tree_sd=("branch", branch_sd),
        tip_between_tree_sd=("tip", _mean_and_sd([state["mean_tip_rate"] for state in states])[2]),
        dr=("tip", _mean_and_sd([state["dr"] for state in states])[1]),
    )
    if JUMPED in states[0]:
        posterior.coords[JUMPED] = "branch", _mean_and_sd([state[JUMPED] for state in states])[1]
    return posterior, reports


def tree_table(reports: Mapping[str, Any]) -> pd.DataFrame:
    """Each fitted tree's posterior means, least ESS and largest R-hat."""
    rows = {
        int(index): report["row"]
        | {
            "ess": min(report["ess"].values()),
            "r_hat": max(report["r_hat"].values()),
            "converged": not report["problems"],
        }
        for index, report in reports.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tree")


def with_spread(table: pd.DataFrame, reports: Mapping[str, Any], n_draws: int) -> pd.DataFrame:
    """The pooled summary, judged by its worst tree: pooled draws are not one Markov chain."""
    ess, rhat = (
        pd.DataFrame([each[name] for each in reports.values()]) for name in ("ess", "r_hat")
    )
    is_free = table["ess"].notna()
    return table.assign(
        ess=ess.min().clip(upper=n_draws).where(is_free),
        r_hat=rhat.max().where(is_free),
        between_tree_sd=tree_table(reports)[table.index].std(),
    )
