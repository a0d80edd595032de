"""What ties the model to the calendar: covariates, a trend, fossils and their intervals."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.io.curves import (
    Covariates,
    Curve,
    curves_from_arrays,
    curves_to_arrays,
    read_curves,
)

TIME = "time"  # the trend's predictor: the time since the crown
# A curve with more points is averaged over this many cells. No tree dates its splits more finely,
# and the noise of single points would only dilute an effect.
_MOST_POINTS = 256
_ROUNDING = 1e-6  # of the crown age
WIDEST_PACE = 20.0  # in log rate; beyond it, warped ages lose their precision


class Circumstances(NamedTuple):
    """How a tree is to be read, and what its rates may depend on.

    Attributes
    ----------
    fossil_tips, end_age
        Whether tips short of the present are fossils, and the youngest tip's age.
    boundaries
        Between the intervals of the fossil rate, oldest first.
    """

    fossil_tips: bool = False
    end_age: float = 0.0
    boundaries: tuple[float, ...] = ()
    curves: Mapping[str, Curve] = {}
    trend: bool = False

    @classmethod
    def checked(
        cls,
        fossil_tips: bool = False,
        end_age: float = 0.0,
        fossil_intervals: Iterable[float] | float | None = None,
        covariates: Covariates | None = None,
        trend: bool = False,
    ) -> Self:
        """From a user's arguments."""
        for name, value in (("fossil_tips", fossil_tips), ("trend", trend)):
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name}={value!r} must be True or False.")
        end_age, boundaries = check_number("end_age", end_age), _boundaries(fossil_intervals)
        if not fossil_tips and (end_age or boundaries):
            raise InputError(
                f"{'end_age' if end_age else 'fossil_intervals'} is for a tree with fossils: give "
                "fossil_tips=True to a fit, or a fossil_rate with known parameters."
            )
        curves = read_curves(covariates)
        if trend and TIME in curves:
            raise InputError(f"The trend is called {TIME!r}. Give the covariate another name.")
        return cls(bool(fossil_tips), end_age, boundaries, curves, bool(trend))

    @property
    def predictors(self) -> list[str]:
        return [*self.curves, *[TIME] * self.trend]

    @property
    def intervals(self) -> list[str]:
        """Names for those of the fossil rate, oldest first; none if it has only one."""
        if not self.boundaries:
            return []
        ages = [f"{age:.10g}" for age in self.boundaries]
        inner = [f"{old} to {young}" for old, young in pairwise(ages)]
        return [f"before {ages[0]}", *inner, f"after {ages[-1]}"]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """None at all for plain ClaDS."""
        arrays = curves_to_arrays(self.curves)
        if self.fossil_tips:
            arrays["fossil.ages"] = np.array([*self.boundaries, self.end_age], float)
        if self.trend:
            arrays["trend"] = np.ones(1, np.int8)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        *boundaries, end_age = arrays.get("fossil.ages", np.zeros(1)).tolist()
        curves = curves_from_arrays(arrays)
        return cls("fossil.ages" in arrays, end_age, tuple(boundaries), curves, "trend" in arrays)


def _boundaries(given: Iterable[float] | float | None) -> tuple[float, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Real | Iterable):
        raise InputError(
            f"fossil_intervals={given!r} must be the ages at which the fossil rate may change, "
            "such as [66, 23.03]."
        )
    ages = [given] if isinstance(given, Real) else given
    return tuple(
        sorted({check_number("fossil_intervals", age) for age in ages} - {0}, reverse=True)
    )


class Timeline:
    """The circumstances from one crown to the present.

    Attributes
    ----------
    curves : list of Curve
        One for each predictor, as the model takes it.
    notes : list of str
    """

    def __init__(self, circumstances: Circumstances, crown_age: float) -> None:
        self.circumstances, self.crown_age = circumstances, crown_age
        self.curves: list[Curve] = []
        self.notes: list[str] = []
        for curve in circumstances.curves.values():
            curve.check_covers(crown_age, circumstances.end_age)
            self.curves.append(self._smoothed(curve))
        if circumstances.trend:
            self.curves.append(Curve(TIME, np.array([0, crown_age]), np.array([crown_age, 0])))

    def _smoothed(self, curve: Curve) -> Curve:
        if np.count_nonzero(curve.ages < self.crown_age) <= _MOST_POINTS:
            return curve
        edges = np.linspace(0, self.crown_age, _MOST_POINTS + 1)
        self.notes.append(
            f"The covariate {curve.name!r} was averaged over steps of {edges[1]:.2g} in age."
        )
        return Curve(curve.name, (edges[1:] + edges[:-1]) / 2, curve.averages(edges))

    @cached_property
    def moments(self) -> np.ndarray:
        """Two rows: each predictor's mean and standard deviation over the tree's span."""
        span = self.crown_age, self.circumstances.end_age
        return np.array([curve.mean_and_sd(*span) for curve in self.curves]).reshape(-1, 2).T

    def at(self, ages: np.ndarray) -> np.ndarray:
        """The predictors' values, a row for each."""
        return np.array([curve.at(ages) for curve in self.curves]).reshape(
            len(self.curves), len(ages)
        )

    def interval_of(self, ages: np.ndarray) -> np.ndarray:
        """A fossil on a boundary, to within rounding, is in the older interval."""
        older = ages + _ROUNDING * self.crown_age
        return np.searchsorted(-np.array(self.circumstances.boundaries), -older)

    def overlaps(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The time that each span, from an older start to its end, has in each interval's row."""
        edges = np.array([np.inf, *self.circumstances.boundaries, 0])[:, None]
        return np.maximum(np.minimum(starts, edges[:-1]) - np.maximum(ends, edges[1:]), 0)

    @cached_property
    def _pieces(self) -> tuple[np.ndarray, ...]:
        ends = np.concatenate([self.circumstances.boundaries, *(c.ages for c in self.curves)])
        ages = np.unique(np.r_[0, ends[(ends > 0) & (ends < self.crown_age)], self.crown_age])
        middles, at_young = (ages[1:] + ages[:-1]) / 2, self.at(ages[:-1])
        at_old = 2 * self.at(middles) - at_young
        return ages, at_young, at_old, self.interval_of(middles).astype(np.intc)

    def new_clock(self) -> Clock:
        return Clock(*self._pieces)

    def clock_for(self, parameters: Parameters) -> Clock:
        clock = self.new_clock()
        clock.set(parameters.effects, parameters.mu, parameters.fossil_rate)
        return clock
