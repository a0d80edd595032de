"""What covariates and a trend do to speciation on a tree."""

import numpy as np
from matplotlib.axes import Axes

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import suggests_keywords
from dendropy_diversification.plot import style
from dendropy_diversification.plot.timescale import age_axis

_N_AGES = 600


@suggests_keywords
def effects_through_time(
    fit: ClaDSEstimator, *, ax: Axes | None = None, time_unit: str | None = None
) -> Axes:
    """Draw the factor by which each predictor changes speciation, with its 95% HPD band.

    The factor is 1 where the predictor is at its mean over the tree's span.

    Parameters
    ----------
    fit : ClaDSEstimator
        With covariates or a trend.
    ax : matplotlib.axes.Axes, optional
    time_unit : str, optional

    Examples
    --------
    >>> tree = dd.datasets.load_tree()
    >>> fit = dd.ClaDSEstimator(model="yule", trend=True, random_state=1).fit(tree, 0.8)
    >>> dd.plot.effects_through_time(fit, time_unit="Myr").get_ylabel()
    'Factor on speciation'
    """
    style.check_fit(fit, ClaDSEstimator)
    table = fit.effects()
    ax = style.new_axes(ax)
    ages = np.linspace(float(fit.posterior_["age"].max()), fit.node_ages_.min(), _N_AGES)
    for (name, row), color in zip(table.iterrows(), style.STATE_COLORS * 2, strict=False):
        curve = fit.predictors_[str(name)]
        values = np.interp(ages, curve.index, curve)
        middle, *band = (
            np.exp(row[f"effect{end}"] * (values - values.mean())) for end in ("", "_low", "_high")
        )
        ax.plot(ages, middle, color=color, lw=1.5, label=style.taxon_label(name))
        ax.fill_between(ages, *band, color=color, alpha=0.2, lw=0)
    ax.axhline(1, color=style.GREY, lw=0.7, zorder=0)
    ax.set(yscale="log", ylabel="Factor on speciation")
    style.plain_log_ticks(ax.yaxis)
    age_axis(ax, ages[0], ages[-1], style.unit_of(fit, time_unit))
    style.legend_above(ax, 4)
    return ax
