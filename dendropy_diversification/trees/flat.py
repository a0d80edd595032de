"""A tree as arrays, and the way there from DendroPy and scikit-bio."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import dendropy
import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import InputError
from dendropy_diversification.trees import _walks
from dendropy_diversification.trees.annotations import (
    dendropy_annotations,
    parse_comments,
    skbio_annotations,
)
from dendropy_diversification.trees.belongings import Remarks, Taxa, is_unextracted, remarks_on
from dendropy_diversification.trees.units import in_time

if TYPE_CHECKING:
    import skbio

#: A tree in memory. ``trees.io.reading.TreeOrPath`` adds paths.
Tree: TypeAlias = "dendropy.Tree | skbio.TreeNode | FlatTree"
_Node = TypeVar("_Node")

# Under the prefix of the arrays that are saved with a fit but do not decide its draws.
REMARKS = "kept.remarks"

MAX_TIPS = 1_000_000
MAX_NODES = 4 * MAX_TIPS


def check_size(n_tips: int, n_nodes: int) -> None:
    """Refuse a tree past the stated limits."""
    if n_tips > MAX_TIPS or n_nodes > MAX_NODES:
        raise InputError(
            f"The tree is past the limit of {MAX_TIPS:,} tips and {MAX_NODES:,} nodes. "
            "Split it into clades."
        )


@dataclass(frozen=True, eq=False, repr=False)
class FlatTree:
    """A rooted tree as given, with its nodes in preorder.

    Attributes
    ----------
    parent : ndarray of int32
        Each node's parent; -1 for the root, which is node 0.
    length : ndarray of float64
        Length of the branch above each node; NaN where there is none.
    labels : sequence of str or None
        Each node's label, for tips and internal nodes alike.
    annotations : mapping
        For each annotated node, its values by name.
    tree_annotations : mapping
        Values that belong to the whole tree.
    name : str or None
        The tree's name.
    remarks : mapping
        For each node of a DendroPy tree that has any, its comments and the like.
    taxa : Taxa or None
        The namespace of the DendroPy tree that this came from. It is neither saved nor pickled.
    """

    parent: NDArray[np.int32]
    length: NDArray[np.float64]
    labels: Sequence[str | None]
    annotations: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    tree_annotations: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    remarks: Mapping[int, Remarks] = field(default_factory=dict)
    taxa: Taxa | None = None

    def __post_init__(self) -> None:
        parent = np.ascontiguousarray(self.parent, dtype=np.int32)
        object.__setattr__(self, "parent", parent)
        object.__setattr__(self, "length", np.ascontiguousarray(self.length, dtype=np.float64))
        # The kernels index by these arrays unchecked.
        if not (parent.shape == self.length.shape == (len(self.labels),) and len(parent)):
            raise InputError("A tree needs one parent, one length and one label for each node.")
        nodes = np.arange(len(parent))
        if parent[0] != -1 or np.any(parent[1:] < 0) or np.any(parent >= nodes):
            raise InputError("Nodes must be in preorder, starting from a root whose parent is -1.")
        last_descendant = _walks.max_over_clade(parent, nodes)
        if np.any(last_descendant != nodes + _walks.sum_over_clade(parent, nodes >= 0) - 1):
            raise InputError("Nodes must be in preorder: each clade's nodes one after another.")

    def __repr__(self) -> str:
        return f"<FlatTree of {len(self.tips):,} tips>"

    @cached_property
    def n_children(self) -> NDArray[np.intp]:
        """The number of children of each node."""
        return np.bincount(self.parent[1:], minlength=len(self.parent))

    @cached_property
    def tips(self) -> NDArray[np.intp]:
        """The tips' node indices, ascending."""
        return np.flatnonzero(self.n_children == 0)

    @cached_property
    def tip_labels(self) -> list[str]:
        """The tips' labels in the order of `tips`; empty for a tip that has none."""
        return [self.labels[tip] or "" for tip in self.tips.tolist()]

    @cached_property
    def crown(self) -> int:
        """The first node that is not on the stem."""
        return int(np.argmax(self.n_children != 1))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the tree as one-dimensional numeric arrays, with its text as JSON bytes."""
        text = {
            "labels": list(self.labels),
            "annotations": [[int(node), dict(found)] for node, found in self.annotations.items()],
            "tree_annotations": dict(self.tree_annotations),
            "name": self.name,
        }
        arrays: dict[str, np.ndarray] = {"parent": self.parent, "length": self.length}
        arrays["text"] = _encoded(text)
        return arrays | ({REMARKS: _encoded(list(self.remarks.items()))} if self.remarks else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "FlatTree":
        """Rebuild a tree from the result of `to_arrays`."""
        text = _decoded(arrays["text"])
        text["annotations"] = dict(text["annotations"])
        text["remarks"] = dict(_decoded(arrays[REMARKS])) if REMARKS in arrays else {}
        return cls(np.asarray(arrays["parent"]), np.asarray(arrays["length"]), **text)

    def with_taxa_of(self, other: "FlatTree") -> "FlatTree":
        """Return this tree, to be built in the namespace of the user's tree `other`."""
        return replace(self, taxa=other.taxa)


def _encoded(data: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(data, default=str).encode(), dtype=np.uint8)


def _decoded(array: np.ndarray) -> Any:
    return json.loads(np.asarray(array, dtype=np.uint8).tobytes())


def is_skbio_tree(tree: object) -> bool:
    """Tell a ``skbio.TreeNode`` without importing scikit-bio."""
    module = sys.modules.get("skbio.tree")
    return module is not None and isinstance(tree, module.TreeNode)


@collector_paused()
def flatten(tree: Tree) -> FlatTree:
    """Copy a tree into arrays, leaving it untouched. ``trees.io.reading.as_flat`` takes paths."""
    if isinstance(tree, FlatTree):
        return tree
    if isinstance(tree, dendropy.Tree):
        nodes, parent = preorder(tree.seed_node, dendropy.Node.child_nodes)
        flat = _collect(
            parent,
            [node.edge.length for node in nodes],
            [getattr(node.taxon, "label", None) or node.label for node in nodes],
            (dendropy_annotations(node.taxon, node.edge, node) for node in nodes),
            parse_comments(filter(is_unextracted, tree.comments)) | dendropy_annotations(tree),
            tree.label,
        )
        return replace(flat, remarks=remarks_on(tree, nodes), taxa=Taxa.of(tree, nodes))
    if is_skbio_tree(tree):
        nodes, parent = preorder(tree, lambda node: node.children)
        return _collect(
            parent,
            [node.length for node in nodes],
            [node.name for node in nodes],
            map(skbio_annotations, nodes),
            dict(getattr(tree, "tree_annotations", {})),
            getattr(tree, "tree_name", None),
        )
    several = isinstance(tree, dendropy.TreeList | list | tuple)
    raise InputError(
        f"Expected one tree (a dendropy.Tree, a skbio.TreeNode or a path), not a "
        f"{type(tree).__name__}." + (" Choose one of its trees." if several else "")
    )


def preorder(
    root: _Node, children_of: Callable[[_Node], list[_Node]]
) -> tuple[list[_Node], list[int]]:
    """List linked nodes in preorder, with the position of each one's parent."""
    nodes: list[_Node] = []
    parent: list[int] = []
    stack = [(root, -1)]
    n_tips = 0
    while stack:
        node, above = stack.pop()
        children = children_of(node)
        if children:
            stack.extend(zip(reversed(children), repeat(len(nodes))))
        else:
            n_tips += 1
        nodes.append(node)
        parent.append(above)
        if n_tips > MAX_TIPS or len(nodes) > MAX_NODES:
            check_size(n_tips, len(nodes))
    return nodes, parent


def _collect(
    parent: list[int],
    lengths: list[float | None],
    labels: list[object],
    annotations: Iterable[dict[str, Any]],
    tree_annotations: dict[str, Any],
    name: str | None,
) -> FlatTree:
    try:
        length = np.array(lengths, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Branch lengths must be numbers: {error}.") from None
    length, tree_annotations = in_time(length, tree_annotations)
    return FlatTree(
        np.array(parent),
        length,
        [None if label is None else str(label) for label in labels],
        {node: found for node, found in enumerate(annotations) if found},
        tree_annotations,
        name,
    )


def describe_nodes(flat: FlatTree, nodes: Iterable[int]) -> list[str]:
    """Name nodes so that a reader can find them: a tip by its label, a clade by two tips."""
    last = _walks.max_over_clade(flat.parent, np.arange(len(flat.parent))).astype(int)
    names = []
    for node in nodes:
        first = flat.tips[np.searchsorted(flat.tips, node)]
        if first == node:
            names.append(flat.labels[node] or f"unlabelled tip (node {node})")
        elif first == last[node]:
            names.append(f"an ancestor of {flat.labels[first]}")
        else:
            names.append(f"the ancestor of {flat.labels[first]} and {flat.labels[last[node]]}")
    return names
