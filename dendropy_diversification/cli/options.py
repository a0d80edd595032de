"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]

FILE = click.Path(path_type=Path)  # the readers check it, and say more than click would
SAMPLER_SETTINGS = ("min_ess", "max_rhat", "max_time", "n_chains", "n_jobs", "random_state")


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def take(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove the named options, and return them."""
    return {name: given.pop(name) for name in names}


def models(choices: str) -> Decorator:
    """The models that a ``compare`` command ranks."""
    text = f"{choices} May be repeated."
    return click.option(
        "--model", "models", type=str.lower, multiple=True, metavar="MODEL", help=text
    )


def one_input(file: Path | None, example: bool) -> None:
    if example == (file is not None):
        raise click.UsageError("Give either a file or --example.")


def number_or_word(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.lower() == "none" else text.lower()


def number_or_path(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def numbers(text: str) -> list[float]:
    """Numbers between commas or spaces."""
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{text!r} is not a list of numbers, such as 66,23.03.") from None


def named_numbers(text: str) -> dict[str, float]:
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not NAME=NUMBER, or several between commas.") from None


def count_or_share(text: str) -> float:
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return int(text) if text.isdigit() else float(text)


def named_files(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[Path | dict[str, Path]] | None:
    """Each NAME=FILE or FILE, as ``covariates=`` takes them."""
    sources: list[Path | dict[str, Path]] = []
    for text in given:
        name, named, file = text.partition("=")
        sources.append({name: Path(file)} if named and not Path(text).exists() else Path(text))
    return sources or None


covariates = click.option(
    "--covariate",
    "covariates",
    multiple=True,
    callback=named_files,
    metavar="NAME=FILE",
    help="A curve through time: a table of ages and values. NAME picks among several columns; "
    "a FILE alone gives them all. Repeat it for more.",
)
traits = options(
    click.option("--traits", type=FILE, help="A table of traits by species, to test."),
    click.option(
        "--trait", multiple=True, help="A column of it to test; may be repeated. By default all."
    ),
    click.option(
        "--discrete", multiple=True, help="A column whose numbers are states; may be repeated."
    ),
)
min_fossil_age = click.option(
    "--min-fossil-age",
    type=float,
    metavar="AGE",
    help="Tips nearer the present than this are alive, and the others fossils.",
)
fossil_intervals = click.option(
    "--fossil-intervals",
    type=numbers,
    metavar="AGES",
    help="Ages at which the fossil rate changes.",
)
seed = click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0),
    metavar="N",
    help="The same seed gives the same result.",
)
output = options(
    click.option("-o", "--out", type=FILE, required=True, metavar="DIR", help="Where to write."),
    click.option("--overwrite", is_flag=True, help="Replace results that are already there."),
)
sampler = options(
    seed,
    click.option("--min-ess", default=400.0, help="Effective sample size to reach."),
    click.option("--max-rhat", default=1.01, help="R-hat to get below."),
    click.option(
        "--max-time", type=float, metavar="SECONDS", help="Stop then, and write what there is."
    ),
    click.option("--chains", "n_chains", default=4, help="Number of chains."),
    click.option("-j", "--jobs", "n_jobs", default=-1, help="Cores to use; -1 is all."),
    click.option("--progress/--no-progress", default=None, help="By default, on a terminal."),
)
time_unit = click.option(
    "--time-unit", metavar="UNIT", help="The tree's, for the report; Myr adds the geological scale."
)
method = click.option(
    "--method",
    type=choice("auto", "quadrature", "augmentation"),
    default="auto",
    help="The engine; auto chooses one that can fit the model.",
)
sheet = click.option("--sheet", help="The worksheet, in a workbook with several.")
encoding = click.option("--encoding", help="The input's, if it is not UTF-8, such as cp1252.")


def sampler_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of `sampler`, and return them as an estimator's settings."""
    progress = given.pop("progress")
    return take(given, *SAMPLER_SETTINGS) | {"progress": "auto" if progress is None else progress}
