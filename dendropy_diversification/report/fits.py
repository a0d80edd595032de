"""The parts of a report that both models have."""

import dataclasses
from functools import partial
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification import plot
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference import distributions
from dendropy_diversification.plot.distributions import Fit, prior_draws
from dendropy_diversification.plot.panels import draw_posteriors, free_parameters, grid_size
from dendropy_diversification.report import markup
from dendropy_diversification.report.figures import figure

_HEADINGS = {
    "hpd_low": "95% HPD from",
    "hpd_high": "to",
    "ess": "ESS",
    "r_hat": "R-hat",
    "p_value": "P",
    "between_tree_sd": "SD between trees",
}
_FORMATS = {
    "r_hat": "{:.3f}",
    **dict.fromkeys(("log_evidence", "error", "log_bayes_factor"), "{:.2f}"),
}
_WITHOUT_EFFECT = ("n_jobs", "progress", "checkpoint")


def checked(subject: object) -> Fit:
    if not isinstance(subject, Fit):
        raise InputError(
            "A report needs a fitted estimator, the table from compare or a simulation's result, "
            f"not a {type(subject).__name__}."
        )
    check_is_fitted(subject)
    return subject


def count_draws(fit: Fit) -> int:
    return fit.posterior_.sizes["chain"] * fit.posterior_.sizes["draw"]


def is_pooled(fit: Fit) -> bool:
    return "trees" in fit.info_


def verdict(fit: Fit) -> str:
    if not fit.converged_:
        problems = f"Do not rely on these results: {'; '.join(fit.problems_)}."
        return markup.banner(False, "Not converged.", problems)
    settings = fit.settings_
    subject = "Each tree's fit" if is_pooled(fit) else f"The {count_draws(fit):,} draws"
    return markup.banner(
        True,
        "Converged.",
        f"{subject} met the targets of an effective sample size of "
        f"{settings['min_ess']:g} and an R-hat of {settings['max_rhat']:g}.",
    )


def evidence(fit: Fit) -> str:
    if pd.isna(fit.log_evidence_):
        return ""
    return markup.paragraph(
        f"Log evidence: {fit.log_evidence_:.2f}, with standard error {fit.log_evidence_error_:.2f}."
    )


def misfits(summary: pd.DataFrame) -> str:
    rows = summary[summary["note"] == "misfit"].rename(lambda name: name.removeprefix("check: "))
    detail = f"The data differ from simulations of the fitted model in: {'; '.join(rows.index)}."
    advice = markup.bullets(filter(None, rows["advice"].unique()))
    return markup.banner(False, "Misfit.", detail) + advice if len(rows) else ""


def titled(frame: pd.DataFrame) -> pd.DataFrame:
    """With readable headings, and decimals where three figures would hide what matters."""
    decimals = {
        name: frame[name].map(form.format, na_action="ignore")
        for name, form in _FORMATS.items()
        if name in frame
    }
    return frame.assign(**decimals).rename(
        columns=lambda name: _HEADINGS.get(name, name.replace("_", " "))
    )


def parameter_table(summary: pd.DataFrame) -> str:
    rows = summary[~summary.index.str.startswith("check: ")]
    rows = rows.drop(columns=["observed", "p_value", "advice"], errors="ignore")
    if not rows["note"].str.len().any():
        rows = rows.drop(columns="note")
    return markup.table(titled(rows))


def posteriors(fit: Fit, unit: str | None, priors: pd.DataFrame | None = None) -> str:
    if not (names := free_parameters(fit)):
        return ""
    priors = prior_draws(fit) if priors is None else priors
    return figure(
        partial(draw_posteriors, fit, priors, names, unit=unit),
        grid_size(len(names)),
        "Posteriors over their priors. Where the two are alike, the data say little.",
    )


def checks(fit: Fit, summary: pd.DataFrame, *more: str) -> str:
    rows = summary[summary.index.str.startswith("check: ")]
    if rows.empty:
        return markup.section("Does the model fit?", markup.paragraph("No check could be made."))
    rows = rows.rename(lambda name: name.removeprefix("check: ")).rename_axis("statistic")
    rows = rows[["observed", "median", "hpd_low", "hpd_high", "p_value", "note"]]
    return markup.section(
        "Does the model fit?",
        markup.paragraph("The observed values are the summary tree's.") if is_pooled(fit) else "",
        figure(
            partial(plot.predictive_checks, fit),
            grid_size(len(rows)),
            "Posterior predictive checks. P is the share of simulated data sets above the observed "
            "value; one near 0 or 1 shows something that the model does not reproduce.",
        ),
        markup.table(titled(rows.rename(columns={"median": "simulated median"}))),
        *more,
    )


def settings(fit: Fit) -> str:
    chosen = {name: value for name, value in fit.settings_.items() if name not in _WITHOUT_EFFECT}
    figures = {
        name: value for name, value in fit.info_.items() if not isinstance(value, list | dict)
    }
    return markup.section(
        "Settings",
        markup.facts({name: as_code(value) for name, value in chosen.items()}),
        markup.folded("The sampler's own figures", markup.facts(figures)),
    )


def as_code(value: Any) -> str:
    """A setting much as one would type it."""
    if distributions.is_distribution(value):
        return distributions.as_code(value)
    if dataclasses.is_dataclass(value):
        given = (
            f"{field.name}={as_code(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != field.default
        )
        return f"{type(value).__name__}({', '.join(given)})"
    return f"{value:g}" if isinstance(value, float) else str(value)
