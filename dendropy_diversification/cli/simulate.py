"""The ``simulate`` commands."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import dendropy_diversification as dd
from dendropy_diversification.clads.parameters import PARAMETERS
from dendropy_diversification.cli import options
from dendropy_diversification.cli.folder import Folder, Writers, table_writers
from dendropy_diversification.cli.messages import Command
from dendropy_diversification.cli.options import choice, number_or_word, numbers
from dendropy_diversification.cli.results import write_report


def _report(simulated: Any, given: dict[str, Any]) -> Writers:
    facts = {name: value for name, value in given.items() if value is not None}
    return {"report.html": partial(write_report, simulated, facts=facts)}


def _with_seed(given: dict[str, Any]) -> dict[str, Any]:
    from dendropy_diversification.inference.runtime.streams import resolve_seed

    return given | {"random_state": resolve_seed(given["random_state"])}


_SIMULATED = {"lambda0": 0.2, "sigma": 0.2, "alpha": 0.9, "epsilon": 0.1}
_CAUSES = {
    "speciation": "a covariate or of diversity",
    "extinction": "a covariate, a trait or diversity",
    "fossil": "a covariate or a trait",
}


def _rates(text: str) -> float | list[float]:
    rates = numbers(text)
    return rates[0] if len(rates) == 1 else rates


def _bins(text: str) -> str | list[float]:
    return text.lower() if text.isalpha() else numbers(text)


def _pairs(text: str) -> dict[str, float]:
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not NAME=NUMBER, or several between commas.") from None


def _pulses(text: str) -> dict[float, float]:
    try:
        return {float(age): killed for age, killed in _pairs(text).items()}
    except ValueError:
        raise ValueError(f"{text!r} is not AGE=SHARE, such as 66=0.75.") from None


@click.group(short_help="Simulate a tree or a fossil record with known rates.")
def simulate() -> None:
    """Simulate data with known rates, to learn what a fit can recover.

    \b
    Examples:
      dendropy-diversification simulate clads --tips 200 --out simulated
      dendropy-diversification simulate fbd --start-age 50 --kappa 20 --out simulated
    """


@simulate.command(cls=Command, short_help="A dated tree under ClaDS.")
@options.output
@click.option("--tips", "n_tips", type=int, help="The number of sampled tips.")
@click.option("--age", type=float, help="Or the crown age.")
@options.options(
    *(
        click.option(f"--{name}", default=value, help=f"It is {PARAMETERS[name].meaning}.")
        for name, value in _SIMULATED.items()
    )
)
@click.option("--mu", type=float, help="An extinction rate for all lineages; set --epsilon 0.")
@click.option("--fossil-rate", type=_rates, metavar="RATES", help="Oldest interval first.")
@options.fossil_intervals
@options.covariates
@click.option(
    "--effects",
    type=options.named_numbers,
    metavar="NAME=EFFECT,...",
    help="Change in log speciation rate per unit of each covariate, or of 'time' since the crown.",
)
@click.option("--jump-probability", type=float, help="The chance that a daughter's rate jumps.")
@click.option("--jump-sigma", type=float, help="The standard deviation of a jump in log rate.")
@click.option("-f", "--sampling-fraction", default=1.0, help="A species' chance to be sampled.")
@options.seed
def clads(out: Path, overwrite: bool, **given: Any) -> None:
    """Simulate a dated tree under ClaDS, to a number of tips or to a crown age.

    --mu, --fossil-rate and --effects need --age.

    \b
    Writes into DIR:
      tree.nex           the sampled tips, with true_rate and true_tip_rate
      complete_tree.nex  with the extinct and unsampled lineages too
      report.html

    \b
    Example:
      dendropy-diversification simulate clads --tips 200 --sigma 0.3 -f 0.8 --seed 1 --out sim
      dendropy-diversification clads sim/tree.nex -f 0.8 --out sim/fit
    """
    if (given["n_tips"] is None) == (given["age"] is None):
        raise click.UsageError("Give either --tips or --age.")
    folder = Folder(out, ("tree.nex", "complete_tree.nex", "report.html"), overwrite)
    given = {name: value for name, value in _with_seed(given).items() if value is not None}
    trees = dd.simulate_clads(**given)
    truth = {name: given[name] for name in (*PARAMETERS, "sampling_fraction") if name in given}
    given.pop("covariates", None)  # a report is passed on, and these are paths
    for tree in trees:
        for name, value in truth.items():
            tree.annotations.add_new(f"true_{name}", value)
        tree.annotations.add_new("seed", str(given["random_state"]))
    folder.write(
        {
            "tree.nex": partial(dd.write_nexus, trees.reconstructed),
            "complete_tree.nex": partial(dd.write_nexus, trees.complete),
            **_report(trees, given),
        }
    )
    n_tips = len(trees.reconstructed.taxon_namespace)
    click.echo(f"Simulated {n_tips:,} sampled tips, with --seed {given['random_state']}.")
    ages = [tip.annotations.get_value("age", 0) for tip in trees.reconstructed.leaf_node_iter()]
    if min(ages):
        click.echo(f"No tip is alive. Fit the tree with --fossil-tips --end-age {min(ages):.8g}.")


@simulate.command(cls=Command, short_help="A fossil record under the birth–death model.")
@options.output
@click.option("--start-age", type=float, required=True, help="When the process starts.")
@click.option("--end-age", default=0.0, help="When it stops.")
@click.option("--kappa", type=float, help="Mean number of species at the start; else there is one.")
@click.option("--speciation", type=_rates, default="0.2", metavar="RATES", help="Per species.")
@click.option("--extinction", type=_rates, default="0.15", metavar="RATES", help="Per species.")
@click.option("--fossil", type=_rates, default="0.3", metavar="RATES", help="Finds per species.")
@click.option("--intervals", type=numbers, metavar="AGES", help="Ages at which the rates change.")
@click.option("--fossil-variation", default=0.0, help="Spread of species' log fossil rates.")
@click.option(
    "--extant-sampling",
    type=number_or_word,
    default="with_fossils",
    metavar="P|with_fossils",
    help="The chance that a living species is listed as alive.",
)
@click.option(
    "--bins",
    type=_bins,
    metavar="NAME|AGES",
    help="Date fossils only to stages, epochs, periods or the bins between these ages.",
)
@click.option(
    "--sampling",
    type=choice("occurrences", "ranges", "presence"),
    default="occurrences",
    help="What the record keeps. Give the same to the fbd command.",
)
@click.option("--effort", type=numbers, metavar="FACTORS", help="One for each bin, oldest first.")
@click.option("--patchiness", default=0.0, help="Spread of a species' finds from bin to bin.")
@click.option("--hat", default=0.0, help="The share of finds that peak in the middle of a life.")
@click.option("--stray-share", default=0.0, help="The share of finds with a wrong name or age.")
@click.option("--pulses", type=_pulses, metavar="AGE=SHARE,...", help="The shares killed at once.")
@click.option("--lifetime-shape", default=1.0, help="Weibull; above 1 the old are most at risk.")
@options.covariates
@click.option("--trait", "traits", multiple=True, metavar="NAME", help="A standard normal trait.")
@options.options(
    *(
        click.option(
            f"--{rate}-effects",
            type=_pairs,
            metavar="NAME=EFFECT,...",
            help=f"Change in the log rate per unit of {causes}.",
        )
        for rate, causes in _CAUSES.items()
    )
)
@click.option("--min-taxa", default=10, help="Start again until the record has this many taxa.")
@options.seed
def fbd(out: Path, overwrite: bool, **given: Any) -> None:
    """Simulate a fossil record under the fossilized birth–death model.

    RATES is one rate, or one for each interval, oldest first, between commas.

    \b
    Writes into DIR:
      fossils.csv  the record, one row a fossil
      history.csv  every species, sampled or not, with its true ages
      traits.csv   with --trait, those of the sampled species
      report.html

    \b
    Example, with a mass extinction from 38 to 34 Ma:
      dendropy-diversification simulate fbd --start-age 56 --kappa 30 \\
          --extinction 0.1,0.5,0.1 --intervals 38,34 --bins stages --seed 1 --out sim
      dendropy-diversification fbd sim/fossils.csv --start-age 56 --out sim/fit
    """
    from scipy.stats import norm

    folder = Folder(out, ("fossils.csv", "history.csv", "traits.csv", "report.html"), overwrite)
    given, traits = _with_seed(given), dict.fromkeys(given["traits"], norm())
    record, history = simulated = dd.simulate_fossils(**given | {"traits": traits})
    tables = {"fossils.csv": record.occurrences, "history.csv": history}
    if traits:
        tables["traits.csv"] = history.loc[history["sampled"], list(traits)]
    # A report is passed on, so it names no folders. The effects name the curves.
    facts = given | {"traits": ", ".join(traits) or None, "covariates": None}
    folder.write({**table_writers(tables), **_report(simulated, facts)})
    click.echo(
        f"Simulated {len(history):,} species, of which {history['sampled'].sum():,} are in the "
        f"record, with --seed {given['random_state']}."
    )
