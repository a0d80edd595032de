"""Figures of several panels."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import InputError, suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.parameters import RATE_NAMES
from dendropy_diversification.plot import style
from dendropy_diversification.plot.curves import diversity_through_time, rate_through_time
from dendropy_diversification.plot.distributions import (
    Fit,
    check_names,
    draw_posterior,
    predictive_check,
    prior_draws,
)
from dendropy_diversification.plot.fossils import skyline
from dendropy_diversification.plot.timescale import geological_axis
from dendropy_diversification.plot.trees import tree

OVERVIEW_SIZE = (11.0, 8.6)
_COLUMNS = 3


@suggests_keywords
def overview(
    fit: ClaDSEstimator, *, figure: Figure | None = None, time_unit: str | None = None
) -> Figure:
    """Draw a ClaDS fit with the panels of Maliet and Morlon's (2020) figure 5.

    They are the mean rate (A) and the number of lineages (B) through time, the tree coloured by
    rate (C), and the posteriors of σ, α, ε (in ClaDS1, μ) and m (D to G).

    Parameters
    ----------
    fit : ClaDSEstimator
    figure : matplotlib.figure.Figure, optional
        An empty figure to draw on.
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> dd.plot.overview(fit, time_unit="Myr").savefig("overview.pdf")
    """
    style.check_fit(fit, ClaDSEstimator)
    figure = style.new_figure(figure, *OVERVIEW_SIZE)
    upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=[3.3, 1]).flat
    curves, fan = upper.subfigures(1, 2, width_ratios=[1, 1.55])
    names = ["sigma", "alpha", "mu" if "mu" in fit.posterior_ else "epsilon", "m"]
    axes = [*curves.subplots(2, 1), fan.add_subplot(), *lower.subplots(1, len(names))]
    rate_through_time(fit, ax=axes[0], n_draws=40, time_unit=time_unit)
    diversity_through_time(fit, ax=axes[1], n_draws=40, time_unit=time_unit)
    tree(fit, ax=axes[2], layout="fan", tip_labels=False, time_unit=time_unit)
    _fill_posteriors(fit, prior_draws(fit), names, axes[3:], time_unit)
    curves.align_ylabels()
    for letter, ax in zip(ascii_uppercase, axes, strict=False):
        ax.set_title(letter, loc="left", weight="bold")
    return figure


@suggests_keywords
def posteriors(
    fit: Fit,
    names: Sequence[str] | None = None,
    *,
    figure: Figure | None = None,
    time_unit: str | None = None,
) -> Figure:
    """Draw a `posterior` panel for each parameter.

    Parameters
    ----------
    fit : ClaDSEstimator or FBDRangeEstimator
    names : sequence of str, optional
        By default, those that are neither fixed nor different in each interval.
    figure : matplotlib.figure.Figure, optional
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> len(dd.plot.posteriors(fit, ["sigma", "alpha"]).axes)
    2
    """
    style.check_fit(fit, ClaDSEstimator, FBDRangeEstimator)
    names = free_parameters(fit) if names is None else [names] if isinstance(names, str) else names
    if not names:
        raise InputError("There is no parameter to draw: all are fixed or change through time.")
    return draw_posteriors(fit, prior_draws(fit), names, figure, time_unit)


def draw_posteriors(
    fit: Fit, priors: pd.DataFrame, names: Sequence[str], figure: Figure | None, unit: str | None
) -> Figure:
    """`posteriors`, with `prior_draws` that the caller has."""
    figure = style.new_figure(figure, *grid_size(len(names)))
    _fill_posteriors(fit, priors, names, _grid(figure, len(names)), unit)
    return figure


@suggests_keywords
def predictive_checks(fit: Fit, *, figure: Figure | None = None) -> Figure:
    """Draw a `predictive_check` panel for each of the fit's statistics.

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> figure = dd.plot.predictive_checks(fit)
    """
    names = check_names(fit)
    figure = style.new_figure(figure, *grid_size(len(names)))
    for name, ax in zip(names, _grid(figure, len(names)), strict=True):
        predictive_check(fit, name, ax=ax)
    return figure


@suggests_keywords
def skylines(
    fit: FBDRangeEstimator,
    rates: Sequence[str] = RATE_NAMES,
    *,
    figure: Figure | None = None,
    classical: bool = False,
    log: bool = False,
    time_unit: str | None = None,
) -> Figure:
    """Draw a `skyline` panel for each of `rates`, over one geological axis.

    Examples
    --------
    >>> published = dd.FBDRangeEstimator(intervals=None, method="augmentation", random_state=1)
    >>> fit = published.fit(dd.datasets.load_fossils())
    >>> figure = dd.plot.skylines(fit, ["speciation_rate", "extinction_rate"])
    """
    style.check_fit(fit, FBDRangeEstimator)
    rates = [rates] if isinstance(rates, str) else rates
    figure = style.new_figure(figure, 7, 1 + 1.9 * len(rates))
    axes = figure.subplots(len(rates), sharex=True, squeeze=False)[:, 0]
    for rate, ax in zip(rates, axes, strict=True):
        skyline(fit, rate, ax=ax, classical=classical, log=log, time_unit=time_unit)
    for ax in axes[:-1]:
        geological_axis(ax, ())
        ax.set_xlabel("")
        ax.tick_params(labelbottom=False)
    figure.align_ylabels(axes)
    return figure


def free_parameters(fit: Fit) -> list[str]:
    """The parameters that vary among draws and have one value for all time; in ClaDS, any."""
    if isinstance(fit, ClaDSEstimator):
        table = fit.summary(checks=False)
        return list(table.index[table["r_hat"].notna()])
    draws = fit.posterior_
    n_draws = draws.sizes["chain"] * draws.sizes["draw"]
    names = dict.fromkeys(column.partition("[")[0] for column in fit.sample_prior(1))
    return [name for name in names if draws[name].size == n_draws and np.ptp(draws[name].values)]


def _grid_shape(n_panels: int) -> tuple[int, int]:
    n_rows = -(-n_panels // _COLUMNS)
    return n_rows, -(-n_panels // n_rows)


def grid_size(n_panels: int) -> tuple[float, float]:
    n_rows, n_columns = _grid_shape(n_panels)
    return (4.2, 7, 8)[n_columns - 1], 0.6 + 2.1 * n_rows


def _grid(figure: Figure, n_panels: int) -> list[Axes]:
    grid = figure.add_gridspec(*_grid_shape(n_panels))
    return [figure.add_subplot(grid[index]) for index in range(n_panels)]


def _fill_posteriors(
    fit: Fit,
    priors: pd.DataFrame,
    names: Sequence[str],
    axes: Sequence[Axes],
    time_unit: str | None,
) -> None:
    keys: dict[str, Any] = {}
    for name, ax in zip(names, axes, strict=True):
        draw_posterior(fit, priors, name, ax, None, False, time_unit)
        handles, labels = ax.get_legend_handles_labels()
        keys |= dict(zip(labels, handles, strict=True))
    if keys:
        look: dict[str, Any] = {"ncols": 4, "frameon": False, "fontsize": "small"}
        axes[0].figure.legend(keys.values(), keys, loc="outside lower center", **look)
