"""Where the cells of a table are: its separator, its header and the lines around it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from dendropy_diversification.errors import InputError
from dendropy_diversification.io.files import FilePath

SAMPLE_ROWS = 300

_PUNCTUATION = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_ANY_SEPARATOR = re.compile(r"[\s,;|]")
_QUOTED = re.compile(r'"(?<![^\s,;|]")(?:[^"]++|"")*+"(?![^\s,;|])')
_OPEN_QUOTE = re.compile(r"""(?<![^\t]) *+"(?:[^"\t]++|"")*+(?![^\t])""")
# Not #1, or a spreadsheet's #NAME?
_COMMENT = re.compile(r"#(?![0-9]|N/[ADB]|NV$|[¡¿]?[A-ZÜ/0]+[!?])")

# A row's number, as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]


def name_key(name: object) -> str:
    """Reduce a heading to its letters and digits, in lower case: 'Min. age' gives 'minage'."""
    return _PUNCTUATION.sub("", str(name).casefold())


def is_number(cell: str) -> bool:
    """Say whether a cell holds a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def filled_cells(cells: Iterable[str]) -> list[str]:
    """Return the cells that are not empty, stripped."""
    return list(filter(None, map(str.strip, cells)))


def split_rows(path: FilePath, lines: list[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    spaced = separator == " "
    if separator == "\t":
        lines = _with_stray_quotes_escaped(lines)
    source = (" ".join(line.split()) + "\n" if spaced else line + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if reader.line_num - done > 1:
                # A stray quote would swallow the rows below it; a true multi-line cell is closed.
                span = [line.strip(" ") for line in lines[done : reader.line_num]]
                list(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
                if _are_rows(span, separator):
                    raise csv.Error("it would join lines that are rows of their own")
            if lines[done].startswith('"#'):
                cells[0] = f" {cells[0]}"  # Quoted, so it starts a label and not a comment.
            done = reader.line_num
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}: line {done + 1} has a quotation mark that is not closed, or an overlong "
            f"cell ({error}). Correct that line."
        ) from None


def _with_stray_quotes_escaped(lines: list[str]) -> list[str]:
    """Databases write tabs without quoting, so a cell may start with a quotation mark.

    It is one of the cell's own if the line and its neighbours are whole rows as they stand.
    """
    escaped = lines
    for at, line in enumerate(lines):
        if '"' in line and _OPEN_QUOTE.search(line):
            nearby = (
                other.count("\t") for other in lines[max(at - 1, 0) : at + 2] if other.strip(" ")
            )
            if "\t" in line and len(set(nearby)) == 1:
                escaped = lines.copy() if escaped is lines else escaped
                escaped[at] = _OPEN_QUOTE.sub(lambda c: '"' + c[0].replace('"', '""') + '"', line)
    return escaped


def _are_rows(lines: list[str], separator: str) -> bool:
    """Say whether each line has as many cells, with numbers in the same places."""
    shapes = {tuple(map(is_number, line.split(separator))) for line in lines}
    return len(shapes) == 1 and any(shapes.pop())


def choose_separator(
    path: FilePath, lines: list[str], separators: Sequence[str], headings: Collection[str]
) -> str:
    """Take the first separator that gives a known header, else the first that splits evenly."""
    top = list(islice(filter(str.strip, lines), SAMPLE_ROWS))
    # What is inside quotes says nothing about the separator.
    top = _QUOTED.sub(lambda cell: _ANY_SEPARATOR.sub("_", cell[0]), "\n".join(top)).split("\n")
    words = [word for line in top[len(top) // 2 :] for word in line.split() if "," in word]
    only_decimals = all(_DECIMAL_COMMA.fullmatch(word) for word in words)
    evenness = {}
    for separator in separators:
        sample: list[Row] = []
        # The sample may end inside a cell; a real fault comes up again in the full reading.
        with suppress(InputError):
            sample.extend(split_rows(path, top, separator))
        known = known_header(sample, headings)
        widths = [len(cells) for _, cells in sample[known or 0 :] if not is_comment(cells)]
        widths = widths[len(widths) // 2 :]
        wide = Counter(width for width in widths if width > 1)
        if wide and 2 * wide.total() >= len(widths):
            if known is not None:
                return separator
            if not (separator == "," and only_decimals):
                evenness[separator] = max(wide.values()) / len(widths)
    best = max(evenness.values(), default=0)
    return next((separator for separator, share in evenness.items() if share > 0.7 * best), "\t")


def is_comment(cells: list[str]) -> bool:
    """Say whether a row is a note or has been commented out."""
    if cells[0].lstrip()[:1] != "#":
        return False
    return bool(_COMMENT.match(cells[0])) or len(filled_cells(cells)) == 1


def known_header(sample: list[Row], headings: Collection[str]) -> int | None:
    """Find the row with the most known headings, among those as wide as the table."""
    if not headings or not sample:
        return None
    best, most = None, (0, 0)
    for position, (_, cells) in enumerate(sample):
        if len(cells) > 1 and (name_key(cells[0]) in headings or not any(map(is_number, cells))):
            score = (len(set(map(name_key, cells)).intersection(headings)), -is_comment(cells))
            if score[0] and score > most:
                own, *below = (len(filled_cells(row)) for _, row in sample[position : position + 6])
                if own > 1 and 2 * own > min(below, default=0):
                    best, most = position, score
    return best


def first_wide_row(sample: list[Row]) -> int:
    """Find where the table starts, below any title or notes."""
    rows = [(at, cells) for at, (_, cells) in enumerate(sample) if not is_comment(cells)]
    if not rows:
        return 0
    tail = [cells for _, cells in rows[len(rows) // 2 :]]
    filled = Counter(len(filled_cells(cells)) for cells in tail).most_common(1)[0][0]
    start = next(i for i, (_, cells) in enumerate(rows) if 2 * len(filled_cells(cells)) > filled)
    if all(any(map(is_number, cells)) for cells in tail):
        # A title can be as wide as the table. The header is the last row before the numbers.
        while start + 1 < len(rows) and not any(
            map(is_number, rows[start][1] + rows[start + 1][1])
        ):
            if len(rows[start + 1][1]) == len(rows[start][1]) == len(tail[0]):
                break
            start += 1
    return rows[start][0]


def has_row_names(header: list[str], body: list[Row], unnamed: bool, unlabelled: bool) -> bool:
    """Recognise R's write.table, which gives the column of row names no heading.

    The header is `unnamed` if none of it is known, and `unlabelled` if it lacks the rows' names.
    """
    rows = [cells for _, cells in body]
    if not rows or any(len(cells) != len(header) + 1 for cells in rows):
        return False
    named = unlabelled or all(cells[0].isdigit() for cells in rows)
    values = {cell for cells in rows for cell in cells[1:]} - {"TRUE", "FALSE", "NA"}
    return (named and any(cells[-1] for cells in rows)) or (unnamed and all(map(is_number, values)))
