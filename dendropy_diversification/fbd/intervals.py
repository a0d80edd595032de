"""The intervals within which the rates are constant."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, check_number, name_some
from dendropy_diversification.fossils.editions import TODAY, editions, redated
from dendropy_diversification.fossils.timescale import RANKS
from dendropy_diversification.io.units import convert_ages

IntervalTable: TypeAlias = pd.DataFrame | Mapping[str, Sequence[float] | Sequence[str]]
IntervalSetting: TypeAlias = str | float | Iterable[float] | IntervalTable | None

# The prior smooths the rates, so these only keep a fit from costing more than it can tell.
_TAXA_PER_UNIT, _TAXA_PER_EVEN_INTERVAL = 4, 6
_USUAL_EVEN, _MOST_EVEN, _MOST_BINS = 25, 30, 100
_ROUND_WIDTHS = np.array([1, 2, 2.5, 5, 10])
# Older charts differ by a little, which would leave slivers of a unit at a record's ends.
_SLIVER = 0.15
_FEWEST_BOUNDS = 0.1  # near a boundary, for each find that is dated right across it
_ENOUGH_TAXA = 10  # with a bound on a boundary, to make it a bin's edge whatever lies across it
_LONG_RECORD = 10  # in Late Pleistocenes
MAX_INTERVALS = 1000


class Intervals(NamedTuple):
    """Oldest first: the names, and the ages at which one interval gives way to the next.

    At boundaries younger than `borrowing_below`, default speciation and extinction do not change.
    `from_chart` says that they are units of the ICS chart, and `edition` which one dates the data.
    """

    names: list[str]
    boundaries: np.ndarray
    borrowing_below: float = 0.0
    from_chart: bool = False
    edition: str = TODAY


class Span(NamedTuple):
    """The time to divide. If `open_ended`, the oldest interval goes on back to the origin.

    Ages in an unknown `unit` meet the chart as Ma. Time after `last_find` holds no fossil.
    `bases` are as from `editions.own_bases`, and take the place of the chart's.
    """

    oldest: float
    end: float
    open_ended: bool
    unit: str | None
    last_find: float = 0.0
    bases: pd.Series | None = None

    @property
    def edition(self) -> str:
        return TODAY if self.bases is None else str(self.bases.name)


def boundary_ages(ages: object) -> np.ndarray:
    """Check a user's boundaries, and return them oldest first."""
    if ages is None:
        return np.empty(0)
    if isinstance(ages, str | Mapping | pd.DataFrame) or not isinstance(ages, Iterable):
        raise InputError(f"intervals={ages!r} must be a list of boundary ages, such as [66, 23].")
    checked = np.unique([check_number("A boundary in intervals", age) for age in ages])[::-1]
    if len(checked) >= MAX_INTERVALS:
        raise InputError(
            f"There are {len(checked):,} boundaries; the limit is {MAX_INTERVALS - 1}."
        )
    return checked.astype(float)


def choose_intervals(
    setting: IntervalSetting,
    span: Span,
    top: float,
    rows: pd.DataFrame,
    presence: bool,
    n_taxa: int = 0,
) -> tuple[Intervals, list[str]]:
    """Resolve ``intervals`` for the ages in `rows`, of `n_taxa`. No age can be older than `top`."""
    notes = []
    fossils = rows[rows["max_age"] > 0]
    if isinstance(setting, Real) and not isinstance(setting, bool):
        intervals = _even(check_number("intervals", setting, strict=True), span)
        if not len(intervals.boundaries):
            raise InputError(
                f"intervals={setting!r} is a width, which does not divide the time from "
                f"{span.oldest:g} to {span.end:g}. For one boundary give a list, and for constant "
                "rates None."
            )
    elif not isinstance(setting, str):
        if isinstance(setting, Mapping | pd.DataFrame):
            named = named_spans(setting)
            ages = boundary_ages(np.ravel([*named.values()]))
        else:
            named, ages = {}, boundary_ages(setting)
        intervals = _named_by_age(ages[(span.end < ages) & (ages < top)], span)
        intervals = _renamed(intervals, span.end, named)
        if len(outside := ages[((ages > 0) & (ages < span.end)) | (ages > top)]):
            notes.append(f"Boundaries outside the window were left out: {name_some(outside)}.")
    else:
        check_choice("intervals", setting, ("auto", *RANKS))
        if setting == "auto":
            intervals, what = _automatic(span, fossils, n_taxa, presence)
            notes.append(f"intervals='auto' chose {what}.")
        else:
            intervals = _from_chart(setting, span, fossils)
    if presence and len(split := _inside_bins(intervals.boundaries, fossils)):
        raise InputError(
            f"The interval boundaries at {name_some(f'{age:g}' for age in split)} fall inside "
            "presence bins, which cannot tell the rates on their two sides apart. "
            "Use boundaries that the bins have, or intervals='auto'."
        )
    return intervals._replace(edition=span.edition), notes + _edition_notes(intervals, span)


def _named_by_age(boundaries: np.ndarray, span: Span) -> Intervals:
    if not len(boundaries):
        return Intervals(["all"], boundaries)
    for digits in (6, 17):
        ages = [f"{age:.{digits}g}" for age in (span.oldest, *boundaries, span.end)]
        names = [f"{old}-{young}" for old, young in pairwise(ages)]
        if len(set(ages[1:])) == len(names):
            break
    if span.open_ended:
        names[0] = f"before {ages[1]}"
    return Intervals(names, boundaries)


def named_spans(table: IntervalTable) -> dict[str, tuple[float, float]]:
    """A user's table of intervals, as each name's young and old end."""
    columns = ("name", "max_age", "min_age")
    try:
        if set(columns) <= set(table):
            rows = list(zip(*(table[column] for column in columns), strict=True))
        elif {"max_age", "min_age"} & set(table) or isinstance(table, pd.DataFrame):
            rows = []
        else:
            rows = [(name, *ages) for name, ages in dict(table).items()]
        spans = {str(name): (min(one, other), max(one, other)) for name, one, other in rows}
    except (TypeError, ValueError):
        spans = {}
    if not spans:
        raise InputError(
            "A table of intervals needs the columns name, max_age and min_age, or must map each "
            "name to its two ages, as in {'Early': (30, 20), 'Late': (20, 0)}."
        )
    for age in np.ravel(np.array([*spans.values()], object)):
        check_number("An age in intervals", age)
    edges = np.ravel(sorted(spans.values()))
    if len(spans) < len(rows) or np.any(np.diff(edges) < 0) or np.any(edges[::2] == edges[1::2]):
        raise InputError("The intervals must have lengths and distinct names, and not overlap.")
    return spans


def _renamed(intervals: Intervals, end: float, named: dict[str, tuple[float, float]]) -> Intervals:
    """Time that the user's table leaves out keeps its name by age."""
    names = [
        next((name for name, (young, old) in named.items() if young <= age < old), by_age)
        for by_age, age in zip(intervals.names, np.r_[intervals.boundaries, end], strict=True)
    ]
    return intervals._replace(names=names)


def _chart(rank: str, span: Span) -> pd.DataFrame:
    units = redated(rank, editions()[TODAY] if span.bases is None else span.bases)
    return units.assign(**convert_ages(units[["max_age", "min_age"]], "Ma", span.unit or "Ma"))


def _edition_notes(intervals: Intervals, span: Span) -> list[str]:
    if not intervals.from_chart:
        return []
    own, usual = (_chart("stages", one) for one in (span, span._replace(bases=None)))
    shifts = (own["max_age"] - usual["max_age"]).abs() * own["max_age"].isin(intervals.boundaries)
    most = shifts.idxmax()
    return [
        f"The table is dated on {span.edition}, so the intervals are too: the "
        f"{own['name'][most]} begins at {own['max_age'][most]:g}, not {usual['max_age'][most]:g}."
    ] * bool(shifts.any())


def _from_chart(rank: str, span: Span, fossils: pd.DataFrame) -> Intervals:
    units = _chart(rank, span)
    if rank != "periods":
        # The chart does not divide the Ediacaran, in which the records of many animals begin.
        ediacaran = _chart("periods", span).query("name == 'Ediacaran'")
        units = pd.concat([ediacaran, units], ignore_index=True)
    holocene = _chart("epochs", span).tail(1)
    base = holocene["max_age"].item()
    if rank == "stages" and not (fossils["max_age"] < 0.8 * base).any():
        # Few databases date fossils to its three stages, which nothing then tells apart.
        units = pd.concat([units[units["max_age"] > base], holocene], ignore_index=True)
    if span.oldest > 1.01 * units["max_age"].iloc[0]:
        raise InputError(
            f"The record goes back to {span.oldest:g}, but the chart's {rank} only to "
            f"{units['max_age'].iloc[0]:g} {span.unit or 'Ma'}. Give ages in Ma, name their unit "
            "with time_unit, or give your own boundaries."
        )
    covered = units["max_age"].clip(upper=span.oldest) - units["min_age"].clip(lower=span.end)
    whole = np.minimum(units["max_age"] - units["min_age"], span.oldest - span.end)
    kept = units[covered > _SLIVER * whole]
    boundaries = kept["min_age"].to_numpy(float)[:-1]
    # Far more is collected of the recent past, and so many older taxa are first found in it.
    late = _chart("stages", span).query("name == 'Upper Pleistocene'")["max_age"].item()
    brief = [base] + [late] * (span.oldest > _LONG_RECORD * late)
    borrowing_below = 1.01 * max((age for age in brief if age in boundaries), default=0.0)
    return Intervals(list(kept["name"]), boundaries, borrowing_below, from_chart=True)


def _inside_bins(boundaries: np.ndarray, fossils: pd.DataFrame) -> np.ndarray:
    young, old = fossils[["min_age", "max_age"]].drop_duplicates().to_numpy().T[:, :, None]
    return boundaries[((young < boundaries) & (boundaries < old)).any(axis=0)]


def is_dated(boundaries: np.ndarray, span: Span, fossils: pd.DataFrame) -> np.ndarray:
    """Whether the dating tells each boundary from its neighbours. Deep within a bin, a change of
    rate or a pulse would only stand in for taxa that are rarer than others."""
    edges = np.r_[span.oldest, boundaries, span.end]
    middles = (edges[1:] + edges[:-1]) / 2
    young, old = (np.searchsorted(-middles, -fossils[end]) for end in ("min_age", "max_age"))
    ending, beginning = (np.bincount(one, minlength=len(edges)) for one in (young, old))
    across = np.cumsum(beginning - ending) - beginning + np.bincount(old, young == old, len(edges))
    bounds = fossils.melt("taxon", ["min_age", "max_age"], value_name="bound")
    n_taxa = bounds.groupby(bounds["bound"].round(6))["taxon"].nunique()
    is_edge = n_taxa.reindex(boundaries.round(6), fill_value=0).to_numpy() >= _ENOUGH_TAXA
    return is_edge | (ending + beginning >= _FEWEST_BOUNDS * across)[1:-1]


def _even(width: float, span: Span, sliver: float = _SLIVER) -> Intervals:
    """Boundaries at the multiples of `width`, counted from the present."""
    if (span.oldest - span.end) / width >= MAX_INTERVALS:
        raise InputError(
            f"A width of {width:g} makes more than {MAX_INTERVALS:,} intervals of the time from "
            f"{span.oldest:g} to {span.end:g}."
        )
    first, last = span.oldest / width - sliver, span.end / width + sliver
    multiples = np.arange(np.floor(first), last, -1)
    return _named_by_age(np.array([float(f"{age:.12g}") for age in multiples * width]), span)


def with_time_after(intervals: Intervals, age: float) -> Intervals:
    """One more interval, for all time after `age`."""
    names, boundaries = [*intervals.names, f"after {age:g}"], np.r_[intervals.boundaries, age]
    return intervals._replace(names=names, boundaries=boundaries)


def _automatic(
    span: Span, fossils: pd.DataFrame, n_taxa: int, presence: bool
) -> tuple[Intervals, str]:
    """Divide the time that holds the finds. All later time is one interval."""
    end = max(span.end, span.last_find)
    intervals, what = _supported(span._replace(end=end), fossils, n_taxa, presence)
    if end > span.end and len(intervals.boundaries):
        return with_time_after(intervals, end), f"{what}, and the time after the last find"
    return intervals, what


def _supported(
    span: Span, fossils: pd.DataFrame, n_taxa: int, presence: bool
) -> tuple[Intervals, str]:
    """The finest division that is not much finer than the dating."""
    constant = _named_by_age(np.empty(0), span), "constant rates: the record supports no division"
    most, length = n_taxa // _TAXA_PER_EVEN_INTERVAL, span.oldest - span.end
    if most < 2:
        return constant
    bins = fossils[["min_age", "max_age"]].drop_duplicates().to_numpy()
    if presence or len(bins := _of_one_width(bins)):
        edges = np.unique(bins)
        edges = edges[(span.end < edges) & (edges < span.oldest)]
        step = len(edges) // min(most, _MOST_BINS if presence else _MOST_EVEN) + 1
        edges = edges[step - 1 : len(edges) - (step - 1) // 2 : step][::-1]
        what = "the record's own bins" + f", {step} at a time" * (step > 1)
        return (_named_by_age(edges, span), what) if len(edges) else constant
    resolution = _resolution(fossils, span)
    # Beside millions of years, the Holocene's own stages would add only cost.
    is_long = convert_ages(length, span.unit or "Ma", "Ma") > 1
    for rank in ("stages", "epochs", "periods"):
        try:
            intervals = _from_chart(rank, span, fossils[:0] if is_long else fossils)
        except InputError:  # the record is older than these units
            continue
        count = len(intervals.names)
        is_affordable = count <= n_taxa // _TAXA_PER_UNIT
        is_finer = 3 * resolution < length / count  # the dating, than the chart
        if rank == "stages" and is_finer and (count <= _MOST_EVEN or not is_affordable):
            break
        if count > 1 and is_affordable and resolution <= 2 * length / count:
            ages = "taking ages for Ma" if span.unit in ("Ma", None) else f"in {span.unit}"
            return intervals, f"{count} {rank} of {span.edition}, {ages}"
    wanted = max(length / n_even_intervals(n_taxa), resolution)
    intervals = _even(width := round_width(wanted), span, sliver=0.45)
    if 2 * wanted > length or not len(intervals.boundaries):
        return constant
    kept = is_dated(intervals.boundaries, span, fossils)
    what = f"{kept.sum() + 1} intervals of width {width:g}"
    what += ", or wider where the dating is coarser" * (not kept.all())
    return (_named_by_age(intervals.boundaries[kept], span), what) if kept.any() else constant


def n_even_intervals(n_taxa: int) -> int:
    """About how many "auto" makes of time that is finely dated."""
    return min(n_taxa // _TAXA_PER_EVEN_INTERVAL, _USUAL_EVEN)


def round_width(wanted: float) -> float:
    widths = _ROUND_WIDTHS * 10 ** np.floor(np.log10(wanted))
    return float(widths[np.abs(np.log(widths / wanted)).argmin()])


def _of_one_width(bins: np.ndarray) -> np.ndarray:
    """The bins of an even grid, if nearly all are; else none."""
    widths = bins[:, 1] - bins[:, 0]
    usual = np.median(widths) if len(bins) else 0.0
    even = bins[np.abs(widths - usual) < 1e-3 * usual]
    # Equal errors about exact ages overlap, and are no grid.
    is_grid = (
        len(even) >= max(0.8 * len(bins), 4) and np.diff(np.sort(even[:, 0])).min() > 0.99 * usual
    )
    return even if is_grid else bins[:0]


def _resolution(fossils: pd.DataFrame, span: Span) -> float:
    """The usual width of a find's bounds, with each tenth of the time counting alike."""
    if fossils.empty:
        return 0.0
    middles = (fossils["max_age"] + fossils["min_age"]) / 2
    tenths = np.floor(10 * (middles - span.end) / (span.oldest - span.end) + 1e-6)
    return float((fossils["max_age"] - fossils["min_age"]).groupby(tenths).median().median())
