"""The ``clads`` command's options for traits and clades."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dendropy_diversification as dd
from dendropy_diversification.cli import options
from dendropy_diversification.cli.messages import print_table
from dendropy_diversification.errors import InputError

if TYPE_CHECKING:
    from dendropy_diversification.clads.estimator import ClaDSEstimator
    from dendropy_diversification.trees.flat import FlatTree
    from dendropy_diversification.trees.io.reading import TreeFile

TABLES = ("shifts.csv", "trait_tests.csv", "clade_rates.csv", "clades_through_time.csv")
_MOST_CURVES = 30


def _word_or_path(text: str) -> str | Path:
    return text.lower() if text.lower() in ("genus", "nodes") else Path(text)


question_options = options.options(
    options.traits,
    click.option(
        "--clades",
        type=_word_or_path,
        metavar="FILE|genus|nodes",
        help="Groups to compare: a taxonomy, the tips' genera, or the tree's labelled nodes.",
    ),
    click.option("--clade-rank", help="That taxonomy's column; by default the family."),
)


def read(tree: "FlatTree", given: dict[str, Any]) -> dict[str, Any]:
    """The traits and clades asked for, matched to `tree`, as `write_report` takes them."""
    found: dict[str, Any] = {}
    clades, encoding = given["clades"], given["table_encoding"]
    try:
        if given["traits"]:
            chosen = {"columns": given["trait"] or None, "discrete": given["discrete"]}
            found["traits"] = dd.read_traits(given["traits"], tree, encoding=encoding, **chosen)
        if isinstance(clades, Path):
            found["clades"] = dd.read_clades(
                clades, tree, rank=given["clade_rank"], encoding=encoding
            )
        elif clades:
            found["clades"] = dd.read_clades(
                None, tree, rank="genus" if clades == "genus" else None
            )
    except InputError as error:
        message = str(error).replace("encoding=", "table_encoding=").replace("rank=", "clade_rank=")
        message = message.replace("Choose one with sheet=, or save it", "Save the right one")
        raise InputError(message.replace("columns=", "trait=")) from None
    return found


def check(trees: "TreeFile", summary_tree: "FlatTree | int | None", given: dict[str, Any]) -> None:
    """Find faults in the tables before the fit, rather than after it."""
    if (given["trait"] or given["discrete"]) and not given["traits"]:
        raise click.UsageError("--trait and --discrete need --traits.")
    if given["clade_rank"] and not isinstance(given["clades"], Path):
        raise click.UsageError("--clade-rank needs a file as --clades.")
    if not (given["traits"] or given["clades"]):
        return
    tree = given["index"] if given["burn_in"] is None else len(trees) - 1
    tree = tree if summary_tree is None else summary_tree
    try:
        tree = trees.only(tree) if tree is None or isinstance(tree, int) else tree
    except InputError:
        return  # the fit will say what is wrong with the tree
    read(tree, given)


def tables(fit: "ClaDSEstimator", asked: dict[str, Any]) -> dict[str, Any]:
    import pandas as pd

    groups = asked.get("clades")
    found = {"shifts.csv": fit.shifts(groups)} if fit.rates_vary_ and not fit.fossil_tips_ else {}
    if "traits" in asked:
        found["trait_tests.csv"] = tests = fit.trait_test(asked["traits"])
        print_table(tests.drop(columns="kind"))
    if groups is not None:
        found["clade_rates.csv"] = rates = fit.clade_rates(groups)
        largest = rates["n_tips"].nlargest(_MOST_CURVES).index
        curves = {name: fit.through_time(groups[name]) for name in largest}
        found["clades_through_time.csv"] = pd.concat(curves, names=["clade"]).reset_index()
    return found
