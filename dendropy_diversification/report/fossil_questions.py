"""The report's sections on pulses, shifts, effects and stray finds."""

from functools import partial

import numpy as np
import pandas as pd

from dendropy_diversification import plot
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.plot.causes import bayes_factor_text, effects_size
from dendropy_diversification.report import fits, markup
from dendropy_diversification.report.figures import panel
from dendropy_diversification.report.methods_fbd import rate_word

_WORTH_A_LOOK = 0.2  # the least chance at which a pulse or a stray is listed


def pulses(fit: FBDRangeEstimator) -> str:
    if "pulses" not in fit.questions_:
        return ""
    table = fit.pulses(_WORTH_A_LOOK)
    if table.empty:
        found = f"No pulse reached a probability of {_WORTH_A_LOOK:g}."
        return markup.section("Pulses of extinction", markup.paragraph(found))
    table = markup.with_intervals(table, "killed").rename(columns={"killed": "share killed"})
    return markup.section(
        "Pulses of extinction",
        markup.paragraph(
            "Ages at which many species may have died at once. Each pulse is part of its "
            "interval's extinction rate. Deaths late in the bin before it would look the same."
        ),
        markup.table(table.set_index(table.pop("age").map("{:g}".format))),
    )


def shifts(fit: FBDRangeEstimator, unit: str | None) -> str:
    if "shifts" not in fit.questions_:
        return ""
    table = fit.shifts()
    if table.empty:
        found = "No change in speciation, or in extinction between pulses, reached a probability "
        return markup.section("Shifts", markup.paragraph(f"{found}of 0.95."))
    table = markup.with_intervals(markup.with_intervals(table, "size"), "age", digits=5)
    return markup.section(
        "Shifts",
        panel(
            partial(plot.shifts, fit, time_unit=unit),
            (8, 3.8),
            "Median rates. Each arrow is a shift, with a bar across the 95% interval of its age.",
        ),
        markup.paragraph(
            "The size is the log of the rate after over the rate before, and the probability is of "
            "a change by a factor of 1.2 or more. A change need not have been abrupt."
        ),
        markup.table(table.set_index("rate")),
    )


def effects(fit: FBDRangeEstimator) -> str:
    if "effects" not in fit.questions_:
        return ""
    table = fit.effects()
    shown = pd.DataFrame(
        {
            "rate": [rate_word(fit, f"{rate}_rate") for rate in table["rate"]],
            "per unit": markup.with_interval(table, "effect"),
            "per SD": np.where(
                table["effect_per_sd"].notna(), markup.with_interval(table, "effect_per_sd"), "–"
            ),
            "chance above 0": table["probability_positive"],
            "Bayes factor": table["bayes_factor"].map(bayes_factor_text),
        }
    )
    text = (
        "Each effect is a change in the log rate, with its 95% HPD interval. A Bayes factor above "
        "3 supports the effect, and one below 1/3 its absence. An effect is an association: "
        "anything that varied in step with the predictor would show the same."
    )
    if fit.hypotheses_.trait_names:
        text += " Traits cannot act on speciation, since a species' parent is unknown."
    return markup.section(
        "Effects",
        panel(
            partial(plot.effects, fit),
            effects_size(len(table)),
            "Effects, with 95% HPD intervals. Filled marks are those that leave out 0.",
        ),
        markup.paragraph(text),
        markup.table(shown.set_index(table["predictor"])),
    )


def strays(fit: FBDRangeEstimator) -> str:
    if "strays" not in fit.questions_:
        return ""
    rows = fit.strays().query(f"stray_chance >= {_WORTH_A_LOOK}")
    if rows.empty:
        found = f"No fossil has a chance of {_WORTH_A_LOOK:g} or more of a wrong name or age."
        return markup.section("Stray finds", markup.paragraph(found))
    rows = rows.sort_values("stray_chance", ascending=False, kind="stable").set_index("taxon")
    rows[["max_age", "min_age"]] = rows[["max_age", "min_age"]].map("{:g}".format)
    return markup.section(
        "Stray finds",
        markup.paragraph(
            "These fossils lie far from their taxon's others, so their name or age may be wrong. "
            "The rates allow for that."
        ),
        markup.table(
            fits.titled(rows.filter(["max_age", "min_age", "collection", "stray_chance"]))
        ),
    )
