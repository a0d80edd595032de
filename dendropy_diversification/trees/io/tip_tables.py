"""Tables with a row for each species, matched to a tree's tips by name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.io.files import FilePath
from dendropy_diversification.io.tables import (
    MISSING,
    Table,
    as_labels,
    is_number,
    name_key,
    read_table,
)
from dendropy_diversification.trees.names import rows_of_tips
from dendropy_diversification.trees.sampling import NAME_HEADINGS, RANKS

#: What users may give as a table by tip.
TipTableGiven: TypeAlias = "pd.DataFrame | pd.Series | Mapping[Any, Any] | FilePath"
TIPS = "the tree's tips"
_INDEX = -1  # the column that holds a DataFrame's index


class NotNumbers(InputError):
    """A column of numbers holds something else too."""


@dataclass(frozen=True, eq=False)
class TipTable:
    """A table, and each tip's rows in it.

    `columns` has the position of each column but the names, by heading. `tip_of` and `rows` pair
    tips with positions among the rows; a tip may be in no pair, or in several. `unmatched`
    are the names in the other rows.
    """

    table: Table
    columns: dict[str, int]
    tips: Sequence[str]
    tip_of: np.ndarray
    rows: np.ndarray
    unmatched: list[str]

    def heading(self, option: str, given: object) -> str:
        """The heading that a user means, whatever its case and punctuation."""
        meant = [heading for heading in self.columns if name_key(heading) == name_key(given)]
        if len(meant) == 1:
            return meant[0]
        check_choice(option, given, self.columns)
        return str(given)

    def is_numeric(self, heading: str) -> bool:
        """Whether most of its values are numbers; `numbers` refuses the others."""
        cells = self.table.cells[self.columns[heading]]
        if cells.dtype.kind in "iuf":
            return True
        given = [cell for cell in cells.unique() if cell.casefold() not in MISSING]
        return any(map(is_number, given)) and 2 * sum(map(_starts_as_number, given)) > len(given)

    def numbers(self, heading: str) -> np.ndarray:
        """By tip, with NaN for none."""
        try:
            values = self.table.numbers(self.columns[heading]).to_numpy()[self.rows]
        except InputError as error:
            raise NotNumbers(str(error)) from None
        if np.isinf(values).any():
            endless = (self.tips[tip] for tip in self.tip_of[np.isinf(values)])
            raise InputError(
                f"{self.table.source}: {heading} is infinite for {name_some(endless)}, as the log "
                "of 0 would be. Give a number, or leave the value out."
            )
        return self._by_tip(heading, values)

    def states(self, heading: str) -> pd.Categorical:
        """By tip. Spellings that differ only in case are one state."""
        codes, spellings = pd.factorize(self.table.text(self.columns[heading]).iloc[self.rows])
        # "None" is a state among words, as of armour, and so is "-" beside "+".
        blank = MISSING - {"none", "-" if "+" in spellings else "none"}
        blank = MISSING if self.is_numeric(heading) else blank
        keys = [_state_key(spelling) for spelling in spellings]
        spelt = dict(reversed(list(zip(keys, spellings, strict=True))))
        ordered = sorted(spelt.keys() - blank, key=lambda key: (isinstance(key, str), key))
        code_of = {key: code for code, key in enumerate(ordered)}
        values = np.array([code_of.get(key, np.nan) for key in keys], float)[codes]
        by_tip = np.nan_to_num(self._by_tip(heading, values), nan=-1).astype(int)
        names = [spelt[key] if isinstance(key, str) else f"{key:.15g}" for key in ordered]
        return pd.Categorical.from_codes(by_tip, names)

    def _by_tip(self, heading: str, values: np.ndarray) -> np.ndarray:
        is_known = ~np.isnan(values)
        tips, values = self.tip_of[is_known], values[is_known]
        by_tip = np.full(len(self.tips), np.nan)
        by_tip[tips] = values
        if len(torn := tips[by_tip[tips] != values]):
            raise InputError(
                f"{self.table.source} gives more than one value of {heading} to "
                f"{name_some(self.tips[tip] for tip in np.unique(torn))}. Keep one row for each, "
                "such as the species' mean."
            )
        return by_tip


def _starts_as_number(cell: str) -> bool:
    return cell.lstrip("+-−.,<>~ ")[:1].isdigit()


def _state_key(spelling: str) -> str | float:
    if is_number(spelling):
        return float(spelling.replace(",", "."))
    return " ".join(spelling.casefold().split())


def _as_table(given: TipTableGiven, sheet: str | None, encoding: str | None) -> Table:
    if isinstance(given, str | os.PathLike):
        return read_table(given, headings=NAME_HEADINGS | RANKS, sheet=sheet, encoding=encoding)
    if sheet is not None or encoding is not None:
        raise InputError("sheet and encoding are for a file.")
    if isinstance(given, Mapping):
        values = list(given.values())
        if values and all(isinstance(value, Mapping | pd.Series) for value in values):
            given = pd.DataFrame(given)
        else:
            given = pd.Series(values, list(given))
    if isinstance(given, pd.Series):
        given = given.to_frame("value" if given.name is None else given.name)
    if not isinstance(given, pd.DataFrame):
        raise InputError(
            "Expected values by name (a DataFrame, a Series, a mapping or a path), not a "
            f"{type(given).__name__}. Values are never matched by position."
        )
    table = Table.from_frame(given)
    if not isinstance(given.index, pd.RangeIndex):
        labels = [str(getattr(name, "label", name)) for name in given.index.tolist()]
        table.cells[_INDEX] = pd.Series(labels, given.index, dtype=object)
    return table


def _find_names(
    table: Table, tips: Sequence[str], whose: str
) -> tuple[Sequence[int], list[list[int]]]:
    """The column that names the most tips, or two that hold genus and epithet; each tip's rows."""
    texts = {at: cells.tolist() for at, cells in table.cells.items() if cells.dtype.kind == "O"}
    options: list[Sequence[int]] = [(at,) for at in sorted(texts)]
    options += pairwise(sorted(texts.keys() - {_INDEX}))
    best: tuple[int, Sequence[int], list[list[int]]] = (0, (), [])
    for columns in options:
        if best[0] == len(tips) or (len(columns) > 1 and 2 * best[0] > len(tips)):
            break
        if len(columns) == 1 and len(set(texts[columns[0]])) <= best[0]:
            continue
        names = [" ".join(parts) for parts in zip(*(texts[at] for at in columns), strict=True)]
        rows = rows_of_tips(tips, names)
        if (n_found := sum(map(bool, rows))) > best[0]:
            best = n_found, columns, rows
    if not best[0]:
        first: list[str] = next(iter(texts.values()), [])
        raise InputError(
            f"{table.source} names none of {whose}, such as {name_some(tips[:3])}. "
            + (f"Its first column has {name_some(first[:3])}. " if first else "")
            + "Give it a column or an index of names: values are never matched by position."
        )
    return best[1:]


def read_tip_table(
    given: TipTableGiven,
    tips: Sequence[str],
    sheet: str | None,
    encoding: str | None,
    whose: str = TIPS,
) -> TipTable:
    """Other species are ignored. Messages call the `tips` `whose`."""
    table = _as_table(given, sheet, encoding)
    if table.cells.empty:
        raise InputError(f"{table.source} has no rows.")
    name_columns, found = _find_names(table, tips, whose)
    if table.header and _INDEX not in name_columns:
        # A file without headings whose first row holds no number has lost that row to the header.
        first = " ".join(table.header[at] for at in name_columns)
        if isinstance(given, str | os.PathLike) and any(rows_of_tips(tips, [first])):
            cells = pd.concat([pd.DataFrame([table.header], dtype=object), table.cells])
            table = replace(table, header=None, cells=cells)
            name_columns, found = _find_names(table, tips, whose)
        else:
            for at in name_columns:
                table.text(at)  # a garbled name would pass for a species outside the tree
    columns: dict[str, int] = {}
    for at, cells in table.cells.items():
        heading = table.header[at] if table.header and at != _INDEX else ""
        is_blank = not heading or heading.startswith("Unnamed: ")
        if at in (*name_columns, _INDEX) or (is_blank and _holds_nothing(as_labels(cells), at)):
            continue
        if heading in columns:
            raise InputError(f"{table.source} repeats the heading {heading!r}. Keep one.")
        columns[heading or f"column {at + 1}"] = at
    if not columns:
        raise InputError(f"{table.source} has names, but no other column.")
    pairs = [(tip, row) for tip, rows in enumerate(found) for row in rows]
    tip_of, rows = np.array(pairs).T
    others = np.delete(table.cells[list(name_columns)].to_numpy(), rows, axis=0)
    unmatched = dict.fromkeys(" ".join(parts).strip() for parts in others.tolist())
    return TipTable(table, columns, tips, tip_of, rows, list(filter(None, unmatched)))


def _holds_nothing(cells: pd.Series, at: int) -> bool:
    """Whether a column is empty or only numbers the rows, as R and pandas write them."""
    return not any(cells) or (at == 0 and cells.is_unique and all(map(str.isdigit, cells)))
