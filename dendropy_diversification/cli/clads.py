"""The ``clads`` and ``compare clads`` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import dendropy_diversification as dd
from dendropy_diversification.clads.parameters import PRIOR_SETTINGS
from dendropy_diversification.cli import options, questions
from dendropy_diversification.cli.folder import Folder
from dendropy_diversification.cli.messages import Command, Exit, print_notes, stop
from dendropy_diversification.cli.options import FILE, choice, take
from dendropy_diversification.cli.priors import prior_options, take_priors
from dendropy_diversification.cli.results import (
    COMMON_FILES,
    RANKING_FILES,
    publish,
    publish_ranking,
)
from dendropy_diversification.errors import InputError, name_some

_MODELS = ("clads2", "clads1", "clads0", "birth_death", "yule")
_TABLES = ("tip_rates.csv", "branch_rates.csv", "through_time.csv", "trees.csv")
_FACTS = ("fossil_tips", "end_age", "covariates")

_tree_input = options.options(
    click.option("--example", is_flag=True, help="Use the bundled simulated tree."),
    click.option(
        "-f",
        "--sampling-fraction",
        type=options.number_or_path,
        metavar="NUMBER|FILE",
        help="The share of living species that are in the tree (by default 1), or a file: "
        "fractions by tip name, a BAMM sampling file or a taxonomy of all living species.",
    ),
    click.option("--rank", help="The taxonomy's column to count by; by default the family."),
    click.option("--fraction-column", help="The heading of the fractions, if it is unusual."),
    options.sheet,
    click.option("--table-encoding", help="The tables' encoding, if it is not UTF-8."),
    options.encoding,
    options.time_unit,
    click.option(
        "--fossil-tips", is_flag=True, help="Fit fossil tips and sampled ancestors as fossils."
    ),
    click.option("--end-age", default=0.0, help="The age of the youngest tip, if it is a fossil."),
    options.fossil_intervals,
    options.covariates,
    click.option("--prune-fossils", is_flag=True, help="Drop tips that end before the present."),
    options.min_fossil_age,
    click.option("--extend-tips", is_flag=True, help="Lengthen tips to reach the present."),
    click.option("--index", type=int, help="Use only this tree of the file, counted from 0."),
    click.option("--column", help="The column of trees, in a trace with several."),
    click.option(
        "--prior",
        type=choice("default", "maliet2020", "ronquist2021"),
        default="default",
        help="A set of priors. The next options change its parts.",
    ),
    prior_options([*(setting.name for setting in PRIOR_SETTINGS.values()), "trend"]),
    click.option(
        "--scale-log-alpha-by-sigma",
        is_flag=True,
        help="--prior-log-alpha is of log alpha / sigma.",
    ),
    click.option("--scale-mu-by-lambda0", is_flag=True, help="--prior-mu is of mu / lambda0."),
    click.option(
        "--condition",
        type=choice("survival", "none"),
        default="survival",
        help="Whether to condition on both crown lineages being sampled.",
    ),
)


def _index_or_path(text: str) -> int | Path:
    return int(text) if text.isdigit() else Path(text)


@click.command(cls=Command, short_help="A speciation rate for every branch of a dated tree.")
@click.argument("tree", type=FILE, required=False)
@options.output
@_tree_input
@click.option(
    "--model",
    type=choice(*_MODELS),
    default="clads2",
    help="clads1 has one extinction rate and clads0 none; the last two have one rate for all "
    "lineages.",
)
@click.option("--jumps", is_flag=True, help="Allow rare large shifts among the small ones.")
@click.option("--trend", is_flag=True, help="Let all speciation rise or fall steadily with time.")
@options.method
@click.option("--time-slices", "n_time_slices", default=50, help="Steps of the curves in time.")
@click.option(
    "--burn-in",
    type=options.count_or_share,
    metavar="N|SHARE",
    help="Fit a set of trees, without the first N, or a share such as 0.25 or 25%. 0 keeps all.",
)
@click.option("--thin", default=1, help="Then keep one tree in this many.")
@click.option(
    "--summary-tree",
    type=_index_or_path,
    metavar="INDEX|FILE",
    help="The tree to annotate; by default the set's maximum clade credibility tree.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Fit a set's trees on this Dask scheduler.")
@questions.question_options
@options.sampler
def clads(tree: Path | None, out: Path, overwrite: bool, **given: Any) -> None:
    """Estimate a speciation rate for every branch of the dated tree in TREE.

    TREE is Newick, Nexus, NeXML or a RevBayes trace, and may be compressed. With --burn-in, each
    tree of the file is fitted and the results are pooled. The run saves itself as it goes; the
    same command resumes it.

    \b
    Writes into DIR:
      rates.nex         the annotated tree, for FigTree, ggtree and DendroPy
      tip_rates.csv     present-day rates, beside the DR statistic
      branch_rates.csv  the rate at the start of each branch
      through_time.csv  lineages and their mean rate
      shifts.csv        clades whose rate differs from the tree around them
      effects.csv       with --covariate or --trend
      trait_tests.csv   with --traits
      clade_rates.csv   with --clades; also clades_through_time.csv
      trees.csv         for a set, each tree's own estimates
      summary.csv, report.html, fit.nc, checkpoint

    \b
    Examples:
      dendropy-diversification clads --example --out demo
      dendropy-diversification clads primates.nex --sampling-fraction 0.635 --out rates
      dendropy-diversification clads birds.tre -f taxonomy.csv --rank family --out birds
      dendropy-diversification clads birds.tre --traits traits.csv --clades genus --out birds
      dendropy-diversification clads beast.trees --burn-in 25% --thin 10 --out pooled
      dendropy-diversification clads penguins.tre --fossil-tips --out penguins
      dendropy-diversification clads tree.nex --covariate warmth=climate.csv --trend --out why
    """
    options.one_input(tree, given["example"])
    files = (*COMMON_FILES, *_TABLES, *questions.TABLES, "effects.csv", "rates.nex")
    folder = Folder(out, files, overwrite)
    settings = options.sampler_settings(given)
    settings |= take(given, "model", "method", "condition", "n_time_slices") | _prior(given)
    settings |= take(given, "jumps", "trend", "fossil_intervals")
    if given["fossil_tips"] and given["traits"]:
        raise click.UsageError("Traits are tested on living species: use --prune-fossils.")
    facts = {"sampling_fraction": _fractions(given)} | _facts(given)
    trees = _open(tree, given)
    is_set = given["burn_in"] is not None
    if is_set:
        if given["index"] is not None:
            raise click.UsageError("Give either --index, for one tree, or --burn-in, for a set.")
        facts |= take(given, "burn_in", "thin", "summary_tree")
        if isinstance(facts["summary_tree"], Path):
            facts["summary_tree"] = _open(facts["summary_tree"], given | {"column": None}).only()
    elif given["thin"] != 1 or given["summary_tree"] is not None or given["scheduler"]:
        raise click.UsageError(
            "--thin, --summary-tree and --scheduler are for a set of trees, which needs --burn-in."
        )
    subject = trees if given["index"] is None else trees.only(given["index"])
    questions.check(trees, facts.get("summary_tree"), given)
    with _workers(given["scheduler"]):
        fit = folder.resuming(
            lambda checkpoint: dd.ClaDSEstimator(checkpoint=checkpoint, **settings).fit(
                subject, **facts
            )
        )
    tables = [fit.tip_rates(), fit.branch_rates(), fit.through_time()]
    tables += [fit.trees_] if is_set else []
    asked = questions.read(fit.tree_, given)
    effects = {"effects.csv": fit.effects().reset_index()} if fit.predictors_ else {}
    publish(
        fit,
        folder,
        {"rates.nex": fit.predict(output="flat")},
        dict(zip(_TABLES, tables, strict=False)) | questions.tables(fit, asked) | effects,
        **asked,
    )
    if is_set and fit.failed_trees_:
        stop(Exit.TREES_LEFT_OUT, f"LEFT OUT: the trees at index {name_some(fit.failed_trees_)}.")


@click.command("clads", cls=Command, short_help="Rank models of a dated tree by their evidence.")
@click.argument("tree", type=FILE, required=False)
@options.output
@_tree_input
@options.models(f"One of {', '.join(_MODELS)}, with any of +jumps, +trend and +covariates.")
@options.sampler
def compare_clads(tree: Path | None, out: Path, overwrite: bool, **given: Any) -> None:
    """Fit several models to the dated tree in TREE, and rank them by Bayes factors.

    Does the tree support rates that vary between lineages (clads2, clads0), and extinction
    (clads2, birth_death), or neither (yule)? With --fossil-tips, the default models are the three
    that have extinction. With --covariate, they are clads2 with and without the covariates and a
    trend. --max-time applies to each model.

    \b
    Writes into DIR:
      comparison.csv  log evidence, log Bayes factor and probability of each model
      MODEL.nc        each model's fit
      report.html, checkpoint.MODEL

    \b
    Examples:
      dendropy-diversification compare clads --example --out models
      dendropy-diversification compare clads tree.nex -f 0.6 --model clads2 --model yule --out two
      dendropy-diversification compare clads tree.nex --model clads2 --model clads2+jumps -o jumps
    """
    from dendropy_diversification.analysis.hypotheses import hypotheses

    options.one_input(tree, given["example"])
    planned = hypotheses(given["models"] or None, _facts(given))
    files = (*RANKING_FILES, *(f"{name}.nc" for name in {*_MODELS, *planned}))
    folder = Folder(out, files, overwrite)
    settings = options.sampler_settings(given) | take(given, "condition", "fossil_intervals")
    settings |= _prior(given)
    fractions = _fractions(given)
    subject = _open(tree, given).only(given["index"])
    if settings["prior"] == "maliet2020":
        raise InputError("The prior maliet2020 is improper, so it gives no evidence to compare.")

    def fit_model(model: str) -> Any:
        own, facts = planned[model]
        fit = folder.resuming(
            lambda path: dd.ClaDSEstimator(checkpoint=path, **own, **settings).fit(
                subject, fractions, **facts
            ),
            f"checkpoint.{model}",
        )
        settings["random_state"] = fit.seed_  # so that all resolve any polytomies alike
        return fit

    publish_ranking({model: fit_model(model) for model in planned}, folder)


def _facts(given: dict[str, Any]) -> dict[str, Any]:
    if given["fossil_tips"] and (given["prune_fossils"] or given["extend_tips"]):
        raise click.UsageError("--fossil-tips keeps the tips that the other option would change.")
    return take(given, *_FACTS)


def _prior(given: dict[str, Any]) -> dict[str, Any]:
    parts = take_priors(given)
    for name, flag in (("log_alpha", "scale_log_alpha_by_sigma"), ("mu", "scale_mu_by_lambda0")):
        if f"prior__{name}" in parts:
            parts[f"prior__{flag}"] = given[flag]
        elif given[flag]:
            raise click.UsageError(f"--{flag} needs --prior-{name}.".replace("_", "-"))
    return {"prior": dd.ClaDSEstimator(prior=given["prior"]).set_params(**parts).prior}


def _fractions(given: dict[str, Any]) -> Any:
    fraction = given["sampling_fraction"]
    if isinstance(fraction, Path):
        try:
            return dd.read_sampling_fractions(
                fraction,
                encoding=given["table_encoding"],
                **take(given, "rank", "fraction_column", "sheet"),
            )
        except InputError as error:
            raise InputError(str(error).replace("encoding=", "table_encoding=")) from None
    if given["rank"] or given["fraction_column"] or given["sheet"]:
        raise click.UsageError(
            "--rank, --fraction-column and --sheet need a file as --sampling-fraction."
        )
    if fraction is not None:
        return fraction
    if given["example"]:
        return dd.datasets.TREE_SAMPLING_FRACTION
    print_notes(["Without --sampling-fraction, the tree is taken to hold every living species."])
    return 1.0


def _open(path: Path | None, given: dict[str, Any]) -> Any:
    """The file's trees, each repaired as asked when it is read."""
    from dendropy_diversification.trees.flat import FlatTree, flatten
    from dendropy_diversification.trees.io.reading import TreeFile

    if given["prune_fossils"] and given["extend_tips"]:
        raise click.UsageError("Give either --prune-fossils or --extend-tips.")

    class Repaired(TreeFile):
        def __getitem__(self, index: int) -> FlatTree:
            tree = super().__getitem__(index)
            if given["min_fossil_age"] is not None:
                tree = flatten(dd.mark_fossils(tree, given["min_fossil_age"]))
            if given["prune_fossils"]:
                return flatten(dd.prune_fossils(tree))
            return flatten(dd.extend_tips(tree)) if given["extend_tips"] else tree

    path = path or dd.datasets.example_path("tree")
    return Repaired.open(path, column=given["column"], encoding=given["encoding"])


@contextmanager
def _workers(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
        from distributed.comm import get_address_host

        # A client that fails on a malformed address would stay behind as Dask's default.
        get_address_host(scheduler)
        client = Client(scheduler)
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: pip install 'dendropy-diversification[cluster]'."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        yield
