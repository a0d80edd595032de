"""Point estimates and intervals, for a few variables or a few hundred thousand."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.inference.diagnostics import bulk_ess, rank_rhat, varies

HPD_MASS = 0.95
_BLOCK_VALUES = 2**17
_N_BINS = 96
_BINS_PER_SD = 12


class Description(NamedTuple):
    """One value a variable in each field. The HPD interval holds 95% of the draws."""

    mean: np.ndarray
    median: np.ndarray
    mode: np.ndarray
    hpd_low: np.ndarray
    hpd_high: np.ndarray


def describe(draws: np.ndarray, *, log_mode: bool = False) -> Description:
    """Summarise draws of shape (chain, draw) or (chain, draw, variable), as 1-D arrays.

    The mode is the peak of a kernel density estimate; with `log_mode`, that of the logarithms.
    NaN marks a draw that a variable lacks, as when a clade is missing from one tree of a set.
    """
    pooled = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    n_draws, n_variables = pooled.shape
    columns = np.full((5, n_variables), np.nan)
    block = max(1, _BLOCK_VALUES // n_draws)
    for first in range(0, n_variables, block):
        ordered = np.array(pooled[:, first : first + block].T, order="C")
        ordered.sort(axis=1)
        if not np.isnan(ordered[:, -1]).any():  # NaN sorts last
            columns[:, first : first + block] = _describe_rows(ordered.astype(float), log_mode)
            continue
        counts = n_draws - np.isnan(ordered).sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            columns[:, first + rows] = _describe_rows(ordered[rows, :count].astype(float), log_mode)
    return Description(*columns)


def _describe_rows(ordered: np.ndarray, log_mode: bool) -> Description:
    n_draws = ordered.shape[1]
    if log_mode:
        tiny = np.finfo(float).tiny
        positive = ordered if ordered[:, 0].min() >= tiny else np.maximum(ordered, tiny)
        mode = np.exp(_density_peak(np.log(positive)))
    else:
        mode = _density_peak(ordered)
    return Description(
        ordered.mean(axis=1),
        (ordered[:, (n_draws - 1) // 2] + ordered[:, n_draws // 2]) / 2,
        np.clip(mode, ordered[:, 0], ordered[:, -1]),
        *_shortest_interval(ordered, HPD_MASS),
    )


def _shortest_interval(ordered: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    n_draws = ordered.shape[1]
    span = min(int(mass * n_draws), n_draws - 1)
    start = np.argmin(ordered[:, span:] - ordered[:, : n_draws - span], axis=1)
    rows = np.arange(len(ordered))
    return ordered[rows, start], ordered[rows, start + span]


def _density_peak(ordered: np.ndarray) -> np.ndarray:
    """Bin each row in units of its own spread, so that one smoothing matrix serves them all."""
    n_rows, n_draws = ordered.shape
    low, high = _shortest_interval(ordered, 0.5)
    quartile_range = ordered[:, 3 * n_draws // 4] - ordered[:, n_draws // 4]
    position = ordered - ordered.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", position, position) / n_draws)
    width = np.minimum(spread, quartile_range / 1.34) / _BINS_PER_SD
    left = (low + high) / 2 - width * _N_BINS / 2
    np.subtract(ordered, left[:, None], out=position)
    position /= np.where(width > 0, width, 1)[:, None]
    position += 1
    bins = np.clip(position, 0, _N_BINS + 1, out=position).astype(np.intp)
    bins += (_N_BINS + 2) * np.arange(n_rows)[:, None]
    counts = np.bincount(bins.ravel(), minlength=n_rows * (_N_BINS + 2)).reshape(n_rows, -1)

    bandwidth = 0.9 * _BINS_PER_SD * n_draws**-0.2  # Silverman's rule, as in R's density()
    offsets = np.subtract.outer(np.arange(_N_BINS), np.arange(_N_BINS))
    density = counts[:, 1:-1] @ np.exp(-0.5 * np.minimum((offsets / bandwidth) ** 2, 200))
    peak = 1 + np.argmax(density[:, 1:-1], axis=1)
    before, top, after = (density[np.arange(n_rows), peak + step] for step in (-1, 0, 1))
    vertex = 0.5 * (after - before) / np.maximum(2 * top - before - after, 1e-12)
    return left + width * (peak + 0.5 + np.clip(vertex, -0.5, 0.5))


def scalars(posterior: xr.Dataset, names: Iterable[str]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each element of the variables: its variable's name, its own label and its draws."""
    for name in names:
        variable = posterior[name]
        if variable.ndim == 2:
            yield name, name, variable.values
        else:
            for index, label in enumerate(variable[variable.dims[2]].values):
                yield name, f"{name}[{label}]", variable.values[:, :, index]


def summary_table(
    posterior: xr.Dataset, names: Iterable[str], log_mode: Collection[str] = ()
) -> pd.DataFrame:
    """A row for each element of the named variables. A fixed one has no ESS or R-hat."""
    rows = {}
    for name, label, draws in scalars(posterior, names):
        mixing = (bulk_ess(draws), rank_rhat(draws)) if varies(draws) else (np.nan, np.nan)
        rows[label] = [*np.ravel(describe(draws, log_mode=name in log_mode)), *mixing]
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=[*Description._fields, "ess", "r_hat"]
    )
    return table.rename_axis("parameter")
