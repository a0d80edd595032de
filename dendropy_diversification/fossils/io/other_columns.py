"""The columns of a table that a record keeps but the reader does not use, such as a trait."""

from contextlib import suppress

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.fossils.io.columns import NUMERIC_AGES, Columns
from dendropy_diversification.fossils.io.ledger import ADDED
from dendropy_diversification.fossils.record import COLUMNS
from dendropy_diversification.io.tables import MISSING, Table, is_number, name_key

# The record's own columns stand for these.
_USED = ("taxon", "extant", "collection", "count", *(r for group in NUMERIC_AGES for r in group))
# These speak of a row's name before any merging, and would mislead a second reading.
_AS_READ = frozenset({"taxonid", "taxonno", "taxonrank", "rank"})
_BLANK = frozenset({"", "NA", "\\N"})
_TRUTH = {"True": True, "TRUE": True, "False": False, "FALSE": False, "": np.nan, "NA": np.nan}


def other_columns(
    whole: Table, columns: Columns, rows: pd.DataFrame, bins: list[int]
) -> pd.DataFrame:
    """Return the rest of the `whole` table, apart from a matrix's `bins`, for each of the rows."""
    used = {at for role in _USED for at in columns.roles.get(role, ())}.union(bins)
    positions = rows["position"].to_numpy()
    lines = whole.cells.index.get_indexer(columns.table.cells.index)[positions]
    lines[positions == ADDED] = -1
    kept: dict[str, pd.Series] = {}
    index = pd.RangeIndex(len(rows))
    for at, column in whole.cells.items():
        heading, cells = (whole.header or ())[at], column.to_numpy()
        if at not in used and (heading or (at and (cells != "").any())):
            name = base = heading or f"column {at + 1}"
            if name_key(heading) in _AS_READ:
                name = base = f"{heading} as read"
            copies = 0
            while name in kept or name in COLUMNS:
                copies += 1
                name = f"{base}.{copies}"
            values = pd.api.extensions.take(_values(whole, cells), lines, allow_fill=True)
            kept[name] = pd.Series(values, index, values.dtype, copy=False)
    return pd.DataFrame(kept, index, copy=False)


def _values(table: Table, cells: np.ndarray) -> np.ndarray:
    """Return numbers or bools where every cell is one, else text with NaN for blanks."""
    if cells.dtype.kind in "iuf":
        return cells
    codes, distinct = pd.factorize(cells)
    if all(cell in _TRUTH for cell in distinct):
        return np.array([_TRUTH[cell] for cell in distinct])[codes]
    if all(_is_quantity(cell) for cell in distinct):
        with suppress(InputError):
            numbers = _numbers(table, distinct)
            whole = all(cell.lstrip("-").isdigit() for cell in distinct)
            return (numbers.astype(np.int64) if whole else numbers)[codes]
    return np.array([np.nan if cell in _BLANK else cell for cell in distinct], object)[codes]


def _numbers(table: Table, cells: np.ndarray) -> np.ndarray:
    if "," not in "".join(cells):
        return np.array([np.nan if cell.casefold() in MISSING else float(cell) for cell in cells])
    alone = Table(table.source, None, pd.DataFrame({0: cells}, dtype=object), decimal=table.decimal)
    return alone.numbers(0).to_numpy()


def _is_quantity(cell: str) -> bool:
    # Codes such as 007, or of more digits than a float holds, stay text.
    is_code = cell.isdigit() and (len(cell) > 15 or (len(cell) > 1 and cell[0] == "0"))
    return (is_number(cell) and not is_code) or cell.casefold() in MISSING
