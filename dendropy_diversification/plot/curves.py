"""Mean rate and diversity through time."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import check_count, suggests_keywords
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.plot import style
from dendropy_diversification.plot.fossils import range_table
from dendropy_diversification.plot.timescale import age_axis


@suggests_keywords
def rate_through_time(
    fit: ClaDSEstimator, *, ax: Axes | None = None, n_draws: int = 0, time_unit: str | None = None
) -> Axes:
    """Draw the mean speciation rate of all lineages, hidden ones included, with its 95% HPD band.

    Parameters
    ----------
    fit : ClaDSEstimator
    ax : matplotlib.axes.Axes, optional
    n_draws : int
        How many single posterior draws to add as thin lines.
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> dd.plot.rate_through_time(fit, time_unit="Myr").get_ylabel()
    'Mean rate (per Myr)'
    """
    style.check_fit(fit, ClaDSEstimator)
    ax, unit = style.new_axes(ax), style.unit_of(fit, time_unit)
    _curve(ax, fit.posterior_["mean_rate"], "mean", n_draws, unit)
    ax.set_ylim(0, ax.get_ylim()[1] * 1.2)
    ax.set_ylabel(style.rate_label("Mean rate", unit))
    style.legend(ax, loc="upper right")
    return ax


@suggests_keywords
def diversity_through_time(
    fit: ClaDSEstimator | FBDRangeEstimator,
    *,
    ax: Axes | None = None,
    n_draws: int = 0,
    log: bool | None = None,
    time_unit: str | None = None,
) -> Axes:
    """Draw the number of lineages, hidden ones included, over the number that the data show.

    That is the lineages-through-time curve of a tree. For a record it is the sampled taxa over
    their inferred lives, and those of them whose fossils lie on both sides of an age.

    Parameters
    ----------
    fit : ClaDSEstimator or FBDRangeEstimator
    ax : matplotlib.axes.Axes, optional
    n_draws : int
        How many single posterior draws to add as thin lines.
    log : bool, optional
        Whether the count is on a logarithmic scale; by default it is for ClaDS.
    time_unit : str, optional

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> ax = dd.plot.diversity_through_time(fit, n_draws=20)
    """
    style.check_fit(fit, ClaDSEstimator, FBDRangeEstimator)
    ax, unit = style.new_axes(ax), style.unit_of(fit, time_unit)
    is_clads = isinstance(fit, ClaDSEstimator)
    _curve(ax, fit.posterior_["n_lineages"], "mean" if is_clads else "median", n_draws, unit)
    if isinstance(fit, FBDRangeEstimator) and fit.tree_ is None:
        _draw_sampled(ax, fit)
    else:
        ages, counts, label = _on_the_tree(fit)
        ax.plot(ages, counts, color=style.INK, lw=1.1, drawstyle="steps-post", label=label)
    if is_clads if log is None else log:
        ax.set_yscale("log", nonpositive="mask")
        style.plain_log_ticks(ax.yaxis)
    else:
        ax.set_ylim(bottom=0)
    ax.set_ylabel("Number of lineages")
    style.legend(ax, loc="best")
    return ax


def _curve(ax: Axes, draws: xr.DataArray, centre: str, n_draws: int, unit: str | None) -> None:
    ages, found = draws["age"].values, describe(draws.values)
    if check_count("n_draws", n_draws, minimum=0):
        pooled = draws.values.reshape(-1, len(ages))
        chosen = np.unique(np.linspace(0, len(pooled) - 1, n_draws).astype(int))
        ax.plot(ages, pooled[chosen].T, color=style.BLUE, lw=0.3, alpha=0.25, scaley=False)
    ax.plot(ages, getattr(found, centre), color=style.BLUE, lw=1.8, label=f"Posterior {centre}")
    ax.fill_between(
        ages, found.hpd_low, found.hpd_high, color=style.SKY, alpha=0.35, lw=0, label="95% HPD"
    )
    age_axis(ax, ages.max(), ages.min(), unit)


def _draw_sampled(ax: Axes, fit: FBDRangeEstimator) -> None:
    table, taxa = fit.diversity(), range_table(fit)
    ages = table.index.to_numpy()
    if "n_sampled" in table:
        ax.plot(ages, table["n_sampled"], color=style.ORANGE, lw=1.5, label="Sampled taxa")
        band = table["n_sampled_low"], table["n_sampled_high"]
        ax.fill_between(ages, *band, color=style.ORANGE, alpha=0.25, lw=0)
    # Only the certain part of a range counts, and not where a stray takes it beyond the life.
    old = np.minimum(taxa["first_min_age"], taxa["attachment_age"])
    young = np.maximum(taxa["last_max_age"].mask(taxa["last"] == 0, 0), taxa["extinction_age"])
    old, young = (np.sort(ends[old >= young]) for ends in (old, young))
    counts = np.searchsorted(young, ages, side="right") - np.searchsorted(old, ages, side="right")
    counts = np.minimum(counts, table.get("n_sampled", table["n_lineages"]))
    ax.plot(ages, counts, color=style.INK, lw=1.1, label="Observed ranges")


def _on_the_tree(fit: ClaDSEstimator | FBDRangeEstimator) -> tuple[np.ndarray, np.ndarray, str]:
    """Ages, oldest first, the count from each of them on, and what is counted."""
    flat, ages, label = fit.tree_, fit.node_ages_, "Sampled tree"
    assert flat is not None
    assert ages is not None
    if isinstance(fit, ClaDSEstimator):
        label = "Reconstructed tree" if fit.trees_ is None else "Summary tree"
    old, young = ages[flat.parent[1:]], ages[1:]
    steps = np.unique(np.r_[old, young])[::-1]
    counts = np.searchsorted(np.sort(young), steps) - np.searchsorted(np.sort(old), steps)
    return steps, np.r_[counts[:-1], counts[:-1][-1:]] if len(steps) > 1 else counts, label
