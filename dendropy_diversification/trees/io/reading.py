"""Reading trees and sets of trees from files."""

import os
from collections.abc import Iterator
from numbers import Integral, Real
from typing import TypeAlias

import dendropy

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import (
    InputError,
    check_choice,
    check_count,
    name_some,
    suggests_keywords,
)
from dendropy_diversification.io.files import FilePath, read_text
from dendropy_diversification.trees.building import OUTPUTS, build_tree, to_dendropy
from dendropy_diversification.trees.dating import check_tip_labels
from dendropy_diversification.trees.flat import FlatTree, Tree, flatten
from dendropy_diversification.trees.io.formats import TreeText, find_trees

#: What users may give wherever one tree is expected.
TreeOrPath: TypeAlias = "Tree | FilePath"

MAX_TREES = 1_000_000


class TreeFile:
    """The trees of a file, each parsed only when it is asked for.

    ``len(trees)`` counts them and ``trees[i]`` gives a FlatTree, or raises that one tree's
    InputError. Only the file's text is held in memory.

    Parameters
    ----------
    text : str
        The file's contents.
    source : str
        What to call the file in messages.
    column : str, optional
        As for `read_tree`.
    """

    def __init__(self, text: str, source: str, column: str | None = None) -> None:
        self.source = source
        self._trees: list[TreeText | FlatTree] = []
        try:
            for tree in find_trees(text, column):
                self._trees.append(tree)
                if len(self._trees) > MAX_TREES:
                    raise InputError(f"it is past the limit of {MAX_TREES:,} trees. Thin it.")
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        if not self._trees:
            raise InputError(
                f"{source} holds no tree. Expected Newick, Nexus with a TREES block, NeXML or a "
                f"RevBayes tree trace; the file starts with {text.strip()[:60]!r}."
            )

    @classmethod
    def open(
        cls, path: FilePath, *, column: str | None = None, encoding: str | None = None
    ) -> "TreeFile":
        """Find the trees in a plain or compressed file."""
        if isinstance(path, str) and path.lstrip().startswith("(") and path.rstrip().endswith(";"):
            raise InputError(
                "Expected the path of a file, not Newick text. For text, use "
                "dendropy.Tree.get(data=text, schema='newick', preserve_underscores=True)."
            )
        return cls(read_text(path, encoding=encoding), str(path), column)

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: int) -> FlatTree:
        tree = self._trees[index]
        try:
            flat = tree if isinstance(tree, FlatTree) else tree.parse()
            check_tip_labels(flat)
        except InputError as error:
            which = f", tree at index {index}" if len(self) > 1 else ""
            raise InputError(f"{self.source}{which}: {error}") from None
        return flat

    def only(self, index: int | None = None) -> FlatTree:
        """Return the tree at `index`, which may be left out only if there is no other."""
        if index is None and len(self) > 1:
            names = name_some((tree.name for tree in self._trees if tree.name), 3)
            raise InputError(
                f"{self.source} holds {len(self):,} trees{names and f' ({names})'} where one is "
                "expected. Choose one with read_tree(path, index=0), or read the set with "
                "read_trees(path, burn_in=...)."
            )
        index = check_count("index", 0 if index is None else index, minimum=-len(self))
        if index >= len(self):
            raise InputError(f"index={index}, but {self.source} has trees 0 to {len(self) - 1}.")
        return self[index]

    def after(self, burn_in: float = 0, thin: int = 1) -> range:
        """Return the indices of the trees that are left by a burn-in and thinning."""
        if isinstance(burn_in, Integral):
            first = check_count("burn_in", burn_in, minimum=0)
        elif isinstance(burn_in, Real) and 0 <= float(burn_in) < 1:
            first = int(round(float(burn_in) * len(self), 6))
        else:
            raise InputError(
                f"burn_in={burn_in!r} must be a whole number of trees, or a share from 0 to "
                "below 1."
            )
        if first >= len(self):
            raise InputError(
                f"burn_in={burn_in!r} leaves none of the {len(self):,} trees in {self.source}. "
                "It counts trees, not generations."
            )
        return range(first, len(self), check_count("thin", thin))


def as_flat(tree: TreeOrPath) -> FlatTree:
    """Return a tree in memory, or a file's only tree, as arrays."""
    return TreeFile.open(tree).only() if isinstance(tree, str | os.PathLike) else flatten(tree)


def _as(flat: FlatTree, output: str) -> Tree:
    return flat if output == "flat" else build_tree(flat, output=output)


@suggests_keywords
def read_tree(
    path: FilePath,
    *,
    index: int | None = None,
    output: str = "dendropy",
    column: str | None = None,
    encoding: str | None = None,
) -> Tree:
    """Read one rooted tree, with its labels exactly as written and its annotations as numbers.

    Parameters
    ----------
    path : path
        Newick, Nexus, NeXML or a RevBayes tree trace, plain or compressed.
    index : int, optional
        Which tree, from 0. Without it, a file of several trees is an error.
    output : {"dendropy", "skbio", "flat"}
        ``"flat"`` gives arrays, which every fit accepts and which are quicker for a large tree.
    column : str, optional
        The heading of the column to read, in a trace with several columns of trees.
    encoding : str, optional
        The text encoding, if it is not UTF-8 and has no byte-order mark.

    Returns
    -------
    dendropy.Tree, skbio.TreeNode or FlatTree
        Lengths are in the file's unit, except that MrBayes's are divided by its ``clockrate``.

    Examples
    --------
    >>> tree = dd.read_tree(dd.datasets.example_path("tree"))
    >>> len(tree.leaf_nodes())
    150
    """
    check_choice("output", output, (*OUTPUTS, "flat"))
    return _as(TreeFile.open(path, column=column, encoding=encoding).only(index), output)


@suggests_keywords
def read_trees(
    path: FilePath,
    *,
    burn_in: float = 0,
    thin: int = 1,
    output: str = "dendropy",
    column: str | None = None,
    encoding: str | None = None,
) -> "dendropy.TreeList | list[Tree]":
    """Read a set of trees.

    Parameters
    ----------
    path, output, column, encoding
        As for `read_tree`.
    burn_in : int or float
        The number of trees to drop from the start or, below 1, their share (rounded down).
    thin : int
        Keep every `thin`-th tree after that.

    Returns
    -------
    dendropy.TreeList or list
        DendroPy trees share one taxon namespace. Other outputs come as a list.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("set.nwk").write_text("(A:9,B:9); (A:1,B:1); (A:2,B:2);")
    >>> [tree.length() for tree in dd.read_trees("set.nwk", burn_in=1)]
    [2.0, 4.0]
    """
    check_choice("output", output, (*OUTPUTS, "flat"))
    file = TreeFile.open(path, column=column, encoding=encoding)
    flats = (file[index] for index in file.after(burn_in, thin))
    if output != "dendropy":
        return [_as(flat, output) for flat in flats]
    trees = dendropy.TreeList(taxon_namespace=dendropy.TaxonNamespace(is_case_sensitive=True))
    with collector_paused():
        for flat in flats:
            trees.append(to_dendropy(flat, trees.taxon_namespace))
    return trees


@suggests_keywords
def iter_trees(
    path: FilePath,
    *,
    burn_in: float = 0,
    thin: int = 1,
    output: str = "dendropy",
    on_error: str = "raise",
    column: str | None = None,
    encoding: str | None = None,
) -> Iterator["Tree | InputError"]:
    """Yield a file's trees one at a time, holding only its text and the current tree.

    Parameters
    ----------
    path, burn_in, thin, output, column, encoding
        As for `read_trees`.
    on_error : {"raise", "yield"}
        With ``"yield"``, a tree that cannot be read is replaced by its InputError, so the others
        keep their places.

    Returns
    -------
    iterator of dendropy.Tree, skbio.TreeNode or FlatTree

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("set.nwk").write_text("(A:9,B:9); (A:1,B:1); (A:2,B:2);")
    >>> [tree.length() for tree in dd.iter_trees("set.nwk", thin=2)]
    [18.0, 4.0]
    """
    check_choice("output", output, (*OUTPUTS, "flat"))
    check_choice("on_error", on_error, ("raise", "yield"))
    file = TreeFile.open(path, column=column, encoding=encoding)

    def read(index: int) -> "Tree | InputError":
        try:
            return _as(file[index], output)
        except InputError as error:
            if on_error == "raise":
                raise
            return error

    return map(read, file.after(burn_in, thin))
