"""Matplotlib figures of trees, fossil records and fits.

A function that draws one panel takes ``ax`` and returns the Axes. `overview`, `posteriors`,
`predictive_checks` and `skylines` draw several; they take ``figure`` and return the Figure.

``time_unit`` names the data's unit of time, for the labels; nothing is rescaled. A tree does not
state its unit, so pass ``time_unit="Myr"`` where that is right. A fossil record has its own.
"""

from dendropy_diversification.plot.causes import effects, shifts
from dendropy_diversification.plot.comparisons import clade_curves, clade_rates, rate_by_trait
from dendropy_diversification.plot.covariates import effects_through_time
from dendropy_diversification.plot.curves import diversity_through_time, rate_through_time
from dendropy_diversification.plot.distributions import (
    model_comparison,
    posterior,
    predictive_check,
    tip_rates,
)
from dendropy_diversification.plot.fossils import finds_per_taxon, ranges, skyline
from dendropy_diversification.plot.panels import overview, posteriors, predictive_checks, skylines
from dendropy_diversification.plot.timescale import geological_axis
from dendropy_diversification.plot.trees import complete_tree, tree

__all__ = [
    "clade_curves",
    "clade_rates",
    "complete_tree",
    "diversity_through_time",
    "effects",
    "effects_through_time",
    "finds_per_taxon",
    "geological_axis",
    "model_comparison",
    "overview",
    "posterior",
    "posteriors",
    "predictive_check",
    "predictive_checks",
    "ranges",
    "rate_by_trait",
    "rate_through_time",
    "shifts",
    "skyline",
    "skylines",
    "tip_rates",
    "tree",
]
