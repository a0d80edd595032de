"""Finding the trees in a file's text, without parsing them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import dendropy

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.trees.flat import FlatTree, check_size, flatten
from dendropy_diversification.trees.io.newick import (
    COMMENT,
    QUOTED,
    parse_newick,
    recursion_room,
    unquote,
)

_LONGEST_PREAMBLE = 100_000
_BLANK = rf"(?:\s++|{COMMENT})*+"
_BODY = rf"""(?:[^;\['"]++|{COMMENT}|{QUOTED}|[\['"])*+"""
_STATEMENT = re.compile(rf"{_BLANK}(?P<word>\w*+){_BODY};?")
_WORDS = re.compile(rf"{COMMENT}|({QUOTED}|,|[^\s,;\[]++)")
_TREE_HEAD = re.compile(rf"""(?:[^=\['"(]++|{COMMENT}|{QUOTED}|['"])*+=""")
_NEXUS = re.compile(r"^[ \t]*+#NEXUS|^[ \t]*+(?=begin\s+(?:trees|taxa)\s*;)", re.I | re.M)
# A line that starts with a tree, or a table's row whose later cell holds one.
_TREE_LINE = re.compile(
    rf"""^(?:[ \t]*+|(?P<cells>[^\s(\[#][^\n(\[:]*[\t,;][" \xa0]*+))(?=(?:{COMMENT}[ \t]*+)*+\()""",
    re.M,
)
_TABLE_ROW = re.compile(r'^(?:(?P<number>[" ]*+\d+[" ]*+[\t,;])|[^\n(]*+\().*', re.M)
_TREE_CELL = re.compile(rf"(?:{COMMENT} *+)?\({_BODY};?")
_COMMENT_OR_TREE_LINE = re.compile(rf"{_TREE_LINE.pattern}|(?P<comment>{COMMENT})", re.M)


@dataclass(frozen=True, eq=False)
class TreeText:
    """Where one tree stands in a file's text."""

    text: str
    start: int
    end: int
    name: str | None = None
    translation: Mapping[str, str] | None = None
    comments: str = ""

    def parse(self) -> FlatTree:
        """Parse the tree."""
        newick = self.comments + self.text[self.start : self.end]
        return parse_newick(newick, self.name, self.translation)


def find_trees(text: str, column: str | None = None) -> Iterator[TreeText | FlatTree]:
    """Yield the trees of a Newick, Nexus or NeXML file, or of a table with a column of trees."""
    if re.match(r"\s*<", text):
        return _nexml_trees(text)
    if nexus := _NEXUS.search(text, 0, _LONGEST_PREAMBLE):
        return _nexus_trees(text, nexus.end())
    first = _next_tree_line(text, 0)
    if first and first["cells"]:
        return _table_trees(text, first, column)
    return _newick_trees(text)


def _next_tree_line(text: str, position: int) -> re.Match[str] | None:
    lines = _COMMENT_OR_TREE_LINE.finditer(text, position)
    return next((line for line in lines if not line["comment"]), None)


def _newick_trees(text: str) -> Iterator[TreeText]:
    position = 0
    same_line = re.compile(rf"{_BLANK}\(")
    while True:
        if not same_line.match(text, position):
            # Titles, notes and PAML's line of counts may stand between trees.
            line = _next_tree_line(text, position)
            skipped = text[position : line.end() if line else None]
            if re.search(r"\)\s*:\s*\d|:\s*[\d.]+\)", re.sub(COMMENT, "", skipped)):
                raise InputError(
                    f"part of a tree stands outside any tree: {skipped.strip()[:60]!r}. Start each "
                    "tree on a line of its own, and quote labels that hold a semicolon."
                )
            if line is None:
                return
            position = line.end()
        statement = _STATEMENT.match(text, position)
        assert statement
        yield TreeText(text, position, statement.end())
        position = statement.end()


def _table_trees(text: str, first: re.Match[str], column: str | None) -> Iterator[TreeText]:
    # A numbered row counts even if it has lost its tree, so that the burn-in stays right.
    rows = list(_TABLE_ROW.finditer(text))
    rows = [row for row in rows if row.start() >= first.start() or row["number"]]
    header = text[: rows[0].start()].rstrip().rpartition("\n")[2].split("\t")
    if column is not None:
        check_choice("column", column, header)
    for row in rows:
        start, end = row.span()
        if column is not None:
            cells = [*row[0].split("\t"), *[""] * len(header)]
            start += sum(len(cell) + 1 for cell in cells[: header.index(column)])
            end = start + len(cells[header.index(column)])
        trees = list(_TREE_CELL.finditer(text, start, end))
        if len(trees) > 1:
            raise InputError(
                f"a row of the table holds {len(trees)} trees. Choose the column of trees with "
                f"column=; the table has {name_some(map(repr, header), 20)}."
            )
        start, end = trees[0].span() if trees else (end, end)
        yield TreeText(text, start, end, re.split(r"[\t,;]", row[0], maxsplit=1)[0])


def _words(text: str, start: int, end: int) -> list[str]:
    words: list[str] = []
    for word in _WORDS.finditer(text, start, end):
        if word[1]:
            words.append(word[1])
            # A Translate table has three words for each tip.
            check_size(len(words) // 3, 0)
    return words


def _translation(words: list[str]) -> dict[str, str]:
    table: dict[str, str] = {}
    entry: list[str] = []
    for word in [*words, ","]:
        if word != ",":
            entry.append(unquote(word))
        elif entry:
            lacks_comma = len(entry) > 3 and entry[0].isdigit() and entry[2].isdigit()
            if len(entry) < 2 or lacks_comma or entry[0] in table:
                raise InputError(
                    f"the Translate table is faulty at {' '.join(entry)[:60]!r}. Each entry needs "
                    "a number of its own, a label and a comma."
                )
            table[entry[0]], entry = " ".join(entry[1:]), []
    return table


def _nexus_trees(text: str, position: int) -> Iterator[TreeText]:
    block = ""
    by_number: dict[str, str] = {}
    translation: dict[str, str] = {}
    for statement in _STATEMENT.finditer(text, position):
        command, start, end = statement["word"].lower(), statement.end("word"), statement.end()
        if command == "begin":
            block, translation = "".join(_words(text, start, end)).lower(), by_number
        elif command == "taxlabels":
            labels = [unquote(word) for word in _words(text, start, end)]
            by_number = {str(number): label for number, label in enumerate(labels, 1)}
            by_number.update(zip(labels, labels, strict=True))
        elif block != "trees":
            continue
        elif command == "translate":
            translation = _translation(_words(text, start, end))
        elif command in ("tree", "utree"):
            head = _TREE_HEAD.match(text, start, end)
            if head is None:
                yield TreeText(text, start, end, None, translation)
                continue
            words = _words(text, start, head.end() - 1)
            name = " ".join(unquote(word.lstrip("*")) for word in words if word != "*")
            pieces = _WORDS.finditer(text, start, head.end() - 1)
            comments = "".join(piece[0] for piece in pieces if not piece[1])
            yield TreeText(text, head.end(), end, name or None, translation, comments)


def _nexml_trees(text: str) -> Iterator[FlatTree]:
    if not re.search(r"<(\w+:)?nexml\b", text):
        raise InputError(
            "it is XML or a web page, but not NeXML. Export the tree as Newick, Nexus or NeXML."
        )
    check_size(text.count("<otu "), text.count("<node "))
    # DendroPy would read a missing length as 0.
    text = re.sub(
        r"<((?:\w+:)?(?:root)?edge)(?=\s)(?![^<]*\slength\s*=)", r'<\1 length="nan"', text
    )
    try:
        with collector_paused(), recursion_room(text.count("<node")):
            trees = dendropy.TreeList.get(
                data=text.lstrip(),
                schema="nexml",
                taxon_namespace=dendropy.TaxonNamespace(is_case_sensitive=True),
                case_sensitive_taxon_labels=True,
            )
    except Exception as error:  # DendroPy raises bare Exception, among others.
        raise InputError(f"it is not valid NeXML ({error}). Export it again.") from None
    yield from map(flatten, trees)
