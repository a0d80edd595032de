"""Posteriors, predictive checks, tip rates and Bayes factors."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter1d

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import InputError, check_choice, suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.plot import style

Fit = ClaDSEstimator | FBDRangeEstimator

_PRIOR_VALUES = 200_000
_PRIOR_BINS = 100
_SIGNED = ("net_diversification",)
_MOST_ERROR_BARS = 300


@suggests_keywords
def posterior(
    fit: Fit,
    name: str,
    *,
    ax: Axes | None = None,
    interval: str | None = None,
    legend: bool = True,
    time_unit: str | None = None,
) -> Axes:
    """Draw a parameter's posterior over its prior, with its mode and 95% HPD interval.

    Both are densities on one scale, so a prior much wider than the posterior lies near zero. A
    flat prior is not drawn. ``lambda0`` is shown on the log scale, where its mode is taken.

    Parameters
    ----------
    fit : ClaDSEstimator or FBDRangeEstimator
    name : str
        A parameter, such as "sigma" or "extinction_rate", or a row of ``summary()`` such as
        "effect[time]".
    ax : matplotlib.axes.Axes, optional
    interval : str, optional
        For a rate that changes through time, the name of the interval.
    legend : bool
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> dd.plot.posterior(fit, "lambda0", time_unit="Myr").get_xlabel()
    'Initial rate λ₀ (per Myr)'
    """
    style.check_fit(fit, ClaDSEstimator, FBDRangeEstimator)
    return draw_posterior(fit, prior_draws(fit), name, ax, interval, legend, time_unit)


def prior_draws(fit: Fit) -> pd.DataFrame:
    return fit.sample_prior(_PRIOR_VALUES // min(fit.posterior_.sizes.get("interval", 1), 50))


def draw_posterior(
    fit: Fit,
    priors: pd.DataFrame,
    name: str,
    ax: Axes | None,
    interval: str | None,
    legend: bool,
    time_unit: str | None,
) -> Axes:
    """`posterior`, with the `prior_draws` that several panels can share."""
    n_intervals = fit.posterior_.sizes.get("interval", 1)
    element = None
    if name in priors and "[" in name:
        name, _, element = name.removesuffix("]").partition("[")
    check_choice("name", name, dict.fromkeys(column.partition("[")[0] for column in priors))
    draws, prior = fit.posterior_[name], priors.get(name)
    label = style.label_of(name, style.unit_of(fit, time_unit))
    if "predictor" in draws.dims:
        names = draws["predictor"].values.tolist()
        element = names[0] if element is None and len(names) == 1 else element
        check_choice("name", f"{name}[{element}]", [f"{name}[{each}]" for each in names])
        draws, prior = draws.sel(predictor=element), priors[f"{name}[{element}]"]
        label += f" of {style.literal(element)}"
    elif "interval" in draws.dims:
        interval = interval or element
        names = draws["interval"].values.tolist()
        interval = names[0] if interval is None and n_intervals == 1 else interval
        check_choice("interval", interval, names)
        draws, prior = draws.sel(interval=interval), priors[f"{name}[{interval}]"]
        label += f"\n{interval}" if n_intervals > 1 else ""

    ax = style.new_axes(ax, 4, 3)
    ax.set(xlabel=label, ylabel="Density", yticks=[])
    if np.ptp(draws.values) == 0:
        ax.text(0.5, 0.5, f"Fixed at {draws.values.flat[0]:g}", ha="center", transform=ax.transAxes)
        ax.set_xticks([])
        return ax
    is_log = name in fit.parameters and fit.parameters[name].log_scale
    _densities(
        ax,
        draws.values.ravel(),
        np.asarray(prior),
        is_log,
        name in _SIGNED or draws.values.min() < 0,
    )
    found = describe(draws.values, log_mode=is_log)
    ax.axvline(found.mode[0], color=style.VERMILION, lw=1.4, label="Mode")
    bar = [found.hpd_low[0], found.hpd_high[0]]
    ax.plot(bar, [0, 0], color=style.INK, lw=3.5, solid_capstyle="butt", label="95% HPD")
    ax.lines[-1].set(clip_on=False, zorder=5)
    if legend:
        style.legend_above(ax, 4, handlelength=1.1)
    return ax


def _densities(ax: Axes, draws: np.ndarray, prior: np.ndarray, is_log: bool, signed: bool) -> None:
    scale, unscale = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    values, prior = scale(draws.astype(float)), scale(prior)
    low, high = np.quantile(values, [0.02, 0.96])
    low, high = low - 0.45 * (high - low), high + 0.55 * (high - low)
    if not (is_log or signed):
        low = max(low, 0)
    n_bins = int(np.clip(1.2 * np.sqrt(len(values)), 10, 45))
    counts, edges = np.histogram(values, n_bins, (low, high))
    density = counts / (len(values) * np.diff(edges))
    ax.stairs(density, unscale(edges), fill=True, color=style.SKY, label="Posterior")
    if not np.isnan(prior).any():
        counts, edges = np.histogram(prior, _PRIOR_BINS, (low, high))
        # Smoothed more where fewer of the prior's draws fall in view.
        width = np.clip(300 / np.sqrt(counts.sum() + 1), 1, 15)
        density = gaussian_filter1d(counts / (len(prior) * np.diff(edges)), width)
        middles = unscale((edges[1:] + edges[:-1]) / 2)
        ax.plot(middles, density, color=style.INK, lw=1.1, ls="--", label="Prior")
    if is_log:
        ax.set_xscale("log")
        style.plain_log_ticks(ax.xaxis)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 4, 5, 10]))
    ax.set(xlim=(unscale(low), unscale(high)), ylim=(0, None))


@suggests_keywords
def predictive_check(fit: Fit, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a statistic of the data against its values in data simulated from the posterior.

    P is the share of simulations above the observed value. Near 0 or 1, the model misfits.

    Parameters
    ----------
    fit : ClaDSEstimator or FBDRangeEstimator
    name : str, optional
        A key of ``fit.predictive_checks()``; by default the first.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.predictive_check(fit, "gamma")
    """
    names = check_names(fit)
    name = names[0] if name is None else name
    check_choice("name", name, names)
    check = fit.predictive_checks()[name]
    ax = style.new_axes(ax, 4, 3)
    ax.hist(check.replicated, bins=20, color=style.SKY, label="Simulated")
    observed = f"Observed (P = {check.p_value:.2f})"
    ax.axvline(check.observed, color=style.VERMILION, lw=1.8, label=observed)
    label = style.label_of(name, None).replace("sd ", "SD ")
    ax.set(xlabel=label[0].upper() + label[1:], ylabel="Simulations")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    style.legend_above(ax, 2)
    return ax


def check_names(fit: Fit) -> list[str]:
    style.check_fit(fit, ClaDSEstimator, FBDRangeEstimator)
    if not (names := list(fit.predictive_checks())):
        raise InputError(
            "This fit has no predictive checks: the data are too few, or of a kind that has none, "
            "or too few of the simulations reached their size."
        )
    return names


@suggests_keywords
def tip_rates(fit: ClaDSEstimator, *, ax: Axes | None = None, time_unit: str | None = None) -> Axes:
    """Draw each living tip's rate against its DR statistic, with 95% HPD bars for up to 300.

    Parameters
    ----------
    fit : ClaDSEstimator
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.tip_rates(fit, time_unit="Myr")
    """
    style.check_fit(fit, ClaDSEstimator)
    return draw_tip_rates(fit.tip_rates(), ax, style.unit_of(fit, time_unit))


def draw_tip_rates(table: pd.DataFrame, ax: Axes | None, unit: str | None) -> Axes:
    """`tip_rates`, from the fit's table of them."""
    tips = table.dropna(subset="dr")
    if tips.empty:
        raise InputError("The DR statistic needs at least two living tips.")
    ax = style.new_axes(ax, 4.5, 4.3)
    ax.set(xscale="log", yscale="log")
    few = len(tips) <= _MOST_ERROR_BARS
    marks: dict[str, Any] = {"s": 12, "alpha": 0.8} if few else {"s": 4, "alpha": 0.3}
    ax.scatter(tips["dr"], tips["tip_rate"], c=style.BLUE, lw=0, zorder=3, label="Tip", **marks)
    ax.collections[-1].set_rasterized(not few)
    if few:
        bars = tips["dr"], tips["hpd_low"], tips["hpd_high"]
        ax.vlines(*bars, colors=style.SKY, lw=0.6, alpha=0.5, label="95% HPD")
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    ax.plot(limits["xlim"], limits["xlim"], color=style.INK, lw=0.9, ls="--", label="Equality")
    ax.set(xlabel=style.rate_label("DR", unit), ylabel=style.rate_label("Tip rate", unit), **limits)
    style.plain_log_ticks(ax.xaxis)
    style.plain_log_ticks(ax.yaxis)
    style.legend_above(ax, 3)
    return ax


@suggests_keywords
def model_comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor against the best, with two standard errors.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of `compare`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> table = dd.compare(dd.datasets.load_tree(), models=["yule", "birth_death"], random_state=1)
    >>> ax = dd.plot.model_comparison(table)
    """
    if not (isinstance(table, pd.DataFrame) and {"log_bayes_factor", "error"} <= set(table)):
        raise InputError("This plot needs the table that compare returns.")
    ax = style.new_axes(ax, 5.5, 1.2 + 0.35 * len(table))
    rows, factors = np.arange(len(table)), table["log_bayes_factor"]
    errors = np.hypot(table["error"], table["error"].iloc[factors.argmax()]) * (factors < 0)
    ax.hlines(rows, factors, 0, colors=style.SKY, lw=3)
    ax.errorbar(factors, rows, xerr=2 * errors, fmt="o", color=style.BLUE, ecolor=style.INK)
    ax.axvline(0, color=style.GREY, lw=0.8, zorder=0)
    ax.set_yticks(rows, [style.literal(name) for name in table.index])
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="Natural log Bayes factor against the best model")
    return ax
