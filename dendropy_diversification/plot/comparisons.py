"""Rates against a trait, and among clades."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import InputError, check_count, name_some, suggests_keywords
from dendropy_diversification.plot import style
from dendropy_diversification.plot.timescale import age_axis
from dendropy_diversification.trees.io.clades import CladesGiven, read_clades
from dendropy_diversification.trees.io.tip_tables import TipTableGiven
from dendropy_diversification.trees.io.traits import read_traits

MOST_CLADES = 30
_MOST_STATES = 12
_MOST_VECTOR_POINTS = 2000


@suggests_keywords
def rate_by_trait(
    fit: ClaDSEstimator,
    traits: TipTableGiven,
    trait: str | None = None,
    *,
    ax: Axes | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw tip rates against one trait, under the result of its test.

    The line has the slope of the trait's effect, and the band that of its 95% interval. They are
    not fitted to the points, which are smoothed and not independent, and so may be steeper. A trait
    that spans orders of magnitude gets a logarithmic axis, on which the line bends.

    Parameters
    ----------
    fit : ClaDSEstimator
    traits : DataFrame, Series, mapping or path
        As for ``trait_test``.
    trait : str, optional
        The column, if there are several.
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> dd.plot.rate_by_trait(fit, fit.tip_rates(), "dr").get_xlabel()
    'dr'
    """
    style.check_fit(fit, ClaDSEstimator)
    table = read_traits(traits, fit.tree_, columns=trait)
    if table.shape[1] > 1:
        raise InputError(f"Choose one of the traits with trait=: {name_some(table)}.")
    values, test = table.iloc[:, 0], fit.trait_test(table).iloc[0]
    if values.isna().all():
        raise InputError(f"No tip has a value of {values.name}.")
    rates = fit.tip_rates()["tip_rate"][values.notna()]
    values = values.dropna()
    ax = style.new_axes(ax, 4.8, 4)
    look: dict[str, Any] = {
        "s": float(np.clip(1500 / len(values), 2.5, 20)),
        "alpha": float(np.clip(25 / np.sqrt(len(values)), 0.25, 0.8)),
        "color": style.BLUE,
        "linewidths": 0,
        "rasterized": len(values) > _MOST_VECTOR_POINTS,
    }
    ax.set(
        yscale="log", ylabel=style.rate_label("Tip speciation rate", style.unit_of(fit, time_unit))
    )
    if test["kind"] == "continuous":
        ax.scatter(values, rates, **look)
        ax.set_xlabel(style.taxon_label(values.name))
        if style.wants_log_scale(values.to_numpy()):
            ax.set_xscale("log")
            style.plain_log_ticks(ax.xaxis)
        _draw_effect(ax, values.to_numpy(), rates.to_numpy(), test)
    else:
        _draw_states(ax, style.commonest_states(values, _MOST_STATES), rates, look)
    style.plain_log_ticks(ax.yaxis)
    ax.set_title(_verdict(test), loc="left", size="small")
    return ax


def _draw_effect(ax: Axes, values: np.ndarray, rates: np.ndarray, test: pd.Series) -> None:
    if np.isnan(test["effect"]):
        return
    ax.set_ylim(rates.min() / 1.3, rates.max() * 1.3)
    spaced = np.geomspace if ax.get_xscale() == "log" else np.linspace
    ends = spaced(values.min(), values.max(), 101)
    slopes = test[["effect", "effect_low", "effect_high"]].to_numpy(float)[:, None]
    line, low, high = np.exp(
        np.log(rates).mean() + np.clip(slopes * (ends - values.mean()), -30, 30)
    )
    ax.plot(ends, line, color=style.VERMILION, lw=1.6)
    ax.fill_between(ends, low, high, color=style.VERMILION, alpha=0.13, lw=0)


def _draw_states(ax: Axes, states: pd.Series, rates: pd.Series, look: dict[str, Any]) -> None:
    codes, names = states.cat.codes.to_numpy(), states.cat.categories
    # Multiples of the golden ratio spread the points evenly, and need no seed.
    jitter = (np.arange(len(codes)) * 0.618034) % 1 - 0.5
    ax.scatter(codes + 0.6 * jitter, rates, **look)
    places = np.arange(len(names))
    ax.hlines(rates.groupby(codes).median(), places - 0.38, places + 0.38, color=style.INK, lw=1.8)
    labels = [
        f"{style.taxon_label(name)} ({n:,})"
        for name, n in zip(names, np.bincount(codes), strict=True)
    ]
    slant: dict[str, Any] = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len(names) > 3 else {}
    )
    ax.set_xticks(places, labels, size="small", **slant)
    ax.set(
        xlim=(-0.6, len(names) - 0.4),
        xlabel=f"{style.taxon_label(states.name)} (tips); bars are medians",
    )


def _verdict(test: pd.Series) -> str:
    if np.isnan(test["effect"]):
        return str(test["note"]).capitalize()
    what = f"of {style.taxon_label(test['state'])}" if test["state"] else "per unit"
    numbers = "{:.2g} ({:.2g} to {:.2g})".format(*test[["effect", "effect_low", "effect_high"]])
    note = f"; {test['note']}" if test["note"] else ""
    text = f"Effect {what} on log rate: {numbers}\nP = {test['p_value']:.2g}, unadjusted{note}"
    return text.replace("(-", "(−").replace(" -", " −")


def _largest(groups: dict[str, list[str]], most: int) -> dict[str, list[str]]:
    kept = sorted(groups, key=lambda name: -len(groups[name]))[: check_count("most", most)]
    return {name: groups[name] for name in kept}


def _labels(table: pd.DataFrame, n_all: int) -> tuple[list[str], str]:
    """Each clade's label, and the heading that explains them."""
    labels = [
        f"{style.taxon_label(name)}{'*' * (not is_clade)} ({n_tips:,})"
        for name, is_clade, n_tips in table[["monophyletic", "n_tips"]].itertuples()
    ]
    heading = f"The {len(table)} largest of {n_all:,}" if len(table) < n_all else "Clade"
    return labels, f"{heading} (tips)" + "\n* not monophyletic" * (not table["monophyletic"].all())


@suggests_keywords
def clade_rates(
    fit: ClaDSEstimator,
    clades: "CladesGiven | None" = None,
    *,
    rank: str | None = None,
    most: int = MOST_CLADES,
    ax: Axes | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw each clade's mean speciation rate with its 95% HPD interval, fastest first.

    Parameters
    ----------
    fit : ClaDSEstimator
    clades, rank : optional
        As for ``clade_rates``. A star marks a group that is not monophyletic.
    most : int
        How many to draw. The largest are kept.
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.clade_rates(fit, {"first": 1, "two tips": ["sp1", "sp2"]})
    """
    style.check_fit(fit, ClaDSEstimator)
    groups = read_clades(clades, fit.tree_, rank=rank)
    table = fit.clade_rates(_largest(groups, most)).sort_values("rate")
    ax, rows = style.new_axes(ax, *clade_rates_size(len(table))), np.arange(len(table))
    kinds = (
        ("rate", 0.15, style.BLUE, "o", "Along branches"),
        ("tip_rate", -0.15, style.ORANGE, "s", "At present"),
    )
    for name, offset, color, marker, label in kinds:
        ax.hlines(rows + offset, table[f"{name}_low"], table[f"{name}_high"], color=color, lw=1.2)
        ax.plot(table[name], rows + offset, marker, color=color, ms=4, label=label)
    names, heading = _labels(table, len(groups))
    ax.set_yticks(rows, names, size="small")
    ax.set(xscale="log", ylim=(-0.7, len(table) - 0.3))
    ax.set_xlabel(style.rate_label("Mean speciation rate", style.unit_of(fit, time_unit)))
    ax.set_ylabel(heading)
    ax.grid(axis="x", color="#E8E8E8", lw=0.6)
    ax.set_axisbelow(True)
    style.plain_log_ticks(ax.xaxis)
    style.legend_above(ax, 2)
    return ax


def clade_rates_size(n_clades: int) -> tuple[float, float]:
    return 6.5, max(1.3 + 0.22 * n_clades, 2.8)


@suggests_keywords
def clade_curves(
    fit: ClaDSEstimator,
    clades: "CladesGiven | None" = None,
    *,
    rank: str | None = None,
    most: int = 5,
    ax: Axes | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw the mean rate of each clade's lineages through time, with its 95% HPD band.

    Parameters
    ----------
    fit : ClaDSEstimator
    clades, rank : optional
        As for ``clade_rates``.
    most : int
        How many to draw, up to 7. The largest are kept.
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.clade_curves(fit, {"first": 1}, time_unit="Myr")
    """
    style.check_fit(fit, ClaDSEstimator)
    groups = read_clades(clades, fit.tree_, rank=rank)
    if len(shown := _largest(groups, most)) > len(style.STATE_COLORS):
        raise InputError(f"most={most} is more than the {len(style.STATE_COLORS)} colours.")
    ax, unit, oldest = style.new_axes(ax, 6.5, 3.8), style.unit_of(fit, time_unit), 0.0
    lines = []
    for tips, color in zip(shown.values(), style.STATE_COLORS, strict=False):
        curve = fit.through_time(tips)
        ages, oldest = curve.index, max(oldest, curve.index[0])
        lines += ax.plot(ages, curve["mean_rate"], color=color, lw=1.8)
        band = curve["mean_rate_hpd_low"], curve["mean_rate_hpd_high"]
        ax.fill_between(ages, *band, color=color, alpha=0.13, lw=0)
    age_axis(ax, oldest, 0, unit)
    ax.set(ylim=(0, None), ylabel=style.rate_label("Mean rate", unit))
    labels, heading = _labels(fit.clade_rates(shown), len(groups))
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    style.legend(ax, handles=lines, labels=labels, title=heading, title_fontsize="small", **place)
    return ax
