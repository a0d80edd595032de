"""A record or a tree and the settings, resolved into all that a sampler needs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dendropy_diversification.errors import check_number
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.dated_trees import Events
from dendropy_diversification.fbd.hypotheses import Hypotheses
from dendropy_diversification.fbd.intervals import (
    Intervals,
)
from dendropy_diversification.fbd.parameters import PARAMETERS, RATE_NAMES, RATES
from dendropy_diversification.fbd.window import (
    Window,
    survival_factors,
)
from dendropy_diversification.io.curves import Curve

N_AGES = 101

_MOST_TAXA_IN_DOUBLE = 8000  # beyond it, ages are kept in single precision to halve the memory


@dataclass(frozen=True)
class Model:
    """What records and trees share. It is saved with a fit: see `saving`.

    `prior` is complete, and `pace` a rough λ + μ + ψ. `splits` are the further ages at which the
    fossil rate changes in a fit of format 1. `unit` is that of all ages, or None if it is unknown.
    """

    window: Window
    intervals: Intervals
    prior: priors.FBDPrior
    conditioned: bool
    oldest: float
    pace: float
    splits: np.ndarray
    smoothing: priors.Smoothing
    unit: str | None
    notes: list[str]

    @property
    def top(self) -> float:
        """The oldest age that any lineage can have."""
        return top_of(self.window, self.prior)

    @property
    def bounds(self) -> np.ndarray:
        """The ends of all intervals, youngest first as in the kernels."""
        return np.r_[self.window.end, self.intervals.boundaries[::-1], self.top]

    @property
    def ages(self) -> np.ndarray:
        """Where diversity is reported, oldest first."""
        return np.linspace(self.window.end, self.oldest, N_AGES)[::-1]

    @cached_property
    def pieces(self) -> np.ndarray:
        """`bounds`, and the ages at which only the fossil rate changes: the kernels' intervals."""
        return np.union1d(self.bounds, self.splits)

    @cached_property
    def membership(self) -> np.ndarray:
        """Whether each piece (column, youngest first) is in each interval (row, oldest first)."""
        interval = np.searchsorted(self.bounds, self.pieces[1:]) - 1
        return interval == np.arange(len(self.bounds) - 1)[::-1, None]

    @cached_property
    def averaging(self) -> np.ndarray:
        """The matrix that turns the pieces' rates into the intervals' average rates."""
        durations = np.diff(self.pieces)
        if self.pieces[-2] < self.oldest:
            durations[-1] = self.oldest - self.pieces[-2]
        weights = self.membership * durations
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def fields(self) -> list[priors.Field]:
        inner = self.pieces[1:-1]
        tied = np.isin(inner, self.splits) | (inner < self.intervals.borrowing_below)
        tied |= inner <= self._empty_below()
        return [priors.rate_field(self.prior, n, tied & (n != "fossil")) for n in RATES]

    def _empty_below(self) -> float:
        """The age after which default speciation and extinction no longer change."""
        return -np.inf

    def rate_draws(self, rates: np.ndarray) -> dict[str, np.ndarray]:
        """The posterior's variables, from a row for each rate of its pieces, youngest first."""
        draws = dict(zip(RATE_NAMES, rates @ self.averaging.T, strict=True))
        if len(self.splits):
            draws["fossil_rate_detail"] = rates[2, ::-1]
        return draws

    @property
    def parameters(self) -> list[str]:
        """The rows of the table of parameters that this model has, in its order."""
        return [name for name in PARAMETERS if self._has().get(name, True)]

    @property
    def is_published(self) -> bool:
        """Whether it has nothing that the published model lacks, so that the chain can fit it."""
        return not priors.remedies_on(self.prior)

    def _has(self) -> dict[str, bool]:
        windowed = self.window.start is not None
        optional = ("fossil_variation", "patchiness", "hat", "stray_share")
        has = {name: getattr(self.prior, name) != 0 for name in optional}
        return has | {"origin": not windowed, "kappa": windowed, "lifetime_shape": False}


@dataclass(frozen=True)
class RangeModel(Model):
    """A record, as the likelihood takes it.

    `rows` are the record's within the window, under their numbers in it, and `taxa` their
    `terms.appearances`. In both, ``extant`` means seen alive: such a taxon cannot have died.
    `unknown` marks the taxa whose status is left open while that of others is used.

    `pulse_ages` descend, and an interval holds at most one: at its young end, or within it where
    the finds stop. `effort` is a factor on the fossil rate. `n_unlisted` counts the living species
    that are in no row. `extent` is as from `extent_of`, and `is_searched` says whether fossils
    were looked for after it, and before it.
    """

    sampling: str
    rows: pd.DataFrame
    taxa: pd.DataFrame
    unknown: np.ndarray
    extent: tuple[float, float]
    pulse_ages: np.ndarray = field(default_factory=lambda: np.empty(0))
    effort: Curve | None = None
    n_unlisted: int = 0
    hypotheses: Hypotheses = field(default_factory=Hypotheses)
    is_searched: tuple[bool, bool] = (True, True)

    @property
    def is_published(self) -> bool:
        has_more = self.effort is not None or self.n_unlisted > 0 or bool(self.hypotheses)
        return super().is_published and not has_more

    @property
    def has_plain_finds(self) -> bool:
        """Whether fossils fall as the published model has them, and so keep their own dates."""
        prior = self.prior
        return not prior.bin_effort and prior.patchiness == prior.hat == prior.stray_share == 0

    def _has(self) -> dict[str, bool]:
        return super()._has() | {"lifetime_shape": self.hypotheses.age_dependence}

    def _empty_below(self) -> float:
        # Time after the last find has nothing to set rates by. A pulse accounts for its emptiness.
        return self.extent[0] if self.extent[0] in self.pulse_ages else -np.inf

    @property
    def last_dated(self) -> float:
        return last_dated(self.rows, self.extent, self.is_searched, self.window, self.prior)

    @property
    def searched(self) -> tuple[float | None, float]:
        (start, end, *_), (last, first) = self.window, self.extent
        (after, before), least = self.is_searched, least_gap(self.extent)
        start = first if not before and self.top - first > least else start
        return start, last if not after and last - end > least else end

    def observations(self) -> tuple:
        """What the likelihood is the probability of, whatever the order of the rows."""
        rows = self.rows[["taxon", "min_age", "max_age", "extant"]].astype({"taxon": str})
        window, unknown = self.window, sorted(map(str, self.taxa.index[self.unknown]))
        searched = window.start, window.end, window.rho > 0, window.rho_fossil > 0, self.n_unlisted
        reading = self.sampling, self.has_plain_finds or self.sampling == "presence"
        finds = sorted(rows.itertuples(index=False, name=None))
        return reading, (*searched, *self.is_searched), finds, unknown

    @property
    def age_type(self) -> type:
        """Of each taxon's ages in the posterior."""
        return np.float64 if len(self.taxa) <= _MOST_TAXA_IN_DOUBLE else np.float32

    @property
    def survival_factors(self) -> np.ndarray:
        """Each taxon's factor in the density if it is alive at the window's end."""
        return survival_factors(self.window, self.taxa, self.unknown)


@dataclass(frozen=True)
class TreeModel(Model):
    """A tree, as the likelihood takes it. `node_ages` count from the present, in preorder."""

    events: Events
    node_ages: np.ndarray


def extent_of(
    rows: pd.DataFrame, first_find: float = np.inf, last_find: float = 0.0
) -> tuple[float, float]:
    """The young and old end of the finds. Time beyond was searched in vain, whatever a few loose
    or stray dates say."""
    found = rows[rows["max_age"] > 0]
    young, old = float(found["min_age"].min()), float(found["max_age"].max())
    return max(young, last_find), min(old, first_find)


def least_gap(extent: tuple[float, float]) -> float:
    """Time beyond the finds that is too short to speak of."""
    return 0.005 * (extent[1] - extent[0])


def last_dated(
    rows: pd.DataFrame,
    extent: tuple[float, float],
    is_searched: tuple[bool, bool],
    window: Window,
    prior: priors.FBDPrior,
) -> float:
    """The age after which no taxon need have lived, or 0 if the record shows who lived to its end.

    Within the youngest bins, an early death for all and a great effort look like long lives.
    """
    has_sequel = extent[0] > window.end and is_searched[0]
    is_open = prior.bin_effort and not window.rho_fossil and not has_sequel
    return float(rows["max_age"][rows["max_age"] > 0].min()) if is_open else 0.0


def top_of(window: Window, prior: priors.FBDPrior) -> float:
    return check_number("max_origin", prior.max_origin if window.start is None else window.start)
