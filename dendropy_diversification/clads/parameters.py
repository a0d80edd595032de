"""The model's table of parameters, and one set of their values as the kernels take it."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np
import scipy

from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.inference.parameters import Parameter, PriorSetting

# Beyond this, rates change by many orders of magnitude at every split. Priors are cut off here.
LARGEST_SIGMA = 5.0
CONDITIONS = ("survival", "none")

Values = TypeVar("Values", float, np.ndarray)

_TABLE = (
    Parameter(
        "sigma",
        "Heterogeneity σ",
        "σ",
        "the standard deviation of a daughter's log rate",
        support=(0, LARGEST_SIGMA),
        prior=PriorSetting(
            "sigma2",
            high=2 * math.log(LARGEST_SIGMA),
            default=lambda _: scipy.stats.invgamma(0.5, scale=0.05),
            typical=lambda _: 0.09,
        ),
    ),
    Parameter(
        "alpha",
        "Trend α",
        "α",
        "a daughter's median rate over its parent's",
        prior=PriorSetting(
            "log_alpha",
            is_log=False,
            high=10.0,
            # Of log alpha / sigma: on real trees the trend grows with the heterogeneity.
            default=lambda _: scipy.stats.norm(-0.5, 0.5),
            typical=lambda _: -0.05,
        ),
    ),
    Parameter(
        "epsilon",
        "Turnover ε",
        "ε",
        "the extinction rate over the speciation rate",
        prior=PriorSetting("epsilon", default=lambda _: scipy.stats.expon(), typical=lambda _: 0.2),
    ),
    Parameter(
        "lambda0",
        "Initial rate λ₀",
        "λ₀",
        "the speciation rate just before the crown split",
        unit="rate",
        log_scale=True,
        prior=PriorSetting(
            "lambda0",
            default=lambda yule_rate: scipy.stats.lognorm(2, scale=yule_rate),
            typical=lambda yule_rate: yule_rate,
            may_be_zero=False,
        ),
    ),
    Parameter("m", "Mean change m", "m", "a daughter's mean rate over its parent's"),
    Parameter(
        "mu",
        "Extinction rate μ",
        "μ",
        "the extinction rate that all lineages share",
        unit="rate",
        prior=PriorSetting(
            "mu",
            default=lambda yule_rate: scipy.stats.lomax(2, scale=2 * yule_rate),
            typical=lambda yule_rate: 0.3 * yule_rate,
        ),
    ),
    Parameter(
        "fossil_rate",
        "Fossil rate ψ",
        "ψ",
        "the rate at which a lineage leaves fossils that are in the tree",
        unit="rate",
        log_scale=True,
        prior=PriorSetting(
            "fossil_rate",
            default=lambda density: scipy.stats.lognorm(2, scale=density),
            typical=lambda density: 0.5 * density,
            may_be_zero=False,
        ),
    ),
    Parameter(
        "effect",
        "Effect",
        "effect",
        "the change in log speciation rate for each unit of a predictor",
        support=(-math.inf, math.inf),
        dims=("predictor",),
        prior=PriorSetting(
            "effect",
            is_log=False,
            default=lambda _: scipy.stats.norm(0, 0.5),  # per standard deviation
            typical=lambda _: 0.0,
        ),
    ),
    Parameter(
        "jump_probability",
        "Chance of a jump",
        "p",
        "the chance that a daughter's rate takes a jump",
        support=(0, 1),
        log_scale=True,
        prior=PriorSetting(
            "jump_probability",
            high=0.0,
            default=lambda _: scipy.stats.beta(1, 49),
            typical=lambda _: 0.01,
        ),
    ),
    Parameter(
        "jump_sigma",
        "Size of jumps",
        "σⱼ",
        "the standard deviation of the log rate of a daughter that jumps",
        support=(0, LARGEST_SIGMA),
        prior=PriorSetting(
            "jump_sigma",
            high=math.log(LARGEST_SIGMA),
            default=lambda _: scipy.stats.lognorm(0.25),
            typical=lambda _: 1.0,
            may_be_zero=False,
        ),
    ),
    Parameter(
        "crown_rate",
        "Rate at the crown",
        "λ(crown)",
        "the speciation rate just before the crown split, under the covariates of that time",
        unit="rate",
        log_scale=True,
    ),
)
PARAMETERS = {parameter.name: parameter for parameter in _TABLE}
# Those that every fit has. The others come with the parts of the model that need them.
CORE = ("sigma", "alpha", "epsilon", "lambda0", "m")
# By parameter, for those that have a prior.
PRIOR_SETTINGS = {parameter.name: parameter.prior for parameter in _TABLE if parameter.prior}


def mean_change(
    sigma: Values, drift: Values, jump_probability: Values | float, jump_sigma: Values | float
) -> Values:
    """m: a daughter's mean rate over her mother's."""
    small, large = np.exp(drift + sigma**2 / 2), np.exp(drift + jump_sigma**2 / 2)
    return cast(Values, small + jump_probability * (large - small))


class Parameters(NamedTuple):
    """The parameters as the kernels take them. `log_lambda0` is None where it is integrated out."""

    sigma: float
    drift: float  # log alpha
    epsilon: float
    log_lambda0: float | None  # with every predictor at 0
    mu: float = 0.0
    fossil_rate: tuple[float, ...] = ()  # by interval, oldest first
    effects: tuple[float, ...] = ()  # by predictor
    jump_probability: float = 0.0
    jump_sigma: float = 0.0

    def __repr__(self) -> str:
        """Without the parts that are absent. It names a task, and so seeds its draws."""
        sigma, drift, epsilon, log_lambda0, *rest = self
        core = f"Parameters({sigma=}, {drift=}, {epsilon=}, {log_lambda0=}"
        if not any(rest):
            return f"{core})"
        named = zip(self._field_defaults, rest, strict=True)
        return core + "".join(f", {name}={value!r}" for name, value in named if value) + ")"

    @classmethod
    def checked(
        cls,
        lambda0: float,
        sigma: float,
        alpha: float,
        epsilon: float,
        *,
        mu: float = 0.0,
        fossil_rate: Iterable[float] = (),
        effects: Iterable[float] = (),
        jump_probability: float = 0.0,
        jump_sigma: float = 0.0,
    ) -> Self:
        """From a user's values."""
        checked = cls(
            _checked("sigma", sigma),
            math.log(_checked("alpha", alpha, strict=True)),
            _checked("epsilon", epsilon),
            math.log(_checked("lambda0", lambda0, strict=True)),
            _checked("mu", mu),
            tuple(_checked("fossil_rate", rate) for rate in fossil_rate),
            tuple(_checked("effect", effect, strict=True) for effect in effects),
            _checked("jump_probability", jump_probability),
            _checked("jump_sigma", jump_sigma, strict=bool(jump_probability)),
        )
        if jump_probability and not sigma:
            raise InputError("Jumps come among small changes in rate, so they need sigma above 0.")
        return checked

    @property
    def is_constant(self) -> bool:
        """Whether every lineage has the same rate."""
        return self.sigma == 0 and self.drift == 0

    @property
    def has_background(self) -> bool:
        """Whether lineages die, or leave fossils, at a rate that is not tied to their own."""
        return self.mu > 0 or any(self.fossil_rate)

    @property
    def is_timed(self) -> bool:
        """Whether they need a `Timeline`."""
        return bool(self.mu or self.fossil_rate or self.effects)

    @property
    def process(self) -> dict[str, float]:
        """The kernels' ``Process`` struct."""
        return {
            "sigma": self.sigma,
            "drift": self.drift,
            "epsilon": self.epsilon,
            "jump_chance": self.jump_probability,
            "jump_sigma": self.jump_sigma,
        }


def _checked(name: str, value: float, strict: bool = False) -> float:
    low, high = PARAMETERS[name].support
    if (number := check_number(name, value, minimum=low, strict=strict)) > high:
        raise InputError(f"{name}={value!r} is past the limit of {high:g}.")
    return number
