"""The effects of covariates, diversity, traits and age on the rates, with their evidence."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp
from scipy.stats import norm

from dendropy_diversification.fbd.hypotheses import EFFECT_SD, LIFETIME_SHAPE_SD
from dendropy_diversification.fbd.outputs.estimates import one_estimate
from dendropy_diversification.fbd.parameters import RATES

AGE = "species age"
_LARGEST_LOG = 700  # its exponential is still finite


def effect_table(posterior: xr.Dataset) -> pd.DataFrame:
    """A row for each predictor and each rate that it acts on."""
    rows = []
    for place, name in enumerate(posterior.indexes.get("predictor", ())):
        sd = float(posterior["predictor_sd"][place])
        for rate in RATES:
            draws = posterior[f"{rate}_effect"].to_numpy()[..., place].ravel()
            if draws.any():
                rows.append(_row(name, rate, draws, sd, log_bayes_factor(draws * sd, EFFECT_SD)))
    if "lifetime_shape" in posterior:
        # A Weibull hazard is proportional to age to the power of shape - 1.
        shape = posterior["lifetime_shape"].to_numpy().ravel()
        evidence = log_bayes_factor(np.log(shape), LIFETIME_SHAPE_SD)
        rows.append(_row(AGE, "extinction", shape - 1, np.nan, evidence))
    return pd.DataFrame(rows)


def _row(name: str, rate: str, draws: np.ndarray, sd: float, evidence: float) -> dict[str, object]:
    effect = one_estimate(draws, "effect")
    return {
        "predictor": name,
        "rate": rate,
        **effect,
        **{key.replace("effect", "effect_per_sd"): value * sd for key, value in effect.items()},
        "probability_positive": np.mean(draws > 0),
        "bayes_factor": np.exp(min(evidence, _LARGEST_LOG)),
    }


def log_bayes_factor(draws: np.ndarray, prior_sd: float) -> float:
    """For an effect against none: its normal prior's density at 0 over its posterior's.

    That is the Savage–Dickey ratio. A kernel estimate follows a skewed posterior or a second peak,
    but vanishes beyond the last draw, where a normal curve does not. The larger density is used.
    """
    mean, sd = draws.mean(), max(draws.std(), 1e-12 * prior_sd)
    width = min(1.06 * len(draws) ** -0.2, 0.9)
    centres = mean + (draws - mean) * np.sqrt(1 - width**2)  # which keeps the variance
    kernels = logsumexp(norm.logpdf(0, centres, width * sd)) - np.log(len(draws))
    return float(norm.logpdf(0, 0, prior_sd) - max(kernels, norm.logpdf(0, mean, sd)))
