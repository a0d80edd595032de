"""Trees whose tips do not all reach the present, from objects or files, made ready for a fit."""

from dataclasses import replace

import numpy as np

from dendropy_diversification.errors import InputError, check_number, suggests_keywords
from dendropy_diversification.trees.building import build_tree
from dendropy_diversification.trees.dating import FOSSIL, measured_ages, tip_status
from dendropy_diversification.trees.flat import FlatTree, Tree, is_skbio_tree
from dendropy_diversification.trees.fossil_tips import tree_of_tips
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat


def _like(tree: TreeOrPath, flat: FlatTree) -> Tree:
    if isinstance(tree, FlatTree):
        return flat
    return build_tree(flat, output="skbio" if is_skbio_tree(tree) else "dendropy")


@suggests_keywords
def prune_fossils(tree: TreeOrPath) -> Tree:
    """Return a new tree of the tips that reach the present.

    Nodes left with one child are removed, and the root becomes the living species' crown.
    The remaining nodes keep their ages, labels and annotations.

    Parameters
    ----------
    tree : dendropy.Tree, skbio.TreeNode or path
        A dated tree whose youngest tip is at the present. It is not changed.

    Returns
    -------
    dendropy.Tree or skbio.TreeNode
        A TreeNode if one was given.

    Raises
    ------
    InputError
        If a tip ends so near the present that it may be alive. See `mark_fossils`.

    Examples
    --------
    >>> import dendropy
    >>> tree = dendropy.Tree.get(data="((A:2,F:1):3,B:5);", schema="newick")
    >>> dd.prune_fossils(tree).as_string("newick").strip()
    '[&R] (A:5.0,B:5.0);'
    """
    flat = as_flat(tree)
    ages, living = tip_status(flat)
    if living.sum() < 2:
        raise InputError(
            f"Only {flat.labels[int(np.argmax(living))]} reaches the present, so no tree is left "
            "without the other tips. If they are not all fossils, the tree is not dated: "
            "date it first."
        )
    return _like(tree, tree_of_tips(flat, ages, living))


@suggests_keywords
def extend_tips(tree: TreeOrPath) -> Tree:
    """Return a new tree whose terminal branches all reach the youngest tip's age.

    Use it only when every tip is a living species and the tree is dated.

    Parameters
    ----------
    tree : dendropy.Tree, skbio.TreeNode or path
        It is not changed.

    Returns
    -------
    dendropy.Tree or skbio.TreeNode
        A TreeNode if one was given.

    Examples
    --------
    >>> import dendropy
    >>> tree = dendropy.Tree.get(data="((A:20,B:19.5):30,C:50);", schema="newick")
    >>> dd.extend_tips(tree).as_string("newick").strip()
    '[&R] ((A:20.0,B:20.0):30.0,C:50.0);'
    """
    flat = as_flat(tree)
    length = flat.length.copy()
    length[flat.tips] += measured_ages(flat)[1][flat.tips]
    return _like(tree, replace(flat, length=length))


@suggests_keywords
def mark_fossils(tree: TreeOrPath, min_age: float = 0.0) -> Tree:
    """Return a new tree that says which of the tips short of the present are fossils.

    A tip that ends just before the present may be a young fossil or a living species whose branch
    was cut short. Fits and `prune_fossils` refuse to guess; they accept the tree returned here.

    Parameters
    ----------
    tree : dendropy.Tree, skbio.TreeNode or path
        A dated tree whose youngest tip is at the present. It is not changed.
    min_age : float
        In the tree's unit of time. Younger tips are alive, and are extended to the present. The
        others that fall short by more than rounding get the annotation ``fossil=true``.

    Returns
    -------
    dendropy.Tree or skbio.TreeNode
        A TreeNode if one was given.

    Examples
    --------
    B is a living species that ends 0.03 short, and C a fossil of age 0.1:

    >>> import dendropy
    >>> tree = dendropy.Tree.get(data="(((A:2,B:1.97):2,C:3.9):6,D:10);", schema="newick")
    >>> living = dd.prune_fossils(dd.mark_fossils(tree, min_age=0.05))
    >>> [tip.taxon.label for tip in living.leaf_node_iter()]
    ['A', 'B', 'D']
    """
    min_age = check_number("min_age", min_age)
    flat = as_flat(tree)
    ages, raw = measured_ages(flat)
    short = flat.tips[ages[flat.tips] > 0]
    # An age is a difference of sums, so one that equals `min_age` can come out just below it.
    is_fossil = ages[short] >= min_age * (1 - 1e-9)
    length = flat.length.copy()
    length[short[~is_fossil]] += raw[short[~is_fossil]]
    annotations = dict(flat.annotations)
    for tip in short[is_fossil].tolist():
        annotations[tip] = {**annotations.get(tip, {}), FOSSIL: True}
    return _like(tree, replace(flat, length=length, annotations=annotations))
