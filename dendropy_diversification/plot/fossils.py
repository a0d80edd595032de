"""Skyline rates, range charts and finds per taxon."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from dendropy_diversification.errors import InputError, check_choice, name_some, suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.parameters import INTERVAL_VARIABLES
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fossils.editions import TODAY
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.plot import style
from dendropy_diversification.plot.timescale import age_axis

SKYLINE_COLORS = {
    "speciation_rate": style.BLUE,
    "extinction_rate": style.VERMILION,
    "fossil_rate": style.GREEN,
}
_CLASSICAL = {"per_capita": ("o", "Per capita"), "three_timer": ("^", "Three-timer")}
_SMALLEST_FONT = 4.5
_MOST_VECTOR_RANGES = 1000


@suggests_keywords
def skyline(
    fit: FBDRangeEstimator,
    rate: str = "speciation_rate",
    *,
    ax: Axes | None = None,
    classical: bool = False,
    log: bool = False,
    legend: bool = True,
    time_unit: str | None = None,
) -> Axes:
    """Draw one rate by interval, as its median and 95% HPD band, over the geological time scale.

    Intervals in which the data say next to nothing about the rate are hatched, and may run off the
    scale. On extinction, a triangle marks each probable pulse with the share that it killed.

    Parameters
    ----------
    fit : FBDRangeEstimator
    rate : {"speciation_rate", "extinction_rate", "fossil_rate", "net_diversification", "turnover"}
    ax : matplotlib.axes.Axes, optional
    classical : bool
        Add the per-capita and three-timer rates, where the record gives them.
    log : bool
        Use a logarithmic scale for the rate.
    legend : bool
    time_unit : str, optional
        By default the fit's ``unit_``. The time scale is drawn under ages in Ma.

    Examples
    --------
    >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
    >>> fit = dd.FBDRangeEstimator(min_ess=30, max_rhat=1.2, random_state=1).fit(record)
    >>> dd.plot.skyline(fit, "extinction_rate").get_xlabel()
    'Age (Ma)'
    """
    style.check_fit(fit, FBDRangeEstimator)
    check_choice("rate", rate, INTERVAL_VARIABLES)
    is_signed = fit.parameters[rate].support[0] < 0
    if log and is_signed:
        raise InputError(f"{rate} can be negative, so it has no logarithmic scale.")
    table, unit, color = (
        fit.rates(),
        style.unit_of(fit, time_unit),
        SKYLINE_COLORS.get(rate, style.INK),
    )
    ax = style.new_axes(ax, 7, 3.2)
    edges = np.r_[table["max_age"].iloc[0], table["min_age"]]
    # An interval too short to see, such as the Holocene, must not set the scale.
    visible = -np.diff(edges) > np.ptp(edges) / 1000
    median, low, high = (
        table[rate + end].where(visible).to_numpy() for end in ("", "_low", "_high")
    )
    ax.stairs(median, edges, baseline=None, color=color, lw=1.6, zorder=3, label="Median")
    ax.stairs(high, edges, baseline=low, fill=True, color=color, alpha=0.22, lw=0, label="95% HPD")

    sources = rate if rate.endswith("_rate") else "speciation_rate|extinction_rate"
    if (weak := table["repeats_prior"].str.contains(sources).to_numpy() & visible).any():
        bars = edges[1:][weak], (high - low)[weak], -np.diff(edges)[weak], low[weak]
        ax.bar(
            *bars,
            align="edge",
            lw=0,
            label="Set by the prior",
            fill=False,
            hatch="////",
            edgecolor=style.GREY,
        )
    if rate == "extinction_rate":
        mark_pulses(ax, fit)
    shown = visible & ~weak if (visible & ~weak).any() else visible
    heights = [low[shown], high[shown]]
    for method, (marker, label) in _CLASSICAL.items() if classical else ():
        column = f"{method}_{rate.removesuffix('_rate')}"
        if column in table and table[column].notna().any():
            middles = (edges[1:] + edges[:-1]) / 2
            points = middles[visible], table[column][visible]
            ax.plot(*points, marker, color=style.INK, mfc="w", ms=3.5, label=label)
            heights.append(table[column][shown].dropna().to_numpy())

    _scale_to(ax, np.concatenate(heights), log, is_signed)
    ax.set_ylabel(style.label_of(rate, unit).replace(" (", "\n("))
    age_axis(ax, edges[0], edges[-1], unit, fit.intervals_.edition)
    if legend:
        style.legend_above(ax, 6)
    return ax


def _scale_to(ax: Axes, heights: np.ndarray, log: bool, is_signed: bool) -> None:
    if log:
        ax.set_yscale("log", nonpositive="mask")
        style.plain_log_ticks(ax.yaxis)
    elif is_signed:
        ax.axhline(0, color=style.GREY, lw=0.7)
    heights = np.log(heights[heights > 0]) if log else np.r_[heights, 0]
    low, high = heights.min(), heights.max()
    margin = 0.08 * (high - low) or 0.5
    limits = low - margin * (log or is_signed or low < 0), high + margin
    ax.set_ylim(*np.exp(limits) if log else limits)


def mark_pulses(ax: Axes, fit: FBDRangeEstimator) -> None:
    """Triangles along the top of a panel whose x is age."""
    if "pulses" not in fit.questions_ or (pulses := fit.pulses()).empty:
        return
    along_top = ax.get_xaxis_transform()
    points = pulses["age"], np.full(len(pulses), 0.97)
    ax.plot(*points, "v", color=style.INK, ms=5, transform=along_top, clip_on=False, label="Pulse")
    for age, killed in pulses[["age", "killed"]].to_numpy():
        ax.annotate(
            f"{killed:.0%}", (age, 0.97), (5, 0), along_top, "offset points", size=7, va="center"
        )


@suggests_keywords
def ranges(
    subject: FBDRangeEstimator | FossilRecord,
    *,
    ax: Axes | None = None,
    taxa: str | Iterable[str] | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw the taxa's ranges in order of first appearance, with the extensions that a fit infers.

    An observed range runs between the midpoints of the bounds on its first and last fossils. The
    older extension ends where the lineage attaches to the sampled tree, which can be before the
    taxon's own origin; the younger ends at its extinction. Taxa are named if there is room.

    Parameters
    ----------
    subject : FBDRangeEstimator or FossilRecord
    ax : matplotlib.axes.Axes, optional
    taxa : sequence of str, optional
        The taxa to show; by default all.
    time_unit : str, optional
        By default the record's unit.

    Examples
    --------
    >>> dd.plot.ranges(dd.datasets.load_fossils()).get_xlabel()
    'Age (Ma)'
    """
    table = range_table(subject, taxa)
    unit, rows = style.unit_of(subject, time_unit), np.arange(len(table))
    ax = style.new_axes(ax, *ranges_size(len(table)))
    room = style.size_in_points(ax)[1] / len(table)
    width = float(np.clip(0.75 * room, 0.2, 4))

    def draw(old: ArrayLike, young: ArrayLike, color: str, label: str) -> None:
        lines = ax.hlines(rows, old, young, colors=color, lw=width, label=label)
        lines.set_rasterized(len(table) > _MOST_VECTOR_RANGES)

    first, last = table["first"], table["last"]
    if "attachment_age" in table:
        draw(table["attachment_age_high"], table["extinction_age_low"], "#D0D0D0", "95% HPD")
        draw(np.maximum(table["attachment_age"], first), first, style.BLUE, "To attachment")
        draw(last, np.minimum(table["extinction_age"], last), style.ORANGE, "To extinction")
    else:
        draw(table["first_max_age"], np.minimum(table["last_min_age"], last), "#D0D0D0", "Bounds")
    draw(first, last, style.INK, "Observed")
    single = (first == last).to_numpy()
    ax.plot(first[single], rows[single], "s", color=style.INK, ms=max(width, 1), mew=0)

    old, young = ax.dataLim.x1, ax.dataLim.x0
    edition = TODAY if isinstance(subject, FossilRecord) else subject.intervals_.edition
    age_axis(ax, old + 0.01 * (old - young or old), young, unit, edition)
    margin = 0.5 + 0.01 * len(table)
    ax.set_ylim(-margin, len(table) - 1 + margin)
    if room >= _SMALLEST_FONT:
        names = [style.taxon_label(name) for name in table.index]
        ax.set_yticks(rows, names, size=min(0.95 * room, 9), style="italic")
        ax.tick_params(axis="y", length=0)
        ax.grid(axis="y", color="#EEEEEE", lw=0.4)
        ax.set_axisbelow(True)
    else:
        ax.set_ylabel("Taxa, in order of first appearance")
    style.legend_above(ax, 4)
    for key in getattr(ax.get_legend(), "legend_handles", ()):
        key.set_linewidth(3)
    return ax


def ranges_size(n_taxa: int) -> tuple[float, float]:
    """Inches that leave room for the names of up to about a hundred taxa."""
    return 7, float(np.clip(1.8 + 0.11 * n_taxa, 3, 9))


def range_table(
    subject: FBDRangeEstimator | FossilRecord, taxa: str | Iterable[str] | None = None
) -> pd.DataFrame:
    """The taxa, oldest first, with the midpoints of their ``first`` and ``last`` appearances."""
    if isinstance(subject, FossilRecord):
        living = subject.occurrences.get("extant", pd.Series(False, subject.occurrences.index))
        table = appearances(subject.occurrences.assign(extant=living.fillna(False).astype(bool)))
        seen_alive = table["extant"]
    else:
        style.check_fit(subject, FBDRangeEstimator)
        table = subject.taxa()
        seen_alive = table["extant"].fillna(False).astype(bool) & (subject.window_.rho_fossil > 0)
    if taxa is not None:
        names = [taxa] if isinstance(taxa, str) else list(taxa)
        if (unknown := [name for name in names if name not in table.index]) or not names:
            raise InputError(
                f"taxa must name taxa of the record, not {name_some(unknown) or '[]'}."
            )
        table = table[table.index.isin(names)]
    first = (table["first_max_age"] + table["first_min_age"]) / 2
    last = ((table["last_max_age"] + table["last_min_age"]) / 2).mask(seen_alive[table.index], 0)
    return table.assign(first=first, last=last).sort_values(["first", "last"], ascending=False)


@suggests_keywords
def finds_per_taxon(fit: FBDRangeEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw the share of taxa with 1, 2, 3 to 4, ... finds, against the model's prediction.

    Parameters
    ----------
    fit : FBDRangeEstimator
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
    >>> fit = dd.FBDRangeEstimator(min_ess=30, max_rhat=1.2, random_state=1).fit(record)
    >>> dd.plot.finds_per_taxon(fit).get_ylabel()
    'Share of taxa'
    """
    style.check_fit(fit, FBDRangeEstimator)
    table = fit.finds_per_taxon()
    ax, places, least = style.new_axes(ax), np.arange(len(table)), table.index.tolist()
    spread = table["high"] - table["low"]
    ax.bar(places, spread, 0.6, table["low"], color=style.SKY, label="Simulated, 95%")
    ax.plot(places, table["observed"], "o", color=style.VERMILION, ms=4, label="Observed")
    names = [
        str(low) if above == low + 1 else f"{low}–{above - 1}" for low, above in pairwise(least)
    ]
    ax.set_xticks(places, [*names, f"{least[-1]}+"], rotation=45 * (len(least) > 6))
    ax.set(xlabel="Finds per taxon", ylabel="Share of taxa")
    ax.set_ylim(-0.02 * ax.dataLim.y1, 1.05 * ax.dataLim.y1)
    style.legend_above(ax, 2)
    return ax
