"""The ages of named intervals: the user's own, the chart's, or spelt out in the name."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_number, name_some
from dendropy_diversification.fossils.io.columns import KNOWN_HEADINGS, Columns, with_units
from dendropy_diversification.fossils.io.stated_units import ages_in
from dendropy_diversification.fossils.record import Aside
from dendropy_diversification.fossils.timescale import ICS_VERSION, interval_bounds
from dendropy_diversification.io.files import FilePath
from dendropy_diversification.io.tables import Table, name_key, read_table
from dendropy_diversification.io.units import SPELLINGS, convert_ages

Bins: TypeAlias = Mapping[str, tuple[float, float] | str] | pd.DataFrame | FilePath
BINS_REMEDY = (
    "Give their ages with bins={'name': (max_age, min_age), ...}, or with a table of name, "
    "max_age and min_age"
)
_BIN_NAMES = ("intervalname", "nam", "stagename", "binname", "name", "interval", "stage", "bin")
# In a table of intervals these can only be ages.
_LIMITS = {
    "max_age": with_units("base baseage bottom bage eag from"),
    "min_age": with_units("top topage tage lag to"),
}
INTERVAL_HEADINGS = KNOWN_HEADINGS.union(_BIN_NAMES, *_LIMITS.values())
_SPAN = re.compile(r"(\d+(?:[.,]\d+)?) *(?:-|–|_|to) *(\d+(?:[.,]\d+)?) *([a-z ]*)", re.I)
_PART = r"(?:earliest|early|middle|mid|latest|late|lowermost|lower|uppermost|upper|basal)"
_PART_OF = re.compile(rf"{_PART}[ _.-]*(.+)|(.+?)[ _]*\({_PART}\)|(.+?),? {_PART}", re.I)
_ONLY_PART = re.compile(_PART, re.I)
_RANK = re.compile(r"[ _](stage|age|epoch|series|period|system|era)$", re.I)
_JOIN = re.compile(r" *(?:(?<!\b[Mm]id)-|[–—/,]| to | or | and ) *")
_LONGEST_NAME = 100

Span = tuple[float, float]


class NamedAges:
    """Looks up ``(max_age, min_age)`` in the record's `unit` by name, in the user's bins first."""

    def __init__(self, bins: Bins | None, unit: str) -> None:
        self.unit = unit
        if isinstance(bins, str | os.PathLike):
            bins = _bins_of(read_table(bins, headings=INTERVAL_HEADINGS), unit)
        elif isinstance(bins, pd.DataFrame):
            frame = bins.reset_index(drop=bins.index.dtype.kind in "iu", allow_duplicates=True)
            bins = _bins_of(Table.from_frame(frame), unit)
        elif bins is not None and not isinstance(bins, Mapping):
            raise InputError(f"bins must name each interval. {BINS_REMEDY}.")
        self._own = {_key(name): _bounds(name, ages, unit) for name, ages in (bins or {}).items()}
        self._used_chart = self._used_own = False
        self._widened: dict[str, None] = {}

    def get(self, name: str, *, parts: bool = True) -> Span | None:
        """Return the bounds, or None for an unknown name.

        With `parts`, "Aptian-Albian" spans both, and "Late Campanian" is the whole Campanian.
        """
        if (bounds := self._whole(name)) or not parts or len(name) > _LONGEST_NAME:
            return bounds
        ends = self.ends(name)
        return (ends[0][0], ends[1][1]) if ends else self._part(name)

    def ends(self, name: str) -> tuple[Span, Span] | None:
        """Return the oldest and the youngest interval of a name such as "Aptian-Albian"."""
        if len(name) > _LONGEST_NAME or self._whole(name):
            return None
        *firsts, last = _JOIN.split(name.strip())
        # In "Early-Middle Miocene" the last name serves for both.
        shared = _PART_OF.sub(r"\1\2\3", last)
        names = [f"{first} {shared}" if _ONLY_PART.fullmatch(first) else first for first in firsts]
        spans = [span for each in (*names, last) if (span := self._part(each))]
        if not firsts or len(spans) <= len(names):
            return None
        return max(spans), min(spans, key=lambda span: span[1])

    def _whole(self, name: str) -> Span | None:
        if own := self._own.get(_key(name)):
            self._used_own = True
            return own
        if span := _SPAN.fullmatch(name.strip()):
            ages = sorted((float(age.replace(",", ".")) for age in span.groups()[:2]), reverse=True)
            unit = SPELLINGS.get(name_key(span[3])) if span[3] else self.unit
            return _converted((ages[0], ages[1]), unit, self.unit) if unit else None
        bounds = interval_bounds(name)
        self._used_chart |= bounds is not None
        return bounds and _converted(bounds, "Ma", self.unit)

    def _part(self, name: str) -> Span | None:
        whole = _RANK.sub("", name.strip(" ?"))
        if bounds := self._whole(name) or self._whole(whole):
            return bounds
        if (part := _PART_OF.fullmatch(whole)) and (bounds := self._part(part.expand(r"\1\2\3"))):
            self._widened[name] = None
        return bounds

    def of(self, names: pd.Series, *, parts: bool = True) -> tuple[pd.Series, pd.Series]:
        """Return the older and the younger bound for each name, NaN where it is unknown."""
        codes, distinct = pd.factorize(names)
        found = [self.get(name, parts=parts) or (np.nan, np.nan) for name in distinct]
        bounds = np.array(found).reshape(-1, 2)
        return pd.Series(bounds[codes, 0], names.index), pd.Series(bounds[codes, 1], names.index)

    def notes(self) -> list[str]:
        """Say what became of the chart, of the parts of intervals, and of the user's bins."""
        unit = "Ma" if self.unit == "Ma" else f"Ma, converted to {self.unit}"
        chart = f"Interval names were looked up in the ICS chart {ICS_VERSION} (ages in {unit})."
        parts = Aside(
            f"Parts of intervals ({name_some(self._widened, 4)}) were dated by the whole interval. "
            "Give their own ages with bins=."
        )
        unused = Aside("The bins were not used: no row is dated by one of their names.")
        said = {
            chart: self._used_chart,
            parts: self._widened,
            unused: self._own and not self._used_own,
        }
        return [note for note, holds in said.items() if holds]


def _converted(bounds: Span, unit: str, to: str) -> Span:
    return convert_ages(bounds[0], unit, to), convert_ages(bounds[1], unit, to)


def _key(name: object) -> str:
    # Punctuation matters between digits: 1-25 is not 12-5.
    return str(name).strip() if _SPAN.fullmatch(str(name).strip()) else name_key(name)


def _bounds(name: str, ages: tuple[float, float] | str, unit: str) -> Span:
    pair = NamedAges(None, unit).get(ages) if isinstance(ages, str) else ages
    if pair is None or np.shape(pair) != (2,):
        raise InputError(f"bins[{name!r}]={ages!r} must be two ages or a name on the ICS chart.")
    checked = [check_number(f"bins[{name!r}]", age) for age in pair]
    return max(checked), min(checked)


def interval_columns(table: Table) -> Columns:
    """Return a table of intervals with the roles max_age and min_age, if it has such columns."""
    columns = Columns.of(table, {})
    roles = dict(columns.roles)
    keys = [name_key(heading) for heading in table.header or ()]
    for role, end in (("max_age", "first"), ("min_age", "last")):
        limits = [at for at, key in enumerate(keys) if key in _LIMITS[role]]
        if found := roles.get(role) or roles.get(end) or limits[:1]:
            roles[role] = found
    return replace(columns, roles=roles)


def _bins_of(table: Table, unit: str) -> dict[str, Span]:
    columns = interval_columns(table)
    if not columns.has("min_age", "max_age"):
        raise InputError(f"{table.source}: bins need the columns name, max_age and min_age.")
    keys = [name_key(heading) for heading in table.header or ()]
    named = [keys.index(key) for key in _BIN_NAMES if key in keys]
    ordered = sorted(named, key=lambda at: table.text(at).str.isdigit().all())
    names = table.text(ordered[0] if ordered else columns.roles.get("early_interval", [0])[0])
    older, younger = ages_in(columns, ("max_age", "min_age"), unit)
    bins: dict[str, Span] = {}
    for name, *pair in zip(names, older, younger, strict=True):
        if bins.setdefault(name, (pair[0], pair[1])) != tuple(pair):
            raise InputError(f"{table.source}: the bin {name!r} is given two sets of ages.")
    return bins
