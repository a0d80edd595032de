"""A record or a tree and the settings, resolved into all that a sampler needs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, check_number, name_some
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.dated_trees import DatedTree, Events, date_tree
from dendropy_diversification.fbd.hypotheses import Hypotheses
from dendropy_diversification.fbd.intervals import (
    Intervals,
    IntervalSetting,
    Span,
    choose_intervals,
    with_time_after,
)
from dendropy_diversification.fbd.limits import Age, is_auto
from dendropy_diversification.fbd.parameters import PARAMETERS, RATE_NAMES, RATES
from dendropy_diversification.fbd.predictors import Predictors
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fbd.window import (
    Window,
    choose_window,
    cut,
    survival_factors,
    unknown_status,
    with_census,
)
from dendropy_diversification.fossils.record import SAMPLING_SCHEMES, FossilRecord
from dendropy_diversification.io.curves import Curve
from dendropy_diversification.io.units import convert_ages
from dendropy_diversification.trees.flat import FlatTree

CONDITIONS = ("sampling", "none")
MAX_TAXA = 200_000
N_AGES = 101

_DEPENDENCES = ("age_dependence", "diversity_dependence")
_TIPS_PER_TAXON = 4  # for automatic intervals: a tree shows less of each life than a record does
_AGE_OF_EARTH = 4600.0  # Ma
_MOST_TAXA_IN_DOUBLE = 8000  # beyond it, ages are kept in single precision to halve the memory
_PUBLISHED_ONLY = (
    "method='augmentation' fits the published model, which does not allow for uneven effort, "
    "patchy or stray finds, hat-shaped preservation or pulses of extinction. Real records have "
    "these: leave method out for them."
)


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
        return _top(self.window, self.prior)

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
    that are in no row. `extent` is as from `extent_of`.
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

    def observations(self) -> tuple:
        """What the likelihood is the probability of, whatever the order of the rows."""
        rows = self.rows[["taxon", "min_age", "max_age", "extant"]].astype({"taxon": str})
        window, unknown = self.window, sorted(map(str, self.taxa.index[self.unknown]))
        searched = window.start, window.end, window.rho > 0, window.rho_fossil > 0, self.n_unlisted
        reading = self.sampling, self.has_plain_finds or self.sampling == "presence"
        return reading, searched, sorted(rows.itertuples(index=False, name=None)), unknown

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
    return max(found["min_age"].min(), last_find), min(found["max_age"].max(), first_find)


def last_dated(
    rows: pd.DataFrame, extent: tuple[float, float], window: Window, prior: priors.FBDPrior
) -> float:
    """The age after which no taxon need have lived, or 0 if the record shows who lived to its end.

    Within the youngest bins, an early death for all and a great effort look like long lives.
    """
    is_open = prior.bin_effort and not window.rho_fossil and extent[0] <= window.end
    return float(rows["max_age"][rows["max_age"] > 0].min()) if is_open else 0.0


def _too_brief(intervals: Intervals) -> str:
    own = np.count_nonzero(intervals.boundaries >= intervals.borrowing_below)
    return (
        f"The time after the {intervals.names[own]} is too short for default speciation and "
        "extinction rates of its own, and shares those of that interval."
    )


def _top(window: Window, prior: priors.FBDPrior) -> float:
    return check_number("max_origin", prior.max_origin if window.start is None else window.start)


def is_conditioned(condition: str) -> bool:
    check_choice("condition", condition, CONDITIONS)
    return condition == "sampling"


def sampled_rows(
    record: FossilRecord, rows: pd.DataFrame, sampling: str, window: Window
) -> tuple[pd.DataFrame, str, list[str]]:
    """Those of `rows` within the window, the scheme that `sampling` comes to, and notes."""
    check_choice("sampling", sampling, ("auto", *SAMPLING_SCHEMES))
    scheme = record.sampling if sampling == "auto" else sampling
    if record.sampling not in (scheme, "occurrences") and scheme != "ranges":
        raise InputError(
            f"The record holds {record.sampling} data, which lack what sampling={scheme!r} needs. "
            "Use sampling='auto'."
        )
    rows, notes = cut(rows, record.sampling, window)
    if scheme == "presence" != record.sampling:
        rows = rows.drop_duplicates(["taxon", "min_age", "max_age"])
        FossilRecord(rows, "presence")  # refuses bins that overlap or have no length
    return rows, scheme, notes


def range_model(
    record: FossilRecord,
    settings: dict[str, Any],
    extant_sampling: float | str = "auto",
    start_age: Age = "auto",
    end_age: Age = "auto",
    n_living: int | None = None,
    predictors: Predictors | None = None,
) -> RangeModel:
    """`settings` are the estimator's."""
    predictors, n_unlisted = predictors or Predictors(), 0
    given = asked = priors.FBDPrior.of(settings["prior"])
    beyond = _beyond_published(settings, predictors.given + ["n_living"] * (n_living is not None))
    notes = list(record.notes)
    if settings["method"] == "augmentation":
        if beyond:
            raise InputError(
                "method='augmentation' fits only the published model, which has no "
                f"{name_some(beyond)}. Leave method out."
            )
        given = priors.without_remedies(asked)
        notes += [_PUBLISHED_ONLY] * (asked.fossil is None)
    if n_living is not None:
        record, n_unlisted = with_census(record, n_living, extant_sampling)
        extant_sampling = 1.0
        notes.append(f"Of the {n_living:,} living species, {n_unlisted:,} are not in the record.")
    argument = "extant_sampling" if n_living is None else "n_living"
    window, limits = choose_window(record, extant_sampling, start_age, end_age, argument)
    rows, sampling, cut_notes = sampled_rows(record, limits.rows, settings["sampling"], window)
    taxa = appearances(rows)
    if len(taxa) > MAX_TAXA:
        raise InputError(f"The record has {len(taxa):,} taxa; the limit is {MAX_TAXA:,}.")
    unknown, status_notes = unknown_status(record, extant_sampling, window, taxa.index)
    notes += limits.notes + status_notes + cut_notes
    unit = unit_if_known(record)
    oldest = float(rows["max_age"].max()) if window.start is None else window.start
    if oldest <= window.end:
        raise InputError(f"Every fossil is of age {oldest:g}. Set end_age to a younger age.")
    rate, fossil_rate = priors.rough_rates(taxa, oldest - window.end)
    if is_auto(start_age) and record.start_age is None:
        given, opening_notes = priors.for_first_finds(given, taxa, oldest, window.end)
        notes += opening_notes
    prior = priors.complete(given, rate, fossil_rate, oldest, sampling)
    top = _top(window, prior)
    if window.start is None:
        _check_max_origin(top, float(rows["min_age"].max()))
        oldest = min(oldest, top)
        rows = rows.assign(max_age=rows["max_age"].clip(upper=top))
    last_find = limits.last_find if limits.last_find < oldest else window.end
    span = Span(oldest, window.end, window.start is None, unit, last_find)
    intervals, interval_notes = choose_intervals(
        settings["intervals"], span, top, rows, sampling == "presence", len(taxa)
    )
    notes += interval_notes
    if unit is None:
        notes.append(
            f"In {record.unit} the record would be older than the Earth, so its unit of time "
            "counts as unknown. Name it with time_unit."
        )
    extent = extent_of(rows, limits.first_find, last_find)
    last_age, reason = last_dated(rows, extent, window, prior), _too_brief(intervals)
    if (intervals.boundaries < last_age).any() and last_age > intervals.borrowing_below:
        intervals = intervals._replace(borrowing_below=last_age)
        reason = (
            f"No fossil is surely younger than {last_age:g}, so default speciation and "
            "extinction rates do not change after that age."
        )
    if intervals.borrowing_below and (prior.speciation is None or prior.extinction is None):
        notes.append(reason)
    pulse_ages = _pulse_ages(intervals.boundaries, span) if prior.pulse_chance else np.empty(0)
    if asked.pulse_chance and not len(pulse_ages) and not priors.is_complete(asked):
        raise InputError(
            "The prior's pulse_chance would have no effect: a pulse needs a boundary between "
            "intervals. Give intervals, or leave it out."
        )
    pulse_ages = pulse_ages[pulse_ages >= last_age]
    # The user chose no time after an extinct clade's last find, so no curve need cover it.
    needed = oldest, last_find if limits.is_extinct else window.end
    hypotheses, hypothesis_notes = predictors.hypotheses(settings, taxa.index, needed, window.end)
    return RangeModel(
        window,
        intervals,
        prior,
        is_conditioned(settings["condition"]),
        oldest,
        2 * rate + fossil_rate,
        np.empty(0),
        priors.SMOOTHING,
        unit,
        notes + hypothesis_notes,
        sampling,
        rows,
        taxa,
        unknown,
        extent,
        pulse_ages,
        predictors.relative_effort(rows, needed),
        n_unlisted,
        hypotheses,
    )


def _beyond_published(settings: dict[str, Any], arguments: list[str]) -> list[str]:
    """What the user asks for that the chain cannot fit, with these `arguments` of ``fit``."""
    for name in _DEPENDENCES:
        if not isinstance(settings[name], bool | np.bool_):
            raise InputError(f"{name}={settings[name]!r} must be True or False.")
    remedies = priors.remedies_on(priors.FBDPrior.of(settings["prior"]))
    return remedies + [name for name in _DEPENDENCES if settings[name]] + arguments


def check_for_tree(settings: dict[str, Any], arguments: list[str]) -> None:
    """Refuse the settings, and the `arguments` of ``fit``, that only a table can inform."""
    if beyond := _beyond_published(settings, arguments):
        raise InputError(
            f"A tree is fitted by the published model, which has no {name_some(beyond)}. That "
            "needs a table of fossils, which tells the species apart."
        )


def _pulse_ages(boundaries: np.ndarray, span: Span) -> np.ndarray:
    """The boundaries. Where the finds stop takes the place of the next one."""
    if span.last_find <= span.end:
        return boundaries
    older, younger = (
        boundaries[boundaries > span.last_find],
        boundaries[boundaries <= span.last_find],
    )
    return np.r_[older, span.last_find, younger[1:]]


def unit_if_known(record: FossilRecord) -> str | None:
    """A record's unit, unless its ages show that to be wrong."""
    oldest = convert_ages(float(record.occurrences["max_age"].max()), record.unit, "Ma")
    return record.unit if oldest < _AGE_OF_EARTH else None


def tree_model(
    tree: FlatTree,
    settings: dict[str, Any],
    extant_sampling: float | str = "auto",
    start_age: Age = "auto",
    end_age: Age = "auto",
    time_unit: str | None = None,
) -> TreeModel:
    """`end_age` is the age of the youngest tip."""
    if start_age is not None and not is_auto(start_age):
        raise InputError("A tree is followed from its origin: leave start_age out.")
    dated = date_tree(tree, extant_sampling, end_age)
    if settings["sampling"] not in ("auto", "occurrences"):
        raise InputError("A tree's fossils count as occurrences: leave sampling out.")
    events, window, youngest = dated.events, dated.window, float(dated.ages.min())
    if not len(events.splits) or events.root <= youngest:
        raise InputError("The tree needs at least one split, and branch lengths in units of time.")
    length = events.root + events.splits.sum() - events.last_finds.sum()
    rate, fossil_rate = (len(events.splits) + 1) / length, (len(events.fossils) + 1) / length
    given = priors.FBDPrior.of(settings["prior"])
    if given.fossil_variation is not None and given.fossil_variation != 0:
        raise InputError("A tree does not tell species apart: leave fossil_variation out.")
    given = priors.without_remedies(priors.without_variation(given))
    prior = priors.complete(given, rate, fossil_rate, events.root)
    top = _top(window, prior)
    _check_max_origin(top, events.root)
    intervals, notes = tree_intervals(settings["intervals"], dated, top, time_unit)
    return TreeModel(
        window,
        intervals,
        prior,
        is_conditioned(settings["condition"]),
        events.root,
        2 * rate + fossil_rate,
        np.empty(0),
        priors.SMOOTHING,
        time_unit or ("Ma" if intervals.from_chart else None),
        dated.notes + notes,
        events,
        dated.ages,
    )


def tree_intervals(
    setting: IntervalSetting, dated: DatedTree, top: float, unit: str | None
) -> tuple[Intervals, list[str]]:
    """The chart divides the time that the tree spans. All later time is one more interval."""
    ages = np.r_[dated.events.fossils, np.zeros(dated.events.n_living)]
    rows = pd.DataFrame({"min_age": ages, "max_age": ages})
    end = float(dated.ages.min()) if isinstance(setting, str) else dated.window.end
    span = Span(dated.events.root, end, True, unit)
    intervals, notes = choose_intervals(
        setting, span, top, rows, False, len(ages) // _TIPS_PER_TAXON
    )
    if (intervals.from_chart or len(intervals.boundaries)) and end > dated.window.end:
        intervals = with_time_after(intervals, end)
    return intervals, notes


def _check_max_origin(top: float, least: float) -> None:
    if top <= least:
        raise InputError(f"max_origin={top:g} must be older than the data, which reach {least:g}.")
