"""Plots as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.report.markup import element

# Text stays text, so that the browser finds a font for names in any script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "report"}
_RASTER_DPI = 200


@collector_paused()
def figure(draw: Callable[..., Any], size: tuple[float, float], caption: str) -> str:
    """`draw` takes the keyword ``figure``. `size` is in inches."""
    image = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        page = Figure(size, dpi=72, layout=(layout := ConstrainedLayoutEngine()))
        FigureCanvasSVG(page)
        draw(figure=page)
        # Saving would otherwise draw everything twice, the first time to lay it out.
        layout.execute(page)
        page.set_layout_engine(None)
        page.savefig(image, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    picture = f'<img alt="{escape(caption.split(". ")[0])}" src="{source}">'
    return f"<figure>{picture}{element('figcaption', caption)}</figure>"


def panel(draw: Callable[..., Any], size: tuple[float, float], caption: str) -> str:
    """`draw` takes the keyword ``ax``."""
    return figure(lambda figure: draw(ax=figure.add_subplot()), size, caption)
