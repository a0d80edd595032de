"""The report as one file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dendropy_diversification import __version__
from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.clads.simulation.forward import SimulatedTree
from dendropy_diversification.errors import InputError, suggests_keywords
from dendropy_diversification.fbd.simulation.forward import SimulatedFossils
from dendropy_diversification.inference.runtime.checkpoints import replacing
from dendropy_diversification.plot.style import unit_of
from dendropy_diversification.report import clads, fits, fossils, markup, simulations
from dendropy_diversification.report.questions import Answers
from dendropy_diversification.trees.io.clades import CladesGiven
from dendropy_diversification.trees.io.tip_tables import TipTableGiven

_COMPARISON = {"log_evidence", "error", "log_bayes_factor", "converged"}
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60em;
  margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; counter-reset: figure }
h2 { border-bottom: 1px solid #ccc; margin-top: 1.8em; break-after: avoid }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .1em 1.5em }
dt, figcaption, footer { color: #555 }
dd { margin: 0 }
figure { margin: 1.5em 0; break-inside: avoid }
img { display: block; max-width: 100%; margin: auto }
figcaption, footer, table { font-size: .875em }
figcaption::before { counter-increment: figure; content: "Figure " counter(figure) ". ";
  font-weight: bold }
.table { overflow: auto; margin: 1em 0 }
@media screen { .long { max-height: 32em } }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid #e4e4e4 }
thead th { position: sticky; top: 0; background: #f2f2f2 }
th:first-child { text-align: left }
tbody th { font-weight: normal }
summary { cursor: pointer; color: #0072B2 }
footer { margin-top: 3em }
</style>"""


@suggests_keywords
def write_report(
    subject: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    time_unit: str | None = None,
    details: Mapping[str, object] | None = None,
    traits: "TipTableGiven | None" = None,
    clades: "CladesGiven | None" = None,
) -> None:
    """Write one HTML file that holds its own figures, runs no script and needs no network.

    For a fit it says what was read and assumed and whether the run converged, and gives figures,
    tables, the predictive checks and a methods paragraph with its references.

    Parameters
    ----------
    subject
        A fitted estimator, the table from `compare`, or the result of `simulate_clads` or
        `simulate_fossils`.
    path : path
        An existing file is replaced only once the new one is whole.
    title : str, optional
    time_unit : str, optional
        The data's unit of time, such as "Myr", as in `dendropy_diversification.plot`.
    details : mapping, optional
        Facts to list under the title, such as the input file or the command.
    traits, clades : optional
        For a ClaDS fit: traits to test and groups to compare, as `read_traits` and `read_clades`
        take or return them.

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> dd.write_report(fit, "report.html", time_unit="Myr")
    """
    if (traits is not None or clades is not None) and not isinstance(subject, ClaDSEstimator):
        raise InputError("traits and clades are for the report of a fitted ClaDSEstimator.")
    heading, sections = _contents(subject, time_unit, traits, clades)
    parts = [
        _HEAD,
        markup.element("title", title or heading),
        "</head><body>",
        markup.element("h1", title or heading),
        markup.facts(details) if details else "",
        *sections,
        markup.element("footer", f"Written by dendropy-diversification {__version__}."),
        "</body></html>\n",
    ]
    with replacing(Path(path).expanduser()) as scratch:
        scratch.write_text("\n".join(filter(None, parts)), encoding="utf-8", errors="replace")


def _contents(
    subject: Any,
    time_unit: str | None,
    traits: "TipTableGiven | None",
    clades: "CladesGiven | None",
) -> tuple[str, list[str]]:
    unit = unit_of(None, time_unit)
    if isinstance(subject, pd.DataFrame) and set(subject) >= _COMPARISON:
        return "Comparison of diversification models", clads.comparison_sections(subject)
    if isinstance(subject, SimulatedTree):
        return "A simulated tree", simulations.tree_sections(subject, unit)
    if isinstance(subject, SimulatedFossils):
        return "A simulated fossil record", simulations.fossil_sections(subject, unit)
    fit = fits.checked(subject)
    if isinstance(fit, ClaDSEstimator):
        answers = Answers(fit, unit, traits, clades)
        return "Speciation rates on a dated tree", clads.fit_sections(fit, unit, answers)
    return "Rates from the fossil record", fossils.fit_sections(fit, unit_of(fit, unit))
