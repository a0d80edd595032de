"""What a fit says of its covariates and its trend."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import norm

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.priors import Prior
from dendropy_diversification.clads.timeline import TIME
from dendropy_diversification.inference.densities import look_up
from dendropy_diversification.inference.summaries import describe

_TRENDING = 0.5  # a correlation with time
_N_AGES = 1000


def effect_table(posterior: xr.Dataset, data: TreeData, prior: Prior) -> pd.DataFrame:
    """A row for each predictor."""
    draws, sds = posterior["effect"].values, data.timeline.moments[1]
    found = describe(draws)
    columns = {"effect": found.mean, "effect_low": found.hpd_low, "effect_high": found.hpd_high}
    columns |= {f"effect_per_sd{name[6:]}": values * sds for name, values in columns.items()}
    columns["probability_positive"] = (draws > 0).mean(axis=(0, 1))
    # Savage and Dickey's ratio: the prior's density at no effect, over the posterior's.
    log_factors = np.full(len(sds), np.nan)
    for place, (label, scale) in enumerate(prior.effect_scales.items()):
        marginal, values = prior.marginals[label], scale * draws[:, :, place]
        if (
            marginal.table is not None
            and (at_0 := look_up(marginal.table, np.zeros(1))[0]) > -np.inf
        ):
            at_0 -= np.ravel(marginal.log_ratio(np.zeros(1)))[0]  # the table's own mass
            log_factors[place] = at_0 - norm.logpdf(0, values.mean(), values.std())
    columns["bayes_factor"] = np.exp(np.minimum(log_factors, 700))
    return pd.DataFrame(columns, index=posterior.get_index("predictor"))


def trend_notes(posterior: xr.Dataset, data: TreeData) -> list[str]:
    """A caution for each covariate whose effect a plain trend, which was not fitted, might have."""
    circumstances = data.circumstances
    if not circumstances.curves or TIME in circumstances.predictors:
        return []
    ages = np.linspace(circumstances.end_age, data.crown_age, _N_AGES)
    with_time = -np.corrcoef(ages, data.timeline.at(ages))[0, 1:]
    found = describe(posterior["effect"].values)
    return [
        f"The covariate {name!r} goes with time (r = {r:.2f}), so its effect may be that of any "
        "trend. Fit again with trend=True, and trust the effect only if it stays."
        for name, r, low, high in zip(
            circumstances.curves, with_time, found.hpd_low, found.hpd_high, strict=True
        )
        if abs(r) > _TRENDING and low * high > 0
    ]
