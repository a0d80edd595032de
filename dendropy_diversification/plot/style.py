"""What the plots share: colours, units, labels and ticks. No global setting is changed."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.resolving import unit_if_known
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.io.units import check_unit

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, SKY, ORANGE, VERMILION, GREEN = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73"
STATE_COLORS = (BLUE, ORANGE, GREEN, "#CC79A7", SKY, VERMILION, "#444444")
INK, GREY = "#222222", "#8C8C8C"
# Without the palest yellow, which is lost on white paper.
RATE_COLORS = ListedColormap(matplotlib.colormaps["plasma"](np.linspace(0, 0.9, 256)), "rates")

_PARAMETERS = {**ClaDSEstimator.parameters, **FBDRangeEstimator.parameters}
_NAMES = {
    "imbalance": "Colless's imbalance",
    "age of fossils": "Mean age of fossils",
    "gamma": "Pybus and Harvey's γ",
}
_RATE_NAMES = {
    "rate": "Speciation rate",
    "rate_mean": "Speciation rate",
    "rate_median": "Speciation rate",
    "rate_mode": "Speciation rate",
    "true_rate": "True speciation rate",
}
_AGE_UNITS = {"Myr": "Ma", "kyr": "ka", "Gyr": "Ga", "year": "years"}
_LONGEST_LABEL = 40


def new_figure(figure: Figure | None, width: float, height: float) -> Figure:
    """A pyplot figure of this size in inches, unless the caller has one."""
    if figure is not None:
        return figure
    # Imported here, so that drawing on a given figure never starts a window system.
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def new_axes(ax: Axes | None, width: float = 5.5, height: float = 3.6) -> Axes:
    if ax is None:
        ax = new_figure(None, width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def size_in_points(ax: Axes) -> tuple[float, float]:
    scale = 72 / ax.figure.dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def check_fit(fit: object, *kinds: type) -> None:
    if not isinstance(fit, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"This plot needs a fitted {wanted}, not a {type(fit).__name__}.")
    check_is_fitted(fit)


def unit_of(subject: object, time_unit: str | None) -> str | None:
    """The unit of durations: the one given, else that of a fossil record or a fit to fossils."""
    known = None
    if isinstance(subject, FBDRangeEstimator):
        known = subject.unit_
    elif isinstance(subject, FossilRecord):
        known = unit_if_known(subject)
    durations = {age: unit for unit, age in _AGE_UNITS.items()}
    # Ma is also what a record is in when nobody has said, so only the other units are certain.
    if (
        time_unit is not None
        and known not in (None, "Ma")
        and check_unit("time_unit", time_unit) != known
    ):
        raise InputError(f"time_unit={time_unit!r}, but the ages are in {known}. Leave it out.")
    unit = known if time_unit is None else time_unit
    return None if unit is None else durations.get(unit, unit)


def age_unit(unit: str | None) -> str:
    """How ages are written where durations are in `unit`."""
    return _AGE_UNITS.get(unit or "", unit or "time units")


def age_label(unit: str | None, what: str = "Age") -> str:
    return f"{what} ({literal(age_unit(unit))})"


def rate_label(what: str, unit: str | None) -> str:
    return f"{what} (per {literal(unit or 'time unit')})"


def label_of(name: str, unit: str | None) -> str:
    """The axis label of a parameter, annotation or statistic."""
    if parameter := _PARAMETERS.get(name):
        worded = {
            "rate": rate_label(parameter.label, unit),
            "age": age_label(unit, parameter.label),
        }
        return worded.get(parameter.unit, parameter.label)
    if name in _RATE_NAMES:
        return rate_label(_RATE_NAMES[name], unit)
    statistic, within, clade = name.partition(" in a clade ")
    return _NAMES.get(statistic, literal(statistic)) + within + clade


def literal(text: object) -> str:
    """A user's text on one line of bounded length, which Matplotlib will not read as a formula."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(line) > _LONGEST_LABEL:
        line = line[: _LONGEST_LABEL - 1] + "…"
    return line.replace("$", r"\$")


def taxon_label(name: object) -> str:
    return literal(name).replace("_", " ")


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"frameon": False, "fontsize": "small", "handlelength": 1.5} | options)


def legend_above(ax: Axes, n_columns: int, **options: Any) -> None:
    """Outside the panel, where no data can lie under it."""
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
    legend(ax, ncols=n_columns, columnspacing=1.2, **place, **options)


class _RoundLogLocator(Locator):
    """Round numbers on a logarithmic axis, whether it spans a tenth of a decade or twenty."""

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = sorted(self.axis.get_view_interval())
        decades = np.log10(high / low)
        if decades < 0.8:
            return MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
        most = int(np.clip(self.axis.get_tick_space(), 3, 8))
        if 2 * decades > most:
            stride = math.ceil(decades / (most - 1))
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            return [10.0**power for power in powers if power % stride == 0]
        steps = next(s for s in ((1, 2, 3, 5, 7), (1, 2, 5), (1, 3)) if len(s) * decades <= most)
        return LogLocator(subs=steps, numticks=10).tick_values(low, high)


def plain_log_ticks(axis: Axis) -> None:
    axis.set_major_locator(_RoundLogLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_locator(NullLocator())


def title_key(ax: Axes, title: str) -> None:
    """Head one of several small keys below a figure."""
    ax.set_title(title, size=8, pad=3)
    ax.tick_params(labelsize=7, length=2, pad=1.5)


def wants_log_scale(values: np.ndarray) -> bool:
    """Whether a trait's values are positive and crowd at the low end, as masses do."""
    low, middle, high = np.nanquantile(values, [0, 0.5, 1])
    return bool(low > 0 and high - middle > 10 * (middle - low))


def commonest_states(states: pd.Series, most: int) -> pd.Series:
    """A categorical trait with at most `most` states, the rarest joined in one."""
    states = states.cat.remove_unused_categories()
    if (n_states := len(states.cat.categories)) <= most:
        return states
    kept, rest = list(states.value_counts().index[: most - 1]), f"{n_states - most + 1:,} others"
    joined = states.cat.set_categories([*kept, rest])
    return joined.mask(states.notna() & joined.isna(), rest)
