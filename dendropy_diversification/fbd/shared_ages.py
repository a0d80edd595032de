"""Ages that are given as exact, but stand for intervals.

Ranges are often written from the base of their first interval to the top of their last. Read as
exact, they say that fossils are found only on boundaries, and never only once.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.spatial

from dendropy_diversification.fossils.record import FossilRecord

_FEWEST_RANGES = 12
_NEAR = 0.004  # in usual ranges: a top may be written just short of the next base
_LEAST_SHARED = 0.6  # of the appearances: those at an age where some ranges begin and others end
_MOST_SINGLE = 0.05  # of the ranges: those of no length, which intervals cannot give
_FINEST = 0.05  # a step between ages, in usual ranges, below which it is only rounding
_WIDEST = 5  # an interval, in usual ones. A longer way to the next age is a gap in the record


def with_bounds_restored(record: FossilRecord) -> tuple[FossilRecord, list[str]]:
    """If the ranges' ages are plainly such bounds, each appearance within its interval."""
    rows = record.occurrences
    young, old = rows[["min_age", "max_age"]].to_numpy().T
    if record.sampling != "ranges" or np.mean(is_exact := young == old) < _LEAST_SHARED:
        return record, []
    ranges = rows.groupby("taxon").agg(first=("max_age", "max"), last=("min_age", "min"))
    if "extant" in rows:
        ranges.loc[rows["taxon"][rows["extant"].fillna(False)].unique(), "last"] = 0.0
    if not _are_bounds(*ranges.query("first > 0").to_numpy().T):
        return record, []
    first, last = ranges.query("first > last").to_numpy().T
    own_first, own_last = ranges.loc[rows["taxon"]].to_numpy().T
    is_first = is_exact & (old == own_first) & (old > own_last)
    is_last = is_exact & (old == own_last) & (old < own_first) & (old > 0)
    rows = rows.assign(
        min_age=np.where(is_first, _inner_ends(old, first, last), young),
        max_age=np.where(is_last, -_inner_ends(-old, -last, -first), old),
    )
    return replace(record, occurrences=rows), [
        f"The ranges begin and end on only {len(np.union1d(first, last)):,} ages, so those were "
        "taken for the outer bounds of the intervals that hold each first and last appearance. If "
        "even a few finds were dated less finely, the ranges are too long, which lowers the rates "
        "and can feign pulses: fit the occurrences instead."
    ]


def _are_bounds(first: np.ndarray, last: np.ndarray) -> bool:
    if len(first) < _FEWEST_RANGES or np.mean(first == last) > _MOST_SINGLE:
        return False
    usual = np.median(first - last)
    starts, ends = np.union1d(first, last.min()), np.union1d(last, first.max())
    is_start = _distances(first, ends) <= _NEAR * usual
    is_end = _distances(last, starts) <= _NEAR * usual
    steps = np.diff(np.union1d(first[is_start], last.min()))
    return bool(np.mean([is_start, is_end]) >= _LEAST_SHARED and np.median(steps) > _FINEST * usual)


def _distances(ages: np.ndarray, others: np.ndarray) -> np.ndarray:
    return scipy.spatial.KDTree(others[:, None]).query(ages[:, None])[0]


def _inner_ends(ages: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The end of the interval that begins at each age. Ranges fall from `starts` to `ends`.

    The shortest range from there shows that, unless it is unusually long. The next age would not
    do: where time scales are mixed, it may be the same boundary on another chart. But it must if no
    range is so short, as when those within one interval were removed.
    """
    shortest = pd.Series(starts - ends).groupby(starts).min()
    usual, known = shortest[starts].median(), np.union1d(starts, ends)
    steps = shortest.clip(upper=usual).reindex(ages).to_numpy()
    places = np.cumsum(np.diff(known, prepend=-np.inf) > _FINEST * usual)
    n_steps = places[np.searchsorted(known, starts)] - places[np.searchsorted(known, ends)]
    if n_steps[starts * ends > 0].min(initial=3) == 2:
        steps = np.full(len(ages), _FINEST * usual)
    found = known[np.searchsorted(known, ages - steps * (1 - 1e-9), "right") - 1]
    return np.where(ages - found > _WIDEST * usual, ages - usual, found)
