"""One Newick string to a FlatTree, through DendroPy's parser."""

import io
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dendropy
import numpy as np
from dendropy.dataio.newickreader import NewickReader
from dendropy.dataio.nexusprocessing import NexusTaxonSymbolMapper
from dendropy.utility.error import DataParseError

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.trees.annotations import NODE_LABEL, TREE_NAME, parse_comments
from dendropy_diversification.trees.flat import (
    MAX_TIPS,
    FlatTree,
    check_size,
    preorder,
)
from dendropy_diversification.trees.units import in_time

COMMENT = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
# A quotation mark inside a word, as in O'Brien, opens nothing.
QUOTED = r"""(?<![^\s(),;=*\]])(?:'(?:[^']++|'')*+'|"[^"\n]++"(?![^\s(),:;=\[]))"""
_WORD = r"[^\s(),:;\[\]]++"
_PIECE = re.compile(rf"({COMMENT})|:\s*+{_WORD}|({QUOTED}|(?!'){_WORD}(?:[ \xa0]++{_WORD})*+)")
_STRUCTURE = re.compile(rf"{COMMENT}|{QUOTED}|[,(]")
_PLAIN_COMMENT = re.compile(r"\[\d+\]")
_FAULTS = {
    r"[\[\]]": "a square bracket has no partner",
    r"'": "a quotation mark is not closed",
    r":(?!\s*+[A-Za-z0-9.+-]++\s*+[,);])": "a branch length is not a single number",
    r"#\d+\s*#": "two labels follow each other; a comma or quotation marks may be missing",
    r",\s*\)": "a tip is empty; remove the last comma before a closing parenthesis",
}
_DECIMAL_COMMA = re.compile(r":\s*\d+,\d+(?:[eE][-+]?\d+)?\s*[,)]")
_recursion_lock = threading.RLock()


def unquote(word: str) -> str:
    """Return the label that a Newick or Nexus word stands for."""
    if len(word) > 1 and word[0] == word[-1] == "'":
        return word[1:-1].replace("''", "'")
    return word[1:-1] if len(word) > 2 and word[0] == word[-1] == '"' else word


@contextmanager
def recursion_room(depth: int) -> Iterator[None]:
    """Let DendroPy's parser, which recurses in pure Python, go `depth` frames deeper."""
    with _recursion_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + depth)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


class _Node:
    """What the parser needs of a node. DendroPy's own adds children in quadratic time."""

    __slots__ = ("_child_nodes", "comments", "label", "length")

    def __init__(self) -> None:
        self._child_nodes: list[_Node] = []
        self.comments: list[str] = []
        self.label: str | None = None
        self.length: float | None = None

    @property
    def edge(self) -> "_Node":
        return self

    def add_child(self, child: "_Node") -> None:
        self._child_nodes.append(child)


class _Tree:
    node_factory = _Node

    def __init__(self) -> None:
        self.seed_node = _Node()
        self.comments: list[str] = []


def _check_size(text: str) -> None:
    if text.count(",") + text.count("(") >= MAX_TIPS:
        n_tips = n_splits = 0
        for piece in _STRUCTURE.finditer(text):
            n_tips += piece[0] == ","
            n_splits += piece[0] == "("
            check_size(n_tips + 1, n_tips + 1 + n_splits)


class _Outline:
    """A Newick string with its labels and comments swapped for numbers.

    DendroPy takes a quoted "," for punctuation and refuses bare labels that hold a quotation
    mark, "=" or a space. It is also slow on long comments.
    """

    def __init__(self, text: str) -> None:
        self.pieces: list[str] = []
        self.text = " ".join(_PIECE.sub(self._swap, text).split()).removesuffix(";") + ";\n"

    def _swap(self, piece: re.Match[str]) -> str:
        if piece.lastindex is None:
            return piece[0]
        self.pieces.append(piece[0])
        return f"[{len(self.pieces) - 1}]" if piece.lastindex == 1 else f"#{len(self.pieces) - 1}"

    def _around(self, text: str, position: int) -> str:
        start = text.rfind(",", 0, max(position - 15, 0)) + 1
        end = text.find(",", position + 15)
        excerpt = text[start : end if end > 0 else None]
        restored = re.sub(r"#(\d+)", lambda number: self.piece(int(number[1])), excerpt)
        return repr(restored.strip()[:160])

    def piece(self, number: int) -> str:
        return self.pieces[number] if number < len(self.pieces) else "?"

    def check(self) -> int:
        """Refuse what the parser would misread or word badly, and return the tree's depth."""
        bare = _PLAIN_COMMENT.sub("", self.text)
        for pattern, cause in _FAULTS.items():
            if found := re.search(pattern, bare):
                raise InputError(f"{cause}, near {self._around(bare, found.start())}")
        characters = np.frombuffer(bare.encode(errors="replace"), dtype=np.uint8)
        brackets = characters[(characters == ord("(")) | (characters == ord(")"))]
        depth = np.cumsum(np.where(brackets == ord("("), 1, -1))
        if len(depth) and depth[-1]:
            raise InputError(
                f"it has {bare.count('('):,} opening and {bare.count(')'):,} closing parentheses, "
                "so it may be cut short"
            )
        if np.any(depth[:-1] <= 0):
            raise InputError("text follows its last parenthesis; end each tree with a semicolon")
        return int(depth.max(initial=0))


def _parse(outline: _Outline) -> _Tree | None:
    reader = NewickReader(suppress_leaf_node_taxa=True, extract_comment_metadata=False)
    no_taxa = NexusTaxonSymbolMapper(dendropy.TaxonNamespace())
    with recursion_room(outline.check()):
        try:
            return next(reader.tree_iter(io.StringIO(outline.text), no_taxa, _Tree))
        except DataParseError as error:
            message = error.message
    # Raised out here so that a deep traceback is not kept.
    raise InputError(re.sub(r"'#(\d+)'", lambda n: repr(outline.piece(int(n[1]))), message))


def parse_newick(
    text: str, name: str | None = None, translation: Mapping[str, str] | None = None
) -> FlatTree:
    """Parse one tree. `translation` gives the labels that its tips' tokens stand for."""
    if not text.strip():
        raise InputError("the tree is missing. Remove its line.")
    _check_size(text)
    # With comments after the colon moved before it, a length always follows its colon.
    text = re.sub(rf"{COMMENT}|{QUOTED}|:((?:\s*+{COMMENT})++)", _colon_last, text)
    outline = _Outline(text)
    pieces = outline.pieces

    def annotations(owner: _Node | _Tree) -> dict[str, Any]:
        return parse_comments(pieces[int(number)][1:-1] for number in owner.comments)

    with collector_paused():
        try:
            tree = _parse(outline)
        except InputError as error:
            raise InputError(f"it is not valid Newick: {str(error).rstrip('.')}.") from None
        if tree is None:
            raise InputError("the tree is missing. Remove its line.")
        nodes, parent = preorder(tree.seed_node, lambda node: node._child_nodes)
        labels = [node.label and unquote(pieces[int(node.label[1:])]) for node in nodes]
        length = np.array([node.length for node in nodes], dtype=np.float64)
        length, tree_annotations = in_time(length, annotations(tree))
        on_nodes = {index: annotations(node) for index, node in enumerate(nodes) if node.comments}
        for index, found in on_nodes.items():
            if NODE_LABEL in found:
                labels[index] = str(found.pop(NODE_LABEL))
        name = str(tree_annotations.pop(TREE_NAME)) if TREE_NAME in tree_annotations else name
        on_nodes = {index: found for index, found in on_nodes.items() if found}
        flat = FlatTree(np.array(parent), length, labels, on_nodes, tree_annotations, name)
    if np.isnan(flat.length[flat.tips]).any() and _DECIMAL_COMMA.search(
        re.sub(r"#(\d+)", lambda number: outline.piece(int(number[1])), outline.text)
    ):
        raise InputError("its branch lengths have decimal commas. Newick needs decimal points.")
    if translation:
        _translate(labels, flat.tips.tolist(), translation)
    return flat


def _colon_last(piece: re.Match[str]) -> str:
    return piece[1] + ":" if piece[1] else piece[0]


def _translate(labels: list[Any], tips: list[int], translation: Mapping[str, str]) -> None:
    unknown = {labels[tip] for tip in tips} - translation.keys() - set(translation.values())
    if numbers := sorted(token for token in unknown if token and token.isdigit()):
        raise InputError(
            f"its tips {name_some(numbers)} are not in the file's list of taxa. "
            "Restore the Translate table that was written with the tree."
        )
    for tip in tips:
        labels[tip] = translation.get(labels[tip], labels[tip])
