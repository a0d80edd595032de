"""The ages in a table with one row for each occurrence or each range."""

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fossils.io.columns import APPEARANCES, Columns, no_ages
from dendropy_diversification.fossils.io.named_ages import BINS_REMEDY, NamedAges
from dendropy_diversification.fossils.io.sources import TIME_LEVELS
from dendropy_diversification.fossils.io.stated_units import ages_in
from dendropy_diversification.fossils.record import Aside
from dendropy_diversification.fossils.timescale import is_present
from dendropy_diversification.io.tables import MISSING, is_number, name_rows
from dendropy_diversification.io.units import convert_ages

DROP_REMEDY = "or pass drop_invalid=True to leave such rows out"

# The older and the younger bound of each row's age.
Bounds = tuple[pd.Series, pd.Series]


class Ages:
    """Reads the ages of a table's rows, as occurrences or as ranges.

    Unknown interval names are an error, or give NaN if `lenient`.
    """

    def __init__(self, columns: Columns, named: NamedAges, lenient: bool, notes: list[str]):
        self.columns, self.named, self.lenient, self.notes = columns, named, lenient, notes

    @property
    def headed_as_ranges(self) -> bool:
        """Whether the headings speak of first and last appearances."""
        has = self.columns.has
        return has(*APPEARANCES) or has("first", "last") or has("first_interval", "last_interval")

    @property
    def headed_as_bounds(self) -> bool:
        """Whether there are columns that could date single fossils."""
        has = self.columns.has
        return has("min_age", "max_age") or has("age") or has("early_interval")

    def spans(self) -> pd.DataFrame | None:
        """Return the `APPEARANCES` of cells like "Aptian-Albian", if one column dates the rows."""
        columns = self.columns
        role = "early_interval" if "early_interval" in columns else "age"
        paired = columns.has("min_age", "max_age") or "late_interval" in columns
        if paired or self.headed_as_ranges or role not in columns or self._prefers_age():
            return None
        names = columns.text(role)
        found = {n: (*e[0], *e[1]) for n in names.unique() if (e := self.named.ends(n))}
        if not found:
            return None
        table = pd.DataFrame.from_dict(found, "index", columns=pd.Index(APPEARANCES))
        return table.reindex(names).set_axis(names.index)

    def occurrences(self) -> pd.DataFrame:
        """Return ``max_age`` and ``min_age``, taking each row as one fossil."""
        older, younger = self._ends(
            ("max_age", "min_age"),
            ("early_interval", "late_interval"),
            ("age", "age"),
            ("first", "last"),
            ("first_interval", "last_interval"),
        )
        ages = pd.DataFrame({"max_age": older[0], "min_age": younger[1]})
        # Two neighbouring stages in the wrong order would otherwise pass as an exact age.
        backwards = older[0] < younger[0]
        ages.loc[backwards, "min_age"] = younger[0][backwards]
        return self._by_convention(ages)

    def _by_convention(self, ages: pd.DataFrame) -> pd.DataFrame:
        source = self.columns.source
        if source.age_fills_bounds and "age" in self.columns:
            ages = ages.mask(ages.isna().any(axis=1), self._numbers("age"), axis=0)
        if source.either_order and (swapped := ages["max_age"] < ages["min_age"]).any():
            ages.loc[swapped] = ages[swapped].to_numpy()[:, ::-1]
            self.notes.append(
                f"Put the two ages in order in {swapped.sum():,} rows, as {source.name} does."
            )
        latest = convert_ages(source.latest_age, source.unit or "Ma", self.named.unit)
        if (modern := (ages < 0) & (ages >= latest)).any(axis=None):
            self.notes.append(Aside("Took ages after 1950, which are negative, as the present."))
        return ages.mask(modern, 0.0)

    def ranges(self) -> pd.DataFrame:
        """Return the `APPEARANCES` and ``reaches_present``, taking each row as a taxon's range."""
        if self.columns.has(*APPEARANCES):
            ages = pd.DataFrame({role: self._numbers(role) for role in APPEARANCES})
            return ages.assign(reaches_present=ages["last_max"] == 0)
        if not (ends := self._ages_with_names()):
            ends = self._ends(
                ("first", "last"),
                ("max_age", "min_age"),
                ("first_interval", "last_interval"),
                ("early_interval", "late_interval"),
                ("age", "age"),
            )
        ages = pd.DataFrame(dict(zip(APPEARANCES, (*ends[0], *ends[1]), strict=True)))
        if (spans := self.spans()) is not None:
            ages = spans.fillna(ages)
        return ages.assign(reaches_present=ages["last_min"] == 0)

    def _ends(self, *pairs: tuple[str, str]) -> tuple[Bounds, Bounds]:
        """Return the bounds of the older and the younger end, from the first pair at hand."""
        for older, younger in pairs:
            if self.columns.has(older, younger) and not older.endswith("_interval"):
                if older == "age":
                    self.notes.append(f"Dated each row by {self.columns.heading('age')!r} alone.")
                return self._bounds(older), self._bounds(younger)
            if older.endswith("_interval") and older in self.columns:
                if self._half_a_pair() or (
                    older == "first_interval" and younger not in self.columns
                ):
                    break
                if self._prefers_age():
                    continue
                early, late = self._names(older, younger)
                return self._look_up(early), self._look_up(late)
        raise InputError(no_ages(self.columns.table.header or ()))

    def _half_a_pair(self) -> bool:
        return ("min_age" in self.columns) != ("max_age" in self.columns)

    def _prefers_age(self) -> bool:
        return "age" in self.columns and self._is_numeric("age")

    def _is_numeric(self, role: str) -> bool:
        cells = self.columns.table.cells[self.columns.position(role)]
        if cells.dtype.kind in "iuf":
            return True
        given = [cell for cell in cells.unique() if cell.casefold() not in MISSING]
        n_numbers = sum(map(is_number, given))
        return 2 * n_numbers >= len(given) - (sum(map(is_present, given)) if n_numbers else 0)

    def _bounds(self, role: str) -> Bounds:
        if not self._is_numeric(role):
            return self._look_up(self.columns.text(role))
        ages = self._numbers(role)
        return ages, ages

    def _numbers(self, role: str) -> pd.Series:
        return ages_in(self.columns, (role,), self.named.unit)[0]

    def _names(self, older: str, younger: str) -> tuple[pd.Series, pd.Series]:
        if older == "early_interval" and (levels := self._levels())[1:]:
            return self._finest_known(levels)
        early = self.columns.text(older)
        late = self.columns.text(younger) if younger in self.columns else early
        # The database leaves the late interval blank where it is the early one.
        return early, late.mask(late == "", early) if younger == "late_interval" else late

    def _levels(self) -> list[str]:
        has = self.columns.has
        return [level for level in TIME_LEVELS if has(f"early_{level}") or has(f"late_{level}")]

    def _finest_known(self, levels: list[str]) -> tuple[pd.Series, pd.Series]:
        """Name each end by its stage, or else by its epoch, period or era."""
        blank = pd.Series("", self.columns.table.cells.index, dtype=object)
        ends = [blank, blank]
        passed_over: set[str] = set()
        for level in reversed(levels):
            given = [
                self.columns.text(role) if role in self.columns else blank
                for role in (f"early_{level}", f"late_{level}")
            ]
            # One name stands for both ends, unless a coarser level tells them apart.
            single = ends[0] == ends[1]
            for side in (0, 1):
                names = given[side].mask((given[side] == "") & single, given[1 - side])
                known = self.named.of(names)[0].notna()
                usable = known | (ends[side] == "") | self.named.of(ends[side])[0].isna()
                passed_over.update(names[~usable].unique())
                ends[side] = names.where(usable & (names != ""), ends[side])
        if passed_over := passed_over - {""}:
            self.notes.append(
                f"Rows in intervals that the chart lacks ({name_some(sorted(passed_over), 4)}) "
                "were dated by their epoch, period or era. Give their own ages with bins=."
            )
        return ends[0], ends[1]

    def _look_up(self, names: pd.Series) -> Bounds:
        base, top = self.named.of(names)
        unknown = names[base.isna() & (names != "")].drop_duplicates()
        if len(unknown) and not self.lenient:
            raise InputError(
                f"Some ages are neither numbers nor intervals on the ICS chart: "
                f"{name_rows(unknown)}. {BINS_REMEDY}, {DROP_REMEDY}."
            )
        return base, top

    def _ages_with_names(self) -> tuple[Bounds, Bounds] | None:
        """Bound each appearance by its interval, where the ages are only the range's outer limits.

        The table's own ages come before the chart's, since it may follow an older time scale.
        """
        has = self.columns.has
        outer = ("first", "last") if has("first", "last") else ("max_age", "min_age")
        pair = ("first_interval", "last_interval")
        pair = pair if has(*pair) else ("early_interval", "late_interval")
        if not (has(*outer, *pair) and all(map(self._is_numeric, outer))):
            return None
        early, late = self._names(*pair)
        oldest, youngest = map(self._numbers, outer)
        (base, first_min), (last_max, top) = (self.named.of(n, parts=False) for n in (early, late))
        bases, tops = oldest.groupby(early), youngest.groupby(late)
        offsets = pd.concat(
            [(oldest - base) / (base - first_min), (youngest - top) / (last_max - top)]
        ).dropna()
        varies = np.mean(np.concatenate([bases.nunique(), tops.nunique()]) > 1) > 0.2
        if varies or (len(offsets) and offsets.abs().median() > 0.2):
            self.notes.append("Took the ages as exact: they are not their intervals' limits.")
            return None
        first_min = early.map(tops.median()).fillna(first_min)
        last_max = late.map(bases.median()).fillna(last_max)
        first_min = first_min.fillna(self._look_up(early[first_min.isna()])[1])
        last_max = last_max.fillna(self._look_up(late[last_max.isna()])[0])
        self.notes.append("Each first and last appearance may lie anywhere in its named interval.")
        return (oldest, first_min.clip(upper=oldest)), (last_max.clip(lower=youngest), youngest)
