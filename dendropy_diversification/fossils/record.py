"""A checked table of fossils, with what is known about how it was sampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, check_number, name_some
from dendropy_diversification.fossils.packing import pack, pack_json, storable, unpack, unpack_json
from dendropy_diversification.io.tables import MISSING, as_labels, name_key, name_rows
from dendropy_diversification.io.units import check_unit

SAMPLING_SCHEMES = ("occurrences", "ranges", "presence")
COLUMNS = ("taxon", "min_age", "max_age", "extant", "collection")
DROPPED_COLUMNS = ("row", "name", "reason", "merged_into")
MAX_OCCURRENCES = 5_000_000

_UNKNOWN = 2  # a status in the saved arrays, beside 0 and 1
_STATUS = {
    **dict.fromkeys(("extant", "living", "alive", "recent", "true", "t", "yes", "y", "1"), 1.0),
    **dict.fromkeys(("extinct", "dead", "fossil", "false", "f", "no", "n", "0", "†"), 0.0),
    # pandas writes floats for a column of 1 and 0 that has a blank.
    "1.0": 1.0,
    "1,0": 1.0,
    "0.0": 0.0,
    "0,0": 0.0,
    **dict.fromkeys((*MISSING, "unknown", "uncertain", "notentered"), np.nan),
}


class Aside(str):
    """A note that is no part of a record's identity: a checkpoint resumes whatever it says."""

    __slots__ = ()


def _nothing_dropped() -> pd.DataFrame:
    return pd.DataFrame(columns=list(DROPPED_COLUMNS), dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class FossilRecord:
    """Fossil occurrences, checked and ready to fit. `read_fossils` makes one from a file.

    Parameters
    ----------
    occurrences : pandas.DataFrame
        One row a fossil: ``taxon``, ``min_age``, ``max_age`` and optionally ``extant`` and
        ``collection``. It is copied, with any other columns, which the models do not read.
        ``extant`` is True for living, False for extinct and NA for unknown, in pandas' "boolean"
        dtype. The record has that column exactly when it gives some taxon's status, and it is
        the same in all of a taxon's rows. A row of age 0 (both bounds) is no fossil but says that
        its own taxon is alive; it is kept only for a taxon without fossils.
    sampling : {"occurrences", "ranges", "presence"}
        What the rows are: every fossil; each taxon's first and last appearances; or one row for
        each bin in which a taxon was found, with the bin's bounds. In ranges, two rows with the
        same bounds mean one fossil or more, and a range that reaches the present has only its
        first appearance.
    start_age, end_age : float, optional
        The old and young limits of the search, where the source states them.
    notes : tuple of str
        What was kept, dropped and assumed.
    unit : {"Ma", "ka", "years"}
        The unit of every age in the record.
    dropped : pandas.DataFrame, optional
        The source's rows that were dropped or merged: the ``row`` number, the ``name`` in it, the
        ``reason``, and the taxon it was ``merged_into``, which is empty for a dropped row.

    Raises
    ------
    InputError
        For an empty record, a missing name, a missing or negative age, reversed bounds or a status
        that contradicts itself. The message names the rows by the table's index.

    Examples
    --------
    >>> import pandas as pd
    >>> finds = {"taxon": ["Aus", "Aus", "Bus"], "min_age": [12, 0, 30], "max_age": [14, 0, 35]}
    >>> dd.FossilRecord(pd.DataFrame(finds), unit="ka").occurrences
      taxon  min_age  max_age  extant
    0   Aus     12.0     14.0    True
    1   Bus     30.0     35.0    <NA>
    """

    occurrences: pd.DataFrame
    sampling: str = "occurrences"
    start_age: float | None = None
    end_age: float | None = None
    notes: tuple[str, ...] = ()
    unit: str = "Ma"
    dropped: pd.DataFrame = field(default_factory=_nothing_dropped)

    def __post_init__(self) -> None:
        check_choice("sampling", self.sampling, SAMPLING_SCHEMES)
        for name in ("start_age", "end_age"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_number(name, getattr(self, name)))
        if self.start_age is not None and self.start_age <= (self.end_age or 0):
            raise InputError(f"start_age={self.start_age:g} must be older than end_age.")
        if tuple(getattr(self.dropped, "columns", ())) != DROPPED_COLUMNS:
            raise InputError(f"dropped must be a DataFrame of {name_some(DROPPED_COLUMNS)}.")
        rows = check_rows(self.occurrences)
        needed = ~is_redundant_living(rows)
        if self.sampling == "presence":
            _check_presences(rows)
        others = storable(self.occurrences.drop(columns=list(COLUMNS), errors="ignore"))
        rows = pd.concat([rows.reset_index(drop=True), others], axis=1)[needed]
        object.__setattr__(self, "occurrences", rows.reset_index(drop=True))
        object.__setattr__(self, "notes", tuple(self.notes))
        object.__setattr__(self, "unit", check_unit("unit", self.unit))
        object.__setattr__(self, "dropped", storable(self.dropped))

    def __repr__(self) -> str:
        rows = self.occurrences
        title = (
            f"FossilRecord ({self.sampling}): {len(rows):,} rows, {rows['taxon'].nunique():,} "
            f"taxa, ages {rows['max_age'].max():g} to {rows['min_age'].min():g} {self.unit}"
        )
        return "\n  ".join([title, *self.notes])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the record as one-dimensional numeric arrays, which netCDF can hold.

        What cannot change a fit is in arrays whose names start with ``kept.``. The others identify
        the record to a checkpoint.

        Examples
        --------
        >>> record = dd.read_fossils(dd.datasets.example_path("fossils"))
        >>> record.to_arrays()["max_age"][:2]
        array([48.07, 48.07])
        """
        rows = self.occurrences
        arrays = {name: rows[name].to_numpy(copy=True) for name in ("min_age", "max_age")}
        labels = {}
        for name in rows.columns.intersection(["taxon", "collection"]):
            codes, distinct = pd.factorize(rows[name])
            arrays[name], labels[name] = codes.astype(np.int32), list(distinct)
        if "extant" in rows:
            arrays["extant"] = rows["extant"].astype("UInt8").to_numpy(np.uint8, na_value=_UNKNOWN)
        fields = {key: getattr(self, key) for key in ("sampling", "start_age", "end_age")}
        fields["notes"] = [note for note in self.notes if not isinstance(note, Aside)]
        if self.unit != "Ma":
            fields["unit"] = self.unit
        arrays["text"] = pack_json({"labels": labels, "fields": fields})
        if asides := [(at, note) for at, note in enumerate(self.notes) if isinstance(note, Aside)]:
            arrays["kept.notes"] = pack_json(asides)
        others = rows.drop(columns=list(COLUMNS), errors="ignore")
        return arrays | pack("kept.columns", others) | pack("kept.dropped", self.dropped)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "FossilRecord":
        """Rebuild the record that `to_arrays` was called on, exactly as it was.

        No rule on names or status is run again, so a saved fit keeps its data.

        Examples
        --------
        >>> record = dd.read_fossils(dd.datasets.example_path("fossils"))
        >>> dd.FossilRecord.from_arrays(record.to_arrays()).occurrences.equals(record.occurrences)
        True
        """
        text = unpack_json(arrays["text"])
        columns = {name: pd.Series(np.array(arrays[name])) for name in ("min_age", "max_age")}
        for name, labels in text["labels"].items():
            columns[name] = pd.Series(np.array(labels, object)[arrays[name]], dtype=object)
        if "extant" in arrays:
            status = np.asarray(arrays["extant"])
            columns["extant"] = pd.Series(pd.arrays.BooleanArray(status == 1, status == _UNKNOWN))
        rows = pd.DataFrame({name: columns[name] for name in COLUMNS if name in columns})
        fields = {"unit": "Ma", "dropped": _nothing_dropped(), **text["fields"]}
        if "kept.columns" in arrays:
            rows = pd.concat([rows, unpack("kept.columns", arrays)], axis=1)
        if "kept.dropped" in arrays:
            fields["dropped"] = unpack("kept.dropped", arrays)
        for at, note in unpack_json(arrays["kept.notes"]) if "kept.notes" in arrays else ():
            fields["notes"].insert(at, Aside(note))
        record = cls.__new__(cls)
        vars(record).update(fields, occurrences=rows, notes=tuple(fields["notes"]))
        return record


def check_length(n_rows: float) -> None:
    """Refuse a record of more than `MAX_OCCURRENCES` rows."""
    if n_rows > MAX_OCCURRENCES:
        raise InputError(
            f"The record has {n_rows:,.0f} occurrences; the limit is {MAX_OCCURRENCES:,}. "
            "Split it by clade or by time."
        )


def status_of(label: str) -> float | None:
    """Return 1 for living, 0 for extinct, NaN for unknown, and None for any other word."""
    signed = label[:1] == "-" or not name_key(label)
    return _STATUS.get(label.casefold(), None if signed else _STATUS.get(name_key(label)))


def parse_status(values: pd.Series) -> pd.Series:
    """Return 1 for living, 0 for extinct and NaN for unknown."""
    if values.dtype.kind == "b":
        return values.astype(float)
    labels = as_labels(values)
    status = {label: status_of(label) for label in labels.unique()}
    if strange := [label for label, value in status.items() if value is None]:
        raise InputError(
            "A status must be extant, extinct or unknown (or true or false, yes or no, 1 or 0): "
            f"{name_rows(labels[labels.isin(strange)])}."
        )
    return labels.map(status).astype(float)


def check_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the documented columns in their proper types, or name the rows at fault."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The occurrences must be a DataFrame, not a {type(table).__name__}.")
    names = list(table.columns)
    if any(names.count(name) != 1 for name in ("taxon", "min_age", "max_age")):
        raise InputError(
            "The occurrences need one column each named taxon, min_age and max_age; they have "
            f"{name_some(names) or 'none'}. read_fossils takes other layouts."
        )
    if table.empty:
        raise InputError("The record is empty: it needs at least one fossil.")
    check_length(len(table))
    rows = as_labels(table["taxon"]).to_frame("taxon")
    refuse(rows, rows["taxon"] == "", "The taxon's name is missing", "Name it or remove the row")
    for name in ("min_age", "max_age"):
        ages = table[name] if table[name].dtype.kind in "iuf" else as_labels(table[name])
        rows[name] = pd.to_numeric(ages, errors="coerce").to_numpy(float, na_value=np.nan)
        unknown = ~np.isfinite(rows[name])
        refuse(rows, unknown, f"{name} is missing or not a number", "Date or remove the row")
        refuse(rows, rows[name] < 0, f"{name} is negative", "Ages count back from the present")
    swapped = rows["min_age"] > rows["max_age"]
    refuse(rows, swapped, "min_age is above max_age", "min_age is the younger bound")
    alive = rows["max_age"] == 0
    if alive.all():
        raise InputError("The record has no fossils: every row is of age 0.")
    stated = parse_status(table["extant"]) if "extant" in table else pd.Series(np.nan, table.index)
    if alive.any() or stated.notna().any():
        rows["extant"] = _status_by_taxon(rows, stated.to_numpy())
    if "collection" in table:
        rows["collection"] = as_labels(table["collection"])
    return rows


def refuse(rows: pd.DataFrame, faulty: pd.Series | np.ndarray, cause: str, remedy: str) -> None:
    """Raise an error that names the faulty rows and their taxa, if there are any."""
    if faulty.any():
        raise InputError(f"{cause} in {name_rows(rows['taxon'][np.asarray(faulty)])}. {remedy}.")


def _status_by_taxon(rows: pd.DataFrame, status: np.ndarray) -> pd.arrays.BooleanArray:
    taxon, _ = pd.factorize(rows["taxon"])
    living = np.bincount(taxon, (status == 1) | (rows["max_age"].to_numpy() == 0))[taxon] > 0
    extinct = np.bincount(taxon, status == 0)[taxon] > 0
    refuse(
        rows,
        living & (status == 0),
        "A taxon that is marked extant, or has a row of age 0, is marked extinct",
        "Give each taxon one status",
    )
    return pd.arrays.BooleanArray(living, ~living & ~extinct)


def is_redundant_living(rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows of age 0 whose taxon has another row to carry its status."""
    alive = rows["max_age"].to_numpy() == 0
    if not alive.any():
        return alive
    has_fossils = rows["taxon"].isin(rows["taxon"][~alive].unique()).to_numpy()
    return alive & (has_fossils | rows["taxon"].duplicated().to_numpy())


def _check_presences(rows: pd.DataFrame) -> None:
    fossils = rows[rows["max_age"] > 0]
    remedy = "Presences need bins of some length that do not overlap, and one row a taxon and bin"
    refuse(fossils, fossils["min_age"] == fossils["max_age"], "The bin has no length", remedy)
    repeated = fossils.duplicated(["taxon", "min_age", "max_age"])
    refuse(fossils, repeated, "A presence is repeated", remedy)
    bins = fossils.drop_duplicates(["min_age", "max_age"]).sort_values("min_age")
    overlaps = bins["min_age"].to_numpy()[1:] < bins["max_age"].to_numpy()[:-1]
    refuse(bins.iloc[1:], overlaps, "The bin overlaps a younger one", remedy)
