"""How a command that fits a model ends."""

from collections.abc import Mapping
from functools import partial
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dendropy_diversification as dd
from dendropy_diversification.cli.folder import Folder, table_writers
from dendropy_diversification.cli.messages import Exit, as_options, print_notes, print_table, stop

if TYPE_CHECKING:
    import pandas as pd

    from dendropy_diversification.fbd.estimator import FBDRangeEstimator
    from dendropy_diversification.inference.estimator import BayesianEstimator
    from dendropy_diversification.trees.flat import Tree

COMMON_FILES = ("fit.nc", "summary.csv", "report.html")
RANKING_FILES = ("comparison.csv", "report.html")
FOSSIL_ANSWERS = ("pulses.csv", "shifts.csv", "effects.csv", "strays.csv")


def write_report(
    subject: Any, path: Path, facts: dict[str, object] | None = None, **asked: Any
) -> None:
    from dendropy_diversification import report

    # Names without their folders: a report is passed on to other people.
    given = click.get_current_context().params
    details: dict[str, object] = {
        name.replace("_", " ").capitalize(): value.name
        for name, value in given.items()
        if isinstance(value, Path) and name != "out"
    }
    if given.get("example"):
        details["Data"] = "the bundled simulated example"
    details |= facts or {}
    report.write_report(subject, path, time_unit=given.get("time_unit"), details=details, **asked)


def fossil_answers(fit: "FBDRangeEstimator") -> dict[str, "pd.DataFrame"]:
    """Those of `FOSSIL_ANSWERS` that the fitted model has."""
    return {
        f"{name}.csv": fit.pulses(0) if name == "pulses" else getattr(fit, name)()
        for name in fit.questions_
    }


def publish(
    fit: "BayesianEstimator",
    folder: Folder,
    trees: dict[str, "Tree"],
    tables: dict[str, "pd.DataFrame"],
    **asked: Any,
) -> None:
    """Print and write a fit, and exit with its own code if it has not converged.

    `asked` goes to the report.
    """
    from dendropy_diversification.trees.io.nexus import write_nexus

    print_notes(fit.notes_)
    summary = fit.summary()
    if unit := getattr(fit, "unit_", None):
        summary = summary.assign(unit=unit)
    print_table(summary.drop(columns="advice"))
    print_notes(f"{name}: {advice}" for name, advice in summary["advice"].items() if advice)
    if (effects := tables.get("effects.csv")) is not None:
        print_table(
            effects.set_index("predictor").filter(regex="^(rate|effect(_low|_high)?|bayes.*)$")
        )
    folder.write(
        {
            "fit.nc": fit.save,
            **{name: partial(write_nexus, tree) for name, tree in trees.items()},
            **table_writers({"summary.csv": summary, **tables}),
            "report.html": partial(write_report, fit, **asked),
        }
    )
    if not fit.converged_:
        stop_unconverged(fit.problems_)
    click.echo(f"Converged, with --seed {fit.seed_}.")


def publish_ranking(
    fits: Mapping[str, "BayesianEstimator"], folder: Folder, facts: dict[str, object] | None = None
) -> None:
    """Print and write the ranking of `fits`, which share a seed. `facts` head the report."""
    print_notes(dict.fromkeys(note for fit in fits.values() for note in fit.notes_))
    writers: dict[str, Any] = {f"{model}.nc": fit.save for model, fit in fits.items()}
    problems = [f"{model}: {why}" for model, fit in fits.items() for why in fit.problems_]
    # A range model that stops early has no evidence, but its fit is worth keeping.
    if lacking := [m for m, fit in fits.items() if fit.problems_ and isnan(fit.log_evidence_)]:
        problems.append(f"there is no ranking without the evidence of {', '.join(lacking)}")
    else:
        table = dd.compare(fits)
        print_table(table)
        writers |= table_writers({"comparison.csv": table})
        writers["report.html"] = partial(write_report, table, facts=facts)
    folder.write(writers)
    if problems:
        stop_unconverged(problems)
    click.echo(f"Converged, with --seed {next(iter(fits.values())).seed_}.")


def stop_unconverged(problems: list[str]) -> None:
    causes = "; ".join(problems)
    message = f"NOT CONVERGED: {as_options(causes)}. Do not rely on these results."
    if "ran out" in causes:
        message += " To go on from the checkpoint, repeat the command with --overwrite."
    stop(Exit.NOT_CONVERGED, message)
