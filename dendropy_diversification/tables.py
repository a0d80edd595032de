"""Tables as people and spreadsheets save them, and CSV that is safe to open in one."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from sys import intern

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.files import (
    ENCODING_REMEDY,
    FilePath,
    check_size,
    read_bytes,
    read_text,
)

MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?"})

_SAMPLE_ROWS = 300
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")

# A row's number, as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]


def name_key(name: object) -> str:
    """Reduce a heading to its letters and digits, in lower case: 'Min. age' gives 'minage'."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def is_number(cell: str) -> bool:
    """Say whether a cell holds a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(cell.strip()) is not None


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
    """

    source: str
    header: tuple[str, ...] | None
    cells: pd.DataFrame
    preamble: tuple[tuple[str, ...], ...] = ()
    decimal: str | None = None

    def heading(self, column: int) -> str:
        """Return what to call a column in messages."""
        named = self.header and self.header[column]
        return f"column {named!r}" if named else f"column {column + 1}"

    def text(self, column: int) -> pd.Series:
        """Return a column, refusing it if any of its characters could not be decoded."""
        values = self.cells[column]
        if garbled := [value for value in values.unique() if "\ufffd" in value]:
            raise InputError(
                f"{self.source}: {self.heading(column)} has characters in an unknown encoding: "
                f"{name_rows(values[values.isin(garbled)])}. {ENCODING_REMEDY}"
            )
        return values

    def numbers(self, column: int) -> pd.Series:
        """Return a column as floats, NaN where a cell is empty or says so ('NA')."""
        values = self.cells[column]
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
            for cell in self.cells[column].unique()
        )


def read_table(
    path: FilePath,
    *,
    headings: Collection[str] = (),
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
    select
        Given the header, returns the positions of the columns to keep. All are kept by default.
    separators
        Those to consider, most likely first. A space stands for any run of white space.
    sheet
        The worksheet, where a workbook has several that are not empty.
    encoding
        See `read_text`. Undecodable characters are an error only in columns that are used.
    decimal
        ``"."`` or ``","``, for a file whose numbers do not show which it uses.
    """
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if Path(str(path)).suffix.lower() in (".xlsx", ".xlsm"):
        separator, rows = "", _worksheet_rows(path, sheet)
    else:
        text = read_text(path, encoding=encoding, errors="replace")
        _check_length(path, text.count("\n") - _SAMPLE_ROWS)
        lines = text.split("\n")
        del text
        separator = _choose_separator(path, lines, separators, headings)
        rows = _split(path, lines, separator)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} is empty.")

    known = _known_header(sample, headings)
    start = _first_wide_row(sample) if known is None else known
    preamble = tuple(tuple(_filled(cells)) for _, cells in sample[:start])
    first = [cell.strip() for cell in sample[start][1]]
    header = None if known is None and any(map(is_number, first)) else first
    body = sample[start + (header is not None) :]
    if header is not None and separator and _has_row_names(header, body, known is None):
        header = ["", *header]
    width = len(header) if header else max(len(cells) for _, cells in body)
    columns = select(header) if select and header else range(width)
    cells = _collect(path, chain(body, rows), header, width, columns)
    if decimal is None and separator == ";":
        decimal = ","
    return Table(str(path), tuple(header) if header else None, cells, preamble, decimal)


def _check_length(path: FilePath, n_rows: int, n_columns: int = 1) -> None:
    if n_rows > MAX_ROWS or n_rows * n_columns > MAX_CELLS:
        raise InputError(
            f"{path} is past the limit of {MAX_ROWS:,} rows and {MAX_CELLS:,} cells. "
            "Split it by clade or by time."
        )


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _split(path: FilePath, lines: list[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    spaced = separator == " "
    source = (" ".join(line.split()) + "\n" if spaced else line + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if reader.line_num - done > 1:
                # A stray quote would swallow the rows below it; a true multi-line cell is closed.
                span = [line.strip(" ") for line in lines[done : reader.line_num]]
                list(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
            done = reader.line_num
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}: line {done + 1} has a quotation mark that is not closed, or an overlong "
            f"cell ({error}). Correct that line."
        ) from None


def _choose_separator(
    path: FilePath, lines: list[str], separators: Sequence[str], headings: Collection[str]
) -> str:
    """Take the first separator that gives a known header, else the first that splits most rows."""
    top = list(islice(filter(str.strip, lines), _SAMPLE_ROWS))
    words = [word for line in top if line[0] != "#" for word in line.split() if "," in word]
    only_decimals = all(_DECIMAL_COMMA.fullmatch(word) for word in words[len(words) // 2 :])
    splitting = []
    for separator in separators:
        sample: list[Row] = []
        # The sample may end inside a cell; a real fault comes up again in the full reading.
        with suppress(InputError):
            sample.extend(_split(path, top, separator))
        known = _known_header(sample, headings)
        body = [cells for _, cells in sample[known or 0 :] if not _is_comment(cells)]
        mostly_split = 2 * sum(len(cells) > 1 for cells in body[1:] or body) >= len(
            body[1:] or body
        )
        if body and mostly_split:
            if known is not None:
                return separator
            if not (separator == "," and only_decimals):
                splitting.append(separator)
    return splitting[0] if splitting else "\t"


def _is_comment(cells: list[str]) -> bool:
    first = cells[0].strip()
    return first[:1] == "#" and (first[:2] in ("#", "# ") or len(_filled(cells)) == 1)


def _known_header(sample: list[Row], headings: Collection[str]) -> int | None:
    """Find the row with the most known headings, among those as wide as the table."""
    if not headings or not sample:
        return None
    widths = [len(_filled(cells)) for _, cells in sample]
    best, most = None, (0, 0)
    for position, (_, cells) in enumerate(sample):
        below = widths[position + 1 : position + 6] or [0]
        if widths[position] < 2 or 2 * widths[position] <= min(below):
            continue
        keys = [name_key(cell) for cell in cells]
        if keys[0] in headings or not any(map(is_number, cells)):
            score = (len(set(keys).intersection(headings)), -_is_comment(cells))
            if score[0] and score > most:
                best, most = position, score
    return best


def _first_wide_row(sample: list[Row]) -> int:
    """Find where the table starts, below any title or notes."""
    rows = [(at, cells) for at, (_, cells) in enumerate(sample) if not _is_comment(cells)]
    if not rows:
        return 0
    tail = [cells for _, cells in rows[len(rows) // 2 :]]
    filled = Counter(len(_filled(cells)) for cells in tail).most_common(1)[0][0]
    start = next(i for i, (_, cells) in enumerate(rows) if 2 * len(_filled(cells)) > filled)
    if all(any(map(is_number, cells)) for cells in tail):
        # A title can be as wide as the table. The header is the last row before the numbers.
        while start + 1 < len(rows) and not any(
            map(is_number, rows[start][1] + rows[start + 1][1])
        ):
            if len(rows[start + 1][1]) == len(rows[start][1]) == len(tail[0]):
                break
            start += 1
    return rows[start][0]


def _has_row_names(header: list[str], body: list[Row], unnamed: bool) -> bool:
    """Recognise R's write.table, which gives the column of row names no heading."""
    rows = [cells for _, cells in body]
    if not rows or any(len(cells) != len(header) + 1 for cells in rows):
        return False
    numbered = all(cells[0].isdigit() for cells in rows) and any(cells[-1] for cells in rows)
    return numbered or (unnamed and all(is_number(cell) for cells in rows for cell in cells[1:]))


def _collect(
    path: FilePath,
    rows: Iterable[Row],
    header: list[str] | None,
    width: int,
    columns: Sequence[int],
) -> pd.DataFrame:
    numbers: list[int] = []
    kept: list[str] = []
    most = min(MAX_ROWS, MAX_CELLS // max(len(columns), 1))
    for number, cells in rows:
        if cells == header or ("#" in cells[0] and _is_comment(cells)):
            continue
        if len(cells) > width and _filled(cells[width:]):
            raise InputError(
                f"{path}: row {number} has {len(cells)} cells but the table has {width} columns: "
                f"{name_some(map(repr, cells))}. Quote any cell that holds the separator, such as "
                "a name with a space or a number with a decimal comma, or save the table with tabs."
            )
        if len(cells) < width:
            cells = cells + [""] * (width - len(cells))
        numbers.append(number)
        kept.extend([intern(cells[column].strip()) for column in columns])
        if len(numbers) > most:
            _check_length(path, len(numbers), len(columns))
    grid = np.array(kept, dtype=object).reshape(len(numbers), len(columns))
    return pd.DataFrame(grid, index=np.array(numbers, int), columns=list(columns), dtype=object)


def _worksheet_rows(path: FilePath, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    stream = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(stream) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for page in book.worksheets:
            page.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
        used = {page.title: page for page in book.worksheets if any(map(any, page.values))}
        if sheet is not None:
            check_choice("sheet", sheet, used)
        elif len(used) > 1:
            raise InputError(
                f"{path} has several worksheets: {name_some(map(repr, used))}. "
                "Choose one with sheet=, or save it as a file of its own."
            )
        width = 0
        for page in [used[sheet]] if sheet else used.values():
            for number, values in enumerate(page.values, start=1):
                cells = ["" if value is None else str(value) for value in values]
                width = max(width, len(cells))
                if _filled(cells):
                    yield number, cells + [""] * (width - len(cells))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip or XML layers.
        raise InputError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV."
        ) from error


def _as_text(value: object) -> object:
    if isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@"):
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
