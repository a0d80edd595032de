"""Plots as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine, LayoutEngine, TightLayoutEngine

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.report.markup import element

# Text stays text, so that the browser finds a font for names in any script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "report"}
_RASTER_DPI = 200
_MOST_VECTOR_LINES, _MOST_VECTOR_POINTS = 1000, 80_000


def _prefer_vectors(page: Figure) -> None:
    """A few long lines are smaller, sharper and quicker to write than their image."""
    for lines in (each for ax in page.axes for each in ax.collections):
        if isinstance(lines, LineCollection) and len(lines.get_paths()) <= _MOST_VECTOR_LINES:
            n_points = sum(map(len, lines.get_paths()))
            lines.set_rasterized(lines.get_rasterized() and n_points > _MOST_VECTOR_POINTS)


def _layout_of(page: Figure) -> LayoutEngine:
    """One pass is enough where only text surrounds the panels, and takes half the time of two."""
    is_plain = not page.legends and all(
        ax.get_subplotspec() and not ax.child_axes and ax.get_aspect() == "auto" for ax in page.axes
    )
    return TightLayoutEngine(pad=0.5, w_pad=1.5) if is_plain else ConstrainedLayoutEngine()


@collector_paused()
def figure(draw: Callable[..., Any], size: tuple[float, float], caption: str) -> str:
    """`draw` takes the keyword ``figure``. `size` is in inches."""
    image = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        page = Figure(size, dpi=72, layout="constrained")
        FigureCanvasSVG(page)
        draw(figure=page)
        _prefer_vectors(page)
        # Saving would otherwise draw everything twice, the first time to lay it out.
        page.set_layout_engine(None)
        _layout_of(page).execute(page)
        page.savefig(image, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    picture = f'<img alt="{escape(caption.split(". ")[0])}" src="{source}">'
    return f"<figure>{picture}{element('figcaption', caption)}</figure>"


def panel(draw: Callable[..., Any], size: tuple[float, float], caption: str) -> str:
    """`draw` takes the keyword ``ax``."""
    return figure(lambda figure: draw(ax=figure.add_subplot()), size, caption)
