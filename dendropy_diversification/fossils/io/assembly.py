"""The steps from a table's cells to a `FossilRecord`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fossils.io import matrices, ranges, status, taxa
from dendropy_diversification.fossils.io.ages import DROP_REMEDY, Ages
from dendropy_diversification.fossils.io.columns import (
    APPEARANCES,
    Columns,
    Overrides,
    is_dated,
    is_row_names,
    needed_columns,
)
from dendropy_diversification.fossils.io.identifications import ABSENCE, describe_rows, only_finds
from dendropy_diversification.fossils.io.ledger import Ledger
from dendropy_diversification.fossils.io.merging import at_rank
from dendropy_diversification.fossils.io.named_ages import Bins, NamedAges
from dendropy_diversification.fossils.io.other_columns import other_columns
from dendropy_diversification.fossils.io.pbdb import Download
from dendropy_diversification.fossils.io.sources import PBDB_TAXA
from dendropy_diversification.fossils.io.stated_units import note_impossible_ages, record_unit
from dendropy_diversification.fossils.names import Level
from dendropy_diversification.fossils.record import (
    COLUMNS,
    Aside,
    FossilRecord,
    check_length,
    is_redundant_living,
    refuse,
)
from dendropy_diversification.fossils.timescale import interval_bounds
from dendropy_diversification.io.files import FilePath
from dendropy_diversification.io.tables import Table, as_labels, map_distinct, name_key, name_rows
from dendropy_diversification.io.units import SPELLINGS, convert_ages

# Fewer cells like "Aptian-Albian" than this are poorly dated finds, not a list of ranges.
_SPANS_OF_A_LIST = 5


class UnsettledSampling(InputError):
    """The rows may be ranges or single fossils."""


@dataclass(frozen=True)
class Request:
    """The arguments of `read_fossils` that say how to understand a table.

    A `documented` table is in the record's own layout, with one row a fossil.
    """

    sampling: str
    rank: str | None
    extant: Iterable[str] | FilePath | None
    unmarked: str
    bins: Bins | None
    overrides: Overrides
    time_unit: str | None
    drop_invalid: bool
    documented: bool


class Assembly:
    """One table on its way to a record, with the account of its rows in the `ledger`."""

    def __init__(self, table: Table, request: Request, ledger: Ledger) -> None:
        if table.header is None:
            raise InputError(
                "The table has no header, so its columns cannot be told apart. Add one, such as "
                "taxon, min_age, max_age. A file of boundary ages goes to read_intervals."
            )
        self.whole, self.request, self.ledger, self.notes = table, request, ledger, ledger.notes
        self.download = Download(self._body(table, table.header))
        self.columns = status.with_status_column(self.download.reading_rules(), request.rank)
        self.unit = record_unit(self.columns, request.time_unit, self.notes)
        self.named = NamedAges(request.bins, self.unit)
        self.limits: tuple[float | None, float | None] = (None, None)
        self.from_ranges = False
        self.bin_columns: list[int] = []

    def _body(self, table: Table, header: tuple[str, ...]) -> Columns:
        """Return the columns that are needed, without the rows that hold no data."""
        for row, text in table.comments:
            self.ledger.skip(row, text, "the line starts with #, so it is a comment")
        if table.comments:
            lines = name_rows(pd.Series(dict(table.comments)))
            self.notes.append(Aside(f"Skipped as comments: {lines}."))
        if len(table.cells.columns) < len(header):
            self.notes.append(Aside("The table is too large for its other columns to be kept."))
        cells = table.cells[needed_columns(header, self.request.overrides)]
        filled = np.logical_or.reduce([column.to_numpy() != "" for _, column in cells.items()])
        for row in cells.index[~filled]:
            self.ledger.skip(row, "", "the row has neither name nor age")
        cells, units = cells if filled.all() else cells[filled], {}
        if len(cells) and all(name_key(cell) in {"", *SPELLINGS} for cell in cells.iloc[0]):
            stated = {at: SPELLINGS.get(name_key(cell)) for at, cell in cells.iloc[0].items()}
            cells, units = cells.iloc[1:], {at: unit for at, unit in stated.items() if unit}
        last = [*cells.iloc[-1, :2], table.cells.loc[cells.index[-1]].iloc[0]] if len(cells) else []
        if any(name_key(cell) in matrices.TOTALS for cell in last):
            self.ledger.skip(cells.index[-1], "", "the row holds totals")
            cells = cells.iloc[:-1]
            self.notes.append("Ignored the row of totals.")
        if cells.empty:
            raise InputError("The record is empty: it needs at least one fossil.")
        return replace(Columns.of(replace(table, cells=cells), self.request.overrides), units=units)

    def record(self) -> FossilRecord:
        """Run the steps."""
        request, upright = self.request, self.columns
        self.columns = matrices.taxa_in_rows(self.columns, self.named)
        if self.columns is not upright:
            self.whole = self.columns.table
        rows, sampling = self._dated_rows() if is_dated(self.columns.roles) else self._matrix_rows()
        rows, rank = at_rank(self._some(rows), self.columns, request.rank, self.ledger)
        rows = self._without_repeats(rows, sampling)
        heading = self.columns.heading("extant") if "extant" in self.columns else None
        if request.extant is not None:
            rows = status.mark_living(rows, request.extant, rank, self.notes)
            rows = ranges.with_recent_deaths(rows, self.notes) if self.from_ranges else rows
        elif request.unmarked == "extinct":
            rows = status.with_unmarked_extinct(rows, heading, self.notes)
        none_living = request.extant is not None and not rows["extant"].any()
        end = convert_ages(self.limits[1] or 0.0, self.unit, "Ma")
        self.download.check_survivors(end, rank, none_living)
        status.note_unknown(rows, self.notes)
        note_impossible_ages(rows["max_age"].max(), self.unit, self.notes)
        summary = _summary(rows, sampling, len(self.columns.table.cells), rank)
        reason = "an age of 0 only says that the taxon is living"
        rows = self.ledger.without(rows, is_redundant_living(rows), reason, merged=True)
        others = other_columns(self.whole, self.columns, rows, self.bin_columns)
        table = pd.concat([rows.filter(COLUMNS), others.set_axis(rows.index)], axis=1)
        notes = (summary, *self.notes, *self.named.notes())
        dropped = self.ledger.dropped(rows)
        return FossilRecord(table, sampling, *self.limits, notes, self.unit, dropped)

    def _described_rows(self) -> pd.DataFrame:
        columns = self.columns
        rows = describe_rows(columns, self.request.rank in ("auto", "species"), self.notes)
        names = rows["taxon"]
        if columns.source is PBDB_TAXA and "identified" in columns:
            names = columns.hint("identified")
        self.ledger.open(names.mask(names == "", columns.table.cells[columns.position("taxon")]))
        if "extant" in self.columns and (stated := status.read_status(self.columns)).notna().any():
            rows["extant"] = stated
        return rows

    def _dated_rows(self) -> tuple[pd.DataFrame, str]:
        columns = self.columns = _with_taxon(self.columns)
        sampling, documented = self.request.sampling, self.request.documented
        self.download.check_whole(self.notes)
        self.limits = self.download.limits(self.unit, self.notes)
        self.download.note_form_taxa(self.notes)
        rows = self._described_rows()
        if sampling == "auto" and not documented:
            _refuse_time_scale(rows["taxon"])
        ages = Ages(columns, self.named, self.request.drop_invalid, self.notes)
        unsettled = False
        if sampling == "ranges" or (sampling == "auto" and not documented):
            listed = "occurrence" in columns
            one_each = not (listed and not ages.headed_as_ranges) and taxa.is_one_each(
                rows["taxon"]
            )
            # A list of ranges may give each taxon's locality, but hardly its collection.
            listed_by_place = "collection" in columns and columns.key("collection")[:4] == "coll"
            four_bounds = columns.has(*APPEARANCES) and not columns.has("min_age", "max_age")
            headed = ages.headed_as_ranges and (
                one_each or four_bounds or not ages.headed_as_bounds
            )
            if headed or (one_each and sampling == "ranges" and not listed):
                return self._range_rows(rows.join(ages.ranges())), "ranges"
            of_fossils = listed or listed_by_place or columns.source.lists_fossils
            unsettled = one_each and not of_fossils and ages.headed_as_bounds
        rows = only_finds(rows.join(ages.occurrences()), columns, self.ledger)
        rows = self._valid(rows, ("min_age", "max_age"))
        if "find" in columns:
            rows = self._each_find_once(rows)
        two_ends = columns.has("min_age", "max_age") or "late_interval" in columns
        if unsettled and (spans := ages.spans()) is not None:
            two_ends = spans["first_max"].count() >= _SPANS_OF_A_LIST
        if unsettled and two_ends and (rows["min_age"] < rows["max_age"]).any():
            raise UnsettledSampling(
                "There is one row for each taxon, with a minimum and a maximum age. Read it with "
                "read_fossils(..., sampling='ranges') if these are its last and first appearances, "
                "or with sampling='occurrences' if they bound the age of a single fossil."
            )
        if "count" in columns:
            rows = self._counted(rows)
        if sampling == "occurrences" and not documented:
            rows = status.with_revbayes_living(rows, columns, self.notes)
        return rows, "occurrences" if sampling == "auto" else sampling

    def _each_find_once(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Give a find that is dated in several ways one row, which spans them all."""
        finds = self.columns.hint("find")[rows.index]
        finds = finds.mask(finds == "")
        if not (again := finds.duplicated() & finds.notna()).any():
            return rows
        spans = rows.groupby(finds).agg({"max_age": "max", "min_age": "min"})
        rows = rows.assign(**{end: finds.map(spans[end]).fillna(rows[end]) for end in spans})
        self.notes.append(f"Merged {again.sum():,} rows that date a find again, spanning its ages.")
        return self.ledger.without(rows, again, "another age of the same find", merged=True)

    def _counted(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Repeat each row by its count. Within a collection, a count only says found or not."""
        repeat = "collection" not in self.columns and not self.request.documented
        zero = self.columns.text("count")[rows.index].str.fullmatch(r"0+([.,]0*)?")
        # RevBayes lists a living taxon without fossils with an age and a count of 0.
        living = (rows["max_age"] == 0) & repeat
        rows = self.ledger.without(rows, zero & ~living, ABSENCE)
        if not repeat:
            return rows
        counts = self.columns.numbers("count")[rows.index]
        faulty = ~((counts >= 0) & (counts % 1 == 0))
        remedy = "Correct it, or pass columns={'count': None}"
        refuse(rows, faulty, "The count is not a whole number", remedy)
        check_length(counts.sum())
        self.notes.append(f"Took column {self.columns.heading('count')!r} as numbers of fossils.")
        return rows.iloc[np.repeat(np.arange(len(rows)), counts.clip(lower=1).to_numpy(int))]

    def _range_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        self.from_ranges = True
        rows = rows.drop(columns="collection", errors="ignore")
        undated = rows[list(APPEARANCES)].isna().all(axis=1)
        if "extant" in rows:
            # The database lists taxa without fossils with no ages at all.
            rows.loc[undated & (rows["extant"] == 1), list(APPEARANCES)] = 0.0
            undated &= rows["extant"] != 1
        if self.columns.source is PBDB_TAXA and not self.request.drop_invalid and undated.any():
            self.notes.append(f"Dropped taxa without fossils: {name_some(rows['taxon'][undated])}.")
            rows = self.ledger.without(rows, undated, "the taxon has no fossils")
        junior = rows["difference"] != "" if "difference" in rows else rows["position"] < 0
        if (covered := junior & rows["taxon"].isin(rows["taxon"][~junior])).any():
            self.notes.append(Aside(f"Left out {covered.sum():,} synonyms and invalid names."))
            reason = "the range of the accepted name includes this one"
            rows = self.ledger.without(rows, covered, reason, merged=True)
        rows = self._valid(rows, APPEARANCES)
        if (unnamed := taxa.has_level(rows["taxon"], Level.UNNAMED)).any():
            self.notes.append(
                f"Dropped {unnamed.sum():,} ranges without a proper name: "
                f"{name_some(rows['taxon'][unnamed].unique())}."
            )
        rows = self.ledger.without(rows, unnamed, "the row names no taxon")
        rows = ranges.with_homonyms_apart(taxa.respelt(rows, self.ledger), self.ledger)
        twice = rows.duplicated(["taxon", "homonym"], keep=False) & ~junior[rows.index]
        twice[twice] = ~taxa.has_level(rows["taxon"][twice], Level.OPEN, Level.INDETERMINATE)
        remedy = "Keep one, pass sampling='occurrences' if each row is a fossil"
        rows = self._without(rows, {"A taxon has more than one range": twice}, remedy)
        return ranges.with_recent_deaths(ranges.appearances(rows, self.notes), self.notes)

    def _valid(self, rows: pd.DataFrame, ages: Iterable[str]) -> pd.DataFrame:
        values = rows[list(ages)]
        faults = {
            "The taxon's name is missing": rows["taxon"] == "",
            "An age is missing": ~np.isfinite(values).all(axis=1),
            "An age is negative (ages count back from the present)": (values < 0).any(axis=1),
        }
        if self.from_ranges:
            faults["The first appearance is younger than the last"] = ranges.is_backwards(rows)
        else:
            faults["The minimum age is above the maximum"] = rows["min_age"] > rows["max_age"]
        return self._without(rows, faults, "Correct the table")

    def _without(
        self, rows: pd.DataFrame, faults: dict[str, pd.Series], remedy: str
    ) -> pd.DataFrame:
        """Refuse the faulty rows, or drop them if that was asked for."""
        for cause, faulty in faults.items():
            if not self.request.drop_invalid:
                refuse(rows, faulty, cause, f"{remedy}, {DROP_REMEDY}")
            elif (faulty := faulty[rows.index]).any():
                self.notes.append(
                    f"Dropped: {cause.lower()} in {name_rows(rows['taxon'][faulty])}."
                )
                rows = self.ledger.without(rows, faulty, cause.lower())
        return self._some(rows)

    def _some(self, rows: pd.DataFrame) -> pd.DataFrame:
        if rows.empty:
            raise InputError(" ".join(["The record is empty: no row holds a fossil.", *self.notes]))
        return rows

    def _matrix_rows(self) -> tuple[pd.DataFrame, str]:
        self.columns = matrices.with_first_column_as_taxon(self.columns)
        counts, bins = matrices.read_matrix(self.columns, self.named, self.notes)
        self.bin_columns = list(counts)
        about = self._described_rows().drop(columns="collection", errors="ignore")
        is_total = map_distinct(about["taxon"], name_key).isin(matrices.TOTALS)
        about = self.ledger.without(about, is_total, "the row holds totals")
        grid = counts[~is_total].to_numpy()
        sampling = self.request.sampling
        if sampling == "auto":
            sampling = "presence" if grid.max(initial=0) <= 1 else "occurrences"
            if sampling == "presence":
                self.notes.append(
                    "Took the matrix of 0 and 1 as presences; "
                    "sampling='occurrences' makes them counts."
                )
        if sampling == "presence":
            grid = np.minimum(grid, 1)
        check_length(grid.sum())
        row, column = (np.repeat(at, grid[grid > 0].astype(int)) for at in np.nonzero(grid))
        rows = about.iloc[row].assign(max_age=bins[column, 0], min_age=bins[column, 1])
        unseen = about[~grid.any(axis=1)]
        lost = unseen["extant"] != 1 if "extant" in unseen else unseen["position"] >= 0
        if lost.any():
            self.notes.append(f"Dropped taxa without fossils: {name_some(unseen['taxon'][lost])}.")
        alive = self.ledger.without(unseen, lost, "the taxon has no fossils")
        rows = pd.concat([rows, alive.assign(max_age=0.0, min_age=0.0)])
        if "extant" not in rows and (bins[:, 0] == 0).any():
            # A column for the present says of every taxon whether it was seen alive.
            rows["extant"] = rows["taxon"].isin(rows["taxon"][rows["max_age"] == 0]).astype(float)
        if len(spans := bins[bins[:, 0] > 0]):
            self.limits = (spans.max(), spans.min())
        return rows, sampling

    def _without_repeats(self, rows: pd.DataFrame, sampling: str) -> pd.DataFrame:
        if self.from_ranges:
            reason = "the range lies within its taxon's"
            return self.ledger.without(rows, ranges.is_inner(rows), reason, merged=True)
        same = ["taxon", "min_age", "max_age"]
        if sampling == "presence":
            repeats, where = rows.duplicated(same), "bin"
        elif "collection" in rows:
            repeats = rows.duplicated([*same, "collection"]) & (rows["collection"] != "")
            where = "collection"
        else:
            return rows
        if repeats.any():
            self.notes.append(f"Merged {repeats.sum():,} repeats of a taxon within a {where}.")
        return self.ledger.without(rows, repeats, f"a repeat within a {where}", merged=True)


def _with_taxon(columns: Columns) -> Columns:
    """Take R's row names or a DataFrame's index for the taxa, if no heading names them."""
    if "taxon" in columns:
        return columns
    header = columns.table.header or ()
    if is_row_names(header[0]) and not as_labels(columns.table.cells[0]).str.isdigit().all():
        return replace(columns, roles={**columns.roles, "taxon": [0]})
    raise InputError(
        "No column of taxa was found. It needs a heading like taxon, species, genus or "
        f"accepted_name; the table has {name_some(map(repr, header), 20)}. Name it as in "
        "columns={'taxon': 'Art'}."
    )


def _refuse_time_scale(names: pd.Series) -> None:
    if all(interval_bounds(name) for name in names.iloc[:20]):
        raise InputError(
            f"This is a time scale ({name_some(names.iloc[:3])}, ...), not a table of fossils. "
            "Pass it as bins= to date named intervals, or to read_intervals."
        )


def _summary(rows: pd.DataFrame, sampling: str, n_read: int, rank: str) -> str:
    kind = {"occurrences": "occurrences", "ranges": "appearances", "presence": "presences"}
    level = f" at the rank of {rank}" if rank else ""
    living = "no status is given"
    if "extant" in rows:
        living = (
            f"{rows['taxon'][rows['extant'].to_numpy(bool, na_value=False)].nunique():,} are living"
        )
    return (
        f"Read {n_read:,} rows and kept {(rows['max_age'] > 0).sum():,} {kind[sampling]} "
        f"of {rows['taxon'].nunique():,} taxa{level}; {living}."
    )
