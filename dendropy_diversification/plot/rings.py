"""What lies around a fan: rings of traits, the tips' names, and the arcs and names of clades.

Sizes are in points. Each band is measured first, so that the tree can take the room that is left.
"""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.plot import style
from dendropy_diversification.plot.layout import fan_angles
from dendropy_diversification.trees.clades import Clades
from dendropy_diversification.trees.flat import FlatTree

MOST_RINGS = 5
KEYS_IN_A_ROW = 3
KEY_HEIGHT = 0.11  # of the Axes
_RING, _GAP = 8.0, 2.5
_MOST_FOR_TIPS, _MOST_FOR_CLADES = 0.4, 0.25  # of the radius
_MOST_LEVELS, _FEW_CLADES = 3, 20
_MOST_VECTOR_CELLS = 1000
_RING_COLORS = ("Greens", "Blues", "Greys", "Oranges", "Purples")
_ARC_COLORS = (style.INK, "#6E6E6E")


def _width(text: str, font: FontProperties) -> float:
    return float(text_to_path.get_text_width_height_descent(text, font, False)[0])


def _write_outward(ax: Axes, radius: float, angle: float, text: str, **options: Any) -> None:
    flipped = np.cos(angle) < 0
    options |= {"rotation": np.degrees(angle) - 180 * flipped, "ha": "right" if flipped else "left"}
    place = radius * np.cos(angle), radius * np.sin(angle)
    ax.text(*place, text, rotation_mode="anchor", va="center", in_layout=False, **options)


def _write_along(ax: Axes, radius: float, angle: float, text: str, **options: Any) -> None:
    flipped = np.sin(angle) < 0
    options["rotation"] = np.degrees(angle) + (90 if flipped else -90)
    options["va"] = "top" if flipped else "bottom"
    place = radius * np.cos(angle), radius * np.sin(angle)
    ax.text(*place, text, rotation_mode="anchor", ha="center", in_layout=False, **options)


def key_box(place: int, n_keys: int) -> tuple[float, float, float, float]:
    """Where a colour bar goes below the fan, in the Axes' coordinates."""
    if n_keys == 1:
        return 0.25, -0.04, 0.5, 0.022
    row, column = divmod(place, KEYS_IN_A_ROW)
    width = 1 / min(n_keys, KEYS_IN_A_ROW)
    return (column + 0.06) * width, -0.075 - KEY_HEIGHT * row, 0.84 * width, 0.018


class TipNames:
    """The names of some tips, by their angles."""

    def __init__(
        self, names: Mapping[float, str], size: float, radius: float, shares_room: bool
    ) -> None:
        size = max(min(size, 6) if shares_room else size, 1)
        self._names, self._font = names, FontProperties(size=size, style="italic")
        widest = max((_width(name, self._font) for name in names.values()), default=0)
        self.extent = min(widest, _MOST_FOR_TIPS * radius * (0.7 if shares_room else 1))
        if names:
            self._font.set_size(size * self.extent / max(widest, 1e-9))
            self.extent = 1.05 * self.extent + _GAP  # hinting widens small text

    def draw(self, ax: Axes, inner: float, point: float) -> None:
        for angle, name in self._names.items():
            _write_outward(ax, inner + _GAP * point, angle, name, fontproperties=self._font)


class TraitRing:
    """One trait. `place` counts the rings from the innermost, from 0."""

    extent = _RING + _GAP

    def __init__(self, values: pd.Series, place: int, n_rings: int) -> None:
        self._values, self._place, self._n_rings = values, place, n_rings

    def draw(self, ax: Axes, inner: float, point: float) -> None:
        n_tips, box = len(self._values), key_box(self._place + 1, self._n_rings + 1)
        title = style.taxon_label(self._values.name)
        title = f"Ring {self._place + 1}: {title}" if self._n_rings > 1 else f"Ring: {title}"
        is_discrete = isinstance(self._values.dtype, pd.CategoricalDtype)
        numbers, colors = self._states(ax, box, title) if is_discrete else self._numbers()
        n_cuts = 1 + 360 // n_tips  # so that each cell is curved
        angles = fan_angles(np.linspace(-0.5, n_tips - 0.5, n_cuts * n_tips + 1), n_tips)
        radii = inner + point * np.array([[_GAP], [self.extent]])
        mesh = ax.pcolormesh(
            radii * np.cos(angles),
            radii * np.sin(angles),
            np.ma.masked_invalid(np.repeat(numbers, n_cuts))[None],
            rasterized=n_tips > _MOST_VECTOR_CELLS,
            antialiased=n_tips <= _MOST_VECTOR_CELLS,
            edgecolors="face",  # or seams would show between the cells
            linewidth=0.3 * (n_tips <= _MOST_VECTOR_CELLS),
            **colors,
        )
        if not is_discrete:
            bar = ax.figure.colorbar(mesh, cax=ax.inset_axes(box), orientation="horizontal")
            style.title_key(bar.ax, title)
            if isinstance(mesh.norm, LogNorm):
                style.plain_log_ticks(bar.ax.xaxis)

    def _numbers(self) -> tuple[np.ndarray, dict[str, Any]]:
        values = self._values.to_numpy(float)
        tail = 0.01 * (len(values) > _MOST_VECTOR_CELLS)
        low, high = np.nanquantile(values, [tail, 1 - tail])
        scale = LogNorm if style.wants_log_scale(values) else Normalize
        # The palest shades would pass for missing values, which are white.
        shades = matplotlib.colormaps[_RING_COLORS[self._place]](np.linspace(0.15, 1, 256))
        return values, {"norm": scale(low, high), "cmap": ListedColormap(shades)}

    def _states(
        self, ax: Axes, box: tuple[float, float, float, float], title: str
    ) -> tuple[np.ndarray, dict[str, Any]]:
        states = style.commonest_states(self._values, len(style.STATE_COLORS))
        names, codes = states.cat.categories, states.cat.codes.to_numpy()
        colors = list(style.STATE_COLORS[: len(names)])
        if len(names) == 2:  # in no colour that a neighbouring ring may have
            colors = ["#D9D9D9", style.INK]
        keys = [
            Patch(color=c, label=style.taxon_label(name))
            for name, c in zip(names, colors, strict=True)
        ]
        holder = ax.inset_axes(box)
        holder.set_axis_off()
        style.title_key(holder, title)
        spacing = {"columnspacing": 0.8, "handletextpad": 0.4, "labelspacing": 0.25, "borderpad": 0}
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        style.legend(holder, handles=keys, ncols=2, fontsize=7, handlelength=1, **place, **spacing)
        scale = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(names) - 0.5}
        return np.where(codes < 0, np.nan, codes), scale


def trait_rings(traits: pd.DataFrame) -> list[TraitRing]:
    if traits.shape[1] > MOST_RINGS:
        raise InputError(
            f"A fan has room for {MOST_RINGS} traits, not {traits.shape[1]}: {name_some(traits)}. "
            "Choose some with read_traits(source, tree, columns=)."
        )
    if empty := list(traits.columns[traits.isna().all()]):
        raise InputError(f"No tip has a value of {name_some(empty)}.")
    return [TraitRing(traits[name], at, traits.shape[1]) for at, name in enumerate(traits)]


class _Arc(NamedTuple):
    """One run of a group's tips, between two angles. `is_main` if it is the group's longest."""

    name: str
    start: float
    end: float
    is_main: bool

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


class CladeArcs:
    """Groups that share no tip, named along their arcs or, if those are too short, outward.

    Where names would collide, the longer arc keeps its own. An arc without a name is pale.
    """

    def __init__(self, arcs: list[_Arc], n_tips: int, radius: float) -> None:
        self._arcs = sorted(arcs, key=lambda arc: arc.middle)
        self.has_stars = any(arc.name.endswith("*") for arc in arcs)
        self._trim = 0.25 * float(np.ptp(fan_angles(np.arange(2), n_tips)))
        are_few = sum(arc.is_main for arc in arcs) <= _FEW_CLADES
        self._font = FontProperties(size=9)
        self._place_names(0.95 * radius, are_few)
        self.extent = 3 * _GAP + 9
        if are_few and all(self._is_along.values()):
            return
        # Names that stand outward need room, which brings the arcs nearer the centre.
        self._font.set_size(size := 7 if are_few else 6.5)
        self._place_names((1 - _MOST_FOR_CLADES) * radius, are_few)
        outward = (arc.name for arc, is_along in self._is_along.items() if not is_along)
        widest = max((_width(name, self._font) for name in outward), default=size)
        room = min(widest, 1.4 * _MOST_FOR_CLADES * radius)
        self._font.set_size(size * room / max(widest, 1e-9))
        self.extent = 3 * _GAP + max(room, size)

    def _place_names(self, radius: float, are_few: bool) -> None:
        self._is_along: dict[_Arc, bool] = {}
        taken: list[tuple[float, float]] = []
        size = self._font.get_size_in_points()
        for arc in sorted(self._arcs, key=lambda arc: (not arc.is_main, arc.start - arc.end)):
            width = _width(arc.name, self._font) if are_few else np.inf
            is_along = width < radius * (arc.end - arc.start)
            reach = (width + size if is_along else 1.1 * size) / radius / 2
            is_free = all(abs(arc.middle - middle) > reach + other for middle, other in taken)
            if is_free and (arc.is_main or is_along):
                taken.append((arc.middle, reach))
                self._is_along[arc] = is_along

    def draw(self, ax: Axes, inner: float, point: float) -> None:
        radius, inks = inner + 1.8 * _GAP * point, cycle(_ARC_COLORS)
        strokes: dict[str, list[np.ndarray]] = {}
        for arc in self._arcs:
            color = next(inks) if arc in self._is_along else "#D0D0D0"
            n_points = 2 + int(50 * (arc.end - arc.start))
            turn = np.linspace(arc.start + self._trim, arc.end - self._trim, n_points)
            strokes.setdefault(color, []).append(np.append(turn, np.nan))
            if arc in self._is_along:
                write = _write_along if self._is_along[arc] else _write_outward
                place = radius + 1.2 * _GAP * point, arc.middle
                write(ax, *place, arc.name, fontproperties=self._font, color=color)
        # One broken line of each colour, since there may be thousands of arcs.
        for color, turns in strokes.items():
            turn = np.concatenate(turns)
            line = radius * np.cos(turn), radius * np.sin(turn)
            ax.plot(*line, color=color, lw=2.2, solid_capstyle="butt")


Band = TipNames | TraitRing | CladeArcs


def clade_arcs(groups: Mapping[str, np.ndarray], flat: FlatTree, radius: float) -> list[CladeArcs]:
    """A band for each of the first few levels of nesting, the smallest groups innermost."""
    levels: list[list[_Arc]] = []
    n_tips, clades = len(flat.tips), Clades(flat)
    depth = np.zeros(n_tips, int)
    for name, tips in sorted(groups.items(), key=lambda group: len(group[1])):
        runs = sorted(np.split(tips, np.flatnonzero(np.diff(tips) > 1) + 1), key=len, reverse=True)
        ends = fan_angles(np.array([(run[0] - 0.5, run[-1] + 0.5) for run in runs]), n_tips)
        if (level := depth[tips].max()) == _MOST_LEVELS:
            continue
        if level == len(levels):
            levels.append([])
        star = "*" * int(clades.n_tips[clades.above(tips)] > len(tips))
        label = style.taxon_label(name) + star
        levels[level] += [
            _Arc(label, a, b, is_main=not k) for k, (a, b) in enumerate(ends.tolist())
        ]
        depth[tips] = level + 1
    return [CladeArcs(arcs, n_tips, radius * 0.8 ** (len(levels) - 1)) for arcs in levels]
