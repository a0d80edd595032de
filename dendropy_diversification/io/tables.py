"""Tables as people and spreadsheets save them, and CSV that is safe to open in one."""

import csv
import io
import re
import warnings
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.io.files import (
    ENCODING_REMEDY,
    FilePath,
    check_size,
    read_bytes,
    read_text,
)
from dendropy_diversification.io.table_layout import (
    SAMPLE_ROWS,
    Row,
    choose_separator,
    filled_cells,
    first_wide_row,
    has_row_names,
    is_comment,
    is_number,
    known_header,
    name_key,
    split_rows,
)

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

__all__ = [
    "MISSING",
    "SPREADSHEET_ERROR",
    "SPREADSHEET_ERRORS",
    "Table",
    "as_labels",
    "is_number",
    "map_distinct",
    "name_key",
    "name_rows",
    "read_table",
    "write_table",
]

MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
_CHUNK_CELLS = 50_000
SEPARATORS = ("\t", ";", "|", ",", " ")
SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
SPREADSHEET_ERROR = re.compile(r"#(?:N/[ADB]|NV|[¡¿]?[A-ZÜ/0]+[!?])")
"""The form that they have in most languages."""
MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "\\n", "-", "–", "—", "?"}).union(
    error.casefold() for error in SPREADSHEET_ERRORS
)

_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")

_FORMULA = re.compile(r"['\s]*[-=+@]")


def as_labels(values: pd.Series) -> pd.Series:
    """Return stripped strings, empty where a value is missing."""
    codes, distinct = pd.factorize(values)
    # pandas turns a column of whole numbers with a gap into floats.
    labels = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        for value in distinct.tolist()
    ]
    return pd.Series(np.array([*labels, ""], dtype=object)[codes], values.index, dtype=object)


def map_distinct(values: pd.Series, function: Callable[[str], object]) -> pd.Series:
    """Apply a function once to each distinct text in a column without gaps."""
    codes, distinct = pd.factorize(values)
    results = np.fromiter(map(function, distinct.tolist()), object, len(distinct))
    return pd.Series(results[codes], values.index, dtype=object)


def _as_cells(values: pd.Series) -> pd.Series:
    if values.dtype == object and pd.api.types.infer_dtype(values).startswith("mixed"):
        values = values.map(lambda cell: cell if isinstance(cell, Hashable) else str(cell))
    if values.dtype.kind not in "iuf":
        return as_labels(values)
    return values if isinstance(values.dtype, np.dtype) else values.astype(float)


def name_rows(values: pd.Series) -> str:
    """Word the first few offending cells: "row 3 ('x'), row 9 ('y') and 2 more"."""
    shown = [f"row {row} ({str(value)[:60]!r})" for row, value in values.iloc[:5].items()]
    return ", ".join(shown) + (f" and {len(values) - 5:,} more" if len(values) > 5 else "")


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a table, as text.

    Attributes
    ----------
    source
        What to call the table in messages.
    header
        The headings, or None where the first row holds numbers and so is data.
    cells
        Stripped strings. Columns are numbered from 0; the index holds the file's row numbers.
    preamble
        The non-empty cells of each row above the table, such as a title.
    decimal
        The decimal mark, where it is known.
    comments
        The row number and first cell of each row in the table that was skipped as a comment.
    """

    source: str
    header: tuple[str, ...] | None
    cells: pd.DataFrame
    preamble: tuple[tuple[str, ...], ...] = ()
    decimal: str | None = None
    comments: tuple[tuple[int, str], ...] = ()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str = "The table") -> "Table":
        """View a DataFrame as a table. Its numeric columns stay numbers."""
        columns = {at: _as_cells(values) for at, (_, values) in enumerate(frame.items())}
        return cls(source, tuple(str(name) for name in frame), pd.DataFrame(columns))

    def heading(self, column: int) -> str:
        """Return what to call a column in messages."""
        named = self.header and self.header[column]
        return f"column {named!r}" if named else f"column {column + 1}"

    def text(self, column: int) -> pd.Series:
        """Return a column, refusing it if any of its characters could not be decoded."""
        values = self.cells[column]
        codes, distinct = pd.factorize(as_labels(values) if values.dtype.kind in "iuf" else values)
        if garbled := [value for value in distinct if "\ufffd" in value]:
            raise InputError(
                f"{self.source}: {self.heading(column)} has characters in an unknown encoding: "
                f"{name_rows(values[values.isin(garbled)])}. {ENCODING_REMEDY}"
            )
        # Undo the apostrophe with which `write_table` guards against formulas.
        labels = [v[1:] if v[:1] == "'" and _FORMULA.match(v) else v for v in distinct.tolist()]
        return pd.Series(np.array(labels, dtype=object)[codes], values.index, dtype=object)

    def numbers(self, column: int) -> pd.Series:
        """Return a column as floats, NaN where a cell is empty or says so ('NA')."""
        values = self.cells[column]
        if values.dtype.kind in "iuf":
            return values.astype(float)
        codes, distinct = pd.factorize(values)
        given = [cell for cell in distinct if cell.casefold() not in MISSING]
        with_comma = [cell for cell in given if "," in cell]
        wrong = [cell for cell in given if not is_number(cell)]
        problem = "must hold plain numbers, without units or thousands separators"
        if not wrong and with_comma:
            if self.decimal == "." or any("." in cell for cell in given):
                wrong, problem = with_comma, "mixes decimal points with commas. Use one mark"
            elif self.decimal is None and not self._shows_decimal_commas():
                wrong = with_comma
                problem = "has commas that may mark decimals or thousands. Use decimal points"
        if wrong:
            raise InputError(
                f"{self.source}: {self.heading(column)} {problem}: "
                f"{name_rows(values[values.isin(wrong)])}."
            )
        parsed = {cell: float(cell.replace(",", ".")) for cell in given}
        lookup = np.array([parsed.get(cell, np.nan) for cell in distinct], dtype=float)
        return pd.Series(lookup[codes], index=values.index)

    def _shows_decimal_commas(self) -> bool:
        return any(
            "," in cell and is_number(cell) and not _THOUSANDS.fullmatch(cell)
            for column in self.cells
            for cell in map(str, self.cells[column].unique())
        )


@collector_paused()
def read_table(
    path: FilePath,
    *,
    headings: Collection[str] = (),
    labels: Collection[str] = (),
    select: Callable[[Sequence[str]], Sequence[int]] | None = None,
    separators: Sequence[str] = SEPARATORS,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Read a delimited text file, plain or compressed, or an .xlsx workbook.

    Empty rows, comment lines and repeats of the header are skipped. Rows above the table, such as
    a title or the first line of a BAMM file, go to `Table.preamble`.

    Parameters
    ----------
    path
        The file.
    headings
        Headings that the caller knows, as `name_key` gives them. They help to find the header.
    labels
        Those of the `headings` under which the rows' names would stand. Without one, a first
        column that has no heading is taken for R's row names.
    select
        Given the header, returns the positions of the columns that are needed. The others are
        left out if the table would otherwise pass `MAX_CELLS`.
    separators
        Those to consider, most likely first. A space stands for any run of white space.
    sheet
        The worksheet, where a workbook has several with data.
    encoding
        See `read_text`. Undecodable characters are an error only in columns that are used.
    decimal
        ``"."`` or ``","``, for a file whose numbers do not show which it uses.
    """
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if Path(str(path)).suffix.lower() in (".xlsx", ".xlsm"):
        separator, n_lines, rows = "", 0, _worksheet_rows(path, sheet, headings)
    else:
        text = read_text(path, encoding=encoding, errors="replace")
        _check_length(path, text.count("\n") - SAMPLE_ROWS)
        lines = text.split("\n")
        n_lines = len(lines)
        del text
        separator = choose_separator(path, lines, separators, headings)
        rows = split_rows(path, lines, separator)
        del lines
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} is empty.")

    known = known_header(sample, headings)
    start = first_wide_row(sample) if known is None else known
    preamble = tuple(tuple(filled_cells(cells)) for _, cells in sample[:start])
    first = [cell.strip() for cell in sample[start][1]]
    header = None if known is None and any(map(is_number, first)) else first
    body = sample[start + (header is not None) :]
    if header is not None and separator:
        keys = [name_key(heading) for heading in header]
        unlabelled = bool(labels) and keys[0] in headings and set(keys).isdisjoint(labels)
        if has_row_names(header, body, known is None, unlabelled):
            header = ["", *header]
    width = len(header) if header else max(len(cells) for _, cells in body)
    columns = select(header) if select and header and n_lines * width > MAX_CELLS else range(width)
    cells, comments = _collect(path, chain(body, rows), header, width, columns)
    if decimal is None and separator == ";":
        decimal = ","
    return Table(str(path), tuple(header) if header else None, cells, preamble, decimal, comments)


def _check_length(path: FilePath, n_rows: int, n_columns: int = 1) -> None:
    if n_rows > MAX_ROWS or n_rows * n_columns > MAX_CELLS:
        raise InputError(
            f"{path} is past the limit of {MAX_ROWS:,} rows and {MAX_CELLS:,} cells. "
            "Split it by clade or by time."
        )


def _collect(
    path: FilePath,
    rows: Iterable[Row],
    header: list[str] | None,
    width: int,
    columns: Sequence[int],
) -> tuple[pd.DataFrame, tuple[tuple[int, str], ...]]:
    numbers = array("q")
    comments = []
    stores = [_Column() for _ in columns]
    chunk: list[str] = []

    def store() -> None:
        _check_length(path, len(numbers), len(columns))
        for column, target in zip(columns, stores, strict=True):
            target.extend(chunk[column::width])
        chunk.clear()

    for number, cells in rows:
        if cells == header:
            continue
        if "#" in cells[0] and is_comment(cells):
            comments.append((number, cells[0].strip()))
            continue
        if len(cells) != width:
            if filled_cells(cells[width:]):
                raise InputError(
                    f"{path}: row {number} has {len(cells)} cells but the table has {width} "
                    f"columns: {name_some(repr(cell[:30]) for cell in cells)}. Quote any cell that "
                    "holds the separator, such as a name with a space or a number with a decimal "
                    "comma, or save the table with tabs."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        numbers.append(number)
        chunk += cells
        if len(chunk) > _CHUNK_CELLS:
            store()
    store()
    index = pd.Index(np.array(numbers, int))
    series = {at: pd.Series(stores.pop(0).cells(), index, object, copy=False) for at in columns}
    return pd.DataFrame(series, index, copy=False), tuple(comments)


class _Column:
    """Gathers a column's cells, holding each distinct text once."""

    def __init__(self) -> None:
        self._code: defaultdict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")

    def extend(self, cells: list[str]) -> None:
        self._codes.extend(map(self._code.__getitem__, cells))

    def cells(self) -> np.ndarray:
        return np.array([cell.strip() for cell in self._code], object)[np.asarray(self._codes)]


def _worksheet_rows(path: FilePath, sheet: str | None, headings: Collection[str]) -> Iterator[Row]:
    import openpyxl

    stream = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(stream) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        tops = {page.title: list(islice(_page_rows(page), 40)) for page in book.worksheets}
        used = [title for title, top in tops.items() if top]
        if sheet is not None:
            check_choice("sheet", sheet, used)
        tables = [title for title in used if _holds_data(tops[title], headings)]
        chosen = [sheet] if sheet else tables or used
        if len(chosen) > 1:
            raise InputError(
                f"{path} has several worksheets: {name_some(map(repr, chosen))}. "
                "Choose one with sheet=, or save it as a file of its own."
            )
        for title in chosen:
            yield from _page_rows(book[title])
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip or XML layers.
        raise InputError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV."
        ) from error


def _page_rows(page: "ReadOnlyWorksheet") -> Iterator[Row]:
    page.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    width = 0
    for number, values in enumerate(page.values, start=1):
        cells = ["" if value is None else str(value) for value in values]
        width = max(width, len(cells))
        if filled_cells(cells):
            yield number, cells + [""] * (width - len(cells))


def _holds_data(top: list[Row], headings: Collection[str]) -> bool:
    """Tell a worksheet of data from one of notes."""
    with_numbers = sum(any(map(is_number, cells)) for _, cells in top)
    return 2 * with_numbers >= len(top) or known_header(top, headings) is not None


def _as_text(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def write_table(frame: pd.DataFrame, path: FilePath, *, index: bool | None = None) -> None:
    """Write a CSV file that a spreadsheet opens with its labels as text and its accents intact.

    Text that starts with ``=``, ``+``, ``-`` or ``@`` gets a leading apostrophe, so that it is not
    run as a formula. Numbers keep their full precision.

    Parameters
    ----------
    frame
        The table.
    path
        Where to write it.
    index
        Whether to write the index. By default it is written unless it only numbers the rows.
    """
    if index is None:
        index = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    safe = frame.astype(object).map(_as_text).rename(index=_as_text, columns=_as_text)
    safe.index = safe.index.set_names([_as_text(name) for name in safe.index.names])
    # Quoting all text keeps a label whole where the spreadsheet also splits at semicolons or tabs.
    safe.to_csv(path, index=index, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)
