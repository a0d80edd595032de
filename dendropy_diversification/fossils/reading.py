"""Files and DataFrames of fossils, as a `FossilRecord`."""

import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.files import FilePath
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.tables import name_key, read_table

_COLUMNS = {name_key(n): n for n in ("taxon", "min_age", "max_age", "extant", "collection")}


def read_fossils(source: FilePath | pd.DataFrame, *, sampling: str = "auto") -> FossilRecord:
    """Read a table with the columns taxon, min_age, max_age and optionally extant, collection."""
    if not isinstance(source, pd.DataFrame):
        table = read_table(source, headings=_COLUMNS)
        source = pd.DataFrame(
            {
                _COLUMNS[key]: table.numbers(at) if key.endswith("age") else table.text(at)
                for at, key in enumerate(map(name_key, table.header or ()))
                if key in _COLUMNS
            }
        )
    return FossilRecord(source, "occurrences" if sampling == "auto" else sampling)


def as_record(source: FilePath | pd.DataFrame | FossilRecord) -> FossilRecord:
    """Return a record as it is, and read anything else with the defaults of `read_fossils`."""
    return source if isinstance(source, FossilRecord) else read_fossils(source)


def read_intervals(path: FilePath) -> list[float]:
    """Read boundary ages, one a line, and return them oldest first."""
    table = read_table(path)
    if table.cells.shape[1] != 1:
        raise InputError(f"{path} must hold one boundary age a line.")
    return sorted(set(table.numbers(0).dropna()), reverse=True)
