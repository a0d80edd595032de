"""A set of trees: which of them can be fitted, and which one is to carry the results."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import TypeAlias

import dendropy
import numpy as np

from dendropy_diversification.clads.data import PLAIN, TreeData
from dendropy_diversification.clads.timeline import Circumstances
from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.inference.runtime.checkpoints import digest
from dendropy_diversification.trees._walks import max_over_clade
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.fossil_tips import ancestors_as_tips
from dendropy_diversification.trees.io.reading import TreeFile, TreeOrPath, as_flat
from dendropy_diversification.trees.io.sampling_tables import FractionsGiven, as_table

TreeOrSet: TypeAlias = "TreeOrPath | Iterable[TreeOrPath] | TreeFile"

_ONE_CLADE = (
    "A set of trees is pooled as alternative histories of the same species. Fit each clade on its "
    "own, or prune the trees to the tips that they share."
)


class _SeveralClades(InputError):
    """A set that is not one clade's history at all, unlike one with a few faulty trees."""


def _check_same_clade(index: int, flat: FlatTree, first_index: int, first: set[str]) -> None:
    shared = len(first.intersection(flat.tip_labels))
    if 2 * shared < min(len(first), len(flat.tips)):
        raise _SeveralClades(
            f"The trees at index {first_index} and {index} are of different clades: they share "
            f"{shared:,} of their {len(first):,} and {len(flat.tips):,} tips. {_ONE_CLADE}"
        )


def clade_keys(flat: FlatTree) -> np.ndarray:
    """For each node, a 64-bit hash of the set of tip names below it."""
    names = (label.encode(errors="surrogatepass") for label in flat.tip_labels)
    hashes = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
    own = np.zeros(len(flat.parent) + 1, np.uint64)
    own[flat.tips + 1] = np.frombuffer(hashes, "<u8")
    running = np.cumsum(own)  # in preorder a clade is a run of nodes; sums wrap around
    last = max_over_clade(flat.parent, np.arange(len(flat.parent))).astype(np.intp)
    return running[last + 1] - running[:-1]


def positions(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first occurs in `keys`, or -1."""
    distinct, first = np.unique(keys, return_index=True)
    at = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
    return np.where(distinct[at] == wanted, first[at], -1)


class _CladeCounts:
    def __init__(self) -> None:
        self._keys = np.array([np.iinfo(np.uint64).max], np.uint64)  # so that every search ends
        self._counts = np.zeros(1, np.int32)

    def add(self, keys: np.ndarray) -> None:
        keys = np.unique(keys)
        at = np.searchsorted(self._keys, keys)
        known = self._keys[at] == keys
        self._counts[at[known]] += 1
        self._keys = np.insert(self._keys, at[~known], keys[~known])
        self._counts = np.insert(self._counts, at[~known], 1)

    def log_credibility(self, keys: np.ndarray, n_trees: int) -> float:
        counts = self._counts[np.searchsorted(self._keys, np.unique(keys))]
        return float(np.log(np.sort(counts) / n_trees).sum())  # sorted, so that ties are exact


class _TreesInMemory(TreeFile):
    def __init__(self, trees: Sequence["TreeOrPath | InputError"]) -> None:
        if not len(trees):
            raise InputError("The set holds no tree.")
        self.source = "the set"
        self._given = trees

    def __len__(self) -> int:
        return len(self._given)

    def __getitem__(self, index: int) -> FlatTree:
        if isinstance(error := self._given[index], InputError):  # from iter_trees(on_error="yield")
            raise error
        return as_flat(self._given[index])


def tree_or_set(given: TreeOrSet, burn_in: float | None) -> FlatTree | TreeFile:
    """What `fit` was given. A file is a set only with a burn-in."""
    if isinstance(given, str | os.PathLike):
        given = TreeFile.open(given)
    if isinstance(given, TreeFile):
        if burn_in is None and len(given) > 1:
            raise InputError(
                f"{given.source} holds {len(given):,} trees. To fit them all, say how many to "
                "drop from the start: burn_in=0.25 for a quarter, or burn_in=0 for none. "
                "To fit one, choose it with read_tree(path, index=0)."
            )
        return given.only() if burn_in is None else given
    if isinstance(given, dendropy.TreeList | list | tuple):
        return _TreesInMemory(given)
    if isinstance(given, Iterator):
        return _TreesInMemory([t if isinstance(t, InputError) else as_flat(t) for t in given])
    return as_flat(given)


class TreeSet:
    """The trees after the burn-in, checked. Each is read again whenever it is needed.

    Attributes
    ----------
    usable : list of int
        Indices among all the trees given, those of the burn-in included.
    failures : dict of int to str
        Why each of the others cannot be fitted.
    summary : TreeData
        The tree that carries the pooled rates.
    summary_index : int or None
        None if that tree was given apart from the set.
    fingerprint : ndarray of uint8
        Changes with any usable tree or its sampling fractions.
    """

    def __init__(
        self,
        trees: TreeFile,
        sampling_fraction: FractionsGiven,
        burn_in: float,
        thin: int,
        summary_tree: "int | TreeOrPath | None",
        circumstances: Circumstances = PLAIN,
    ) -> None:
        self._trees, self._circumstances = trees, circumstances
        self._fractions = _read_once(sampling_fraction)
        self.failures: dict[int, str] = {}
        indices = trees.after(burn_in, thin)
        self.summary_index: int | None = None
        chosen = None if summary_tree is None else self._chosen(summary_tree)

        counts, fingerprint, tip_sets = _CladeCounts(), hashlib.sha256(), {}
        first: tuple[int, set[str]] | None = None
        for index in indices:
            try:
                flat = self._read(trees[index])
                first = first or (index, set(flat.tip_labels))
                _check_same_clade(index, flat, *first)
                data = TreeData.checked(flat, self._fractions, self._circumstances)
            except _SeveralClades:
                raise
            except InputError as error:
                self.failures[index] = self._without_folders(str(error))
                continue
            keys = clade_keys(data.flat)
            tip_sets[index] = keys[0]
            if chosen is None:
                counts.add(keys)
            fingerprint.update(f"{index} {digest(data.to_arrays())}".encode())
        if not tip_sets:
            raise self.nothing_left()
        self.fingerprint = np.frombuffer(fingerprint.digest(), np.uint8)

        usual, n_usual = Counter(tip_sets.values()).most_common(1)[0]
        if 2 * n_usual <= len(tip_sets):
            raise _SeveralClades(
                f"No more than {n_usual:,} of the {len(tip_sets):,} trees have the same tips. "
                f"{_ONE_CLADE}"
            )
        self.usable = [index for index, tips in tip_sets.items() if tips == usual]
        tips = set(self[self.usable[0]].flat.tip_labels)
        for index in sorted(tip_sets.keys() - set(self.usable)):
            self.failures[index] = _difference(self._read(trees[index]), tips)
        if chosen is None:
            self.summary_index = max(
                self.usable,
                key=lambda index: counts.log_credibility(
                    clade_keys(self._read(trees[index])), len(tip_sets)
                ),
            )
            chosen = self[self.summary_index]
        elif set(chosen.flat.tip_labels) != tips:
            raise InputError(f"The summary tree does not fit: {_difference(chosen.flat, tips)}")
        self.summary: TreeData = chosen

    def __getitem__(self, index: int) -> TreeData:
        return TreeData.checked(
            self._read(self._trees[index]), self._fractions, self._circumstances
        )

    def _read(self, flat: FlatTree) -> FlatTree:
        """A fossil that is a node in one tree and a tip in another must be a tip in both."""
        return ancestors_as_tips(flat) if self._circumstances.fossil_tips else flat

    def nothing_left(self) -> InputError:
        index = min(self.failures)
        return InputError(
            f"No tree of the set can be fitted. At index {index}: {self.failures[index]}"
        )

    def _without_folders(self, message: str) -> str:
        """A reason is kept with the fit, which may go to other people."""
        for source in (self._trees.source, getattr(self._fractions, "source", "")):
            message = message.replace(source, os.path.basename(source))
        return message

    def _chosen(self, summary_tree: "int | TreeOrPath") -> TreeData:
        try:
            if isinstance(summary_tree, Integral):
                flat = self._trees.only(int(summary_tree))
                self.summary_index = int(summary_tree) % len(self._trees)
            else:
                flat = as_flat(summary_tree)
            return TreeData.checked(self._read(flat), self._fractions, self._circumstances)
        except InputError as error:
            raise InputError(f"The summary tree cannot be used: {error}") from None


def _read_once(sampling_fraction: FractionsGiven) -> FractionsGiven:
    if isinstance(sampling_fraction, str) and not os.path.exists(sampling_fraction):
        with suppress(ValueError):
            return float(sampling_fraction)
    is_number = isinstance(sampling_fraction, Real | np.ndarray)
    return sampling_fraction if is_number else as_table(sampling_fraction)


def _difference(flat: FlatTree, usual: set[str]) -> str:
    own = set(flat.tip_labels)
    parts = {"lacks": usual - own, "alone has": own - usual}
    clauses = [f"it {verb} {name_some(sorted(names), 4)}" for verb, names in parts.items() if names]
    return f"Its tips differ from those of most trees: {' and '.join(clauses)}."
