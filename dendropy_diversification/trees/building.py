"""From arrays back to DendroPy and scikit-bio trees."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dendropy
import numpy as np

from dendropy_diversification.errors import check_choice
from dendropy_diversification.trees.annotations import as_text, plain
from dendropy_diversification.trees.flat import FlatTree, collector_paused

OUTPUTS = ("dendropy", "skbio")


def annotate(
    flat: FlatTree,
    annotations: Mapping[str, Any] | None = None,
    tree_annotations: Mapping[str, Any] | None = None,
) -> FlatTree:
    """Return `flat` with annotations added, as `build_tree` takes them.

    `write_nexus` takes the result, which saves building a large tree only to write it.
    """
    annotations = annotations or {}
    merged = {
        node: kept
        for node, found in flat.annotations.items()
        if (kept := {name: value for name, value in found.items() if name not in annotations})
    }
    for name, values in annotations.items():
        if len(values) != len(flat.parent):
            raise ValueError(f"{name!r} has {len(values)} values for {len(flat.parent)} nodes.")
        for node, value in _present(values):
            merged.setdefault(node, {})[name] = value
    added = {name: plain(value) for name, value in (tree_annotations or {}).items()}
    return replace(flat, annotations=merged, tree_annotations={**flat.tree_annotations, **added})


def _present(values: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        nodes = np.flatnonzero(~np.isnan(values).reshape(len(values), -1).any(axis=1))
        yield from zip(nodes.tolist(), values[nodes].tolist(), strict=True)
        return
    for node, value in enumerate(map(plain, values)):
        items = value if isinstance(value, list) else [value]
        if all(item is not None and item == item for item in items):
            yield node, value


def build_tree(
    flat: FlatTree,
    annotations: Mapping[str, Any] | None = None,
    output: str = "dendropy",
    tree_annotations: Mapping[str, Any] | None = None,
) -> Any:
    """Build a new rooted tree.

    Parameters
    ----------
    flat : FlatTree
        Its own annotations are kept, except those named in `annotations`.
    annotations : mapping of str to array, optional
        Numbers or text for each node, of shape (n,), or (n, 2) for intervals.
        NaN and None mean that the node has no value.
    output : {"dendropy", "skbio"}
        A TreeNode holds its values in the dict ``node.annotations``, and also as attributes
        where the name is free. Its root holds ``tree_annotations``.
    tree_annotations : mapping, optional
        Values for the whole tree.
    """
    check_choice("output", output, OUTPUTS)
    with collector_paused():
        if annotations or tree_annotations:
            flat = annotate(flat, annotations, tree_annotations)
        return to_dendropy(flat) if output == "dendropy" else _to_skbio(flat)


def _lengths(flat: FlatTree) -> list[float | None]:
    return [length if length == length else None for length in flat.length.tolist()]


def to_dendropy(
    flat: FlatTree, taxon_namespace: dendropy.TaxonNamespace | None = None
) -> dendropy.Tree:
    """Build a DendroPy tree, sharing taxa by exact label with `taxon_namespace` if given."""
    if taxon_namespace is None:
        taxon_namespace = dendropy.TaxonNamespace(is_case_sensitive=True)
    # DendroPy's own look-up by label is a linear search.
    taxa = {taxon.label: taxon for taxon in taxon_namespace}
    nodes: list[dendropy.Node] = []
    rows = zip(flat.parent.tolist(), _lengths(flat), flat.labels, flat.n_children, strict=True)
    for parent, length, label, n_children in rows:
        if n_children or label is None:
            node = dendropy.Node(label=label, edge_length=length)
        else:
            if label not in taxa:
                taxa[label] = dendropy.Taxon(label)
                taxon_namespace.add_taxon(taxa[label])
            node = dendropy.Node(taxon=taxa[label], edge_length=length)
        if nodes:
            # add_child searches the siblings, which is quadratic in a wide polytomy.
            node._parent_node = nodes[parent]
            nodes[parent]._child_nodes.append(node)
        nodes.append(node)
    for index, values in flat.annotations.items():
        _add_annotations(nodes[index], values)
    tree = dendropy.Tree(taxon_namespace=taxon_namespace, is_rooted=True, label=flat.name)
    tree.seed_node = nodes[0]
    _add_annotations(tree, flat.tree_annotations)
    return tree


def _add_annotations(owner: Any, values: Mapping[str, Any]) -> None:
    add = owner.annotations.add
    for name, value in values.items():
        add(dendropy.Annotation(name, value if type(value) is float else as_text(value)))


def _to_skbio(flat: FlatTree) -> Any:
    from skbio import TreeNode

    nodes: list[Any] = []
    for parent, length, label in zip(
        flat.parent.tolist(), _lengths(flat), flat.labels, strict=True
    ):
        node = TreeNode(name=label, length=length)
        node.annotations = {}
        if nodes:
            # append walks up to the root to clear caches, which is quadratic on a ladder.
            node.parent = nodes[parent]
            nodes[parent].children.append(node)
        nodes.append(node)
    root = nodes[0]
    root.tree_annotations, root.tree_name = dict(flat.tree_annotations), flat.name
    taken = set(dir(root)) - {"support"}
    for index, values in flat.annotations.items():
        node = nodes[index]
        for name, value in values.items():
            node.annotations[name] = value = plain(value)
            if name not in taken and name.isidentifier() and not name.startswith("_"):
                setattr(node, name, value)
    return root
