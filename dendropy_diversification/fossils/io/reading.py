"""Files and DataFrames of fossils, as a `FossilRecord`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, suggests_keywords
from dendropy_diversification.fossils.io.assembly import Assembly, Request, UnsettledSampling
from dendropy_diversification.fossils.io.columns import (
    KNOWN_HEADINGS,
    NAME_HEADINGS,
    Overrides,
    is_dated,
    needed_columns,
)
from dendropy_diversification.fossils.io.json_records import read_json
from dendropy_diversification.fossils.io.ledger import Ledger
from dendropy_diversification.fossils.io.named_ages import INTERVAL_HEADINGS, Bins, interval_columns
from dendropy_diversification.fossils.io.pyrate import read_pyrate
from dendropy_diversification.fossils.io.stated_units import ages_in, unit_in
from dendropy_diversification.fossils.io.taxa import RANKS
from dendropy_diversification.fossils.record import (
    SAMPLING_SCHEMES,
    FossilRecord,
    check_length,
)
from dendropy_diversification.io.files import FilePath
from dendropy_diversification.io.tables import Table, name_key, name_rows, read_table
from dendropy_diversification.io.units import YEARS, check_unit, convert_ages

_DOCUMENTED = ("taxon", "min_age", "max_age")
_NAMING = {"taxon", "genus", "species"}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


@suggests_keywords
def read_fossils(
    source: FilePath | pd.DataFrame,
    *,
    sampling: str = "auto",
    rank: str | None = "auto",
    extant: Iterable[str] | FilePath | None = None,
    unmarked: str = "unknown",
    bins: Bins | None = None,
    columns: Mapping[str, str | None] | None = None,
    time_unit: str | None = None,
    drop_invalid: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> FossilRecord:
    """Read fossil occurrences, ranges, or a matrix of counts or presences.

    Takes the tables of the Paleobiology Database, NOW, Neotoma, Neptune, Darwin Core, PyRate and
    RevBayes, and your own. Print the record to see what was kept, dropped and assumed.

    Parameters
    ----------
    source : path or pandas.DataFrame
        Delimited text, a database's .json or PyRate's .py (plain or compressed), an .xlsx
        workbook or a DataFrame. A .py file is never run.
    sampling : {"auto", "occurrences", "ranges", "presence"}
        What the table holds. One row a taxon with a minimum and a maximum age may be a range or
        one fossil's bounds, and ``"auto"`` then asks; but a DataFrame with the columns ``taxon``,
        ``min_age`` and ``max_age`` is occurrences. A matrix of only 0 and 1 is presences.
    rank : {"auto", "species", "genus", "family", "order", "class", "phylum"} or None
        Finer identifications are merged at this rank and coarser ones dropped. ``"auto"`` takes
        species or genus, whichever has more names. None keeps the names as they stand.
    extant : list of str or path, optional
        The living taxa, or a file with one on each line. All others are then extinct.
    unmarked : {"unknown", "extinct"}
        The status of the taxa for which the table gives none.
    bins : mapping, DataFrame or path, optional
        Ages of intervals that the table names, as ``{name: (max_age, min_age)}`` or a table of
        ``name``, ``max_age`` and ``min_age``. They come before the ICS chart's, and are in the
        record's unit unless their headings state another.
    columns : mapping, optional
        Headings that are not recognised, as ``{"taxon": "Art", "min_age": "Top"}``. None in place
        of a heading ignores the column that would fill that role.
    time_unit : {"Ma", "ka", "years"}, optional
        The unit of the ages, where the table does not state it. By default that of its database,
        or else Ma. The record keeps its ages in this unit.
    drop_invalid : bool
        Leave out, rather than refuse, rows with a missing name or missing, negative or reversed
        ages.
    sheet : str, optional
        The worksheet, where a workbook has several with data.
    encoding : str, optional
        The encoding of text that is not UTF-8 and has no byte-order mark.
    decimal : {".", ","}, optional
        The decimal mark, where the numbers do not show it.

    Returns
    -------
    FossilRecord

    Raises
    ------
    InputError
        If the table is ambiguous or faulty. The message names the rows and the remedy.

    Examples
    --------
    >>> import pandas as pd
    >>> names = ["Aus bus", "Aus cf. bus", "Aus sp.", "Aus cus"]
    >>> record = dd.read_fossils(pd.DataFrame({"species": names, "age (ka)": [12, 20, 25, 31]}))
    >>> record.unit, list(record.occurrences["taxon"])
    ('ka', ['Aus bus', 'Aus bus', 'Aus cus'])
    >>> record.dropped
       row         name                        reason merged_into
    0    1  Aus cf. bus     counted under its species     Aus bus
    1    2      Aus sp.  identified above the species
    """
    check_choice("sampling", sampling, ("auto", *SAMPLING_SCHEMES))
    if rank is not None:
        check_choice("rank", rank, ("auto", *RANKS))
    if not isinstance(columns or {}, Mapping):
        raise InputError("columns must map roles to headings, as in {'taxon': 'Species'}.")
    check_choice("unmarked", unmarked, ("unknown", "extinct"))
    unit = None if time_unit is None else check_unit("time_unit", time_unit)
    overrides, ledger = columns or {}, Ledger()
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"Fossils come from a path or a DataFrame, not a {type(source).__name__}.")
    kind = "frame" if isinstance(source, pd.DataFrame) else _suffix(source)
    if sheet is not None and kind not in (".xlsx", ".xlsm"):
        raise InputError("sheet= chooses a worksheet, but this is not an .xlsx workbook.")
    documented = kind == ".py"
    if isinstance(source, pd.DataFrame):
        named_ages = is_dated([role for role, heading in overrides.items() if heading])
        if documented := set(_DOCUMENTED) <= set(source.columns):
            own = _DOCUMENTED[: 1 if named_ages else None]
            overrides = {**{name: name for name in own}, **overrides}
        table = replace(_table_of_frame(source, overrides), decimal=decimal)
    elif kind == ".py":
        table = read_pyrate(source, encoding, ledger.notes)
    elif kind == ".json":
        table = replace(read_json(source, encoding), decimal=decimal)
    else:
        named = {role: name_key(heading) for role, heading in overrides.items() if heading}
        table = read_table(
            source,
            headings=KNOWN_HEADINGS.union(named.values()),
            labels=NAME_HEADINGS.union(named[role] for role in _NAMING & named.keys()),
            select=lambda header: needed_columns(header, overrides),
            sheet=sheet,
            encoding=encoding,
            decimal=decimal,
        )
    request = Request(
        sampling, rank, extant, unmarked, bins, overrides, unit, drop_invalid, documented
    )
    try:
        return Assembly(table, request, ledger).record()
    except InputError as error:
        if isinstance(source, pd.DataFrame) or str(error).startswith(table.source):
            raise
        raise type(error)(f"{table.source}: {error}") from None


def _suffix(path: FilePath) -> str:
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    return next((suffix for suffix in reversed(suffixes) if suffix not in _COMPRESSED), "")


def as_record(
    source: FilePath | pd.DataFrame | FossilRecord,
    sampling: str = "auto",
    time_unit: str | None = None,
) -> FossilRecord:
    """Return a record as it is, and read anything else with the defaults of `read_fossils`.

    `sampling` is used only where the table leaves open whether its rows are ranges.
    """
    if isinstance(source, FossilRecord):
        return source
    try:
        return read_fossils(source, time_unit=time_unit)
    except UnsettledSampling:
        if sampling == "auto":
            raise
    return read_fossils(source, sampling=sampling, time_unit=time_unit)


@suggests_keywords
def read_intervals(path: FilePath, *, time_unit: str | None = None) -> list[float]:
    """Read the boundaries of time intervals, for ``FBDRangeEstimator(intervals=...)``.

    Parameters
    ----------
    path : path
        One age on each line, as in PyRate's epoch files, or a table with two columns such as
        ``max_age`` and ``min_age``, ``start`` and ``end``, or ``base`` and ``top``.
    time_unit : {"Ma", "ka", "years"}, optional
        The record's unit. Ages whose heading states another are converted to it.

    Returns
    -------
    list of float
        The distinct ages, oldest first.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("bins.csv").write_text("name,start (ka),end (ka)\\nB,30,12\\nA,12,0")
    >>> dd.read_intervals("bins.csv", time_unit="years")
    [30000.0, 12000.0, 0.0]
    """
    unit = None if time_unit is None else check_unit("time_unit", time_unit)
    table = read_table(path, headings=INTERVAL_HEADINGS)
    columns = interval_columns(table)
    used = [at for at in table.cells if (table.cells[at] != "").any()]
    if not used:
        raise InputError(f"{path} holds no ages.")
    if paired := columns.has("max_age", "min_age"):
        limits = ages_in(columns, ("max_age", "min_age"), unit)
    elif len(used) > 1 and len(table.cells) > 1:
        raise InputError(
            f"{path} must hold one boundary age on each line, or the columns max_age and min_age."
        )
    else:
        stated = unit_in(table.header[used[0]]) if table.header else None
        limits = [table.numbers(at) for at in used]
        if unit and stated in YEARS:
            limits = [convert_ages(ages, str(stated), unit) for ages in limits]
    ages = pd.concat(limits)
    if len(faulty := ages[~(np.isfinite(ages) & (ages >= 0))]):
        raise InputError(f"{path}: a boundary is missing or negative in {name_rows(faulty)}.")
    bins = sorted(sorted(pair) for pair in zip(*limits, strict=True)) if paired else []
    if any(younger[1] != older[0] for younger, older in pairwise(bins)):
        raise InputError(
            f"{path}: the intervals overlap or leave gaps. Keep one rank of them, with shared "
            "boundaries, or use intervals='stages', 'epochs' or 'periods' for the ICS chart."
        )
    return sorted(set(ages.tolist()), reverse=True)


def _table_of_frame(frame: pd.DataFrame, overrides: Overrides) -> Table:
    """Make a column of the index where that may hold the taxa."""
    check_length(len(frame))
    index = frame.index
    wanted = {name_key(heading) for heading in overrides.values() if heading}
    headings = {name_key(name) for name in frame}
    unnamed = not any(map(overrides.get, _NAMING)) and headings.isdisjoint(NAME_HEADINGS)
    levels = {name_key(name) for name in index.names if name is not None} - headings
    if levels & wanted or (unnamed and index.dtype.kind not in "iu"):
        if index.nlevels == 1 and not levels & (KNOWN_HEADINGS | wanted):
            frame = frame.rename_axis("index")
        frame = frame.reset_index(allow_duplicates=True)
    elif not index.is_unique or index.nlevels > 1:
        frame = frame.reset_index(drop=True)
    return Table.from_frame(frame)
