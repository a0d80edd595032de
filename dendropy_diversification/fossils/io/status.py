"""Which taxa are living, which extinct, and of which the table does not say."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fossils.io.columns import (
    KNOWN_HEADINGS,
    Columns,
    is_about_status,
)
from dendropy_diversification.fossils.io.ledger import ADDED
from dendropy_diversification.fossils.io.taxa import RANKS, is_one_each, name_identity
from dendropy_diversification.fossils.names import Level, parse_name
from dendropy_diversification.fossils.record import Aside, parse_status, status_of
from dendropy_diversification.io.files import FilePath, read_text
from dendropy_diversification.io.tables import as_labels, map_distinct, name_key

_WORD = re.compile("ext|liv|ali|rec|dea|fos|†", re.I)
_RANK = "|".join(RANKS)
_YES_OR_NO = re.compile(
    rf"(?:{_RANK}|taxon|still|is)*(extant|living|alive|extinct)"
    rf"(?:{_RANK}|taxon|today|status|ornot|10|01|yn|yesno|tf|truefalse)*"
)
_REVBAYES = ({"taxon", "minage", "maxage"}, {"taxon", "min", "max"})


def with_revbayes_living(rows: pd.DataFrame, columns: Columns, notes: list[str]) -> pd.DataFrame:
    """RevBayes's list of taxa, with one row for each, marks the living by a minimum age of 0."""
    headings = {name_key(heading) for heading in columns.table.header or ()} - {""}
    living = rows["min_age"] == 0
    if headings not in _REVBAYES or not living.any() or not is_one_each(rows["taxon"]):
        return rows
    notes.append(
        f"Took the {living.sum():,} taxa with a minimum age of 0 as living and the others as "
        "extinct, as RevBayes does. If that is wrong, list the living with extant=."
    )
    return rows.assign(extant=living.groupby(rows["taxon"]).transform("any").astype(float))


def with_status_column(columns: Columns, rank: str | None) -> Columns:
    """Find a status under a heading such as genus_status, by what the column holds."""
    if "extant" in columns or "extant" in columns.overrides:
        return columns
    header = columns.table.header or ()
    taken = {at for positions in columns.roles.values() for at in positions}
    found = []
    for at in columns.table.cells:
        if at not in taken and is_about_status(header[at]):
            cells = as_labels(columns.table.cells[at]).unique()
            told = any(map(_WORD.match, cells)) or _YES_OR_NO.fullmatch(name_key(header[at]))
            if told and all(status_of(cell) is not None for cell in cells):
                found.append(at)
    found.sort(key=lambda at: (_rank_in(header[at]) not in ("", rank), _height(header[at])))
    return replace(columns, roles={**columns.roles, "extant": found[:1]}) if found else columns


def _rank_in(heading: str) -> str:
    return next((rank for rank in RANKS if rank in name_key(heading)), "")


def _height(heading: str) -> int:
    return RANKS.index(_rank_in(heading) or "species")


def read_status(columns: Columns) -> pd.Series:
    """Return 1 for living, 0 for extinct and NaN for unknown."""
    heading, cells = columns.heading("extant"), columns.text("extant")
    remedy = "If the column means something else, pass columns={'extant': None}."
    try:
        status = parse_status(cells)
    except InputError as error:
        raise InputError(f"Column {heading!r}: {error} {remedy}") from None
    yes_or_no = status.notna() & ~cells.isin(list(filter(_WORD.match, cells.unique())))
    key = name_key(heading)
    if key == "status" and yes_or_no.any() and not columns.overrides.get("extant"):
        raise InputError(
            f"Column {heading!r} holds {cells[yes_or_no].iloc[0]!r}, which may mean living or "
            f"extinct. Head it 'extant' or 'extinct', or write those words in it. {remedy}"
        )
    if "extinct" in key and "extant" not in key:
        status = status.mask(yes_or_no, 1 - status)
    return status


def at_rank(rows: pd.DataFrame, heading: str, rank: str, notes: list[str]) -> pd.DataFrame:
    """A living genus need not have this species alive, though an extinct one has none."""
    if not rank or _height(heading) <= RANKS.index(rank):
        return rows
    notes.append(
        Aside(
            f"Column {heading!r} is of the {_rank_in(heading)}, so where that lives, the status of "
            f"a {rank} is unknown."
        )
    )
    return rows.assign(extant=rows["extant"].mask(rows["extant"] == 1))


def merged_status(names: pd.Series, status: pd.Series, taxa: np.ndarray) -> pd.Series:
    """A taxon lives if a name in it does, and is extinct if all are."""
    if status.hasnans:
        same = map_distinct(names, name_identity).to_numpy()
        status = status.groupby(same).transform("max")
    return status.groupby(taxa).transform("any", skipna=False)


def with_unmarked_extinct(
    rows: pd.DataFrame, heading: str | None, notes: list[str]
) -> pd.DataFrame:
    """Take the taxa of unknown status as extinct."""
    status = rows["extant"] if "extant" in rows else pd.Series(pd.NA, rows.index, "boolean")
    if status.hasnans and heading:
        notes.append(f"Took the taxa with nothing in column {heading!r} as extinct.")
    elif status.hasnans:
        notes.append(Aside("Took the taxa that are not marked as living as extinct."))
    return rows.assign(extant=status.fillna(False).array)


def note_unknown(rows: pd.DataFrame, notes: list[str]) -> None:
    """Count the taxa of unknown status, in a record that gives some status."""
    if "extant" in rows and (
        n_unknown := rows["taxon"][rows["extant"].isna().to_numpy()].nunique()
    ):
        notes.append(
            Aside(
                f"The status of {n_unknown:,} taxa is unknown. If every living taxon is marked, "
                "pass unmarked='extinct'."
            )
        )


def mark_living(
    rows: pd.DataFrame, extant: Iterable[str] | FilePath, rank: str, notes: list[str]
) -> pd.DataFrame:
    """Set the status from a list, adding a row of age 0 for each name that has no fossils."""
    if isinstance(extant, str | os.PathLike):
        extant = _read_names(extant)
    elif not isinstance(extant, Iterable):
        raise InputError(
            "extant must be a list of the living taxa, or a file with one on each line."
        )
    elif isinstance(extant, dict):
        raise InputError("extant must list only the living taxa: pass a list, not a mapping.")
    keys = {name: name_identity(name) for name in rows["taxon"].unique()}
    present = set(keys.values())
    listed = [str(name).strip() for name in extant]
    listed = [name if name_identity(name) in present else _at(name, rank) for name in listed]
    living = {name_identity(name): name for name in listed if name}
    absent = [name for key, name in living.items() if key not in present]
    if living and len(absent) == len(living):
        raise InputError(
            f"None of the living taxa ({name_some(absent, 4)}) is among those of the record "
            f"({name_some(keys, 4)}). Check the spelling and the rank."
        )
    replaced = ", in place of the table's own status" if "extant" in rows else ""
    notes.append(f"Took the listed taxa as living and all others as extinct{replaced}.")
    rows = rows.assign(extant=rows["taxon"].isin([n for n, key in keys.items() if key in living]))
    if not absent:
        return rows
    notes.append(
        f"{len(absent):,} listed taxa have no fossils here (check their spelling): "
        f"{name_some(absent)}."
    )
    added = {"taxon": absent, "min_age": 0.0, "max_age": 0.0, "extant": True, "position": ADDED}
    return pd.concat([rows, pd.DataFrame(added)])


def _at(name: str, rank: str) -> str:
    parsed = parse_name(name)
    if rank == "genus":
        return parsed.genus or re.split("[ _]", name)[0]
    return parsed.species if rank == "species" and parsed.level is Level.SPECIES else name


def _read_names(path: FilePath) -> list[str]:
    lines = [line.strip(" \t,;") for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and line[0] != "#"]
    cells = [re.sub(r", ?\d{4}", "", line) for line in lines]  # An author's year is no cell.
    if several := [line for line in cells if re.search("[\t,;]", line)]:
        raise InputError(f"{path} must hold one name on each line, not {several[0][:60]!r}.")
    headings = {*KNOWN_HEADINGS, "x"}  # R heads a bare vector "x".
    headed = bool(lines) and name_key(lines[0]) in headings
    if names := [line.strip('"') for line in lines[headed:]]:
        return names
    raise InputError(f"{path} lists no taxa. If none is living, pass extant=[].")
