"""The priors of ClaDS, and the models that fix some of its parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.parameters import (
    CORE,
    PARAMETERS,
    PRIOR_SETTINGS,
    Parameters,
    mean_change,
)
from dendropy_diversification.clads.timeline import TIME
from dendropy_diversification.errors import InputError, check_choice
from dendropy_diversification.inference.densities import tabulate, tabulate_flat
from dendropy_diversification.inference.distributions import Distribution
from dendropy_diversification.inference.priors import PriorChoices
from dendropy_diversification.inference.samplers.marginals import Marginal
from dendropy_diversification.inference.summaries import scalars

PRESETS = ("default", "maliet2020", "ronquist2021")
_CONSTANT = {"sigma2": 0.0, "log_alpha": 0.0}
FIXED_BY_MODEL: dict[str, dict[str, Any]] = {
    "yule": {**_CONSTANT, "epsilon": 0.0},
    "birth_death": _CONSTANT,
    "clads0": {"epsilon": 0.0},
    "clads1": {"epsilon": 0.0},
    "clads2": {},
}
PAPERS_LOG_ALPHA = scipy.stats.norm(-0.05, 0.1)
_FEWEST_TIPS_FOR_FLAT = 5
_NEGLIGIBLE_SIGMA = 0.003
_FARTHEST_LOG = 700
_FAR_TAIL = -3.5  # a normal score, with 0.02% of the prior below it


@dataclass(frozen=True, kw_only=True)
class ClaDSPrior(PriorChoices):
    """A prior for `ClaDSEstimator`.

    Each parameter takes a continuous SciPy distribution, a number that fixes it, or None for the
    default. What the estimator's ``model`` fixes stays fixed, and what it lacks stays absent.

    Parameters
    ----------
    sigma2
        Variance of a daughter's log rate. Default: inverse gamma, shape 0.5 and scale 0.05.
    log_alpha
        Mean change in log rate at a split. Default: normal, with mean -σ/2 and sd σ/2.
    epsilon
        Extinction rate over speciation rate. Default: exponential, mean 1.
    lambda0
        The rate just before the crown split, per unit of the tree's time. Default: lognormal with
        sd 2 on the log scale, around the tree's pure-birth rate. With covariates, a given prior is
        for the rate where they are all 0, and the default for the rate where they are average.
    scale_log_alpha_by_sigma
        If true, the given `log_alpha` describes log(alpha) / sigma, as the default always does.
    mu
        ClaDS1's extinction rate. Default: Lomax of shape 2, whose mean is twice the pure-birth
        rate.
    scale_mu_by_lambda0
        If true, the given `mu` describes mu / lambda0.
    fossil_rate
        In each interval independently. Default: lognormal with sd 2 on the log scale, around the
        tree's fossils per unit of branch length.
    effect
        Of each covariate, in log rate for each of its units. Default: normal around 0, with sd 0.5
        for each standard deviation of the covariate over the tree's span.
    trend
        The same for the trend, per unit of time since the crown.
    jump_probability
        Default: beta (1, 49), whose mean is 0.02.
    jump_sigma
        Default: lognormal around 1, with sd 0.25 on the log scale.

    Examples
    --------
    >>> import scipy.stats
    >>> prior = dd.ClaDSPrior(epsilon=scipy.stats.uniform(), lambda0=0.1)
    >>> clads = dd.ClaDSEstimator(prior=prior)
    """

    sigma2: Distribution | float | None = None
    log_alpha: Distribution | float | None = None
    epsilon: Distribution | float | None = None
    lambda0: Distribution | float | None = None
    scale_log_alpha_by_sigma: bool = False
    mu: Distribution | float | None = None
    scale_mu_by_lambda0: bool = False
    fossil_rate: Distribution | float | None = None
    effect: Distribution | float | None = None
    trend: Distribution | float | None = None
    jump_probability: Distribution | float | None = None
    jump_sigma: Distribution | float | None = None

    @classmethod
    def preset(cls, name: str) -> Self:
        """The prior that ``prior="default"`` or ``prior="ronquist2021"`` stands for."""
        check_choice("prior", name, PRESETS)
        if name == "maliet2020":
            raise InputError(
                "prior='maliet2020' is flat in epsilon and lambda0, and cannot be changed in part. "
                "Start from the default prior."
            )
        if name == "default":
            return cls()
        return cls(
            sigma2=scipy.stats.invgamma(1, scale=0.2),
            log_alpha=scipy.stats.norm(),
            epsilon=scipy.stats.uniform(),
            lambda0=scipy.stats.expon(),
            scale_log_alpha_by_sigma=True,
            mu=scipy.stats.uniform(),
            scale_mu_by_lambda0=True,
        )


def name_of(label: str) -> str:
    """The parameter of a row of `summary`, such as "effect[time]"."""
    return label.partition("[")[0]


class Prior(NamedTuple):
    """A prior made ready for one tree.

    Attributes
    ----------
    marginals
        By row of `summary`, in the order of the samplers' coordinates.
    typical
        A usual value of each coordinate.
    effect_scales
        By row, what an effect is multiplied by to give its coordinate.
    root_centres
        The predictors' values at which the coordinate of lambda0 is the log rate; none for 0.
    """

    marginals: dict[str, Marginal]
    typical: dict[str, float]
    trend_scales_with_sigma: bool
    mu_scales_with_lambda0: bool
    effect_scales: dict[str, float]
    root_centres: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters of a fit under this prior."""
        own = {*CORE, *map(name_of, self.marginals), *["crown_rate"] * bool(self.effect_scales)}
        return tuple(name for name in PARAMETERS if name in own)

    @property
    def sampled(self) -> list[str]:
        """The coordinates that quadrature samples. One pass averages over lambda0, if it can."""
        is_root_needed = self.is_constant or self.mu_scales_with_lambda0
        return [
            label
            for label, marginal in self.marginals.items()
            if marginal.is_free and (is_root_needed or label != "lambda0")
        ]

    @property
    def is_constant(self) -> bool:
        return self.marginals["sigma"].fixed == -math.inf

    @property
    def is_proper(self) -> bool:
        return all(marginal.is_proper for marginal in self.marginals.values())

    def sigma_at(self, score: float) -> float:
        """The quantile of sigma at a normal score."""
        return math.exp(float(self.marginals["sigma"].from_score(score)) / 2)

    def parameters(self, coordinates: Sequence[float]) -> Parameters:
        """From the coordinates; NaN for log lambda0 leaves it to be integrated out."""
        log_variance, trend, *others, log_epsilon, log_lambda0 = map(float, coordinates)
        sigma = math.exp(log_variance / 2)
        if sigma < _NEGLIGIBLE_SIGMA:
            # A prior's far tail can ask for grids too fine to hold, to no effect on the likelihood.
            sigma = max(sigma, min(self.sigma_at(_FAR_TAIL), _NEGLIGIBLE_SIGMA))
        drift = trend * sigma if self.trend_scales_with_sigma else trend
        root = None if math.isnan(log_lambda0) else log_lambda0
        core = Parameters(sigma, drift, math.exp(log_epsilon), root)
        if not others:
            return core
        values = self._values(dict(zip(self.marginals, np.array(coordinates), strict=True)))
        return core._replace(
            log_lambda0=None if root is None else math.log(values["lambda0"]),
            fossil_rate=tuple(float(values[at]) for at in values if name_of(at) == "fossil_rate"),
            effects=tuple(float(values[label]) for label in self.effect_scales),
            mu=float(values.get("mu", 0)),
            jump_probability=float(values.get("jump_probability", 0)),
            jump_sigma=float(values.get("jump_sigma", 0)),
        )

    def _root_offset(self, values: Mapping[str, np.ndarray]) -> np.ndarray | float:
        pairs = zip(self.effect_scales, self.root_centres, strict=False)
        return sum(values[label] * centre for label, centre in pairs)

    def _values(self, coordinates: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every parameter that has a coordinate."""
        scales = self.effect_scales
        values = {
            label: value / scales[label] if label in scales else np.exp(value)
            for label, value in coordinates.items()
        }
        sigma = values["sigma"] = np.exp(coordinates["sigma"] / 2)
        scale = sigma if self.trend_scales_with_sigma else 1
        values["alpha"] = np.exp(coordinates["alpha"] * scale)
        log_lambda0 = coordinates["lambda0"] - self._root_offset(values)
        values["lambda0"] = np.exp(np.clip(log_lambda0, -_FARTHEST_LOG, _FARTHEST_LOG))
        if self.mu_scales_with_lambda0:
            values["mu"] = values["mu"] * values["lambda0"]
        return values

    def _coordinates(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The reverse of `_values`."""
        scales = self.effect_scales
        with np.errstate(divide="ignore", invalid="ignore"):
            coordinates = {
                label: values[label] * scales[label] if label in scales else np.log(values[label])
                for label in self.marginals
            }
            coordinates["sigma"] *= 2
            coordinates["alpha"] /= values["sigma"] if self.trend_scales_with_sigma else 1
        if self.mu_scales_with_lambda0:
            coordinates["mu"] -= coordinates["lambda0"]
        coordinates["lambda0"] += self._root_offset(values)
        return coordinates

    def sample(self, n_draws: int, rng: np.random.Generator, at_crown: np.ndarray) -> pd.DataFrame:
        """Draws of the parameters, given the predictors `at_crown`; NaN where the prior is flat."""
        values = self._values(
            {  # Scores in order are looked up several times as quickly.
                label: rng.permutation(marginal.from_score(np.sort(rng.standard_normal(n_draws))))
                + (0 if marginal.is_proper else np.nan)
                for label, marginal in self.marginals.items()
            }
        )
        jumps = (values.get(name, 0.0) for name in ("jump_probability", "jump_sigma"))
        values["m"] = mean_change(values["sigma"], np.log(values["alpha"]), *jumps)
        if self.effect_scales:
            log_pace = at_crown @ [values[label] for label in self.effect_scales]
            values["crown_rate"] = np.exp(np.log(values["lambda0"]) + log_pace)
        order = list(PARAMETERS)
        return pd.DataFrame(values)[sorted(values, key=lambda at: order.index(name_of(at)))]

    def typical_scores(self) -> np.ndarray:
        """Where searches start: values usual in real trees, as far as the prior allows."""
        scores = []
        for label, marginal in self.marginals.items():
            # The tree gives these rates' values, which so hold far into the tails of their priors.
            reach = 8 if name_of(label) in ("lambda0", "fossil_rate") else 2
            scores.append(
                marginal.is_free and np.clip(marginal.to_score(self.typical[label]), -reach, reach)
            )
        return np.array(scores, dtype=float)

    def conflicts(self, posterior: xr.Dataset) -> dict[str, str]:
        """For each row of `summary` whose prior fights the data, a sentence that says so."""
        found = {}
        draws = {label: values for _, label, values in scalars(posterior, self.names)}
        for label, values in self._coordinates(draws).items():
            setting = PRIOR_SETTINGS[name_of(label)]
            if side := self.marginals[label].conflict(values.ravel(), setting.is_log):
                want, held = ("higher", "low") if side > 0 else ("lower", "high")
                found[label] = (
                    f"The prior of {label} conflicts with the data, which favour {want} values "
                    f"than it expects. The estimate may be too {held}, and the rates biased with "
                    f"it: compare a fit under a wider prior on {setting.name}."
                )
        return found


def prepare_prior(
    prior: str | ClaDSPrior, model: str, condition: str, data: TreeData, jumps: bool = False
) -> Prior:
    """Check a prior setting and tabulate it. The tree sets the scales of the defaults."""
    check_choice("model", model, FIXED_BY_MODEL)
    is_flat = isinstance(prior, str) and prior == "maliet2020"
    prior = ClaDSPrior(log_alpha=PAPERS_LOG_ALPHA) if is_flat else ClaDSPrior.of(prior)
    for name in ("scale_log_alpha_by_sigma", "scale_mu_by_lambda0"):
        if (scaled := getattr(prior, name)) not in (True, False):
            raise InputError(f"{name}={scaled!r} must be True or False.")
    prior = replace(prior, **FIXED_BY_MODEL[model])
    if prior.sigma2 == 0 and prior.log_alpha != 0:
        raise InputError("sigma2=0 needs log_alpha=0 too: use model='birth_death' or 'yule'.")
    if prior.sigma2 == 0 and jumps:
        raise InputError(
            "Jumps come among small changes in rate, so jumps=True needs a model in which rates "
            "vary: 'clads0', 'clads1' or 'clads2', with sigma above 0."
        )
    if prior.scale_mu_by_lambda0 and prior.mu is None:
        raise InputError("scale_mu_by_lambda0=True needs a prior for mu, which it describes.")
    is_mu_scaled = bool(prior.scale_mu_by_lambda0) and model == "clads1"

    choices = {label: getattr(prior, field) for label, field in _fields(model, data, jumps).items()}
    marginals, typical = {}, {}
    for label, choice in choices.items():
        setting = PRIOR_SETTINGS[name_of(label)]
        assert setting.typical is not None
        rate = data.fossil_density if setting.name == "fossil_rate" else data.yule_rate
        marginals[label] = (
            _default(name_of(label), rate) if choice is None else Marginal.of(setting, choice)
        )
        usual = setting.typical(1 if label == "mu" and is_mu_scaled else rate)
        typical[label] = math.log(usual) if setting.is_log else usual
    if is_flat:
        _check_flat_prior(condition, len(data.flat.tips))
        reference = marginals["lambda0"].table
        marginals["lambda0"] = Marginal(table=tabulate_flat(log=False), reference=reference)
        if marginals["epsilon"].is_free:
            heavy_tailed = tabulate(scipy.stats.lomax(1), log=True)
            marginals["epsilon"] = Marginal(table=tabulate_flat(log=True), reference=heavy_tailed)

    means, sds = data.timeline.moments.tolist()
    scales = {}
    for name, mean, sd in zip(data.circumstances.predictors, means, sds, strict=True):
        if sd <= 1e-9 * abs(mean):
            raise InputError(f"The covariate {name!r} does not vary over the tree's span.")
        scales[f"effect[{name}]"] = sd if choices[f"effect[{name}]"] is None else 1.0
    is_alpha_scaled = bool(prior.scale_log_alpha_by_sigma) or prior.log_alpha is None
    centres = tuple(means) if prior.lambda0 is None else ()
    return Prior(marginals, typical, is_alpha_scaled, is_mu_scaled, scales, centres)


@lru_cache(16)
def _default(name: str, rate: float) -> Marginal:
    """A fit and its tables each ask for it, and tabulating takes as long as many passes."""
    setting = PRIOR_SETTINGS[name]
    assert setting.default is not None
    return Marginal.of(setting, setting.default(rate))


def _fields(model: str, data: TreeData, jumps: bool) -> dict[str, str]:
    """For each coordinate, the field of `ClaDSPrior` that holds its prior.

    The sampler follows a ridge along its last coordinate, so epsilon comes as late as it can.
    """
    circumstances = data.circumstances
    fields = {"sigma": "sigma2", "alpha": "log_alpha"}
    if model == "clads1":
        fields["mu"] = "mu"
    if circumstances.fossil_tips:
        labels = [f"fossil_rate[{name}]" for name in circumstances.intervals]
        fields |= dict.fromkeys(labels or ["fossil_rate"], "fossil_rate")
    fields |= {f"effect[{name}]": "effect" for name in circumstances.curves}
    if circumstances.trend:
        fields[f"effect[{TIME}]"] = "trend"
    if jumps:
        fields |= {"jump_probability": "jump_probability", "jump_sigma": "jump_sigma"}
    return fields | {"epsilon": "epsilon", "lambda0": "lambda0"}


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
