"""A record or a tree and the settings, resolved into all that a sampler needs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, check_number
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.clumps import split_ages
from dendropy_diversification.fbd.dated_trees import Events, tree_events
from dendropy_diversification.fbd.intervals import Intervals, Span, choose_intervals
from dendropy_diversification.fbd.layout import Layout, lay_out
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fbd.window import Age, Window, choose_window, cut, is_auto
from dendropy_diversification.fossils.record import SAMPLING_SCHEMES, FossilRecord
from dendropy_diversification.trees.flat import FlatTree

CONDITIONS = ("sampling", "none")
MAX_TAXA = 200_000
N_AGES = 101

# p changes fastest just before a boundary and then settles, so cells widen back from each one.
_FIRST_CELL = 0.1  # in events per lineage
_WIDENING = 1.2
_FEWEST_CELLS = 4


@dataclass(frozen=True)
class Model:
    """What records and trees share. `prior` is complete, and `pace` a rough λ + μ + ψ."""

    window: Window
    intervals: Intervals
    prior: priors.FBDPrior
    conditioned: bool
    oldest: float
    pace: float
    splits: np.ndarray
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
        return [priors.rate_field(self.prior, n, tied & (n != "fossil")) for n in priors.RATES]

    def nodes(self, refinement: int = 1) -> np.ndarray:
        """The ends of the cells on which p is solved, youngest first."""
        pieces = []
        for young, old in pairwise(self.pieces):
            growth = np.log1p((_WIDENING - 1) * (old - young) * self.pace / _FIRST_CELL)
            count = refinement * max(int(np.ceil(growth / np.log(_WIDENING))), _FEWEST_CELLS)
            shares = np.expm1(growth * np.arange(count) / count) / np.expm1(growth)
            pieces.append(young + (old - young) * shares)
        return np.unique(np.concatenate([*pieces, [self.top]]))


@dataclass(frozen=True)
class RangeModel(Model):
    """`rows` are the record's within the window, and `taxa` their `terms.appearances`."""

    sampling: str
    rows: pd.DataFrame
    taxa: pd.DataFrame

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.rows, self.taxa, self.sampling, self.bounds)


@dataclass(frozen=True)
class TreeModel(Model):
    events: Events


def _top(window: Window, prior: priors.FBDPrior) -> float:
    return check_number("max_origin", prior.max_origin if window.start is None else window.start)


def is_conditioned(condition: str) -> bool:
    check_choice("condition", condition, CONDITIONS)
    return condition == "sampling"


def sampled_rows(
    record: FossilRecord, sampling: str, window: Window
) -> tuple[pd.DataFrame, str, list[str]]:
    """The rows within the window, the scheme that `sampling` comes to, and notes."""
    check_choice("sampling", sampling, ("auto", *SAMPLING_SCHEMES))
    scheme = record.sampling if sampling == "auto" else sampling
    if record.sampling not in (scheme, "occurrences") and scheme != "ranges":
        raise InputError(
            f"The record holds {record.sampling} data, which lack what sampling={scheme!r} needs. "
            "Use sampling='auto'."
        )
    rows, notes = cut(record, window)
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
) -> RangeModel:
    """`settings` are the estimator's."""
    window, window_notes = choose_window(record, extant_sampling, start_age, end_age)
    rows, sampling, cut_notes = sampled_rows(record, settings["sampling"], window)
    taxa = appearances(rows)
    if len(taxa) > MAX_TAXA:
        raise InputError(f"The record has {len(taxa):,} taxa; the limit is {MAX_TAXA:,}.")
    oldest = float(rows["max_age"].max()) if window.start is None else window.start
    if oldest <= window.end:
        raise InputError(f"Every fossil is of age {oldest:g}. Set end_age to a younger age.")
    rate, fossil_rate = _rough_rates(taxa, oldest - window.end)
    prior = priors.complete(priors.as_prior(settings["prior"]), rate, fossil_rate, oldest)
    top = _top(window, prior)
    if window.start is None:
        _check_max_origin(top, float(rows["min_age"].max()))
        oldest = min(oldest, top)
        rows = rows.assign(max_age=rows["max_age"].clip(upper=top))
    span = Span(oldest, window.end, window.start is None)
    intervals, notes = choose_intervals(
        settings["intervals"], span, top, rows, sampling == "presence"
    )
    splits = np.empty(0)
    smoothed = all(getattr(prior, name) is None for name in priors.RATES)
    if prior.fossil_clumps and smoothed and len(intervals.boundaries) and sampling == "occurrences":
        splits = split_ages(rows, np.unique(np.r_[window.end, intervals.boundaries, oldest]))
    if len(splits):
        notes.append(
            f"Finds are clumped in time, so the fossil rate may also change at {len(splits)} ages "
            "within the intervals. fossil_rate is each interval's average."
        )
    if intervals.borrowing_below and (prior.speciation is None or prior.extinction is None):
        notes.append(
            "The Holocene is too short for default speciation and extinction rates of its own, and "
            "shares those of the interval before it."
        )
    return RangeModel(
        window,
        intervals,
        prior,
        is_conditioned(settings["condition"]),
        oldest,
        2 * rate + fossil_rate,
        splits,
        [*record.notes, *window_notes, *cut_notes, *notes],
        sampling,
        rows,
        taxa,
    )


def tree_model(
    tree: FlatTree,
    settings: dict[str, Any],
    extant_sampling: float | str = "auto",
    start_age: Age = "auto",
    end_age: Age = "auto",
) -> TreeModel:
    """`end_age` is the age of the youngest tip."""
    if start_age is not None and not is_auto(start_age):
        raise InputError("A tree is followed from its origin: leave start_age out.")
    if settings["sampling"] not in ("auto", "occurrences"):
        raise InputError("A tree's fossils count as occurrences: leave sampling out.")
    events, window, tree_notes = tree_events(tree, extant_sampling, end_age)
    if not len(events.splits) or events.root <= window.end:
        raise InputError("The tree needs at least one split, and branch lengths in units of time.")
    length = events.root + events.splits.sum() - events.last_finds.sum()
    length -= events.n_living * window.end
    rate, fossil_rate = (len(events.splits) + 1) / length, (len(events.fossils) + 1) / length
    given = priors.as_prior(settings["prior"])
    if given.fossil_variation is not None and given.fossil_variation != 0:
        raise InputError("A tree does not tell species apart: leave fossil_variation out.")
    prior = priors.complete(priors.without_variation(given), rate, fossil_rate, events.root)
    top = _top(window, prior)
    _check_max_origin(top, events.root)
    ages = np.r_[events.fossils, np.zeros(events.n_living)]
    rows = pd.DataFrame({"taxon": np.arange(len(ages)), "min_age": ages, "max_age": ages})
    span = Span(events.root, window.end, True)
    intervals, notes = choose_intervals(settings["intervals"], span, top, rows, False)
    conditioned = is_conditioned(settings["condition"])
    pace = 2 * rate + fossil_rate
    return TreeModel(
        window,
        intervals,
        prior,
        conditioned,
        events.root,
        pace,
        np.empty(0),
        tree_notes + notes,
        events,
    )


def _check_max_origin(top: float, least: float) -> None:
    if top <= least:
        raise InputError(f"max_origin={top:g} must be older than the data, which reach {least:g}.")


def _rough_rates(taxa: pd.DataFrame, duration: float) -> tuple[float, float]:
    """A rate of turnover and one of fossilisation, good to an order of magnitude."""
    found = taxa[taxa["n_finds"] > 0]
    last = np.where(found["extant"], 0, found["last_max_age"] + found["last_min_age"])
    ranges = ((found["first_max_age"] + found["first_min_age"] - last) / 2).to_numpy()
    # One made-up range keeps a record of single finds from having no scale.
    lifetime = np.mean([*ranges[ranges > 0], duration / (2 + np.log2(len(taxa)))])
    return float(1 / lifetime), float(max(found["n_finds"].mean() - 1, 0.25) / lifetime)
