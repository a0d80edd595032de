"""The features of ClaDS, for `benchmarks.features`."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import skbio

import dendropy_diversification as dd
from benchmarks.feature_ways import OF_ANY_FIT, SETTINGS, Case, Way, drawn, imports, on_trees, row

# A tree and its sampling fraction.
INPUTS = {"small": ("primates.nex", 0.635), "large": ("large/birds_6670.nex", 0.6675)}
KNOWN = {"lambda0": 0.2, "sigma": 0.2, "alpha": 0.9, "epsilon": 0.1}
RUN = "{path} -f {fraction} --seed 1 --jobs 1 --out {out}"


class TreeCase(Case):
    def __init__(self, size: str, data: Path, folder: Path) -> None:
        super().__init__(folder)
        tree, self.fraction = INPUTS[size]
        self.path = data / "trees" / tree
        self.tree = dd.read_tree(self.path)
        self.node = skbio.TreeNode.read(str(self.path), format="nexus")
        self.tips = [tip.taxon.label for tip in self.tree.leaf_node_iter()]
        self.n_tips = len(self.tips)

    def _fitted(self) -> dd.ClaDSEstimator:
        return dd.ClaDSEstimator(**SETTINGS).fit(self.tree, self.fraction)

    @cached_property
    def complete(self) -> object:
        return self.tree.diversification.augment(**KNOWN, random_state=1)

    @cached_property
    def complete_node(self) -> skbio.TreeNode:
        return self.node.diversification.augment(**KNOWN, random_state=1)

    @cached_property
    def traits(self) -> Path:
        """Two continuous traits and one of three states."""
        walks = np.random.default_rng(1).normal(size=(self.n_tips, 3)).cumsum(axis=0)
        table = pd.DataFrame(walks, pd.Index(self.tips, name="species"), ["x", "y", "state"])
        table["state"] = pd.qcut(table["state"], 3, labels=["a", "b", "c"])
        table.to_csv(path := self._folder / "traits.csv")
        return path

    @cached_property
    def genera(self) -> dict[str, list[str]]:
        return dd.read_clades(None, self.tree, rank="genus")


def fitting(**settings: object) -> Way:
    return lambda path, fraction: dd.ClaDSEstimator(**SETTINGS, **settings).fit(path, fraction)


FEATURES = {
    "imports": row(
        imports("dd.ClaDSEstimator"),
        imports("pass"),
        imports("import dendropy_diversification.skbio"),
        "--help",
    ),
    "read a tree": row(
        lambda path: dd.read_tree(path),
        node=lambda path: skbio.TreeNode.read(str(path), format="nexus"),
    ),
    "fit": row(
        fitting(),
        lambda tree, fraction: tree.diversification.clads(fraction, **SETTINGS),
        lambda node, fraction: node.diversification.clads(fraction, **SETTINGS),
        f"clads {RUN}",
    ),
    "fit constant rates": row(
        fitting(model="birth_death"), command=f"clads {RUN} --model birth_death"
    ),
    "compare two models": row(
        lambda tree, fraction: dd.compare(
            tree, sampling_fraction=fraction, models=["yule", "clads0"], **SETTINGS
        ),
        command=f"compare {RUN} --model yule --model clads0",
    ),
    "tables of rates": row(lambda fit: (fit.tip_rates(), fit.branch_rates(), fit.through_time())),
    "predict another tree": row(
        lambda fit, tree, fraction: fit.predict(tree, fraction),
        node=lambda fit, node, fraction: fit.predict(node, fraction, output="skbio"),
    ),
    "score another tree": row(
        lambda fit, tree, fraction: fit.score(tree, fraction),
        node=lambda fit, node, fraction: fit.score(node, fraction),
    ),
    "draw a complete tree": row(lambda fit: fit.sample_trees(1))
    | on_trees("augment", **KNOWN, random_state=1),
    "likelihood": on_trees("log_likelihood", **KNOWN),
    "likelihood of a complete tree": row(
        accessor=lambda complete: complete.diversification.complete_log_likelihood(**KNOWN),
        node=lambda complete_node: complete_node.diversification.complete_log_likelihood(**KNOWN),
    ),
    "DR": on_trees("dr"),
    "test three traits": row(lambda fit, traits: fit.trait_test(traits)),
    "rates of all genera": row(lambda fit: fit.clade_rates(rank="genus")),
    "a clade through time": row(lambda fit, tips: fit.through_time(tips[: len(tips) // 4])),
    "shifts": row(lambda fit: fit.shifts()),
    "simulate a tree": row(
        lambda n_tips: dd.simulate_clads(n_tips=n_tips, **KNOWN, random_state=1),
        command="simulate clads --tips {n_tips} --seed 1 --out {out}",
    ),
    "plot the tree": row(lambda fit, out: drawn(dd.plot.tree, out, fit, layout="fan")),
    "plot it with rings": row(
        lambda fit, out, traits, genera: drawn(
            dd.plot.tree, out, fit, traits=traits, clades=genera, shifts=True
        )
    ),
    **OF_ANY_FIT,
}
