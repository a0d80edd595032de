"""From arrays back to DendroPy and scikit-bio trees."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import dendropy
import numpy as np

from dendropy_diversification.collector import collector_paused
from dendropy_diversification.errors import check_choice
from dendropy_diversification.trees.annotations import as_text, plain
from dendropy_diversification.trees.belongings import WHOLE_TREE, restore
from dendropy_diversification.trees.flat import FlatTree

if TYPE_CHECKING:
    import skbio

#: What `output` chooses between.
BuiltTree: TypeAlias = "dendropy.Tree | skbio.TreeNode"

OUTPUTS = ("dendropy", "skbio")
_THEIRS = "input_"


def annotate(
    flat: FlatTree,
    annotations: Mapping[str, Any] | None = None,
    tree_annotations: Mapping[str, Any] | None = None,
) -> FlatTree:
    """Return `flat` with annotations added, as `build_tree` takes them.

    The tree's own annotations that would clash are kept under the prefix ``input_``. Only those
    of an earlier call are replaced, which is known by the ``<model>_version`` that it left.

    `write_nexus` takes the result, which saves building a large tree only to write it.
    """
    annotations = annotations or {}
    marks = [name for name in tree_annotations or () if name.endswith("_version")]
    is_repeat = any(mark in flat.tree_annotations for mark in marks)
    replaced = set(annotations if is_repeat else ())
    present = {name for found in flat.annotations.values() for name in found} - replaced
    renamed = _out_of_the_way(present, annotations.keys())
    merged = {
        node: kept
        for node, found in flat.annotations.items()
        if (kept := {renamed.get(name, name): found[name] for name in found if name in present})
    }
    for name, values in annotations.items():
        if len(values) != len(flat.parent):
            raise ValueError(f"{name!r} has {len(values)} values for {len(flat.parent)} nodes.")
        for node, value in _present(values):
            merged.setdefault(node, {})[name] = value
    added = {name: plain(value) for name, value in (tree_annotations or {}).items()}
    remarks = {
        node: {**found, "edge_annotations": [renamed.get(name, name) for name in on_edge]}
        if (on_edge := found.get("edge_annotations"))
        else found
        for node, found in flat.remarks.items()
    }
    tree_annotations = {**flat.tree_annotations, **added}
    return replace(flat, annotations=merged, tree_annotations=tree_annotations, remarks=remarks)


def _out_of_the_way(theirs: Set[str], ours: Set[str]) -> dict[str, str]:
    """New names for the user's annotations that could be taken for ours.

    A quantity moves with its summaries: ``rate`` with ``rate_median`` and ``rate_range``.
    """

    def family(names: Set[str], stem: str) -> set[str]:
        return {name for name in names if name == stem or name.startswith(f"{stem}_")}

    renamed: dict[str, str] = {}
    for stem in sorted(ours, key=len):
        # Their branch_colour may stand beside our branch, but not their rate_range beside a
        # rate that has summaries of its own.
        if stem in theirs or len(family(ours, stem)) > 1:
            prefix = _THEIRS
            while family(theirs, prefix + stem):
                prefix += _THEIRS
            renamed = {name: prefix + name for name in family(theirs, stem)} | renamed
    return renamed


def _present(values: np.ndarray | Sequence[object]) -> Iterator[tuple[int, Any]]:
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
) -> BuiltTree:
    """Build a new rooted tree.

    Parameters
    ----------
    flat : FlatTree
        Its own annotations are kept, as by `annotate`.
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
    """Build a DendroPy tree on the taxa of the user's tree, or else of `taxon_namespace`."""
    of_clades: Mapping[str, dendropy.Taxon] = {}
    if flat.taxa is not None:
        taxon_namespace = flat.taxa.namespace_for(flat.labels[tip] for tip in flat.tips.tolist())
        taxa, of_clades = dict(flat.taxa.of_tips), flat.taxa.of_clades
    else:
        if taxon_namespace is None:
            taxon_namespace = dendropy.TaxonNamespace(is_case_sensitive=True)
        # DendroPy's own look-up by label is a linear search.
        taxa = {taxon.label: taxon for taxon in taxon_namespace}
    nodes: list[dendropy.Node] = []
    rows = zip(flat.parent.tolist(), _lengths(flat), flat.labels, flat.n_children, strict=True)
    for parent, length, label, n_children in rows:
        if n_children and label and label in of_clades:
            node = dendropy.Node(taxon=of_clades[label], edge_length=length)
        elif n_children or label is None:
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
        if on_edge := flat.remarks.get(index, {}).get("edge_annotations"):
            _add_annotations(nodes[index].edge, {n: values[n] for n in values if n in on_edge})
            values = {name: values[name] for name in values if name not in on_edge}
        _add_annotations(nodes[index], values)
    tree = dendropy.Tree(taxon_namespace=taxon_namespace, is_rooted=True, label=flat.name)
    tree.seed_node = nodes[0]
    _add_annotations(tree, flat.tree_annotations)
    for index, remarks in flat.remarks.items():
        if index == WHOLE_TREE:
            restore(tree, remarks["own"])
        else:
            restore(nodes[index], remarks["own"])
            restore(nodes[index].edge, remarks["edge"])
    return tree


def _add_annotations(
    owner: dendropy.Tree | dendropy.Node | dendropy.Edge, values: Mapping[str, Any]
) -> None:
    new = [
        dendropy.Annotation(name, value if type(value) is float else as_text(value))
        for name, value in values.items()
    ]
    # Adding them one by one would check each for being there already, at twice the cost.
    own = owner.annotations
    own._item_list += new
    own._item_set.update(new)


def _to_skbio(flat: FlatTree) -> "skbio.TreeNode":
    from skbio import TreeNode

    nodes: list[TreeNode] = []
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
