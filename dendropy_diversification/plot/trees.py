"""Trees coloured by rate."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.clads.histories.estimates import stored_estimates
from dendropy_diversification.errors import InputError, check_choice, name_some, suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.inference.runtime.streams import RandomState
from dendropy_diversification.plot import style
from dendropy_diversification.plot.layout import FAN_SWEEP, Lines, arcs, elbows, fan_angles, rows_of
from dendropy_diversification.plot.rings import (
    KEY_HEIGHT,
    KEYS_IN_A_ROW,
    Band,
    CladeArcs,
    TipNames,
    clade_arcs,
    key_box,
    trait_rings,
)
from dendropy_diversification.plot.timescale import age_axis
from dendropy_diversification.trees.building import annotate
from dendropy_diversification.trees.clades import Clades
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.io.clades import CladesGiven, find_clades
from dendropy_diversification.trees.io.reading import as_flat
from dendropy_diversification.trees.io.tip_tables import TipTableGiven
from dendropy_diversification.trees.io.traits import read_traits

_RATES = ("rate", "speciation_rate", "true_rate")
_SMALLEST_FONT, _LARGEST_FONT = 4.5, 9.0
_MOST_VECTOR_BRANCHES = 5000  # more make a PDF or SVG slow to open
_N_SHADES = 256  # as many as a colour map has
_N_LOOKS, _SCRAMBLER = 521, 161  # a prime above twice the shades, those off the scale included
_MOST_JOINED = 500  # branches; far more would overflow the rasteriser
_LEAST_RATIO = 2.0  # across the colour scale, or Monte Carlo noise would look like variation
_LEAST_FOR_TREE = 0.3  # of a fan's radius
_HIDDEN_OPACITY = 0.4
_MANY_BRANCHES = 2000  # from here on, the extreme 1% of values do not set the colour scale


@suggests_keywords
def tree(
    subject: Any,
    *,
    ax: Axes | None = None,
    layout: str | None = None,
    color_by: str | None = None,
    tip_labels: bool | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str | Colormap | None = None,
    colorbar: bool = True,
    linewidth: float | None = None,
    time_unit: str | None = None,
    clades: "CladesGiven | None" = None,
    traits: "TipTableGiven | None" = None,
    shifts: bool | pd.DataFrame = False,
) -> Axes:
    """Draw a dated tree with its branches coloured by rate.

    Parameters
    ----------
    subject : fitted estimator, dendropy.Tree, skbio.TreeNode or path
        An estimator stands for the tree that its ``predict`` returns.
    ax : matplotlib.axes.Axes, optional
    layout : {"rectangular", "fan"}, optional
        By default rectangular, unless there are `clades` or `traits`, which need a fan.
    color_by : str, optional
        A numeric annotation; by default the speciation rate. Branches without it are grey. The
        scale is logarithmic if all values are positive.
    tip_labels : bool, optional
        By default, tips are named if there is room to read the names.
    limits : (float, float), optional
        The ends of the colour scale, to share one among figures. By default they are the extreme
        values or, on a large tree, the central 99%, but at least a factor of two apart. An
        arrowhead marks an end that values pass.
    cmap : str or Colormap, optional
    colorbar : bool
    linewidth : float, optional
        In points. By default it suits the number of tips.
    time_unit : str, optional
        The unit of the branch lengths. With "Myr", a rectangular tree gets a geological axis.
    clades : optional
        Groups to name around the fan, as `read_clades` takes them. A star marks one that is not
        monophyletic. Where names would collide, the longer arc keeps its own. Of groups within
        groups, the innermost three levels are drawn.
    traits : optional
        Up to five traits to draw as rings, as `read_traits` takes them. White is unknown.
    shifts : bool or DataFrame
        Mark a ClaDS fit's shifts, or these rows of its ``shifts()``, numbered in order from 1.

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.tree(fit, layout="fan", time_unit="Myr")
    >>> ax.figure.savefig("rates.pdf")
    """
    has_rings = clades is not None or traits is not None
    layout = ("fan" if has_rings else "rectangular") if layout is None else layout
    check_choice("layout", layout, ("rectangular", "fan"))
    if has_rings and layout != "fan":
        raise InputError("clades and traits are drawn around a fan. Use layout='fan'.")
    flat = _flat_tree(subject, color_by)
    if len(flat.parent) < 2:
        raise InputError("The tree has no branches to draw.")
    ages, rows, n_tips = _ages(flat), rows_of(flat), len(flat.tips)
    name, values = _values(flat, color_by)
    norm = _norm(values, (0, 1) if limits is None and name == "jump_probability" else limits)
    unit = style.unit_of(subject, time_unit)
    rings = [] if traits is None else trait_rings(read_traits(traits, flat))
    groups = {} if clades is None else find_clades(flat, clades)
    marked = _shifts(subject, flat, shifts)
    ax = style.new_axes(ax, *tree_size(n_tips, layout, len(rings) if has_rings else None))

    if isinstance(subject, FBDRangeEstimator) and subject.record_ is not None:
        ax.set_title("One plausible history, not an estimate of relationships", size="medium")

    width, height = _room_for_rings(ax, len(rings)) if has_rings else style.size_in_points(ax)
    share = 0.27 if has_rings else 0.33
    room = (share * min(width, height) * FAN_SWEEP if layout == "fan" else height) / n_tips
    font = min(0.95 * room, _LARGEST_FONT)
    hidden = _numbers(flat, "hidden") == 1
    labels = {}
    if font >= _SMALLEST_FONT if tip_labels is None else tip_labels:
        labels = {tip: style.taxon_label(flat.labels[tip]) for tip in flat.tips if not hidden[tip]}
    if layout == "fan":
        angles, radius = fan_angles(rows, n_tips), min(width, height) / 2
        names = {angles[tip]: label for tip, label in labels.items()}
        bands: list[Band] = [
            *rings,
            TipNames(names, font, radius, has_rings),
            *clade_arcs(groups, flat, radius),
        ]
        lines = _fan(ax, flat, ages, angles, bands, radius, unit)
    else:
        lines = _rectangular(ax, flat, ages, rows, labels, max(font, 1), unit)

    _mark_shifts(ax, lines, marked, layout)
    hidden, is_large = hidden[1:], len(lines.sizes) > _MOST_VECTOR_BRANCHES
    if is_large:
        lines, values, hidden = _by_shade(lines, values, hidden, norm)
    branches = LineCollection(
        lines.apart(),
        linewidths=linewidth or float(np.clip(0.8 * np.sqrt(room), 0.35, 1.8)),
        capstyle="projecting" if layout == "rectangular" else "round",
        joinstyle="miter",
        zorder=3,
        rasterized=is_large,
    )
    ax.add_collection(branches, autolim=False)
    if name is None:
        branches.set_color(style.INK)
        return ax
    branches.set(array=np.ma.masked_invalid(values), norm=norm, cmap=cmap or style.RATE_COLORS)
    branches.set_cmap(branches.get_cmap().with_extremes(bad=style.GREY))
    if colorbar:
        _add_colorbar(ax, branches, style.label_of(name, unit), layout, 1 + len(rings))
    if hidden.any():
        _fade(ax, branches, hidden)
    return ax


def complete_tree(
    fit: ClaDSEstimator, *, ax: Axes | None = None, random_state: RandomState = None, **options: Any
) -> Axes:
    """Draw one complete tree from the posterior, with its extinct and unsampled lineages faint.

    Parameters
    ----------
    fit : ClaDSEstimator
    ax : matplotlib.axes.Axes, optional
    random_state : int or numpy.random.Generator, optional
        Picks another tree.
    **options
        As for `tree`.

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.complete_tree(fit, random_state=2)
    """
    style.check_fit(fit, ClaDSEstimator)
    return tree(fit.sample_trees(1, random_state)[0], ax=ax, **options)


def tree_size(n_tips: int, layout: str, n_rings: int | None = None) -> tuple[float, float]:
    """Inches that leave room for the names of up to about a hundred tips.

    `n_rings` is the number of traits around a fan that has traits or clades.
    """
    if layout == "fan":
        return 7, 7.5 if n_rings is None else 7 * (1 + _keys_height(n_rings))
    return 7, float(np.clip(1.5 + 0.11 * n_tips, 3.6, 9))


def _keys_height(n_rings: int) -> float:
    """As a share of the fan's."""
    return 0.04 + KEY_HEIGHT * (1 + n_rings // KEYS_IN_A_ROW)


def _room_for_rings(ax: Axes, n_rings: int) -> tuple[float, float]:
    """Names are sized in points, so the fan's final size must be known before they are placed."""
    ax.set_axis_off()
    ax.set_anchor("N")
    page = ax.figure.figure
    if len(page.axes) == 1 and (engine := page.get_layout_engine()) is not None:
        engine.execute(page)
    width, height = style.size_in_points(ax)
    return width, height / (1 + _keys_height(n_rings))


def _shifts(subject: Any, flat: FlatTree, shifts: bool | pd.DataFrame) -> dict[int, bool]:
    """For each shift's branch, whether the rate rises."""
    if shifts is False:
        return {}
    if shifts is True:
        style.check_fit(subject, ClaDSEstimator)
        shifts = subject.shifts()
    if not isinstance(shifts, pd.DataFrame) or not {"size", "n_tips"} <= set(shifts):
        raise InputError("shifts must be True, False or rows of a fit's shifts().")
    n_tips = pd.Series(Clades(flat).n_tips).iloc[1:].reindex(shifts.index)
    if not (n_tips == shifts["n_tips"]).all():
        raise InputError("These shifts are not of this tree, or are no longer indexed by branch.")
    return (shifts["size"] > 0).to_dict()


def _by_shade(
    lines: Lines, values: np.ndarray, hidden: np.ndarray, norm: Normalize
) -> tuple[Lines, np.ndarray, np.ndarray]:
    """Join the branches that look alike, since Matplotlib's time goes by the number of lines."""
    shares = np.ma.filled(norm(np.ma.masked_invalid(values)), np.nan)
    shades = np.nan_to_num(np.floor(shares * _N_SHADES).clip(-1, _N_SHADES), nan=-2)
    shades += shares > 1  # the scale's upper end is not beyond it
    # Lines are drawn in a scrambled order, or the fastest would hide their neighbours.
    looks = (2 * shades.astype(int) + hidden) * _SCRAMBLER % _N_LOOKS
    places = np.argsort(np.argsort(looks, kind="stable"))
    _, first, groups = np.unique(
        looks + places // _MOST_JOINED, return_index=True, return_inverse=True
    )
    return lines.joined(groups), np.broadcast_to(values, len(hidden))[first], hidden[first]


def _mark_shifts(ax: Axes, lines: Lines, marked: dict[int, bool], layout: str) -> None:
    looks = {
        True: ("white", style.INK, "Shift to faster"),
        False: (style.INK, "white", "Shift to slower"),
    }
    keys = {}
    look: dict[str, Any]
    for number, (node, rises) in enumerate(marked.items(), start=1):
        (x, y), (face, ink, label) = lines.middle_of_last_piece(node - 1), looks[rises]
        look = {"ms": 10, "mfc": face, "mec": style.INK, "mew": 0.8, "zorder": 5, "label": label}
        keys[label] = ax.plot(x, y, "o", scalex=False, scaley=False, **look)[0]
        ax.text(x, y, str(number), size=6.5, color=ink, ha="center", va="center_baseline", zorder=5)
    if keys:
        look = {"handles": list(keys.values()), "markerscale": 0.7, "fontsize": "x-small"}
        if layout == "fan":
            style.legend(ax, loc="upper left", borderaxespad=0, handletextpad=0.2, **look)
        else:
            style.legend_above(ax, 2, **look)


def _flat_tree(subject: Any, color_by: str | None) -> FlatTree:
    if isinstance(subject, ClaDSEstimator):
        style.check_fit(subject, ClaDSEstimator)
        stored = stored_estimates(subject.posterior_)
        if stored and color_by in (None, "rate") and subject.node_ages_.min() == 0:
            # The other annotations would take a sort of every branch's draws.
            on_stem = np.full(subject.tree_.crown + 1, stored.root)
            return annotate(subject.tree_, {"rate": np.r_[on_stem, stored.branch]})
        return subject.predict(output="flat")
    return as_flat(subject.predict() if isinstance(subject, FBDRangeEstimator) else subject)


def _numbers(flat: FlatTree, name: str) -> np.ndarray:
    values = np.full(len(flat.parent), np.nan)
    for node, found in flat.annotations.items():
        if name in found and isinstance(value := found[name], float | Real):
            values[node] = value
    return values


def _ages(flat: FlatTree) -> np.ndarray:
    """A tree of fossils may end before the present, which its ``age`` annotations then say."""
    ages = node_ages(flat)
    shift = _numbers(flat, "age") - ages
    return ages + shift.min() if np.ptp(shift) < 1e-3 * ages[0] else ages


def _values(flat: FlatTree, color_by: str | None) -> tuple[str | None, np.ndarray]:
    """The annotation to colour by, and its value for each branch."""
    for name in _RATES if color_by is None else (color_by,):
        if np.isfinite(values := _numbers(flat, name)[1:]).any():
            return name, values
    if color_by is not None:
        known = {name for found in flat.annotations.values() for name in found}
        raise InputError(
            f"No branch has a number named {color_by!r}. "
            f"The tree's annotations are: {name_some(sorted(known), 20) or 'none'}."
        )
    return None, np.ones(1)


def _norm(values: np.ndarray, limits: tuple[float, float] | None) -> Normalize:
    known = values[np.isfinite(values)]
    tail = 0.005 * (len(known) >= _MANY_BRANCHES)
    low, high = np.quantile(known, [tail, 1 - tail]) if limits is None else limits
    if limits is not None and not low < high:
        raise InputError(f"limits={limits!r} must be a lower and a higher value.")
    if limits is None and 0 < high < _LEAST_RATIO * low:
        low, high = np.sqrt(low * high * _LEAST_RATIO ** np.array([-1, 1]))
    elif low == high:
        low, high = low - 1, high + 1
    return LogNorm(low, high) if min(low, known.min()) > 0 else Normalize(low, high)


def _rectangular(
    ax: Axes,
    flat: FlatTree,
    ages: np.ndarray,
    rows: np.ndarray,
    labels: dict[int, str],
    font: float,
    unit: str | None,
) -> Lines:
    young, margin = ages.min(), 0.5 + 0.01 * len(flat.tips)
    age_axis(ax, ages[0] + 0.01 * (ages[0] - young), young, unit)
    ax.set(ylim=(len(flat.tips) - 1 + margin, -margin), yticks=[])
    ax.spines["left"].set_visible(False)
    for tip, label in labels.items():
        ax.text(young, rows[tip], f"\xa0{label}", size=font, style="italic", va="center")
    if early := [tip for tip in labels if ages[tip] > young]:
        ax.hlines(rows[early], ages[early], young, colors="#CCCCCC", linewidths=0.4, linestyles=":")
    return elbows(flat.parent, ages, rows)


def _fan(
    ax: Axes,
    flat: FlatTree,
    ages: np.ndarray,
    angles: np.ndarray,
    bands: list[Band],
    room: float,
    unit: str | None,
) -> Lines:
    """The tips lie on the unit circle, and the `bands` outside it, up to `room` points out."""
    old, young = ages[0], ages.min()
    point = 1 / max(room - sum(band.extent for band in bands), _LEAST_FOR_TREE * room)
    reach = 1.0
    for band in bands:
        band.draw(ax, reach, point)
        reach += band.extent * point
    reach += 0.03
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()

    around = np.linspace(0, 2 * np.pi, 181)
    for age in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(young, old):
        if 0.2 < (radius := (old - age) / (old - young)) <= 1:
            ax.plot(radius * np.cos(around), radius * np.sin(around), color="#DDDDDD", lw=0.5)
            ax.text(radius, -0.07 * radius, f"{age:g}", size="x-small", ha="right", va="center")
    note = f"Circles: {style.age_label(unit, 'age')}"
    if any(isinstance(band, CladeArcs) and band.has_stars for band in bands):
        ax.text(0, 0, "* not monophyletic", size="x-small", va="top", transform=ax.transAxes)
    ax.text(1, 0, note, size="x-small", ha="right", va="top", transform=ax.transAxes)
    return arcs(flat.parent, (old - ages) / (old - young), angles)


def _add_colorbar(ax: Axes, branches: LineCollection, label: str, layout: str, n_keys: int) -> None:
    values: Any = branches.get_array()
    beyond = (values.min() < branches.norm.vmin) + 2 * (values.max() > branches.norm.vmax)
    extend = ("neither", "min", "max", "both")[beyond]
    if layout == "fan":
        place: dict[str, Any] = {"cax": ax.inset_axes(key_box(0, n_keys))}
        place["orientation"] = "horizontal"
    else:
        place = {"ax": ax, "location": "left", "shrink": 0.6, "aspect": 25, "pad": 0.02}
    bar = ax.figure.colorbar(branches, label=label * (n_keys == 1), extend=extend, **place)
    if n_keys > 1:
        style.title_key(bar.ax, label)
    elif layout == "fan":
        bar.ax.tick_params(labelsize="small")
    if isinstance(branches.norm, LogNorm):
        style.plain_log_ticks(bar.ax.xaxis if layout == "fan" else bar.ax.yaxis)


def _fade(ax: Axes, branches: LineCollection, hidden: np.ndarray) -> None:
    branches.set_alpha(np.where(hidden, _HIDDEN_OPACITY, 1.0).tolist())
    branches.set_linewidth(list(np.where(hidden, 0.7, 1) * branches.get_linewidth()))
    keys = [
        Line2D([], [], color=style.INK, label="In the reconstructed tree"),
        Line2D([], [], color=style.INK, alpha=_HIDDEN_OPACITY, lw=1, label="Extinct or unsampled"),
    ]
    style.legend_above(ax, 2, handles=keys)
