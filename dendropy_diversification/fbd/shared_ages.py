"""Ages that are given as exact, but stand for intervals.

Ranges are often written from the base of their first interval to the top of their last. Read as
exact, they say that fossils are found only on boundaries, and never only once.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from dendropy_diversification.fossils.record import FossilRecord

_FEWEST_RANGES = 12
_LEAST_SHARED = 0.7  # of the appearances: those at an age where some ranges begin and others end
_MOST_SINGLE = 0.02  # of the ranges: those of no length, which intervals cannot give
_FINEST = 0.05  # a step between ages, in usual ranges, below which it is only rounding
_CROWD, _COARSE = 5, 0.25  # taxa at one age, and a step as above, that suggest midpoints
_WIDEST = 5  # an interval, in usual ones. A longer way to the next age is a gap in the record


def with_bounds_restored(record: FossilRecord) -> tuple[FossilRecord, list[str]]:
    """If the ranges' ages are plainly such bounds, each appearance within its interval."""
    rows = record.occurrences
    if (rows["min_age"] < rows["max_age"]).any():
        return record, []
    ages, by_taxon = rows["max_age"].to_numpy(), rows.groupby("taxon", sort=False)["max_age"]
    ranges = pd.DataFrame({"first": by_taxon.max(), "last": by_taxon.min()})
    if "extant" in rows:
        ranges.loc[rows["taxon"][rows["extant"].fillna(False)].unique(), "last"] = 0.0
    if record.sampling != "ranges" or not _are_bounds(*ranges.query("first > 0").to_numpy().T):
        return record, _midpoint_notes(rows.query("max_age > 0"), ranges.eval("first - last"))
    first, last = ranges.query("first > last").to_numpy().T
    young, old = _inner_ends(ages, first, last), -_inner_ends(-ages, -last, -first)
    own_first, own_last = ranges.loc[rows["taxon"]].to_numpy().T
    is_first = (ages == own_first) & (ages > own_last)
    is_last = (ages == own_last) & (ages < own_first) & (ages > 0)
    rows = rows.assign(
        min_age=np.where(is_first, young, ages), max_age=np.where(is_last, old, ages)
    )
    return replace(record, occurrences=rows), [
        f"The ranges begin and end on only {len(np.unique(ages)):,} ages, so those were taken for "
        "the outer bounds of the intervals that hold each first and last appearance."
    ]


def _midpoint_notes(finds: pd.DataFrame, lengths: pd.Series) -> list[str]:
    """Midpoints of intervals cannot be told from the ages of a few rich samples."""
    n_sharing = finds.groupby("max_age")["taxon"].transform("nunique")
    ages = np.unique(finds["max_age"][n_sharing >= _CROWD])
    if len(ages) < 3 or (n_sharing >= _CROWD).mean() < _LEAST_SHARED or not lengths.any():
        return []
    return [
        f"Most finds share {len(ages):,} ages, which were taken as exact. If those are the "
        "midpoints of intervals, give their bounds instead, or the rates will be too low."
    ] * bool(np.median(np.diff(ages)) > _COARSE * lengths[lengths > 0].median())


def _are_bounds(first: np.ndarray, last: np.ndarray) -> bool:
    if len(first) < _FEWEST_RANGES or np.mean(first == last) > _MOST_SINGLE:
        return False
    ages = np.r_[first, last]
    shared = np.union1d(np.intersect1d(first, last), [last.min(), first.max()])
    is_coarse = np.median(np.diff(shared)) > _FINEST * np.median(first - last)
    return bool(is_coarse and np.isin(ages, shared).mean() >= _LEAST_SHARED)


def _inner_ends(ages: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The end of the interval that begins at each age. Ranges fall from `starts` to `ends`.

    The shortest range from there shows that, unless it is unusually long. The next age would not
    do: where time scales are mixed, it may be the same boundary on another chart.
    """
    shortest = pd.Series(starts - ends).groupby(starts).min()
    usual, known = shortest[starts].median(), np.union1d(starts, ends)
    steps = shortest.clip(upper=usual).reindex(ages).to_numpy()
    found = known[np.searchsorted(known, ages - steps * (1 - 1e-9), "right") - 1]
    return np.where(ages - found > _WIDEST * usual, ages - usual, found)
