"""Axes of age, and the geological time scale along them."""

from collections.abc import Sequence
from typing import cast

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform

from dendropy_diversification.errors import suggests_keywords
from dendropy_diversification.fossils.editions import TODAY, editions, redated
from dendropy_diversification.io.units import YEARS, check_unit, convert_ages
from dendropy_diversification.plot.style import INK, age_label, size_in_points

_ROW_POINTS = 11
_FONT_POINTS = 7
_SHADES = ("#F4F4F4", "#DCDCDC")
_READABLE_POINTS = 17  # the narrowest box that holds a recognisable name
_QUALIFIERS = {"Lower": "Early", "Middle": "Middle", "Upper": "Late"}
_SYMBOLS = {
    "Quaternary": "Q",
    "Neogene": "Ng",
    "Paleogene": "Pg",
    "Cretaceous": "K",
    "Jurassic": "J",
    "Triassic": "Tr",
    "Permian": "P",
    "Carboniferous": "C",
    "Devonian": "D",
    "Silurian": "S",
    "Ordovician": "O",
    "Cambrian": "Cm",
}


def _spellings(name: str) -> list[str]:
    """Ways to write a unit's name, longest first."""
    first, _, rest = name.partition(" ")
    if first in _QUALIFIERS:
        word = _QUALIFIERS[first]
        return [f"{word} {rest}", f"{word[0]}. {rest}", f"{word[0]}. {rest[:4]}.", word, word[0]]
    if rest:
        return [name, rest, rest.split()[-1]]
    shortened = [f"{name[:length]}." for length in (6, 4) if length < len(name) - 1]
    return [name, *shortened, _SYMBOLS.get(name, name[:3])]


def _within(rank: str, young: float, old: float, edition: str = TODAY) -> pd.DataFrame:
    units = redated(rank, editions()[edition])
    return units[(units["min_age"] < old) & (units["max_age"] > young)]


def _is_readable(rank: str, young: float, old: float, points: float) -> bool:
    """Whether most of an axis this long would lie in boxes that have room for a name."""
    shares = _within(rank, young, old).eval("max_age - min_age") / (old - young)
    return bool(shares[shares * points < _READABLE_POINTS].sum() < 0.25)


class _Strip(Artist):
    """Rows of named units under an Axes, laid out when drawn so that each name fits its box."""

    def __init__(self, ranks: Sequence[str], unit: str) -> None:
        super().__init__()
        self.ranks, self._per_ma = ranks, convert_ages(1.0, "Ma", unit)
        self.edition = TODAY
        self.set_in_layout(False)

    def parts(self, renderer: RendererBase) -> list[Artist]:
        ax = cast(Axes, self.axes)
        young, old = (age / self._per_ma for age in sorted(ax.get_xlim()))
        height = cast(float, renderer.points_to_pixels(_ROW_POINTS))
        parts: list[Artist] = []
        for row, rank in enumerate(self.ranks, 1):
            bottom = ax.bbox.y0 - row * height
            for index, name, base, top in _within(rank, young, old, self.edition).itertuples():
                ends = [(age * self._per_ma, 0) for age in (min(base, old), max(top, young))]
                left, right = sorted(ax.get_xaxis_transform().transform(ends)[:, 0])
                box = Rectangle((left, bottom), right - left, height, linewidth=0.4)
                box.set(facecolor=_SHADES[index % 2], edgecolor=INK, transform=IdentityTransform())
                text = Text((left + right) / 2, bottom + 0.28 * height, color=INK, ha="center")
                text.set(fontsize=_FONT_POINTS, transform=IdentityTransform(), figure=ax.figure)
                parts.append(box)
                for spelling in _spellings(name):
                    text.set_text(spelling)
                    if text.get_window_extent(renderer).width < right - left - 0.15 * height:
                        parts.append(text)
                        break
        return parts

    def draw(self, renderer: RendererBase) -> None:
        if self.get_visible():
            for part in self.parts(renderer):
                part.draw(renderer)


@suggests_keywords
def geological_axis(
    ax: Axes, ranks: Sequence[str] | None = None, *, time_unit: str | None = None
) -> Axes:
    """Put the geological time scale under an Axes whose x axis is age.

    The units are those of the International Chronostratigraphic Chart. A name is shortened to
    fit its box, and left out if nothing fits.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
    ranks : sequence of {"stages", "epochs", "periods"}, optional
        The rows, from the top; empty to remove the scale. By default, two that suit the limits
        and the width of `ax`.
    time_unit : {"Ma", "ka", "years"}, optional
        The unit of the axis. By default it is the one in brackets in its label, or else Ma.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = Figure().add_subplot(xlim=(66, 0), xlabel="Age (Ma)")
    >>> dd.plot.geological_axis(ax, ["epochs", "periods"]) is ax
    True
    """
    labelled = next((unit for unit in YEARS if f"({unit})" in ax.get_xlabel()), "Ma")
    unit = check_unit("time_unit", labelled if time_unit is None else time_unit)
    young, old = (convert_ages(age, unit, "Ma") for age in sorted(ax.get_xlim()))
    if ranks is None:
        points = size_in_points(ax)[0]
        fitting = [rank for rank in ("stages", "epochs") if _is_readable(rank, young, old, points)]
        ranks = [*fitting, "periods"][:2]
    elif isinstance(ranks, str):
        ranks = [ranks]
    ranks = [rank for rank in ranks if len(_within(rank, young, old))]
    strip = _Strip(ranks, unit)
    for earlier in ax.findobj(_Strip):
        strip.edition = cast(_Strip, earlier).edition
        earlier.remove()
    ax.add_artist(strip)
    ax.spines["bottom"].set_position(("outward", _ROW_POINTS * len(ranks)))
    return ax


def age_axis(ax: Axes, old: float, young: float, unit: str | None, edition: str = TODAY) -> None:
    """Let time run from left to right, over the geological scale if ages are in Ma."""
    ax.set_xlim(old, young)
    ax.set_xlabel(age_label(unit))
    if unit == "Myr":
        cast(_Strip, geological_axis(ax).findobj(_Strip)[0]).edition = edition
