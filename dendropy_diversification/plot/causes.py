"""When a fossil record's rates changed, and what they depend on."""

import numpy as np
from matplotlib.axes import Axes

from dendropy_diversification.errors import suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.parameters import RATES
from dendropy_diversification.plot import style
from dendropy_diversification.plot.fossils import SKYLINE_COLORS, mark_pulses
from dendropy_diversification.plot.timescale import age_axis

_MARKERS = dict(zip(RATES, "os^", strict=True))
_STRONG = 100


def _name(fit: FBDRangeEstimator, rate: str) -> str:
    return fit.parameters[f"{rate}_rate"].label.removesuffix(" rate")


def _two_figures(number: float) -> str:
    return np.format_float_positional(number, 2, fractional=False, trim="-")


def bayes_factor_text(factor: float) -> str:
    """Beyond 100 the draws give only its order."""
    return f"over {_STRONG}" if factor > _STRONG else _two_figures(factor)


@suggests_keywords
def effects(fit: FBDRangeEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw each effect per standard deviation, with its 95% HPD interval and Bayes factor.

    A filled mark is an effect whose interval leaves out 0. The effect of a species' age is per unit
    of log age.

    Parameters
    ----------
    fit : FBDRangeEstimator
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
    >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
    >>> fit = dd.FBDRangeEstimator(age_dependence=True, **quick).fit(record)
    >>> dd.plot.effects(fit).figure.savefig("effects.pdf")
    """
    style.check_fit(fit, FBDRangeEstimator)
    table = fit.effects()
    ax = style.new_axes(ax, *effects_size(len(table)))
    has_sd = table["effect_per_sd"].notna()
    middle, low, high = (
        table[f"effect_per_sd{end}"].where(has_sd, table[f"effect{end}"])
        for end in ("", "_low", "_high")
    )
    names = table["predictor"].map(style.taxon_label) + np.where(has_sd, "", "\n(per log age)")
    groups = (table["predictor"] != table["predictor"].shift()).cumsum()
    rows = table.index.to_series() + 0.8 * groups
    for rate in (each for each in RATES if each in set(table["rate"])):
        ours, color = table["rate"] == rate, SKYLINE_COLORS[f"{rate}_rate"]
        ax.hlines(rows[ours], low[ours], high[ours], color=color, lw=1.4)
        ax.plot([], [], _MARKERS[rate], color=color, ms=5, label=_name(fit, rate))
        fill = np.where((low * high > 0)[ours], color, "white")
        ax.scatter(middle[ours], rows[ours], 28, fill, marker=_MARKERS[rate], ec=color, zorder=3)
    ax.axvline(0, color=style.GREY, lw=0.7, zorder=0)
    ax.set_yticks(rows.groupby(groups).mean(), names.groupby(groups).first(), size="small")
    ax.set(ylim=(rows.max() + 0.8, 0), xlabel="Change in log rate per SD of the predictor")
    evidence = ax.secondary_yaxis("right")
    evidence.set_ticks(rows, table["bayes_factor"].map(bayes_factor_text), size="small")
    evidence.set_ylabel("Bayes factor")
    evidence.spines["right"].set_visible(False)
    for side in (ax, evidence):
        side.tick_params(axis="y", length=0)
    style.legend_above(ax, 3)
    return ax


def effects_size(n_effects: int) -> tuple[float, float]:
    return 6.5, float(np.clip(1.3 + 0.3 * n_effects, 2.2, 20))


@suggests_keywords
def shifts(
    fit: FBDRangeEstimator,
    min_probability: float = 0.95,
    *,
    ax: Axes | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw the median speciation and extinction rates, with an arrow at each shift.

    An arrow runs from the rate before to the rate after, and a bar spans the 95% interval of its
    age. Rates that only repeat the prior are left out. Triangles mark pulses, which are no shifts.

    Parameters
    ----------
    fit : FBDRangeEstimator
    min_probability : float
        As for ``shifts``.
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
    >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
    >>> fit = dd.FBDRangeEstimator(intervals=[3], method="augmentation", **quick).fit(record)
    >>> dd.plot.shifts(fit).get_xlabel()
    'Age (Ma)'
    """
    style.check_fit(fit, FBDRangeEstimator)
    found, table, unit = fit.shifts(min_probability), fit.rates(), style.unit_of(fit, time_unit)
    ax, edges = style.new_axes(ax, 7, 3.6), np.r_[table["max_age"].iloc[0], table["min_age"]]
    for rate in RATES[:2]:
        name, own = f"{rate}_rate", found[found["rate"] == rate]
        color, weak = SKYLINE_COLORS[name], table["repeats_prior"].str.contains(name)
        medians = table[name] if weak.all() else table[name].mask(weak)
        ax.stairs(medians, edges, baseline=None, color=color, alpha=0.5, label=_name(fit, rate))
        for shift in own.itertuples():
            ends = (shift.age, shift.after), (shift.age, shift.before)
            arrow = {"arrowstyle": "-|>", "color": color, "lw": 2, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", *ends, arrowprops=arrow)
            ax.update_datalim(ends)
            height = np.sqrt(shift.before * shift.after)
            ax.hlines(height, shift.age_low, shift.age_high, color=color, lw=5, alpha=0.3)
            text = ("×" if shift.size > 0 else "÷") + _two_figures(np.exp(abs(shift.size)))
            ax.annotate(text, (shift.age, height), (4, 5), textcoords="offset points", color=color)
    mark_pulses(ax, fit)
    ax.set(yscale="log", ylabel=style.rate_label("Median rate", unit))
    ax.margins(y=0.12)
    style.plain_log_ticks(ax.yaxis)
    age_axis(ax, edges[0], edges[-1], unit, fit.intervals_.edition)
    style.legend_above(ax, 3)
    return ax
