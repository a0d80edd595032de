"""The priors of ClaDS, and the models that fix some of its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats

from dendropy_diversification.clads.parameters import LARGEST_SIGMA, PARAMETERS, Parameters
from dendropy_diversification.errors import InputError, check_choice, check_number
from dendropy_diversification.inference.densities import (
    Distribution,
    check_distribution,
    look_up,
    tabulate,
    tabulate_flat,
)

PRESETS = ("default", "maliet2020", "ronquist2021")
_CONSTANT = {"sigma2": 0.0, "log_alpha": 0.0}
FIXED_BY_MODEL: dict[str, dict[str, float]] = {
    "yule": {**_CONSTANT, "epsilon": 0.0},
    "birth_death": _CONSTANT,
    "clads0": {"epsilon": 0.0},
    "clads2": {},
}
_FEWEST_TIPS_FOR_FLAT = 5
_LARGEST_TREND = 10.0
_NEGLIGIBLE_SIGMA = 0.003
_FAR_TAIL = -3.5  # a normal score, with 0.02% of the prior below it


@dataclass(frozen=True, kw_only=True)
class ClaDSPrior:
    """A prior for `ClaDSEstimator`.

    Each parameter takes a frozen SciPy distribution, a number that fixes it, or None for the
    default. What the estimator's ``model`` fixes stays fixed.

    Parameters
    ----------
    sigma2
        Variance of a daughter's log rate. Default: inverse gamma, shape 0.5 and scale 0.05.
    log_alpha
        Mean change in log rate at a split. Default: normal, mean -0.05 and sd 0.1.
    epsilon
        Extinction rate over speciation rate. Default: exponential, mean 1.
    lambda0
        The rate just before the crown split. Default: lognormal with sd 2 on the log scale,
        around the tree's pure-birth rate.
    scale_log_alpha_by_sigma
        If true, `log_alpha` describes log(alpha) / sigma.
    """

    sigma2: Distribution | float | None = None
    log_alpha: Distribution | float | None = None
    epsilon: Distribution | float | None = None
    lambda0: Distribution | float | None = None
    scale_log_alpha_by_sigma: bool = False


class Marginal:
    """The prior of one coordinate: log variance, trend, log epsilon or log lambda0.

    Parameters
    ----------
    fixed
        The coordinate's value, if it is not free.
    table
        Its log density, if it is.
    reference
        For an improper `table`, a proper one to lay out normal scores by.
    """

    def __init__(
        self,
        fixed: float = math.nan,
        table: np.ndarray | None = None,
        reference: np.ndarray | None = None,
    ) -> None:
        self.fixed = fixed
        self.table = table
        self.is_free = table is not None
        self.is_proper = reference is None
        self._reference = table if reference is None else reference

    @cached_property
    def _scores(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The table's knots, their normal scores, and its log mass."""
        assert self._reference is not None
        low, high, n_cells = self._reference[:3]
        values = self._reference[3:]
        peak = values.max()
        density = np.exp(np.maximum(values - peak, -700))
        cells = (density[1:] + density[:-1]) * (high - low) / (2 * n_cells)
        total = cells.sum()
        # Each tail is summed from its own end, where its precision is.
        below = np.r_[1e-306, np.cumsum(cells) / total]
        above = np.r_[np.cumsum(cells[::-1])[::-1] / total, 1e-306]
        scores = np.where(below < above, 1, -1) * scipy.special.ndtri(np.minimum(below, above))
        return np.linspace(low, high, len(values)), scores, float(peak + np.log(total))

    def from_score(self, score: np.ndarray | float) -> np.ndarray:
        """The values whose prior quantiles are those of `score` under a standard normal."""
        if not self.is_free:
            return np.full(np.shape(score), self.fixed)
        knots, scores, _ = self._scores
        return np.interp(score, scores, knots)

    def to_score(self, value: float) -> float:
        knots, scores, _ = self._scores
        return float(np.interp(value, knots, scores))

    def log_ratio(self, value: np.ndarray) -> np.ndarray | float:
        """The prior's log density over the density of values from standard normal scores."""
        if self.table is None or self._reference is None:
            return 0.0
        log_mass = self._scores[2]
        if self.is_proper:
            return log_mass
        inside = np.clip(value, self._reference[0], np.nextafter(self._reference[1], -np.inf))
        return log_mass + look_up(self.table, inside) - look_up(self._reference, inside)

    @property
    def centre_and_spread(self) -> tuple[float, float]:
        """Of a Gaussian that resembles the prior."""
        if not self.is_free:
            return self.fixed, 1.0
        low, centre, high = self.from_score(np.array([-1.0, 0.0, 1.0]))
        return centre, (high - low) / 2


class Prior(NamedTuple):
    """A prior made ready for one tree."""

    log_variance: Marginal
    trend: Marginal
    log_epsilon: Marginal
    log_lambda0: Marginal
    trend_scales_with_sigma: bool

    @property
    def marginals(self) -> tuple[Marginal, ...]:
        return self[:4]

    @property
    def is_constant(self) -> bool:
        return self.log_variance.fixed == -math.inf

    @property
    def is_proper(self) -> bool:
        return all(marginal.is_proper for marginal in self.marginals)

    def parameters(self, coordinates: Sequence[float]) -> Parameters:
        """From the four coordinates; NaN for log lambda0 leaves it to be integrated out."""
        log_variance, trend, log_epsilon, log_lambda0 = map(float, coordinates)
        sigma = math.exp(log_variance / 2)
        if sigma < _NEGLIGIBLE_SIGMA:
            # A prior's far tail can ask for grids too fine to hold, to no effect on the likelihood.
            tail = math.exp(float(self.log_variance.from_score(_FAR_TAIL)) / 2)
            sigma = max(sigma, min(tail, _NEGLIGIBLE_SIGMA))
        drift = trend * sigma if self.trend_scales_with_sigma else trend
        root = None if math.isnan(log_lambda0) else log_lambda0
        return Parameters(sigma, drift, math.exp(log_epsilon), root)

    def sample(self, n_draws: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draws of the parameters; NaN for those whose prior is flat."""
        log_variance, trend, log_epsilon, log_lambda0 = (
            marginal.from_score(rng.standard_normal(n_draws))
            + (0 if marginal.is_proper else np.nan)
            for marginal in self.marginals
        )
        sigma = np.exp(log_variance / 2)
        alpha = np.exp(trend * sigma if self.trend_scales_with_sigma else trend)
        columns = (
            sigma,
            alpha,
            np.exp(log_epsilon),
            np.exp(log_lambda0),
            alpha * np.exp(sigma**2 / 2),
        )
        return pd.DataFrame(dict(zip(PARAMETERS, columns, strict=True)))

    def typical_scores(self, log_rate: float) -> np.ndarray:
        """Where searches start: values usual in real trees, as far as the prior allows."""
        usual = (math.log(0.09), -0.05, math.log(0.2), log_rate)
        pairs = zip(self.marginals, usual, strict=True)
        scores = [marginal.to_score(value) if marginal.is_free else 0 for marginal, value in pairs]
        return np.clip(scores, [-2, -2, -2, -8], [2, 2, 2, 8])


def _marginal(name: str, choice: Distribution | float) -> Marginal:
    is_log = name != "log_alpha"
    high = {"sigma2": 2 * math.log(LARGEST_SIGMA), "log_alpha": _LARGEST_TREND}.get(name, 60.0)
    if not isinstance(choice, Real):
        check_distribution(name, choice, positive=is_log)
        return Marginal(table=tabulate(choice, log=is_log, high=high))
    value = check_number(name, choice, minimum=0 if is_log else -high, strict=name == "lambda0")
    if is_log:
        value = math.log(value) if value else -math.inf
    if value > high:
        limit = math.exp(high) if is_log else high
        raise InputError(f"{name}={choice!r} is past the limit of {limit:g}.")
    return Marginal(fixed=value)


def prepare_prior(
    prior: str | ClaDSPrior, model: str, condition: str, n_tips: int, yule_rate: float
) -> Prior:
    """Check a prior setting and tabulate it. `yule_rate` centres the default for lambda0."""
    check_choice("model", model, FIXED_BY_MODEL)
    is_flat = False
    if not isinstance(prior, ClaDSPrior):
        check_choice("prior", prior, PRESETS)
        is_flat = prior == "maliet2020"
        prior = ClaDSPrior() if prior != "ronquist2021" else _ronquist2021()
    if (scaled := prior.scale_log_alpha_by_sigma) not in (True, False):
        raise InputError(f"scale_log_alpha_by_sigma={scaled!r} must be True or False.")
    prior = replace(prior, **FIXED_BY_MODEL[model])  # type: ignore[arg-type]

    defaults = {
        "sigma2": lambda: scipy.stats.invgamma(0.5, scale=0.05),
        "log_alpha": lambda: scipy.stats.norm(-0.05, 0.1),
        "epsilon": lambda: scipy.stats.expon(),
        "lambda0": lambda: scipy.stats.lognorm(2, scale=yule_rate),
    }
    log_variance, trend, log_epsilon, log_lambda0 = (
        _marginal(name, default() if getattr(prior, name) is None else getattr(prior, name))
        for name, default in defaults.items()
    )
    if log_variance.fixed == -math.inf and trend.fixed != 0:
        raise InputError("sigma2=0 needs log_alpha=0 too: use model='birth_death' or 'yule'.")
    if is_flat:
        _check_flat_prior(condition, n_tips)
        log_lambda0 = Marginal(table=tabulate_flat(log=False), reference=log_lambda0.table)
        if log_epsilon.is_free:
            heavy_tailed = tabulate(scipy.stats.lomax(1), log=True)
            log_epsilon = Marginal(table=tabulate_flat(log=True), reference=heavy_tailed)
    return Prior(log_variance, trend, log_epsilon, log_lambda0, prior.scale_log_alpha_by_sigma)


def _ronquist2021() -> ClaDSPrior:
    return ClaDSPrior(
        sigma2=scipy.stats.invgamma(1, scale=0.2),
        log_alpha=scipy.stats.norm(),
        epsilon=scipy.stats.uniform(),
        lambda0=scipy.stats.expon(),
        scale_log_alpha_by_sigma=True,
    )


def _check_flat_prior(condition: str, n_tips: int) -> None:
    if condition != "none":
        raise InputError(
            "prior='maliet2020' is flat, and goes only with condition='none', as in that paper."
        )
    if n_tips < _FEWEST_TIPS_FOR_FLAT:
        raise InputError(
            f"prior='maliet2020' is flat, and {n_tips} tips are too few to make its posterior "
            "proper. Use the default prior."
        )
