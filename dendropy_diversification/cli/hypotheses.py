"""The options for what the range model's rates depend on."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dendropy_diversification as dd
from dendropy_diversification.cli import options
from dendropy_diversification.errors import InputError

if TYPE_CHECKING:
    from dendropy_diversification.fossils.record import FossilRecord
    from dendropy_diversification.trees.flat import FlatTree

flags = options.options(
    options.covariates,
    click.option(
        "--rival",
        "rivals",
        multiple=True,
        callback=options.named_files,
        metavar="NAME=FIT",
        help="Another clade's fit.nc, whose diversity may drive the rates. Repeat it for more.",
    ),
    options.traits,
    click.option("--table-encoding", help="That of --traits, if it is not UTF-8."),
    click.option(
        "--diversity-dependence", is_flag=True, help="Let the rates follow the clade's diversity."
    ),
    click.option("--age-dependence", is_flag=True, help="Let extinction follow a species' age."),
)


def read(record: "FossilRecord | FlatTree", given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of `flags`, and return what they ask for, by the name of each part."""
    from dendropy_diversification.fbd.predictors import record_traits

    curves, rivals, traits, *choices = options.take(
        given, "covariates", "rivals", "traits", "trait", "discrete", "table_encoding"
    ).values()
    columns, discrete, encoding = choices
    if any(choices) and not traits:
        raise click.UsageError("--trait, --discrete and --table-encoding need --traits.")
    if traits and isinstance(record, dd.FossilRecord):
        try:
            table, others = record_traits(traits, record, columns or None, discrete, encoding)
        except InputError as error:
            message = str(error).replace("encoding=", "table_encoding=")
            raise InputError(message.replace("columns=", "trait=")) from None
        traits = table.reindex([*table.index, *others])  # the fit reports those
    fits = [
        dd.load(one) if isinstance(one, Path) else {name: dd.load(one[name]) for name in one}
        for one in rivals or ()
    ]
    asked = {
        "covariates": curves,
        "rivals": fits or None,
        "traits": traits,
        "diversity": given.pop("diversity_dependence") or None,
        "age": given.pop("age_dependence") or None,
    }
    return {part: value for part, value in asked.items() if value is not None}


def arguments(parts: Mapping[str, Any]) -> tuple[dict[str, bool], dict[str, Any]]:
    """For the estimator and for its ``fit``, from some or all of what `read` returns."""
    settings = {f"{part}_dependence": part in parts for part in ("diversity", "age")}
    covariates = [*parts.get("covariates", ()), *parts.get("rivals", ())]
    return settings, {"covariates": covariates or None, "traits": parts.get("traits")}
