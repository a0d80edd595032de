"""What a DendroPy tree holds besides its shape, labels and annotations, to be handed back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dendropy

# Plain data, by the name of its field: see `remarks_on`.
Remarks = Mapping[str, Any]
WHOLE_TREE = -1  # the key of a tree's own remarks, beside those of its nodes

# DendroPy's own fields, and what it computes from lengths that we may have changed.
_NOT_THE_USERS = {
    "age",
    "automigrate_taxon_namespace_on_assignment",
    "length",
    "num_leaves",
    "root_distance",
    "rootedge",
}
_NODE_FIELDS = {*vars(dendropy.Node()), "_annotations"}
_EDGE_FIELDS = set(vars(dendropy.Node().edge))


@dataclass(frozen=True, eq=False, repr=False)
class Taxa:
    """A user's namespace and its Taxon objects, which the trees that we return share."""

    namespace: dendropy.TaxonNamespace
    of_tips: Mapping[str, dendropy.Taxon]
    of_clades: Mapping[str, dendropy.Taxon]

    @classmethod
    def of(cls, tree: dendropy.Tree, nodes: Sequence[dendropy.Node]) -> Self:
        of_tips: dict[str, dendropy.Taxon] = {}
        of_clades: dict[str, dendropy.Taxon] = {}
        for node in nodes:
            if node.taxon is not None and (label := node.taxon.label):
                (of_clades if node._child_nodes else of_tips)[str(label)] = node.taxon
        return cls(tree.taxon_namespace, of_tips, of_clades)

    def namespace_for(self, tips: Iterable[str | None]) -> dendropy.TaxonNamespace:
        """The user's namespace or, for a tree with further tips, a copy with the same taxa."""
        if all(tip is None or tip in self.of_tips for tip in tips):
            return self.namespace
        return dendropy.TaxonNamespace(
            list(self.namespace), is_case_sensitive=self.namespace.is_case_sensitive
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        # A pickled namespace would be a copy, shared with no tree; and taxa may lead to a whole
        # tree, which can be too deep to pickle.
        return type(None), ()


def is_unextracted(comment: object) -> bool:
    """Whether a tree's comment holds annotations that we need: our own, or a clock rate."""
    return isinstance(comment, str) and comment.startswith((" &", "&clockrate")) and "=" in comment


def _fields(owner: object) -> dict[str, Any]:
    found: dict[str, Any] = {
        name: value
        for name, value in vars(owner).items()
        if name[0] != "_" and name not in _NOT_THE_USERS and isinstance(value, str | int | float)
    }
    comments = getattr(owner, "comments", None) or ()
    if isinstance(owner, dendropy.Tree):
        comments = [comment for comment in comments if not is_unextracted(comment)]
    if comments:
        found["comments"] = [str(comment) for comment in comments]
    return found


def _is_bare(node: dendropy.Node) -> bool:
    """A quick test that passes most nodes of most trees, and none that has remarks."""
    edge = node.edge
    return (
        vars(node).keys() <= _NODE_FIELDS
        and vars(edge).keys() <= _EDGE_FIELDS
        and not (node.comments or edge.comments)
        and edge.label is None
        and (node.taxon is None or node.label is None)
    )


def remarks_on(tree: dendropy.Tree, nodes: Sequence[dendropy.Node]) -> dict[int, Remarks]:
    """Comments, weights, second labels and added attributes, for each node that has any."""
    remarks: dict[int, Remarks] = {WHOLE_TREE: {"own": own}} if (own := _fields(tree)) else {}
    for index, node in enumerate(nodes):
        if _is_bare(node):
            continue
        own, edge = _fields(node), _fields(node.edge)
        if node.taxon is not None and node.label is not None:
            own["label"] = str(node.label)
        if node.edge.label is not None:
            edge["label"] = str(node.edge.label)
        on_edge = [str(each.name) for each in getattr(node.edge, "_annotations", ())]
        if own or edge or on_edge:
            remarks[index] = {"own": own, "edge": edge, "edge_annotations": on_edge}
    return remarks


def restore(owner: object, fields: Mapping[str, Any]) -> None:
    """Put back what `remarks_on` found on a tree, node or edge."""
    for name, value in fields.items():
        setattr(owner, name, list(value) if name == "comments" else value)
