"""Annotated Nexus in the one form that the usual tree viewers and libraries all read."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import dendropy

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import InputError, suggests_keywords
from dendropy_diversification.trees.annotations import (
    NODE_LABEL,
    TREE_NAME,
    format_comment,
    is_text,
)
from dendropy_diversification.trees.dating import check_tip_labels
from dendropy_diversification.trees.flat import FlatTree, is_skbio_tree
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat

# ape keeps quotation marks as part of a label, so they are written only where needed.
_BARE_WORD = re.compile(r"[\w.][\w.-]*")
# Biopython and treeio split a tree at these even between quotes.
_STRUCTURE = re.compile(r"""[\[\](),:;'"\n]""")
_NOT_IN_TREE_NAME = re.compile(r"[^\w.]", re.ASCII)  # IcyTree skips a tree with any other
_KEYWORDS = {"begin", "end", "endblock", "translate", "tree"}


def _is_bare(label: str) -> bool:
    return bool(_BARE_WORD.fullmatch(label)) and label.lower() not in _KEYWORDS


def _quote(label: str, *, in_table: bool = False) -> str:
    # Biopython ends a word of a Translate table at a hyphen.
    if _is_bare(label) and not (in_table and "-" in label):
        return label
    return "'" + label.replace("'", "''") + "'"


def _newick(flat: FlatTree, number_of: Mapping[str, int]) -> str:
    parent, length, n_children = flat.parent.tolist(), flat.length.tolist(), flat.n_children
    values = (value for found in flat.annotations.values() for value in found.values())
    has_numbers = not all(map(is_text, values))

    def after(node: int) -> str:
        label, found = flat.labels[node] or "", flat.annotations.get(node, {})
        if n_children[node] and _STRUCTURE.search(label):
            label, found = "", {**found, NODE_LABEL: label}
        numbered = number_of and not n_children[node]
        text = str(number_of[label]) if numbered else label and _quote(label)
        text += format_comment(found, beside_numbers=has_numbers)
        return f"{text}:{length[node]!r}" if length[node] == length[node] else text

    pieces = []
    for node, next_parent in enumerate([*parent[1:], -1]):
        if next_parent == node:
            pieces.append("(")
            continue
        pieces.append(after(node))
        while parent[node] != next_parent:
            node = parent[node]
            pieces.append(")" + after(node))
        pieces.append("," if next_parent >= 0 else ";")
    return "".join(pieces)


def _lines(trees: list[FlatTree]) -> Iterator[str]:
    labels = dict.fromkeys(label for flat in trees for label in flat.tip_labels)
    yield f"#NEXUS\n\nBegin taxa;\n\tDimensions ntax={len(labels)};\n\tTaxlabels\n"
    yield from (f"\t\t{_quote(label)}\n" for label in labels)
    yield "\t\t;\nEnd;\n\nBegin trees;\n"
    number_of = {}
    # ape and treeio misplace tips unless the table runs 1..n over exactly the tips present.
    can_number = all(len(flat.tips) == len(labels) for flat in trees)
    # Hyphens alone would need quotes only in the table, so then it is better left out.
    is_only_hyphens = all(map(_is_bare, labels)) and any("-" in label for label in labels)
    if can_number and not is_only_hyphens:
        number_of = {label: number for number, label in enumerate(labels, 1)}
        entries = (
            f"\t\t{number} {_quote(label, in_table=True)}" for label, number in number_of.items()
        )
        yield "\tTranslate\n" + ",\n".join(entries) + "\n\t\t;\n"
    for number, flat in enumerate(trees, 1):
        name = _NOT_IN_TREE_NAME.sub("_", flat.name or f"TREE{number}")
        name += "_" * (name.lower() in _KEYWORDS)
        own_name = {TREE_NAME: flat.name} if flat.name and flat.name != name else {}
        # Biopython allows no comment before "=", and IcyTree only one after it. The space makes
        # this a plain comment, which both skip.
        comment = format_comment({**flat.tree_annotations, **own_name}).replace("[", "[ ", 1)
        yield f"tree {name} = [&R] {comment}{comment and ' '}{_newick(flat, number_of)}\n"
    yield "End;\n"


@suggests_keywords
@collector_paused()
def write_nexus(
    trees: "TreeOrPath | Iterable[TreeOrPath]", destination: str | os.PathLike[str] | IO[str]
) -> None:
    """Write trees and their annotations as Nexus, for tree viewers, R and Python.

    Parameters
    ----------
    trees : dendropy.Tree, skbio.TreeNode, or an iterable of them
    destination : path or text stream
        A file is written in UTF-8, and only once the whole text is ready.

    Examples
    --------
    >>> dd.write_nexus(dd.datasets.load_tree(), "copy.nex")
    >>> len(dd.read_tree("copy.nex").leaf_nodes())
    150
    """
    if isinstance(trees, dendropy.Tree | str) or is_skbio_tree(trees):
        trees = [trees]
    flats = [as_flat(tree) for tree in (trees if isinstance(trees, Iterable) else [trees])]
    if not flats:
        raise InputError("There are no trees to write.")
    for flat in flats:
        check_tip_labels(flat)
    text = "".join(_lines(flats))
    if isinstance(destination, str | os.PathLike):
        Path(destination).expanduser().write_bytes(text.encode())
    else:
        destination.write(text)
