"""Curves through time, such as temperature, which both models take as ``covariates=``."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.io.files import FilePath
from dendropy_diversification.io.tables import (
    MISSING,
    Table,
    is_number,
    name_key,
    name_rows,
    read_table,
)
from dendropy_diversification.io.units import SPELLINGS, YEARS, convert_ages, named_unit

Floats = NDArray[np.float64]

# A curve may stop short of either end of a window by this share of it, and is level from there.
SHORTFALL = 0.01
_BRACKETS = re.compile(r"[(\[].*")
# What a spreadsheet's last row is called, when it is no value of the curve.
_SUMMARIES = [
    case(word)
    for word in ("total", "totals", "grand total", "sum", "mean", "average")
    for case in (str.lower, str.title, str.upper)
]
_ROW_NUMBERS = frozenset({"", "x", "unnamed0", "index", "id", "no", "row", "rownames"})


def _headings(words: str, *, alone: bool = True) -> frozenset[str]:
    """Each word, before or after "age", with any unit."""
    forms = [f for w in words.split() for f in (w + "age", "age" + w, *[w] * alone)]
    return frozenset(form + unit for form in forms for unit in ("", *SPELLINGS))


_POINT = frozenset(w + unit for w in ("age", "ages", "time", "t", "") for unit in ("", *SPELLINGS))
_POINT -= {"", "t"}
_MIDDLE = _headings("mid midpoint middle") | _headings("mean median average", alone=False)
# Which end is the older is seen from the numbers.
_END = _headings("top bottom base start end young old younger older early late from to")
_END |= _headings("upper lower min max minimum maximum", alone=False)
_END |= {end + unit for end in ("upper", "lower", "min", "max") for unit in SPELLINGS}
_AGE_HEADINGS = _POINT | _MIDDLE | _END


@dataclass(frozen=True, eq=False)
class Curve:
    """A quantity through time: straight between its points, and level beyond the last.

    Attributes
    ----------
    name
        What results and messages call it.
    ages
        From young to old. An age that comes twice is a step, as between two stages.
    values
        At those ages.

    Examples
    --------
    >>> curve = Curve("warmth", np.array([0.0, 10.0]), np.array([14.0, 18.0]))
    >>> curve.averages([10, 5, 0]).tolist()
    [17.0, 15.0]
    """

    name: str
    ages: Floats
    values: Floats

    def at(self, ages: ArrayLike) -> Floats:
        """Return the values at these ages. At a step it is the older side's."""
        return np.interp(np.asarray(ages, float), self.ages, self.values)

    def averages(self, edges: ArrayLike) -> Floats:
        """Return the mean over each cell between ages, which may rise or fall."""
        ends = np.asarray(edges, float)
        widths = np.diff(ends)
        means = self.at(ends[:-1])
        return np.divide(np.diff(self._integral(ends)), widths, out=means, where=widths != 0)

    def _integral(self, ages: Floats) -> Floats:
        areas = np.diff(self.ages) * (self.values[1:] + self.values[:-1]) / 2
        before = np.maximum(np.searchsorted(self.ages, ages, side="right") - 1, 0)
        rest = (ages - self.ages[before]) * (self.values[before] + self.at(ages)) / 2
        return np.r_[0, np.cumsum(areas)][before] + rest

    def mean_and_sd(self, old: float, young: float) -> tuple[float, float]:
        """Return the mean and the standard deviation over a window, with all times alike."""
        inside = self.ages[(self.ages > young) & (self.ages < old)]
        edges = np.unique(np.r_[young, inside, old])
        widths = np.diff(edges)
        # Two Gauss points integrate the square of a straight piece exactly.
        values = self.at(edges[:-1] + widths * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3)))
        mean = np.average(values.mean(axis=0), weights=widths)
        variance = np.average(((values - mean) ** 2).mean(axis=0), weights=widths)
        return float(mean), float(np.sqrt(variance))

    def check_covers(self, old: float, young: float) -> None:
        """Refuse a curve that misses more than a hundredth of a window at either end."""
        slack = SHORTFALL * (old - young)
        if self.ages[-1] < old - slack or self.ages[0] > young + slack:
            raise InputError(
                f"The covariate {self.name!r} runs from age {self.ages[-1]:g} to "
                f"{self.ages[0]:g}, but the data run from {old:g} to {young:g}. Give a curve that "
                "covers them, with ages counted back from the present in the data's unit."
            )


Source: TypeAlias = FilePath | pd.Series | pd.DataFrame | Curve
Covariates: TypeAlias = Source | Mapping[str, Source] | Sequence[Source | Mapping[str, Source]]


def read_curves(covariates: Covariates | None, unit: str | None = None) -> dict[str, Curve]:
    """Return the curves that ``covariates=`` stands for, by name.

    Points of one age are averaged, and missing values skipped. A table with a top and a bottom
    age gives steps.

    Parameters
    ----------
    covariates
        A mapping from a name to a Series indexed by age, a DataFrame or a file; the name picks
        the column where there are several. Or one of those alone, which gives each of its
        columns of numbers. Or a list of any of these.
    unit
        That of the data: "Ma", "ka" or "years". Ages whose heading states another are converted.
        With None, for a tree, a stated unit other than Ma is refused.

    Examples
    --------
    >>> curves = read_curves({"warmth": pd.Series([14, 18], index=[0, 10])})
    >>> float(curves["warmth"].at(5))
    16.0
    """
    curves: dict[str, Curve] = {}
    for name, source in _sources(covariates):
        for curve in _read(source, name, unit):
            if curve.name in curves:
                raise InputError(
                    f"Two covariates are called {curve.name!r}. Give each its own name, as in "
                    "covariates={'name': file}."
                )
            curves[curve.name] = curve
    return curves


def curves_to_arrays(curves: Mapping[str, Curve], prefix: str = "covariates") -> dict[str, NDArray]:
    """Return curves as named arrays for a saved fit; none if there are no curves."""
    if not curves:
        return {}
    return {
        f"{prefix}.names": np.frombuffer(json.dumps(list(curves)).encode(), np.uint8),
        f"{prefix}.sizes": np.array([len(curve.ages) for curve in curves.values()]),
        f"{prefix}.ages": np.concatenate([curve.ages for curve in curves.values()]),
        f"{prefix}.values": np.concatenate([curve.values for curve in curves.values()]),
    }


def curves_from_arrays(
    arrays: Mapping[str, NDArray], prefix: str = "covariates"
) -> dict[str, Curve]:
    """Return the curves that `curves_to_arrays` put among these arrays."""
    if f"{prefix}.names" not in arrays:
        return {}
    cuts = np.cumsum(arrays[f"{prefix}.sizes"])[:-1]
    ages, values = (np.split(arrays[f"{prefix}.{part}"], cuts) for part in ("ages", "values"))
    names = json.loads(arrays[f"{prefix}.names"].tobytes())
    return {name: Curve(name, *points) for name, *points in zip(names, ages, values, strict=True)}


def _sources(covariates: Covariates | None) -> Iterator[tuple[str | None, Source]]:
    if isinstance(covariates, Mapping):
        for name, source in covariates.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(
                    f"covariates= maps names to curves, but one name is {name!r}. Put values by "
                    "age in a Series: covariates={'name': pd.Series(values, index=ages)}."
                )
            yield name.strip(), source
    elif isinstance(covariates, Sequence) and not isinstance(covariates, str | bytes):
        for each in covariates:
            yield from _sources(each)
    elif covariates is not None:
        yield None, covariates


def _read(source: Source, name: str | None, unit: str | None) -> list[Curve]:
    if isinstance(source, Curve):
        return [Curve(name or source.name, source.ages, source.values)]
    called = f"The covariate {name!r}" if name else "The table of covariates"
    if isinstance(source, pd.Series):
        unnamed = "covariate" if source.name is None else str(source.name)
        table = _with_index(source.to_frame("value"), called)
        name = name or unnamed
    elif isinstance(source, pd.DataFrame):
        dated = any(_key(heading) in _AGE_HEADINGS for heading in source)
        table = Table.from_frame(source, called) if dated else _with_index(source, called)
    elif isinstance(source, str | os.PathLike):
        table = read_table(source, headings=_AGE_HEADINGS)
        if table.header is None:
            name = name or Path(source).name.partition(".")[0]
    else:
        raise InputError(
            f"{called} must be a Series indexed by age, a DataFrame or a file, not a "
            f"{type(source).__name__}."
        )
    table = replace(table, cells=table.cells[~table.cells.isin(_SUMMARIES).any(axis=1)])
    ages, others = _columns(table)
    dates = pd.concat([_ages(table, column, ages, unit) for column in ages], axis=1)
    return [
        _curve(table, column, name or (table.header or ())[column], dates)
        for column in _chosen(table, others, name)
    ]


def _key(heading: object) -> str:
    return name_key(_BRACKETS.sub("", str(heading)))


def _with_index(frame: pd.DataFrame, called: str) -> Table:
    """The table of a frame that is indexed by age, or by intervals of it."""
    index = frame.index
    if isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
        raise InputError(
            f"{called} has no ages: its index only numbers the rows. Index it by age, or give a "
            "table with a column 'age'. If these are ages, say so with .rename_axis('age')."
        )
    stated = f" ({index.name})" if index.name else ""
    if isinstance(index, pd.IntervalIndex):
        ages = {f"top{stated}": index.left, f"bottom{stated}": index.right}
    else:
        ages = {f"age{stated}": index.to_flat_index()}
    dated = pd.concat([pd.DataFrame(ages), frame.reset_index(drop=True)], axis=1)
    return Table.from_frame(dated, called)


def _has_numbers(table: Table, column: int) -> bool:
    """Whether a column is of numbers, though a few cells may be mistyped."""
    cells = table.cells[column]
    if cells.dtype.kind in "iuf":
        return bool(cells.notna().any())
    given = [cell for cell in cells.unique() if cell.casefold() not in MISSING]
    return 2 * sum(is_number(cell) or is_number(cell[:1]) for cell in given) > len(given)


def _columns(table: Table) -> tuple[list[int], list[int]]:
    """The one or two columns of ages, and those of values."""
    numeric = [column for column in table.cells if _has_numbers(table, column)]
    if table.header is None:
        if len(numeric) != 2:
            raise InputError(
                f"{table.source} has {len(numeric)} columns of numbers and no headings. Head them "
                "'age' (or 'top' and 'bottom'), and with the name of each covariate."
            )
        return numeric[:1], numeric[1:]
    keys = {column: _key(table.header[column]) for column in numeric}
    ends, points, middles = (
        [column for column in numeric if keys[column] in headings]
        for headings in (_END, _POINT, _MIDDLE)
    )
    # Beside a plain age, a least and a greatest are its uncertainty, unless they tile time.
    stages = len(ends) == 2 and not (points and _overlaps(*map(table.numbers, ends)).any())
    ages = ends if stages else points or middles
    if len(ages) != 1 + stages:
        raise InputError(
            f"{table.source} needs one column of numbers headed 'age', or two headed 'top' and "
            f"'bottom'. Its headings are {name_some(map(repr, table.header), 20)}."
        )
    ignored = {*ends, *points, *middles, *[0] * (keys.get(0) in _ROW_NUMBERS)}
    return ages, [column for column in numeric if column not in ignored]


def _chosen(table: Table, columns: list[int], name: str | None) -> list[int]:
    """The columns of values that were asked for."""
    if not columns:
        raise InputError(f"{table.source} has ages, but no column of numbers beside them.")
    if name is None or len(columns) == 1:
        return columns
    headings = {column: (table.header or ())[column] for column in columns}
    for key in (str, name_key, _key):
        if len(named := [c for c, heading in headings.items() if key(heading) == key(name)]) == 1:
            return named
    raise InputError(
        f"{table.source} has several columns of values, and not one alone is {name!r}. Name the "
        f"covariate after one of {name_some(map(repr, headings.values()), 20)}."
    )


def _ages(table: Table, column: int, dating: list[int], unit: str | None) -> pd.Series:
    """A column of ages in `unit`. One that states no unit shares its partner's."""
    headings = [table.header[each] for each in (column, *dating)] if table.header else []
    stated = next(filter(None, map(_unit_of, headings)), unit or "Ma")
    if stated not in YEARS or (unit is None and stated != "Ma"):
        raise InputError(
            f"{table.source}: {table.heading(column)} is in {stated}, which may not be the unit "
            "of the data. Convert it to ages before the present in that unit, and head it 'age'."
        )
    return convert_ages(table.numbers(column), stated, unit or "Ma")


def _unit_of(heading: str) -> str | None:
    endings = (end for end in SPELLINGS if name_key(heading).endswith(end) and len(end) > 1)
    glued = max(endings, key=len, default="") if name_key(heading) in _AGE_HEADINGS else ""
    return named_unit(heading) or SPELLINGS.get(glued)


def _overlaps(first: pd.Series, second: pd.Series) -> pd.Series:
    """Which intervals begin inside the one before, by more than rounding."""
    spans = pd.DataFrame({"top": np.minimum(first, second), "bottom": np.maximum(first, second)})
    spans = spans.dropna().drop_duplicates().sort_values(["top", "bottom"])
    width = spans["bottom"] - spans["top"]
    return spans["bottom"].shift() - spans["top"] > 0.05 * np.minimum(width, width.shift())


def _curve(table: Table, column: int, name: str, dates: pd.DataFrame) -> Curve:
    values = table.numbers(column)
    dates, values = dates[values.notna().to_numpy()], values.dropna()
    if (wrong := ~(np.isfinite(dates).all(axis=1).to_numpy() & np.isfinite(values))).any():
        raise InputError(
            f"{table.source}: each value in {table.heading(column)} must be finite and have an "
            f"age: see {name_rows(values[wrong])}."
        )
    top, bottom = dates.min(axis=1), dates.max(axis=1)
    if (overlaps := _overlaps(top, bottom)).any():
        raise InputError(
            f"{table.source}: intervals overlap at {name_rows(top[overlaps.index[overlaps]])}. "
            "Keep one level of them, such as stages, or give one column 'age'."
        )
    means = values.groupby([top.to_numpy(), bottom.to_numpy()]).mean()
    ages = np.maximum.accumulate(np.array(means.index.tolist(), float).ravel())
    levels = np.repeat(means.to_numpy(float), 2)
    if not ages[-1] > ages[0]:
        raise InputError(f"{table.source}: {table.heading(column)} needs values at two ages.")
    new = np.r_[True, (np.diff(ages) != 0) | (np.diff(levels) != 0)]
    return Curve(name, ages[new], levels[new])
