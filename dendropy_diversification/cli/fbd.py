"""The ``fbd`` and ``compare fbd`` commands."""

from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dendropy_diversification as dd
from dendropy_diversification.cli import hypotheses, options
from dendropy_diversification.cli.folder import Folder
from dendropy_diversification.cli.messages import Command
from dendropy_diversification.cli.options import FILE, choice, number_or_word, take
from dendropy_diversification.cli.priors import prior_options, take_priors
from dendropy_diversification.cli.results import (
    COMMON_FILES,
    FOSSIL_ANSWERS,
    RANKING_FILES,
    fossil_answers,
    publish,
    publish_ranking,
)
from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.parameters import PRIOR_SETTINGS

if TYPE_CHECKING:
    from dendropy_diversification.fossils.record import FossilRecord
    from dendropy_diversification.trees.flat import FlatTree

_FILES = (
    *COMMON_FILES,
    *FOSSIL_ANSWERS,
    "ranges.nex",
    "rates.nex",
    "rates.csv",
    "taxa.csv",
    "diversity.csv",
    "dropped.csv",
)
_RANKS = ("auto", "species", "genus", "family", "order", "class", "phylum", "none")
_READER_OPTIONS = (
    "rank",
    "extant",
    "unmarked",
    "bins",
    "columns",
    "time_unit",
    "drop_invalid",
    "sheet",
    "decimal",
)


def _intervals(text: str) -> str | float | list[float] | Path | None:
    if text.lower() in ("auto", "stages", "epochs", "periods"):
        return text.lower()
    if text.lower() in ("none", "constant"):
        return None
    if Path(text).expanduser().is_file():
        return Path(text)
    # One number alone is a boundary.
    word, _, width = text.partition("=")
    try:
        return float(width) if word.strip().lower() == "width" else options.numbers(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not auto, stages, epochs, periods, none, a width such as width=5, "
            "a list of ages or a file."
        ) from None


def _role_and_heading(text: str) -> tuple[str, str | None]:
    role, equals, heading = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not ROLE=HEADING, such as taxon=Species.")
    return role, heading or None


_record_input = options.options(
    click.option("--example", is_flag=True, help="Use the bundled simulated record."),
    click.option(
        "--intervals",
        type=_intervals,
        default="auto",
        metavar="NAME|width=W|AGES|FILE",
        help="auto, stages, epochs, periods, none (constant rates), an even width such as width=5, "
        "boundary ages such as 66,23.03, or a file of them, such as PyRate's epoch file.",
    ),
    click.option(
        "--sampling",
        type=choice("auto", "occurrences", "ranges", "presence"),
        default="auto",
        help="Use every fossil, first and last appearances, or presence in bins. Where a table has "
        "one row a taxon, this also says what its two ages mean.",
    ),
    click.option(
        "--extant-sampling",
        type=number_or_word,
        default="auto",
        metavar="P|with_fossils",
        help="The chance that a living species is listed as alive.",
    ),
    click.option(
        "--start-age",
        type=number_or_word,
        default="auto",
        metavar="AGE|none",
        help="The old limit of the search for fossils; none follows the clade from its origin.",
    ),
    click.option(
        "--end-age", type=number_or_word, default="auto", metavar="AGE", help="The young limit."
    ),
    click.option(
        "--condition",
        type=choice("sampling", "none"),
        default="sampling",
        help="Whether to condition on the clade leaving a sample.",
    ),
    click.option(
        "--n-living",
        type=click.IntRange(0),
        metavar="N",
        help="The number of species alive today, with fossils or without.",
    ),
    click.option(
        "--effort", type=FILE, help="A table of ages and the collecting per unit of time at each."
    ),
    hypotheses.flags,
    prior_options(setting.name for setting in PRIOR_SETTINGS.values()),
    click.option(
        "--prior-pulse-chance",
        "prior__pulse_chance",
        type=float,
        metavar="P",
        help="The chance of a pulse of extinction at each boundary; 0 for none.",
    ),
    click.option(
        "--prior-bin-effort/--no-prior-bin-effort",
        "prior__bin_effort",
        default=None,
        help="Whether each dating bin has its own effort of collecting, as by default.",
    ),
    click.option("--rank", type=choice(*_RANKS), default="auto", help="The rank of the taxa."),
    click.option(
        "--extant", type=FILE, metavar="FILE|none", help="The living taxa, one on each line."
    ),
    click.option(
        "--unmarked",
        type=choice("unknown", "extinct"),
        default="unknown",
        help="The status of the taxa for which the table gives none.",
    ),
    click.option(
        "--bins", type=FILE, help="A table of name, max_age and min_age for named intervals."
    ),
    click.option(
        "--column",
        "columns",
        type=_role_and_heading,
        multiple=True,
        metavar="ROLE=HEADING",
        help="A heading that is not recognised, such as taxon=Art. May be repeated.",
    ),
    click.option(
        "--time-unit",
        type=choice("Ma", "ka", "years"),
        help="The unit of the ages, where the table does not say. By default Ma.",
    ),
    click.option("--drop-invalid", is_flag=True, help="Leave out faulty rows rather than stop."),
    click.option("--decimal", type=choice(".", ","), help="The decimal mark, if it is unclear."),
    options.sheet,
    options.encoding,
)


@click.command(cls=Command, short_help="Rates through time from a fossil record.")
@click.argument("file", type=FILE, required=False)
@options.output
@_record_input
@click.option("--tree", "is_tree", is_flag=True, help="FILE is a dated tree, if that is unclear.")
@options.min_fossil_age
@options.method
@options.sampler
def fbd(file: Path | None, out: Path, overwrite: bool, example: bool, **given: Any) -> None:
    """Speciation, extinction and fossilisation rates through time, from the fossils in FILE.

    FILE is from the Paleobiology Database, NOW, Neotoma, Neptune, GBIF, PyRate or RevBayes; or your
    own table or workbook with the columns taxon, min_age and max_age; or a dated tree with fossil
    tips. The run saves itself as it goes; the same command resumes it.

    \b
    Writes into DIR:
      rates.csv      the rates by interval, beside the classical estimates
      taxa.csv       each taxon's attachment, origination and extinction age
      diversity.csv  the number of species through time, all and sampled
      pulses.csv     the chance and size of a pulse of extinction at each boundary
      shifts.csv     the ages at which a rate changed
      effects.csv    the effects of covariates, traits, diversity and age, if asked for
      strays.csv     each fossil's chance of having a wrong name or age
      dropped.csv    the rows that were dropped or merged, and why
      ranges.nex     the ranges as an annotated tree (rates.nex for a dated tree)
      summary.csv, report.html, fit.nc, checkpoint

    \b
    Examples:
      dendropy-diversification fbd --example --out demo
      dendropy-diversification fbd pbdb_data.csv --intervals stages --rank genus --out skyline
      dendropy-diversification fbd ranges.xlsx --sampling ranges --intervals 66,23.03 --out three
      dendropy-diversification fbd cats.csv --covariate warmth=temp.csv --traits mass.csv --out why
    """
    from dendropy_diversification.fbd import sources

    options.one_input(file, example)
    folder = Folder(out, _FILES, overwrite)
    is_tree = given.pop("is_tree") or sources.is_tree(file, given["encoding"])
    record = _read(file or dd.datasets.example_path("fossils"), is_tree, given)
    settings = _settings(record, given) | take(given, "method")
    own, facts = hypotheses.arguments(hypotheses.read(record, given))
    fit = folder.resuming(
        lambda checkpoint: dd.FBDRangeEstimator(checkpoint=checkpoint, **own, **settings).fit(
            record, **facts, **given
        )
    )
    tables = {"rates.csv": fit.rates(), "diversity.csv": fit.diversity(), **fossil_answers(fit)}
    if not is_tree:
        tables["taxa.csv"] = fit.taxa()
    if fit.unit_:
        tables = {name: table.assign(unit=fit.unit_) for name, table in tables.items()}
    if isinstance(record, dd.FossilRecord):
        tables["dropped.csv"] = record.dropped
    publish(fit, folder, {"rates.nex" if is_tree else "ranges.nex": fit.predict()}, tables)


@click.command("fbd", cls=Command, short_help="Rank hypotheses about a fossil record.")
@click.argument("file", type=FILE, required=False)
@options.output
@_record_input
@options.models("none, or any of covariates, rivals, traits, diversity and age, joined by +.")
@options.sampler
def compare_fbd(file: Path | None, out: Path, overwrite: bool, example: bool, **given: Any) -> None:
    """Fit the range model to the fossils in FILE under several hypotheses, and rank them.

    The hypotheses are those of --covariate, --rival, --traits, --diversity-dependence and
    --age-dependence; without any, the last two. By default each is fitted alone, and so are all
    together and none. Several curves, rivals or traits count as one hypothesis. Each model takes
    about as long as the fbd command, and --max-time applies to each.

    \b
    Writes into DIR:
      comparison.csv  log evidence, log Bayes factor and probability of each model
      MODEL.nc        each model's fit
      report.html, checkpoint.MODEL

    \b
    Examples:
      dendropy-diversification compare fbd cats.csv --covariate temp.csv --traits mass.csv -o why
      dendropy-diversification compare fbd cats.csv --model none --model age --out age
    """
    from dendropy_diversification.analysis.hypotheses import (
        RANGE_PARTS,
        range_hypotheses,
        range_name,
    )
    from dendropy_diversification.fbd import sources

    options.one_input(file, example)
    if sources.is_tree(file, given["encoding"]):
        raise InputError(
            f"{file} is a tree, for which the range model gives no evidence. Give a table of "
            "fossils, or rank models of the tree with: compare clads --fossil-tips."
        )
    record = _read(file or dd.datasets.example_path("fossils"), False, given)
    # The chain, which is the default for the published model, gives no evidence.
    settings = _settings(record, given) | {"method": "quadrature"}
    asked = hypotheses.read(record, given)
    planned = range_hypotheses(given.pop("models"), asked)
    possible = (c for n in range(len(RANGE_PARTS) + 1) for c in combinations(RANGE_PARTS, n))
    folder = Folder(out, (*RANKING_FILES, *(f"{range_name(c)}.nc" for c in possible)), overwrite)

    def fit_model(model: str) -> Any:
        own, facts = hypotheses.arguments({part: asked.get(part) for part in planned[model]})
        fit = folder.resuming(
            lambda path: dd.FBDRangeEstimator(checkpoint=path, **own, **settings).fit(
                record, **facts, **given
            ),
            f"checkpoint.{model}",
        )
        settings["random_state"] = fit.seed_  # so that one --seed repeats them all
        return fit

    fits = {model: fit_model(model) for model in planned}
    names = dict.fromkeys(name for fit in fits.values() for name in fit.hypotheses_.predictors)
    publish_ranking(fits, folder, {"Predictors": ", ".join(names)} if names else None)


def _settings(record: "FossilRecord | FlatTree", given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that every model of the record shares, and return them as settings."""
    settings = options.sampler_settings(given) | take(given, "intervals", "sampling", "condition")
    if parts := take_priors(given):
        settings["prior"] = dd.FBDRangeEstimator().set_params(**parts).prior
    if isinstance(settings["intervals"], Path):
        unit = record.unit if isinstance(record, dd.FossilRecord) else given["time_unit"]
        settings["intervals"] = dd.read_intervals(settings["intervals"], time_unit=unit)
    return settings


def _read(file: Path, is_tree: bool, given: dict[str, Any]) -> "FossilRecord | FlatTree":
    from dendropy_diversification.fossils.io.assembly import UnsettledSampling

    encoding, reader = given.pop("encoding"), take(given, *_READER_OPTIONS)
    min_fossil_age = given.pop("min_fossil_age", None)
    if is_tree:
        given["time_unit"] = reader.pop("time_unit")
        if any(value and value not in ("auto", "unknown") for value in reader.values()):
            raise click.UsageError("Options for reading a table cannot go with a tree.")
        tree = dd.read_tree(file, output="flat", encoding=encoding)
        return tree if min_fossil_age is None else dd.mark_fossils(tree, min_fossil_age)
    if min_fossil_age is not None:
        raise click.UsageError("--min-fossil-age is for a tree, not a table.")
    reader |= {"columns": dict(reader["columns"]), "encoding": encoding}
    if reader["rank"] == "none":
        reader["rank"] = None
    if reader["extant"] == Path("none"):
        reader["extant"] = []
    try:
        record = dd.read_fossils(file, **reader)
    except UnsettledSampling:
        if given["sampling"] == "auto":
            raise
        record = None
    # A matrix of 0 and 1 is read as presences, unless the user says that they are counts.
    if record is None or (record.sampling, given["sampling"]) == ("presence", "occurrences"):
        record = dd.read_fossils(file, sampling=given["sampling"], **reader)
    return record
