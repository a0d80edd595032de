"""Reading tree files."""

from typing import Any

import dendropy

from dendropy_diversification.trees.flat import FlatTree, flatten


def read_trees(path: Any) -> dendropy.TreeList:
    with open(path) as stream:
        schema = "nexus" if stream.read(6).upper() == "#NEXUS" else "newick"
    return dendropy.TreeList.get(path=path, schema=schema, preserve_underscores=True)


def read_tree(path: Any) -> dendropy.Tree:
    (tree,) = read_trees(path)
    return tree


def read_flat_tree(path: Any) -> FlatTree:
    return flatten(read_tree(path))
