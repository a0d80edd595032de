"""The report of a simulation."""

from collections import Counter
from functools import partial

from dendropy_diversification import plot
from dendropy_diversification.clads.simulation.forward import SimulatedTree
from dendropy_diversification.fbd.simulation.forward import SimulatedFossils
from dendropy_diversification.plot.fossils import ranges_size
from dendropy_diversification.plot.trees import tree_size
from dendropy_diversification.report import markup, methods, methods_fbd
from dendropy_diversification.report.figures import panel
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import flatten

_MOST_DRAWN_TIPS = 100_000


def tree_sections(simulated: SimulatedTree, unit: str | None) -> list[str]:
    complete, reconstructed = map(flatten, simulated)
    fates = Counter(complete.annotations[tip]["status"] for tip in complete.tips.tolist())
    found: dict[str, object] = {
        f"{fate.capitalize()} tips": fates[fate] for fate in ("sampled", "unsampled", "extinct")
    }
    found |= {"Fossils": fates["fossil"]} if fates["fossil"] else {}
    crown_age = reconstructed.annotations[0].get("age", node_ages(reconstructed)[0])
    found["Crown age"] = markup.cell(crown_age, 4)
    trees = {
        "The reconstructed tree, with the true rate at the start of each branch.": reconstructed,
        "The complete tree, with the true rate of every lineage.": complete,
    }
    pictures = (
        panel(
            partial(plot.tree, tree, time_unit=unit),
            tree_size(len(tree.tips), "rectangular"),
            caption,
        )
        for caption, tree in trees.items()
        if len(tree.tips) <= _MOST_DRAWN_TIPS
    )
    return [
        markup.section("What was simulated", markup.facts(found), *pictures),
        methods.section(methods.simulated_tree()),
    ]


def fossil_sections(simulated: SimulatedFossils, unit: str | None) -> list[str]:
    record, history = simulated
    n_taxa = record.occurrences["taxon"].nunique()
    found = {
        "Species": len(history),
        "Species in the record": n_taxa,
        "Fossils": history["n_fossils"].sum(),
        "The record keeps": methods_fbd.SCHEMES[record.sampling],
    }
    chart = panel(
        partial(plot.ranges, record, time_unit=unit),
        ranges_size(n_taxa),
        "The simulated ranges. Fossils are drawn at the midpoints of their age bounds.",
    )
    truth = markup.folded("The true history of each species", markup.table(history))
    return [
        markup.section("What was simulated", markup.facts(found), chart, truth),
        methods.section(methods_fbd.simulated_fossils()),
    ]
