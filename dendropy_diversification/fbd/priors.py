"""Priors of the fossilized birth–death model."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.fbd.parameters import LARGEST_VARIATION, PRIOR_SETTINGS, RATES
from dendropy_diversification.inference.densities import tabulate
from dendropy_diversification.inference.distributions import (
    Distribution,
    check_distribution,
    is_distribution,
)
from dendropy_diversification.inference.priors import PriorChoices


class Smoothing(NamedTuple):
    """A log rate's step between neighbouring intervals is normal: a rare jump, or ordinary.

    The ordinary steps' standard deviation is learned, under a lognormal prior.
    """

    jump_chance: float = 0.1
    jump_sd: float = 1.5
    tied_sd: float = 1e-4  # where two intervals are to share a rate
    scale_centre: float = math.log(0.25)
    scale_spread: float = 0.7


SMOOTHING = Smoothing()
# The settings that take no distribution.
_NUMBERS = ("max_origin", "typical_rate", "typical_fossil_rate")
#: The settings that allow for what real records do and the published model does not.
REMEDIES = ("patchiness", "hat", "stray_share", "pulse_chance", "bin_effort")
_PULSE_CHANCE = 0.05
_MOST_FOUNDERS = 20


@dataclass(frozen=True)
class FBDPrior(PriorChoices):
    """Priors for `FBDRangeEstimator`. Whatever is left out keeps its default.

    Parameters
    ----------
    speciation, extinction, fossil : frozen SciPy distribution or float, optional
        A distribution applies to each interval independently, and a number fixes the rate. By
        default the log rate is a random walk over the intervals with a learned scale and rare
        large jumps, and its average is normal.
    max_origin : float, optional
        With ``start_age=None`` the origin is uniform up to this age. By default it is twice the
        oldest age bound.
    fossil_variation : frozen SciPy distribution or float, optional
        The standard deviation, among species, of the log fossilisation rate; at most 3. With 0
        all species share one rate. By default it is exponential with mean 0.5, but 0 if `fossil`
        is given: priors on the three rates alone specify the classical model.
    kappa : frozen SciPy distribution or float, optional
        The expected number of lineages that enter the window. By default it is lognormal with
        median 10 and a log standard deviation of 2; but 2 and 1 if no start is stated and the
        record opens with few taxa, as a clade does at its origin.
    typical_rate, typical_fossil_rate : float, optional
        The centres of the default priors: one for speciation and extinction, one for
        fossilisation. By default they are rough figures from the record's ranges and finds.
    spread : float, default 1.5
        The standard deviation of an average log rate about its centre.
    patchiness : frozen SciPy distribution or float, optional
        How far the finds expected of a species vary from bin to bin, as a coefficient of
        variation; at most 5. With 0 counts are Poisson. By default it is exponential with mean 1,
        but 0 for ranges and presences, which cannot show it.
    hat : frozen SciPy distribution or float, optional
        The share of a species' finds that peak in the middle of its life. By default it is
        Beta(0.5, 0.5).
    stray_share : frozen SciPy distribution or float, optional
        The share of finds whose name or age is wrong; at most 0.5. By default it is Beta(1, 60),
        but 0 for ranges.
    pulse_chance : float, optional
        The chance of a pulse of extinction at each interval boundary that is not deep within a
        dating bin. By default it is 0.05, but 0 if `extinction` is given.
    bin_effort : bool, optional
        Whether each dating bin has its own effort of collecting, as it does by default. Bins
        may then also collect from two faunas, if the record shows that they do.

    Notes
    -----
    Rates are per species and unit of time, and ages are in the record's unit.

    The last five are off (0 or False) in the published model. Giving `fossil` asks for that, and
    turns off each that is not given too. They are off for a tree and for
    ``method="augmentation"``.

    Examples
    --------
    >>> from scipy.stats import expon
    >>> prior = dd.FBDPrior(speciation=expon(scale=0.2), extinction=0.1)
    >>> dd.FBDRangeEstimator(prior=prior).prior.extinction
    0.1
    """

    speciation: Distribution | float | None = None
    extinction: Distribution | float | None = None
    fossil: Distribution | float | None = None
    max_origin: float | None = None
    fossil_variation: Distribution | float | None = None
    kappa: Distribution | float | None = None
    typical_rate: float | None = None
    typical_fossil_rate: float | None = None
    spread: float = 1.5
    patchiness: Distribution | float | None = None
    hat: Distribution | float | None = None
    stray_share: Distribution | float | None = None
    pulse_chance: float | None = None
    bin_effort: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in (one for one in PRIOR_SETTINGS.values() if one.name not in _NUMBERS):
            name, value = setting.name, getattr(self, setting.name)
            if isinstance(value, int | float | np.number):
                check_number(name, value, strict=setting.is_log)
            elif value is not None:
                check_distribution(name, value)
        for name in _NUMBERS:
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), strict=True)
        if not isinstance(self.bin_effort, bool | np.bool_ | None):
            raise InputError(f"bin_effort={self.bin_effort!r} must be True or False.")
        check_number("spread", self.spread, strict=True)
        if self.pulse_chance is not None and check_number("pulse_chance", self.pulse_chance) >= 1:
            raise InputError(f"pulse_chance={self.pulse_chance:g} must be a chance below 1.")
        for setting in (one for one in PRIOR_SETTINGS.values() if not one.is_log):
            value = getattr(self, setting.name)
            if value is not None and central_value(value) > setting.high:
                raise InputError(f"{setting.name} must lie below {setting.high:g}.")


def remedies_on(prior: FBDPrior) -> list[str]:
    """Those of `REMEDIES` that a prior has, and does not turn off."""
    return [name for name in REMEDIES if getattr(prior, name) not in (None, 0)]


def has_bin_effort(prior: FBDPrior) -> bool:
    """Whether it does, or will once it is complete."""
    return prior.fossil is None if prior.bin_effort is None else prior.bin_effort


def without_remedies(prior: FBDPrior) -> FBDPrior:
    return replace(
        prior, patchiness=0.0, hat=0.0, stray_share=0.0, pulse_chance=0.0, bin_effort=False
    )


def rough_rates(taxa: pd.DataFrame, duration: float) -> tuple[float, float]:
    """A rate of turnover and one of fossilisation, good to an order of magnitude."""
    found = taxa[taxa["n_finds"] > 0]
    last = np.where(found["extant"], 0, found["last_max_age"] + found["last_min_age"])
    ranges = ((found["first_max_age"] + found["first_min_age"] - last) / 2).to_numpy()
    # One made-up range keeps a record of single finds from having no scale.
    lifetime = np.mean([*ranges[ranges > 0], duration / (2 + np.log2(len(taxa)))])
    return float(1 / lifetime), float(max(found["n_finds"].mean() - 1, 0.25) / lifetime)


def for_first_finds(
    prior: FBDPrior, taxa: pd.DataFrame, start: float, end: float
) -> tuple[FBDPrior, list[str]]:
    """The prior, and notes, for a window that opens at the record's own first finds.

    If those are of few taxa, the clade has just begun. The window cannot show that by itself: a
    crowd of lineages that is seldom found would leave the same finds.
    """
    first = (taxa["first_max_age"] + taxa["first_min_age"]) / 2
    n_early = int((first > start - (start - end) / 10).sum())
    if prior.kappa is not None or not 0 < n_early <= min(_MOST_FOUNDERS, len(taxa) / 20):
        return prior, []
    return replace(prior, kappa=scipy.stats.lognorm(1, scale=2)), [
        "The record opens with few taxa, so it was taken to begin near the clade's origin. If it "
        f"was cut there instead, give start_age={start:g}."
    ]


def complete(
    prior: FBDPrior, rate: float, fossil_rate: float, oldest: float, sampling: str = "occurrences"
) -> FBDPrior:
    """Fill in all but the three rates' priors, given rough figures from the data."""
    if sampling == "ranges" and "stray_share" in remedies_on(prior):
        raise InputError(
            "First and last appearances cannot tell a stray find from a long life: leave "
            "stray_share out, or give every occurrence."
        )
    defaults: dict[str, Distribution | float] = {
        one.name: one.default(rate) for one in PRIOR_SETTINGS.values() if one.default
    }
    defaults |= dict(zip(_NUMBERS, (2 * oldest, rate, fossil_rate), strict=True))
    defaults |= {"pulse_chance": _PULSE_CHANCE, "bin_effort": has_bin_effort(prior)}
    is_off = {
        "fossil_variation": False,
        "hat": False,
        "patchiness": sampling != "occurrences",
        "stray_share": sampling == "ranges",
        "pulse_chance": prior.extinction is not None,
    }
    defaults |= {name: 0.0 for name, off in is_off.items() if off or prior.fossil is not None}
    missing: dict[str, Any] = {k: v for k, v in defaults.items() if getattr(prior, k) is None}
    return replace(prior, **missing)


def is_complete(prior: FBDPrior) -> bool:
    """Whether it is filled in, as a fit's ``prior_`` is."""
    return all(
        getattr(prior, name) is not None for name in (*_NUMBERS, "kappa", "fossil_variation")
    )


def check_all_used(prior: FBDPrior, start_age: float | None) -> list[str]:
    """Refuse the parts of a user's prior that a model starting at `start_age` has no use for.

    Returns notes. A fit's ``prior_`` has every part filled in, and may be given to any other fit.
    """
    if is_complete(prior):
        return []
    speciation, extinction, fossil = (getattr(prior, name) is not None for name in RATES)
    reasons = {
        "kappa": (start_age is None, "no lineages enter a clade that is followed from its origin"),
        "typical_rate": (speciation and extinction, "speciation and extinction are both given"),
        "typical_fossil_rate": (fossil, "fossil is given"),
        "spread": (speciation and extinction and fossil, "all three rates' priors are given"),
    }
    for name, (is_unused, reason) in reasons.items():
        if is_unused and getattr(prior, name) != getattr(FBDPrior, name):
            raise InputError(f"The prior's {name} would have no effect: {reason}. Leave it out.")
    if start_age is None or prior.max_origin is None:
        return []
    remedy = "To follow the clade from its origin, give start_age=None."
    if prior.max_origin < start_age:
        raise InputError(
            f"max_origin={prior.max_origin:g} is younger than the window, which lineages enter "
            f"at {start_age:g}. {remedy}"
        )
    return [f"The origin lies before the window, so max_origin has no effect. {remedy}"]


def central_value(prior: Distribution | float) -> float:
    return float(prior.median() if is_distribution(prior) else prior)  # type: ignore[union-attr]


class Field(NamedTuple):
    """The prior of one rate as the kernels take it, on the log scale."""

    kind: str
    centre: float
    spread: float
    tied: np.ndarray  # for each step between intervals, whether the rate stays the same
    table: np.ndarray | None = None


def rate_field(prior: FBDPrior, name: str, tied: np.ndarray) -> Field:
    """`prior` must be complete."""
    given = getattr(prior, name)
    if given is None:
        centre = prior.typical_fossil_rate if name == "fossil" else prior.typical_rate
        return Field("smoothed", math.log(central_value(centre)), prior.spread, tied)
    if not is_distribution(given):
        return Field("fixed", math.log(given), 1.0, tied)
    low, centre, high = np.log(np.maximum(given.ppf([0.16, 0.5, 0.84]), 1e-20))
    spread = max((high - low) / 2, 1e-6)
    return Field("independent", centre, spread, tied, tabulate(given, log=True))


def variation_table(prior: FBDPrior) -> np.ndarray | None:
    if not is_distribution(prior.fossil_variation):
        return None
    return tabulate(prior.fossil_variation, log=False, high=LARGEST_VARIATION)


def draw_scalar(prior: Distribution | float, size: int, rng: np.random.Generator) -> np.ndarray:
    if is_distribution(prior):
        return prior.rvs(size, random_state=rng)  # type: ignore[union-attr]
    return np.full(size, float(prior))


def draw_bounded(prior: FBDPrior, name: str, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of a parameter whose prior is cut off at the highest value that it may take."""
    given: Distribution = getattr(prior, name)
    if not is_distribution(given):
        return np.full(size, float(given))
    return given.ppf(rng.uniform(0, given.cdf(PRIOR_SETTINGS[name].high), size))


def draw_rates(
    prior: FBDPrior,
    smoothing: Smoothing,
    name: str,
    size: int,
    tied: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws of shape (size, n_intervals) from a complete prior; `tied` is as in `Field`."""
    n_intervals = len(tied) + 1
    if getattr(prior, name) is not None:
        return draw_scalar(getattr(prior, name), size * n_intervals, rng).reshape(size, -1)
    field = rate_field(prior, name, tied)
    scale = rng.lognormal(smoothing.scale_centre, smoothing.scale_spread, (size, 1))
    jumps = rng.random((size, n_intervals)) < smoothing.jump_chance
    steps = np.where(
        np.r_[False, tied], smoothing.tied_sd, np.where(jumps, smoothing.jump_sd, scale)
    )
    walk = rng.normal(0, steps).cumsum(axis=1)
    level = rng.normal(field.centre, field.spread, (size, 1))
    return np.exp(walk - walk.mean(axis=1, keepdims=True) + level)


def without_variation(prior: FBDPrior) -> FBDPrior:
    return replace(prior, fossil_variation=0.0)


def start_variation(prior: FBDPrior, rng: np.random.Generator) -> float:
    given: Distribution = prior.fossil_variation
    return float(given.ppf(rng.uniform(0.3, 0.9) * given.cdf(LARGEST_VARIATION)))
