"""The unit of a table's ages, from its headings, its cells, its source or the user."""

import re
from collections.abc import Sequence

import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.fossils.io.columns import HEADING_UNITS, NUMERIC_AGES, Columns
from dendropy_diversification.fossils.record import Aside
from dendropy_diversification.io.tables import name_key, name_rows
from dendropy_diversification.io.units import SPELLINGS, YEARS, convert_ages, named_unit

_TITLE = re.compile(r"(?:\bages?\b[^.]{0,20}?(?:\bin |\()|\bunits?[:=] ?)([\w ]{2,30})", re.I)
_AGE_OF_EARTH = 4567
_CONVERT = "Convert them to Ma, ka or years before the present"


def unit_in(text: str) -> str | None:
    """Return the unit that a heading or a cell states, or the other scale that it names."""
    return HEADING_UNITS.get(name_key(text)) or named_unit(text)


def stated_unit(columns: Columns, role: str) -> str | None:
    """Return the unit in a column's heading, or in the row of units under it."""
    heading = columns.heading(role)
    unit = columns.units.get(columns.roles[role][0]) or unit_in(heading)
    if unit is not None and unit not in YEARS:
        raise InputError(f"The ages in column {heading!r} are on another scale. {_CONVERT}.")
    return unit


def ages_in(columns: Columns, roles: Sequence[str], unit: str | None) -> list[pd.Series]:
    """Return columns of ages in `unit`, which is also that of any that state none."""
    stated = [stated_unit(columns, role) for role in roles]
    shared = next(filter(None, stated), unit or "Ma")
    if shared == "years":
        _refuse_thousands_points(columns, roles)
    return [
        convert_ages(columns.numbers(role), own or shared, unit or shared)
        for role, own in zip(roles, stated, strict=True)
    ]


def _refuse_thousands_points(columns: Columns, roles: Sequence[str]) -> None:
    """In years, 13.000 is likelier to be thirteen thousand than thirteen."""
    for role in roles if columns.table.decimal != "." else ():
        cells = columns.table.cells[columns.position(role)].drop_duplicates()
        pointed = (
            cells[cells.str.contains(".", regex=False)] if cells.dtype == object else cells[:0]
        )
        if len(pointed) and pointed.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").all():
            raise InputError(
                f"Column {columns.heading(role)!r} has points that may mark decimals or "
                f"thousands: {name_rows(pointed)}. Remove them, or pass decimal='.'."
            )


def record_unit(columns: Columns, given: str | None, notes: list[str]) -> str:
    """Return the unit of the record, refusing a table that contradicts the `given` one."""
    groups = [group for group in NUMERIC_AGES if columns.has(*group)]
    stated = [
        {unit: f"column {columns.heading(r)!r}" for r in group if (unit := stated_unit(columns, r))}
        for group in groups
    ]
    leading = stated[0] if stated else {}
    if groups and not leading:
        leading = _unit_of_rows(columns, notes) or _unit_of_title(columns)
    if leading:
        unit = given if given in leading else max(leading, key=YEARS.__getitem__)
        if given not in (None, unit):
            raise InputError(
                f"time_unit={given!r} contradicts {leading[unit]}, which gives the ages in {unit}. "
                "Leave time_unit out, or correct the table."
            )
        return unit
    assumed = given or columns.source.unit
    others = [(unit, where) for each in stated for unit, where in each.items() if unit != "Ma"]
    if assumed is None and others:
        raise InputError(
            f"{others[0][1].capitalize()} is in {others[0][0]}, but the unit of column "
            f"{columns.heading(groups[0][0])!r} is not stated. Give it with time_unit=."
        )
    return assumed or "Ma"


def _unit_of_rows(columns: Columns, notes: list[str]) -> dict[str, str]:
    roles = [role for role in ("age_unit", "younger_age_unit") if role in columns]
    if not roles and "unit" in columns:
        # A bare "unit" may be one of rock, or of abundance.
        spelt = {name_key(cell) for cell in columns.hint("unit").unique()} - {""}
        roles = ["unit"] if spelt and spelt <= SPELLINGS.keys() else []
    if not roles:
        return {}
    cells = pd.concat([columns.text(role) for role in roles])
    kinds = cells[cells != ""].drop_duplicates()
    units = kinds.map(unit_in)
    if len(kinds) > 1 and units.isna().all():
        return {}  # To a stratigrapher, "time units" are zones or stages.
    where = f"column {columns.heading(roles[0])!r}"
    if units.nunique(dropna=False) > 1 or not units.isin(YEARS).all():
        raise InputError(
            f"The ages must share one unit, but {where} has {name_rows(kinds)}. {_CONVERT}, or "
            f"pass columns={{{roles[0]!r}: None}} if it means something else."
        )
    if kinds.str.match("radiocarbon|14c|uncal", case=False).any():
        notes.append(
            Aside("Some ages are in uncalibrated radiocarbon years, and were taken as they stand.")
        )
    return dict.fromkeys(units, where)


def _unit_of_title(columns: Columns) -> dict[str, str]:
    title = " ".join(cell for row in columns.table.preamble for cell in row)
    units = {unit_in(words) for words in _TITLE.findall(title)} & YEARS.keys()
    return {str(unit): "the title" for unit in units} if len(units) == 1 else {}


def note_impossible_ages(oldest: float, unit: str, notes: list[str]) -> None:
    """Point out ages that cannot be in their unit."""
    if convert_ages(oldest, unit, "Ma") > _AGE_OF_EARTH:
        notes.append(
            Aside(
                f"An age of {oldest:g} {unit} is older than the Earth. If the ages are in another "
                "unit, give it with time_unit=."
            )
        )
