"""Complete trees, with their extinct and unsampled lineages: drawing, building and scoring them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import xlogy

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.real_time import (
    Lineages,
    rates_at,
    unwarped,
    with_fossils,
)
from dendropy_diversification.clads.known import check_pace
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.process import inheritance
from dendropy_diversification.clads.timeline import Circumstances, Timeline
from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.trees._walks import binary_preorder, sum_over_clade
from dendropy_diversification.trees.belongings import Taxa
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.building import BuiltTree, build_tree
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import FlatTree, describe_nodes

_STATUS = np.array([None, "extinct", "unsampled", "sampled", "fossil"], dtype=object)


def daughters(parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's first and second daughter in a bifurcating tree; -1 for a tip."""
    children = np.argsort(parent[1:], kind="stable").astype(np.int32) + 1
    left, right = np.full((2, len(parent)), -1, dtype=np.int32)
    splits = parent[children[::2]]
    left[splits], right[splits] = children[::2], children[1::2]
    return left, right


def in_preorder(lineages: Lineages) -> Lineages:
    """Reorder lineages so that each clade is in one piece."""
    order = binary_preorder(*daughters(lineages["parent"]))
    ordered = {name: values[order] for name, values in lineages.items()}
    ordered["parent"] = np.r_[-1, np.argsort(order)[ordered["parent"][1:]]].astype(np.intc)
    return ordered


def with_observed(lineages: Lineages) -> Lineages:
    """Mark the lineages that have a sample at or below them. They must come parents first."""
    n_samples = sum_over_clade(lineages["parent"], lineages["fate"] >= Fate.SAMPLED)
    return lineages | {"observed": (n_samples > 0).astype(np.intc)}


def build_complete_tree(
    lineages: Lineages, labels: Sequence[str | None], output: str, taxa: Taxa | None = None
) -> BuiltTree:
    """A tree of lineages in preorder. Hidden tips are named after their status."""
    status = _STATUS[lineages["fate"]]
    labels, taken = list(labels), set(labels)
    for fate in (Fate.EXTINCT, Fate.UNSAMPLED):
        for number, tip in enumerate(np.flatnonzero(lineages["fate"] == fate), 1):
            label = f"{status[tip]}_{number}"
            while label in taken:
                label += "_"
            labels[tip] = label
    length = np.r_[np.nan, (lineages["start"] - lineages["end"])[1:]]
    annotations = {
        "rate": lineages["rate"],
        "status": status,
        "hidden": 1 - lineages["observed"],
    }
    if lineages["end"].min() > 0:  # the lengths cannot show when the clade died out
        annotations["age"] = lineages["end"]
    return build_tree(FlatTree(lineages["parent"], length, labels, taxa=taxa), annotations, output)


def complete_tree_of(
    lineages: Lineages, data: TreeData, tree: BinaryTree, parameters: Parameters, output: str
) -> BuiltTree:
    """The complete tree that a sampler of `tree` drew, with the user's tip labels."""
    flat, fossils = data.flat, data.fossils
    living = flat.tips[data.is_living]
    tip_of = np.full(len(tree.age), -1)
    tip_of[tree.node_of[living]] = living
    lineages["node"] = np.where(lineages["fate"] == Fate.SAMPLED, tip_of[lineages["branch"]], -1)
    if parameters.is_timed:
        n_lineages = len(lineages["node"])
        lineages = unwarped(lineages, data.timeline.clock_for(parameters))
        ages = data.ages[fossils]
        lineages = with_fossils(lineages, _hosts(lineages, tree.node_of[fossils], ages), ages)
        lineages["node"][n_lineages : n_lineages + len(fossils)] = fossils
        lineages["rate"] = rates_at(lineages, "start", data.timeline, parameters.effects)
    lineages = with_observed(in_preorder(lineages))
    labels = [
        flat.labels[node] if fate >= Fate.SAMPLED else None
        for node, fate in zip(lineages["node"].tolist(), lineages["fate"].tolist(), strict=True)
    ]
    return build_complete_tree(lineages, labels, output, flat.taxa)


def _hosts(lineages: Lineages, branches: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """The lineage of each branch's path at each age. Paths come first, in order of branch."""
    on_paths = lineages["branch"][lineages["observed"] > 0]
    firsts, lasts = np.searchsorted(on_paths, [branches, branches + 1])
    later = (
        np.count_nonzero(lineages["start"][first + 1 : last] >= age)
        for first, last, age in zip(firsts, lasts, ages, strict=True)
    )
    return firsts + np.fromiter(later, np.intp, len(ages))


def _annotated_rates(flat: FlatTree) -> Iterator[float]:
    for node in range(1, len(flat.parent)):
        try:
            yield float(flat.annotations[node]["rate"])
        except (KeyError, TypeError, ValueError):
            yield math.nan


def _ended_tips(flat: FlatTree, ages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that are deaths, and those that are fossils."""
    stated = np.array([str(flat.annotations[tip].get("status", "")).lower() for tip in flat.tips])
    if len(unknown := flat.tips[~np.isin(stated, ["", *_STATUS[1:]])]):
        raise InputError(
            "A tip's status must be 'sampled', 'unsampled', 'extinct' or 'fossil', unlike that of "
            f"{name_some(describe_nodes(flat, unknown))}."
        )
    is_extinct = np.where(stated == "", ages[flat.tips] > 0, stated == "extinct")
    return flat.tips[is_extinct], flat.tips[stated == "fossil"]


def complete_log_likelihood(
    flat: FlatTree, parameters: Parameters, circumstances: Circumstances
) -> float:
    """The density of a complete tree and its rates: the paper's equation 1, with lengths."""
    epsilon, mu, fossil_rate = parameters.epsilon, parameters.mu, parameters.fossil_rate
    ages = node_ages(flat) + circumstances.end_age
    if len(uneven := np.flatnonzero((flat.n_children != 0) & (flat.n_children != 2))):
        raise InputError(
            f"A complete tree must bifurcate, unlike {name_some(describe_nodes(flat, uneven))}."
        )
    rates = np.fromiter(_annotated_rates(flat), float)
    if len(unusable := 1 + np.flatnonzero(~(rates > 0) | np.isinf(rates))):
        raise InputError(
            "Every branch of a complete tree needs a positive 'rate' annotation, as augment() "
            f"gives. It is missing above {name_some(describe_nodes(flat, unusable))}."
        )
    extinct, fossils = _ended_tips(flat, ages)
    parent, length, timeline = flat.parent[1:], flat.length[1:], Timeline(circumstances, ages[0])
    log_pace, exposure = np.zeros(len(ages)), length
    if parameters.effects:
        check_pace(parameters, timeline)
        clock, log_pace = timeline.clock_for(parameters), parameters.effects @ timeline.at(ages)
        exposure = (clock.warped(ages[parent]) - clock.warped(ages[1:])) * np.exp(
            clock.log_mean_pace
        )
    x = np.r_[parameters.log_lambda0 or 0.0, np.log(rates) - log_pace[parent]]
    is_split = flat.n_children > 0
    is_split[flat.parent[fossils]] = False
    born = 1 + np.flatnonzero(is_split[parent])

    total = -(1 + epsilon) * np.exp(x[1:]) @ exposure - mu * length.sum()
    total += (x + log_pace)[1:][is_split[1:]].sum() - log_pace[flat.parent[born]].sum()
    total += xlogy(1, epsilon * np.exp(x + log_pace)[extinct] + mu).sum()
    psi = np.array(fossil_rate or [0.0])
    total += xlogy(1, psi[timeline.interval_of(ages[fossils])]).sum()
    total -= psi @ timeline.overlaps(ages[parent], ages[1:]).sum(axis=1)
    return float(total) + inheritance.log_density(x[flat.parent[born]], x[born], parameters)
